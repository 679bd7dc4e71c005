import numpy as np
import pytest

import berry_gym
from berry_gym.engine.legend import STEPS
from berry_gym.study import metrics
from berry_gym.study.metrics import encounters
from berry_gym.study.run import play_recorded


def play(env, agent, seed, *hook):
    return play_recorded(env, agent, [agent], seed, *hook)


class Observer:
    """Plays at random, mostly forward, and notes from the view which berry each body has within reach."""

    def __init__(self, env):
        self.env, self.rng = env, np.random.default_rng(0)
        self.first, self.meals, self.last_seen, self.last_alive = {}, {}, {}, {}

    def act(self, observation, body=0):
        view, blue = self.env.view, self.env.legend.decode(observation).nearest("blue")
        self.last_alive[body] = view.tick
        if blue and blue.distance <= 2:
            me = view.body(body)
            (east, south), (right_east, right_south) = STEPS[me.heading], STEPS[(me.heading + 1) % 4]
            cell = (
                me.x + blue.forward * east + blue.sideways * right_east,
                me.y + blue.forward * south + blue.sideways * right_south,
            )
            (self.underfoot,) = [thing for thing in view.objects() if (thing.x, thing.y) == cell]
            self.first.setdefault((body, self.underfoot), (view.tick, "near_water" in view.contexts(self.underfoot)))
        return int(self.rng.choice([0, 0, 0, 1, 2, 3, 3]))

    def learn(self, transition):
        view, body = self.env.view, transition.body
        self.last_seen |= dict.fromkeys(view.objects(), view.tick)
        if "blue_feeds" in (fired := self.env.truth.simulation.fired(body)) or "toxic" in fired:
            self.meals[body, view.body(body)[:2], view.tick - 1] = True

    def encounters(self):
        for (body, berry), (tick, wet) in self.first.items():
            went = self.last_seen.get(berry, 0)
            if (body, (berry.x, berry.y), went) in self.meals and went < tick + 10:
                yield tick, body, wet and tick >= 50, True
            elif went >= tick + 10 and self.last_alive[body] >= tick + 9:
                yield tick, body, wet and tick >= 50, False


@pytest.mark.parametrize("bodies", [1, 6])
def test_encounters_are_those_that_a_slow_observer_of_the_whole_state_finds(bodies):
    env = berry_gym.parallel_env("BerrySmall", bodies, blue_rate=0.9, berry_lasts=25, toxic_since=50, hunger=0.6)
    observer = Observer(env)
    met = encounters(play(env, observer, 3))
    assert sorted(observer.encounters()) == list(met[["tick", "body", "toxic", "ate"]].itertuples(False, None))
    assert met.ate.any() and met.toxic.any() and len(met) < len(observer.first)


class Fixed:
    def __init__(self, action):
        self.action = action

    def act(self, observation, body=0):
        return self.action

    def learn(self, transition):
        pass


def test_the_dead_count_as_no_health():
    history = play(berry_gym.parallel_env("BerrySmall", 2, hunger=25, ticks=10), Fixed(1), 0)
    assert metrics.health(history, 0, 10) == (75 + 50 + 25) / 10 and metrics.actions(history) == 4


def test_a_run_without_encounters_has_missing_scores():
    met = encounters(play(berry_gym.parallel_env("BerrySmall", 1, blue_rate=0), Fixed(1), 0))
    assert np.isnan([metrics.understanding(met), metrics.plateau_level(met, 0, 200), metrics.seeking(met)]).all()


@pytest.mark.parametrize("action", [-1, 4, 1.5, None])
def test_what_is_not_an_action_is_refused(action):
    with pytest.raises(ValueError, match="a whole number from 0 to 3"):
        play(berry_gym.parallel_env("BerrySmall", 2), Fixed(action), 0)


@pytest.mark.parametrize("name", ["causal-q", "greedy-explore"])
def test_probing_does_not_change_the_run(name):
    histories = []
    for probed_at in (None, 100):
        env = berry_gym.parallel_env("BerrySmall", 3)
        agent = berry_gym.make_agent(name, env)

        def probe(tick, env=env, agent=agent, probed_at=probed_at):
            return tick == probed_at and env.truth.probe(agent)

        histories.append(play(env, agent, 0, probe))
    assert (histories[0].actions == histories[1].actions).all() and (histories[0].maps == histories[1].maps).all()
