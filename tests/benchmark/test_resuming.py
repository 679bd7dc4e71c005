"""Each form of agent, env and task resumes while it is unchanged, and is refused once it has changed.

A form is a notebook's cell, in which `X` stands for the number that the user edits.
"""

import importlib
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import pytest

import berry_gym
from berry_gym.benchmark.fingerprint import fingerprint
from berry_gym.study.execution import plan_study

pytestmark = pytest.mark.usefixtures("no_report")

FIRST_CELL = """
import abc, dataclasses, enum, functools, logging, os, random, re, shutil, sys, threading
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np

class Idle:
    def __init__(self, env, *, seed, rate=0): self.rate = rate
    def act(self, observation, body=0): return 1
    def learn(self, transition): pass

agent, world = Idle, "CartPole-v1"
"""
MAKER = "\nagent = lambda env, seed: Idle(env, seed=seed, rate=rate)"
METHOD = "\nclass agent(Idle):\n    def learn(self, transition): "
AGENTS = {
    "a method": METHOD + "return X",
    "a base class": "class Idle(Idle):\n    def learn(self, transition): return X\nclass agent(Idle): pass",
    "a class's attribute": "class agent(Idle): pass\nagent.rates = np.array([X])",
    "a decorated method": "class agent(Idle):\n    @contextmanager\n    def frozen(self): yield X",
    "a cached property": "class agent(Idle):\n    @functools.cached_property\n    def size(self): return X",
    "a class method": "class agent(Idle, abc.ABC):\n    @classmethod\n    def size(cls): return X",
    "a helper's helper": "def inner(): return X\ndef outer(): return [inner() for _ in 'a']" + METHOD + "outer()",
    "a cached helper": "@functools.cache\ndef helper(): return X" + METHOD + "helper()",
    "a helper in a dict": "helpers = {'a': lambda: X}" + METHOD + "helpers['a']()",
    "a default": "def agent(env, seed, rate=X): return Idle(env, seed=seed)",
    "a keyword's default": "def agent(env, *, seed, rate=X): return Idle(env, seed=seed)",
    "a closure": "agent = (lambda rate: lambda env, seed: Idle(env, seed=seed, rate=rate))(X)",
    "a partial": "agent = partial(Idle, rate=X)",
    "a partial's function": "agent = partial(Idle, rate=(lambda start: lambda left: start * left)(X))",
    "a partial's class": "class Net:\n    width = X\nagent = partial(Idle, rate=Net)",
    "a partial's array": "agent = partial(Idle, rate=np.r_[np.zeros(2000), X, np.zeros(2000)])",
    "a bound method": (
        "class Lab:\n    def make(self, env, seed): return Idle(env, seed=seed)\n"
        "lab = Lab()\nlab.rate, lab.itself = X, lab\nagent = lab.make"
    ),
    "a callable object": (
        "@dataclasses.dataclass(slots=True)\nclass Lab:\n    rate: int\n"
        "    def __call__(self, env, seed): return Idle(env, seed=seed)\nagent = Lab(X)"
    ),
    "a global": "rate = X" + METHOD + "return rate",
    "a global set": "rate = {'a', 'b', 'c', frozenset('de'), (X,)}" + MAKER,
    "a global enum": "class Rate(enum.Enum):\n    LOW = X\nrate = Rate.LOW" + MAKER,
    "a global named tuple": "class Rate(NamedTuple):\n    low: int\nrate = Rate(X)" + MAKER,
    "a module that is handed on": "rate = type(sys)('config')\nrate.low = X" + MAKER,
    "a compiled helper": "import numba\n@numba.njit\ndef rate(): return X" + MAKER,
    "a global that draws": "rng = np.random.default_rng(X)" + METHOD + "rng.random()",
    "beside a log": "log = []" + METHOD + "log.append(X)",
    "beside a count of agents": "made = []\ndef agent(env, seed): return made.append(X) or Idle(env, seed=seed)",
    "beside handles": (
        "rate = X, threading.Lock(), sys.__stderr__, logging.getLogger('a'), re.compile('a'), random.choice, "
        "np.random.rand, np.tanh" + MAKER
    ),
    "a file that it reads": (
        "np.save('weights.npy', [X])\nclass agent(Idle):\n    def __init__(self, env, *, seed): np.load('weights.npy')"
    ),
}
REGISTER = "\nworld = 'Mine-v0'\ngym.registry.pop(world, None)\ngym.register(world, max_episode_steps=9, {})"
CART = "from gymnasium.envs.classic_control import CartPoleEnv\n"
SCALED = "gym.wrappers.TransformReward"
WORLDS = {
    "an env's code": CART + "class Cart(CartPoleEnv):\n    size = X" + REGISTER.format("entry_point=Cart"),
    "an env's argument": CART + REGISTER.format("entry_point=lambda f: CartPoleEnv(), kwargs={'f': lambda: X}"),
    "a wrapper's function": CART + REGISTER.format(f"entry_point=lambda: {SCALED}(CartPoleEnv(), lambda r: X * r)"),
    "a wrapper's argument": CART
    + REGISTER.format(
        "entry_point=CartPoleEnv, additional_wrappers=(gym.wrappers.ClipReward.wrapper_spec(max_reward=X),)"
    ),
    "a wrapper of our world": "scale = X"
    + REGISTER.format(f"entry_point=lambda: {SCALED}(gym.make('BerryGym/DrunkDwarf-v0'), lambda r: scale * r)"),
    "our world": "from berry_gym.worlds import BERRY_SMALL\nworld = BERRY_SMALL.extend('Mine', ticks=3 + X)",
}
SB3 = "import torch\nfrom stable_baselines3 import A2C, DQN, PPO\nfrom baselines import from_sb3, sb3_agent\n"
TRAINED = "model = A2C('MlpPolicy', 'CartPole-v1', seed=X).learn(10)\n"
MODELS = {
    "a schedule": (
        SB3 + "def linear_schedule(start): return lambda left: start * left\n"
        "agent = sb3_agent(A2C, n_steps=1, learning_rate=linear_schedule({1: 1e-3, 2: 10}[X]))"
    ),
    "SB3's own schedule": (
        SB3 + "from stable_baselines3.common.utils import LinearSchedule\n"
        "agent = sb3_agent(A2C, n_steps=1, learning_rate=LinearSchedule(X / 100, 0, 1))"
    ),
    "a policy's class": (
        SB3 + "class Leaky(torch.nn.Module):\n    def forward(self, x): return x.relu() * X\n"
        "agent = sb3_agent(A2C, n_steps=1, policy_kwargs={'activation_fn': Leaky})"
    ),
    "a network's weights": SB3 + "torch.manual_seed(X)\nrate = torch.nn.Linear(2, 2)" + MAKER,
    "a trained model": SB3 + TRAINED + "agent = lambda env, seed: from_sb3(model)",
    "a model's file": (
        SB3 + "if not os.path.exists(path := 'X.zip'):\n"
        "    PPO('MlpPolicy', 'CartPole-v1', seed=X).save(path)\n"
        "shutil.copy(path, 'ppo.zip')\nagent = lambda env, seed: from_sb3(PPO.load('ppo'))"
    ),
    "a loaded DQN": (
        SB3 + "DQN('MlpPolicy', 'CartPole-v1', buffer_size=9, seed=X).save('dqn')\n"
        "model = DQN.load('dqn')\nagent = lambda env, seed: from_sb3(model)"
    ),
}
TASK = """
from berry_gym.tasks import TASKS
scale = X
def draw(rng, budget, twin): return TASKS["experiments"].draw(rng, budget * scale, twin)
task = dataclasses.replace(TASKS["experiments"], name="mine", draw=draw)
"""
FORMS = AGENTS | WORLDS | MODELS


def run_cell(source, x, names=None):
    names = names or {"__name__": "__main__"}
    exec(FIRST_CELL + source.replace("X", str(x)), names)
    return names


def compare(cell, out="out"):
    card = berry_gym.compare({"it": cell["agent"]}, [cell["world"]], seeds=1, steps=2, episodes=1, out=out, workers=1)
    assert card.failures.empty, card.failures.error[0]
    return written(out)


def exam(cell, out="out"):
    report = berry_gym.exam({"it": cell["agent"]}, [cell.get("task", "experiments")], seeds=1, out=out, workers=1)
    assert report.failures.empty, report.failures.error[0]
    return written(out)


def study(agent):
    plan = plan_study([7], [agent], runs=1, slow_runs=0, first_seed=1000)
    job = next(job for job in plan.jobs if job.condition["group"] == agent)
    assert replace(plan, jobs=[job]).run("out", 1, None).failures.empty
    return written("out")


def written(out):
    """A result that is made again gets a new file."""
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in Path(out, "results").iterdir()}


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(gym.envs.registration, "registry", registry := dict(gym.registry))
    monkeypatch.setattr(gym, "registry", registry)


def holds_both_ways(make, source):
    cell = run_cell(source, 1)
    first = make(cell)
    assert make(cell) == first
    assert make(run_cell("\n\n" + source, 1) | {"seed": 5, "env": None}) == first
    with pytest.raises(ValueError, match="cannot be mixed"):
        make(run_cell(source, 2, cell))
    assert written("out") == first


@pytest.mark.parametrize(
    "form",
    [
        pytest.param(form, marks=() if form in {*AGENTS, "a schedule", "a wrapper's function"} else pytest.mark.slow)
        for form in FORMS
    ],
)
def test_a_comparison_resumes_unchanged_and_is_refused_changed(form):
    holds_both_ways(compare, FORMS[form])


@pytest.mark.slow
@pytest.mark.parametrize("form", ["a closure", "a bound method", "beside a log", "a file that it reads", "a task"])
def test_an_exam_resumes_unchanged_and_is_refused_changed(form):
    holds_both_ways(exam, (AGENTS | {"a task": TASK})[form])


@pytest.mark.slow
def test_each_form_resumes_in_a_new_process_and_is_refused_there_once_changed():
    cases = {form: (compare, source) for form, source in FORMS.items()} | {"a task": (exam, TASK)}
    first = {form: make(run_cell(source, 1), form) for form, (make, source) in cases.items()}
    script = f"""
import runpy, pytest, berry_gym.benchmark.report
berry_gym.benchmark.report.Report.write = lambda report: None
tests = runpy.run_path({__file__!r})
for form, source in reversed((tests["FORMS"] | {{"a task": tests["TASK"]}}).items()):
    print(form, flush=True)
    make = tests["exam" if form == "a task" else "compare"]
    make(tests["run_cell"](source, 1), form)
    with pytest.raises(ValueError, match="cannot be mixed"):
        make(tests["run_cell"](source, 2), form)
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "7"}, check=True)
    assert {form: written(form) for form in cases} == first


@pytest.mark.slow
def test_a_study_is_refused_once_a_global_of_its_agents_module_is_set():
    Path("studied.py").write_text(FIRST_CELL + "rate = 1" + METHOD + "return rate")
    first = study("studied:agent")
    assert study("studied:agent") == first
    sys.modules["studied"].rate = 2
    with pytest.raises(ValueError, match=r"studied\.rate was"):
        study("studied:agent")


def test_a_helper_in_another_package_counts_wherever_it_is_imported():
    for package in ("lab", "shared_tools"):
        Path(package).mkdir()
    Path("lab/agent.py").write_text("def agent():\n    from shared_tools.rates import RATE")
    Path("shared_tools/rates.py").write_text("RATE = 1")
    importlib.invalidate_caches()
    makers = [importlib.import_module("lab.agent").agent, run_cell("def agent(): import lab.agent", 1)["agent"]]
    before = list(map(fingerprint, makers))
    Path("shared_tools/rates.py").write_text("RATE = 2")
    assert [fingerprint(maker) == old for maker, old in zip(makers, before, strict=True)] == [False, False]


def test_a_setting_that_is_read_through_a_module_is_named():
    Path("lab_config.py").write_text("rate = 1\nunused = 1")
    importlib.invalidate_caches()
    cell = run_cell("import lab_config" + METHOD + "return lab_config.rate", 1)
    first = compare(cell)
    cell["lab_config"].unused = 2
    assert compare(cell) == first
    cell["lab_config"].rate = 2
    with pytest.raises(ValueError, match=r"agent it > source > values > lab_config\.rate was"):
        compare(cell)


@pytest.mark.parametrize("source", ["rate = (n for n in [1])", "rate = []\nfor _ in range(2000): rate = [rate]"])
def test_what_cannot_be_read_is_never_taken_to_be_the_same(source):
    cell = run_cell(source + MAKER, 1)
    compare(cell)
    with pytest.raises(ValueError, match=r"values > \w+ was"):
        compare(cell)


def test_what_runs_have_changed_is_forgiven_only_in_their_own_folder():
    source = AGENTS["a global that draws"]
    cell = run_cell(source, 1)
    compare(cell)
    compare(cell, "second")
    with pytest.raises(ValueError, match="values > rng was"):
        compare(run_cell(source, 1), "second")


def test_the_plan_of_an_sb3_agent_has_its_librarys_version_and_names_no_module_of_ours():
    compare(cell := run_cell(MODELS["a schedule"], 1))
    libraries = berry_gym.load("out").agents["it"]["source"]["libraries"]
    assert libraries["torch"] == cell["torch"].__version__
    plan = Path("out/plan.json").read_text()
    assert "baselines." not in plan and "berry_gym." not in plan


@pytest.mark.slow
def test_our_own_agents_resume_and_read_no_file_of_the_users():
    def run():
        agents = ["q", "causal-planner", "dqn:buffer_size=99", "nars"]
        small = {"seeds": 1, "steps": 4, "episodes": 1, "arguments": {"ticks": 4}}
        return berry_gym.compare(agents, "DrunkDwarf", out="out", workers=1, **small)

    assert [(result.error, result.files) for result in run().job_results] == [(None, {})] * 6
    first = written("out")
    run()
    assert written("out") == first


def test_workers_get_the_values_that_were_set_on_a_module_from_outside(tmp_path, monkeypatch):
    source = (
        FIRST_CELL
        + """
RATE, CONFIG = 1, {"size": 1}
class Tuned(Idle):
    depth = 1
    def stats(self): return {"sum": RATE + CONFIG["size"] + self.depth}
"""
    )
    (tmp_path / "tuned_lab.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    lab = importlib.import_module("tuned_lab")
    lab.RATE, lab.CONFIG["size"], lab.Tuned.depth = 100, 20, 3
    card = berry_gym.compare([lab.Tuned], "CartPole-v1", seeds=2, steps=4, episodes=1, out="out", workers=2)
    assert [run.value["stats"]["sum"] for run in card.job_results if "agent" in run.condition] == [123, 123]
