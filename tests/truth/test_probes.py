import pytest

import berry_gym
from baselines import OracleAgent
from berry_gym.envs.catalogue import make_world


def eater(legend, likes):
    """Walks to the only berry and eats it, if it likes what it sees."""

    def policy(observation):
        berry = next(seen for seen in legend.decode(observation).objects if seen.kind in legend.things)
        if not likes(berry):
            return 1
        return 3 if not berry.distance else 0 if berry.forward > 0 else 1 if berry.sideways < 0 else 2

    return policy


@pytest.mark.parametrize(
    ("world", "likes", "score"),
    [
        ("BerrySmall", lambda berry: True, 0.5),
        ("BerrySmall", lambda berry: False, 0.5),
        ("BerrySmall", lambda berry: "near_water" not in berry.contexts, 1),
        ("Berry", lambda berry: "near_water" in berry.contexts, 0),
        ("CrystalSmall", lambda berry: "near_water" not in berry.contexts, 5 / 6),
        ("CrystalSmall", lambda berry: berry.contexts - {"near_rock"} != {"near_water"}, 1),
        ("Confounded", lambda berry: "spotted" not in berry.contexts, 0.5),
    ],
)
def test_scripted_eaters_get_their_due(world, likes, score):
    env = make_world(world)
    assert env.truth.probe(eater(env.legend, likes)).score == pytest.approx(score)


def test_a_probe_prints_its_score_on_both_scales():
    env = make_world("BerrySmall")
    probed = env.truth.probe(eater(env.legend, lambda berry: "near_water" not in berry.contexts))
    assert (probed.balanced_accuracy, probed.informedness) == (1, 1)
    assert str(probed).splitlines() == [
        "balanced accuracy 1.00 (0.86 to 1.00), where 0.5 is chance",
        "informedness 1.00 (0.72 to 1.00), where 0 is chance",
        "48 scored situations, not frozen",
    ]
    assert str(probed.where("kind == 'red'")) == "None of these situations is scored."


def test_a_seed_draws_the_situations_and_n_counts_them():
    env = make_world("BerrySmall")
    policy = eater(env.legend, lambda berry: "near_rock" not in berry.contexts)
    first, again, other = (env.truth.probe(policy, n=10, seed=seed).table for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)
    assert first.scored.sum() == 20
    for bad in ({"n": 0}, {"seed": -1}, {"n": 2.5}):
        with pytest.raises(ValueError, match="must be"):
            env.truth.probe(policy, **bad)


@pytest.mark.parametrize("seed", [None, 1])
def test_counting_the_situations_tells_nothing_of_their_answers(seed):
    env = make_world("BerrySmall")
    asked = []
    policy = eater(env.legend, lambda berry: answers[len(asked)])
    answers = env.truth.probe(lambda observation: 1, seed=seed).table.worth.tolist()
    assert env.truth.probe(policy, between=lambda: asked.append(1), seed=seed).score < 0.7


@pytest.mark.slow
def test_a_probes_interval_covers_the_score_over_all_situations():
    env = make_world("BerrySmall")
    policy = eater(env.legend, lambda berry: not berry.contexts)  # Right where no rock is near, and else at chance.
    found = [env.truth.probe(policy, seed=seed).interval for seed in range(100)]
    assert sum(each.low <= 0.75 <= each.high for each in found) >= 92


def test_contexts_are_covered_equally_and_idle_marks_tell_nothing():
    env = make_world("Confounded", marks=2)
    probed = env.truth.probe(eater(env.legend, lambda berry: "spotted" not in berry.contexts))
    blue = probed.table.query("kind == 'blue'").groupby(["near_water", "spotted"])
    assert blue.size().tolist() == [24] * 4
    assert blue["mark1"].mean().nunique() == 1
    assert 0.2 < blue["mark1"].mean().iloc[0] < 0.8
    assert probed.where("spotted != near_water").score == 0


@pytest.mark.parametrize("world", ["CrystalSmall", "OrangeBoostSmall", "DrunkDwarf", "Mystery", "SlowPoison"])
def test_the_oracle_scores_one_and_the_env_is_left_as_it_was(world):
    env = make_world(world, movement="compass")
    env.reset(seed=0)
    before, oracle = (env.world, env.view.objects(), env.view.bodies()), OracleAgent(env)
    assert env.truth.probe(oracle.act, oracle.end_episode).score == 1
    assert (env.world, env.view.objects(), env.view.bodies()) == before


def test_a_population_is_probed_through_one_body_and_a_failing_policy_harms_nothing():
    env = berry_gym.parallel_env("Berry", agents=4)
    env.reset(seed=0)
    assert env.truth.probe(eater(env.legend, lambda berry: True), tick=999).table.query("kind == 'blue'")["worth"].all()
    with pytest.raises(ZeroDivisionError):
        env.truth.probe(lambda observation: 1 / 0)
    assert len(env.step(dict.fromkeys(env.agents, 0))[0]) == 4
