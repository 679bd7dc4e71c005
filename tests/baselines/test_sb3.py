import gc
import inspect
import json
import subprocess
import sys
import weakref
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import baselines
import berry_gym
from berry_gym import Runner, Transition, evaluate, make_agent
from berry_gym.callbacks import STOP, Callback

QUICK = {
    "dqn": "dqn:learning_starts=32,batch_size=32,train_freq=2,target_update_interval=50,learning_rate=0.01",
    "ppo": "ppo:n_steps=64,batch_size=64,learning_rate=0.01",
    "recurrent-ppo": "recurrent-ppo:n_steps=64,batch_size=64,learning_rate=0.01,lstm_hidden_size=16",
}
every_agent = pytest.mark.parametrize("name", QUICK.values(), ids=QUICK)


class Cue(gym.Env):
    """Pays 1 for naming a cue after `wait` steps. With a wait, the cue is gone by then."""

    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2, start=5)

    def __init__(self, wait=0):
        self.wait = wait

    def reset(self, *, seed=None, options=None):
        self.cue, self.tick = seed // 2 % 2, 0
        return self.cue, {}

    def step(self, action):
        self.tick += 1
        over = self.tick > self.wait
        return 2, float(over and action == 5 + self.cue), over, False, {}


def weights(agent):
    return torch.nn.utils.parameters_to_vector(agent.model.policy.parameters()).tolist()


def trained(name, env, steps=200, seed=0):
    agent = make_agent(name, env, seed=seed)
    Runner(env, agent).run(steps=steps, seed=seed)
    return agent


@every_agent
def test_it_learns_and_keeps_its_skill_through_a_save_with_no_pickle(name, tmp_path):
    env = Cue()
    Runner(env, make_agent(name, env)).run(steps=700, out=tmp_path)
    assert sorted(path.name for path in (tmp_path / "agent").iterdir()) == ["network.json", "network.npz"]
    assert evaluate(berry_gym.load(tmp_path).load_agent(env), env, 50).mean_reward > 0.9


def test_only_the_recurrent_agent_remembers():
    env = Cue(wait=1)
    reward = {
        name: evaluate(trained(QUICK[name], env, 1600), env, 100).mean_reward for name in ("ppo", "recurrent-ppo")
    }
    assert reward["ppo"] < 0.7 < 0.9 < reward["recurrent-ppo"]


@every_agent
def test_a_seed_fixes_the_run_whatever_else_the_process_does(name):
    class Meddler(Callback):
        def on_step(self, record):
            np.random.random()
            torch.rand(1)
            if record.total_steps % 45 == 0:
                evaluate(agent, gym.make("CartPole-v1"), 1)

    env = gym.make("CartPole-v1")
    agent = make_agent(name, env)
    Runner(env, agent).run(steps=200, callbacks=[Meddler()])
    assert weights(agent) == weights(trained(name, env)) != weights(trained(name, env, seed=1))


def test_the_users_global_generators_are_left_alone():
    np.random.seed(1)
    torch.manual_seed(1)
    expected = np.random.random(), torch.rand(1)
    np.random.seed(1)
    torch.manual_seed(1)
    trained(QUICK["dqn"], Cue())
    assert (np.random.random(), torch.rand(1)) == expected


def test_dqn_acts_as_sb3_would():
    agent = trained(QUICK["dqn"], gym.make("CartPole-v1"))
    observations = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
    with agent.frozen():
        actions = [agent.act(observation) for observation in observations]
    assert actions == agent.model.predict(observations, deterministic=True)[0].tolist()
    assert set(actions) == {0, 1}


@pytest.mark.parametrize("name", ["ppo", "recurrent-ppo"])
def test_sb3_finds_the_probabilities_and_values_that_ppo_stored_for_a_population(name):
    env = berry_gym.parallel_env("BerryGym/BerrySmall-v0", agents=3, ticks=15)
    agent = make_agent(QUICK[name], env, learning_rate=0.0)
    Runner(env, agent).run(steps=2 * 64)
    logged = agent.model.logger.name_to_value
    assert logged["train/n_updates"] == 12  # As in SB3, n_steps counts for each body.
    assert logged["train/approx_kl"] < 1e-9
    buffer = agent.model.rollout_buffer
    assert logged["train/value_loss"] == pytest.approx(np.mean((buffer.returns - buffer.values) ** 2), rel=1e-4)


def test_ppo_bootstraps_after_a_time_limit_but_not_after_a_death():
    agent = make_agent("ppo:n_steps=2,batch_size=2,learning_rate=0.0,gamma=0.5", Cue())
    agent.learn(Transition(0, 5, 1.0, 1, True, False))
    agent.learn(Transition(0, 5, 1.0, 1, False, True))
    rest = agent.model.policy.predict_values(torch.tensor([[0.0, 1, 0]])).item()
    assert agent.model.rollout_buffer.returns.ravel() == pytest.approx([1, 1 + rest / 2])


def test_dqn_takes_a_death_for_an_end_and_a_time_limit_not():
    agent = make_agent("dqn", Cue())
    agent.learn(Transition(0, 5, 1.0, 1, True, False))
    agent.learn(Transition(0, 6, 1.0, 1, False, True))
    buffer = agent.model.replay_buffer
    samples = buffer._get_samples(np.arange(2))  # What SB3 trains on.
    assert (samples.dones[:, 0].tolist(), samples.actions[:, 0].tolist()) == ([1, 0], [0, 1])


def test_a_wrapper_changes_what_the_network_sees_and_never_the_score():
    class Contrary(baselines.DqnAgent):
        def wrap(self, env):
            env = gym.wrappers.TransformReward(env, lambda reward: -reward)
            return gym.wrappers.FrameStackObservation(env, 2, padding_type="reset")

    env = Cue(wait=1)
    agent = Contrary(env, learning_starts=32, train_freq=2, learning_rate=0.01, target_update_interval=50)
    Runner(env, agent).run(steps=500)
    assert evaluate(agent, env, 20).mean_reward == 0


@every_agent
def test_it_keeps_no_reference_to_the_env(name):
    env = gym.make("BerryGym/BerrySmall-v0")
    agent, alive = make_agent(name, env), weakref.ref(env.unwrapped)
    del env
    gc.collect()
    assert alive() is None
    assert agent.settings


def test_it_takes_minigrids_dictionary_and_leaves_out_the_sentence():
    agent = trained(QUICK["dqn"], gym.make("minigrid:MiniGrid-Empty-5x5-v0"), 40)
    assert agent.model.observation_space.shape == (7 * 7 * 3 + 4,)


@pytest.mark.parametrize("name", ["dqn:gamma=2", "dqn:train_freq=0", "dqn:net_arch=64", "ppo:learning_rate=fast"])
def test_a_bad_setting_is_refused_by_name(name):
    with pytest.raises(ValueError, match=name.partition(":")[2].partition("=")[0]):
        make_agent(name, Cue())


def test_a_network_in_format_1_is_still_read():
    agent = baselines.DqnAgent.load(Path(__file__).parent / "sample_dqn", Cue())
    assert evaluate(agent, Cue(), 20).mean_reward == 1


def test_a_save_that_does_not_fit_is_refused(tmp_path):
    make_agent("dqn", Cue()).save(tmp_path)
    with pytest.raises(ValueError, match="other observations"):
        baselines.DqnAgent.load(tmp_path, gym.make("CartPole-v1"))
    with pytest.raises(ValueError, match="holds a DqnAgent"):
        baselines.PpoAgent.load(tmp_path, Cue())
    np.savez(tmp_path / "network.npz", pickled=np.array([{}]))
    with pytest.raises(ValueError, match="damaged"):
        baselines.DqnAgent.load(tmp_path, Cue())
    (tmp_path / "network.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(ValueError, match="format 3"):
        baselines.DqnAgent.load(tmp_path, Cue())


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "stable_baselines3", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[sb3\]"):
        make_agent("dqn", Cue())


def test_help_works_without_the_extra():
    code = (
        "import pydoc, sys; sys.modules['stable_baselines3'] = None; import baselines, berry_gym;"
        "assert 'make_sb3_vec(' in pydoc.plaintext.document(berry_gym);"
        "assert 'sb3_agent(' in pydoc.plaintext.document(baselines)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_looking_an_agent_up_does_not_load_torch():
    code = "import baselines, sys; baselines.DqnAgent; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_users_model_is_scored_as_it_is_with_its_normalisation():
    normalised = VecNormalize(make_vec_env("CartPole-v1", seed=0))
    model = PPO("MlpPolicy", normalised, n_steps=64, n_epochs=1, seed=0).learn(64)
    agent = baselines.from_sb3(model)
    observations = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    expected = model.predict(normalised.normalize_obs(observations), deterministic=True)[0].tolist()
    assert [agent.act(observation) for observation in observations] == expected
    assert expected != model.predict(observations, deterministic=True)[0].tolist()
    assert agent.prior_knowledge == "trained beforehand for 64 steps"


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [(PPO, {"n_steps": 64, "n_epochs": 1}), (DQN, {"buffer_size": 99, "learning_starts": 20})],
)
def test_a_model_that_was_loaded_without_its_normalisation_is_refused(algorithm, settings, tmp_path):
    plain = make_vec_env(lambda: gym.make("BerryGym/BerrySmall-v0"))
    normalised = VecNormalize(plain)
    for name, env in {"plain": plain, "normalised": normalised}.items():
        algorithm("MlpPolicy", env, seed=0, **settings).learn(64).save(tmp_path / name)
    for env in (None, plain):
        with pytest.raises(ValueError, match=r"VecNormalize\.load"):
            baselines.from_sb3(algorithm.load(tmp_path / "normalised", env=env))
        assert baselines.from_sb3(algorithm.load(tmp_path / "plain", env=env)).pretrained
    assert baselines.from_sb3(algorithm.load(tmp_path / "normalised", env=normalised)).pretrained


def test_a_network_is_refused_by_another_world_with_as_many_features(tmp_path):
    berries, dwarf = gym.make("BerryGym/BerrySmall-v0"), gym.make("BerryGym/DrunkDwarf-v0")
    assert berries.observation_space.shape == dwarf.observation_space.shape
    make_agent("dqn:buffer_size=9", berries).save(tmp_path)
    with pytest.raises(ValueError, match="made for other observations"):
        baselines.DqnAgent.load(tmp_path, dwarf)
    with pytest.raises(ValueError, match="made for other observations"):
        baselines.CausalFeatures(dwarf, baselines.CausalModel(berries))
    assert baselines.from_sb3(DQN("MlpPolicy", berries, buffer_size=9)).made_for == berry_gym.interface(berries)


def test_a_trained_model_is_marked_in_the_scorecard_and_another_is_never_taken_for_it(tmp_path, monkeypatch):
    monkeypatch.setattr("berry_gym.benchmark.scorecard.Scorecard.write", lambda card: None)
    model, small = PPO("MlpPolicy", "CartPole-v1", seed=0), {"seeds": 1, "steps": 9, "episodes": 1, "workers": 1}
    agents = {"mine": lambda env, seed: baselines.from_sb3(model)}
    assert (
        berry_gym.compare(agents, "CartPole-v1", out=tmp_path, **small).scores.label[0].startswith("mine (pretrained")
    )
    model = PPO("MlpPolicy", "CartPole-v1", seed=1)
    with pytest.raises(ValueError, match="agent mine > source > values"):
        berry_gym.compare(agents, "CartPole-v1", out=tmp_path, **small)


@pytest.mark.parametrize("name", ["ppo", "recurrent-ppo"])
def test_ppo_learns_from_a_run_that_is_shorter_than_a_rollout(name):
    env = Cue()
    assert evaluate(trained(f"{name}:learning_rate=0.2,n_epochs=20", env, 200), env, 200).mean_reward > 0.58
    assert np.isfinite(weights(trained(name, env, 1))).all()


def test_a_users_recurrent_model_starts_each_episode_afresh():
    env = gym.make("CartPole-v1")
    agent = baselines.from_sb3(RecurrentPPO("MlpLstmPolicy", env, seed=0, policy_kwargs={"lstm_hidden_size": 8}))
    assert evaluate(agent, env, 1).last == evaluate(agent, env, 1).last


class Collector(Callback):
    def __init__(self, stop_after=None):
        self.steps, self.stop_after = [], stop_after

    def on_step(self, record):
        self.steps.append(record.transition)
        return STOP if record.total_steps == self.stop_after else None

    def on_run_end(self, record):
        self.result = record.result


@pytest.mark.parametrize(
    ("algorithm", "settings"), [(DQN, {"buffer_size": 100}), (PPO, {"n_steps": 32, "n_epochs": 1})]
)
def test_our_callbacks_see_in_sb3s_learn_what_its_monitor_sees(algorithm, settings):
    collector = Collector()
    envs = make_vec_env("CartPole-v1", n_envs=2, seed=0, env_kwargs={"max_episode_steps": 15})
    model = algorithm("MlpPolicy", envs, seed=0, **settings).learn(128, callback=baselines.sb3_callback([collector]))
    assert collector.result.episodes.reward.tolist() == [episode["r"] for episode in model.ep_info_buffer]
    assert set(collector.result.episodes.ending) == {"terminated", "truncated"}
    first, _, second = collector.steps[:3]
    assert first.next_observation.tolist() == second.observation.tolist() != first.observation.tolist()


def test_a_second_learn_goes_on_from_the_first():
    collector = Collector()
    model, callback = DQN("MlpPolicy", "CartPole-v1", buffer_size=100, seed=0), baselines.sb3_callback([collector])
    model.learn(40, callback=callback).learn(40, callback=callback, reset_num_timesteps=False)
    lengths = [episode["l"] for episode in model.ep_info_buffer]
    assert collector.result.episodes.total_steps.tolist() == np.cumsum(lengths).tolist()
    assert collector.result.episodes.steps.tolist() == lengths


@pytest.mark.parametrize("callback", [Collector(), [Collector()]])
def test_our_callback_given_to_sb3_bare_names_the_way_in(callback):
    with pytest.raises(TypeError, match="sb3_callback"):
        DQN("MlpPolicy", "CartPole-v1", buffer_size=100).learn(1, callback=callback)


def test_a_callback_stops_sb3s_learn():
    collector = Collector(stop_after=10)
    model = DQN("MlpPolicy", "CartPole-v1", buffer_size=100).learn(1000, callback=baselines.sb3_callback([collector]))
    assert (model.num_timesteps, collector.result.status) == (10, "stopped")


@pytest.mark.parametrize("monitored", [True, False])
def test_episodes_go_on_through_calls_of_learn_that_each_have_a_new_callback(monitored):
    def make():
        return gym.make("BerryGym/BerrySmall-v0", ticks=50)

    model = DQN("MlpPolicy", make() if monitored else DummyVecEnv([make]), buffer_size=100, learning_starts=999)
    if monitored:
        model.learn(32)
    for _ in range(4 if monitored else 5):
        model.learn(32, callback=baselines.sb3_callback([collector := Collector()]), reset_num_timesteps=False)
    assert collector.result.episodes.steps.tolist() == [50, 50, 50]


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, "interrupted"), (OSError, "failed")])
def test_callbacks_get_the_end_however_learn_ends(error, status, tmp_path):
    class Breaks(gym.Wrapper):
        def step(self, action):
            if model.num_timesteps == 5:
                model.save(tmp_path / "model")
                raise error
            return self.env.step(action)

    collectors = Collector(), Collector()
    model = DQN("MlpPolicy", Breaks(gym.make("CartPole-v1")), buffer_size=100)
    with pytest.raises(error):
        model.learn(20, callback=[baselines.sb3_callback([collector]) for collector in collectors])
    assert [collector.result.status for collector in collectors] == [status] * 2
    assert type(model) is type(DQN.load(tmp_path / "model")) is DQN


def test_the_sb3_batch_gives_events_its_world_and_interventions():
    class NotesWorld(Callback):
        def on_run_start(self, record):
            self.world = record.settings["levels"][0]["name"]

    envs = berry_gym.make_sb3_vec("BerrySmall", 8, seed=0, ticks=7)
    single = gym.make("BerryGym/BerrySmall-v0", ticks=7)
    envs.reset(), single.reset(seed=3)
    change = berry_gym.Change(variables={"health": 10})
    assert envs.env_method("intervene", change)[3].tolist() == single.intervene(change).tolist()
    events = []
    for actions in np.random.default_rng(0).integers(4, size=(150, 8)):
        *_, terminated, truncated, info = single.step(actions[3])
        events.append(info["events"])
        assert envs.step(actions)[3][3]["events"] == info["events"]
        if terminated or truncated:
            single.reset()
    assert any(events)
    DQN("MlpPolicy", envs, buffer_size=100).learn(8, callback=baselines.sb3_callback([notes := NotesWorld()]))
    assert notes.world == "BerrySmall"


@every_agent
@pytest.mark.parametrize("field", ["observation", "reward"])
def test_nan_is_named_before_it_reaches_a_network(name, field):
    wrapper = gym.wrappers.TransformReward if field == "reward" else gym.wrappers.TransformObservation
    env = wrapper(gym.make("CartPole-v1"), lambda value: value * np.nan, *[None] * (field == "observation"))
    with pytest.raises(ValueError, match=f"{field} holds NaN"):
        trained(name, env)


def test_a_minibatch_of_one_step_is_left_out():
    assert np.isfinite(weights(trained("recurrent-ppo:n_steps=65,batch_size=64", gym.make("CartPole-v1"), 70))).all()


def test_ppos_advantages_on_a_batch_are_sb3s():
    envs = gym.make_vec("BerryGym/BerrySmall-v0", 4)
    agent, collector = make_agent("ppo:n_steps=32,learning_rate=0.0", envs), Collector()
    Runner(envs, agent).run(steps=4 * 32, callbacks=[collector])
    policy = agent.model.policy
    theirs = RolloutBuffer(32, envs.single_observation_space, envs.single_action_space, "cpu", 0.6, 0.9, n_envs=4)
    with torch.no_grad():
        for tick in range(32):
            seen, actions, rewards, following, *_ = map(
                np.array, zip(*collector.steps[4 * tick : 4 * tick + 4], strict=True)
            )
            values, log_probs, _ = policy.evaluate_actions(torch.tensor(seen), torch.tensor(actions))
            theirs.add(seen, actions, rewards, np.zeros(4), values, log_probs)
        theirs.compute_returns_and_advantage(policy.predict_values(torch.tensor(following)), np.zeros(4))
    assert agent.model.rollout_buffer.advantages.ravel() == pytest.approx(theirs.advantages.T.ravel(), abs=1e-5)


def test_a_normaliser_in_wrap_is_one_for_training_scoring_and_the_save(tmp_path):
    class Normalised(baselines.DqnAgent):
        def wrap(self, env):
            return gym.wrappers.NormalizeObservation(env)

    def seen_by(agent):
        with agent.frozen():
            return agent._preprocessor_of(0).observe(np.ones(4, np.float32)).tolist()

    env = gym.make("CartPole-v1")
    agent = trained(Normalised, env, 100)
    agent.save(tmp_path)
    before = seen_by(agent)
    evaluate(agent, env, 2)
    assert before[0] > 3  # The cart is never so far out in these steps.
    assert seen_by(agent) == before == pytest.approx(seen_by(Normalised.load(tmp_path, env)))


@pytest.mark.parametrize("agent_class", [baselines.CausalDqnAgent, baselines.RecurrentPpoAgent])
def test_a_subclass_shows_the_settings_of_its_base_with_the_same_defaults(agent_class):
    inherited = inspect.signature(agent_class.__bases__[-1]).parameters
    assert inherited.items() <= inspect.signature(agent_class).parameters.items()


def test_two_callbacks_in_a_second_learn_each_count_an_episode_once():
    model = DQN("MlpPolicy", gym.make("BerryGym/BerrySmall-v0", ticks=10), buffer_size=100)
    for _ in range(2):
        collectors = Collector(), Collector()
        model.learn(16, callback=[baselines.sb3_callback([each]) for each in collectors], reset_num_timesteps=False)
    assert [each.result.episodes.steps.tolist() for each in collectors] == [[10, 10, 10]] * 2


def test_callbacks_are_told_of_ctrl_c_in_a_gradient_step_and_the_model_is_left_as_it_was():
    class Interrupted(DQN):
        def train(self, **_):
            assert type(self) is Interrupted
            raise KeyboardInterrupt

    model, collector = Interrupted("MlpPolicy", "CartPole-v1", buffer_size=100, learning_starts=4), Collector()
    attributes = set(vars(model))
    with pytest.raises(KeyboardInterrupt):
        model.learn(20, callback=baselines.sb3_callback([collector]))
    assert collector.result.status == "interrupted"
    assert set(vars(model)) - attributes <= {"_logger"}
