"""`compare`: train agents alike, score them frozen, and write the scorecard."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from berry_gym.agents import optional
from berry_gym.agents.envs import adapt
from berry_gym.agents.policies import agent_and_env, as_agent, is_model
from berry_gym.agents.protocol import interface
from berry_gym.agents.registry import Maker
from berry_gym.benchmark.abilities import only_probed_tasks
from berry_gym.benchmark.jobs import JobPlan
from berry_gym.benchmark.measures import Logger, RunSpec, Schedule, loggers_of, measure, measure_anchors, needs_training
from berry_gym.benchmark.references import reference_agents
from berry_gym.benchmark.scorecard import Scorecard
from berry_gym.benchmark.setups import setups_of
from berry_gym.benchmark.shifts import Shift, WorldLike, shift_of
from berry_gym.benchmark.store import Job, Store
from berry_gym.benchmark.tables import file_names
from berry_gym.benchmark.trial import AgentSpec, Trial, agent_specs_of, as_list, seeds_of
from berry_gym.diagnosis.run import check_diagnosable
from berry_gym.language.network import NoExactAnswer
from berry_gym.run.runner import warn_of_late_rules
from berry_gym.storage import subfolder, user_path
from berry_gym.types import Env, Json
from berry_gym.validation import whole

AgentLike = str | Maker | object
"""An agent's name, class or maker, or a trained SB3 model."""

MAX_CHECKPOINTS = 1000
MAX_COPIES = 65_536
SCORING = 3
"""Raise it when a stored metric changes its meaning, so that a folder never mixes the two."""


def compare(
    agents: Iterable[AgentLike] | Mapping[str, AgentLike],
    worlds: Iterable[WorldLike] = (),
    *,
    abilities: Iterable[str] = (),
    shifts: Iterable[str | Shift] = (),
    seeds: int | Iterable[int] = 5,
    steps: int = 20_000,
    episodes: int = 20,
    arguments: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    progress: bool | None = None,
    address: str | None = None,
    checkpoints: int = 0,
    copies: int = 1,
    log: Iterable[str | Logger] = (),
    diagnose: bool = False,
    keep_models: bool | str | os.PathLike[str] = False,
) -> Scorecard:
    """Train each agent on each world and seed, score it frozen on held-out episodes, and write the scorecard.

    Args:
        agents: Names, classes or functions that make an agent, or trained SB3 models. Or a mapping from labels to
            those. A trained model is scored in this process, takes no steps, and is labelled "pretrained".
        worlds: Names, Gymnasium ids, `World`s, or envs without wrappers. The wrappers of an id apply in training,
            scoring and probes.
        abilities: Names of abilities, which add the worlds that measure them. With no world, ability or shift, all are
            measured. The oracle does not play a world that is only probed, unless you name it in `worlds`.
        shifts: Pairs of a world to train in and one to test in: `Shift`s, or any of "confounder-broken",
            "confounder-reversed", "confounder-perfect", "larger-map", and held-out draws such as "meta-berry-ood".
            The result's `gaps` has their scores. Shifts with the same training world share each training run.
        seeds: The seeds, or a count of them from 1000 up. Seeds below 1000 are for tuning, and need their own folder.
        steps: The steps of training in each run.
        episodes: The held-out episodes that score each run.
        arguments: World arguments, for each world that is not yet an env.
        out: The folder to write. The same folder resumes or extends a comparison. With None, nothing is written.
        workers: The processes to use. By default there is one per core, as long as each has 2.5 GiB of free memory.
            With 1, everything runs in this process.
        progress: Whether to show a progress bar. By default, in a terminal or a notebook.
        address: A Ray cluster's HOST:PORT, to make the runs there.
        checkpoints: With k, each agent is also scored frozen before training and after each kth of it. This does not
            change the training, provided that the agent's `frozen()` leaves it as it was. An agent without
            `frozen()` is copied.
        copies: Train on a vector env of this many copies, which share the steps. A privileged agent gets one env.
        log: Trackers, which each get every run: names, or functions such as `lambda name: NeptuneLogger(name=name)`.
            The result's `logs` says where each run was logged. Runs that the folder holds are not logged again.
        diagnose: Whether to `diagnose` each trained agent in each world that it trained in.
        keep_models: A folder in which to `save` each trained agent, as AGENT/TASK/seedN, or True for `models` inside
            `out`. The result's `models` has the paths. On a Ray cluster, all nodes must share the folder.
            Like `diagnose`, it is refused for stored runs that were made without it.

    Returns:
        The `Scorecard` of the whole folder. A run that failed is in its `failures`, and counts against its score.

    Raises:
        ValueError: If an argument is bad, or the folder holds results that cannot be mixed with these.
        TypeError: If an agent, a world or a tracker is given in a form that workers cannot make anew.
        FileExistsError: If `out` holds other files, or a model would be saved over another.
        BlockingIOError: If another process is writing `out`.
    """
    out = None if out is None else user_path(out).absolute()  # An agent may change the working folder.
    steps = whole("steps", steps, 0 if steps == 0 else 2)
    schedule = Schedule(
        steps=steps,
        episodes=whole("episodes", episodes),
        checkpoints=whole("checkpoints", checkpoints, 0, min(steps, MAX_CHECKPOINTS)),
        copies=whole("copies", copies, 1, min(steps or 1, MAX_COPIES)),
    )
    if not isinstance(diagnose, bool):
        raise ValueError(f"diagnose must be True or False, not {diagnose!r}.")
    seeds = seeds_of(seeds)
    agent_specs = agent_specs_of(_with_models_as_makers(agents))
    worlds = as_list(worlds)
    setups = setups_of(worlds, as_list(abilities), list(map(shift_of, as_list(shifts))), arguments or {})
    loggers = loggers_of(as_list(log or ()), out)
    models = _ModelFolders(keep_models, out, agent_specs, setups)
    options = {name: value for name, value in {"diagnose": diagnose, "keep_models": models.option}.items() if value}
    definitions: Json = asdict(schedule) | {"scoring": SCORING}
    # Before any agent is made, since that may change what a fingerprint reads.
    definitions |= {f"agent {label}": agent_spec.definition() for label, agent_spec in agent_specs.items()}
    # A world that the user names is also looked at for its rewards, so it keeps the oracle.
    only_probed = only_probed_tasks(list(setups)[len(worlds) :])
    has_shifts = any(setup.test for setup in setups.values())
    jobs = []
    with ExitStack() as stack:
        envs = {name: stack.enter_context(setup.phases(seeds[0])[-1]()) for name, setup in setups.items()}
        if diagnose:
            _refuse_nothing_to_diagnose(envs.values())
        for name, setup in setups.items():
            env = envs[name]
            interface(env)  # Refuses spaces that no agent can take.
            longest_episode = min(math.ceil(steps / schedule.copies) or math.inf, adapt(env).step_limit)
            warn_of_late_rules(env, int(longest_episode), stacklevel=3)
            anchors = {"floor": setup.task.floor} | ({"ceiling": "oracle"} if adapt(env).world else {})
            if "references" in setup.definition:  # Its rewards are scores already.
                anchors = {}
            anchors |= reference_agents(env)
            definitions[f"task {name}"] = setup.definition | {
                role: AgentSpec.of(agent).definition() | {"name": agent} for role, agent in anchors.items()
            }
            if "ceiling" in anchors:
                # It is the 1 of every task's scale, so a folder has one oracle, whichever tasks a call names.
                definitions["oracle"] = definitions[f"task {name}"]["ceiling"]
            if name in only_probed:  # The oracle is slow, and a probe's scale does without it.
                anchors.pop("ceiling", None)
            test = setup.test.phases(0)[0] if setup.test else None
            for seed in seeds:
                run = RunSpec(setup.phases(seed), seed, bool(setup.task.seeded), schedule, test)
                for role, agent in anchors.items():
                    work = partial(measure_anchors, AgentSpec.of(agent))
                    # Shifts have worlds in common, with each other and with other tasks, and the oracle is slow.
                    batch = agent if setup.test or (has_shifts and role == "ceiling") else (agent, name)
                    jobs.append(Job({"task": name, "anchor": role}, seed, work, batch=batch, part=run))
                for label, agent_spec in agent_specs.items():
                    own_loggers = [partial(logger, name=f"{label}-{name}-seed{seed}") for logger in loggers]
                    is_shown = seed == seeds[0] and not setup.test
                    folder = models.folder(label, name, seed)
                    work = partial(measure, agent_spec, own_loggers, is_shown, diagnose, folder)
                    job = Job({"task": name, "agent": label}, seed, work, batch=(label, setup.training), part=run)
                    models.refuse_to_overwrite(job, folder)
                    # A trained model holds its env and its logger, which may not reach another process.
                    jobs.append(replace(job, options=options, is_local=isinstance(agent_spec.maker, _Trained)))
        first_task, first_setup = next(iter(setups.items()))
        for label, agent_spec in agent_specs.items():
            agent_spec.check(envs.values())
            if isinstance(agent_spec.maker, _Trained):
                agent_spec.maker.check(label, envs)
            trial = partial(Trial, agent_spec, envs[first_task], seeds[0], bool(first_setup.task.seeded))
            if not steps:
                with trial() as made:
                    if needs_training(made.agent):
                        raise ValueError(f"{label} is not a trained model, so steps must be 2 or more.")
            # A function may choose by what no fingerprint sees, such as an environment variable.
            if not isinstance(agent_spec.maker, type):
                with suppress(Exception), trial() as made:  # If none can be made, its runs will say why.
                    if settings := optional.description(made.agent)["settings"]:
                        definitions[f"what {label} makes for {first_task}, seed {seeds[0]}"] = settings
    return JobPlan(Scorecard, definitions, jobs).run(out, workers, address, progress)


class _Trained:
    """Makes the same trained model for every run."""

    def __init__(self, model: Any) -> None:
        self._agent = as_agent(model)
        named = type(getattr(self._agent, "model", self._agent))
        self.__module__, self.__qualname__ = named.__module__, named.__name__  # Its label in a list of agents.

    def __call__(self, env: Env, *, seed: int) -> object:
        return self._agent

    def check(self, label: str, envs: Mapping[str, Env]) -> None:
        for name, env in envs.items():
            try:
                optional.check_agent(*agent_and_env(self._agent, env))
            except ValueError as error:
                raise ValueError(f"{label} cannot play {name}. {error}") from None


def _with_models_as_makers(agents: Iterable[AgentLike] | Mapping[str, AgentLike]) -> Any:
    def maker(agent: AgentLike) -> object:
        return _Trained(agent) if is_model(agent) or not (callable(agent) or needs_training(agent)) else agent

    if isinstance(agents, Mapping):
        return {label: maker(agent) for label, agent in agents.items()}
    return list(map(maker, as_list(agents)))


def _refuse_nothing_to_diagnose(envs: Iterable[Env]) -> None:
    """One world that can be diagnosed is enough. The scorecard says why the others are not."""
    refusals = []
    for env in envs:
        if (world := adapt(env).world) and world.choices:
            env.reset(seed=0)
        try:
            check_diagnosable(env)
            return
        except NoExactAnswer as refusal:
            refusals.append(refusal)
    raise refusals[0]


class _ModelFolders:
    """Where `keep_models` saves each run's agent: in AGENT/TASK/seedN.

    Attributes:
        option: What a run stores of it: False, True, or the folder's path.
    """

    def __init__(self, keep_models: object, out: Path | None, agents: Iterable[str], tasks: Iterable[str]) -> None:
        if not isinstance(keep_models, bool | str | os.PathLike):
            raise TypeError(f"keep_models is True, False or a folder, not {keep_models!r}.")
        self._root = None
        self._store = Store(out, Scorecard.KIND) if out and keep_models else None
        if keep_models is True:
            if out is None:
                raise ValueError("keep_models=True keeps them inside out. Give out=, or a folder as keep_models=.")
            self._root = subfolder(out, "models")
        elif keep_models is not False:
            self._root = user_path(keep_models).absolute()
        self.option = keep_models if isinstance(keep_models, bool) else str(self._root)
        self._agents = file_names([*self._planned("agent "), *agents])
        self._tasks = file_names([*self._planned("task "), *tasks])

    def folder(self, agent: str, task: str, seed: int) -> Path | None:
        return self._root and self._root / self._agents[agent] / self._tasks[task] / f"seed{seed}"

    def refuse_to_overwrite(self, job: Job, folder: Path | None) -> None:
        """Inside `out`, a model without a result was left by a killed run. Elsewhere it may be another comparison's."""
        is_ours = self.option is True or (self._store and self._store.is_done(job))
        if folder and folder.exists() and not is_ours:
            raise FileExistsError(f"{folder} holds a model already. Move it, or keep these models in another folder.")

    def _planned(self, prefix: str) -> Iterator[str]:
        """The names that the folder has, which keep their files."""
        held = self._store.plan["fixed"] if self._store else ()
        return (name.removeprefix(prefix) for name in held if name.startswith(prefix))
