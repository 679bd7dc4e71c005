"""The experiments as jobs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from berry_gym.benchmark.fingerprint import fingerprint
from berry_gym.benchmark.jobs import JobPlan
from berry_gym.benchmark.store import Job
from berry_gym.benchmark.trial import AgentSpec
from berry_gym.run.result import describe_env
from berry_gym.study.claims import Experiment, Panel
from berry_gym.study.experiments import EXPERIMENTS
from berry_gym.study.findings import BLOCK_STRIDE, PANELS, further_protocol, panels_of, protocol
from berry_gym.study.measures import measure
from berry_gym.study.report import Study
from berry_gym.study.run import Group, Setting, make_env
from berry_gym.validation import require, whole

MOST_BLOCKS = 100


def plan_study(
    numbers: Iterable[int], agents: Sequence[str], runs: int, slow_runs: int, first_seed: int, blocks: int = 1
) -> JobPlan[Study]:
    """Of the experiments with these `numbers`, or of all. `agents` join them as groups, with `runs` runs each.

    All of it is done once for each of the `blocks` of seeds.
    """
    require("statsmodels", "study")  # Now, and not after hours of runs.
    runs = whole("runs", runs)
    slow_runs = whole("slow_runs", slow_runs, 0)
    starts = _first_seeds(first_seed, blocks, runs)
    experiments = _chosen(numbers)
    counts: dict[tuple[Setting, Group], int] = {}
    for panel in (panel for experiment in experiments for panel in _needed(experiment)):
        for group in (*panel.groups, *panel.others):
            counts[panel.setting, group] = min(runs, slow_runs) if group.slow else runs
        counts |= {(panel.setting, _added(agent)): runs for agent in agents if panel.open}
    for agent in agents:
        envs = [make_env(setting, group, 0) for setting, group in counts if group == _added(agent)]
        if not envs:
            raise ValueError(
                f"Experiment {experiments[0].number} takes no added agent, so {agent} would not be run. "
                "Name another experiment too, or leave the agent out."
            )
        AgentSpec.of(agent).check(envs)
    # Seed by seed, so that a study which is stopped early has as many runs in each group.
    jobs = {
        (setting.name, group.label, start + run): _job(setting, group, start + run)
        for start in starts
        for run in range(runs)
        for (setting, group), count in counts.items()
        if run < count
    }
    definitions = {
        "the study's source": fingerprint(measure),
        "protocol": protocol(),
        "further controls": further_protocol(),
        **{f"block {number}": start for number, start in enumerate(starts, 1) if len(starts) > 1},
        **{f"added {_added(agent).label}": True for agent in agents},
        **{f"experiment {experiment.number}": experiment.title for experiment in experiments},
        **{f"world {setting.name}": _world(setting) for setting in dict.fromkeys(setting for setting, _ in counts)},
        **{
            f"group {g.label}": _agent(g) for g in dict.fromkeys(group for (_, group), count in counts.items() if count)
        },
    }
    return JobPlan(Study, definitions, list(jobs.values()))


def _first_seeds(first_seed: int, blocks: int, runs: int) -> list[int]:
    first_seed = whole("first_seed", first_seed, 0)
    blocks = whole("blocks", blocks, 1, MOST_BLOCKS)
    if blocks > 1 and runs > BLOCK_STRIDE:
        raise ValueError(f"Blocks start {BLOCK_STRIDE} seeds apart, so with {runs} runs they would share seeds.")
    return [first_seed + block * BLOCK_STRIDE for block in range(blocks)]


def _chosen(numbers: Iterable[int]) -> list[Experiment]:
    by_number = {experiment.number: experiment for experiment in EXPERIMENTS}
    for number in (numbers := sorted(set(numbers))):
        if number not in by_number:
            raise ValueError(f"There is no experiment {number}. They go from {min(by_number)} to {max(by_number)}.")
    return [by_number[number] for number in numbers or by_number]


def _added(agent: str) -> Group:
    """Its label is its name, unless a planned group with other settings has that."""
    taken = any(g.label == agent != g.agent for panel in PANELS for g in (*panel.groups, *panel.others))
    return Group(f"{agent}, added" if taken else agent, agent)


def _needed(experiment: Experiment) -> list[Panel]:
    """Its panels, and of another experiment's the groups on which one of its claims rests."""
    claimed = (panel for claim in (*experiment.marks, *experiment.controls) for panel in claim.panels)
    borrowed = (Panel(p.setting, p.groups, (), (), open=False) for p in claimed if p not in experiment.panels)
    return [*panels_of(experiment), *borrowed]


def _job(setting: Setting, group: Group, seed: int) -> Job:
    """A run is read for every experiment that could use it, so that none has to make it again."""
    panels = [panel for panel in PANELS if panel.setting is setting]
    can_be_added = isinstance(group.agent, str) and group == _added(group.agent)
    panels = [panel for panel in panels if group in (*panel.groups, *panel.others) or (can_be_added and panel.open)]
    names = list(dict.fromkeys(name for panel in panels for name in (*panel.primary, *panel.secondary)))
    curves = list(dict.fromkeys(name for panel in panels for name in panel.curves))
    work = partial(measure, setting, group, seed, names, curves)
    return Job({"world": setting.name, "group": group.label}, seed, work)


def _world(setting: Setting) -> dict[str, Any]:
    past = {"past": _world(setting.past)} if setting.past else {}
    return describe_env(make_env(setting, Group("", None), 0)) | {"episodes": setting.episodes} | past


def _agent(group: Group) -> dict[str, Any]:
    return {"name": "none", "settings": {}} if group.agent is None else AgentSpec.of(group.agent).definition()
