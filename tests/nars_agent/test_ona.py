import gc
import os
import signal
import subprocess
import sys
import warnings

import gymnasium as gym
import psutil
import pytest

from berry_gym import Runner, Transition
from nars_agent import Labels, NarsAgent, NarseseError, OnaError, Percept, reasoner
from nars_agent import ona as process
from nars_agent.narsese import Atom
from nars_agent.ona import Ona


def question(beliefs, goal):
    return reasoner.Question(tuple(map(Atom, beliefs)), (Atom(goal),))


def shells():
    return {child for child in psutil.Process().children() if child.name() == "NARexe"}


def test_a_missing_or_wrong_binary_is_named_with_the_way_out(monkeypatch, tmp_path, world):
    foreign = tmp_path / "NAR"
    foreign.write_bytes(b"\x00\x01")
    foreign.chmod(0o755)
    for binary, cause in [(tmp_path / "none", "not a program"), (foreign, "--no-binary"), ("true", "not answer as")]:
        monkeypatch.setenv("ONA_BINARY", str(binary))
        with pytest.raises(OnaError, match=cause):
            NarsAgent(world("BerrySmall"))
    monkeypatch.delenv("ONA_BINARY")
    monkeypatch.setattr(process, "find_spec", lambda name: None)
    with pytest.raises(OnaError, match=r"missing.*ONA_BINARY"):
        Ona()


def test_a_crash_shows_the_line_and_the_last_words(monkeypatch):
    monkeypatch.setenv("ONA_BINARY", process.find_binary())
    with warnings.catch_warnings(action="error"):
        ona = Ona()
    assert ona.version.startswith("ONA_BINARY with SHA-256 ")
    ona.send("fine. :|:\nG!\nnever. :|:\n")
    for _ in range(2):
        with pytest.raises(OnaError, match=r"(?s)exit status 1.*\n    G!\n.*Eternal goals are not supported"):
            ona.exchange("later. :|:\n")


def other_version(tmp_path, statistics):
    """A shell that echoes comments as ONA does, and prints its statistics as another release does."""
    program = tmp_path / "NAR"
    program.write_text(f'#!/bin/sh\nexec sed -u -e "s|^//|Comment: |" -e "s|^[*]stats|{statistics}|"\n')
    program.chmod(0o755)
    return str(program)


def test_a_newer_ona_is_warned_of(monkeypatch, tmp_path):
    monkeypatch.setenv("ONA_BINARY", other_version(tmp_path, "current belief events cnt, Count atomic terms used"))
    with pytest.warns(match=r"NAR, is newer than the `ona` package.*255 names"):
        Ona().close()


def test_an_older_ona_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("ONA_BINARY", other_version(tmp_path, "curring belief events cnt"))
    with pytest.raises(OnaError, match="NAR, is older than the `ona` package"):
        Ona()


def test_a_forked_child_cannot_use_its_parents_agent(nars):
    agent = nars(gym.make("FrozenLake-v1"), exploration=1)
    agent.learn(Transition(14, 2, 1.0, 15, True, False))
    rules = agent.rules()
    uses = [
        lambda: agent.act(0),
        lambda: agent.learn(Transition(0, 1, 1.0, 4, False, False)),
        lambda: agent.tell("<([state_0] &/ ^action1) =/> GOT_REWARD>."),
        agent.rules,
    ]
    for use in uses:
        if (child := os.fork()) == 0:
            try:
                use()
            except OnaError as error:
                os._exit(7 if "forked process" in str(error) else 1)
            finally:
                os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert agent.rules().equals(rules)


def test_a_hung_ona_is_stopped_and_finished_episodes_are_kept(nars, monkeypatch, tmp_path, world):
    env = world("DrunkDwarf")
    with nars(env) as agent:
        shell = psutil.Process(agent._learner.reasoner.ona.pid)

        class Hang:
            def on_episode_end(self, episode):
                if episode.episode == 1:
                    monkeypatch.setattr(process, "TIMEOUT", 0.3)
                    monkeypatch.setattr(process, "_SLOWER", 0)
                    shell.suspend()

        with pytest.raises(OnaError, match="said nothing"), pytest.warns(match="could not be saved"):
            Runner(env, agent).run(5, callbacks=[Hang()], out=tmp_path / "run")
        assert not shell.is_running()
    assert len((tmp_path / "run" / "episodes.csv").read_text().splitlines()) == 3


def test_no_process_outlives_an_exception_or_garbage_collection(world):
    before = shells()
    with pytest.raises(ZeroDivisionError), NarsAgent(world("BerrySmall")) as agent, agent.frozen():
        assert len(shells() - before) == 2
        raise ZeroDivisionError
    assert shells() == before
    with pytest.raises(OnaError, match="has been closed"):
        agent.frozen().__enter__()
    agent = NarsAgent(world("BerrySmall"))
    assert len(shells() - before) == 1
    del agent
    gc.collect()
    assert shells() == before


def test_ona_survives_ctrl_c_and_ends_with_a_killed_parent():
    script = (
        "import sys, time; from nars_agent.ona import Ona; ona = Ona()\n"
        "try: print(ona.pid, flush=True); time.sleep(60)\n"
        "except KeyboardInterrupt: print(ona.exchange('a.\\n')[:9], flush=True); time.sleep(60)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, start_new_session=True) as parent:
        try:
            shell = psutil.Process(int(parent.stdout.readline()))
            os.killpg(parent.pid, signal.SIGINT)
            assert parent.stdout.readline() == b"Input: a.\n"
        finally:
            parent.kill()
    psutil.wait_procs([shell], timeout=5)
    assert not shell.is_running() or shell.status() == psutil.STATUS_ZOMBIE


def test_much_input_at_once_does_not_block(shared_ona):
    assert shared_ona().exchange(f"// {'x' * 900}\n" * 500).count("Comment:") == 500


def test_a_long_belief_is_refused_and_the_agent_still_works(nars, world):
    class Loud(Labels):
        def percepts(self, scene):
            return [Percept((self.name(scene),))]

    said = iter(["x" * 5000, "fine"])
    agent = nars(world("BerrySmall"), perception=Loud(lambda scene: next(said)), exploration=0)
    with pytest.raises(NarseseError, match="5,000 characters"):
        agent.act(0)
    assert agent.act(0) in range(4)


def test_a_full_table_of_atoms_is_refused_before_ona_dies(shared_ona):
    shell = reasoner.OnaReasoner(["^go"])
    # Questions fill the table without filling the memory, which would be slow.
    pairs = [f"(a{i} * b{i})" for i in range(reasoner.MAX_ATOMS // 2)]
    shell.believe(reasoner.Sentence(reasoner.parse_term(pair), "?") for pair in pairs[:-1])
    with pytest.raises(OnaError, match=r"table of 65,000 names is full.*fewer names"):
        shell.ask(question(["one", "two", "three"], "G"), 1)
    assert shell.ask(question(["one"], "two"), 1) is None


@pytest.mark.parametrize(
    ("line", "reading"),
    [
        ("(a &| b).", "(a & b)."),
        ("(&/,a,b,c).", "(a &/ b)."),
        ("<a --> b.", "<a --> b>."),
        ("x" * 40 + ".", "x" * 31 + "."),
    ],
)
def test_ona_does_misread_what_the_parser_guards_against(shared_ona, line, reading):
    assert shared_ona().exchange(line + "\n").startswith(f"Input: {reading} ")


def test_subgoals_left_from_one_question_do_not_answer_the_next(shared_ona):
    shell = reasoner.OnaReasoner(["^go"])
    shell.believe(reasoner.parse(f"dt=1 <(s{i} &/ ^go) =/> G>.") for i in range(9))
    shell.believe(reasoner.parse(f"dt=1 <(near &/ ^go) =/> s{i}>.") for i in range(9))
    assert shell.ask(question(["near"], "G"), 0).operation == "^go"
    assert shell.ask(question(["far"], "G"), 0) is None
    assert shell.ask(question(["near"], "other"), 20) is None


def test_a_killed_helper_process_is_replaced(nars, world):
    with nars(world("BerrySmall"), background="<{red} --> fruit>.") as agent:

        def use():
            with agent.frozen():
                return agent.ask("<{red} --> fruit>?")

        answer = use()
        assert answer.frequency == 1
        for helper in (agent._frozen_reasoner, agent._query_reasoner):
            psutil.Process(helper.ona.pid).kill()
        assert use() == answer
