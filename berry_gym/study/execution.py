"""Turns the study's experiments into a plan of jobs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial

from berry_gym.benchmark.fingerprint import fingerprint
from berry_gym.benchmark.jobs import JobPlan
from berry_gym.benchmark.store import Job
from berry_gym.benchmark.trial import AgentSpec
from berry_gym.run.result import describe_env
from berry_gym.study.claims import Experiment, FurtherControls, Panel
from berry_gym.study.controls import FURTHER, trivial_baselines_of
from berry_gym.study.experiments import EXPERIMENTS
from berry_gym.study.findings import further_protocol, protocol
from berry_gym.study.measures import measure
from berry_gym.study.report import Study
from berry_gym.study.run import Group, Setting, make_env
from berry_gym.types import Json
from berry_gym.validation import require, whole

MAX_BLOCKS = 100
BLOCK_STRIDE = 1000
"""From one block's first seed to the next one's."""


def panels_of(experiment: Experiment) -> list[Panel]:
    """An experiment's own panels and its further ones, and for each of those one that runs the trivial baselines."""
    shown = experiment.panels + FURTHER.get(experiment.number, FurtherControls()).panels
    return [*shown, *(Panel(each.setting, trivial_baselines_of(each), each.primary, is_open=False) for each in shown)]


PANELS = [panel for experiment in EXPERIMENTS for panel in panels_of(experiment)]


def plan_study(
    numbers: Iterable[int], agents: Sequence[str], runs: int, slow_runs: int, first_seed: int, blocks: int = 1
) -> JobPlan[Study]:
    """Plan a study's runs.

    Args:
        numbers: Those of the experiments to run. With none, all.
        agents: The names of agents that join the experiments as groups.
        runs: The runs of each group in each block.
        slow_runs: The runs of the oracle, neural and NARS groups instead.
        first_seed: The first block's first seed.
        blocks: How often the study is made, each time on further seeds.
    """
    require("statsmodels", "study")  # Now, and not after hours of runs.
    runs = whole("runs", runs)
    slow_runs = whole("slow_runs", slow_runs, 0)
    first_seeds = _first_seeds(first_seed, blocks, runs)
    experiments = _chosen(numbers)
    counts: dict[tuple[Setting, Group], int] = {}
    for panel in (panel for experiment in experiments for panel in _panels_needed(experiment)):
        counts |= {(panel.setting, group): min(runs, slow_runs) if group.slow else runs for group in panel.all_groups}
        counts |= {(panel.setting, _added_group(agent)): runs for agent in agents if panel.is_open}
    # Seed by seed, so that a study which is stopped early has as many runs in each group.
    jobs = {
        (setting.name, group.label, first + run): _job(setting, group, first + run)
        for first in first_seeds
        for run in range(runs)
        for (setting, group), count in counts.items()
        if run < count
    }
    settings = dict.fromkeys(setting for setting, _ in counts)
    groups = dict.fromkeys(group for (_, group), count in counts.items() if count)
    definitions = {
        "the study's source": fingerprint([measure, trivial_baselines_of]),
        "protocol": protocol(),
        "further controls": further_protocol(),
        **{f"block {number}": first for number, first in enumerate(first_seeds, 1) if len(first_seeds) > 1},
        **{f"added {_added_group(agent).label}": True for agent in agents},
        **{f"experiment {experiment.number}": experiment.title for experiment in experiments},
        **{f"world {setting.name}": _world_definition(setting) for setting in settings},
        **{f"group {group.label}": group.definition() for group in groups},
    }
    for agent in agents:
        envs = [make_env(setting, 0) for setting, group in counts if group == _added_group(agent)]
        if not envs:
            raise ValueError(
                f"Experiment {experiments[0].number} takes no added agent, so {agent} would not be run. "
                "Name another experiment too, or leave the agent out."
            )
        AgentSpec.of(agent).check(envs)
    return JobPlan(Study, definitions, list(jobs.values()))


def _first_seeds(first_seed: int, blocks: int, runs: int) -> list[int]:
    first_seed = whole("first_seed", first_seed, 0)
    blocks = whole("blocks", blocks, 1, MAX_BLOCKS)
    if blocks > 1 and runs > BLOCK_STRIDE:
        raise ValueError(f"Blocks start {BLOCK_STRIDE} seeds apart, so with {runs} runs they would share seeds.")
    return [first_seed + block * BLOCK_STRIDE for block in range(blocks)]


def _chosen(numbers: Iterable[int]) -> list[Experiment]:
    by_number = {experiment.number: experiment for experiment in EXPERIMENTS}
    numbers = sorted(set(numbers)) or list(by_number)
    for number in numbers:
        if number not in by_number:
            raise ValueError(f"There is no experiment {number}. They go from {min(by_number)} to {max(by_number)}.")
    return [by_number[number] for number in numbers]


def _added_group(agent: str) -> Group:
    """The group of an added agent. Its label is its name, unless a planned group of another agent has that."""
    is_taken = any(group.label == agent and group.agent != agent for panel in PANELS for group in panel.all_groups)
    return Group(f"{agent}, added" if is_taken else agent, agent)


def _panels_needed(experiment: Experiment) -> list[Panel]:
    """An experiment's panels, and of another experiment's the groups on which one of its claims rests."""
    claimed = [panel for claim in experiment.criteria + experiment.controls for panel in claim.panels]
    borrowed = [panel for panel in claimed if panel not in experiment.panels]
    return [*panels_of(experiment), *(Panel(each.setting, each.groups, (), is_open=False) for each in borrowed)]


def _job(setting: Setting, group: Group, seed: int) -> Job:
    """One run. It is measured for every experiment that could use it, so that none has to make it again."""
    can_be_added = isinstance(group.agent, str) and group == _added_group(group.agent)
    panels = [panel for panel in PANELS if panel.setting is setting]
    panels = [panel for panel in panels if group in panel.all_groups or (can_be_added and panel.is_open)]
    metrics = list(dict.fromkeys(name for panel in panels for name in panel.metrics))
    curves = list(dict.fromkeys(name for panel in panels for name in panel.curves))
    work = partial(measure, setting, group, seed, metrics, curves)
    return Job({"world": setting.name, "group": group.label}, seed, work)


def _world_definition(setting: Setting) -> Json:
    past = {"past": _world_definition(setting.past)} if setting.past else {}
    return describe_env(make_env(setting, 0)) | {"episodes": setting.episodes} | past
