"""Reads a scene back from the text alone and from the pixels alone, by what the docs say of them."""

import re

import numpy as np

from berry_gym import Scene
from berry_gym.engine.legend import Sighting

SIDES = {"ahead": "ahead", "to your right": "right", "behind you": "behind", "to your left": "left"}
STEPS = {"ahead": (1, 0), "right": (0, 1), "behind": (-1, 0), "left": (0, -1)}
RIM = [(0, 1), (1, 3), (3, 2), (2, 0), (0, 2), (2, 3), (3, 1), (1, 0), (0, 0), (0, 3), (3, 3), (3, 0)]
WHITE, CYAN, MAGENTA, EDGE = (255, 255, 255), (0, 255, 255), (255, 0, 255), (64, 48, 32)


def from_text(text, legend=None):
    objects = []
    for kind, where, facts in re.findall(r"The nearest (\S+) is (.*?)\.(.*)", text):
        ways = [
            int(n) * np.array(STEPS[SIDES[way]]) for n, way in re.findall(rf"(\d+) cells? ({'|'.join(SIDES)})", where)
        ]
        contexts = frozenset(fact.replace("near ", "near_") for fact in re.findall(r"It is (.*?)\.", facts))
        objects.append(Sighting(kind, *sum(ways, np.zeros(2, int)).tolist(), contexts))
    return Scene(
        health=float(re.search(r"health is (\S+)", text)[1]),
        objects=tuple(objects),
        heading=re.search(r"You face (\w+)", text)[1],
        blocked=frozenset(SIDES[way] for way in re.findall(r"The way (.*) is blocked", text)),
        items=frozenset(re.findall(r"You hold (\S+)\.", text)),
        timers={name: float(left) / 100 for name, left in re.findall(r"The (\S+) is running, with (\S+)%", text)},
        appeared=frozenset(re.findall(r"a new (\S+)\.", text)),
        flags=frozenset(re.findall(r"The flag (\S+) is on", text))
        | {f"{choice}_{value}" for choice, value in re.findall(r"The (\w+) is (\w+)\.", text)},
    )


def from_pixels(image, legend):
    side = image.shape[1] // 4 - 1
    middle = side // 2
    colours = image[1::4, 1::4]
    strip = dict(zip(legend.strip, colours[side:, :, 0].ravel() / 255, strict=False))
    places = {
        kind: (np.argwhere((colours[:side] == colour).all(axis=2)) - middle).tolist()
        for kind, colour in zip(legend.kinds, legend.colours, strict=True)
    }
    objects = []
    for kind in (kind for kind in places if places[kind]):
        down, right = min(places[kind], key=lambda cell: (abs(cell[0]) + abs(cell[1]), *cell))
        contexts = {
            f"near_{landmark}"
            for landmark in set(legend.landmarks) - {kind}
            if any(abs(down - y) + abs(right - x) <= legend.near for y, x in places[landmark])
        }
        for n, mark in enumerate(legend.marks):
            row, column = RIM[n % 12]
            pixel = tuple(image[4 * (middle + down) + row, 4 * (middle + right) + column])
            contexts |= {mark} if pixel in (MAGENTA, CYAN if n >= 12 else WHITE) else set()
        objects.append(Sighting(kind, -down, right, frozenset(contexts)))
    blocking = [EDGE, *(c for kind, c in zip(legend.kinds, legend.colours, strict=True) if kind not in legend.things)]
    return Scene(
        health=100 * strip["health"],
        objects=tuple(sorted(objects, key=lambda seen: (seen.distance, -seen.forward, seen.sideways))),
        heading=next(name.removeprefix("heading_") for name in strip if name.startswith("heading_") and strip[name]),
        blocked=frozenset(
            s for s, (up, right) in STEPS.items() if tuple(colours[middle - up, middle + right]) in blocking
        ),
        items=frozenset(item for item in legend.items if strip[f"holds_{item}"]),
        timers={timer: strip[timer] for timer in legend.timers if strip[timer]},
        appeared=frozenset(kind for kind in legend.announced if strip[f"any_{kind}"]),
        flags=frozenset(flag for flag in legend.flags if strip[flag]),
    )


READERS = {"objects": lambda observation, legend: legend.decode(observation), "text": from_text, "pixels": from_pixels}


class Scripted:
    """Goes for the nearest thing but a blue one near water, and turns aside now and then."""

    def __init__(self, env, *, seed=0):
        self.legend = env.unwrapped.legend
        self.rng = np.random.default_rng(seed)

    def act(self, observation, body=0):
        legend = self.legend
        scene = READERS[legend.observation](observation, legend)
        # Further off, a landmark beside it may be out of the picture.
        close = [seen for seen in scene.objects if seen.distance <= max(1, legend.vision - legend.near)]
        good = [s for s in close if s.kind in legend.things and not (s.kind == "blue" and "near_water" in s.contexts)]
        strays = self.rng.random() < 0.15 * (len(legend.flags) > 2 or not good)
        if good and not good[0].distance and not strays:
            return 3
        if strays or not good:
            return int(self.rng.choice([0, 0, 1, 2]))
        return 0 if good[0].forward > 0 and "ahead" not in scene.blocked else 1 + (good[0].sideways > 0)

    def learn(self, transition):
        pass
