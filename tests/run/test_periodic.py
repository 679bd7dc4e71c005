import gymnasium as gym
import numpy as np
import pytest

import berry_gym
from berry_gym import Runner, evaluate, make_agent
from berry_gym.callbacks import Checkpoints, EarlyStopping, Evaluation
from berry_gym.run.result import episode_seed

WORLD = "BerryGym/BerrySmall-v0"


def learned(env, steps, callbacks=(), name="q", **arguments):
    agent = make_agent(name, env)
    return agent, Runner(env, agent).run(steps=steps, seed=0, callbacks=callbacks, **arguments)


@pytest.mark.parametrize(
    ("make_env", "name", "steps"),
    [
        (lambda: gym.make(WORLD, ticks=30), "q", [120, 210, 250]),
        (lambda: gym.make_vec(WORLD, 2, ticks=30), "q", [120, 240, 250]),
        (lambda: gym.wrappers.NormalizeObservation(gym.make(WORLD, ticks=30)), "q:over=moves", [120, 210, 250]),
    ],
)
def test_evaluations_come_after_episodes_and_leave_the_training_as_it_was(make_env, name, steps):
    evaluation = Evaluation(100, episodes=2)
    (scored, _), (plain, _) = learned(make_env(), 250, [evaluation], name), learned(make_env(), 250, name=name)
    assert evaluation.scores.step.tolist() == steps
    assert scored.state_dict() == plain.state_dict()


def test_its_episodes_are_neither_trained_on_nor_those_of_evaluate(spy, corridor):
    env, own, agent = corridor(), corridor(), spy()
    Runner(env, agent).run(steps=12, seed=5, callbacks=[Evaluation(6, own, episodes=3)])
    assert len(agent.learned) == 12
    assert own.seeds[:3] == own.seeds[3:]
    assert not {*own.seeds} & {*env.seeds, *(episode_seed(5, episode, held_out=True) for episode in range(20))}


def test_a_checkpoint_is_the_agent_as_it_was_at_that_step(tmp_path):
    env, checkpoints = gym.make(WORLD, ticks=50), Checkpoints(100)
    learned(env, 250, [checkpoints], out=tmp_path)
    assert checkpoints.paths == [tmp_path / "checkpoints" / f"step-{step}" for step in (100, 200, 250)]
    stored = berry_gym.load(checkpoints.paths[1])
    assert stored.step == 200 and "checkpoint at step 200" in repr(stored)
    assert stored.env_of() == berry_gym.load(tmp_path).env_of()
    assert stored.load_agent(env).uses == learned(env, 200)[0].uses != berry_gym.load(tmp_path).load_agent(env).uses
    assert np.isfinite(evaluate(stored.load_agent(env), env, 1).mean_reward)


@pytest.mark.parametrize(
    ("arguments", "rewards"),
    [({"patience": 2}, [0, 0, 1, 1, 0]), ({"target": 1}, [0, 0, 1]), ({"patience": 1}, [0, 0])],
)
def test_a_run_stops_early_and_keeps_its_best_agent(arguments, rewards, spy, corridor, tmp_path):
    class GoodForAWhile(spy):
        def act(self, observation, body=0):
            return int(not self.is_frozen or len(self.learned) in (9, 12))

    scored_on = gym.wrappers.TimeLimit(corridor(), 5)
    stopping = EarlyStopping(3, scored_on, episodes=1, best=tmp_path / "best", **arguments)
    result = Runner(corridor(), GoodForAWhile()).run(steps=99, callbacks=[stopping])
    assert (result.status, result.steps, stopping.scores.reward.tolist()) == ("stopped", 3 * len(rewards), rewards)
    best_step = 9 if 1 in rewards else 3
    assert berry_gym.load(tmp_path / "best").step == best_step
    assert (tmp_path / "best" / "agent" / "learned.txt").read_text() == str(best_step)


def test_inside_sb3s_learn_it_scores_the_model_on_an_env_of_its_own():
    from stable_baselines3 import DQN

    from baselines import sb3_callback

    model = DQN("MlpPolicy", gym.make(WORLD, ticks=10), buffer_size=50, seed=0)
    with pytest.raises(ValueError, match="always in mid-episode"):
        model.learn(20, callback=sb3_callback([Evaluation(10)]))
    with pytest.raises(TypeError, match="CheckpointCallback"):
        model.learn(20, callback=sb3_callback([Checkpoints(10, "unused")]))
    evaluation = Evaluation(10, gym.make(WORLD, ticks=10), episodes=1)
    model.learn(20, callback=sb3_callback([evaluation]))
    assert evaluation.scores.step.tolist() == [10, 20]


def test_mistakes_are_named_before_the_first_step(spy, corridor, tmp_path):
    (tmp_path / "mine.txt").touch()
    for env, callback, message in [
        (corridor(), Checkpoints(1), "needs a folder"),
        (corridor(), Checkpoints(1, tmp_path), "not an empty folder"),
        (corridor(), Evaluation(1, best=tmp_path), "not an empty folder"),
        ([corridor(), corridor()], Evaluation(1), "curriculum"),
        (corridor(), Evaluation(1, "CartPole-v1"), "Expected an env"),
    ]:
        with pytest.raises((ValueError, TypeError, FileExistsError), match=message):
            Runner(env, agent := spy()).run(callbacks=[callback])
        assert not agent.learned
    with pytest.raises(ValueError, match="patience=, target= or both"):
        EarlyStopping(10)
