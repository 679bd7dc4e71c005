"""NARS eats the first plum that it ever meets, because it was told that plums are fruit.

It learns among apples, pears and slate. Then it is frozen, and put among plums and flint.
"""

import gymnasium as gym

from berry_gym import Runner, evaluate, register_world
from berry_gym.worlds import Remove, Reward, Rule, Thing, Use, World
from nars_agent import NarsAgent

CLASSES = {"apple": "fruit", "pear": "fruit", "plum": "fruit", "slate": "stone", "flint": "stone"}
# Nothing here says what fruit or stone is good for.
FACTS = [f"<{{{kind}}} --> {group}>." for kind, group in CLASSES.items()]


def orchard(name, present):
    """Fruit pays 1 and stone costs 1. Every orchard lists all five kinds, so one agent can play them all."""
    kinds = [Thing(kind, count=3 if kind in present else 0) for kind in CLASSES]
    rules = [
        Rule(f"eat_{kind}", on=Use(kind), then=[Remove(), Reward(1 if CLASSES[kind] == "fruit" else -1)])
        for kind in present
    ]
    return register_world(World(name, kinds, rules, width=7, height=7, ticks=40))


FAMILIAR = orchard("FamiliarOrchard", ["apple", "pear", "slate"])
STRANGE = orchard("StrangeOrchard", ["plum", "flint"])


def first_bite(agent, env):
    """What the frozen agent first uses in an episode, and why."""
    observation, _ = env.reset(seed=0)
    with agent.frozen():
        while True:
            observation, _, terminated, truncated, info = env.step(agent.act(observation))
            if info["used"] or terminated or truncated:
                return info["used"], agent.choice


if __name__ == "__main__":
    familiar = gym.make(FAMILIAR)
    strange = gym.make(STRANGE)
    for label, background in [("Told the facts", FACTS), ("Told nothing", [])]:
        with NarsAgent(familiar, preset="narca", background=background, seed=0) as agent:
            Runner(familiar, agent).run(steps=600, seed=0)
            kind, choice = first_bite(agent, strange)
            print(f"{label}, it earns {evaluate(agent, strange, 10).mean_reward:.1f} of 3 among plums and flint.")
            print(f"  First bite: {kind}. {choice}")
