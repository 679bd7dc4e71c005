import signal
import warnings
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
from pettingzoo import ParallelEnv

import berry_gym
from berry_gym import Runner, evaluate, make_agent
from berry_gym.callbacks import STOP, Callback


class Diary(Callback):
    def __init__(self, stop_at=None):
        self.calls, self.records, self.stop_at = [], [], stop_at
        for hook in (name for name in dir(Callback) if name.startswith("on_")):
            setattr(self, hook, lambda record, hook=hook: self.note(hook, record))

    def note(self, hook, record):
        self.calls.append(hook.removeprefix("on_"))
        self.records.append(record)
        return STOP if hook == self.stop_at else None


class Mayflies(ParallelEnv):
    """A PettingZoo env whose first body dies at step 1, and whose second lasts 3 steps."""

    possible_agents: ClassVar = ["short", "long"]

    def observation_space(self, name):
        return gym.spaces.Discrete(5)

    def action_space(self, name):
        return gym.spaces.Discrete(2)

    def reset(self, seed=None):
        self.agents, self.tick = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        assert list(actions) == self.agents
        self.tick += 1
        dead, late = {name: name == "short" for name in actions}, dict.fromkeys(actions, self.tick == 3)
        self.agents = [name for name in actions if not dead[name] and not late[name]]
        return dict.fromkeys(actions, self.tick), dict.fromkeys(actions, 1.0), dead, late, {}


def test_the_agent_is_given_every_step_and_the_table_has_a_row_an_episode(corridor, spy):
    agent = spy()
    result = Runner(corridor(), agent).run(episodes=2)
    assert agent.learned[:3] == [
        (0, 1, 0, 1, False, False, 0),
        (1, 1, 0, 2, False, False, 0),
        (2, 1, 1, 3, True, False, 0),
    ]
    table = result.episodes[["episode", "reward", "steps", "is_success", "ending", "total_steps"]]
    assert table.to_numpy().tolist() == [[0, 1, 3, 1, "terminated", 3], [1, 1, 3, 1, "terminated", 6]]
    assert agent.episodes == 2
    assert str(result) == "finished: 2 episodes, 6 steps, mean_reward 1.0, success_rate 1.0, learned 6"


def test_the_default_is_50_episodes_of_the_envs_own_limit(spy):
    agent = spy(action=0)
    result = Runner(gym.make("FrozenLake-v1", is_slippery=False), agent).run()
    assert result.episodes.steps.tolist() == [100] * 50
    assert agent.begun == [5000]
    assert result.success_rate is None


def test_an_env_with_no_limit_does_not_run_for_ever(corridor, spy):
    assert evaluate(spy(action=0), corridor(), 1).steps == 1000


def test_max_steps_truncates_and_tells_the_agent(corridor, spy):
    agent = spy()
    result = Runner(corridor(), agent).run(episodes=1, max_steps=2)
    assert [step.truncated for step in agent.learned] == [False, True]
    assert result.episodes.ending.tolist() == ["truncated"]


def test_a_budget_of_steps_is_exact_and_the_cut_episode_is_left_out_of_the_means(corridor, spy):
    result = Runner(corridor(), spy()).run(steps=7)
    assert result.episodes.ending.tolist() == ["terminated", "terminated", "cut"]
    assert (result.steps, result.mean_reward, result.success_rate) == (7, 1, 1)


def test_no_two_runs_share_a_map_and_none_is_scored_on_one(corridor, spy):
    env = corridor()
    for seed in range(3):
        Runner(env, spy()).run(episodes=20, seed=seed)
        evaluate(spy(), env, 20, seed=seed)
    assert len(set(env.seeds)) == 120
    assert env.seeds[0] == 51096681791338, "Published figures depend on these seeds."


def test_seed_0_gives_the_same_run_twice_and_seed_1_another():
    def actions(seed):
        env = gym.make("FrozenLake-v1")
        result = Runner(env, make_agent("random", env, seed=seed)).run(episodes=10, seed=seed)
        return result.episodes.steps.tolist(), result.last.actions

    assert actions(0) == actions(0) != actions(1)


def test_evaluation_changes_nothing_in_the_run_that_follows():
    def run(peek):
        env = gym.make("FrozenLake-v1")
        agent = make_agent("random", env)
        if peek:
            evaluate(agent, env, 3)
        return Runner(env, agent).run(episodes=5).last

    assert run(peek=True) == run(peek=False)


def test_an_agent_that_cannot_be_frozen_is_given_nothing_of_held_out_episodes(corridor):
    class Plain:
        def act(self, observation, body=0):
            return 1

        def learn(self, transition):
            raise AssertionError

    assert evaluate(Plain(), corridor(), 2).success_rate == 1


def test_evaluation_freezes_wrappers_that_learn(corridor, spy):
    pupil = spy()

    class Learning(gym.Wrapper):
        frozen = pupil.frozen

        def step(self, action):
            pupil.learn(action)
            return super().step(action)

    env = gym.Wrapper(Learning(corridor()))
    evaluate(spy(), env, 1)
    assert pupil.learned == []
    Runner(env, spy()).run(episodes=1)
    assert pupil.learned == [1, 1, 1]


def test_hooks_fire_in_order(corridor, spy):
    diary = Diary()
    Runner(corridor(2), spy()).run(episodes=1, callbacks=[diary])
    assert diary.calls == ["run_start", "episode_start", *["step", "tick"] * 2, "episode_end", "level_end", "run_end"]
    assert (diary.records[4].total_steps, diary.records[4].info) == (2, {"is_success": True})


@pytest.mark.parametrize(
    ("hook", "steps"), [("run_start", 0), ("episode_start", 0), ("step", 1), ("episode_end", 3), ("level_end", 6)]
)
def test_any_hook_can_stop_the_run(corridor, spy, hook, steps):
    diary = Diary(stop_at=f"on_{hook}")
    result = Runner([corridor(), corridor()], spy()).run(episodes=2, callbacks=[diary])
    assert (result.status, result.steps, diary.calls[-1]) == ("stopped", steps, "run_end")


def test_a_misspelt_hook_is_refused(corridor, spy):
    class Typo:
        def on_episode_ends(self, record): ...

    with pytest.raises(ValueError, match="Did you mean 'on_episode_end'"):
        Runner(corridor(), spy()).run(callbacks=[Typo()])


def test_ctrl_c_lets_the_step_end_and_keeps_the_finished_episodes(corridor, spy):
    class Impatient(spy):
        def act(self, observation, body=0):
            if self.asked == 7:
                signal.raise_signal(signal.SIGINT)
            return super().act(observation)

    runner, diary = Runner(corridor(), Impatient()), Diary()
    with pytest.raises(KeyboardInterrupt):
        runner.run(callbacks=[diary])
    assert (runner.result.status, len(runner.result.episodes), len(runner.agent.learned)) == ("interrupted", 2, 8)
    assert diary.calls[-1] == "run_end"
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_second_ctrl_c_does_not_wait(corridor, spy):
    class Stuck(spy):
        def act(self, observation, body=0):
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)
            raise AssertionError

    with pytest.raises(KeyboardInterrupt):
        Runner(corridor(), Stuck()).run()


def test_a_population_goes_on_after_one_body_dies(spy):
    agent = spy()
    result = Runner(Mayflies(), agent).run(episodes=2)
    assert [step.body for step in agent.learned[:4]] == [0, 1, 1, 1]
    assert result.last.actions == [[1, 1], [None, 1], [None, 1]]
    assert result.episodes.reward.tolist() == [2, 2]


def test_a_population_is_given_arrays_where_the_agent_takes_them(spy):
    class Batched(spy):
        def act_many(self, observations, bodies):
            return bodies

        def learn_many(self, transitions):
            self.learned.append(transitions)

    agent = Batched()
    Runner(Mayflies(), agent).run(episodes=1)
    assert agent.asked == 0
    assert [batch.action.tolist() for batch in agent.learned] == [[0, 1], [1], [1]]
    assert agent.learned[0].terminated.tolist() == [True, False]


def test_a_curriculum_moves_on_at_the_pass_mark_or_at_the_end_of_the_budget(corridor, spy):
    diary = Diary()
    runner = Runner([corridor(2), corridor(9), corridor(3)], spy())
    result = runner.run(episodes=30, max_steps=5, promote_at=0.9, callbacks=[diary])
    ends = [record for call, record in zip(diary.calls, diary.records, strict=True) if call == "level_end"]
    assert [(end.level, end.episodes, end.success_rate) for end in ends] == [(0, 20, 1), (1, 30, 0), (2, 20, 1)]
    assert result.episodes.episode.tolist() == list(range(70))


def test_levels_must_look_alike(corridor, spy):
    with pytest.raises(ValueError, match="Level 1 has other observations"):
        Runner([corridor(), gym.make("CartPole-v1")], spy())


def test_in_a_demonstration_the_teacher_acts_and_only_the_agent_learns(corridor, spy):
    pupil, teacher = spy(action=0), spy(action=1)
    result = Runner(corridor(), pupil).run(episodes=2, teacher=teacher)
    assert (pupil.asked, len(pupil.learned), teacher.learned, result.success_rate) == (0, 6, [], 1)


def test_a_list_of_actions_teaches_from_the_start_of_each_episode(corridor, spy):
    pupil = spy()
    Runner(corridor(), pupil).run(episodes=2, teacher=[0, 1, 1])
    assert [step.action for step in pupil.learned] == [0, 1, 1] * 2


@pytest.mark.parametrize("action", [np.array(1), np.int64(1), np.uint8(1)])
def test_numpy_actions_equal_ints(corridor, spy, action):
    assert Runner(corridor(), spy(action=action)).run(episodes=1).last.actions == [1, 1, 1]


@pytest.mark.parametrize("action", [-1, 99, 1.5, None])
def test_an_action_outside_the_space_is_refused(corridor, spy, action):
    with pytest.raises(ValueError, match="from 0 to 1"):
        Runner(corridor(), spy(action=action)).run()


@pytest.mark.parametrize(
    "arguments",
    [{"episodes": 0}, {"steps": 1.5}, {"episodes": 1, "steps": 1}, {"seed": -1}, {"max_steps": 0}, {"promote_at": 90}],
)
def test_a_bad_budget_is_refused_by_name_before_anything_is_written(corridor, spy, arguments, tmp_path):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        Runner(corridor(), spy()).run(**arguments, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_privileged_agent_is_refused_on_an_env_that_it_does_not_read(spy):
    own, other = (gym.make("BerryGym/DrunkDwarf-v0") for _ in range(2))
    oracle = make_agent("oracle", own)
    for misuse in (
        lambda: evaluate(oracle, other),
        lambda: Runner([own, other], oracle),
        lambda: Runner(other, spy()).run(teacher=oracle),
    ):
        with pytest.raises(ValueError, match="the one env that it was made with"):
            misuse()


def test_evaluation_holds_gymnasiums_normaliser_still(spy):
    env = gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))
    evaluate(spy(), env, 1)
    assert env.obs_rms.count < 1 and env.update_running_mean


@pytest.mark.parametrize("ticks", [1200.0, np.int64(1200)])
def test_a_worlds_limit_holds_whatever_kind_of_number_it_is(spy, ticks):
    assert evaluate(spy(), gym.make("BerryGym/DrunkDwarf-v0", ticks=ticks), 1).steps == 1200


def test_an_aec_env_gives_its_legend():
    assert "water" in berry_gym.interface(berry_gym.aec_env("BerryGym/BerrySmall-v0", agents=2)).legend.kinds


def test_continuous_actions_are_refused(spy):
    with pytest.raises(TypeError, match="Discrete"):
        Runner(gym.make("Pendulum-v1"), spy())


@pytest.mark.parametrize(
    ("world", "run", "warns"),
    [({}, {"max_steps": 30}, True), ({}, {"max_steps": 31}, False), ({"hunger": 10}, {}, True)],
)
def test_a_run_that_ends_before_a_rule_starts_warns_once(spy, world, run, warns):
    env = gym.make("BerryGym/BerrySmall-v0", toxic_since=30, **world)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        Runner(env, spy()).run(episodes=2, **run)
    assert [("'toxic' at tick 30" in str(w.message), w.filename) for w in caught] == [(True, __file__)] * warns


def test_one_agent_drives_a_population_of_ours():
    env = berry_gym.parallel_env("BerryGym/BerrySmall-v0", agents=3)
    result = Runner(env, make_agent("random", env)).run(episodes=1, max_steps=10)
    assert np.shape(result.last.actions) == (10, 3)


def test_the_progress_bar_goes_to_stderr_and_not_into_logs(corridor, spy, capsys):
    Runner(corridor(), spy()).run(episodes=3)
    assert capsys.readouterr() == ("", "")
    Runner(corridor(), spy()).run(episodes=3, progress=True)
    assert "3/3 episodes" in capsys.readouterr().err


@pytest.mark.parametrize("frozen", [False, lambda: None, lambda: (yield)])
def test_a_frozen_that_is_no_context_manager_is_refused_by_name(frozen, corridor, spy):
    agent = spy()
    agent.frozen = frozen
    with pytest.raises(TypeError, match=r"Spy.frozen .* @contextlib.contextmanager"):
        evaluate(agent, corridor(), episodes=1)


def test_each_call_without_a_seed_meets_new_maps_and_a_seeded_one_its_own():
    def maps(runner, **seed):
        return runner.run(steps=40, max_steps=10, **seed).episodes.seed.tolist()

    env = gym.make("BerryGym/BerrySmall-v0")
    runner, other = (Runner(env, make_agent("random", env)) for _ in range(2))
    first, seeded, *later = maps(runner), maps(runner, seed=1), maps(runner), maps(runner)
    assert first == maps(other, seed=0) == maps(runner, seed=0)
    assert seeded == maps(other, seed=1)
    assert len({*first, *seeded, *later[0], *later[1]}) == 16
