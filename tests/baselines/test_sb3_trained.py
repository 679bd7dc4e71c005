import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import QRDQN, MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize, VecTransposeImage

from baselines import from_sb3, sb3_agent
from berry_gym import evaluate, make_sb3_vec

TINY = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "seed": 0}
NET = {"net_arch": [16]}
LSTM = NET | {"lstm_hidden_size": 8}


def world(**arguments):
    return gym.make("BerryGym/BerrySmall-v0", ticks=20, **arguments)


def in_a_dict():
    space = world().observation_space
    return gym.wrappers.TransformObservation(world(), lambda seen: {"all": seen}, gym.spaces.Dict({"all": space}))


def small_pixels():
    env = world(observation="pixels")
    space = gym.spaces.Box(0, 255, env.observation_space.low[::8, ::8].shape, np.uint8)
    return gym.wrappers.TransformObservation(env, lambda seen: seen[::8, ::8], space)


def lively(model):
    """With large weights its choice depends on all of its input."""
    for weight in model.policy.parameters():
        weight.data *= 5 if weight.ndim > 1 else 0
    return model


def sb3s_own_actions(model, seed):
    venv = model.get_env()
    if normalizer := model.get_vec_normalize_env():
        normalizer.training = False
    venv.seed(seed)
    observation, memory, actions, done = venv.reset(), None, [], [False]
    while not done[0]:
        action, memory = model.predict(observation, memory, deterministic=True)
        observation, _, done, _ = venv.step(action)
        actions.append(int(action[0]))
    return actions


@pytest.mark.parametrize(
    ("policy", "make_env", "wrap"),
    [
        ("MlpPolicy", world, lambda venv: VecFrameStack(VecNormalize(venv), 3)),
        ("MlpPolicy", world, lambda venv: VecNormalize(VecFrameStack(venv, 3))),
        ("MlpPolicy", small_pixels, lambda venv: VecFrameStack(venv, 2)),
        ("MlpPolicy", small_pixels, lambda venv: VecFrameStack(VecTransposeImage(venv), 2)),
        ("MultiInputPolicy", in_a_dict, lambda venv: VecFrameStack(VecNormalize(venv), 2)),
        ("MlpLstmPolicy", world, VecNormalize),
    ],
)
def test_a_bare_model_plays_the_plain_world_as_sb3_plays_its_own_env(policy, make_env, wrap, tmp_path):
    algorithm, network = (RecurrentPPO, LSTM) if "Lstm" in policy else (PPO, NET)
    model = lively(algorithm(policy, wrap(DummyVecEnv([make_env])), policy_kwargs=network, **TINY).learn(16))
    results = [evaluate(model, make_env(), 2, seed=seed) for seed in range(3)]
    assert [each.last.actions for each in results] == [sb3s_own_actions(model, each.last.seed) for each in results]
    assert len({action for each in results for action in each.last.actions}) > 1
    if make_env is not in_a_dict:  # A batch's observations are one array.
        model.save(tmp_path / "model")
        loaded = evaluate(algorithm.load(tmp_path / "model"), model.get_env(), 2)
        assert (loaded.last.actions, loaded.mean_reward) == (results[0].last.actions, results[0].mean_reward)


def test_a_model_that_was_copied_as_for_a_worker_keeps_its_normaliser():
    venv = VecNormalize(make_vec_env(world))
    model = lively(PPO("MlpPolicy", venv, policy_kwargs=NET, **TINY).learn(16))
    expected = evaluate(model, world(), 2).last
    for policy in (model, from_sb3(model)):
        assert evaluate(cloudpickle.loads(cloudpickle.dumps(policy)), world(), 2).last == expected


def test_many_separate_episodes_take_one_predict_and_each_keeps_its_own_memory(monkeypatch):
    venv = VecFrameStack(make_vec_env(world), 2)
    model = lively(RecurrentPPO("MlpLstmPolicy", venv, policy_kwargs=LSTM, **TINY))
    together, alone = from_sb3(model), from_sb3(model)
    rng = np.random.default_rng(0)
    steps = [(rng.normal(size=(20, 47)).astype(np.float32), rng.permutation(30)[:20]) for _ in range(4)]
    expected = [list(map(alone.act, *step)) for step in steps]
    calls, predict = [], model.predict
    monkeypatch.setattr(model, "predict", lambda *given, **named: calls.append(1) or predict(*given, **named))
    assert [together.act_many(*step).tolist() for step in steps] == expected
    assert len(calls) == 4


def test_each_body_of_a_q_network_explores_by_itself():
    model = DQN("MlpPolicy", world(), buffer_size=9, seed=0)
    model.exploration_rate = 0.4
    agent = from_sb3(model, deterministic=False)
    with agent.frozen():
        actions = agent.act_many(np.zeros((1000, 47), np.float32), range(1000))
    assert np.bincount(actions).max() == pytest.approx(700, abs=50)


def masked():
    return ActionMasker(world(), lambda env: np.arange(4) == env.unwrapped.view.tick % 4)


def test_a_maskable_model_gets_its_masks_or_is_refused():
    model = MaskablePPO("MlpPolicy", masked(), policy_kwargs=NET, **TINY)
    for env in (masked(), make_vec_env(masked, 2), gym.vector.SyncVectorEnv([masked] * 2)):
        assert evaluate(model, env, 3).last.actions == [0, 1, 2, 3] * 5
    with pytest.raises(ValueError, match="ActionMasker"):
        evaluate(model, world())


def test_a_model_that_does_not_fit_is_refused_by_name(tmp_path):
    PPO("MlpPolicy", VecFrameStack(make_vec_env(world), 2), **TINY).save(tmp_path / "stacked")
    with pytest.raises(ValueError, match=r"PPO was made for other observations.*VecFrameStack"):
        evaluate(PPO.load(tmp_path / "stacked"), world())
    PPO("MlpPolicy", world(), **TINY).save(tmp_path / "plain")
    more_actions = gym.Wrapper(world())
    more_actions.action_space = gym.spaces.Discrete(5)
    with pytest.raises(ValueError, match=r"Discrete\(4\)"):
        evaluate(PPO.load(tmp_path / "plain"), more_actions)
    with pytest.raises(TypeError, match="makes an agent"):
        evaluate(sb3_agent(PPO), world())


def test_a_function_is_scored_on_one_env_and_on_a_batch():
    for env in (world(), gym.make_vec("BerryGym/BerrySmall-v0", 2, ticks=20)):
        assert evaluate(lambda observation, action=2: action, env, 2).last.actions == [2] * 20


def test_a_probe_takes_a_bare_model():
    model = lively(PPO("MlpPolicy", VecNormalize(make_vec_env(world)), policy_kwargs=NET, **TINY))
    probe = world().unwrapped.truth.probe
    assert probe(model, n=2).table.equals(probe(from_sb3(model), n=2).table)


def test_a_new_normaliser_in_place_of_the_statistics_is_refused(tmp_path):
    def new():
        return VecNormalize(DummyVecEnv([world]))

    PPO("MlpPolicy", new(), policy_kwargs=NET, **TINY).learn(16).save(tmp_path / "model")
    for own, scored_on in ((new(), world()), (None, new())):
        with pytest.raises(ValueError, match=r"16 steps, and its VecNormalize has seen 0 .*VecNormalize\.load"):
            evaluate(PPO.load(tmp_path / "model", env=own), scored_on)


def reloaded(algorithm, trained_on, folder, **loading):
    policy = "MultiInputPolicy" if isinstance(trained_on.observation_space, gym.spaces.Dict) else "MlpPolicy"
    model = algorithm(policy, trained_on, buffer_size=200, learning_starts=40, policy_kwargs=dict(NET), seed=0)
    model.learn(80).save(folder / "model")
    return algorithm.load(folder / "model", **loading)


@pytest.mark.parametrize(
    ("algorithm", "make"),
    [
        (DQN, lambda: make_sb3_vec("Confounded", 2, 0)),
        (QRDQN, lambda: make_sb3_vec("Confounded", 2, 0, movement="compass")),
        (DQN, lambda: make_sb3_vec("BerrySmall", 2, 0, observation="grid")),
        (DQN, lambda: make_sb3_vec("MetaLamps", 2, 0)),
        (DQN, lambda: VecFrameStack(make_vec_env(world, seed=0), 2)),
    ],
)
def test_a_q_network_loaded_with_a_plain_env_is_refused_just_if_it_was_normalised(algorithm, make, tmp_path):
    assert from_sb3(reloaded(algorithm, make(), tmp_path, env=make())).pretrained
    assert from_sb3(reloaded(algorithm, VecNormalize(make(), norm_obs=False), tmp_path, env=make())).pretrained
    with pytest.raises(ValueError, match=r"VecNormalize\.load"):
        from_sb3(reloaded(algorithm, VecNormalize(make()), tmp_path, env=make()))


@pytest.mark.parametrize("make", [in_a_dict, lambda: world(observation="polar")])
def test_a_q_network_whose_scaling_is_unknown_is_refused_with_a_way_out(make, tmp_path):
    venv = make_vec_env(make, seed=0)
    with pytest.raises(ValueError, match=r"may have been trained under VecNormalize.*force_reset=False"):
        from_sb3(reloaded(DQN, venv, tmp_path, env=venv))
    assert from_sb3(reloaded(DQN, venv, tmp_path, env=venv, force_reset=False)).pretrained
    with pytest.raises(ValueError, match="was trained under VecNormalize"):
        from_sb3(reloaded(DQN, VecNormalize(venv), tmp_path, env=venv, force_reset=False))


def test_a_q_network_on_images_needs_no_proof_that_they_were_raw(tmp_path):
    venv = make_vec_env(small_pixels, seed=0)
    assert from_sb3(reloaded(DQN, venv, tmp_path, env=venv)).pretrained


def test_the_vec_env_of_training_has_the_truth_to_probe_with():
    venv = make_sb3_vec("BerrySmall", 2, 0, ticks=20)
    model = lively(PPO("MlpPolicy", VecNormalize(venv), policy_kwargs=NET, **TINY))
    assert venv.unwrapped.truth.probe(model, n=2).table.equals(world().unwrapped.truth.probe(model, n=2).table)
    with pytest.raises(AttributeError, match=r"MetaLamps is no grid world.*evaluate"):
        make_sb3_vec("MetaLamps", 2).unwrapped.truth  # noqa: B018


def test_a_model_on_another_world_is_asked_whether_it_is_the_right_one(tmp_path):
    PPO("MlpPolicy", world(), policy_kwargs=NET, **TINY).save(tmp_path / "model")
    with pytest.raises(ValueError, match="Is this the world that it was trained on"):
        evaluate(PPO.load(tmp_path / "model"), gym.make("BerryGym/Confounded-v0"))
