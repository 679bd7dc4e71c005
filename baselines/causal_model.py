"""A causal model, learned from one agent's own transitions. It is told the legend's names, and no rule."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from baselines import storage
from baselines.batches import as_batch, rows, steps_of, unchecked
from baselines.compiled.mechanisms import LEVELS, MOST_PARENTS, TRIALS
from baselines.compiled.model import PASSES, appraise, make_model, observe, predict
from baselines.compiled.sight import EVENT, make_sight, sees_objects
from berry_gym import Transition, interface
from berry_gym.bounds import whole
from berry_gym.spelling import unknown

if TYPE_CHECKING:
    import networkx as nx

SURE = 0.9
"""The posterior probability at which a link enters the graph."""
_observe, _appraise = unchecked(observe), unchecked(appraise)


class CausalModel:
    """For each kind, what decides the reward of using it, the items that come and go, and the timers that start.

    With `most_parents=0` it is blind to context: a control.
    """

    def __init__(self, env: Any, *, most_parents: int = MOST_PARENTS) -> None:
        legend = interface(env, decodes=True).legend
        if legend is None or not sees_objects(legend):
            raise ValueError(
                "A causal model learns about objects, and sees none here. It needs a berry-gym world with "
                "observation='objects' or 'grid', or 'polar' with movement='compass'."
            )
        self.legend = legend
        self.settings = {"most_parents": whole("most_parents", most_parents, 0, MOST_PARENTS)}
        self._sight, self._senses, self._events = make_sight(legend), storage.senses_of(env), np.zeros(1, EVENT)
        sizes = len(legend.kinds), len(legend.contexts), len(legend.items), len(legend.timers)
        self.state = make_model(*sizes, most_parents)
        self.bits = {name: 1 << n for n, name in enumerate(legend.variables)}
        self._lasting = legend.variables[len(legend.contexts) :]
        self._members = (self.state.evidence.sets[:, None] >> np.arange(len(self.bits)) & 1).astype(float)

    def learn(self, transition: Transition) -> None:
        _observe(self.state, self._sight, steps_of(as_batch(transition), len(self.legend.features)), self._events)

    def appraise(self, observation: Any) -> np.ndarray:
        """[kind, 4], for the nearest of each: what using it is worth, later gains included; how untested that is,
        from 0 to 1; and its cells ahead and to the right. All are 0 for a kind out of view."""
        out = np.empty((len(self.legend.kinds), 4))
        _appraise(self.state, self._sight, rows((observation,), 1, len(self.legend.features))[0], out)
        return out

    def causal_graph(self) -> nx.DiGraph:
        """The mechanisms as they are now. A context link has its `probability`, and a timer's start its `duration`."""
        import networkx as nx

        graph = nx.DiGraph()
        graph.add_nodes_from(f"{role}_{kind}" for kind in self.legend.kinds for role in ("use", "reward"))
        graph.add_nodes_from(self.legend.variables)
        for k, outcome, child in self._mechanisms():
            ticks = self.duration(child) if child in self.legend.timers else None
            graph.add_edge(f"use_{self.legend.kinds[k]}", child, **({"duration": ticks} if ticks else {}))
            for parent, probability in self.parents(k, outcome).items():
                if parent != child:
                    graph.add_edge(parent, child, probability=probability)
        return graph

    def estimate_effect(
        self, treatment: str, outcome: str, treatment_value: float = 1, given: Mapping[str, float] | None = None
    ) -> float:
        """The outcome's mean with the treatment at this value, less its mean with the treatment at 0.

        It is averaged over the variables not `given`, as the agent has lately seen them. It is NaN for a kind never
        used. A timer's outcome is the chance that it starts.
        """
        k, column, held = self.question(treatment, outcome, given)
        if treatment_value not in (0, 1):
            raise ValueError(f"{treatment} is 0 or 1, not {treatment_value!r}.")
        if k is None or not self.state.evidence.histories["fitted"][k]:
            return math.nan
        use = f"use_{self.legend.kinds[k]}"
        situations, shares = self.sightings(k, held)

        def mean(used: float, now: np.ndarray) -> float:
            values = self.predict(k, now, column) * used
            if outcome in self._lasting and outcome not in self.legend.timers:
                values = np.where(now & self.bits[outcome], 1 - values, values)
            return float(values @ shares)

        if treatment == use:
            effect = mean(1, situations) - mean(0, situations)
        else:
            bit, used = self.bits.get(treatment, 0), (given or {}).get(use, 1)
            effect = mean(used, situations | bit) - mean(used, situations & ~bit)
        return effect * treatment_value + 0.0

    def analyse_effect(self, treatment: str, outcome: str, given: Mapping[str, float] | None = None) -> Any:
        """DoWhy identifies the effect in the learned graph, estimates it from the log, and tries to refute it."""
        from baselines.causal_dowhy import analyse

        return analyse(self, treatment, outcome, given)

    def explain(self) -> str:
        lines = []
        for k, outcome, child in self._mechanisms():
            parents, trials = list(self.parents(k, outcome)), self.trials(k, outcome)
            since = f", since a change at step {trials['step'][0]:,}" if len(trials) < len(self.trials(k)) else ""
            lasts = f" for {ticks} ticks" if child in self.legend.timers and (ticks := self.duration(child)) else ""
            lines.append(f"use_{self.legend.kinds[k]} -> {child}{lasts} ({len(trials)} trials kept{since})")
            mask = sum(self.bits[name] for name in parents)
            values = trials["changed"] & self.bits[child] != 0 if outcome else trials["reward"]
            for setting in product((0, 1), repeat=len(parents)):
                held = dict(zip(parents, setting, strict=True))
                cell = values[trials["situation"] & mask == sum(self.bits[name] * on for name, on in held.items())]
                where = ", ".join(name if on else f"not {name}" for name, on in held.items()) or "anywhere"
                if len(cell) and (not outcome or cell.any()):
                    verb = "starts" if child in self.legend.timers else "goes" if held.get(child) else "changes"
                    lines.append(
                        f"  {where}: " + (f"{verb} in {cell.mean():.0%}" if outcome else f"{cell.mean():+.2f}")
                    )
        return "\n".join(lines) or "It has not yet seen anything have an effect."

    def save(self, folder: storage.Folder) -> None:
        storage.write(folder, "model", type(self), {"settings": self.settings, "senses": self._senses}, self.arrays())

    @classmethod
    def load(cls, folder: storage.Folder, env: Any) -> Self:
        record, arrays = storage.read(folder, "model", cls, env)
        model = cls(env, **record["settings"])
        model.restore(arrays)
        return model

    # The rest serves this package's other modules.

    def arrays(self) -> dict[str, np.ndarray]:
        state, learned = self.state, ("histories", "trials", "rewards", "mechanisms", "weights")
        return (
            {name: getattr(state.evidence, name) for name in learned}
            | {name: getattr(state, name) for name in ("clock", "timers", "passes", "recent", "prospects")}
            | {"effects": self._sight.effects}
        )

    def restore(self, stored: Mapping[str, np.ndarray]) -> None:
        """Compiled code checks no index, so the stored ones are checked here."""
        storage.fill(self.arrays(), stored)
        evidence, histories = self.state.evidence, self.state.evidence.histories
        limits = (
            (histories["trials"], TRIALS),
            (histories["fitted"], histories["trials"]),
            (histories["levels"], LEVELS),
            (evidence.trials["level"], LEVELS - 1),
            (evidence.mechanisms["start"].T, histories["fitted"]),
            (evidence.mechanisms["best"], len(evidence.sets) - 1),
            (self.state.recent["kind"], len(histories) - 1),
        )
        if not all(((values >= 0) & (values <= most)).all() for values, most in limits):
            raise ValueError("The stored causal model is damaged: it counts more than it holds.")

    def question(
        self, treatment: str, outcome: str, given: Mapping[str, float] | None
    ) -> tuple[int | None, int, dict[str, float]]:
        """The kind and the outcome that a question is about, and the variables that it holds fixed."""
        kinds, given = self.legend.kinds, given or {}
        uses, rewards = ({f"{role}_{kind}": k for k, kind in enumerate(kinds)} for role in ("use", "reward"))
        if outcome not in rewards and outcome not in self._lasting:
            raise ValueError(unknown("outcome", outcome, [*rewards, *self._lasting]))
        for name, value in {treatment: 1, **given}.items():
            if name not in uses and name not in self.bits:
                raise ValueError(unknown("treatment" if name == treatment else "variable", name, [*uses, *self.bits]))
            if value not in (0, 1):
                raise ValueError(f"{name} is 0 or 1, not {value!r}.")
        held = {name: value for name, value in given.items() if name in self.bits and name != treatment}
        if outcome in rewards:
            if uses.get(treatment, rewards[outcome]) != rewards[outcome]:
                self._check_direct(treatment, outcome, held)
            return rewards[outcome], 0, held
        column = 1 + self._lasting.index(outcome)
        named = [uses[name] for name in (treatment, *given) if name in uses and given.get(name, 1)]
        movers = [k for k, each, _ in self._mechanisms() if each == column]
        movers.sort(key=lambda k: treatment not in self.parents(k, column))
        return next(iter(named + movers), None), column, held

    def predict(self, kind: int, situations: np.ndarray, outcome: int = 0) -> np.ndarray:
        out = np.zeros(len(situations))
        if self.state.evidence.histories["fitted"][kind]:
            predict(self.state, self._sight.eyes, kind, outcome, np.array(situations, np.int64), out)
        return out

    def trials(self, kind: int, outcome: int | None = None) -> np.ndarray:
        """All that are kept, or those since the outcome's mechanism last changed."""
        evidence = self.state.evidence
        start = 0 if outcome is None else evidence.mechanisms["start"][kind, outcome]
        return evidence.trials[kind, start : evidence.histories["trials"][kind]]

    def passes(self, kind: int) -> np.ndarray:
        return self.state.passes[kind, : min(PASSES, self.state.evidence.histories["passes"][kind])]

    def sightings(self, kind: int, held: Mapping[str, float]) -> tuple[np.ndarray, np.ndarray]:
        """The situations in which the kind was lately seen, with some variables set, and the share of each."""
        seen = self.passes(kind) if len(self.passes(kind)) else self.trials(kind)
        mask, ones = sum(self.bits[name] for name in held), sum(self.bits[name] for name in held if held[name])
        situations, counts = np.unique(seen["situation"] & ~mask | ones, return_counts=True)
        return situations, counts / max(1, len(seen))

    def duration(self, timer: str) -> int | None:
        clock = self.state.timers[self.legend.timers.index(timer)]
        return round(float(clock["full"] / clock["drop"])) if clock["drop"] > 0 else None

    def _mechanisms(self) -> Iterator[tuple[int, int, str]]:
        """The kind, the outcome and its name, of each that has done something since it last changed."""
        histories = self.state.evidence.histories
        for k in np.flatnonzero(histories["fitted"]).tolist():
            if self.trials(k, 0)["reward"].any():
                yield k, 0, f"reward_{self.legend.kinds[k]}"
            for outcome, name in enumerate(self._lasting if histories["changed"][k] else (), 1):
                if (self.trials(k, outcome)["changed"] & self.bits[name]).any():
                    yield k, outcome, name

    def parents(self, kind: int, outcome: int) -> dict[str, float]:
        chances = (self.state.evidence.weights[kind, outcome] @ self._members).tolist()
        return {name: min(chance, 1.0) for name, chance in zip(self.bits, chances, strict=True) if chance >= SURE}

    def _check_direct(self, treatment: str, outcome: str, held: Mapping[str, float]) -> None:
        graph = self.causal_graph()
        for between in (name for name in graph[treatment] if graph.has_edge(name, outcome) and name not in held):
            raise ValueError(
                f"{treatment} acts on {outcome} in later steps, through {between}. Ask for each link, or use what_if."
            )
