from copy import deepcopy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from sb3_contrib import QRDQN, MaskablePPO
from sb3_contrib.common.wrappers import ActionMasker, TimeFeatureWrapper
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common import vec_env
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import berry_gym
from baselines import from_sb3, sb3_agent, sb3_callback
from berry_gym import Runner, evaluate
from berry_gym.benchmark.fingerprint import fingerprint
from berry_gym.callbacks import Callback
from berry_gym.run.recorder import StepBudget

SMALL_Q = {"buffer_size": 200, "learning_starts": 20, "batch_size": 8, "policy_kwargs": {"net_arch": [16]}}
SMALL_PPO = {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "policy_kwargs": {"net_arch": [16]}}
TIMED = partial(TimeFeatureWrapper, max_steps=20)
ROUTINE = {"wrappers": [TIMED], "frame_stack": 2, "normalize": True}


def world(**arguments):
    return gym.make("BerryGym/BerrySmall-v0", ticks=20, **arguments)


class Steps(list):
    def on_step(self, record):
        self.append(record.transition)


def trained(maker, steps, make_env=world, callbacks=()):
    """By SB3's own learn, as in compare."""
    agent = maker(make_env(), seed=0)
    StepBudget([[make_env()]], steps, 0, callbacks).train(agent)
    return agent


def weights(agent):
    return torch.nn.utils.parameters_to_vector(agent.model.policy.parameters()).tolist()


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        (DQN, {"train_freq": 3, "target_update_interval": 7, "learning_rate": lambda left: 0.01 * left} | ROUTINE),
        (DQN, {"train_freq": (2, "episode"), "gradient_steps": -1, "n_steps": 3}),
        (QRDQN, {"train_freq": 4, "gradient_steps": 2, "policy_kwargs": {"n_quantiles": 5}, "exploration_fraction": 2}),
    ],
)
def test_given_steps_fill_the_buffer_and_train_as_sb3s_own_learn_does(algorithm, settings):
    maker, steps = sb3_agent(algorithm, **SMALL_Q | settings), Steps()
    own = trained(maker, 120, callbacks=[steps]).model
    agent = maker(world(), seed=0)
    agent.begin(120)
    for transition in steps:
        agent.learn(transition)
    given = agent.model
    for name in ("observations", "next_observations", "actions", "rewards", "dones", "timeouts"):
        assert getattr(given.replay_buffer, name) == pytest.approx(getattr(own.replay_buffer, name), abs=1e-4), name
    assert given._n_updates == own._n_updates > 0
    assert (given.exploration_rate, given._n_calls) == (own.exploration_rate, own._n_calls)
    assert given.policy.optimizer.param_groups[0]["lr"] == own.policy.optimizer.param_groups[0]["lr"]
    if normalizer := own.get_vec_normalize_env():  # SB3 has also seen the start of one more episode.
        assert given.get_env().obs_rms.mean == pytest.approx(normalizer.obs_rms.mean, abs=0.02)
        assert given.get_env().ret_rms.var == pytest.approx(normalizer.ret_rms.var)


def test_in_the_runner_a_seed_fixes_it_and_neither_scoring_nor_a_global_generator_has_a_part():
    def run(seed, is_scored):
        env = world()
        agent = sb3_agent(DQN, **SMALL_Q, **ROUTINE)(env, seed=seed)
        for part in range(2):
            state = np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
            Runner(env, agent).run(steps=40, seed=part)
            assert state == (np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
            if is_scored:
                evaluate(agent, env, 1), np.random.random()
        return weights(agent)

    assert run(0, False) == run(0, True) != run(1, False)


def test_no_n_step_return_runs_from_a_cut_episode_into_the_next():
    env = world()
    agent = sb3_agent(DQN, n_steps=3, **SMALL_Q)(env, seed=0)
    Runner(env, agent).run(steps=25)
    buffer = agent.model.replay_buffer
    assert np.flatnonzero(buffer.dones).tolist() == np.flatnonzero(buffer.timeouts).tolist() == [19, 24]
    with pytest.raises(ValueError, match="one body only"):
        Runner(gym.make_vec("BerryGym/BerrySmall-v0", 2), agent).run(steps=4)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [(PPO, SMALL_PPO), (DQN, SMALL_Q), (DQN, SMALL_Q | {"deterministic": False, "exploration_final_eps": 0.5})],
)
def test_one_network_gets_one_score_whichever_way_it_enters(algorithm, settings, tmp_path):
    agent = trained(sb3_agent(algorithm, **settings, **ROUTINE), 64)
    agent.save(tmp_path)
    venv = VecNormalize.load(tmp_path / "vecnormalize.pkl", VecFrameStack(DummyVecEnv([lambda: TIMED(world())]), 2))
    entries = [
        (agent, world()),
        (from_sb3(agent.model), TIMED(world())),
        (agent.model, TIMED(world())),
        (algorithm.load(tmp_path / "model.zip", env=venv), TIMED(world())),
        (algorithm.load(tmp_path / "model.zip"), venv),
    ]
    results = [[evaluate(*entry, 2, seed=seed) for seed in range(2)] for entry in entries]
    first, *others = ([(each.mean_reward, each.last.actions) for each in own] for own in results)
    assert others == [first] * 4 and first[0] != first[1]
    with pytest.raises(ValueError, match="trained under VecNormalize"):
        from_sb3(algorithm.load(tmp_path / "model.zip"))


def test_a_kept_model_is_refused_without_a_wrapper_that_changed_its_observations(tmp_path):
    halved = partial(wrappers.TransformObservation, func=lambda seen: seen / 2, observation_space=None)
    sb3_agent(DQN, wrappers=[halved], **SMALL_Q)(world(), seed=0).save(tmp_path)
    model = DQN.load(tmp_path / "model.zip")
    assert evaluate(model, halved(world()), 1).steps == 20
    with pytest.raises(ValueError, match="trained under TransformObservation"):
        evaluate(model, world())


def test_a_run_folder_keeps_sb3s_files_and_never_opens_them(tmp_path):
    env = world()
    agent = sb3_agent(DQN, causal=True, **SMALL_Q)(env, seed=0)
    Runner(env, agent).run(steps=30, out=tmp_path)
    assert agent.causal_model.log.steps == DQN.load(tmp_path / "agent" / "model.zip").num_timesteps == 30
    with pytest.raises(ValueError, match="pickles"):
        berry_gym.load(tmp_path).load_agent(env)


@pytest.mark.parametrize("normalize", [False, True])
def test_the_lines_in_that_refusal_diagnose_the_model(normalize, tmp_path, capsys):
    env = world()
    Runner(env, sb3_agent(DQN, normalize=normalize, **SMALL_Q)(env, seed=0)).run(steps=30, out=tmp_path)
    with pytest.raises(ValueError, match="pickles") as refusal:
        berry_gym.load(tmp_path).load_agent(env)
    lines = "\n".join(line.strip() for line in str(refusal.value).splitlines()[1:])
    exec(lines, vars(vec_env) | {"DQN": DQN, "berry_gym": berry_gym, "env": env})
    assert capsys.readouterr().out.startswith("In BerrySmall, the policy")


def test_a_bare_class_is_refused_at_once(tmp_path):
    with pytest.raises(TypeError, match=r"sb3_agent\(DQN"):
        berry_gym.compare({"mine": DQN}, ["BerrySmall"], seeds=1, workers=1)
    with pytest.raises(TypeError, match=r"sb3_agent\(DQN"):
        berry_gym.exam({"mine": DQN}, ["recombination"], seeds=1, out=tmp_path, workers=1)


class StopAt(BaseCallback):
    def __init__(self, step):
        super().__init__()
        self.step, self.ends = step, 0

    def _on_step(self):
        return self.num_timesteps < self.step

    def _on_training_end(self):
        self.ends += 1


def test_sb3s_callbacks_run_in_each_run_afresh_and_hear_of_its_end():
    given = StopAt(40)
    assert trained(sb3_agent(PPO, callbacks=[given], **SMALL_PPO), 100).model.num_timesteps == 40
    assert given.n_calls == 0
    for budget in (32, 50):  # The second is in the middle of a rollout.
        made = StopAt(99)
        trained(sb3_agent(PPO, callbacks=lambda seed, made=made: [made], **SMALL_PPO), budget)
        assert (made.n_calls, made.ends) == (budget, 1)


def test_our_callbacks_among_them_end_once_where_the_budget_cuts_a_rollout():
    class Ends(list):
        def on_run_end(self, record):
            self.append(record.result.status)

    ends = Ends()
    trained(sb3_agent(PPO, callbacks=[sb3_callback([ends])], **SMALL_PPO), 50)
    assert ends == ["finished"]


def test_each_part_of_the_routine_is_in_the_fingerprint():
    parts = [
        *({"wrappers": [partial(TimeFeatureWrapper, max_steps=n)]} for n in (1, 2)),
        *({"callbacks": [StopAt(n)]} for n in (1, 2)),
        *({"normalize": value} for value in (False, True, {"norm_obs": False})),
        {"frame_stack": 2},
    ]
    prints = [fingerprint(sb3_agent(PPO, **part))["values"]["all"] for part in parts + deepcopy(parts)]
    assert len(set(prints)) == len(parts)


def test_a_maskable_algorithm_has_the_masks_of_its_env_or_of_its_wrappers():
    only_left = partial(ActionMasker, action_mask_fn=lambda env: np.arange(4) == 1)
    for make_env, inside in ((lambda: only_left(world()), []), (world, [only_left])):
        steps = Steps()
        agent = trained(sb3_agent(MaskablePPO, wrappers=inside, **SMALL_PPO), 32, make_env, [steps])
        assert {step.action for step in steps} == set(evaluate(agent, make_env(), 1).last.actions) == {1}


def test_images_are_stacked_transposed_and_stored_alike_in_both_ways_of_training():
    def small(env):
        space = gym.spaces.Box(0, 255, env.observation_space.low[::8, ::8].shape, np.uint8)
        return wrappers.TransformObservation(env, lambda seen: seen[::8, ::8], space)

    pixels = partial(world, observation="pixels")
    maker, steps = sb3_agent(DQN, wrappers=[small], frame_stack=2, normalize={"norm_obs": False}, **SMALL_Q), Steps()
    own, given = trained(maker, 24, pixels, [steps]), maker(pixels(), seed=0)
    for transition in steps:
        given.learn(transition)
    assert np.array_equal(own.model.replay_buffer.observations, given.model.replay_buffer.observations)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"wrappers": TimeFeatureWrapper}, "takes a list"),
        ({"wrappers": [wrappers.NormalizeObservation]}, "normalize=True"),
        ({"wrappers": [wrappers.MaxAndSkipObservation]}, "MaxAndSkipObservation changes actions or steps"),
        ({"wrappers": [lambda env: wrappers.TransformAction(env, lambda action: 3 - action, None)]}, "changes actions"),
        ({"wrappers": [lambda env: None]}, "returned None"),
        ({"normalize": {"norm_ob": False}}, "Did you mean 'norm_obs'"),
        ({"frame_stack": 0}, "frame_stack"),
        ({"callbacks": StopAt(1)}, "takes a list"),
        ({"callbacks": [Callback()]}, "sb3_callback"),
        ({"learning_starts": 50}, "no update in 30 steps"),
    ],
)
def test_a_mistake_is_named_before_the_first_step(arguments, message):
    env = world()
    with pytest.raises((TypeError, ValueError), match=message):
        Runner(env, sb3_agent(DQN, **SMALL_Q | arguments)(env, seed=0)).run(steps=30)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sb3_agent(PPO), r"PPO is on-policy.*ppo.*MetaLamps"),
        (lambda: sb3_agent(DQN, callbacks=[StopAt(1)]), "leave callbacks= out"),
        (lambda: sb3_agent(SAC), "only supports"),
        (lambda: PPO("MlpPolicy", world()), r"trained already.*MetaLamps"),
        (lambda: from_sb3(PPO("MlpPolicy", world())), r"trained already.*MetaLamps"),
    ],
)
def test_what_cannot_take_the_exam_is_refused_before_any_run(make, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        berry_gym.exam({"mine": make()}, ["rule-form"], out=tmp_path / "exam")
    assert not (tmp_path / "exam").exists()


def test_an_off_policy_class_takes_the_exam(tmp_path, no_report):
    maker = sb3_agent(QRDQN, **SMALL_Q | {"policy_kwargs": {"n_quantiles": 5}, "train_freq": 50})
    exam = berry_gym.exam([maker], ["recombination"], seeds=1, out=tmp_path, workers=1)
    assert exam.scores[["agent", "runs"]].to_numpy().tolist() == [["QRDQN", 1]]
