"""The episodes of MetaLamps and MetaBlickets, for any number of copies: trials first, and then questions.

Each trial and each question is one step. Random numbers are counter-based, so copies are independent.
"""

from __future__ import annotations

from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from gymnasium.error import ResetNeeded

from berry_gym.engine import rng
from berry_gym.jit import Record, compiled, entry
from berry_gym.language.world import World
from berry_gym.meta.families import WATCH, Family

MAX_TRIALS = 5
_EPISODE, _DRAW, _OUTCOME, _QUESTION = range(4)
"""The purposes of random numbers. Each has its own stream."""
_COPY = np.dtype(
    [
        *((name, np.int64) for name in ("seed", "episode", "episode_seed", "member", "tick", "question")),
        ("actions", np.int64, MAX_TRIALS),
        ("outcomes", np.int64, MAX_TRIALS),
        ("owed", np.float64),
        ("reward", np.float64),
        ("is_playing", np.bool_),
        ("has_ended", np.bool_),
    ],
    align=True,
)
"""The state of one copy. `member` is its draw's index in the split. `has_ended` refers to the last step."""


class _Tables(NamedTuple):
    """A split's draws and the env's arguments, as compiled code reads them."""

    cumulative: np.ndarray
    stakes: np.ndarray
    action_features: np.ndarray
    outcome_features: np.ndarray
    question_features: np.ndarray
    trials: int
    watched: int
    questions: int
    history: bool


class Episodes:
    """The state of all copies. `reset` and `step` write `observations` and `copies` in place.

    An observation has a one-hot of the next trial's number, then the question, and then each trial's inputs and
    outputs. Whatever has not come yet is 0. `MetaEnv` describes the arguments.
    """

    def __init__(
        self, family: Family, copies: int, questions: int, history: bool, split: str, trials: int, watched: int
    ) -> None:
        self.family = family
        self.trials = trials
        self.members = family.members(split)
        self._tables = _Tables(
            cumulative=family.probabilities[self.members].cumsum(axis=-1),
            stakes=family.stakes(split) / questions,
            action_features=np.ascontiguousarray(family.action_features, np.float32),
            outcome_features=np.ascontiguousarray(family.outcome_features, np.float32),
            question_features=np.ascontiguousarray(family.question_features, np.float32),
            trials=trials,
            watched=watched,
            questions=questions,
            history=history,
        )
        shown = trials if history else 1
        size = trials + family.question_features.shape[1] + shown * (len(family.inputs) + len(family.outputs))
        self.observations = np.zeros((copies, size), np.float32)
        self.actions = np.zeros(copies, np.int64)
        self.copies = np.zeros(copies, _COPY)
        self.has_started = False

    def seed(self, seed: int, copy: int) -> None:
        """Seed a copy. Its next episodes are the first, second, ... of this seed."""
        digest = blake2b(str(seed).encode(), digest_size=7).digest()
        self.copies["seed"][copy] = int.from_bytes(digest, "big")
        self.copies["episode"][copy] = 0

    def reset(self, chosen: np.ndarray) -> None:
        """Start the next episode in the copies of this mask."""
        _reset(self._tables, self.copies, self.observations, chosen)
        self.has_started = True

    def step(self, pay_at_end: bool) -> None:
        """Take `actions`. A copy whose episode is over starts its next one instead."""
        _step(self._tables, self.copies, self.observations, self.actions, bool(pay_at_end))


class DrawView:
    """A read-only view of one copy's episode, with its hidden draw: `env.unwrapped.view`."""

    def __init__(self, episodes: Episodes, copy: int) -> None:
        self._episodes = episodes
        self._copy = copy

    @property
    def choices(self) -> dict[str, str]:
        """This episode's draw, by name."""
        episodes = self._episodes
        return dict(episodes.family.draws[episodes.members[self._state["member"]]])

    @property
    def world(self) -> World:
        """This episode's draw, as a world in the rule language."""
        return self._episodes.family.world_of(self.choices)

    @property
    def trials(self) -> list[list[str]]:
        """For each trial so far, the flags and wires of `world` that were seen to be on."""
        family = self._episodes.family
        state = self._state
        done = min(state["tick"], self._episodes.trials)
        inputs = family.action_features[state["actions"][:done]]
        outputs = family.outcome_features[state["outcomes"][:done]]
        names = np.array([*family.inputs, *family.outputs])
        return [names[features > 0].tolist() for features in np.hstack([inputs, outputs])]

    @property
    def question(self) -> str | None:
        """The question that the next action answers. None if there is none."""
        number = self._state["question"]
        return None if number < 0 else self._episodes.family.questions[number]

    @property
    def _state(self) -> Record:
        if not self._episodes.has_started:
            raise ResetNeeded("No world has been drawn yet. Call reset() first.")
        return self._episodes.copies[self._copy]


@entry
def _reset(tables: _Tables, copies: np.ndarray, observations: np.ndarray, chosen: np.ndarray) -> None:
    for number in range(len(copies)):
        if chosen[number]:
            _begin(tables, copies[number], observations[number])


@entry
def _step(tables: _Tables, copies: np.ndarray, observations: np.ndarray, actions: np.ndarray, pay_at_end: bool) -> None:
    for number in range(len(copies)):
        copy = copies[number]
        copy.reward = 0.0
        copy.has_ended = False
        if not copy.is_playing:
            _begin(tables, copy, observations[number])
            continue
        if copy.tick < tables.trials:
            _run_trial(tables, copy, observations[number], actions[number])
        else:
            stake = tables.stakes[copy.member, copy.question]
            copy.owed += stake if actions[number] % 2 else -stake
        copy.tick += 1
        copy.has_ended = copy.tick == tables.trials + tables.questions
        copy.is_playing = not copy.has_ended
        if copy.has_ended or not pay_at_end:
            copy.reward = copy.owed
            copy.owed = 0.0
        _announce(tables, copy, observations[number])


@compiled
def _begin(tables: _Tables, copy: Record, observation: np.ndarray) -> None:
    copy.episode_seed = rng.draw(copy.seed, copy.episode, 0, _EPISODE)
    copy.episode += 1
    copy.member = rng.integer_below(rng.draw(copy.episode_seed, 0, 0, _DRAW), len(tables.stakes))
    copy.tick = 0
    copy.owed = 0.0
    copy.is_playing = True
    for place in range(len(observation)):
        observation[place] = 0
    _announce(tables, copy, observation)


@compiled
def _run_trial(tables: _Tables, copy: Record, observation: np.ndarray, action: int) -> None:
    if copy.tick < tables.watched:
        action = WATCH
    cumulative = tables.cumulative[copy.member, action]
    drawn = rng.uniform(rng.draw(copy.episode_seed, copy.tick, 0, _OUTCOME))
    outcome = 0
    while outcome < len(cumulative) - 1 and drawn >= cumulative[outcome]:
        outcome += 1
    copy.actions[copy.tick] = action
    copy.outcomes[copy.tick] = outcome

    inputs = tables.action_features[action]
    outputs = tables.outcome_features[outcome]
    start = tables.trials + tables.question_features.shape[1]
    if tables.history:
        start += copy.tick * (len(inputs) + len(outputs))
    _write(observation, start, inputs)
    _write(observation, start + len(inputs), outputs)


@compiled
def _announce(tables: _Tables, copy: Record, observation: np.ndarray) -> None:
    """Show what the next step is: the number of a trial, or a new question."""
    for place in range(tables.trials + tables.question_features.shape[1]):
        observation[place] = 0
    copy.question = -1
    if copy.tick < tables.trials:
        observation[copy.tick] = 1
    elif copy.is_playing:
        drawn = rng.draw(copy.episode_seed, copy.tick, 0, _QUESTION)
        copy.question = rng.integer_below(drawn, len(tables.question_features))
        _write(observation, tables.trials, tables.question_features[copy.question])


@compiled
def _write(observation: np.ndarray, start: int, features: np.ndarray) -> None:
    for place in range(len(features)):
        observation[start + place] = features[place]
