"""Reaches what a release offers as a user's program does: by public names alone."""

import io
import json
import sys
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import gymnasium as gym
from typer.core import TyperCommand

import baselines
import berry_gym
import nars_agent
from berry_gym import callbacks, worlds

PINS = Path(__file__).parent / "0.1.0"
MODULES = ["berry_gym", "berry_gym.callbacks", "berry_gym.worlds", "baselines", "nars_agent"]
AGENTS = {
    "nars": "nars_agent.NarsAgent",
    "random": "baselines.RandomAgent",
    "oracle": "baselines.OracleAgent",
    "greedy": "baselines.GreedyAgent",
    "greedy-explore": "baselines.GreedyExploreAgent",
    "q": "baselines.QAgent",
    "dyna-q": "baselines.DynaQAgent",
    "regression": "baselines.RegressionAgent",
    "causal-q": "baselines.CausalQAgent",
    "dqn": "baselines.DqnAgent",
    "causal-dqn": "baselines.CausalDqnAgent",
    "ppo": "baselines.PpoAgent",
    "recurrent-ppo": "baselines.RecurrentPpoAgent",
}
HOOKS = ["on_run_start", "on_episode_start", "on_step", "on_episode_end", "on_level_end", "on_run_end"]


def pinned(name):
    return json.loads((PINS / name).read_text(encoding="utf-8"))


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


def parsed(*words):
    """The context in which `berry-gym` would run a command. It is not run."""
    with mock.patch.object(TyperCommand, "invoke", return_value=None) as invoke:
        command(*words)
    return invoke.call_args.args[0]


def command_line():
    """For each command, its arguments in order and then its flags: `[--flag VALUE]...` is optional and repeatable."""
    top = parsed("list").find_root().command
    commands = {"berry-gym": top} | {f"berry-gym {name}": each for name, each in top.commands.items()}
    return {name: [word for one in each.params for word in _usage(one)] for name, each in commands.items()}


def _usage(parameter):
    if parameter.param_type_name == "argument":
        words = ["ARGUMENT"]
    else:
        words = [flag if parameter.is_flag else f"{flag} VALUE" for flag in parameter.opts + parameter.secondary_opts]
    return [(word if parameter.required else f"[{word}]") + "..." * parameter.multiple for word in words]


@contextmanager
def public_objects(folder, settings):
    """One of each thing that a program can hold, by the name that `interface.txt` gives it."""
    from stable_baselines3 import DQN

    env = gym.make("BerryGym/BerrySmall-v0")
    agents = {name: berry_gym.make_agent(name, env, seed=0, **settings.get(name, {})) for name in AGENTS}
    with agents["nars"] as nars:
        records = {}
        listener = SimpleNamespace(**{hook: lambda record, hook=hook: records.update({hook: record}) for hook in HOOKS})
        runner = berry_gym.Runner(env, nars)
        result = runner.run(steps=5, seed=0, callbacks=[listener], out=folder / "run")
        causal = berry_gym.load(PINS / "folders/run").load_agent(env)
        observation, info = env.reset(seed=0)
        truth, view, scene = env.unwrapped.truth, env.unwrapped.view, env.unwrapped.legend.decode(observation)
        change, run = berry_gym.Change(rules={"toxic": None}), berry_gym.load(folder / "run")
        yield {
            **{module: import_module(module) for module in MODULES},
            **{f"agent {name}": agent for name, agent in agents.items()},
            **{f"record {hook}": record for hook, record in records.items()},
            "env": env.unwrapped,
            "info": info,
            "batch": gym.make_vec("BerryGym/BerrySmall-v0", num_envs=2),
            "population": berry_gym.parallel_env("BerryGym/BerrySmall-v0", agents=2),
            "interface": berry_gym.interface(env),
            "legend": env.unwrapped.legend,
            "scene": scene,
            "sighting": scene.objects[0],
            "view": view,
            "view's body": view.bodies()[0],
            "view's object": view.objects()[0],
            "world": worlds.BERRY_SMALL,
            "rule": worlds.BERRY_SMALL.rules[0],
            "change": change,
            "truth": truth,
            "replay": truth.replay(seed=0, actions=[0]),
            "counterfactual": truth.counterfactual(change, seed=0, actions=[0]),
            "episode effect": truth.episode_effect(change, lambda observation: 3, episodes=2),
            "probed": truth.probe(lambda observation: 3),
            "grade": berry_gym.grade([], truth.graph()),
            "collected": berry_gym.collect(env, steps=100, seed=0),
            "runner": runner,
            "result": result,
            "transition": records["on_step"].transition,
            "callback": callbacks.Callback(),
            "relay": callbacks.Relay([]),
            "stored run": run,
            "recording": run.recording(0),
            "card": berry_gym.load(PINS / "folders/comparison"),
            "study": berry_gym.load(PINS / "folders/study"),
            "choice": nars.choice,
            "goal": nars_agent.GOT_KEY,
            "percept": nars_agent.Percept(("[here]",)),
            "lesson": nars_agent.Lesson(("[here]",), ()),
            "labels": nars_agent.Labels(str),
            "analysis": causal.analyse_effect("use_blue", "reward_blue"),
            "what if": causal.what_if(),
            "causal features": baselines.CausalFeatures(env),
            "causal shaping": baselines.CausalShaping(env),
            "from_sb3": baselines.from_sb3(DQN("MlpPolicy", env, buffer_size=1)),
        }
