"""Q-learning, and two controls for it: one that replays, and one that generalises."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np

from baselines import storage
from baselines.batches import as_batch
from baselines.compiled import player
from baselines.compiled.model import Model
from baselines.compiled.sight import bit_names, sees_objects
from baselines.players import MovePlayer, ObjectPlayer, make_learner
from berry_gym import Legend, Transition, interface
from berry_gym.bounds import number, whole
from berry_gym.spelling import unknown

SOURCE = {"epsilon": 0.1, "epsilon_decay": 0.995, "epsilon_min": 0.01, "learning_rate": 0.1, "discount": 0.95}
"""Those of ARLA's "Toxic Berries" validation plan."""
_SHOWN = 30


class QAgent:
    """Q-learning over which object to go for, or over single moves where it sees no objects."""

    _METHOD = player.TABLE
    _TUNED: ClassVar[dict[str, float]] = {"curiosity": 8}
    """What `scripts/causal-results tune` chose, where that is not the source preset's."""

    def __init__(
        self,
        env: Any,
        *,
        seed: int = 0,
        preset: str = "tuned",
        over: str | None = None,
        epsilon: float | None = None,
        epsilon_decay: float | None = None,
        epsilon_min: float | None = None,
        learning_rate: float | None = None,
        discount: float | None = None,
        curiosity: float | None = None,
        planning: int | None = None,
        bins: int = 20,
    ) -> None:
        """`preset`, "tuned" or "source", fills in the numbers that are not given. `over` is "objects" or "moves"."""
        self.made_for = interface(env, decodes=over != "moves")
        observations, actions, self._legend = self.made_for
        if preset not in ("tuned", "source"):
            raise ValueError(unknown("preset", preset, ("tuned", "source")))
        over = self._checked(over, self._legend)
        tuned = self._TUNED if preset == "tuned" and over == "objects" else {}
        given = {"epsilon": epsilon, "epsilon_decay": epsilon_decay, "epsilon_min": epsilon_min}
        given |= {"learning_rate": learning_rate, "discount": discount, "curiosity": curiosity}
        numbers = SOURCE | {"curiosity": 0.5} | tuned | {name: n for name, n in given.items() if n is not None}
        replays = isinstance(self, DynaQAgent)
        if planning and not replays:
            raise ValueError("planning is a setting of dyna-q. The others replay nothing.")
        self.settings: dict[str, Any] = {
            "preset": preset,
            "over": over,
            **{name: number(name, value, 0, 1000 if name == "curiosity" else 1) for name, value in numbers.items()},
            "planning": whole("planning", 10 * replays if planning is None else planning, 0, 10_000),
            "bins": whole("bins", bins, 1, 10**6),
        }
        self.prior_knowledge = "how to walk to an object" if over == "objects" else "none"
        self._senses, learner = storage.senses_of(env), make_learner(seed, self._METHOD, self.settings)
        self._player: ObjectPlayer | MovePlayer
        if over == "objects" and self._legend:
            self._player = ObjectPlayer(self._legend, learner, self._model_arrays(env))
        else:
            self._player = MovePlayer(observations, actions, learner, bins)

    def act(self, observation: Any, body: int = 0) -> int:
        return int(self._player.act_many((observation,), (body,))[0])

    def act_many(self, observations: Any, bodies: Any) -> np.ndarray:
        return self._player.act_many(observations, bodies)

    def learn(self, transition: Transition) -> None:
        self._player.learn_many(as_batch(transition))

    def learn_many(self, transitions: Transition) -> None:
        self._player.learn_many(transitions)

    def end_episode(self) -> None:
        self._player.end_episode()

    def frozen(self) -> Any:
        return self._player.frozen()

    def explain(self) -> str:
        entries = self._player.entries
        if self._legend is None or isinstance(self._player, MovePlayer):
            return f"It has values for {len(entries):,} pairs of a state and a move."
        uses = entries[entries["key"] & 255 < player.MISSES]
        lines = [f"What a use adds, in the commonest of the {len(uses)} situations that it has tried:"]
        for use in sorted(uses[np.argsort(-uses["count"], kind="stable")[:_SHOWN]], key=lambda use: use["key"] & 255):
            kind, where = self._legend.kinds[use["key"] & 255], self._words(use["key"] >> 8)
            lines.append(f"  {use['value']:+.2f}  {kind}{f' with {where}' if where else ''} ({use['count']} uses)")
        return "\n".join(lines)

    def save(self, folder: storage.Folder) -> None:
        storage.write(folder, "agent", type(self), {"settings": self.settings, "senses": self._senses}, self._arrays())

    @classmethod
    def load(cls, folder: storage.Folder, env: Any) -> Self:
        record, arrays = storage.read(folder, "agent", cls, env)
        agent = cls(env, **record["settings"])
        agent._player.restore(arrays)
        agent._restore_model(arrays)
        return agent

    def _checked(self, over: str | None, legend: Legend | None) -> str:
        if over not in (None, "objects", "moves"):
            raise ValueError(unknown("thing to learn over", over, ("objects", "moves")))
        has_moves = self._METHOD == player.TABLE
        if not sees_objects(legend) and (over == "objects" or not has_moves):
            raise ValueError(
                f"{type(self).__name__} chooses among objects, and sees none here. It needs a berry-gym world with "
                "observation='objects' or 'grid', or 'polar' with movement='compass'. Elsewhere use q or dyna-q, "
                "which can learn over single moves."
            )
        if over == "moves" and not has_moves:
            raise ValueError(f"{type(self).__name__} chooses among objects. Only q and dyna-q learn over single moves.")
        return over or ("objects" if sees_objects(legend) else "moves")

    def _words(self, bits: int) -> str:
        return ", ".join(
            name for n, name in enumerate(bit_names(self._legend) if self._legend else ()) if bits >> n & 1
        )

    def _model_arrays(self, env: Any) -> Model | None:
        return None

    def _arrays(self) -> dict[str, np.ndarray]:
        return self._player.arrays()

    def _restore_model(self, stored: dict[str, np.ndarray]) -> None:
        """It has none."""


class DynaQAgent(QAgent):
    """`q`, plus `planning` replays in each tick from a plain model: what came of each choice the last time."""

    _TUNED: ClassVar[dict[str, float]] = {"curiosity": 2}


class RegressionAgent(QAgent):
    """`q`, with a regression on the contexts and their pairs in place of the table."""

    _METHOD = player.REGRESSION
    _TUNED: ClassVar[dict[str, float]] = {"curiosity": 4, "learning_rate": 0.3}

    def explain(self) -> str:
        assert isinstance(self._player, ObjectPlayer) and self._legend
        regression, lines = self._player.mind.regression, ["What a use adds, with the terms of 0.1 or more:"]
        for kind, weights in zip(self._legend.kinds, regression.weights, strict=True):
            terms = [f"{w:+.2f} [{self._words(t)}]" for t, w in zip(regression.terms, weights, strict=True) if t]
            large = [term for term, weight in zip(terms, weights[1:], strict=True) if abs(weight) >= 0.1]
            lines.append(f"  {kind}: {' '.join([f'{weights[0]:+.2f}', *large])}")
        return "\n".join(lines)
