"""Plays one body: asks the reasoner for each action, and reports what came of it."""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from berry_gym import Transition
from nars_agent import reports
from nars_agent.cache import Thrift, Trail
from nars_agent.dialogue import Choice, Decision, Question, Reasoning, Report
from nars_agent.goals import Goal
from nars_agent.knowledge import Knowledge
from nars_agent.narsese import Sentence
from nars_agent.perceptions.objects import Focus, OneAtATime
from nars_agent.perceptions.protocol import Labels, Percept, Perception, check_terms
from nars_agent.reports import Progress

# Exploration, with its own seeded generator, since ONA's babbling cannot be seeded.

ERRAND_CHANCE = 0.2
"""In each step, of setting out for an object that has never been tried."""
IDLE_FACTOR = 50
"""How much likelier an errand is when ONA has no plan."""
ERRAND_STEPS = 20
"""After this many steps an errand is given up: its object may be out of reach."""


@dataclass
class Errand:
    """Of one body: an object is drawn, ONA walks there, and a script tries an action on it."""

    subject: str | None = None
    steps: int = 0


class Explorer:
    def __init__(self, weights: Mapping[int, float], seed: object) -> None:
        """`weights` are those of the actions in a random draw."""
        self._weights = weights
        self.random = random.Random(str(seed))
        self.tries: Counter[str] = Counter()
        """Errands run, by subject."""
        self._drawn: Counter[tuple[tuple[str, ...], int]] = Counter()

    def draw(self) -> int:
        return self.random.choices(list(self._weights), list(self._weights.values()))[0]

    def draw_least_drawn(self, state: tuple[str, ...]) -> int:
        """Where there are states and no objects, this covers the ground far sooner than a random walk."""
        fewest = min(self._drawn[state, action] for action in self._weights)
        action = self.random.choice([action for action in self._weights if self._drawn[state, action] == fewest])
        self._drawn[state, action] += 1
        return action

    def follow(self, errand: Errand, percepts: Sequence[Percept], idle: bool) -> Percept | None:
        """The object of the errand in this step, which may be a new one. None if there is no errand."""
        percept = next((p for p in percepts if p.subject == errand.subject), None) if errand.subject else None
        if percept is None or errand.steps >= ERRAND_STEPS:
            percept = self._draw_object(percepts, idle)
            errand.subject = percept.subject if percept else None
            errand.steps = 0
        if percept is None or percept.subject is None or percept.approach is None:
            return None
        if errand.steps == 0:
            self.tries[percept.subject] += 1
        errand.steps += 1
        return percept

    def _draw_object(self, percepts: Sequence[Percept], idle: bool) -> Percept | None:
        """The less often an object has been tried, the likelier it is drawn."""
        objects = [percept for percept in percepts if percept.subject]
        chances = [ERRAND_CHANCE / (1 + self.tries[percept.subject or ""]) ** 3 for percept in objects]
        if objects and self.random.random() < sum(chances) * (IDLE_FACTOR if idle else 1):
            return self.random.choices(objects, chances)[0]
        return None


# How an agent plays, settled once from its settings.


@dataclass(frozen=True)
class Plan:
    perception: Perception
    goals: Sequence[Goal]
    knowledge: Knowledge
    operations: Mapping[int, str]
    """By action."""
    weights: Mapping[int, float]
    """Of each action in a random draw."""
    think_ticks: int
    exploration: float
    errands: bool
    shuffle_operations: bool
    thrift: bool

    @property
    def among_states(self) -> bool:
        """Whether the agent tells whole states apart, and knows of no objects."""
        return isinstance(self.perception, Labels)


# The loop between an env and one reasoner: the order of asking, when to explore, and what to report.

FIRM = 0.53
"""A desire that needs no comparing. ONA derives faint, aimless ones from a rule that holds about half of the time."""
_SHARES = {
    "ona_share": "goal",
    "errand_share": "errand",
    "random_share": "random",
    "scripted_share": "scripted",
    "reused_share": "reused",
}


@dataclass
class _Episode:
    """Of one body."""

    observation: Any
    scene: Any
    achieved: list[str] = field(default_factory=list)
    choice: Choice | None = None
    errand: Errand = field(default_factory=Errand)
    trail: Trail = field(default_factory=Trail)


class Player:
    def __init__(self, plan: Plan, reasoner: Reasoning, seed: object, learns: bool) -> None:
        self.plan = plan
        self.reasoner = reasoner
        self.learns = learns
        self.counts: Counter[str] = Counter()
        """Of `actions`, with those from each source, `scripted` and `reused`; of `questions`, with those `asked`."""
        self.trials: dict[tuple[str, str], set[str]] = defaultdict(set)
        """By condition and operation, each way in which an object was touched, and the results reported of it."""
        self.progress = Progress(plan.goals, plan.perception)
        self.explorer = Explorer(plan.weights, seed)
        self._thrift = Thrift(plan.among_states) if plan.thrift else None
        self._actions = {operation: action for action, operation in plan.operations.items()}
        self._episodes: dict[int, _Episode] = {}

    def act(self, observation: Any, body: int) -> Choice:
        episode = self._episode(observation, body)
        episode.choice = choice = self._choose(episode)
        self.counts["actions"] += 1
        self.counts[choice.source] += 1
        self.counts["scripted"] += choice.scripted
        self.counts["reused"] += choice.reused
        return choice

    def learn(self, step: Transition) -> None:
        action = int(step.action)
        episode = self._episode(step.observation, step.body)
        after = self.plan.perception.decode(step.next_observation, episode.scene, action)
        achieved = self.progress.achieved(episode.scene, action, step.reward, after)
        if self.learns and action in self.plan.operations:
            self._report(episode, step, after, achieved)
        episode.observation = _snapshot(step.next_observation)
        episode.scene = after
        episode.choice = None
        for goal in self.plan.goals:
            if goal.term in achieved and not goal.repeats and goal.term not in episode.achieved:
                episode.achieved.append(goal.term)
        if step.terminated or step.truncated:
            del self._episodes[step.body]

    def choice_of(self, body: int) -> Choice | None:
        """Between `act` and `learn`."""
        return self._episodes[body].choice if body in self._episodes else None

    def end_episode(self) -> None:
        self._episodes.clear()

    def believe(self, sentences: Sequence[Sentence]) -> None:
        self.reasoner.believe(sentences)
        if self._thrift:
            self._thrift.drop_answers()

    def stats(self) -> dict[str, float]:
        counts = self.counts
        stats = {name: counts[key] / counts["actions"] for name, key in _SHARES.items() if counts["actions"]}
        if counts["questions"]:
            stats["asked_share"] = counts["asked"] / counts["questions"]
        return stats | {f"achieved_{goal.term}": self.progress.achievements[goal.term] for goal in self.plan.goals}

    def _episode(self, observation: Any, body: int) -> _Episode:
        episode = self._episodes.get(body)
        seen = _snapshot(observation)
        if episode is None:
            episode = self._episodes[body] = _Episode(seen, self.plan.perception.decode(observation, None, None))
        elif seen != episode.observation:  # A step that `learn` was not told of.
            action = episode.choice.action if episode.choice else None
            before = None if action is None else episode.scene
            episode.observation = seen
            episode.scene = self.plan.perception.decode(observation, before, action)
        return episode

    def _choose(self, episode: _Episode) -> Choice:
        plan = self.plan
        if self.learns and self.explorer.random.random() < plan.exploration:
            return self._drawn(self.explorer.draw())
        percepts = plan.perception.percepts(episode.scene)
        for percept in percepts:
            check_terms("A Percept's beliefs", percept.beliefs)
        situation = tuple(belief for percept in percepts for belief in percept.beliefs)
        episode.trail.add(situation)
        explores = self.learns and plan.errands
        if explores and (choice := self._run_errand(episode, percepts, idle=False)):
            return choice
        if choice := self._ask_for_goals(episode, percepts):
            return choice
        if explores and (choice := self._run_errand(episode, percepts, idle=True)):
            return choice
        if explores and plan.thrift and plan.among_states:
            return self._drawn(self.explorer.draw_least_drawn(situation))
        return self._drawn(self.explorer.draw())

    def _ask_for_goals(self, episode: _Episode, percepts: Sequence[Percept]) -> Choice | None:
        """The first answer that ONA is firm about, or else the one that it desires most."""
        goals = self.progress.stated(episode.achieved)
        best = None
        most_desired = 0.0
        for percept in percepts:
            beliefs = self.plan.knowledge.with_conjunctions((*episode.achieved, *percept.beliefs))
            question = Question(beliefs, goals)
            decision, reused = self._ask(question, episode)
            if decision and decision.desire > most_desired:
                best = self._decided(decision, "goal", question, reused)
                most_desired = decision.desire
            if most_desired >= FIRM:
                break
        return best

    def _run_errand(self, episode: _Episode, percepts: Sequence[Percept], idle: bool) -> Choice | None:
        percept = self.explorer.follow(episode.errand, percepts, idle)
        if percept is None or percept.approach is None:
            return None
        if touches := [action for action in percept.touches if action in self.plan.operations]:
            episode.errand.subject = None
            action = self.explorer.random.choice(touches)
            return Choice(action, self.plan.operations[action], "errand")
        question = Question(tuple(percept.beliefs), (percept.approach,))
        decision, reused = self._ask(question, episode)
        return self._decided(decision, "errand", question, reused) if decision else self._drawn(self.explorer.draw())

    def _ask(self, question: Question, episode: _Episode) -> tuple[Decision | None, bool]:
        """The reasoner's decision, and whether that is an earlier one."""
        self.counts["questions"] += 1
        if self._thrift and self._thrift.stands(question, episode.trail):
            return self._thrift.answer(question), True
        self.counts["asked"] += 1
        decision = self.reasoner.ask(question.beliefs, question.goals, self.plan.think_ticks)
        if self._thrift:
            self._thrift.keep(question, decision)
        return decision, False

    def _drawn(self, action: int) -> Choice:
        return Choice(action, self.plan.operations[action], "random")

    def _decided(self, decision: Decision, source: str, question: Question, reused: bool) -> Choice:
        return Choice(
            self._actions[decision.operation],
            decision.operation,
            source,
            decision.rule,
            decision.frequency,
            decision.confidence,
            question.beliefs,
            reused,
            question.goals,
        )

    def _report(self, episode: _Episode, step: Transition, after: Any, achieved: list[str]) -> None:
        plan = self.plan
        action = int(step.action)
        outcome = reports.Outcome(
            plan.operations[self.explorer.draw() if plan.shuffle_operations else action],
            achieved,
            self.progress.failed(episode.scene, action, step.reward, after),
            episode.choice if episode.choice and episode.choice.action == action else None,
        )
        lessons = plan.perception.lessons(episode.scene, action, after)
        found = [reports.of_lesson(lesson, outcome, plan.knowledge) for lesson in lessons]
        decisive = {report for report, lesson in zip(found, lessons, strict=True) if lesson.decisive}
        if isinstance(plan.perception, OneAtATime):
            plan.perception.review(episode.scene, action, any(report.denied for report in decisive), bool(achieved))
        if isinstance(plan.perception, Focus):
            for report in decisive:
                for condition in report.before:
                    self.trials[condition, outcome.operation].update(report.after, report.denied)
        if step.terminated and not achieved and step.reward <= 0:
            hoped_for = {report: self._thrift.results_of(report) for report in decisive} if self._thrift else {}
            found = reports.with_death(found, outcome, hoped_for)
        if self._thrift is None:
            for report in found:
                if report.says_something:
                    self._tell(report, times=1)
            return
        self._thrift.note_reward(step.reward)
        loss = -step.reward if outcome.failed else 0
        for report in found:
            if report.says_something:
                is_due = reports.breaks_promise(report, outcome) or reports.follows_fresh_answer(report, outcome)
                self._tell(report, self._thrift.times_to_tell(report, report in decisive, is_due, loss))

    def _tell(self, report: Report, times: int) -> None:
        for _ in range(times):
            self.reasoner.tell(report)
            self.plan.knowledge.restore(self.reasoner, report)


def _snapshot(observation: Any) -> Any:
    """A value that is equal for equal observations, and that the env cannot change later."""
    if isinstance(observation, np.ndarray):
        return observation.tobytes()
    if isinstance(observation, Mapping):
        return [_snapshot(part) for part in observation.values()]
    if isinstance(observation, tuple | list):
        return [_snapshot(part) for part in observation]
    return observation
