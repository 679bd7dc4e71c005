import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import QRDQN, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO

import berry_gym
from baselines import from_sb3, sb3_agent
from berry_gym.run.result import episode_seed

pytestmark = pytest.mark.usefixtures("no_report")
SMALL = {"seeds": 1, "episodes": 1, "workers": 1}


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.policy.parameters()).tolist()


def trained_in_compare(maker, world, folder, **arguments):
    agents = []
    card = berry_gym.compare(
        {"it": lambda env, seed: agents.append(maker(env, seed=seed)) or agents[-1]},
        world,
        out=folder,
        **SMALL | arguments,
    )
    assert card.failures.empty, card.failures.error[0]
    return agents[-1], card


class RunnersSeeds(gym.Wrapper):
    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return self.env.reset(seed=episode_seed(1000, self.episodes - 1))


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [(DQN, {"tau": 0.5, "learning_starts": 20, "buffer_size": 200}), (PPO, {"n_steps": 32, "batch_size": 16})],
)
def test_it_learns_weight_for_weight_as_sb3_alone_does_checkpoints_or_not(algorithm, settings, tmp_path):
    agent, card = trained_in_compare(sb3_agent(algorithm, **settings), "CartPole-v1", tmp_path, steps=96, checkpoints=3)
    alone = algorithm("MlpPolicy", RunnersSeeds(gym.make("CartPole-v1")), seed=1000, **settings)
    untrained = weights(alone)
    assert weights(agent.model) == weights(alone.learn(96)) != untrained
    assert card.checkpoints.step.tolist() == [0, 32, 64, 96]
    assert card.scores.label[0] == "it"


@pytest.mark.parametrize(
    ("maker", "copies"),
    [
        (sb3_agent(A2C, n_steps=7), 3),
        (sb3_agent(QRDQN, learning_starts=10, buffer_size=99, policy_kwargs={"n_quantiles": 4}, causal="shaping"), 1),
        (sb3_agent(RecurrentPPO, "MlpLstmPolicy", n_steps=16, batch_size=16, n_epochs=1, causal="features"), 2),
    ],
)
def test_any_algorithm_stops_at_the_budget_through_a_change_of_rules(maker, copies, tmp_path):
    arguments = {"abilities": "recovery", "steps": 50, "copies": copies, "arguments": {"ticks": 10}}
    agent, card = trained_in_compare(maker, (), tmp_path, **arguments)
    assert card.results.query("role == 'agent'").steps.tolist() == [50]
    assert agent.model.n_envs == copies
    assert agent.model._n_updates > 0


def test_the_causal_wrappers_learn_in_training_and_not_in_scoring(tmp_path):
    maker = sb3_agent(DQN, causal=True, buffer_size=99, train_freq=50)
    agent, card = trained_in_compare(maker, "BerrySmall", tmp_path, steps=300)
    assert agent.causal_model.log.steps == 300
    assert agent.model.observation_space.shape[0] > len(agent.causal_model.legend.features)
    assert np.isfinite(card.results.query("role == 'agent'").f1).all()


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_it_runs_under_its_own_name_and_is_never_taken_for_another(workers, tmp_path):
    def compare(rate):
        maker = sb3_agent(DQN, learning_rate=lambda left: 0.01 * left, learning_starts=4, buffer_size=99, gamma=rate)
        return berry_gym.compare([maker], "CartPole-v1", steps=12, out=tmp_path, **SMALL | {"workers": workers})

    assert compare(0.9).results.query("role == 'agent'")[["agent", "steps"]].to_numpy().tolist() == [["DQN", 12]]
    assert compare(0.9).failures.empty
    with pytest.raises(ValueError, match="cannot be mixed"):
        compare(0.5)


def test_a_trained_model_that_samples_draws_alike_with_one_seed_and_anew_with_another():
    model = DQN("MlpPolicy", "CartPole-v1", buffer_size=9)
    model.exploration_rate = 1  # Its actions are then its draws alone.
    agent, env = from_sb3(model, deterministic=False), gym.make("CartPole-v1")
    actions = [tuple(berry_gym.evaluate(agent, env, 1, seed=seed, max_steps=8).last.actions) for seed in (0, 0, 1, 2)]
    assert actions[0] == actions[1] and len(set(actions)) == 3


def test_mistakes_are_named(tmp_path):
    env = gym.make("CartPole-v1")
    with pytest.raises(ValueError, match="Did you mean 'tau'"):
        sb3_agent(DQN, taus=0.5)
    with pytest.raises(TypeError, match="from_sb3"):
        sb3_agent(DQN("MlpPolicy", env, buffer_size=9))
    with pytest.raises(TypeError, match="only compare"):
        berry_gym.Runner(env, sb3_agent(PPO)(env, seed=0)).run()
    with pytest.raises(ValueError, match="Policy Mlp unknown"):
        berry_gym.compare([sb3_agent(PPO, "Mlp")], "CartPole-v1", out=tmp_path / "none")
    assert not (tmp_path / "none").exists()
    card = berry_gym.compare([sb3_agent(PPO)], "CartPole-v1", out=tmp_path, **SMALL | {"steps": 20})
    assert "PPO made no update in 20 steps" in card.failures.error.item()


def test_sb3_warns_of_a_rollout_only_if_the_real_one_is_too_short(tmp_path, recwarn):
    def warned(copies):
        maker = sb3_agent(PPO, n_steps=8, batch_size=16)
        trained_in_compare(maker, "CartPole-v1", tmp_path / str(copies), steps=32, copies=copies)
        return any("mini-batch" in str(each.message) for each in recwarn)

    assert not warned(copies=2)
    assert warned(copies=1)
