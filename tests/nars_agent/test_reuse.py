import gymnasium as gym
import psutil
import pytest

import berry_gym
from berry_gym import spares
from nars_agent import NarsAgent, OnaError, ona
from nars_agent.ona import Ona

SHORT = {"steps": 20, "episodes": 1, "arguments": {"ticks": 10}}


def shells():
    return {each.pid for each in psutil.Process().children(recursive=True) if each.name() == "NARexe"}


def played(world, preset="default", seed=0, **settings):
    """All that a short run does, and the ids of its processes."""
    env = gym.make(f"BerryGym/{world}-v0", observation="objects" if preset in ("default", "narca") else "grid")
    with NarsAgent(env, seed=seed, preset=preset, **settings) as agent:
        trained = berry_gym.Runner(env, agent).run(steps=150, seed=seed, progress=False)
        frozen = berry_gym.evaluate(agent, env, 1, seed=seed, max_steps=50)
        processes = [each.ona for each in (agent._learner.reasoner, agent._frozen_reasoner)]
        memories = [each.exchange("*concepts\n") for each in processes]
        return (trained.last.actions, frozen.last.actions, memories), {each.pid for each in processes}


@pytest.mark.parametrize(
    "preset", ["default", *(pytest.param(name, marks=pytest.mark.slow) for name in ("narca", "manual", "compact"))]
)
def test_a_run_does_not_depend_on_the_runs_before_it(preset):
    with spares.keeping():
        fresh, _ = played("CrystalSmall", preset)
        played("Sign", preset, seed=1)
        _, earlier = played("ToolCrafting", seed=2)
        again, processes = played("CrystalSmall", preset)
    assert again == fresh
    assert (processes == earlier) == (preset == "default")


def test_a_process_is_passed_on_once_with_its_settings_put_back_unless_it_is_dead_or_worn(monkeypatch):
    before = shells()
    lesson = "*volume=0\n*motorbabbling=0\n<(a &/ ^left) =/> g>.\na. :|:\ng! :|:\n"
    with spares.keeping():
        first = Ona.reusable()
        answer = first.exchange(lesson)
        first.send("*decisionthreshold=2\n*stampimport=[7]\n")
        first.close()
        second = Ona.reusable()
        first.close()
        with pytest.raises(OnaError, match="has been closed"):
            first.exchange("")
        assert second.pid == first.pid and spares.take(Ona) is None
        assert "^left executed" in answer and second.exchange(lesson) == answer
        second.close()
        psutil.Process(second.pid).kill()
        third = Ona.reusable()
        third.exchange(lesson)
        third.close()
        monkeypatch.setattr(ona, "LATE_START", 0)
        fourth = Ona.reusable()
        assert len({second.pid, third.pid, fourth.pid}) == 3 and shells() - before == {fourth.pid}
        fourth.close()
    assert shells() == before


def test_an_agent_with_facts_has_a_process_of_its_own_in_place_of_the_spare():
    before = shells()
    with spares.keeping():
        (spare := Ona.reusable()).close()
        with NarsAgent(gym.make("BerryGym/BerrySmall-v0"), background=["<blue --> fruit>."]):
            (own,) = shells() - before
        assert own != spare.pid and shells() == before


class Noted(NarsAgent):
    def stats(self):
        return {"process": self._learner.reasoner.ona.pid}


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_comparison_reuses_its_processes_and_leaves_none(workers):
    card = berry_gym.compare([Noted], ["Confounded"], seeds=3 * workers, workers=workers, **SHORT)
    processes = {run.value["stats"]["process"] for run in card.finished(agent="Noted")}
    assert 0 < len(processes) <= 2 * workers
    assert not any(map(is_running, processes))


def is_running(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("error", "workers"), [(KeyboardInterrupt, 1), pytest.param(OSError, 2, marks=pytest.mark.slow)]
)
def test_no_process_is_left_by_a_comparison_that_is_broken_off(error, workers, monkeypatch):
    before = shells()
    seen = []

    def put(store, result):
        if "agent" in result.condition:
            seen.extend(map(psutil.Process, shells() - before))
            raise error

    monkeypatch.setattr("berry_gym.benchmark.store.Store.put", put)
    with pytest.raises(error):
        berry_gym.compare(["nars"], ["Confounded"], seeds=4, workers=workers, **SHORT)
    if workers > 1:  # Their workers were killed, so nobody has waited for them.
        psutil.wait_procs(seen, timeout=10)
    assert seen and not any(is_running(each.pid) for each in seen)
