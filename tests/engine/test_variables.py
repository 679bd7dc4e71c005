import numpy as np
import pytest

from berry_gym.engine.simulation import get_variable, set_variable
from berry_gym.envs.catalogue import make_world
from berry_gym.worlds import BERRY_SMALL, Near, Rule, Use


def test_the_table_says_who_owns_each_variable_and_whether_it_shows():
    world = BERRY_SMALL.extend("Far", rules=[Rule("far", Use("red"), [Near("water", 5)], cancels="red_feeds")])
    table = make_world(world, marks=1, pad_to=["OrangeBoostSmall", "DrunkDwarf"]).truth.simulation.variables
    assert {name: (each.owner, each.visible) for name, each in table.items()} == {
        "near_water": ("object", True),
        "near_rock": ("object", True),
        "mark1": ("object", True),
        "health": ("body", True),
        "holds_key": ("body", True),
        "boost": ("body", True),
        "any_open_door": ("world", True),
        "rotten": ("object", False),
        "within_5_of_water": ("object", False),
    }


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [("health", 40, 0.4), ("boost", 25, 0.5), ("holds_key", 1, 1), ("mark1", 1, 1), ("any_open_door", 1, 1)],
)
def test_a_variable_that_is_set_can_be_got_and_shows_in_its_own_column_alone(name, value, shown):
    env = make_world("OrangeBoostSmall", map=">r", marks=1, warmup=0, pad_to=["DrunkDwarf"])
    env.reset(seed=0)
    game = env.truth.simulation
    observations = []
    for each in (game.variables[name].range.least, value):
        set_variable(game, name, each)
        game.observe()
        observations.append(game.observations[0, 0].copy())
        assert get_variable(game, name).max() == each
    (column,) = np.flatnonzero(observations[0] != observations[1])
    assert env.legend.features[column] == game.variables[name].feature("red")
    assert observations[1][column] == pytest.approx(shown)
