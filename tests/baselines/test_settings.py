import inspect
import pydoc

import pytest

import baselines
from berry_gym import make_agent


@pytest.mark.parametrize("name", ["q", "dyna-q", "regression", "forest", "greedy", "greedy-explore", "oracle"])
def test_help_and_the_signature_show_every_setting(make, name):
    agent = make_agent(name, make("BerrySmall"))
    assert set(inspect.signature(type(agent)).parameters) == {"env", "seed", *agent.settings}
    described = [line.strip("| ").partition(": ")[0] for line in pydoc.plaintext.document(type(agent)).splitlines()]
    assert set(agent.settings) <= set(described)


def test_plain_q_learning_never_plays_under_the_name_of_a_subclass_with_its_own_estimate(make):
    class Mine(baselines.QAgent):
        def estimate(self, kind, situation):
            return 1.0

    with pytest.raises(ValueError, match="Mine chooses among objects, and sees none here"):
        make_agent(Mine, make("BerrySmall", observation="polar"))
    with pytest.raises(ValueError, match="Only q and dyna-q"):
        make_agent(Mine, make("BerrySmall"), over="moves")


def test_a_users_subclass_may_take_settings_that_its_signature_does_not_show(make):
    class Mine(baselines.QAgent):
        def __init__(self, env, **settings):
            self.depth = settings.pop("depth")
            super().__init__(env, **settings)

    assert make_agent(Mine, make("BerrySmall"), depth=3).depth == 3
    with pytest.raises(ValueError, match="Did you mean 'epsilon'"):
        make_agent(Mine, make("BerrySmall"), depth=3, epsilom=0)
