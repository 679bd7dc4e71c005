"""A new NarsAgent with the release's settings learns and plays as the release's did."""

import pytest

from nars_agent import NarsAgent
from tests.release.samples import ENVS, digest, trained

RELEASE_SETTINGS = {"preset": "default", "think_ticks": 64, "exploration": 0.05, "errands": True, "thrift": False}
# The agent's seed and the digest of its actions. With seed 0 it never finds FrozenLake's goal, and ONA chooses nothing.
RUNS = {
    "BerrySmall": (0, "a12d1010f0e9b000"),
    "DrunkDwarf": (0, "9fe660f448f09c0e"),
    "FrozenLake": (2, "f53c3eed37102d76"),
    "SmallLake": (0, "e03678dd6c8960e6"),
}


@pytest.mark.parametrize("world", RUNS)
def test_a_seeded_training_run_takes_the_actions_that_it_took_in_the_release(world):
    env, (seed, actions) = ENVS[world](), RUNS[world]
    with NarsAgent(env, seed=seed, **RELEASE_SETTINGS) as agent:
        assert digest(trained(agent, env, steps=300)) == actions
