"""NarsAgent: ONA behind berry-gym's Agent protocol."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TextIO

from berry_gym import Transition, interface
from berry_gym.display import brief
from berry_gym.types import Json, Observation
from berry_gym.validation import number, whole
from nars_agent import explanation, storage
from nars_agent import settings as setup
from nars_agent.causes import CausalView
from nars_agent.goals import GOT_REWARD, Goal, GoalWarning
from nars_agent.knowledge import Knowledge, sources
from nars_agent.knowledge.sources import Source
from nars_agent.narsese import Sentence, Term
from nars_agent.ona import CLOSED, FORKED, OnaError
from nars_agent.perceptions import Perception
from nars_agent.perceptions.features import is_unused_by_veto
from nars_agent.perceptions.grid import find_grid
from nars_agent.perceptions.objects import ObjectEncoder
from nars_agent.player import Player
from nars_agent.reasoner import TABLE_SIZE, Answer, OnaReasoner, Reasoner
from nars_agent.reports import Choice

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

QUERY_TICKS = 200
"""The most cycles that ONA gets to derive a fact that it is asked for."""
RULES_EVERY = 50
"""`reasons` reads ONA's rules again after this many actions. One reading takes longer than many steps."""


class NarsAgent:
    """An agent whose decisions are made by OpenNARS for Applications (ONA).

    ONA learns the rules and chooses the operations. The adapter, which is the Python around ONA, describes one object
    at a time, reports each step, and explores. docs/reference/nars.md lists all that the adapter does.

    ONA runs in a child process of 1 GB. Use the agent in a `with` block, or `close` it. The process also ends with
    garbage collection, and with Python, however Python ends. An agent cannot be used in a forked child. One agent can
    drive many bodies.
    """

    _REASONER_NAME = "ONA"
    _TABLE_SIZE: float = TABLE_SIZE
    __repr__ = brief

    def __init__(
        self,
        env: Any,
        *,
        seed: int = 0,
        goals: Goal | Iterable[Goal | str] = (GOT_REWARD,),
        background: Source | Iterable[Source] = (),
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
        cache: bool | None = None,
        veto: bool | None = None,
    ) -> None:
        """Start the reasoner, and tell it the knowledge.

        Args:
            env: A Gymnasium env with `Discrete` actions, a batch of them, or a PettingZoo env.
            seed: The seed of exploration.
            goals: `Goal`s, in the order in which to pursue them. Each may be a shipped one's name, or `module:NAME`.
            background: Knowledge: Narsese in a string, the path of a `.nal` file, or a list of those.
            preset: The vocabulary for our worlds and MiniGrid: "default", "narca", "manual" or "compact".
            beliefs: The families of beliefs that ONA is told. The default preset has "direction", "reached", "blocked",
                "contexts", "status", "detours" and "unseen", and can add "orientation", "distance" and "change". The
                help of `nars_agent.perceptions.default`, `.narca` and `.manual` describes each preset's families.
            view_radius: ONA is not told of objects further away. By default it is told of all that the env shows.
            think_ticks: ONA's cycles for each question. By default 64; 16 for the other presets, and among discrete
                states. ONA follows one chain of subgoals in a cycle, so with few cycles it overlooks most rules.
            exploration: The share of steps with a random action.
            errands: Whether to set exploration subgoals: ONA walks to a rarely tried object, and a script tries it.
            shuffle_operations: A control, in which reports name a random operation in place of the one that ran.
            perception: A `Perception` of your own, in place of a preset.
            operations: A name for each action, or `{"name": action}` for some of them. ONA holds up to 9. The
                default names are `^move_forwards`, `^rotate_left`, `^rotate_right` and `^use`, or `^move_north` and so
                on. MiniGrid has `^pickup`, `^drop`, `^toggle` and `^done`. Other envs have `^action0` and so on.
            transcript: A file for every line that ONA is sent, with each action and its rule as a comment.
                `NAR shell < file` replays it. The `ona` package installs `NAR` beside your Python.
            cache: Whether to reuse ONA's answers, and send a repeated report less and less often. By default true,
                except for a perception of your own other than `Labels`.
            veto: Whether ONA learns which features of an object make it hurt, and vetoes it by those. If false, each
                set of contexts is a new object to it. By default true with a preset.

        Attributes:
            choice: The last action, with its `source` ("goal", "errand" or "random"), its `rule`, whether it was
                `reused` or `scripted`, the objects that were `vetoed`, and the rule that it was `allowed_by`. Its
                `label` names the kind of action in words.
            settings: The settings with their defaults filled in, as they are saved.

        Raises:
            ValueError: If a setting does not fit the env.
            TypeError: If a setting has the wrong type, or the env's observations need a perception of your own.
            NarseseError: If ONA would die on the knowledge, misread it, or never act on it.
            FileExistsError: If `transcript` names a file that is no earlier transcript.
            OnaError: If the ONA program is missing or does not run.
        """
        decodes = perception is None
        decodes_minigrid = decodes and not setup.is_discrete(interface(env).observation_space)
        self.made_for = interface(env, decodes=decodes, extra_features=False, decodes_minigrid=decodes_minigrid)
        observations, action_space, self._legend = self.made_for
        actions = range(int(action_space.start), int(action_space.start + action_space.n))
        grid = find_grid(observations, len(actions), self._legend)
        uses_preset = grid is not None and perception is None
        if not uses_preset and (preset, beliefs, view_radius) != ("default", None, None):
            raise ValueError(
                "preset, beliefs and view_radius set the shipped perception of berry-gym's worlds and MiniGrid. "
                "Leave them out for another env, or with a perception of your own."
            )
        self._seed = whole("seed", seed, 0)
        families = setup.check_families(preset, beliefs)
        radius = None if view_radius is None else whole("view_radius", view_radius, 0)
        named_actions = setup.check_operations(operations, actions, grid)
        encoder = setup.make_encoder(observations, grid, perception, preset, families, radius)

        if cache is None:
            cache = uses_preset or encoder.names_states
        if veto is None:
            veto = uses_preset
        if setup.check_switch("veto", veto):
            if not isinstance(encoder, ObjectEncoder):
                raise ValueError("The veto needs a preset that speaks of one object at a time. Leave out veto=True.")
            encoder.use_veto(self._legend)
        if think_ticks is None:
            think_ticks = setup.STATE_THINK_TICKS if encoder.names_states else setup.PRESETS[preset].think_ticks
        self._config = config = setup.Config(
            encoder=encoder,
            goals=setup.check_goals(goals, encoder),
            operations=named_actions,
            think_ticks=whole("think_ticks", think_ticks, 0, setup.MAX_THINK_TICKS),
            exploration=number("exploration", exploration, 0, 1),
            errands=setup.check_switch("errands", errands),
            shuffle_operations=setup.check_switch("shuffle_operations", shuffle_operations),
            cache=setup.check_switch("cache", cache),
        )
        self._words = encoder.words
        self._operations = list(named_actions.values())
        self._goal_terms = [goal.term for goal in config.goals]

        given = sources.read(() if background is None else background, "background", self._operations)
        lines = list(given)
        for goal in config.goals:
            lines += sources.read(goal.knowledge, f"{goal.name}'s knowledge", self._operations)
        self._knowledge = Knowledge(encoder, preset, self._goal_terms, self._operations)
        self._knowledge.add(lines, is_saved=isinstance(background, storage.SavedBackground))

        self.settings: Json = {
            "goals": [goal.name for goal in config.goals],
            "background": [str(line.sentence) for line in given],
            "preset": preset,
            "beliefs": None if beliefs is None else families,
            "view_radius": radius,
            "think_ticks": config.think_ticks,
            "exploration": config.exploration,
            "errands": config.errands,
            "shuffle_operations": config.shuffle_operations,
            "cache": config.cache,
            "veto": bool(veto),
            "perception": None if perception is None else type(perception).__name__,
            "operations": {str(operation): action for action, operation in named_actions.items()},
        }
        self.choice: Choice | None = None
        self._env_actions = [motion.operation for motion in grid.motions] if grid else len(actions)
        self._owner = os.getpid()
        self._final_rules: list[Sentence] | None = None
        self._rules_read: list[Sentence] = []
        self._rules_read_at = -RULES_EVERY - 1
        self._frozen_reasoner: Reasoner | None = None
        self._query_reasoner: Reasoner | None = None
        self._query_reasoner_is_current = False
        self._transcript = None if transcript is None else storage.open_transcript(transcript)
        reasoner = self._new_reasoner(self._transcript)
        self._learner = self._player = Player(config, self._knowledge, reasoner, seed, learns=True)
        reasoner.believe(self._knowledge.sentences)

    def act(self, observation: Observation, body: int = 0) -> int:
        """Choose an action. `choice` then says why.

        Args:
            observation: The env's observation.
            body: Which copy of a batch, or which body of a population, is to act.

        Returns:
            The action.
        """
        self._check_usable()
        choice = self._player.act(observation, body)
        if self._transcript and self._player.learns:
            self._learner.reasoner.note(f"action {self._learner.counts['actions']}, body {body}, {choice}")
        self.choice = choice.respelled(self._words.spell_out)
        return choice.action

    def learn(self, transition: Transition) -> None:
        """Report a step to ONA. Inside `frozen`, only follow which goals the episode has achieved.

        Args:
            transition: The step. Its action may be a teacher's.
        """
        self._check_usable()
        self._player.learn(transition)

    def end_episode(self) -> None:
        """Forget each body's last scene, subgoal and achieved goals."""
        self._player.end_episode()

    def end_run(self) -> None:
        """Give a `GoalWarning` if a goal seems mistaken, or has come in more ways than ONA can hold."""
        if crowding := self._learner.crowding(self._TABLE_SIZE):
            warnings.warn(crowding, GoalWarning, stacklevel=3)
        if message := self._learner.goals.warning():
            warnings.warn(message, GoalWarning, stacklevel=3)

    def reasons(self, body: int = 0) -> dict[str, str | list[str]]:
        """Say why a body's last action was taken, for `berry_gym.watch`.

        Args:
            body: The body, which has acted and not yet learned from that step.

        Returns:
            Texts by heading: who chose the action and, if ONA did, on what beliefs, for what goal and by which rules.
        """
        choice = self._player.choice_of(body)
        if choice is None:
            return {}
        actions = self._learner.counts["actions"]
        is_stale = actions - self._rules_read_at > (RULES_EVERY if self._player.learns else 0)
        if choice.rule and is_stale:
            self._rules_read = self._rules()
            self._rules_read_at = actions
        return explanation.reasons(choice, self._rules_read, self._words, self._REASONER_NAME)

    def tell(self, narsese: Source | Iterable[Source]) -> None:
        """Add to the background knowledge, at any time.

        Args:
            narsese: Narsese in a string, the path of a `.nal` file, or a list of those.

        Raises:
            NarseseError: If a sentence is refused. The knowledge is then as it was.
        """
        self._check_usable()
        lines = sources.read(narsese, "The knowledge", self._operations)
        # Each warning is given once, so a sentence needs a name that differs from those of earlier calls.
        lines = [line._replace(where=f"The sentence {line.sentence.term}") for line in lines]
        earlier = self._knowledge.background
        sentences = self._knowledge.add(lines)
        if isinstance(self._config.encoder, ObjectEncoder):
            sentences += self._knowledge.generalise(self._rules(), earlier)
        self.settings["background"] = [*self.settings["background"], *(str(line.sentence) for line in lines)]
        for player in {self._learner, self._player}:
            player.believe(sentences)
        self._query_reasoner_is_current = False

    def ask(self, question: str) -> Answer | None:
        """Ask ONA a question. That changes no later action.

        A question about a rule is answered from the given and the learned rules. Any other question goes to a further
        ONA process, which holds only the given facts and thinks for up to 200 cycles. That process knows nothing of
        contexts, and does not take back a conclusion when a premise is denied later.

        Args:
            question: A question in Narsese, such as `<{plum} --> fruit>?` or `<?what =/> GOT_REWARD>?`.

        Returns:
            The best answer, with its `term`, `frequency` and `confidence`, or None.

        Raises:
            NarseseError: If it is no question that ONA can read.
        """
        self._check_usable()
        sentence = self._knowledge.question(sources.read_question(question))
        if sentence.is_rule or sentence.tense:
            answer = self._learner.reasoner.query(sentence) or self._knowledge.look_up(sentence)
        else:
            try:
                answer = self._current_query_reasoner().query(sentence, QUERY_TICKS)
            except OnaError:  # That process holds only the given facts, so a new one answers as well.
                self._query_reasoner_is_current = False
                answer = self._current_query_reasoner().query(sentence, QUERY_TICKS)
        return answer._replace(term=self._words.spell_out(answer.term)) if answer else None

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Neither learn nor explore, for the length of a `with` block.

        Even a question changes ONA a little, so a second process answers in the block, from a copy of the rules.
        """
        self._check_usable()
        rules = self._rules()
        player = self._player
        choice = self.choice
        self._frozen_reasoner = self._empty_reasoner(self._frozen_reasoner)
        self._frozen_reasoner.believe([*(one for one in self._knowledge.sentences if not one.is_rule), *rules])
        seed = f"frozen {self._seed}"
        self._player = Player(self._config, self._knowledge, self._frozen_reasoner, seed, learns=False)
        try:
            yield
        finally:
            self._player = player
            self.choice = choice

    def close(self) -> None:
        """End the agent's processes. It can still be saved, and list and explain its rules."""
        try:
            with suppress(OnaError):
                self._final_rules = self._rules()
        finally:
            for reasoner in filter(None, (self._learner.reasoner, self._frozen_reasoner, self._query_reasoner)):
                reasoner.close()
            if self._transcript:
                self._transcript.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Save ONA's rules as `memory.nal`, and the settings and knowledge as `agent.json`.

        Args:
            folder: The folder. An earlier save in it is replaced.

        Raises:
            FileExistsError: If it has a file of either name that is no saved NARS agent's.
        """
        header = {"settings": self.settings, "seed": self._seed, "actions": self._env_actions}
        storage.write(folder, header, self._learner, self._rules())

    @classmethod
    def load(cls, folder: str | os.PathLike[str], env: Any, **settings: Any) -> Self:
        """Load a saved agent. One that was saved before format 3 loads with `veto=False`.

        Args:
            folder: The folder that `save` wrote.
            env: An env with the same actions as the one in which the agent learned.
            **settings: Any of the class's settings, in place of the saved ones. Code is not saved: to play on, pass
                again any `goals=` or `perception=` of your own. Without them the agent can still `explain` itself.

        Returns:
            The agent, with a process of its own.

        Raises:
            FileNotFoundError: If the folder holds no saved NARS agent.
            ValueError: If its files are damaged or of a newer format, or the env has other actions.
        """
        record, rules = storage.read(folder)
        agent = cls(env, **storage.arguments(record, settings))
        try:
            if record.get("actions") != agent._env_actions:
                raise ValueError(
                    f"The agent in {folder} learned with the actions {record.get('actions')}, and this env has "
                    f"{agent._env_actions}. Load it for an env like the one in which it learned."
                )
            storage.restore(agent._learner, record, rules)
        except BaseException:
            agent.close()
            raise
        return agent

    def stats(self) -> dict[str, float]:
        """Statistics of the actions so far.

        Returns:
            `ona_share`, `errand_share` and `random_share`: the shares of actions that ONA chose for the agent's goals,
            that served an exploration subgoal, and that were random. They add up to 1.
            `scripted_share`: the scripted last actions of exploration subgoals, which are part of `errand_share`.
            `reused_share`: the actions that were a cached answer, which are part of the first two shares.
            `asked_share`: the share of questions that reached ONA.
            `achieved_NAME`: how often each goal was achieved.
        """
        return self._player.stats()

    @property
    def versions(self) -> dict[str, str]:
        """ONA's version, for a run's record."""
        return self._learner.reasoner.versions

    @property
    def prior_knowledge(self) -> str:
        """What the agent was given beyond observations and rewards, in words, for reports."""
        parts = ["what its actions point at"] if self._config.encoder.grid else []
        if self._config.errands and self._config.encoder.grid:
            parts.append("that new objects are worth trying")
        if list(self._config.goals) != [GOT_REWARD]:
            parts.append(f"the goals {', '.join(self.settings['goals'])}")
        if self._knowledge.written:
            parts.append("background knowledge")
        return "; ".join(parts) or "none"

    @property
    def vocabulary(self) -> list[str]:
        """The goals, the operations, and the perception's beliefs, with the veto's terms, in sorted order."""
        veto = self._learner.veto
        terms = {*self._config.encoder.vocabulary(), *(veto.features.vocabulary() if veto else ())}
        beliefs = map(self._words.spell_out, terms)
        return sorted(map(str, {*beliefs, *self._goal_terms, *self._operations}))

    def narsese(self, observation: Observation, before: Observation = None, action: int | None = None) -> list[str]:
        """Show what ONA would be told of an observation.

        Args:
            observation: The env's observation.
            before: The observation before it, which beliefs about changes need.
            action: The action between the two.

        Returns:
            The beliefs, as sentences of Narsese.
        """
        encoder = self._config.encoder
        last = None if before is None else encoder.decode(before, None, None)
        scene = encoder.decode(observation, last, action)
        veto = self._learner.veto
        beliefs: list[Term] = []
        for percept in encoder.percepts(scene):
            beliefs += [*(veto.beliefs(percept) if veto else ()), *percept.beliefs]
        changes = encoder.changes(last, action, scene)
        return [f"{self._words.spell_out(belief)}. :|:" for belief in (*changes, *beliefs)]

    def rules(self) -> pd.DataFrame:
        """List ONA's rules, which are its temporal implications. This also works after `close`.

        Returns:
            One row for each, most expected first: `rule`, `condition`, `operation`, `result`, `frequency`,
            `confidence`, `expectation`, `english`, and whether it was `given`.
        """
        import pandas as pd

        table = explanation.tabulate(self._rules(), self._words, self._knowledge.has_rule)
        return pd.DataFrame(table, columns=explanation.RuleRow._fields)

    def explain(self) -> str:
        """Put the rules into English.

        Returns:
            A text with each rule's truth value: first what the agent was told, then what it has learned. Of the
            veto's rules, it lists the simplest ones that predict a harm.
        """
        facts = [str(replace(fact, term=self._words.spell_out(fact.term))) for fact in self._knowledge.facts()]
        is_given = self._knowledge.has_rule
        return explanation.explain(self._rules(), self._words, is_given, self._goal_terms, facts, self._REASONER_NAME)

    def causal_graph(self) -> nx.DiGraph:
        """Read the rules as a causal graph.

        A feature is a cause if it moves the frequency of harm by three standard errors, whichever other feature is held
        fixed. An item is also a cause if it is in a smallest set of items with which the outcome came. Edges to rewards
        need the goal `GOT_REWARD`. The graph shows the rules that ONA holds now, and lacks any that ONA has dropped.

        Returns:
            A graph with the node names of `env.unwrapped.truth.graph()`.

        Raises:
            NotImplementedError: Unless the agent has the default preset, on one of berry-gym's worlds. A world with a
                sign also needs `veto=False`.
        """
        return self._causes().graph()

    def estimate_effect(
        self, treatment: str, outcome: str, treatment_value: float = 1, given: Mapping[str, float] | None = None
    ) -> float:
        """Estimate a causal effect from the rules' frequencies.

        ONA counts each prediction slightly against its rule, so a certain result has a frequency of about 0.96. A large
        loss is reported more than once, which lowers the effect of a use that sometimes pays and sometimes costs.
        Effects on rewards need the goal `GOT_REWARD`.

        Args:
            treatment: A use, such as "use_blue", or one of the legend's variables.
            outcome: A reward, such as "reward_blue", or an item, a timer or a flag.
            treatment_value: 1 or 0. It is compared with 0.
            given: Variables to hold at 1 or 0.

        Returns:
            The effect on the sign of a reward, as ONA knows no sizes, or on the chance of any other outcome. It is 0
            if the agent has tried the use and the outcome never came. It is NaN if the agent has no evidence for one
            side of the comparison.

        Raises:
            ValueError: If a name is not the world's, or the value is neither 0 nor 1. Also if ONA's table of 20 rules
                about the outcome is full, since ONA then drops the failures and the estimate would be too high.
            NotImplementedError: Unless the agent has the default preset, on one of berry-gym's worlds. A world with a
                sign also needs `veto=False`.
        """
        return self._causes().effect(treatment, outcome, treatment_value, given or {})

    def _causes(self) -> CausalView:
        if self._legend is None or not self._config.encoder.supports_causes:
            raise NotImplementedError(
                "Causes are read from the rules of the default preset, on berry-gym's own worlds. "
                "In a world with a sign, that needs veto=False."
            )
        return CausalView(self._rules(), self._learner, self._legend, self._TABLE_SIZE)

    def _new_reasoner(self, transcript: TextIO | None = None, for_facts: bool = False) -> Reasoner:
        compares = for_facts or self._config.encoder.compares_statements
        has_facts = for_facts or bool(self._knowledge.facts())
        return OnaReasoner(self._operations, transcript, compares=compares, has_facts=has_facts)

    def _empty_reasoner(self, old: Reasoner | None, for_facts: bool = False) -> Reasoner:
        """Clear the old reasoner, which is quicker than starting a process. Start one if it is missing or dead."""
        if old is not None:
            with suppress(OnaError):
                old.forget()
                return old
        return self._new_reasoner(for_facts=for_facts)

    def _current_query_reasoner(self) -> Reasoner:
        """The reasoner that holds the given facts. ONA combines facts endlessly, which would slow down play."""
        if self._query_reasoner is None or not self._query_reasoner_is_current:
            self._query_reasoner = self._empty_reasoner(self._query_reasoner, for_facts=True)
            self._query_reasoner.believe(self._knowledge.facts())
            self._query_reasoner_is_current = True
        return self._query_reasoner

    def _check_usable(self) -> None:
        if os.getpid() != self._owner:
            raise OnaError(FORKED)
        if self._final_rules is not None:
            raise OnaError(CLOSED)

    def _rules(self) -> list[Sentence]:
        if self._final_rules is not None:
            return self._final_rules
        rules = [rule for rule in self._learner.reasoner.rules() if not is_unused_by_veto(rule.term, self._words)]
        return self._knowledge.with_dropped(rules)
