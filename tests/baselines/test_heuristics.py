import gymnasium as gym
import pytest

from berry_gym import evaluate, make_agent

STILL = {"red_rate": 0, "blue_rate": 0, "yellow_rate": 0}
POCKET = """
    . . . . . . .
    . . . R R . .
    . . . > R r .
    . . . R R . .
    . . . . . . .
"""


def rewards_of(agent, env, steps):
    observation, rewards = env.reset(seed=0)[0], []
    for _ in range(steps):
        observation, reward, *_ = env.step(agent.act(observation))
        rewards.append(reward)
    return rewards


@pytest.mark.parametrize("name", ["greedy", "greedy:fair=true"])
def test_it_eats_the_closest_berry_first_even_if_poisonous(make, name):
    env = make("BerrySmall", map="r . . . > . b ~", movement="compass", **STILL)
    assert rewards_of(make_agent(name, env), env, 10) == [0, 0, -2, 0, 0, 0, 0, 0, 0, 1]


def test_the_privileged_one_takes_a_shortest_way_round_rocks(make):
    env = make("BerrySmall", map=POCKET, movement="compass", **STILL)
    assert rewards_of(make_agent("greedy", env), env, 9).index(1) == 8


@pytest.mark.parametrize(
    ("observation", "movement"), [("objects", "turn"), ("objects", "compass"), ("grid", "turn"), ("polar", "compass")]
)
def test_the_fair_one_finds_its_way_out_of_a_pocket(make, observation, movement):
    env = make("BerrySmall", map=POCKET, observation=observation, movement=movement, berry_lasts=200, **STILL)
    assert sum(rewards_of(make_agent("greedy:fair=true", env), env, 40)) == 1


def test_only_the_privileged_one_heads_for_a_berry_out_of_view(make):
    env = make("BerrySmall", map="r . . . . . . . . . > . . . . . . . . .", movement="compass", **STILL)
    privileged, fair = make_agent("greedy", env), make_agent("greedy:fair=true", env)
    assert (privileged.privileged, fair.privileged) == (True, False)
    assert rewards_of(privileged, env, 11)[-1] == 1
    mirrored = make("BerrySmall", map=". . . . . . . . . . > . . . . . . . . r", movement="compass", **STILL)
    first = [make_agent("greedy:fair=true", env).act(each.reset(seed=0)[0]) for each in (env, mirrored)]
    assert first[0] == first[1]


@pytest.mark.parametrize("name", ["greedy", "greedy:fair=true"])
def test_its_seed_changes_nothing(make, actions_of, name):
    env = make("Berry")
    assert actions_of(make_agent(name, env, seed=1), env) == actions_of(make_agent(name, env, seed=2), env)


@pytest.mark.parametrize("fair", [False, True])
def test_the_explorer_makes_a_tenth_of_its_moves_at_random_unless_frozen(make, fair):
    env = make("BerrySmall", map="> . r", movement="compass", **STILL)
    observation, agent = env.reset(seed=0)[0], make_agent("greedy-explore", env, fair=fair)

    def is_random_move():
        agent.end_episode()
        return agent.act(observation) != 1

    assert sum(is_random_move() for _ in range(4000)) / 4000 == pytest.approx(0.1 * 3 / 4, abs=0.015)
    with agent.frozen():
        assert not any(is_random_move() for _ in range(200))


def test_a_stored_explorer_plays_on_as_it_would_have(make, actions_of, tmp_path):
    env = make("BerrySmall")
    agent = make_agent("greedy-explore", env, seed=3, epsilon=0.3)
    agent.save(tmp_path)
    assert actions_of(type(agent).load(tmp_path, env), env) == actions_of(agent, env)


def test_eating_everything_earns_little_where_some_is_poison(make):
    poisoned, safe = make("BerrySmall"), make("BerrySmall", harm=10)
    low, high = (evaluate(make_agent("greedy", env), env, 5).mean_reward for env in (poisoned, safe))
    assert low < 15 < 30 < high


def test_what_it_cannot_play_is_refused(make):
    with pytest.raises(TypeError, match="berry-gym's worlds only"):
        make_agent("greedy", gym.make("CartPole-v1"))
    with pytest.raises(ValueError, match="cannot steer by the 'blind'"):
        make_agent("greedy:fair=true", make("BerrySmall", observation="blind"))
    with pytest.raises(ValueError, match="numbered from 0 to 0"):
        env = make("BerrySmall")
        make_agent("greedy", env).act(env.reset(seed=0)[0], body=1)
