"""The stored samples, and what is read from each: once by the release that wrote it, and again by the tests.

A test that fails against `expected/` shows stored data that no longer opens whole, and not a value to refresh.
"""

import hashlib
import io
import json
import sys
from contextlib import ExitStack, redirect_stdout
from importlib.metadata import entry_points
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import gymnasium as gym
import pandas as pd
import pytest

import baselines
import berry_gym
from berry_gym.agents.registry import resolve
from tests.baselines.test_sb3 import Cue

TESTS = Path(__file__).parents[1]
FORMAT_1 = TESTS / "release/0.1.0"
FORMAT_2 = TESTS / "release/format-2"
FORMAT_3 = TESTS / "release/format-3"
ENVS = {
    "BerrySmall": lambda: gym.make("BerryGym/BerrySmall-v0"),
    "Starving": lambda: gym.make("BerryGym/BerrySmall-v0", hunger=5),
    "OrangeBoostSmall": lambda: gym.make("BerryGym/OrangeBoostSmall-v0"),
    "ToolCrafting": lambda: gym.make("BerryGym/ToolCrafting-v0"),
    "DrunkDwarf": lambda: gym.make("BerryGym/DrunkDwarf-v0"),
    "Sign": lambda: gym.make("BerryGym/Sign-v0", split="ood"),
    "FrozenLake": lambda: gym.make("FrozenLake-v1", is_slippery=False),
    "SmallLake": lambda: gym.make("FrozenLake-v1", is_slippery=False, desc=["SFF", "FHF", "FFG"]),
    "CliffWalking": lambda: gym.make("CliffWalking-v1", max_episode_steps=200),
    "CartPole": lambda: gym.make("CartPole-v1"),
    "Cue": Cue,
}


class Saved(NamedTuple):
    agent: str
    env: str
    elsewhere: str | None = None
    """Its folder under `tests/`, if other tests use it too."""


SAVED = {
    "nars": Saved("nars", "BerrySmall", "nars_agent/sample_agent"),
    "nars-knowledge": Saved("nars", "DrunkDwarf"),
    "nars-discrete": Saved("nars", "SmallLake"),
    "greedy": Saved("greedy", "BerrySmall"),
    "greedy-fair": Saved("greedy", "BerrySmall"),
    "greedy-explore": Saved("greedy-explore", "BerrySmall"),
    "q": Saved("q", "BerrySmall"),
    "q-moves": Saved("q", "CartPole"),
    "dyna-q": Saved("dyna-q", "ToolCrafting"),
    "dyna-q-moves": Saved("dyna-q", "CliffWalking"),
    "regression": Saved("regression", "BerrySmall"),
    "causal-q": Saved("causal-q", "BerrySmall", "baselines/causal/sample_agent"),
    "causal-q-timer": Saved("causal-q", "OrangeBoostSmall"),
    "causal-q-items": Saved("causal-q", "ToolCrafting"),
    "dqn": Saved("dqn", "Cue", "baselines/sample_dqn"),
    "causal-dqn": Saved("causal-dqn", "BerrySmall"),
    "ppo": Saved("ppo", "BerrySmall"),
    "recurrent-ppo": Saved("recurrent-ppo", "BerrySmall"),
}
SAVED_IN_FORMAT_2 = {
    "nars": Saved("nars", "BerrySmall"),
    "nars-narca": Saved("nars", "BerrySmall", "nars_agent/sample_agent_2"),
    "nars-no-thrift": Saved("nars", "Starving"),
    "nars-no-thrift-discrete": Saved("nars", "SmallLake"),
    "nars-knowledge": Saved("nars", "DrunkDwarf"),
    "counting": Saved("counting", "BerrySmall"),
    "greedy": Saved("greedy", "BerrySmall"),
    "greedy-fair": Saved("greedy", "BerrySmall"),
    "greedy-explore": Saved("greedy-explore", "BerrySmall"),
    "forest": Saved("forest", "BerrySmall"),
    "q-moves": Saved("q", "CartPole"),
    "dyna-q-moves": Saved("dyna-q", "CliffWalking"),
    "causal-q-items": Saved("causal-q", "ToolCrafting"),
    "causal-planner-items": Saved("causal-planner", "ToolCrafting"),
    "causal-dqn": Saved("causal-dqn", "BerrySmall"),
    "ppo": Saved("ppo", "BerrySmall"),
    "recurrent-ppo": Saved("recurrent-ppo", "BerrySmall"),
}
SAVED_IN_FORMAT_3 = {"nars": Saved("nars", "BerrySmall"), "nars-sign": Saved("nars", "Sign")}
RUNS = {
    "run": FORMAT_1 / "folders/run",
    "population": FORMAT_1 / "folders/population",
    "run-without-agent": TESTS / "run/sample_run",
}
REPORTS = {"comparison": FORMAT_1 / "folders/comparison", "study": FORMAT_1 / "folders/study"}
RESULTS = REPORTS | {
    "comparison-of-one": TESTS / "study/sample_comparison",
    "study-with-other-marks": TESTS / "study/experiments/sample_study",
}


def expected(release, name):
    return json.loads((release / "expected" / f"{name}.json").read_text(encoding="utf-8"))


def differences(released, today, where=""):
    """What `today` lacks or has changed. It may have more keys, and its numbers may differ by rounding."""
    if isinstance(released, dict) and isinstance(today, dict):
        lost = [f"{where}/{key} is gone" for key in released if key not in today]
        kept = [key for key in released if key in today]
        return lost + [line for key in kept for line in differences(released[key], today[key], f"{where}/{key}")]
    if isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        pairs = enumerate(zip(released, today, strict=True))
        return [line for index, pair in pairs for line in differences(*pair, f"{where}/{index}")]
    same = today == (pytest.approx(released, abs=1e-6) if isinstance(released, float) else released)
    return [] if same else [f"{where} was {released!r}, and is {today!r}"]


def command(*words):
    """What `berry-gym` prints."""
    (script,) = entry_points(group="console_scripts", name="berry-gym")
    with (
        mock.patch.object(sys, "argv", ["berry-gym", *map(str, words)]),
        mock.patch.object(sys, "path", list(sys.path)),
        redirect_stdout(io.StringIO()) as printed,
    ):
        status = script.load()()
    assert not status
    return printed.getvalue()


class Watched(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.actions = []

    def step(self, action):
        self.actions.append(action)
        return super().step(action)


def digits(actions):
    return "".join(str(int(action)) for action in actions)


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def columns(table):
    return json.loads(json.dumps({name: [None if pd.isna(x) else x for x in table[name].tolist()] for name in table}))


def read_agent(release, name):
    kind, world, elsewhere = {FORMAT_1: SAVED, FORMAT_2: SAVED_IN_FORMAT_2, FORMAT_3: SAVED_IN_FORMAT_3}[release][name]
    is_nars = kind in ("nars", "counting")
    env = Watched(ENVS[world]())
    with ExitStack() as stack:
        agent = resolve(kind)[0].load(TESTS / elsewhere if elsewhere else release / "agents" / name, env)
        if is_nars:
            stack.enter_context(agent)
        found = {"settings": json.loads(json.dumps(agent.settings))}
        if is_nars:
            if release != FORMAT_3:
                found["settings"]["thrift"] = agent.settings["cache"]  # Its name when the samples were written.
            if agent.settings["beliefs"] == ["direction", "reached", "blocked", "contexts", "status"]:
                found["settings"]["beliefs"] = None  # These were the default, and are now spelled out.
            rules = sorted(f"{row.rule} {row.frequency:.3f} {row.confidence:.3f}" for row in agent.rules().itertuples())
            found |= {"rules": len(rules), "digest of the rules": digest("\n".join(rules))}
        elif hasattr(agent, "explain"):
            found["explanation"] = agent.explain().splitlines()
        if (
            hasattr(agent, "causal_graph")
            and berry_gym.interface(env).legend
            and name not in ("nars-narca", "nars-sign")
        ):
            found["graph"] = sorted(map(" -> ".join, agent.causal_graph().edges))
        found["frozen reward"] = berry_gym.evaluate(agent, env, 1, seed=0, max_steps=60).mean_reward
        found["frozen actions"] = digits(env.actions)
        return found


def read_causal_model():
    model = baselines.CausalModel.load(FORMAT_2 / "agents/causal-model", ENVS["BerrySmall"]())
    return {
        "explanation": model.explain().splitlines(),
        "graph": sorted(map(" -> ".join, model.causal_graph().edges)),
        "effect of water": model.estimate_effect("near_water", "reward_blue"),
    }


def read_replays(name):
    """Of a run in format 2: its episodes, and what each earns when its actions are played again."""
    run = berry_gym.load(FORMAT_2 / name)
    replays = [json.loads(command("replay", run.path, "--episode", n, "--json")) for n in range(len(run.episodes))]
    return {"episodes": columns(run.episodes), "replays": replays}


def read_run(name):
    run = berry_gym.load(RUNS[name])
    recordings = [run.recording(episode) for episode in range(len(run.episodes))]
    found = {
        "record": {key: run.record[key] for key in ("agent", "seed", "budget", "versions", "status", "steps")},
        "episodes": columns(run.episodes),
        "seeds": [recording.seed for recording in recordings],
        "digests of the actions": [digest(json.dumps(recording.actions)) for recording in recordings],
        "replay": json.loads(command("replay", RUNS[name], "--episode", 0, "--json")),
    }
    if (RUNS[name] / "agent").exists():
        changed = command("replay", RUNS[name], "--episode", 0, "--without", "toxic", "--json")
        found["replay without toxic"] = json.loads(changed)
        found["explain"] = json.loads(command("explain", RUNS[name], "--json"))
        found["explain"]["explanation"] = found["explain"]["explanation"].splitlines()
    return found


def read_results(name):
    stored = berry_gym.load(RESULTS[name])
    tables = ["results", "curves", "failures", *["scores"] * name.startswith("comparison")]
    return {table: columns(getattr(stored, table)) for table in tables}


def read_report(copy):
    """Makes the report again, in a copy of a folder."""
    printed = json.loads(command("report", copy, "--json"))
    assert Path(printed.pop("page")).stat().st_size
    found = {name: columns(pd.DataFrame(rows)) for name, rows in printed.items()}
    for path in sorted(copy.glob("tables/experiment*.md")):
        found[path.name] = path.read_text(encoding="utf-8").splitlines()
    return found | {"headers": {path.name: list(pd.read_csv(path)) for path in sorted(copy.glob("*.csv"))}}
