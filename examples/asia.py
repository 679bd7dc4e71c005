"""The Asia network of Lauritzen and Spiegelhalter (1988), as a world. Each tick is one patient."""

import gymnasium as gym

import berry_gym
from berry_gym.worlds import Chance, Not, On, Or, Wire, World


def table(name, chances, *parents):
    """`chances` maps each mix of the parents' values to the chance that the wire is on."""
    rows = [
        [*(On(parent) if is_on else Not(On(parent)) for parent, is_on in zip(parents, mix, strict=True)), Chance(p)]
        for mix, p in chances.items()
    ]
    return Wire(name, [Or(*rows)])


ASIA = World(
    "Asia",
    kinds=[],
    rules=[],
    flags=[
        Wire("asia", [Chance(0.01)]),
        Wire("smoke", [Chance(0.5)]),
        table("tub", {(1,): 0.05, (0,): 0.01}, "asia"),
        table("lung", {(1,): 0.1, (0,): 0.01}, "smoke"),
        table("bronc", {(1,): 0.6, (0,): 0.3}, "smoke"),
        Wire("either", [Or(On("tub"), On("lung"))]),
        table("xray", {(1,): 0.98, (0,): 0.05}, "either"),
        table("dysp", {(1, 1): 0.9, (1, 0): 0.8, (0, 1): 0.7, (0, 0): 0.1}, "bronc", "either"),
    ],
)

if __name__ == "__main__":
    truth = gym.make(berry_gym.register_world(ASIA)).unwrapped.truth
    print("P(smoke | dysp)    ", truth.probability("smoke", given={"dysp": 1}))
    print("P(smoke | do(dysp))", truth.probability("smoke", do={"dysp": 1}))
    print("smoke's effect on dysp", truth.effect("smoke", "dysp"))
