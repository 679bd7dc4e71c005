"""Each draw's tables agree with its world in the rule language, and the splits share nothing."""

from itertools import permutations

import numpy as np
import pytest

from berry_gym import Change
from berry_gym.envs.batch import BerryBatch
from berry_gym.language.network import BayesianNetwork
from berry_gym.meta.families import blickets, lamps
from berry_gym.worlds import check_world

FAMILIES = {f"lamps-{size}": lamps(size) for size in (2, 3, 4)}
FAMILIES |= {f"blickets-{size}": blickets(size) for size in (2, 3, 4, 5)}
every_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
largest = pytest.mark.parametrize("family", [lamps(4), blickets(5)], ids=["lamps", "blickets"])


def set_by(family, action):
    return frozenset(np.array(family.inputs)[family.action_features[action] > 0].tolist())


def exact_table(family, draw):
    network = BayesianNetwork(family.world_of(draw))
    table = np.zeros(family.probabilities.shape[1:])
    for action in range(len(table)):
        for facts, chance in network.distribution(None, set_by(family, action), 0, family.outputs).items():
            table[action, sum(2**bit for bit, wire in enumerate(family.outputs) if wire in facts)] += chance
    return table


@every_family
def test_every_draws_table_is_the_exact_distribution_of_its_world(family):
    for draw, table in zip(family.draws, family.probabilities, strict=True):
        assert np.allclose(exact_table(family, draw), table), draw


@largest
def test_the_kernel_plays_a_draws_world_as_its_table_says(family):
    rng = np.random.default_rng(0)
    for number in rng.choice(len(family.draws), 6):
        world = family.world_of(family.draws[number])
        check_world(world)
        batch = BerryBatch(200, world, threads=1)
        batch.reset(seed=0)
        action = rng.integers(len(family.action_features))
        batch.intervene(Change(variables=dict.fromkeys(set_by(family, action), 1)))
        columns = [batch.legend.columns[wire] for wire in family.outputs]
        is_on = np.concatenate([batch.step(np.ones(200, int))[0][:, columns] for _ in range(20)]).astype(int)
        outcomes = is_on @ 2 ** np.arange(len(columns))
        shares = np.bincount(outcomes, minlength=2 ** len(columns)) / len(outcomes)
        assert shares == pytest.approx(family.probabilities[number, action], abs=0.03)


def test_a_lamps_answer_is_yes_if_forcing_it_changes_the_other():
    family = lamps(4)
    lit = family.probabilities @ (family.outcome_features > 0)  # [draw, action, lamp]
    for question, (cause, effect) in enumerate(permutations(range(4), 2)):
        assert np.flatnonzero(family.question_features[question]).tolist() == [cause, 4 + effect]
        assert np.array_equal(family.answers[:, question], lit[:, 1 + cause, effect] > lit[:, 0, effect])


def test_a_block_is_a_blicket_if_it_ever_changes_the_glow():
    family = blickets(5)
    glows = family.probabilities[..., 1]
    for block in range(5):
        assert np.array_equal(family.answers[:, block], (glows != glows[:, np.arange(32) ^ 2**block]).any(axis=1))


@every_family
def test_no_two_draws_behave_alike(family):
    assert len({table.round(9).tobytes() for table in family.probabilities}) == len(family.draws)


@pytest.mark.parametrize(("family", "sizes"), [(lamps(4), [105, 19, 108]), (blickets(5), [28, 7, 10])])
def test_the_splits_share_no_draw_and_make_up_all(family, sizes):
    splits = [family.members(split).tolist() for split in ("train", "test", "ood")]
    assert list(map(len, splits)) == sizes
    assert sorted(number for split in splits for number in split) == family.members("all").tolist()


def shape(draw):
    """The same for draws that differ only in names."""
    names = [name for name in draw if name != "needs"]
    renamings = (dict(zip(names, order, strict=True)) for order in permutations(names))
    return min(
        tuple(sorted((new.get(key, key), new.get(value, value)) for key, value in draw.items())) for new in renamings
    )


@largest
def test_training_has_each_shape_of_test_and_none_of_ood(family):
    train, test, ood = ({shape(family.draws[n]) for n in family.members(split)} for split in ("train", "test", "ood"))
    assert test <= train
    assert train.isdisjoint(ood)
