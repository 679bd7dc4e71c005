"""The Asia network as a world, against pgmpy."""

from itertools import permutations

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from berry_gym import Change
from berry_gym.envs.catalogue import make_world
from examples.asia import ASIA

NAMES = [wire.name for wire in ASIA.flags]
# From table 1 of the paper: the parents, and the chance of "yes" with those at no-no, no-yes, yes-no and yes-yes.
PAPER = {
    "asia": ([], [0.01]),
    "smoke": ([], [0.5]),
    "tub": (["asia"], [0.01, 0.05]),
    "lung": (["smoke"], [0.01, 0.1]),
    "bronc": (["smoke"], [0.3, 0.6]),
    "either": (["tub", "lung"], [0, 1, 1, 1]),
    "xray": (["either"], [0.05, 0.98]),
    "dysp": (["either", "bronc"], [0.1, 0.8, 0.7, 0.9]),
}


@pytest.fixture(scope="module")
def pgmpy():
    """`pgmpy(name, given, do)` is the chance of "yes"."""
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.inference import VariableElimination
    from pgmpy.models import DiscreteBayesianNetwork

    network = DiscreteBayesianNetwork([(parent, name) for name, (parents, _) in PAPER.items() for parent in parents])
    for name, (parents, yes) in PAPER.items():
        network.add_cpds(TabularCPD(name, 2, [1 - np.array(yes), yes], parents or None, [2] * len(parents) or None))

    def chance(name, given, do):
        cut = network.do(list(do)) if do else network
        return VariableElimination(cut).query([name], given | do, show_progress=False).values[1]

    return chance


def patients(do):
    envs = gym.make_vec("BerryGym/BerrySmall-v0", 1000, world=ASIA, vision=1)
    envs.reset(seed=0)
    envs.intervene(Change(variables=do))
    seen = np.concatenate([envs.step(np.ones(1000, int))[0] for _ in range(150)])
    return pd.DataFrame(seen, columns=envs.legend.features)


def test_truth_gives_the_graph_the_probabilities_and_the_effects(pgmpy):
    truth = make_world(ASIA).truth
    assert set(truth.graph().edges) == {(parent, name) for name, (parents, _) in PAPER.items() for parent in parents}
    for one, other in permutations(NAMES, 2):
        assert truth.probability(other, given={one: 1}) == pytest.approx(pgmpy(other, {one: 1}, {}))
        effect = pgmpy(other, {}, {one: 1}) - pgmpy(other, {}, {one: 0})
        assert truth.effect(one, other) == pytest.approx(effect, abs=1e-9)
    mixed = {"given": {"xray": 1, "asia": 1}, "do": {"lung": 0}}
    assert truth.probability("dysp", **mixed) == pytest.approx(pgmpy("dysp", **mixed))


@pytest.mark.parametrize("do", [{}, {"smoke": 1}, {"either": 1}, {"bronc": 0, "tub": 1}], ids=str)
def test_play_gives_them_too(pgmpy, do):
    table = patients(do)
    for given in ({}, {"dysp": 1}):
        rows = table[table.dysp == 1] if given else table
        for name in sorted(set(NAMES) - {*do, *given}):
            p = pgmpy(name, given, do)
            assert rows[name].mean() == pytest.approx(p, abs=4 * (p * (1 - p) / len(rows)) ** 0.5 + 1e-6)
