"""The loop between an env and one reasoner: the order of asking, when to explore, and what to report.

The player asks about the nearest object of each kind and context, nearest first. It takes the first operation that ONA
desires with an expectation of 0.53 or more, or else the operation that ONA desires most. If ONA has no answer for
anything in view, the player asks about each kind that is out of view.
"""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from berry_gym import Transition
from berry_gym.types import Observation
from nars_agent.cache import AnswerCache, RecentStates
from nars_agent.goals import GoalTracker
from nars_agent.knowledge import Knowledge
from nars_agent.narsese import Sentence, Term
from nars_agent.perceptions import AnyScene, Percept
from nars_agent.perceptions.features import HURT
from nars_agent.perceptions.grid import FORWARD, GridSpec
from nars_agent.perceptions.objects import ObjectEncoder, Wording
from nars_agent.reasoner import Decision, Question, Reasoner, Report, RuleRefresher
from nars_agent.reports import Choice, History, StepResult
from nars_agent.settings import Config
from nars_agent.veto import Screening, Veto

FIRM_DESIRE = 0.53
"""An answer with this desire is taken at once. ONA derives weaker, aimless ones from rules of frequency near 0.5."""
SUBGOAL_CHANCE = 0.2
"""The chance in each step of setting out for an object that has never been tried."""
IDLE_FACTOR = 50
"""How much likelier a new exploration subgoal is when ONA has no plan."""
SUBGOAL_STEPS = 20
"""After this many steps an exploration subgoal is given up: its object may be out of reach."""
_SHARES = {
    "ona_share": "goal",
    "errand_share": "errand",
    "random_share": "random",
    "scripted_share": "scripted",
    "reused_share": "reused",
}


@dataclass
class Subgoal:
    """One body's exploration subgoal: an object is sampled, ONA walks there, and a script tries an action on it."""

    subject: str | None = None
    steps: int = 0


@dataclass
class _Episode:
    """One body's episode so far."""

    snapshot: object
    scene: AnyScene
    achieved: list[Term] = field(default_factory=list)
    choice: Choice | None = None
    subgoal: Subgoal = field(default_factory=Subgoal)
    recent_states: RecentStates = field(default_factory=RecentStates)


class Player:
    """Asks a reasoner for each action and, if it `learns`, explores and reports what came of each step."""

    def __init__(self, config: Config, knowledge: Knowledge, reasoner: Reasoner, seed: object, learns: bool) -> None:
        self.reasoner = reasoner
        self.learns = learns
        self.counts: Counter[str] = Counter()
        """`actions`, with those from each source, `scripted` and `reused`; and `questions`, with those `asked`."""
        self.trials: dict[tuple[Term, Term], set[Term]] = defaultdict(set)
        """The results that were reported for each condition and operation with which an object was touched."""
        self.goals = GoalTracker(config.goals, config.encoder.grid)
        self.explorer = Explorer(config.operations, config.encoder.grid, seed)
        self.config = config
        self._encoder = config.encoder
        self.knowledge = knowledge
        self._cache = AnswerCache(among_states=config.encoder.names_states) if config.cache else None
        self._history = History()
        self._refresher = RuleRefresher(reasoner)
        self._objects = config.encoder if isinstance(config.encoder, ObjectEncoder) else None
        self.veto = None
        if self._objects and self._objects.features:
            refresher = None if learns else self._refresher
            self.veto = Veto(self._objects, config.veto_record, reasoner, config.cache, refresher)
        self._actions = {operation: action for action, operation in config.operations.items()}
        self._episodes: dict[int, _Episode] = {}

    def act(self, observation: Observation, body: int) -> Choice:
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
        after = self._encoder.decode(step.next_observation, episode.scene, action)
        achieved = self.goals.achieved(episode.scene, action, step.reward, after)
        if self.learns and action in self.config.operations:
            self._report(episode, step, after, achieved)
        episode.snapshot = _snapshot(step.next_observation)
        episode.scene = after
        episode.choice = None
        for goal in self.config.goals:
            if goal.term in achieved and not goal.repeats and goal.term not in episode.achieved:
                episode.achieved.append(goal.term)
        if step.terminated or step.truncated:
            del self._episodes[step.body]

    def choice_of(self, body: int) -> Choice | None:
        """The body's choice, between `act` and `learn`."""
        return self._episodes[body].choice if body in self._episodes else None

    def end_episode(self) -> None:
        self._episodes.clear()

    def believe(self, sentences: Sequence[Sentence]) -> None:
        self.reasoner.believe(sentences)
        if self._cache:
            self._cache.clear()

    def crowding(self, table_size: float) -> str | None:
        """A warning's text, if more situations have led to one result than ONA's table holds."""
        result, situations = self._history.most_ways()
        if situations <= table_size or self._objects is None:
            return None
        way_out = "Use veto=True, or leave" if self._objects.words.contexts and not self.veto else "Leave"
        return (
            f"{situations} situations have led to {result} by one operation, and ONA holds {table_size} such rules, so "
            f"it has dropped the weakest. {way_out} out beliefs that do not matter, with beliefs=."
        )

    def stats(self) -> dict[str, float]:
        counts = self.counts
        stats = {name: counts[key] / counts["actions"] for name, key in _SHARES.items() if counts["actions"]}
        if counts["questions"]:
            stats["asked_share"] = counts["asked"] / counts["questions"]
        return stats | {f"achieved_{goal.term}": self.goals.achievements[goal.term] for goal in self.config.goals}

    def _episode(self, observation: Observation, body: int) -> _Episode:
        episode = self._episodes.get(body)
        snapshot = _snapshot(observation)
        if episode is None:
            episode = self._episodes[body] = _Episode(snapshot, self._encoder.decode(observation, None, None))
        elif snapshot != episode.snapshot:  # A step that `learn` was not told of.
            action = episode.choice.action if episode.choice else None
            before = None if action is None else episode.scene
            episode.snapshot = snapshot
            episode.scene = self._encoder.decode(observation, before, action)
        return episode

    def _choose(self, episode: _Episode) -> Choice:
        if self.learns and self.explorer.rng.random() < self.config.exploration:
            return self._random_choice(self.explorer.sample_action(), unanswered=False)
        percepts = self._encoder.percepts(episode.scene)
        state = tuple(belief for percept in percepts for belief in percept.beliefs)
        episode.recent_states.add(state)
        explores = self.learns and self.config.errands
        if explores and (choice := self._pursue_subgoal(episode, percepts, is_idle=False)):
            return choice
        screening = Screening(self.veto)
        if choice := self._pursue_goals(episode, percepts, screening):
            return choice
        if explores and (choice := self._pursue_subgoal(episode, percepts, is_idle=True)):
            return choice
        if choice := self._pursue_goals(episode, self._encoder.searches(episode.scene), screening):
            return choice
        if explores and self._encoder.names_states:
            return self._random_choice(self.explorer.least_sampled_action(state))
        choice = self._random_choice(self.explorer.sample_action(without=screening.vetoed_actions))
        return replace(choice, vetoed=tuple(screening.vetoed))

    def _pursue_goals(
        self, episode: _Episode, percepts: Sequence[Percept[Term]], screening: Screening
    ) -> Choice | None:
        """The first answer that ONA is firm about, or else the one that it desires most."""
        goals = self.goals.stated(episode.achieved)
        best = None
        highest_desire = 0.0
        for percept in percepts:
            if not screening.passes(percept):
                continue
            question = Question(self.knowledge.with_sequences((*episode.achieved, *percept.beliefs)), goals)
            decision, reused = self._ask(question, episode)
            if decision and decision.desire > highest_desire:
                best = self._reasoned_choice(decision, "goal", question, reused)
                if screening.allowed_by or screening.vetoed:
                    best = replace(best, allowed_by=screening.allowed_by, vetoed=tuple(screening.vetoed))
                highest_desire = decision.desire
            if highest_desire >= FIRM_DESIRE:
                break
        return best

    def _pursue_subgoal(self, episode: _Episode, percepts: Sequence[Percept[Term]], is_idle: bool) -> Choice | None:
        percept = self.explorer.advance(episode.subgoal, percepts, is_idle)
        if percept is None or percept.approach is None:
            return None
        operations = self.config.operations
        if touches := [action for action in percept.touches if action in operations]:
            episode.subgoal.subject = None
            action = self.explorer.rng.choice(touches)
            return Choice(action, operations[action], source="errand")
        question = Question(percept.beliefs, (percept.approach,))
        decision, reused = self._ask(question, episode)
        if decision is None:
            return self._random_choice(self.explorer.sample_action())
        return self._reasoned_choice(decision, "errand", question, reused)

    def _ask(self, question: Question, episode: _Episode) -> tuple[Decision | None, bool]:
        """The reasoner's decision, and whether it came from the cache."""
        self.counts["questions"] += 1
        if self._cache and self._cache.is_valid(question, episode.recent_states):
            return self._cache.get(question), True
        self.counts["asked"] += 1
        decision = self.reasoner.ask(question, self.config.think_ticks)
        if decision and not self.learns:
            self._refresher.after_answer(decision)
        if self._cache:
            self._cache.put(question, decision)
        return decision, False

    def _random_choice(self, action: int, unanswered: bool = True) -> Choice:
        return Choice(action, self.config.operations[action], source="random", unanswered=unanswered)

    def _reasoned_choice(self, decision: Decision, source: str, question: Question, reused: bool) -> Choice:
        return Choice(
            action=self._actions[decision.operation],
            operation=decision.operation,
            source=source,
            rule=decision.rule,
            frequency=decision.frequency,
            confidence=decision.confidence,
            beliefs=question.beliefs,
            reused=reused,
            goals=question.goals,
        )

    def _report(self, episode: _Episode, step: Transition, after: AnyScene, achieved: list[Term]) -> None:
        action = int(step.action)
        reported_action = self.explorer.sample_action() if self.config.shuffle_operations else action
        result = StepResult(
            operation=self.config.operations[reported_action],
            achieved=achieved,
            failed=self.goals.failed(episode.scene, action, step.reward, after),
            choice=episode.choice if episode.choice and episode.choice.action == action else None,
        )
        lessons = self._encoder.lessons(episode.scene, action, after)
        reports = [result.report(lesson, self.knowledge, self._history) for lesson in lessons]
        decisive = {report for report, lesson in zip(reports, lessons, strict=True) if lesson.decisive}
        failed = any(report.denied for report in decisive)
        if self._objects and decisive and (touched := self._objects.touched(episode.scene, action)):
            index = next(index for index, report in enumerate(reports) if report in decisive)
            if self._encoder.supports_causes:
                results = self.trials[self._objects.full_contact(touched), result.operation]
                results.update(reports[index].after, reports[index].denied, [HURT] if result.failed else [])
            if self.veto and self._report_features(self.veto, touched.wording, reports[index], result, step.reward):
                reports[index] = reports[index]._replace(denied=())
                decisive.add(reports[index])
        is_fatal = step.terminated and not achieved and step.reward <= 0
        if self._objects:
            self._objects.count_failure(episode.scene, action, failed, bool(achieved))
            self._objects.count_death(episode.scene, action, is_fatal)
        if is_fatal:
            expected = {report: self._history.past_results(report) for report in decisive}
            reports = result.as_fatal(reports, expected)
        self._history.add(decisive.intersection(reports), step.reward)
        denials = self._history.denials(-step.reward if result.failed else 0)
        for report in reports:
            if report.after or report.denied:
                self._tell(report, denials if report.denied else 1, report in decisive, result.must_tell(report))

    def _report_features(self, veto: Veto, wording: Wording, touch: Report, result: StepResult, reward: float) -> bool:
        """Report an object's features, with the result of touching it.

        Returns:
            Whether the touch failed, and only the features are to be blamed. If the kind were blamed when some of its
            objects hurt, ONA might never go for that kind again.
        """
        state = wording.state
        veto.notice(state)
        paid = result.has_paid(touch, self._history.past_results(touch))
        if paid is None:
            return False
        is_known = veto.has_failed(state)
        verdict = veto.verdict(state) if is_known else None
        was_allowed = not is_known or (verdict is not None and verdict.operation == result.operation)
        is_surprise = was_allowed != paid
        denials = self._history.denials(-reward if result.failed else 0)
        for report, is_failure in veto.reports(state, result.operation, paid):
            self._tell(report, denials if is_failure else 1, decisive=False, must_tell=is_surprise)
        if is_surprise:
            veto.forget_verdicts(state)
        if is_surprise and paid:  # Explore the object sooner. A wrong veto is only corrected by trying it.
            self.explorer.tries[wording.subject] //= 2
        # A rule that ONA followed without a check by the veto must be denied, or ONA would follow it for ever.
        was_unchecked = result.rule is not None and not (veto.has_paid(state) and was_allowed)
        return not paid and not was_unchecked and wording.subject in veto.encoder.vetoable

    def _tell(self, report: Report, times: int, decisive: bool, must_tell: bool) -> None:
        if self._cache is None or self._cache.add_report(report, decisive, must_tell):
            for _ in range(times):
                self.reasoner.tell(report)
                self.knowledge.restore(self.reasoner, report)


class Explorer:
    """Samples actions and exploration subgoals. It has its own generator, since ONA's babbling cannot be seeded."""

    def __init__(self, actions: Collection[int], grid: GridSpec | None, seed: object) -> None:
        # Half of the random actions go forward. With fewer, a random walk mostly turns on the spot.
        others = max(len(actions) - 1, 1)
        self._weights = {action: others if grid and grid.motions[action] == FORWARD else 1 for action in actions}
        self.rng = random.Random(str(seed))
        self.tries: Counter[str] = Counter()
        """The subgoals that have been set, by subject."""
        self._samples: Counter[tuple[Hashable, int]] = Counter()

    def sample_action(self, without: Collection[int] = ()) -> int:
        actions = [action for action in self._weights if action not in without] or list(self._weights)
        return self.rng.choices(actions, [self._weights[action] for action in actions])[0]

    def least_sampled_action(self, state: Hashable) -> int:
        """Count-based exploration. Among states, it covers the ground far sooner than a random walk."""
        fewest = min(self._samples[state, action] for action in self._weights)
        action = self.rng.choice([action for action in self._weights if self._samples[state, action] == fewest])
        self._samples[state, action] += 1
        return action

    def advance(self, subgoal: Subgoal, percepts: Sequence[Percept[Term]], is_idle: bool) -> Percept[Term] | None:
        """The subgoal's object in this step, which may be a new one. None if there is no subgoal."""
        percept = next((p for p in percepts if p.subject == subgoal.subject), None) if subgoal.subject else None
        if percept is None or subgoal.steps >= SUBGOAL_STEPS:
            percept = self._sample_object(percepts, is_idle)
            subgoal.subject = percept.subject if percept else None
            subgoal.steps = 0
        if percept is None or percept.subject is None or percept.approach is None:
            return None
        if subgoal.steps == 0:
            self.tries[percept.subject] += 1
        subgoal.steps += 1
        return percept

    def _sample_object(self, percepts: Sequence[Percept[Term]], is_idle: bool) -> Percept[Term] | None:
        """The less often an object has been tried, the likelier it is."""
        objects = [percept for percept in percepts if percept.subject and percept.approach]
        chances = [SUBGOAL_CHANCE / (1 + self.tries[percept.subject or ""]) ** 3 for percept in objects]
        if objects and self.rng.random() < sum(chances) * (IDLE_FACTOR if is_idle else 1):
            return self.rng.choices(objects, chances)[0]
        return None


def _snapshot(observation: Observation) -> object:
    """A value that is equal for equal observations, and that the env cannot change later."""
    if isinstance(observation, np.ndarray):
        return observation.tobytes()
    if isinstance(observation, Mapping):
        return [_snapshot(part) for part in observation.values()]
    if isinstance(observation, tuple | list):
        return [_snapshot(part) for part in observation]
    return observation
