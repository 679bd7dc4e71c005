"""`CausalModel`, and the Gymnasium wrappers that give its predictions to any learner."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Self, SupportsFloat, cast

import gymnasium as gym
import numpy as np

from baselines import storage
from baselines.causal import queries
from baselines.causal.parent_sets import MAX_PARENTS, ParentSetSpace
from baselines.causal.space import HypothesisSpace
from baselines.freezing import temporarily
from baselines.walking.observer import NEEDS_OBJECTS, sees_objects
from berry_gym import Transition, interface
from berry_gym.types import Env, Json
from berry_gym.validation import number, whole

if TYPE_CHECKING:
    import networkx as nx

    from baselines.causal.analysis import Analysis


class CausalAnswers:
    """The queries that an agent or a wrapper answers from its `causal_model`. No query changes how it learns."""

    causal_model: CausalModel

    def causal_graph(self) -> nx.DiGraph:
        """The learned causal graph, with each mechanism as it is now.

        Returns:
            A graph over `use_<kind>`, `reward_<kind>` and the legend's variables. A link from a variable has its
            posterior `probability`, the start of a timer its `duration`, and a late reward its `delay`.
        """
        return queries.causal_graph(self.causal_model.space.current())

    def estimate_effect(
        self, treatment: str, outcome: str, treatment_value: float = 1, given: queries.Given | None = None
    ) -> float:
        """The average effect of a treatment on an outcome within one use, read from the learned mechanisms.

        Args:
            treatment: `use_<kind>`, or a variable such as `near_water`.
            outcome: `reward_<kind>`, an item, a flag, or a timer, whose outcome is the probability that it starts.
                `causal-planner` also takes `reward_on_ticks`, and wires.
            treatment_value: 0 or 1.
            given: Uses and variables to hold at 0 or 1. The others are averaged over, as the agent lately saw them.

        Returns:
            The outcome's mean with the treatment at `treatment_value`, minus its mean with the treatment at 0. NaN if
            over a tenth of the averaged situations are unlike any trial. A trial is like a situation if the two agree
            in the outcome's likely parents (probability over 0.5), and in the items and flags that are not ruled out
            as parents (over 0.05).

        Raises:
            ValueError: If a name or a value is unknown, or the effect runs through links that the model lacks.
                For example, only `causal-planner` can tell whether one flag follows another within a step.
        """
        if treatment_value not in (0, 1):
            raise ValueError(f"{treatment} is 0 or 1, not {treatment_value!r}.")
        effect = queries.effect(self.causal_model.space.current(), treatment, outcome, given or {})
        return effect * treatment_value + 0.0  # The sum turns -0.0 into 0.0.

    def analyse_effect(self, treatment: str, outcome: str, given: queries.Given | None = None) -> Analysis:
        """DoWhy's analysis: it identifies the effect in the learned graph, estimates it from the log, and tests it.

        Args:
            treatment: `use_<kind>`, or a variable such as `near_water`.
            outcome: As for `estimate_effect`.
            given: Variables at 0 or 1. Only the rows that agree are used.

        Returns:
            A record with `effect`, `naive`, `adjusted_for`, `refutations`, `table` and `graph`.

        Raises:
            ValueError: As `estimate_effect` does, and if some stratum lacks treated or untreated rows.
            ModuleNotFoundError: If the `causal` extra is not installed.
        """
        from baselines.causal.analysis import analyse

        return analyse(self.causal_model.space.current(), treatment, outcome, given or {})

    def explain(self) -> str:
        """The learned mechanisms in words.

        Returns:
            A heading for each outcome of each kind, and under it a line for each situation that the model tells apart.
        """
        return queries.explanation(self.causal_model.space.current())


class CausalModel(CausalAnswers):
    """A Bayesian model of what decides each use's reward, the items that come and go, and the timers that start.

    Args:
        env: A berry-gym world whose observations show objects.
        most_parents: The most variables that may decide one outcome, from 0 to 4. With 0 the model is blind to
            context, as a control.
        space: A hypothesis space for the env's legend, in place of the parent sets. `causal-planner` gives its own.

    Attributes:
        legend: The names in the observations that the model reads.
        space: The hypotheses, with the log to which they are fitted.

    Raises:
        ValueError: If the observations show no objects, or `most_parents` is out of range.
    """

    def __init__(self, env: Env, *, most_parents: int = MAX_PARENTS, space: HypothesisSpace | None = None) -> None:
        self.made_for = interface(env, decodes=True, extra_features=False)
        legend = self.made_for.legend
        if legend is None or not sees_objects(legend):
            raise ValueError(f"A causal model learns about objects, and sees none here. {NEEDS_OBJECTS}")
        if space and space.legend != legend:
            raise ValueError("The hypothesis space was made for another legend. Make it with interface(env).legend.")
        self.legend = legend
        self.settings = {"most_parents": whole("most_parents", most_parents, 0, MAX_PARENTS)}
        self.space = space or ParentSetSpace(legend, self.settings["most_parents"])
        self.log = self.space.log
        self.observer = self.log.observer
        self.causal_model = self
        self._has_given_space = space is not None
        self.claim()

    def claim(self) -> None:
        """Allow wrappers in this process to train the model, although it was copied from another process."""
        self.process = os.getpid()

    def learn(self, transition: Transition) -> None:
        """Learn from one step.

        Args:
            transition: The step, with the world's own observations and reward.
        """
        transitions = self.observer.one(transition)
        self.space.learn_steps(self.observer.steps(self.observer.events(transitions)), transitions)

    def evaluate_objects(self, observation: np.ndarray) -> np.ndarray:
        """Predict the value of the nearest object of each kind.

        Args:
            observation: An observation of the unwrapped world.

        Returns:
            [kind, 4]: the value of using the object, later gains included; how untested that is, from 0 to 1; and
            the cells ahead and to the right at which it lies. All are 0 for a kind that is out of view.
        """
        space = self.space.current()
        scene = self.legend.decode(observation)
        items = {item.name for item in self.legend.table.of("item") if scene.holds(item.subject)}
        status = items.union(scene.timers, scene.flags)
        rows = np.zeros((len(self.legend.kinds), 4))
        for k, kind in enumerate(self.legend.kinds):
            if seen := scene.nearest(kind):
                situation = seen.contexts | status
                reward, changed = space.forecast(kind, situation)
                value = reward.mean + space.items_gain(situation, changed)
                started = changed.intersection(space.timers)
                value += sum(space.timers[name].value(scene.timers.get(name, 0)) for name in started)
                rows[k] = value, min(reward.untested, 1), seen.forward, seen.sideways
        return rows

    def state_dict(self) -> Json:
        """All that the model has learned, as values that JSON can hold."""
        return self.observer.state_dict() | {"model": self.space.state_dict()}

    def load_state_dict(self, stored: Json) -> None:
        """Fill a new model with what `state_dict` gave."""
        self.observer.load_state_dict(stored)
        self.space.load_state_dict(stored["model"])

    def save(self, folder: storage.Folder) -> None:
        """Store the model as `model.json`.

        Args:
            folder: The folder to write into. It is made if need be.

        Raises:
            ValueError: If the model was given its `space`, which `load` could not make again.
        """
        if self._has_given_space:
            raise ValueError(
                "This model was given its hypothesis space, so CausalModel.load could not open it. "
                "Save the agent that owns it, and take the loaded agent's causal_model."
            )
        storage.save(self, folder, "model")

    @classmethod
    def load(cls, folder: storage.Folder, env: Env) -> Self:
        """The model that `save` stored.

        Args:
            folder: The folder that `save` wrote into.
            env: A world with the same legend as the model's own.

        Returns:
            A model that answers and learns as the saved one would have.

        Raises:
            ValueError: If the folder holds something else or is damaged, or the env has another legend.
        """
        return storage.load(cls, folder, "model", env)


Info = dict[str, Any]
StepResult = tuple[np.ndarray, SupportsFloat, bool, bool, Info]

CELL_DISCOUNT = 0.9
"""The discount for each cell between the agent and an object."""
UNTESTED_BONUS = 0.5
"""What a wholly untested use adds to an object's value."""
MIN_TARGET_VALUE = 0.05
"""An object with no more than this discounted value is not pointed to."""
_GIVE_A_MODEL = (
    "Give it the one from training: env.causal_model.save(folder), and then model=CausalModel.load(folder, env). "
    "If an empty one is meant, give model=CausalModel(env)."
)


class _CausalWrapper(CausalAnswers, gym.Wrapper[np.ndarray, int, np.ndarray, int]):
    """A wrapper that trains a causal model. Stacked wrappers share a model, which the innermost trains."""

    def __init__(self, env: Env, model: CausalModel | None, learn: bool) -> None:
        gym.Wrapper.__init__(self, env)
        inner = env.get_wrapper_attr("causal_model") if env.has_wrapper_attr("causal_model") else None
        self.causal_model = model or inner or CausalModel(env)
        self._learns = learn and self.causal_model is not inner
        self._is_frozen = False
        self._may_be_empty: bool = model is not None or bool(inner and env.get_wrapper_attr("_may_be_empty"))
        if not learn and model is None and inner is None:
            raise ValueError(f"With learn=False this wrapper's causal model would stay empty. {_GIVE_A_MODEL}")
        if self._learns and self.causal_model.process != os.getpid():
            raise ValueError(
                "This wrapper would teach a copy of the causal model, in another process, and yours would learn "
                "nothing. Use DummyVecEnv. If the copy is the one to teach, call model.claim() in this process."
            )
        if interface(env).legend not in (None, self.causal_model.legend):
            raise ValueError(
                "The causal model was made for other observations than this env gives, and would misread them. "
                "Give both envs the same observation=, movement=, marks= and pad_to=."
            )
        self._size = len(self.causal_model.legend.features)
        shape = env.observation_space.shape
        length = shape[0] if shape and len(shape) == 1 else 0
        has_added_features = inner is not None and length > self._size
        if length != self._size and not has_added_features:
            raise ValueError(
                f"The causal model reads observations of {self._size} numbers, and this env's have the shape {shape}. "
                "Put the causal wrapper inside any that changes observations."
            )
        self._last: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._last = observation[: self._size]
        return observation, info

    def step(self, action: int) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        before, self._last = self._last, observation[: self._size]
        if self._learns and not self._is_frozen:
            self.causal_model.learn(Transition(before, action, float(reward), self._last, terminated, truncated))
        return observation, reward, terminated, truncated, info

    def begin(self, total_steps: int) -> None:
        """Note that training begins here, so the env may be scored while its model is empty, as at a checkpoint."""
        self._may_be_empty = True

    def frozen(self) -> AbstractContextManager[None]:
        """A context in which the model does not learn and no reward is shaped. `berry_gym.evaluate` enters it."""
        return temporarily(self, _is_frozen=True)

    def _evaluate(self, observation: np.ndarray) -> tuple[np.ndarray, float, int]:
        """The rows of `evaluate_objects`; the best object's value, discounted by its distance, or 0; and its row."""
        objects = self.causal_model.evaluate_objects(observation[: self._size])
        best_value, best_row = 0.0, -1
        for row, (value, untested, ahead, right) in enumerate(objects.tolist()):
            discounted = (value + UNTESTED_BONUS * untested) * CELL_DISCOUNT ** (abs(ahead) + abs(right))
            if discounted > max(best_value, MIN_TARGET_VALUE):
                best_value, best_row = discounted, row
        return objects, best_value, best_row


class CausalFeatures(_CausalWrapper):
    """A wrapper that adds a causal model's predictions to the end of each observation.

    For the nearest object of each kind it adds the value of using it, and how untested that is. For the best of them
    it adds its discounted value, and whether it is here, ahead, behind, to the right and to the left.

    Stacked causal wrappers share one model. Inside `frozen()`, which `berry_gym.evaluate` enters, the model does not
    learn. The wrapper refuses to be scored with an empty model, unless that model was passed as `model`.

    Under `SubprocVecEnv`, each process would train its own copy of a shared model, so the wrapper refuses that. To
    train a copy on purpose, call `model.claim()` in its process.

    Args:
        env: A berry-gym world whose observations show objects, or another causal wrapper.
        model: The model to use. Several envs can share one. By default, an inner wrapper's, or else a new one.
        learn: Whether this env's steps teach the model.

    Attributes:
        causal_model: The model. A network trained on these features needs it, so save the two together.

    Raises:
        ValueError: If the model would stay empty, is a copy from another process, or reads other observations.
    """

    def __init__(self, env: Env, model: CausalModel | None = None, *, learn: bool = True) -> None:
        super().__init__(env, model, learn)
        space = cast(gym.spaces.Box, env.observation_space)
        added = np.ones(2 * len(self.causal_model.legend.kinds) + 6, np.float32)
        self.observation_space = gym.spaces.Box(np.append(space.low, -added), np.append(space.high, added))
        self.is_fixed = not learn and not env.has_wrapper_attr("frozen")
        """Whether scoring needs no `frozen()`, which a copy in another process cannot enter."""

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        observation, info = super().reset(seed=seed, options=options)
        return self.observation(observation), info

    def step(self, action: int) -> StepResult:
        observation, reward, terminated, truncated, info = super().step(action)
        return self.observation(observation), reward, terminated, truncated, info

    def observation(self, observation: np.ndarray) -> np.ndarray:
        """An observation of the inner env, with the features added."""
        if self._is_frozen and not self._may_be_empty and not self.causal_model.log.steps:
            raise ValueError(f"This wrapper is being scored, and its causal model is empty. {_GIVE_A_MODEL}")
        objects, best_value, best_row = self._evaluate(observation)
        ahead, right = objects[best_row, 2:].tolist() if best_value else (0, 0)
        is_here = best_value > 0 and ahead == right == 0
        best = (np.tanh(best_value), is_here, ahead > 0, ahead < 0, right > 0, right < 0)
        return np.concatenate([observation, np.tanh(objects[:, 0]), objects[:, 1], best], dtype=np.float32)


class CausalShaping(_CausalWrapper):
    """A wrapper that rewards the agent for approaching the object that a causal model values most.

    The shaping is potential-based (Ng, Harada and Russell, 1999). `info["world_reward"]` is the unshaped reward.

    Args:
        env: A berry-gym world whose observations show objects, or another causal wrapper.
        model: The model to use. Several envs can share one. By default, an inner wrapper's, or else a new one.
        gamma: The learner's discount factor. If the two agree, shaping does not change the optimal policy.
        learn: Whether this env's steps teach the model.

    Attributes:
        causal_model: The model.

    Raises:
        ValueError: If the model would stay empty, is a copy from another process, or reads other observations.
    """

    def __init__(self, env: Env, model: CausalModel | None = None, *, gamma: float = 0.99, learn: bool = True) -> None:
        super().__init__(env, model, learn)
        self._gamma = number("gamma", gamma, 0, 1)
        self._potential = 0.0

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        observation, info = super().reset(seed=seed, options=options)
        self._potential = self._evaluate(observation)[1]
        return observation, info

    def step(self, action: int) -> StepResult:
        observation, reward, terminated, truncated, info = super().step(action)
        before = self._potential
        self._potential = 0.0 if terminated else self._evaluate(observation)[1]
        shaped = reward if self._is_frozen else float(reward) + self._gamma * self._potential - before
        return observation, shaped, terminated, truncated, info | {"world_reward": reward}
