"""Learning within one episode of MetaBerry: fresh agents, probes after an episode, and `compare`."""

from contextlib import nullcontext

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO

import berry_gym
from baselines import BiteTally, ChooseObject, LastActionAndReward, PpoAgent, from_sb3, sb3_agent
from berry_gym import after_episode, evaluate, fresh, make_agent

META = "BerryGym/MetaBerry-v0"
SMALL = {"n_steps": 16, "batch_size": 16, "n_epochs": 1}


def tallied(**arguments):
    return ChooseObject(BiteTally(gym.make(META, **arguments)))


def reads_the_tally(env):
    """Goes for the nearest berry whose most telling tally is not against it."""
    legend, names = env.unwrapped.legend, env.get_wrapper_attr("tallies")
    size = len(legend.features)

    def policy(observation):
        for seen in legend.decode(observation[:size]).objects:
            own = [value for name, value in zip(names, observation[size:], strict=True) if name.startswith(seen.kind)]
            if own and max(own, key=abs) >= 0:
                return legend.kinds.index(seen.kind)
        return len(legend.kinds)

    return policy


def test_a_fresh_agent_learns_within_each_episode_on_one_env_and_on_a_batch():
    env = gym.make(META, split="test")
    agent = make_agent(fresh("causal-q"), env)
    returns = evaluate(agent, env, 3).episodes.reward.tolist()
    assert np.mean(returns) > 15
    assert evaluate(agent, env, 1).mean_reward == returns[0]
    assert evaluate(fresh("causal-q"), gym.make_vec(META, 2, split="test"), 3).episodes.reward.tolist() == returns


def test_each_episode_has_a_new_agent_that_is_closed_and_gets_no_pay_before_the_end():
    made = []

    class Notes:
        def __init__(self, env, *, seed):
            self.seed, self.rewards, self.is_closed = seed, [], False
            made.append(self)

        def act(self, observation):
            return 1

        def learn(self, transition):
            self.rewards.append(transition.reward)

        def close(self):
            self.is_closed = True

    lamps = "BerryGym/MetaLamps-v0"
    for env in (gym.make(lamps), gym.make_vec(lamps, 2), berry_gym.make_sb3_vec(lamps, 2)):
        evaluate(fresh(Notes), env, 3)
    with after_episode(fresh(Notes), gym.make(lamps)):
        assert not made[-1].is_closed
    berry_gym.compare([fresh(Notes)], ["MetaLamps"], seeds=1, steps=0, episodes=3, workers=1)
    played = [agent for agent in made if agent.rewards][:-4]  # The audit gives its last four false rewards.
    assert [len(agent.rewards) for agent in played] == [12] * 13
    assert len({agent.seed for agent in played[:3]}) == 3
    assert not any(reward for agent in played for reward in agent.rewards[:-1])
    assert all(agent.rewards[-1] for agent in played)
    assert all(agent.is_closed for agent in made)


def test_a_fresh_agent_that_hands_on_its_rewards_or_reads_the_draw_is_labelled():
    class HandsOn:
        total = 0

        def __init__(self, env, *, seed):
            self.view = env.unwrapped.view

        def act(self, observation):
            return int(HandsOn.total > -5)

        def learn(self, transition):
            HandsOn.total += transition.reward

    card = berry_gym.compare([fresh(HandsOn)], ["MetaLamps"], seeds=1, steps=0, episodes=1, workers=1)
    assert "fresh-" in card.scores.label[0]
    assert card.scores.privileged[0]
    assert not card.scores.frozen[0]


@pytest.mark.parametrize("memory", ["agent", "wrapper"])
def test_a_probe_after_an_episode_shows_what_was_learned_in_it(memory):
    env = gym.make(META) if memory == "agent" else tallied()
    policy = make_agent(fresh("causal-q"), env) if memory == "agent" else reads_the_tally(env)
    with after_episode(policy, env) as agent:
        assert env.unwrapped.truth.probe(agent, through=env, n=2).score > 0.8
        table = berry_gym.diagnose(agent, env, pairs=12).table
    assert table.effect[table.is_cause].abs().mean() > 0.5
    assert env.unwrapped.truth.probe(policy, through=env, n=1).score == pytest.approx(0.5, abs=0.15)


def test_each_scene_begins_with_the_lstms_state_at_the_end_of_the_episode():
    env = LastActionAndReward(gym.make(META, ticks=10))
    model = RecurrentPPO("MlpLstmPolicy", env, policy_kwargs={"lstm_hidden_size": 4}, seed=0, **SMALL)
    predict, given, returned = model.predict, [], []

    def noting(observations, state, **arguments):
        actions, following = predict(observations, state, **arguments)
        given.append(state)
        returned.append(following)
        return actions, following

    model.predict = noting
    agent = from_sb3(model)
    with after_episode(agent, env):
        evaluate(agent, env, 2)
    evaluate(agent, env, 1)
    assert np.any(returned[9])
    np.testing.assert_array_equal([given[10], given[20]], [returned[9]] * 2)
    assert given[0] is given[30] is None


def test_our_recurrent_ppo_keeps_its_state_too():
    env = gym.make(META, ticks=10)
    agent = make_agent("recurrent-ppo", env)

    def state_after_an_action():
        with agent.frozen():
            agent.act(env.reset(seed=0)[0])
            return agent._memories[0]

    plain = state_after_an_action()
    with after_episode(agent, env):
        assert not np.allclose(state_after_an_action(), plain)
    np.testing.assert_array_equal(state_after_an_action(), plain)


@pytest.mark.parametrize("is_stock", [True, False])
def test_a_tally_inside_an_agent_is_kept(is_stock):
    tallies = []

    def note(observation):
        tallies.append(observation[-16:])
        return observation

    def wrap(env):
        return gym.wrappers.TransformObservation(BiteTally(env), note, None)

    class Tallying(PpoAgent):
        def wrap(self, env):
            return wrap(env)

    env = gym.make(META, ticks=200)
    agent = make_agent(sb3_agent(PPO, wrappers=[wrap], **SMALL) if is_stock else Tallying, env)
    with after_episode(agent, env):
        last = tallies[-1]
        for _ in range(2):
            evaluate(agent, env, 1, max_steps=30)
            np.testing.assert_array_equal(tallies[-31][-4:], last[-4:])
    evaluate(agent, env, 1, max_steps=1)
    assert last[-4:].any()
    assert not tallies[-2].any()


def test_wrappers_inside_an_sb3_agent_play_as_they_do_around_the_env():
    wrappers = [BiteTally, ChooseObject, LastActionAndReward]
    env = gym.make(META, ticks=60)
    agent = make_agent(sb3_agent(PPO, wrappers=wrappers, deterministic=True, **SMALL), env, seed=1)
    around = LastActionAndReward(tallied(ticks=60))
    around.reset(seed=0)  # Inside the agent the walker's seed is 0.
    around.unwrapped.reset(seed=5)
    seen, _ = around.reset()
    env.reset(seed=5)
    own, _ = env.reset()
    rewards = []
    with agent.frozen():
        for _ in range(60):
            action = agent.act(own)
            following, reward, terminated, truncated, _ = env.step(action)
            agent.learn(berry_gym.Transition(own, action, reward, following, terminated, truncated))
            seen = around.step(agent.model.predict(seen, deterministic=True)[0])[0]
            assert action == around.unwrapped.last_action
            own = following
            rewards.append(reward)
    assert any(rewards)


def test_what_cannot_adapt_is_refused_with_the_way_out():
    env = gym.make(META)
    with pytest.raises(ValueError, match=r"give fresh\(name\)"), after_episode(make_agent("q", env), env):
        pass
    with pytest.raises(TypeError, match="one Gymnasium env"), after_episode(fresh("q"), gym.make_vec(META, 2)):
        pass
    with pytest.raises(TypeError, match="PPO is on-policy"):
        fresh(sb3_agent(PPO))
    with pytest.raises(TypeError, match="put ChooseObject around the env"):
        berry_gym.Runner(env, make_agent(sb3_agent(DQN, wrappers=[ChooseObject]), env)).run(1)


@pytest.fixture(scope="module")
def card():
    agents = {"new": fresh("causal-q"), "net": sb3_agent(PPO, wrappers=[BiteTally, ChooseObject], **SMALL)}
    short = {"seeds": 2, "steps": 64, "copies": 2, "episodes": 2, "arguments": {"ticks": 50}, "workers": 1}
    return berry_gym.compare(agents, ["MetaBerry"], shifts=["meta-berry-ood"], **short)


def test_compare_labels_the_tally_and_trains_no_fresh_agent(card):
    assert card.failures.empty
    assert card.label("net") == "net (scripted navigation, scripted inference)"
    assert card.label("new") == "new (scripted navigation)"
    assert card.results.query("role == 'agent'").groupby("agent").steps.max().to_dict() == {"net": 64, "new": 0}


def test_the_references_are_rows_and_play_the_agents_episodes(card):
    def eats_all(split):
        env = gym.make(META, split=split, ticks=50)
        return [evaluate(make_agent("greedy", env), env, 2, seed=seed).mean_reward for seed in (1000, 1001)]

    scores = card.scores.set_index("agent")
    assert list(scores.index) == ["new", "net", "eat_all", "eat_none", "oracle"]
    assert (scores.raw["eat_all"], scores.raw["eat_none"]) == (np.mean(eats_all("train")), 0)
    assert card.results.query("role == 'eat_all'").test_reward.dropna().tolist() == eats_all("ood")
    gaps = card.gaps.set_index("agent")
    assert list(gaps.index) == list(scores.index)
    assert (scores.score["oracle"], gaps.train["oracle"], gaps.test["oracle"]) == pytest.approx((1, 1, 1))
    assert repr(card).count("eat_all (reference)") == 2


def test_a_trained_model_enters_a_shift_under_its_wrappers_and_is_diagnosed_after_an_episode(monkeypatch):
    monkeypatch.setitem(gym.registry, "Tallied-v0", gym.envs.registration.EnvSpec("Tallied-v0", tallied))
    monkeypatch.setattr("berry_gym.benchmark.scoring.diagnose", lambda *_, seed: berry_gym.diagnose(*_, pairs=8))

    class Reader:
        needs_training = False
        frozen = nullcontext

        def __init__(self, env, *, seed):
            self.act = reads_the_tally(env)

        def learn(self, transition):
            pass

    model = PPO("MlpPolicy", ChooseObject(BiteTally(berry_gym.make_sb3_vec(META, 2))), **SMALL)
    agents = {"PPO": model, "Reader": Reader}
    shift = berry_gym.Shift("ood", "Tallied-v0", "Tallied-v0", test_arguments={"split": "ood"})
    card = berry_gym.compare(agents, shifts=[shift], seeds=1, steps=0, episodes=1, diagnose=True, workers=1)
    assert card.failures.empty
    assert card.label("PPO") == "PPO (pretrained, scripted navigation, scripted inference)"
    assert card.diagnoses.query("agent == 'Reader' and is_cause").effect.abs().max() > 0.5
