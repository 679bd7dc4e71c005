"""Writes the pins of a release: `python -m tests.release.record`, in a checkout of it that holds this folder.

It refuses to write over pins. A test that fails against them shows a broken promise, and not a pin to refresh.
"""

import ast
import dataclasses
import inspect
import json
import re
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import gymnasium as gym

import berry_gym
from tests.release import reach, samples
from tests.release.reach import PINS, command
from tests.test_docs import NOT_RUN, PAGES, ROOT, blocks

TINY = {"net_arch": [8], "learning_rate": 0.01, "batch_size": 32}
TRAINING = {
    "nars-knowledge": (
        300,
        {
            "goals": ["GOT_KEY", "DOOR_OPENED", "COMPLETE"],
            "background": "<(<$obj --> [ahead]> &/ ^move_forwards) =/> <$obj --> [reached]>>.",
        },
    ),
    "nars-discrete": (400, {}),
    "greedy": (50, {}),
    "greedy-fair": (50, {"fair": True}),
    "greedy-explore": (50, {"epsilon": 0.3}),
    "q": (1000, {}),
    "q-moves": (1000, {"bins": 6}),
    "dyna-q": (1000, {"preset": "source"}),
    "dyna-q-moves": (4000, {}),
    "regression": (1000, {}),
    "causal-q-timer": (1000, {}),
    "causal-q-items": (1000, {}),
    "causal-dqn": (3000, TINY),
    "ppo": (1000, TINY | {"n_steps": 128}),
    "recurrent-ppo": (256, TINY | {"n_steps": 128, "lstm_hidden_size": 4}),
}
OURS = ("berry_gym", "baselines", "nars_agent")
# Members that share a word with the pages only by chance.
UNNAMED = {
    *(f"study.{name}" for name in ("experiments", "groups", "holds", "plan", "runs", "sample")),
    *(f"{name}.model" for name in ("agent dqn", "agent causal-dqn", "agent ppo", "agent recurrent-ppo", "from_sb3")),
    *("card.plan", "change.of", "labels.name", "rule.kinds", "rule.window", "view.reading", "world.radius"),
}
MADE_BY_THE_PACKAGE = {"Agent", "Perception", "View"}


def write(name, value):
    """As JSON in which a list of numbers or words takes one line."""
    text = json.dumps(value, indent=1, ensure_ascii=False)
    flat = r'\[\n(?: *(?:"[^"\n]{0,40}"|[\w.+-]+),?\n)+ *\]'
    text = re.sub(flat, lambda found: json.dumps(json.loads(found[0]), ensure_ascii=False), text)
    (PINS / name).parent.mkdir(exist_ok=True)
    (PINS / name).write_text(text + "\n", encoding="utf-8")


def record_programs():
    (PINS / "programs").mkdir()
    for page in PAGES:
        shell = [line for block in blocks(page, "sh") for line in block.splitlines() if not line.startswith(NOT_RUN)]
        for suffix, text in (("py", "\n".join(blocks(page, "python"))), ("sh", "".join(f"{x}\n" for x in shell))):
            if text:
                (PINS / f"programs/{page.stem}.{suffix}.txt").write_text(text, encoding="utf-8")


def record_worlds():
    found = {}
    for page in sorted(ROOT.glob("docs/worlds/*.md")):
        table = re.findall(r"^\| `(\w+)` \| `(.*)` \|$", page.read_text(encoding="utf-8"), re.M)
        env = gym.make(env_id := f"BerryGym/{page.stem}-v0").unwrapped
        found[env_id] = {
            "arguments": {name: ast.literal_eval(value) for name, value in table},
            "rules": [rule.name for rule in env.view.world.rules],
            "features": list(env.legend.features),
            "graph": sorted(map(" -> ".join, env.truth.graph().edges)),
        }
    write("worlds.json", found)


def record_samples():
    for name, (steps, settings) in TRAINING.items():
        kind, world, _ = samples.SAVED[name]
        with ExitStack() as stack:
            agent = berry_gym.make_agent(kind, env := samples.ENVS[world](), seed=0, **settings)
            if kind == "nars":
                stack.enter_context(agent)
            berry_gym.Runner(env, agent).run(steps=steps, seed=0)
            agent.save(PINS / "agents" / name)
    command("run", "berry-small", "--agent", "causal-q", "--steps", 700, "--out", PINS / "folders/run")
    many = berry_gym.parallel_env("BerryGym/BerrySmall-v0", agents=3, ticks=60, hunger=2)
    berry_gym.Runner(many, berry_gym.make_agent("q", many)).run(episodes=2, seed=0, out=PINS / "folders/population")
    lines = {
        "comparison": "compare --agent causal-q --agent greedy --world berry-small --seeds 2 --steps 400 --episodes 2",
        "study": "study --experiment 3 --quick",
    }
    for name, line in lines.items():
        with tempfile.TemporaryDirectory() as folder:
            command(*line.split(), "--workers", 1, "--out", folder)
            shutil.copytree(f"{folder}/results", samples.REPORTS[name] / "results")
            shutil.copy(f"{folder}/plan.json", samples.REPORTS[name])


def record_expected():
    write("expected/agents.json", {name: samples.read_agent(name) for name in samples.SAVED})
    write("expected/runs.json", {name: samples.read_run(name) for name in samples.RUNS})
    write("expected/results.json", {name: samples.read_results(name) for name in samples.RESULTS})
    with tempfile.TemporaryDirectory() as folder:
        copies = {name: shutil.copytree(path, Path(folder) / name) for name, path in samples.REPORTS.items()}
        write("expected/reports.json", {name: samples.read_report(copy) for name, copy in copies.items()})


def words_in_code():
    pages = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    cells = [cell for path in ROOT.glob("examples/*.ipynb") for cell in json.loads(path.read_bytes())["cells"]]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    return set(re.findall(r"\w+", " ".join(code + re.findall(r"(?s)```.*?```|`[^`]+`", pages))))


def parameters(function):
    bare = [
        one.replace(annotation=one.empty, default=one.empty if one.default is one.empty else ...)
        for one in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "...")


def members(name, thing, named):
    if inspect.ismodule(thing):
        wanted = thing.__all__
    else:
        own = {key for base in type(thing).__mro__ if base.__module__.startswith(OURS) for key in vars(base)}
        fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
        wanted = (own | set(getattr(thing, "__dict__", ()))) & named | {*fields, *getattr(thing, "_fields", ())}
        wanted = {key for key in wanted if not key.startswith("_") and f"{name}.{key}" not in UNNAMED}
    if hasattr(thing, "_fields"):
        yield f"= {', '.join(thing._fields)}"
    if isinstance(thing, dict):
        yield from (f"[{key}]" for key in thing)
    for key in sorted(wanted):
        value = getattr(thing, key)
        is_error = isinstance(value, type) and issubclass(value, BaseException)
        is_called = inspect.isroutine(value) or isinstance(value, type)
        yield key + (parameters(value) if is_called and not is_error and key not in MADE_BY_THE_PACKAGE else "")
        if key in ("episodes", "table", "record", "stats", "refutations") and hasattr(value, "keys"):
            yield from (f"{key}[{column}]" for column in value)


def record_interface():
    named, settings = words_in_code(), {}
    with tempfile.TemporaryDirectory() as folder, reach.public_objects(Path(folder), {}) as objects:
        sections = {name: list(members(name, thing, named)) for name, thing in objects.items()}
        sections["agent nars"] += [f"rules()[{column}]" for column in objects["agent nars"].rules()]
        for name in reach.AGENTS:
            agent = objects[f"agent {name}"]
            keywords = list(inspect.signature(type(agent)).parameters.values())[1:]
            defaults = {one.name: one.default for one in keywords if one.default is not one.empty}
            settings[name] = {key: x for key, x in (defaults | getattr(agent, "settings", {})).items() if key != "seed"}
    write("settings.json", settings)
    for file, parts in (("interface.txt", sections), ("commands.txt", reach.command_line())):
        text = "\n".join(f"{name}\n" + "".join(f"    {line}\n" for line in lines) for name, lines in parts.items())
        (PINS / file).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    if berry_gym.__version__ != PINS.name:
        raise SystemExit(f"These are the pins of {PINS.name}, and this is berry-gym {berry_gym.__version__}.")
    PINS.mkdir()
    record_programs()
    record_worlds()
    record_samples()
    record_expected()
    record_interface()
