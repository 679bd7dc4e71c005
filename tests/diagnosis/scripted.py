"""Policies whose dependence on each variable is known."""

import numpy as np

from berry_gym.engine.observations import RIM, TILE

FORWARD, LEFT, RIGHT, USE = range(4)


def walker(legend, wants):
    """A function that goes to the nearest object and uses it, if `wants(kind, the variables that hold)`."""

    def policy(observation):
        scene = legend.decode(observation)
        target = next(seen for seen in scene.objects if seen.kind not in legend.landmarks)
        facts = {*target.contexts, *scene.flags, *scene.timers, *(f"holds_{item}" for item in scene.items)}
        if not wants(target.kind, facts):
            return LEFT
        if not target.distance:
            return USE
        return FORWARD if target.forward > 0 else LEFT if target.sideways < 0 else RIGHT

    return policy


class Eater:
    """The same for many scenes at once, from "objects", "grid" or "pixels".

    `wants` has a function for each kind, of a dict of variables and of a random number that lasts for a scene.
    """

    def __init__(self, legend, wants, seed=0):
        self.legend, self.wants, self.rng = legend, wants, np.random.default_rng(seed)
        self.end_episode()

    def end_episode(self):
        self.luck = self.rng.random(512)

    def learn(self, transition):
        pass

    def act(self, observation, body=0):
        return self.act_many(observation[None], [body])[0]

    def act_many(self, observations, bodies):
        read = self._from_objects if self.legend.observation == "objects" else self._from_planes
        actions = np.full(len(observations), LEFT)
        for kind, is_seen, forward, sideways, facts in read(observations):
            way = np.select([(forward == 0) & (sideways == 0), forward > 0, sideways < 0], [USE, FORWARD, LEFT], RIGHT)
            actions = np.where(is_seen & self.wants[kind](facts, self.luck[bodies]), way, actions)
        return actions

    def _from_objects(self, observations):
        columns = dict(zip(self.legend.features, observations.T, strict=True))
        for kind in self.legend.things:
            facts = {name: columns[f"{kind}_{name}"] > 0 for name in self.legend.contexts}
            yield kind, columns[f"{kind}_seen"] > 0, columns[f"{kind}_forward"], columns[f"{kind}_sideways"], facts

    def _from_planes(self, observations):
        legend, side = self.legend, 2 * self.legend.vision + 1
        if legend.observation == "grid":
            cells = observations[:, -len(legend.planes) * side**2 :].reshape(len(observations), -1, side**2) > 0
            planes = dict(zip(legend.planes, cells.swapaxes(0, 1), strict=True))
        else:

            def reds(row, column):
                return observations[:, row::TILE, column::TILE, 0][:, :side, :side].reshape(-1, side**2)

            middles = reds(1, 1)
            planes = {kind: middles == colour[0] for kind, colour in zip(legend.kinds, legend.colours, strict=True)}
            planes |= {mark: reds(*place) == 255 for mark, place in zip(legend.marks, RIM, strict=False)}
        places = {kind: np.array(np.divmod(planes[kind].argmax(axis=1), side)) for kind in legend.kinds}
        for kind in legend.things:
            facts = {mark: planes[mark].any(axis=1) for mark in legend.marks}
            for other in legend.landmarks:
                is_close = abs(places[other] - places[kind]).sum(axis=0) <= legend.near
                facts[f"near_{other}"] = planes[other].any(axis=1) & is_close
            row, column = places[kind]
            yield kind, planes[kind].any(axis=1), legend.vision - row, column - legend.vision, facts


def verdicts(found):
    """All verdicts but "rightly ignores", by kind and variable."""
    return {(row.kind, row.variable): row.verdict for row in found.rows if row.verdict != "rightly ignores"}
