import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env

import berry_gym
from baselines import ChooseObject
from berry_gym import Runner, evaluate, make_agent
from berry_gym.cli import main

SMALL = "BerryGym/BerrySmall-v0"
STILL = {"red_rate": 0, "blue_rate": 0, "yellow_rate": 0}


class Picky:
    """Chooses red, or blue away from water, whichever is nearer."""

    def __init__(self, env, *, seed=0):
        self.legend = berry_gym.interface(env).legend

    def act(self, observation, body=0):
        for seen in self.legend.decode(observation).objects:
            if seen.kind == "red" or (seen.kind == "blue" and "near_water" not in seen.contexts):
                return self.legend.kinds.index(seen.kind)
        return len(self.legend.kinds)

    def learn(self, transition):
        pass


@pytest.mark.parametrize(
    ("choice", "rewards"), [("red", [0] * 7 + [1]), ("blue", [0, 0, -2] + [0] * 5), ("wander", [0] * 8)]
)
def test_it_walks_to_the_chosen_kind_and_uses_it_one_tick_a_step(make, choice, rewards):
    env = ChooseObject(make("BerrySmall", map="r . . . . > . b ~", **STILL))
    env.reset(seed=0)
    assert [env.step(env.choices.index(choice))[1] for _ in range(8)] == rewards
    assert env.unwrapped.view.tick == 8


@pytest.mark.filterwarnings("ignore:.*is different from the unwrapped version")
def test_it_is_a_gymnasium_env(make):
    check_env(ChooseObject(make("BerrySmall")), skip_render_check=True)


def test_the_right_choices_earn_what_q_does(make, train):
    env = make("BerrySmall")
    wrapped = ChooseObject(make("BerrySmall"))
    of_q = evaluate(train("q", env, 3000), env).mean_reward
    assert evaluate(Picky(wrapped), wrapped).mean_reward == pytest.approx(of_q, rel=0.1)


def test_it_enters_a_comparison_on_the_worlds_own_scale(make, tmp_path, monkeypatch, no_report):
    spec = gym.envs.registration.EnvSpec("Chosen-v0", lambda: ChooseObject(make("BerrySmall", ticks=40)))
    monkeypatch.setitem(gym.registry, spec.id, spec)
    card = berry_gym.compare([Picky], [spec.id], seeds=1, steps=40, episodes=3, out=tmp_path, workers=1)
    scores = card.scores.set_index("ability").score
    assert scores["context"] == 1
    assert card.scores.scripted_navigation.all()
    assert 0.6 < scores["foraging"] < 1.1


@pytest.mark.parametrize(
    "chosen",
    [
        lambda: ChooseObject(gym.make(SMALL)),
        lambda: ChooseObject(gym.make_vec(SMALL, 2)),
        lambda: ChooseObject(berry_gym.make_sb3_vec(SMALL, 2)),
        lambda: gym.make_vec(SMALL, 2, vectorization_mode="sync", wrappers=[ChooseObject]),
    ],
)
def test_its_run_replays(chosen, tmp_path, capsys):
    env = chosen()
    reward = Runner(env, Picky(env)).run(1, out=tmp_path).mean_reward
    assert main(["replay", str(tmp_path)]) == 0
    assert f"reward {reward:g} in 200 steps" in capsys.readouterr().out


def test_what_it_cannot_walk_or_a_learner_that_walks_itself_is_named(make):
    with pytest.raises(ValueError, match="needs a berry-gym world"):
        ChooseObject(make("BerrySmall", observation="blind"))
    env = ChooseObject(make("BerrySmall"))
    with pytest.raises(ValueError, match="ChooseObject changes them"):
        make_agent("q", env)
    env.reset(seed=0)
    with pytest.raises(ValueError, match="An action must be a whole number from 0 to 5"):
        env.step(6)
