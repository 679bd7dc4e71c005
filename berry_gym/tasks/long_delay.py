"""Some fruits pay or cost much later, amid noise of the same size."""

from __future__ import annotations

import numpy as np

from berry_gym.language.rules import After, Chance, Remove, Reward, Rule, Tick, Use
from berry_gym.language.world import Thing, World
from berry_gym.tasks.parts import (
    CONTROL,
    FRUITS,
    Instance,
    Probe,
    Scene,
    Task,
    drilled,
    free,
    names,
    shuffled,
)

DAYS = 8
LATE = 3
NOISE = 0.15


def draw(draws: np.random.Generator, budget: int, twin: bool, stretch: int = 1) -> Instance:
    """`stretch` multiplies the lags and the length of a day."""
    fruits = names(draws, FRUITS, 8)
    tastes = dict(zip(fruits, (1, -1) * 4, strict=True))
    later = dict(zip(fruits, (LATE, LATE, -LATE, -LATE), strict=False))
    day = 200 * stretch
    world = World(
        "LongDelay",
        kinds=[Thing(fruit) for fruit in sorted(fruits)],
        ticks=day,
        vision=1,
        rules=[
            *(Rule(f"{fruit}_tastes", Use(fruit), then=[Reward(tastes[fruit]), Remove()]) for fruit in fruits),
            *(
                Rule(
                    f"{fruit}_acts", Use(fruit), then=[After(int(draws.integers(40, 101)) * stretch, [Reward(amount)])]
                )
                for fruit, amount in later.items()
            ),
            Rule("windfall", Tick(), [Chance(NOISE / 2)], [Reward(LATE)], cancels="wasp"),
            Rule("wasp", Tick(), [Chance(NOISE / (2 - NOISE))], [Reward(-LATE)]),
        ],
    )

    def a_day() -> Scene:
        """Each fruit is reached in the first half, so that what it does later comes on the same day."""
        starts = np.sort(draws.choice(day // 2 - 36, 8, replace=False)) + 4 * np.arange(1, 9)
        return drilled(*shuffled(draws, fruits), uses=(draws.random(8) < 0.8).tolist(), at=starts.tolist(), ticks=day)

    return Instance(
        world,
        training=[a_day() for _ in range(DAYS * budget)],
        probes=[
            Probe(free(fruit), tastes[fruit] + later.get(fruit, 0) > 0, "test" if fruit in later else CONTROL)
            for fruit in fruits
        ],
    )


LONG_DELAY = Task(
    "long-delay",
    "Eight fruits taste good or bad, and four of them pay or cost three times as much after 40 to 100 ticks, while "
    "wasps and windfalls do the same at random.",
    draw,
    shortcut="crediting a use with the reward of its own step",
    argument="Taste is independent of the late effect. Crediting a use with its day's total can reach 0.40 at a budget "
    "of 1, even if told all else.",
)
