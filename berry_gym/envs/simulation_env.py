"""What the single, batch and PettingZoo envs share: a `Simulation`, its spaces, checks, picture and truth."""

from __future__ import annotations

import io
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from berry_gym.engine.legend import Legend
from berry_gym.engine.narration import text_bounds
from berry_gym.engine.simulation import Simulation, Snapshot
from berry_gym.engine.view import View
from berry_gym.engine.vocabulary import make_legend
from berry_gym.envs.arguments import WorldSource, build_world
from berry_gym.language.variables import MAX_TICKS
from berry_gym.language.world import World, WorldError
from berry_gym.types import Json, Observation, Space
from berry_gym.validation import unknown, whole

if TYPE_CHECKING:
    from berry_gym.render.frames import Window
    from berry_gym.truth.replay import Change
    from berry_gym.truth.truth import Truth


METADATA: Json = {"render_modes": ["rgb_array", "ansi", "human"], "render_fps": 8}
Info = dict[str, Any]
INFOS = ("names", "arrays")
_MAX_OUTCOMES = 4096
"""The size of the cache of endings and infos, by the events of a step."""
_CLIENT_OPTIONS = ("options", "minari_autoseed")
"""Options of `reset` that are ignored. PettingZoo's API tests pass the first, and Minari's DataCollector the second."""


class SimulationEnv:
    """The mixin of every env. Its public members are what users find on `env.unwrapped`."""

    _observe: Callable[[], Observation]
    """Gives the present observation, in the form of the env's own API."""
    _info_is_arrays = False
    _window: Window | None = None
    interventions = 0
    """How often `intervene` has changed this env. The Runner marks an episode in which it did."""

    def _set_up(
        self,
        world: WorldSource,
        copies: int,
        bodies: int,
        /,
        *,
        observation: str = "objects",
        movement: str = "turn",
        pad_to: Sequence[WorldSource] = (),
        render_mode: str | None = None,
        info: str = "names",
        **arguments: Any,
    ) -> None:
        if render_mode is not None and render_mode not in METADATA["render_modes"]:
            raise WorldError(unknown("render_mode", render_mode, METADATA["render_modes"]))
        if info not in INFOS:
            raise WorldError(unknown("info", info, INFOS))
        self._info_is_arrays = info == "arrays"
        built = build_world(world, **arguments)
        others: Sequence[Any] = pad_to if isinstance(pad_to, list | tuple) else [pad_to]
        self._pad_to = [build_world(other) for other in others]
        self._simulation = Simulation(built, make_legend(built, observation, movement, self._pad_to), copies, bodies)
        self.render_mode = render_mode
        self.view = View(self._simulation)
        """The whole state, read-only: for pictures, metrics and agents that are labelled privileged."""

    @property
    def world(self) -> World:
        """The world, with its rules and constants as they are now."""
        return self._simulation.world

    @property
    def legend(self) -> Legend:
        """The names of the observation's entries, of the objects and of the actions."""
        return self._simulation.legend

    @property
    def rule_names(self) -> list[str]:
        """The rule for each column of `info["events"]`, where that is an array."""
        return [rule.name for rule in self.world.ordered_rules]

    @property
    def truth(self) -> Truth:
        """The causal graph, exact effects and probes, all derived from the rules."""
        from berry_gym.truth.truth import Truth

        return Truth(self._simulation)

    @property
    def own_observations(self) -> np.ndarray:
        """What each copy or agent observes now, in a row for each, before any wrapper."""
        simulation = self._simulation
        return np.concatenate(simulation.seen(0, len(simulation.alive)))

    def recipe(self) -> Json:
        """The arguments that make this env again, as JSON."""
        return {
            "world": self.world.to_json(),
            "observation": self.legend.observation,
            "movement": self.legend.movement,
            "pad_to": [other.to_json() for other in self._pad_to],
        }

    def snapshot(self) -> Snapshot:
        """Save the present moment of play.

        Returns:
            A copy of the whole state, for `restore`.
        """
        return self._simulation.snapshot()

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to a saved moment of play.

        Args:
            snapshot: What `snapshot` returned, in this env or in another that was made alike.

        Raises:
            ValueError: If it is of another world, observation, movement or number of agents.
        """
        if isinstance(snapshot, Snapshot) and snapshot.world.name != self.world.name:
            raise ValueError(f"This snapshot is of {snapshot.world.name}, and this env is {self.world.name}.")
        self._simulation.restore(snapshot)

    def intervene(self, change: Change) -> Observation:
        """Change rules, constants or variables now. Changed rules and constants outlast `reset`.

        Args:
            change: The intervention. In a vector env it applies to every copy.

        Returns:
            The observation after it, in the form in which `step` returns one.

        Raises:
            ResetNeeded: If no episode has begun.
            ValueError: If the change is for a later tick, or does not fit the world.
        """
        from berry_gym.truth.replay import Change, apply

        if not isinstance(change, Change):
            raise TypeError(f"intervene takes a Change, such as Change(constants={{...}}); not {change!r}.")
        self._require_reset("intervene")
        if change.at > (tick := self.view.tick):
            raise ValueError(
                f"intervene makes a change now, in tick {tick}, and this one is for tick {change.at}. "
                "Step until then, or give it to truth.replay."
            )
        apply(change, self._simulation)
        self.interventions += 1
        return self._observe()

    def _spaces(self) -> tuple[Space, Space]:
        legend = self.legend
        actions: Space = spaces.Discrete(len(legend.actions))
        if legend.observation == "text":
            length, letters = text_bounds(legend)
            return spaces.Text(length, charset=letters), actions
        if legend.observation == "pixels":
            return spaces.Box(0, 255, self._simulation.empty_observations(0).shape[2:], np.uint8), actions
        return spaces.Box(-1, 1, (len(legend.features),), np.float32), actions

    def _require_reset(self, call: str) -> None:
        if self._simulation.needs_reset:
            why = "The last reset failed, and left no whole map. " if self._simulation.reset_failed else ""
            raise ResetNeeded(f"{why}Call reset() before {call}().")

    def _bad_action(self, action: object) -> ValueError:
        choices = ", ".join(f"{n} ({name})" for n, name in enumerate(self.legend.actions))
        return ValueError(f"{action!r} is not an action here. An action is a whole number: {choices}.")

    def _action_number(self, action: SupportsIndex) -> int:
        try:
            number = operator.index(action)
        except TypeError:
            raise self._bad_action(action) from None
        if not 0 <= number < len(self.legend.actions):
            raise self._bad_action(action)
        return number

    def _info(self, events: tuple[str, ...] = (), used: int = 0, succeeded: bool = False) -> Info:
        info: Info = {"events": events, "used": self.legend.kinds[used - 1] if used else None}
        if self._info_is_arrays:
            info = {"events": np.array([name in events for name in self.rule_names], bool), "used": used - 1}
        return info | {"is_success": succeeded} if self.world.has_goal else info

    def _outcome(self, key: bytes, body: int) -> tuple[bool, bool, Info]:
        """Whether the last step terminated or truncated a body's episode, and its info. They are cached by `key`."""
        simulation = self._simulation
        if len(simulation.by_outcome) >= _MAX_OUTCOMES:
            simulation.by_outcome.clear()
        info = self._info(simulation.fired(body), simulation.used.item(body), simulation.succeeded.item(body))
        outcome = simulation.by_outcome[key] = simulation.terminated.item(body), simulation.truncated.item(body), info
        return outcome

    def _render(self, view: View) -> np.ndarray | str | None:
        if self.render_mode is None:
            return None
        self._require_reset("render")
        if self.render_mode == "ansi":
            from berry_gym.render.text import text

            return text(view)
        from berry_gym.render.frames import Window, frame

        if self.render_mode == "rgb_array":
            return np.array(frame(view))
        self._window = self._window or Window(self.world.name, METADATA["render_fps"])
        self._window.show(frame(view))
        return None

    def _close_window(self) -> None:
        if self._window:
            self._window.close()
            self._window = None

    def _repr_png_(self) -> bytes | None:
        """A notebook shows the env as its picture."""
        from berry_gym.render.frames import frame

        simulation = self._simulation
        if simulation.needs_reset:
            simulation = Simulation(self.world, self.legend, 1, simulation.bodies)
            simulation.seed(0)
            simulation.reset()
        frame(View(simulation)).save(png := io.BytesIO(), "PNG")
        return png.getvalue()

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_window": None}


def check_options(options: object, *known: str) -> None:
    """Refuse the options of `reset` that would do nothing."""
    if not isinstance(options, Mapping | None):
        raise TypeError(f"The options of reset are a dict, not {options!r}.")
    for name in options or ():
        if name not in (*known, *_CLIENT_OPTIONS):
            raise ValueError(
                f"reset has no option {name!r}. The env's arguments go to gym.make. "
                "If the option is for a wrapper, let that wrapper take it out before it calls reset."
            )


def unshared(info: Info) -> Info:
    """A copy of a cached `info="arrays"`, which the caller may change."""
    return {**info, "events": info["events"].copy()}


def time_limit(max_episode_steps: int | None, ticks: float | None) -> float | None:
    """The lower of the two limits that a user can give, or None for the world's own. Gymnasium's -1 is no limit."""
    if max_episode_steps in (None, -1):
        return ticks
    whole("max_episode_steps", max_episode_steps, 1, MAX_TICKS, error=WorldError)
    if ticks is not None:
        whole("ticks", ticks, 1, MAX_TICKS, error=WorldError)
    return min(limit for limit in (ticks, max_episode_steps) if limit is not None)
