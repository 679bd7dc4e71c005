"""NarsAgent: ONA behind berry-gym's Agent protocol."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Self, TextIO

from berry_gym import Legend, Transition, interface
from berry_gym.display import brief
from berry_gym.validation import number, whole
from nars_agent import causes, explanation, knowledge, storage
from nars_agent import settings as check
from nars_agent.dialogue import Answer, Choice, Reasoning
from nars_agent.explanation import reasons
from nars_agent.goals import GOT_REWARD, SHIPPED, Goal
from nars_agent.knowledge.given import generalised
from nars_agent.narsese import Sentence, is_rule, normal_form
from nars_agent.ona import CLOSED, FORKED, OnaError
from nars_agent.perceptions.narca import Narca
from nars_agent.perceptions.objects import Focus, OneAtATime
from nars_agent.perceptions.protocol import Labels, Perception
from nars_agent.player import Plan, Player
from nars_agent.reasoner import Reasoner
from nars_agent.reports import GoalWarning
from nars_agent.storage import check_save_folder, open_transcript

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

QUERY_TICKS = 200
"""The most cycles that ONA gets to derive a fact that it is asked for."""
RULES_EVERY = 50
"""Actions for which `reasons` keeps its copy of the rules, as reading them takes longer than many steps."""


class _SavedKnowledge(list[str]):
    """The background of a saved agent."""


class NarsAgent:
    """An agent whose decisions are made by OpenNARS for Applications. docs/reference/nars.md has the settings."""

    _REASONER = "ONA"
    __repr__ = brief

    def __init__(
        self,
        env: Any,
        *,
        seed: int = 0,
        goals: Goal | Iterable[Goal | str] = (GOT_REWARD,),
        background: knowledge.Source | Iterable[knowledge.Source] = (),
        preset: str = "default",
        beliefs: Iterable[str] | None = None,
        view_radius: int | None = None,
        think_ticks: int | None = None,
        exploration: float = 0.05,
        errands: bool = True,
        shuffle_operations: bool = False,
        perception: Perception | None = None,
        operations: Sequence[str] | Mapping[str, int] | None = None,
        transcript: str | os.PathLike[str] | None = None,
        thrift: bool | None = None,
    ) -> None:
        self.made_for = interface(env, decodes=perception is None)
        observations, actions, self._legend = self.made_for
        body = check.body(observations, actions, self._legend)
        if (body is None or perception is not None) and (preset, beliefs, view_radius) != ("default", None, None):
            raise ValueError(
                "preset, beliefs and view_radius set the shipped perception of berry-gym's worlds and MiniGrid. "
                "Leave them out for another env, or with a perception of your own."
            )
        check.own_perception(perception)
        self._seed = whole("seed", seed, 0)
        families = check.families(preset, beliefs)
        wanted = check.goals(goals)
        named = check.operations(operations, actions, body)
        radius = None if view_radius is None else whole("view_radius", view_radius, 0)
        defaults = check.PRESETS[preset]
        given = knowledge.read(() if background is None else background, "background", named.values())
        lines = given + [
            k for g in wanted for k in knowledge.read(g.knowledge, f"{g.name}'s knowledge", named.values())
        ]
        seeing = perception or check.perception(observations, body, preset, families, radius)
        check.goals_fit(wanted, seeing)
        self._knowledge = knowledge.Knowledge(seeing, preset, [goal.term for goal in wanted], named.values())
        if thrift is None:
            thrift = defaults.thrift and isinstance(perception, Labels | None)
        if think_ticks is None:
            think_ticks = check.STATE_THINK_TICKS if thrift and isinstance(seeing, Labels) else defaults.think_ticks
        self._plan = Plan(
            perception=seeing,
            goals=wanted,
            knowledge=self._knowledge,
            operations=named,
            weights=check.weights(named, body),
            think_ticks=whole("think_ticks", think_ticks, 0, check.MOST_THINK_TICKS),
            exploration=number("exploration", exploration, 0, 1),
            errands=check.switch("errands", errands),
            shuffle_operations=check.switch("shuffle_operations", shuffle_operations),
            thrift=check.switch("thrift", thrift),
        )
        self._knowledge.add(lines, stacklevel=2, is_saved=isinstance(background, _SavedKnowledge))
        self.settings: dict[str, Any] = {
            "goals": [goal.name for goal in wanted],
            "background": [str(line.sentence) for line in given],
            "preset": preset,
            "beliefs": None if beliefs is None else families,
            "view_radius": radius,
            "think_ticks": self._plan.think_ticks,
            "exploration": self._plan.exploration,
            "errands": self._plan.errands,
            "shuffle_operations": self._plan.shuffle_operations,
            "thrift": self._plan.thrift,
            "perception": None if perception is None else type(perception).__name__,
            "operations": {operation: action for action, operation in named.items()},
        }
        self.choice: Choice | None = None
        """The last action, and the rule that chose it."""
        self._objects = seeing if isinstance(seeing, OneAtATime) else None
        self._owner = os.getpid()
        self._final_rules: list[Sentence] | None = None
        self._rules_read: list[explanation.Rule] = []
        self._rules_read_at = -RULES_EVERY - 1
        self._twin: Reasoning | None = None
        self._scholar: Reasoning | None = None
        self._scholar_is_current = False
        self._actions = [motion.operation for motion in body.motions] if body else int(actions.n)
        self._transcript = None if transcript is None else open_transcript(transcript)
        self._learner = self._player = Player(self._plan, self._new_reasoner(self._transcript), seed, learns=True)
        self._learner.reasoner.believe(self._knowledge.sentences)

    def act(self, observation: Any, body: int = 0) -> int:
        self._check_usable()
        choice = self._player.act(observation, body)
        if self._transcript and self._player.learns:
            self._learner.reasoner.note(f"action {self._learner.counts['actions']}, body {body}, {choice}")
        self.choice = choice.respelled(self._spelled_out)
        return choice.action

    def learn(self, transition: Transition) -> None:
        self._check_usable()
        self._player.learn(transition)

    def end_episode(self) -> None:
        self._player.end_episode()

    def end_run(self) -> None:
        if doubt := self._learner.progress.doubt():
            warnings.warn(doubt, GoalWarning, stacklevel=3)

    def reasons(self, body: int = 0) -> dict[str, Any]:
        """Who chose the body's last action; and if the reasoner did, on what beliefs, for what goal, by which rules."""
        choice = self._player.choice_of(body)
        if choice is None:
            return {}
        actions = self._learner.counts["actions"]
        is_stale = actions - self._rules_read_at > (RULES_EVERY if self._player.learns else 0)
        if choice.rule and is_stale:
            self._rules_read = self._table()
            self._rules_read_at = actions
        return reasons(choice.respelled(self._spelled_out), self._rules_read, self._REASONER)

    def tell(self, narsese: knowledge.Source | Iterable[knowledge.Source]) -> None:
        """Add to the background knowledge, at any time."""
        self._check_usable()
        lines = knowledge.read(narsese, "The knowledge", self._plan.operations.values())
        lore = self._objects.lore if self._objects else None
        sentences = self._knowledge.add(lines, stacklevel=2)
        if self._objects and lore is not None:
            learned = [rule for rule in self._rules() if not self._knowledge.has_rule(str(rule.term))]
            sentences += generalised(learned, self._objects, lore)
        self.settings["background"] = [*self.settings["background"], *(str(line.sentence) for line in lines)]
        for player in {self._learner, self._player}:
            player.believe(sentences)
        self._scholar_is_current = False

    def ask(self, question: str) -> Answer | None:
        """ONA's best answer to a question such as `<{plum} --> fruit>?`, or None. Asking changes no later action."""
        self._check_usable()
        written = knowledge.read_question(question)
        sentence = self._knowledge.question(written)
        if is_rule(sentence) or sentence.tense:
            answer = self._learner.reasoner.query(sentence) or self._knowledge.dropped(sentence)
        else:
            try:
                answer = self._current_scholar().query(sentence, QUERY_TICKS)
            except OnaError:  # That process holds only the given facts, so a new one answers as well.
                self._scholar_is_current = False
                answer = self._current_scholar().query(sentence, QUERY_TICKS)
        return answer and answer._replace(term=self._spelled_out(answer.term))

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Even a question changes ONA a little, so a second process answers in here, from a copy of the rules."""
        self._check_usable()
        rules = self._rules()
        player = self._player
        choice = self.choice
        self._twin = self._emptied(self._twin)
        self._twin.believe([*self._other_than_rules(), *rules])
        self._player = Player(self._plan, self._twin, f"frozen {self._seed}", learns=False)
        try:
            yield
        finally:
            self._player = player
            self.choice = choice

    def close(self) -> None:
        try:
            with suppress(OnaError):
                self._final_rules = self._rules()
        finally:
            for reasoner in filter(None, (self._learner.reasoner, self._twin, self._scholar)):
                reasoner.close()
            if self._transcript:
                self._transcript.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def save(self, folder: str | os.PathLike[str]) -> None:
        check_save_folder(folder)
        own = [goal.name for goal in self._plan.goals if goal != SHIPPED.get(goal.name)]
        rules = self._rules()
        trials = sorted([*touch, sorted(results)] for touch, results in self._learner.trials.items())
        said = set(re.findall(r"[\w.-]+", " ".join(map(str, [*rules, *trials]))))
        record = {
            "settings": self.settings,
            "seed": self._seed,
            "own_goals": own,
            "meanings": {word: names for word, names in self._meanings.items() if word in said},
            "actions": self._actions,
            "tries": self._learner.explorer.tries,
            "trials": trials,
            "setbacks": +self._objects.setbacks if self._objects else {},
        }
        storage.write(folder, record, rules)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], env: Any, **settings: Any) -> Self:
        """Code is not saved: to play on, pass again any `goals=` or `perception=` of your own."""
        record, rules = storage.read(folder)
        stored = {"seed": record["seed"], **record["settings"]}
        own = record["own_goals"]
        stored["goals"] = [
            Goal(name, storage.Missing("goals").refuse) if name in own else name for name in stored["goals"]
        ]
        stored["perception"] = stored.get("perception") and storage.Missing("perception")
        stored["background"] = _SavedKnowledge(stored["background"])
        agent = cls(env, **stored | settings)
        try:
            if record.get("actions") != agent._actions:
                raise ValueError(
                    f"The agent in {folder} learned with the actions {record.get('actions')}, and this env has "
                    f"{agent._actions}. Load it for an env like the one in which it learned."
                )
            # The saved rules hold the earlier knowledge, as experience has revised it.
            reasoner = agent._learner.reasoner
            known = {normal_form(rule.term) for rule in rules}
            reasoner.forget()
            reasoner.believe(
                [*(one for one in agent._knowledge.sentences if normal_form(one.term) not in known), *rules]
            )
            agent._knowledge.revised_as(rules)
        except BaseException:
            agent.close()
            raise
        agent._meanings.update({word: tuple(names) for word, names in record["meanings"].items()})
        agent._learner.explorer.tries.update(record["tries"])
        for condition, operation, results in record["trials"]:
            agent._learner.trials[condition, operation].update(results)
        if agent._objects:
            agent._objects.setbacks.update(record["setbacks"])
        return agent

    def stats(self) -> dict[str, float]:
        """Shares of the actions and of the questions so far, and how often each goal was achieved."""
        return self._player.stats()

    @property
    def versions(self) -> dict[str, str]:
        return self._learner.reasoner.versions

    @property
    def prior_knowledge(self) -> str:
        parts = ["what its actions point at"] if hasattr(self._plan.perception, "body") else []
        if self._plan.errands and self._objects:
            parts.append("that new objects are worth trying")
        if list(self._plan.goals) != [GOT_REWARD]:
            parts.append(f"the goals {', '.join(self.settings['goals'])}")
        if self._knowledge.written:
            parts.append("background knowledge")
        return "; ".join(parts) or "none"

    @property
    def vocabulary(self) -> list[str]:
        """The goals, the operations, and the beliefs that the perception can list."""
        said: Iterable[str] = getattr(self._plan.perception, "vocabulary", list)()
        return sorted(
            {*map(self._spelled_out, said), *(goal.term for goal in self._plan.goals), *self._plan.operations.values()}
        )

    def narsese(self, observation: Any, before: Any = None, action: int | None = None) -> list[str]:
        """The beliefs about an observation. Changes need the observation `before` it, and the `action` between."""
        perception = self._plan.perception
        last = None if before is None else perception.decode(before, None, None)
        scene = perception.decode(observation, last, action)
        beliefs = [belief for percept in perception.percepts(scene) for belief in percept.beliefs]
        if isinstance(perception, Narca) and last is not None and action is not None:
            beliefs = [*perception.came_closer(last, action, scene), *beliefs]
        return [f"{self._spelled_out(belief)}. :|:" for belief in beliefs]

    def rules(self) -> pd.DataFrame:
        """ONA's temporal implications, most expected first."""
        import pandas as pd

        return pd.DataFrame(self._table(), columns=explanation.Rule._fields)

    def explain(self) -> str:
        facts = [self._spelled_out(str(fact)) for fact in self._knowledge.facts(self._knowledge.written)]
        return explanation.explain(self._table(), [goal.term for goal in self._plan.goals], facts, self._REASONER)

    def causal_graph(self) -> nx.DiGraph:
        return causes.graph(*self._findings())

    def estimate_effect(
        self, treatment: str, outcome: str, treatment_value: float = 1, given: Mapping[str, float] | None = None
    ) -> float:
        """The effect on the sign of a reward, as ONA knows no sizes, or on the chance of an item or a timer.

        It is NaN if the agent has no evidence for one side of the comparison.
        """
        found, legend = self._findings()
        assert isinstance(self._objects, Focus)
        tried = causes.trials(self._learner.trials, self._objects, self._plan.goals, legend)
        return causes.effect(found, tried, legend, treatment, outcome, treatment_value, given or {})

    def _findings(self) -> tuple[list[causes.Finding], Legend]:
        if self._legend is None or not isinstance(self._objects, Focus):
            raise NotImplementedError(
                "Causes are read from the rules of the default preset, on berry-gym's own worlds."
            )
        return causes.findings(self._rules(), self._meanings, self._legend), self._legend

    def _new_reasoner(self, transcript: TextIO | None = None, for_facts: bool = False) -> Reasoning:
        compares = for_facts or not isinstance(self._objects, Narca)
        return Reasoner(list(self._plan.operations.values()), transcript, self._plan.thrift, compares)

    def _emptied(self, reasoner: Reasoning | None, for_facts: bool = False) -> Reasoning:
        """Clearing a process is quicker than starting one. One that has died is replaced."""
        if reasoner is not None:
            with suppress(OnaError):
                reasoner.forget()
                return reasoner
        return self._new_reasoner(for_facts=for_facts)

    def _current_scholar(self) -> Reasoning:
        """Facts go on combining for ever, which would slow the process that plays. So they get one of their own."""
        if self._scholar is None or not self._scholar_is_current:
            self._scholar = self._emptied(self._scholar, for_facts=True)
            self._scholar.believe(self._knowledge.facts(self._knowledge.written))
            self._scholar_is_current = True
        return self._scholar

    def _check_usable(self) -> None:
        if os.getpid() != self._owner:
            raise OnaError(FORKED)
        if self._final_rules is not None:
            raise OnaError(CLOSED)

    @property
    def _meanings(self) -> dict[str, tuple[str, ...]]:
        return self._objects.words.meanings if self._objects else {}

    def _spelled_out(self, text: str) -> str:
        return self._objects.words.spelled_out(text) if self._objects else text

    def _table(self) -> list[explanation.Rule]:
        return explanation.tabulate(self._rules(), self._meanings, self._knowledge.has_rule, self._spelled_out)

    def _rules(self) -> list[Sentence]:
        if self._final_rules is not None:
            return self._final_rules
        return self._knowledge.among(self._learner.reasoner.rules())

    def _other_than_rules(self) -> list[Sentence]:
        return [sentence for sentence in self._knowledge.sentences if not is_rule(sentence)]
