import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import berry_gym
from berry_gym.cli import main
from berry_gym.envs.catalogue import make_world
from berry_gym.run.folder import read_run
from berry_gym.truth.graph import context_links

COMMAND = str(Path(sys.executable).with_name("berry-gym"))
OWN_AGENTS = """
import networkx as nx

class Spinner:
    def __init__(self, env, *, seed, action=1):
        self.action = action
    def act(self, observation, body=0):
        return self.action
    def learn(self, transition):
        print("chatter")
    def stats(self):
        return {"turns": 0.25}
    def save(self, folder):
        pass
    @classmethod
    def load(cls, folder, env):
        return cls(env, seed=0)
    def explain(self):
        return "I spin."
    def causal_graph(self):
        return nx.DiGraph([("near_water", "reward_blue"), ("near_rock", "reward_yellow")])

class Raiser(Spinner):
    def act(self, observation, body=0):
        return {}["oops"]
"""


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "outsider", raising=False)
    Path("outsider.py").write_text(OWN_AGENTS)
    return lambda line: (main(line.split()), *capsys.readouterr())


@pytest.mark.parametrize("command", ["list", "play", "run", "replay", "explain", "compare", "report"])
def test_each_command_has_help_with_an_example(cli, command):
    status, out, _ = cli(f"{command} --help")
    assert status == 0
    assert f"berry-gym {command}" in out.partition("Example")[2]


def test_list_names_worlds_and_agents_and_marks_the_privileged(cli):
    listed = json.loads(cli("list --json")[1])
    assert listed["worlds"]["BerrySmall"].startswith("12×12")
    assert listed["worlds"]["MetaLamps"].startswith("No map")
    assert listed["agents"]["oracle"].startswith("(privileged)")
    assert "DrunkDwarf" in cli("list")[1]


def test_run_prints_and_stores_the_agents_figures(cli):
    status, out, _ = cli("run BERRY-small --agent outsider:Spinner:action=2 --set ticks=5 --episodes 2 --out r")
    assert (status, out.splitlines()[1]) == (0, "Stored in r")
    assert "2 episodes, 10 steps, mean_reward 0.0, turns 0.25" in out
    assert berry_gym.load("r").recording().actions == [2] * 5


def test_json_is_all_that_reaches_stdout_and_a_warning_is_one_line(cli):
    _, out, err = cli("run berry --agent outsider:Spinner --steps 5 --json")
    assert json.loads(out)["stats"] == {"turns": 0.25}
    assert err.splitlines()[0].startswith("warning: No episode of this run outlasts 5 ticks")


def test_seed_0_is_a_seed(cli):
    line = "run minigrid:MiniGrid-Empty-5x5-v0 --agent random --episodes 3 --json --seed"
    assert cli(f"{line} 0")[1] == cli(f"{line} 0")[1] != cli(f"{line} 1")[1]


def test_log_picks_a_tracker(cli):
    cli("run drunk-dwarf --agent random --episodes 1 --max-steps 5 --log tensorboard --out r")
    assert len(list(Path("r/tensorboard").glob("events.*"))) == 1


def test_explain_sets_the_agents_graph_beside_the_truth(cli):
    cli("run berry-small --agent outsider:Spinner --steps 1 --out r")
    lines = [" ".join(line.split()) for line in cli("explain r")[1].splitlines()]
    assert {"I spin.", "near_rock -> reward_yellow yes no", "use_red -> reward_red no yes"} <= set(lines)
    assert json.loads(cli("explain r --json")[1])["grade"]["precision"] == 0.5


def test_explain_gives_no_true_graph_where_each_episode_had_other_rules(cli):
    cli("run sign --agent causal-q --episodes 2 --out drawn")
    assert json.loads(cli("explain drawn --json")[1]).keys() == {"agent", "explanation", "learned"}


def test_diagnose_takes_the_draw_of_a_runs_last_episode(cli):
    cli("run meta-berry --set ticks=20 --agent q --episodes 3 --out drawn")
    env = make_world("MetaBerry")
    env.reset(seed=read_run("drawn").recording(-1).seed)
    rows = json.loads(cli("diagnose drawn --pairs 30 --json")[1])["rows"]
    causes = {(row["variable"], f"reward_{row['kind']}") for row in rows if row["is_cause"]}
    assert causes == set(context_links(env.truth.graph())) != set()


def test_compare_names_an_agent_that_raises_and_scores_the_others(cli, no_report):
    line = "compare --agent outsider:Raiser --agent outsider:Spinner --world drunk-dwarf --set ticks=20 --json"
    status, printed, errors = cli(f"{line} --seeds 1 --steps 20 --episodes 1 --workers 1 --out card")
    assert status == 1
    assert "error: outsider:Raiser failed in 1 of its runs: KeyError: 'oops'" in errors
    assert [row["score"] for row in json.loads(printed)["scores"]] == [None, 0]


@pytest.mark.slow
def test_an_outside_agent_enters_the_scorecard_and_one_that_raises_stops_nobody(cli):
    line = "compare --agent outsider:Raiser --agent outsider:Spinner --world drunk-dwarf --set ticks=20 --json"
    line += " --seeds 1 --steps 20 --episodes 1 --workers 2 --out card"
    done = subprocess.run([COMMAND, *line.split()], capture_output=True, text=True)
    assert done.returncode == 1
    assert "error: outsider:Raiser failed in 1 of its runs: KeyError: 'oops'" in done.stderr
    assert [row["score"] for row in json.loads(done.stdout)["scores"]] == [None, 0]

    page = Path("card/report.html").read_bytes()
    Path("card/report.html").unlink()
    assert cli("report card")[0] == 0
    assert Path("card/report.html").read_bytes() == page

    Path("outsider.py").write_text(OWN_AGENTS.replace("action=1", "action=0"))
    assert "agent outsider:Spinner > source > files was" in cli(line)[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rnu", "No such command"),
        ("run", "Missing argument"),
        ("run berry-smal --agent random", "Did you mean 'BerrySmall'"),
        ("run berry-small --agent randon", "Did you mean 'random'"),
        ("run berry-small --agent dqn:gama=0.5", "Did you mean 'gamma'"),
        ("run berry-small --agent random --set hungr=1", "Did you mean 'hunger'"),
        ("run berry-small --agent random --set hunger", "key=value"),
        ("run berry-small --agent random --set red_rate=7", "red_rate"),
        ("run berry-small --agent random --set width=2 --set height=2", "2"),
        ("run berry-small --agent random --episodes many", "--episodes"),
        ("run berry-small --agent random --episodes 0", "episodes must be"),
        ("run berry-small --agent random --seed -1", "seed must be"),
        ("run berry-small --agent random --log wandb", "Choose from: neptune"),
        ("run berry-small --agent random --out .", "not an empty folder"),
        ("run berry-small --agent outsider:Spinner:action=9", "from 0 to 3"),
        ("run berry-small --agent outsider:Raiser", "KeyError: 'oops'"),
        ("run berry-small --agent nars", "ONA_BINARY"),
        ("run Pendulum-v1 --agent random", "Discrete"),
        ("compare --agent random --ability dely --out card", "Did you mean 'delay'"),
        ("compare --agent random --world berry-small --out outsider.py", "Give a new one"),
        ("explain nowhere", "not a run folder"),
        ("report .", "neither a run.json nor a plan.json"),
    ],
)
def test_bad_input_gets_one_line_and_no_traceback(cli, line, message, monkeypatch):
    monkeypatch.setenv("ONA_BINARY", "no-such-binary")
    status, out, err = cli(line)
    assert (status > 0, out, len(err.splitlines())) == (True, "", 1)
    assert err.startswith("error: ")
    assert message in err


def test_ctrl_c_keeps_the_finished_episodes_and_the_agent_and_leaves_no_ona(tmp_path):
    line = f"run drunk-dwarf --agent nars --episodes 100000 --out {tmp_path}"
    table, deadline = tmp_path / "episodes.csv", time.monotonic() + 120

    with subprocess.Popen([COMMAND, *line.split()], start_new_session=True, stdout=subprocess.PIPE) as run:
        try:
            while not (table.exists() and table.read_text().count("\n") > 2):
                assert run.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            children = psutil.Process(run.pid).children(recursive=True)
            os.killpg(run.pid, signal.SIGINT)
            out = run.communicate(timeout=60)[0].decode()
        finally:
            run.kill()
    stored = berry_gym.load(tmp_path)
    assert (run.returncode, stored.result.status) == (130, "interrupted")
    assert f"interrupted: {len(stored.episodes)} episodes" in out
    assert len(stored.episodes) >= 2 and any((tmp_path / "agent").iterdir())
    assert children and not [child for child in children if child.is_running()]


def test_the_help_loads_no_heavy_library():
    code = "import sys, berry_gym.cli as c; c.main(['--help']); print(sorted({'numba', 'pandas'} & set(sys.modules)))"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.endswith("[]\n")
