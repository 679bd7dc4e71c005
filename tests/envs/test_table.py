"""Every env is read rightly or refused: the table of `wrappers.py` through the Runner, `evaluate` and `compare`.

The quick tests play every pair of a row, a holder and an observation, and `compare` a few rows. The slow ones do all.
"""

import copy
import subprocess
import sys
from contextlib import closing, contextmanager
from functools import cache, partial
from itertools import chain, combinations, product
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from gymnasium.envs.registration import EnvSpec
from minigrid.wrappers import FullyObsWrapper
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

import baselines
import berry_gym
from berry_gym import Change, Runner, evaluate, interface, make_agent
from berry_gym.run.result import episode_seed
from berry_gym.run.trackers.tracker import Tracker
from tests.envs.wrappers import HOLDERS, LEFT_OUT, TABLE, Row, exports, stacked

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SMALL, DWARF, EMPTY = "BerryGym/BerrySmall-v0", "BerryGym/DrunkDwarf-v0", "minigrid:MiniGrid-Empty-Random-5x5-v0"
WORLD = {"map": "rbr~\nr@rb\n.rb.", "ticks": 9, "hunger": 13, "warmup": 0}
"""Most steps reach a berry, and an agent that eats too few dies before the time limit."""
SEED, EPISODES, COPIES = 1000, 3, 2
EXPORTS = exports()
SEPARATE = ("sync", "async", "dummy", "subproc")
HOLDERS_OF = {
    "gym": ("one", *SEPARATE),
    "sb3gym": ("one", *SEPARATE),
    "minigrid": ("one", *SEPARATE),
    "vector": ("batch", "sync", "async"),
    "sb3": ("sb3batch", "dummy", "subproc"),
    "zoo": ("zoo",),
}


def bare(sort="objects", **more):
    if sort == "minigrid":
        return gym.make(EMPTY, max_steps=9, **more)
    return gym.make(SMALL, observation=sort, **WORLD | more)


def class_of(name):
    key = name.split()[0]
    return getattr(EXPORTS[key], key.partition(".")[2])


def one_env(name, sort):
    """One env under the row's wrapper; for a vector wrapper, one of the copies that it wraps."""
    row = TABLE[name]
    env = row.inside(bare(sort, render_mode="rgb_array"))
    return env if name.startswith(("vector.", "sb3.")) else class_of(name)(env, *row.arguments)


def hold(holder, make_env, sort="objects"):
    makers = [make_env] * COPIES
    return {
        "one": make_env,
        "sync": lambda: gym.vector.SyncVectorEnv(makers),
        "async": lambda: gym.vector.AsyncVectorEnv(makers, shared_memory=sort != "text"),
        "dummy": lambda: DummyVecEnv(makers),
        "subproc": lambda: SubprocVecEnv(makers, "fork"),
        "batch": lambda: gym.make_vec(SMALL, COPIES, observation=sort, **WORLD),
        "sb3batch": lambda: berry_gym.make_sb3_vec(SMALL, COPIES, observation=sort, **WORLD),
    }[holder]()


def population(name, sort):
    make = berry_gym.parallel_env if "Parallel" in name else berry_gym.aec_env
    all_survive = {"hunger": 0} if name == "zoo.FrameSkipV1" else {}
    return make(SMALL, 2, observation=sort, **WORLD | all_survive)


def build(name, holder, sort):
    if holder == "zoo":
        return class_of(name)(population(name, sort), *TABLE[name].arguments)
    env = hold(holder, partial(one_env, name, sort), sort)
    return class_of(name)(env, *TABLE[name].arguments) if name.startswith(("vector.", "sb3.")) else env


def flat(observation):
    if isinstance(observation, dict):
        return np.concatenate([flat(observation[key]) for key in sorted(observation)])
    return np.array([*observation.encode()] if isinstance(observation, str) else observation, float).ravel()


def action_at(step, body=0):
    return (0, 3, 1, 0, 3, 2, 0, 3)[(step + body) % 8]


class Scripted:
    """Plays the same actions in each episode, and keeps what it is given."""

    made_for = None

    def __init__(self, env=None, *, seed=0):
        self.is_population = hasattr(env, "possible_agents")
        self.episodes = []
        self._bodies = {}

    def act(self, observation, body=0):
        return action_at(len(self._bodies.get(body, ())), body * self.is_population)

    def learn(self, transition):
        self._bodies.setdefault(transition.body, []).append(transition)

    def end_episode(self):
        self.episodes += [self._bodies[body] for body in sorted(self._bodies)]
        self._bodies = {}

    @contextmanager
    def frozen(self):
        yield


class ReadsMiniGrid(Scripted):
    """Takes its interface as NARS does."""

    def __init__(self, env, *, seed=0):
        super().__init__()
        self.made_for = interface(env, decodes=True, decodes_minigrid=True)


def by_hand(env, seed):
    """Each body's steps in the library's own loop, as (observation, reward, next observation, terminated)."""
    if isinstance(env, gym.Env):
        steps, seen, is_over = [], flat(env.reset(seed=seed)[0]), False
        while not is_over:
            following, reward, terminated, truncated, _ = env.step(action_at(len(steps)))
            steps.append((seen, reward, seen := flat(following), terminated))
            is_over = terminated or truncated
        return [steps]
    bodies = {name: [] for name in env.possible_agents}
    numbers = {name: body for body, name in enumerate(bodies)}
    if hasattr(env, "agent_iter"):
        env.reset(seed=seed)
        before = {}
        for name in env.agent_iter():
            seen, reward, terminated, truncated, _ = env.last()
            if name in before:
                bodies[name].append((before.pop(name), reward, flat(seen), terminated))
            if not (terminated or truncated):
                before[name] = flat(seen)
            env.step(action_at(len(bodies[name]), numbers[name]) if name in before else None)
    else:
        seen = env.reset(seed=seed)[0]
        while env.agents:
            actions = {name: action_at(len(bodies[name]), numbers[name]) for name in env.agents}
            following, rewards, terminated, *_ = env.step(actions)
            for name in actions:
                bodies[name].append((flat(seen[name]), rewards[name], flat(following[name]), terminated[name]))
            seen = following
    return list(bodies.values())


@cache
def implied(name, sort, held_out):
    """What the row implies. A normaliser that has learned nothing, and is frozen, changes nothing."""
    row = TABLE[name]
    if name.startswith("zoo."):
        env = build(name, "zoo", sort)
    elif "Normalize" in name:
        env = bare(sort)
    else:
        env = row.like(one_env(name, sort))
    seeds = [episode_seed(SEED, episode, held_out=held_out) for episode in range(EPISODES)]
    return [body for seed in seeds for body in by_hand(env, seed)]


def mean_reward(bodies):
    return np.mean([sum(step[1] for step in steps) for steps in bodies])


def is_close(observation, expected):
    return np.array_equal(given := flat(observation), expected) or np.allclose(given, expected, atol=1e-3)


def assert_played(agent, result, expected, is_exact):
    assert [[step.terminated for step in steps] for steps in agent.episodes] == [
        [step[3] for step in steps] for steps in expected
    ]
    if is_exact:
        assert result.mean_reward == pytest.approx(mean_reward(expected), abs=1e-4)
        for step, (seen, reward, following, _) in zip(chain(*agent.episodes), chain(*expected), strict=True):
            assert abs(step.reward - reward) < 1e-4
            assert is_close(step.observation, seen)
            assert is_close(step.next_observation, following)


def table_of(result):
    return [(row.seed, round(row.reward, 4), row.steps) for row in result.rows]


def both_ways(agent, env):
    return table_of(Runner(env, agent).run(EPISODES, seed=SEED)), table_of(evaluate(agent, env, EPISODES, seed=SEED))


def decoder_of(sort):
    return ReadsMiniGrid if sort == "minigrid" else "greedy:fair=true"


@cache
def decoded_bare(sort, is_population):
    env = population("Parallel", sort) if is_population else bare(sort)
    return both_ways(make_agent(decoder_of(sort), env), env)


def wrapper_name(name):
    return name.split()[0].partition(".")[2].replace("V3", "")


def can_hold(name, holder, sort):
    """Whether the libraries themselves can make this case."""
    row = TABLE[name]
    if holder in ("batch", "sb3batch") and row.inside is not Row().inside:
        return False  # A batch has no separate envs to wrap.
    if holder in ("dummy", "subproc", "sb3batch") and sort == "text":
        return False
    has_a_mission = sort == "minigrid" and wrapper_name(name) not in ("FlatObsWrapper", "ImgObsWrapper")
    return holder in ("one", "sync") or not has_a_mission  # Only these can hold MiniGrid's `MissionSpace`.


def cases(holders_of, choose_quick):
    possible = [
        (name, holder, sort)
        for name, row in TABLE.items()
        for holder, sort in product(holders_of(name.partition(".")[0]), row.sorts)
        if can_hold(name, holder, sort)
    ]
    quick = set(choose_quick(possible))
    return [pytest.param(*case, marks=() if case in quick else pytest.mark.slow) for case in possible]


def pairwise(possible):
    """Few cases, among which each two parts of any case come together. Those with two new pairs go first."""
    seen = set()
    for least in (2, 1):
        for case in possible:
            if len(new := set(combinations(case, 2)) - seen) >= least:
                seen |= new
                yield case


def some_rows(possible):
    return [case for case in possible if case[0] in list(TABLE)[4::25] and case[2] == "objects"]


def test_the_table_has_every_public_class_of_the_libraries():
    left_out = [name for names in LEFT_OUT.values() for name in names]
    assert sorted([*{name.split()[0] for name in TABLE}, *HOLDERS, *left_out]) == sorted(EXPORTS)


def test_the_script_earns_rewards_and_meets_both_endings():
    episodes = implied("gym.Autoreset", "objects", True) + implied("gym.Autoreset", "objects", False)
    assert {steps[-1][3] for steps in episodes} == {True, False}
    assert len({mean_reward([steps]) for steps in episodes}) > 2


@pytest.mark.parametrize(("name", "holder", "sort"), cases(HOLDERS_OF.get, pairwise))
def test_the_runner_and_evaluate_give_what_the_wrapper_implies(name, holder, sort):
    row = TABLE[name]
    with closing(build(name, holder, sort)) as env:
        refusal = row.refusal
        space = getattr(env, "single_observation_space", env.observation_space)
        if holder not in ("one", "zoo") and isinstance(space, gym.spaces.Dict):
            refusal = "must be one array"
        for held_out in (True, False):
            agent = Scripted(env)
            play = partial(evaluate, agent, env) if held_out else lambda *a, **k: Runner(env, agent).run(*a, **k)  # noqa: B023
            if refusal:
                with pytest.raises(TypeError, match=refusal) as error:
                    play(EPISODES, seed=SEED)
                assert wrapper_name(name) in str(error.value)
            else:
                is_exact = not row.learns or (held_out and "Normalize" in name)
                assert_played(agent, play(EPISODES, seed=SEED), implied(name, sort, held_out), is_exact)
        if refusal or sort not in ("objects", "grid", "minigrid"):
            return

        # An agent that decodes: one that is made for this env, and one that was made for the bare env.
        for made_for in (env, bare(sort)):
            play = lambda: both_ways(make_agent(decoder_of(sort), made_for), env)  # noqa: B023, E731
            hidden_actions = holder == "subproc" and issubclass(class_of(name), gym.ActionWrapper)
            if row.effect == "meaning" or hidden_actions:
                with pytest.raises(ValueError, match=r"changes them|same wrappers") as error:
                    play()
                assert wrapper_name(name) in str(error.value)
            elif row.effect == "none":
                assert play() == decoded_bare(sort, holder == "zoo")
            else:
                assert all(len(table) == EPISODES for table in play())


@pytest.mark.parametrize(
    ("name", "holder", "sort"),
    cases(lambda family: HOLDERS_OF[family][:1], some_rows),
)
def test_compare_gives_what_the_wrapper_implies(name, holder, sort, tmp_path, monkeypatch, no_report):
    row = TABLE[name]
    compare = partial(berry_gym.compare, seeds=[SEED], steps=12, episodes=EPISODES, out=tmp_path, workers=1)
    if holder != "one":
        with closing(build(name, holder, sort)) as env, pytest.raises(TypeError, match=r"one env|for one body"):
            compare([Scripted], [env])
        return
    monkeypatch.setitem(gym.registry, "Wrapped-v0", EnvSpec("Wrapped-v0", lambda **_: one_env(name, sort)))
    if row.refusal:
        with pytest.raises(TypeError, match=f"{row.refusal}.*{wrapper_name(name)}"):
            compare([Scripted], ["Wrapped-v0"])
        return
    decoders = {"objects": {"decoder": "q"}, "minigrid": {"decoder": ReadsMiniGrid}}.get(sort, {})
    card = compare({"scripted": Scripted, **decoders}, ["Wrapped-v0"])
    rewards = card.results.set_index("agent").reward.dropna()
    if not row.learns:
        assert rewards["scripted"] == pytest.approx(mean_reward(implied(name, sort, True)))
    is_refused = bool(decoders) and row.effect == "meaning"
    assert card.failures.agent.tolist() == ["decoder"] * is_refused
    assert ("decoder" in rewards) == (bool(decoders) and not is_refused)
    assert not is_refused or wrapper_name(name) in card.failures.error.iloc[0]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("vectors", [None, "sync"])
def test_callbacks_get_the_same_from_a_list_of_infos(mode, vectors):
    def heard(env):
        steps = []
        Runner(env, Scripted()).run(4, callbacks=[SimpleNamespace(on_step=steps.append)])
        return sorted((s.episode, s.info["events"], s.transition.next_observation.tolist()) for s in steps)

    arguments = {"vector_kwargs": {"autoreset_mode": mode}} if vectors else {"autoreset_mode": mode}
    envs = gym.make_vec(SMALL, COPIES, vectors, **WORLD, **arguments)
    assert heard(gym.wrappers.vector.DictInfoToList(envs)) == heard(hold("sb3batch", bare)) == heard(bare())


class Blinks(gym.Wrapper):
    """No observation wrapper by its class, and it changes only some observations."""

    def step(self, action):
        seen, *rest = self.env.step(action)
        return seen * (self.unwrapped.view.tick != 3), *rest


class Heals(gym.Wrapper):
    def step(self, action):
        step = self.env.step(action)
        if self.unwrapped.view.tick == 3:
            self.unwrapped.intervene(Change(variables={"health": 99}))
        return step


@pytest.mark.parametrize("holder", ["one", "async", "subproc"])
def test_a_users_wrapper_is_refused_if_it_changes_an_observation_and_not_if_it_intervenes(holder):
    with closing(hold(holder, lambda: Blinks(bare()))) as env, pytest.raises(ValueError, match="Blinks changes them"):
        evaluate(make_agent("q", env), env, 1)
    with closing(hold(holder, lambda: Heals(bare()))) as env:
        assert evaluate(make_agent("q", env), env, 2).steps > 6


def test_what_decodes_nothing_that_was_changed_is_accepted():
    blind = gym.wrappers.NormalizeObservation(bare("blind"))
    assert make_agent("q", blind).settings["over"] == "moves"
    there_and_back = gym.wrappers.FlattenObservation(one_env("gym.ReshapeObservation", "objects"))
    assert both_ways(make_agent(decoder_of("objects"), there_and_back), there_and_back) == decoded_bare(
        "objects", False
    )
    timed = gym.wrappers.TimeAwareObservation(bare())
    assert evaluate(ReadsMiniGrid(timed), timed, 1).steps > 0
    agent, precise = make_agent("q:over=moves", bare()), gym.wrappers.DtypeObservation(bare(), np.float64)
    assert evaluate(agent, precise, 1).last == evaluate(agent, bare(), 1).last


def test_the_oracle_is_refused_other_actions_than_the_worlds():
    env = one_env("gym.TransformAction", "objects")
    with pytest.raises(ValueError, match="TransformAction changes them"):
        Runner(env, make_agent("oracle", env))


def test_agents_that_skip_frames_in_turns_are_refused_once_they_end_apart():
    env = class_of("zoo.FrameSkipV1")(berry_gym.aec_env(SMALL, 2, **WORLD), 2)
    with pytest.raises(TypeError, match="FrameSkipV1 needs agents that take turns"):
        Runner(env, Scripted(env)).run(EPISODES, seed=SEED)


def test_nars_is_refused_minigrids_whole_map():
    with pytest.raises(ValueError, match="FullyObsWrapper changes them"):
        make_agent("nars", FullyObsWrapper(bare("minigrid")))


@pytest.mark.slow
def test_nars_that_was_made_for_bare_minigrid_plays_only_its_own_view(shared_ona):
    with closing(make_agent("nars", bare("minigrid"))) as agent:
        with pytest.raises(ValueError, match="FullyObsWrapper changes them"):
            evaluate(agent, FullyObsWrapper(bare("minigrid")))
        assert evaluate(agent, build("minigrid.ViewSizeWrapper", "one", "minigrid"), 1).steps > 0


def test_normalisers_that_cannot_be_stopped_are_refused_in_scoring():
    def make_env():
        return gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(bare()))

    with closing(hold("async", make_env)) as envs, pytest.raises(ValueError, match="NormalizeReward, NormalizeObs"):
        evaluate(Scripted(), envs)


def test_texts_in_shared_memory_are_refused():
    envs = gym.make_vec(SMALL, 1, "async", observation="text")
    with closing(envs), pytest.raises(TypeError, match="AsyncVectorEnv loses texts"):
        evaluate(Scripted(), envs)


def test_workers_without_shared_memory_play_the_seeds_of_each_round():
    with closing(gym.vector.AsyncVectorEnv([bare] * COPIES, shared_memory=False)) as envs:
        assert table_of(evaluate(Scripted(), envs, 8)) == table_of(evaluate(Scripted(), bare(), 8))


@pytest.mark.slow
def test_a_foreign_env_in_sb3s_workers_keeps_its_limit():
    with closing(hold("subproc", partial(gym.make, "MountainCar-v0", max_episode_steps=1100))) as envs:
        assert evaluate(make_agent("random", envs), envs, 1).steps == 1100


def tiny():
    """SB3 writes into `policy_kwargs`, so each model needs its own."""
    return {"policy_kwargs": {"net_arch": [4]}, "seed": 0}


def ppo(env, policy="MlpPolicy"):
    return sb3.PPO(policy, env, n_epochs=1, n_steps=8, batch_size=8, **tiny())


def test_the_manuals_recipe_for_vec_normalize(tmp_path):
    venv = make_vec_env(bare, COPIES)
    model = ppo(VecNormalize(venv)).learn(16)
    model.save(tmp_path / "model")
    model.get_env().save(tmp_path / "stats.pkl")
    loaded = sb3.PPO.load(tmp_path / "model", env=VecNormalize.load(tmp_path / "stats.pkl", venv))
    agent, observations = baselines.from_sb3(loaded), [bare().reset(seed=seed)[0] for seed in range(9)]
    expected = model.predict(model.get_env().normalize_obs(np.array(observations)), deterministic=True)[0]
    assert list(map(agent.act, observations)) == expected.tolist()
    assert table_of(evaluate(agent, loaded.get_env().venv, 3)) == table_of(evaluate(agent, bare(), 3))
    assert table_of(evaluate(agent, loaded.get_env(), 3)) == table_of(evaluate(agent, bare(), 3))
    with pytest.raises(ValueError, match="VecNormalize would do so a second time"):
        berry_gym.Runner(loaded.get_env(), agent)


@pytest.mark.parametrize("holder", ["dummy", "subproc", "sb3batch"])
@pytest.mark.parametrize("frames", [1, 3])
def test_a_model_plays_its_own_vec_env_as_one_env_and_is_refused_by_another_world(holder, frames):
    wrap = stacked if frames > 1 else gym.Wrapper
    with closing(hold(holder, bare)) as venv:
        model = ppo(VecFrameStack(venv, frames) if frames > 1 else venv)
        agent = baselines.from_sb3(model)
        played = evaluate(agent, model.get_env(), 3)
    alone = evaluate(agent, wrap(bare()), 3)
    assert (table_of(played), played.last.actions) == (table_of(alone), alone.last.actions)
    with pytest.raises(ValueError, match="made for other observations"):
        evaluate(agent, wrap(gym.make(DWARF)))


@pytest.mark.slow
def test_a_model_of_pixels_plays_them_turned_or_not():
    model = ppo(bare("pixels"), "CnnPolicy")
    agent = baselines.from_sb3(model)
    assert evaluate(agent, model.get_env(), 1).last == evaluate(agent, bare("pixels"), 1).last


@pytest.mark.parametrize("make_model", [ppo, partial(sb3.DQN, "MlpPolicy", buffer_size=9)], ids=["PPO", "DQN"])
def test_a_model_that_samples_has_one_score_and_moves_no_generator(make_model):
    model = make_model(bare())
    model.exploration_rate = 0.5
    agent, state = baselines.from_sb3(model, deterministic=False), torch.get_rng_state()
    first, second = (evaluate(agent, bare(), 2).last.actions for _ in range(2))
    assert first == second and len(set(first)) > 1
    assert torch.equal(state, torch.get_rng_state())


class Series(Tracker):
    KEY = "series"

    def __init__(self):
        super().__init__()
        self.points = {}

    def _log(self, figures, step):
        for name, value in figures.items():
            self.points.setdefault(name, []).append(value)

    _open = _attach = _close = lambda *_: None


ALGORITHMS = {name: getattr(library, name) for library in (sb3, sb3_contrib) for name in library.__all__}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in ("PPO", "ARS") else pytest.mark.slow)
        for name, each in ALGORITHMS.items()
        if hasattr(each, "learn")
    ],
)
def test_sb3_callback_sees_what_sb3s_monitor_does_in_every_algorithm(name):
    algorithm, series = ALGORITHMS[name], Series()
    env = one_env("sb3gym.ActionMasker", "objects")
    if name in ("DDPG", "SAC", "TD3", "TQC", "CrossQ"):
        env = gym.make("Pendulum-v1", max_episode_steps=9)
    settings = {"buffer_size": 99} if hasattr(algorithm, "save_replay_buffer") else {"n_steps": 16}
    if name == "ARS":
        with pytest.raises(TypeError, match="ARS shows its callbacks no steps"):
            algorithm("MlpPolicy", env).learn(32, callback=baselines.sb3_callback([series]))
        return
    model = algorithm("MlpLstmPolicy" if name == "RecurrentPPO" else "MlpPolicy", env, **tiny(), **settings)
    callback = baselines.sb3_callback([series])
    model.learn(16, callback=callback).learn(16, callback=callback, reset_num_timesteps=False)
    rewards = [episode["r"] for episode in model.ep_info_buffer]
    assert series.points["train/episode_steps"] == [episode["l"] for episode in model.ep_info_buffer]
    assert series.points["train/total_reward"] == pytest.approx(np.cumsum(rewards), abs=1e-3)
    assert len(rewards) >= 3


@pytest.mark.parametrize("how", ["load", "set_env"])
def test_an_episode_that_a_reset_broke_off_is_not_joined_to_the_next(how, tmp_path):
    make_env, series = partial(gym.make, SMALL, ticks=10), Series()
    callback = baselines.sb3_callback([series])
    model = sb3.DQN("MlpPolicy", make_env(), buffer_size=99, **tiny()).learn(16, callback=callback)
    if how == "load":
        model.save(tmp_path / "model")
        model = sb3.DQN.load(tmp_path / "model", env=make_env())
    else:
        model.set_env(make_env())
    model.learn(24, callback=callback, reset_num_timesteps=False)
    assert series.points["train/episode_steps"] == [10, 10, 10]


@pytest.mark.parametrize(("answer", "steps"), [(False, 1), (np.False_, 1), (True, 5), (None, 5), (0.0, 5)])
def test_a_callback_that_returns_false_ends_the_run(answer, steps):
    callback = SimpleNamespace(on_step=lambda record: answer)
    assert Runner(bare(), Scripted()).run(steps=5, callbacks=[callback]).steps == steps


def test_sb3s_batch_draws_text_and_gives_each_copys_view():
    envs = berry_gym.make_sb3_vec(SMALL, 3, seed=0, render_mode="ansi")
    envs.reset()
    singles = [gym.make(SMALL, render_mode="ansi") for _ in range(3)]
    for seed, env in enumerate(singles):
        env.reset(seed=seed)
    assert envs.render() == "\n\n".join(env.render() for env in singles)
    assert envs.env_method("render", indices=2) == [singles[2].render()]
    assert [view.objects() for view in envs.get_attr("view")] == [env.view.objects() for env in singles]
    assert envs.get_attr("action_space", 1) == [singles[1].action_space]


@pytest.mark.parametrize("seed", [7, [7, 3]])
def test_the_batchs_reset_seeds_np_random_and_gives_an_info(seed):
    envs = gym.make_vec(SMALL, 2)
    assert "events" in envs.reset(seed=seed)[1]
    assert (envs.np_random_seed, envs.np_random.random()) == (7, np.random.default_rng(7).random())


def test_a_trained_ppo_can_be_copied():
    agent = make_agent("ppo:n_steps=8,n_epochs=1", env := bare())
    Runner(env, agent).run(steps=16)
    assert evaluate(copy.deepcopy(agent), env, 1).last == evaluate(agent, env, 1).last


@pytest.mark.parametrize("budget", [{"steps": 61}, {"episodes": 7}], ids=str)
def test_why_counts_the_steps_of_a_batch_as_on_step_does(budget, tmp_path):
    levels, steps = [gym.make_vec(SMALL, copies, **WORLD) for copies in (4, 3)], []
    runner = Runner(levels, make_agent("q", levels[0]))
    runner.run(**budget, out=tmp_path, decisions=True, callbacks=[SimpleNamespace(on_step=steps.append)])
    stored = berry_gym.load(tmp_path)
    assert stored.episodes.steps.nunique() > 1
    for number, step in enumerate(steps):
        why, tick = stored.why(step.total_steps), sum(other.episode == step.episode for other in steps[: number + 1])
        assert (why["Episode"], why["Step in the episode"]) == (step.episode, tick)


@pytest.mark.slow
def test_a_population_of_a_shipped_world_does_not_load_pillow():
    code = f"import sys, berry_gym; berry_gym.parallel_env({SMALL!r}).reset(); sys.exit('PIL' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
