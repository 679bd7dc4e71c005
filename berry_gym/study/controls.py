"""The trivial baselines and the further controls that stand beside the experiments.

The trivial baselines show which metrics can be won with no causal knowledge. Each further control tests another
explanation of a result. The controls have their own panels and their own correction for multiple comparisons, so they
change no test of `experiments.py`, and no experiment passes or fails by them.

B is Q-learning with a causal model (`causal-q`), and C is the same without the model (`q`).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from berry_gym.agents.envs import AnyEnv
from berry_gym.agents.protocol import Transition, interface
from berry_gym.study import experiments
from berry_gym.study.claims import Beats, FurtherControls, Mean, Panel
from berry_gym.study.experiments import DYNA, RANDOM, REGRESSION, B, C
from berry_gym.study.measures import MEASURES
from berry_gym.study.run import Group, Setting
from berry_gym.types import Observation


class EatNone:
    """Walks at random, and uses nothing."""

    prior_knowledge = "none"

    def __init__(self, env: AnyEnv, *, seed: int) -> None:
        legend = interface(env).legend
        assert legend is not None
        self._moves = [number for number, name in enumerate(legend.actions) if name != "use"]
        self._rng = np.random.default_rng(seed)

    def act(self, observation: Observation, body: int = 0) -> int:
        return self._moves[int(self._rng.random() * len(self._moves))]

    def learn(self, transition: Transition) -> None:
        """Learn nothing."""


EAT_ALL = Group("eat-all", "greedy:fair=true")
EAT_NONE = Group("eat-none", EatNone)
GREEDY = Group("greedy", "greedy")


def placebo_of(group: Group) -> Group:
    """The same agent in a world where the rules under test never start."""
    return replace(group, label=f"{group.label}, placebo", placebo=True)


def trivial_baselines_of(panel: Panel) -> tuple[Group, ...]:
    """The trivial baselines of a panel. Those with no model are left out where only models are scored."""
    learner = panel.groups[0]
    if learner.agent is None:
        return ()
    if all(MEASURES[metric].needs_model for metric in panel.primary):
        return (placebo_of(learner),)
    return EAT_ALL, EAT_NONE, GREEDY, placebo_of(learner)


B_PLACEBO = placebo_of(B)
PLANNER = Group("causal-planner", "causal-planner")

DQN_BLIND = Group("dqn, blind", "dqn", {"observation": "blind"}, slow=True)
DQN_POLAR = Group("dqn, nine features", "dqn", {"observation": "polar"}, slow=True)
RANDOM_BLIND = replace(RANDOM, arguments={"observation": "blind"})
NETWORKS = Panel(
    experiments.OBSERVATIONS.setting,
    groups=(experiments.Q_POLAR,),
    others=(experiments.Q_BLIND, DQN_POLAR, DQN_BLIND, experiments.FAIR, RANDOM_BLIND),
    primary=("eating_share",),
    secondary=("move_share",),
    is_open=False,
    title="with a network in place of the table",
)
BLIND_AGENT = FurtherControls(
    panels=(NETWORKS,),
    controls=(
        Beats(NETWORKS, "eating_share", experiments.Q_POLAR, RANDOM_BLIND),
        Beats(NETWORKS, "eating_share", DQN_POLAR, RANDOM_BLIND),
        Beats(NETWORKS, "eating_share", DQN_POLAR, DQN_BLIND),
    ),
    reason="A Q-table over the nine features has 18,000 cells, which may be too many to learn. These controls use a "
    "neural network, as ARLA's learner did.",
)


# Exploration bonuses: B's goes up to 2 where its model is uncertain, and C's is 0.5 for an untried use.
C_CURIOUS = Group("C as curious", f"{C.agent},curiosity=2")
B_INCURIOUS = Group("B, no curiosity", f"{B.agent},curiosity=0")
C_INCURIOUS = Group("C, no curiosity", f"{C.agent},curiosity=0")


def _against_tuned(setting: Setting, metric: str, learning_rate: float, curiosity: float) -> Panel:
    """A panel of B against C with the given settings, and against C with the same exploration bonus as B.

    The settings are the best on `metric`, over seeds 0 to 15, of the learning rates 0.1, 0.3, 0.5 and 0.8, each with
    the curiosities 0, 0.5, 2 and 8. `scripts/study-results tune` at commit dada438 made that search.
    """
    agent = f"{C.agent},learning_rate={learning_rate},curiosity={curiosity}"
    others = (Group(f"C tuned ({learning_rate}, {curiosity})", agent), C_CURIOUS, B_INCURIOUS, C_INCURIOUS)
    title = "with C tuned, and with exploration matched"
    return Panel(setting, groups=(B,), others=others, primary=(metric,), is_open=False, title=title)


def _still_leads(panel: Panel) -> tuple[Beats, ...]:
    (metric,) = panel.primary
    pairs = ((B, panel.others[0]), (B, C_CURIOUS), (B_INCURIOUS, C_INCURIOUS))
    return tuple(Beats(panel, metric, first, second) for first, second in pairs)


TUNING = "A tuned C has its learning rate and curiosity (its exploration bonus) in brackets. B is not tuned."


def _by_dowhy(setting: Setting) -> Panel:
    secondary = ("dowhy_answers", "dowhy_placebo")
    return Panel(
        setting, groups=(B,), primary=("dowhy_link_error",), secondary=secondary, is_open=False, title="by DoWhy"
    )


def _validated(*panels: Panel) -> tuple[Mean, ...]:
    """The claims that DoWhy gives an estimate, and that its error is small. The true effects are 3, 3 and 2."""
    return Mean(panels, "dowhy_answers", B, "above", 0.8), Mean(panels, "dowhy_link_error", B, "below", 0.25)


WATER = _against_tuned(experiments.BERRY, "understanding", learning_rate=0.8, curiosity=2)
WATER_MARKED = _against_tuned(experiments.BERRY_MARKED, "understanding", learning_rate=0.5, curiosity=0.5)
WATER_BY_DOWHY = _by_dowhy(experiments.BERRY)
REASONING = FurtherControls(
    panels=(WATER, WATER_MARKED, WATER_BY_DOWHY),
    controls=(*_still_leads(WATER), *_still_leads(WATER_MARKED), *_validated(WATER_BY_DOWHY)),
    reason=f"{TUNING} DoWhy is given the graph that B learned, and B's own data.",
)

SELECTIVE = Panel(
    experiments.CRYSTAL,
    groups=(B, C),
    others=(DYNA, REGRESSION),
    primary=("net_crystal_meals", "selective_approach"),
    is_open=False,
    title="with metrics on which eating everything scores badly",
)
EXCEPTION = _against_tuned(experiments.CRYSTAL, "chain_recognition", learning_rate=0.8, curiosity=2)
EXCEPTION_MARKED = _against_tuned(experiments.CRYSTAL_MARKED, "chain_recognition", learning_rate=0.5, curiosity=0.5)
AVOIDANCE = FurtherControls(
    panels=(SELECTIVE, EXCEPTION, EXCEPTION_MARKED),
    controls=(
        *(Mean((SELECTIVE,), metric, B, "above", 0) for metric in SELECTIVE.primary),
        *(Beats(SELECTIVE, metric, B, C) for metric in SELECTIVE.primary),
        *_still_leads(EXCEPTION),
        *_still_leads(EXCEPTION_MARKED),
    ),
    reason=TUNING,
)

PLACEBO = Panel(
    experiments.ORANGE,
    groups=(B,),
    others=(B_PLACEBO, C, PLANNER, placebo_of(PLANNER)),
    primary=("orange_seeking", "frozen_orange_eating", "deferral"),
    secondary=("deferral_rise", "testing_reward"),
    is_open=False,
    title="against a placebo, and with an agent that plans",
)
BOOST = _against_tuned(experiments.ORANGE, "testing_reward", learning_rate=0.1, curiosity=8)
DELAY = FurtherControls(
    panels=(PLACEBO, BOOST),
    controls=(
        *(
            Beats(PLACEBO, metric, group, placebo_of(group))
            for group in (B, PLANNER)
            for metric in ("orange_seeking", "frozen_orange_eating")
        ),
        Beats(PLACEBO, "deferral", PLANNER, placebo_of(PLANNER)),
        Mean((PLACEBO,), "deferral_rise", PLANNER, "above", 0),
        Beats(PLACEBO, "testing_reward", PLANNER, B),
        *_still_leads(BOOST),
    ),
    reason=f"In the placebo world, an orange berry starts the timer, but no gain is doubled. {TUNING}",
)

WHAT_IF = tuple(
    Panel(
        panel.setting,
        groups=(B,),
        primary=("what_if_error",),
        secondary=("what_if_predicted", "counterfactual_replayed", "what_if_gain"),
        title="by the agent's own what_if",
    )
    for panel in experiments.MODELS
)
MODELS_BY_DOWHY = tuple(_by_dowhy(panel.setting) for panel in experiments.MODELS)
RIGHT_MODEL = FurtherControls(
    panels=(*WHAT_IF, *MODELS_BY_DOWHY),
    controls=(*(Mean((panel,), "what_if_gain", B, "above", 0) for panel in WHAT_IF[1:]), *_validated(*MODELS_BY_DOWHY)),
    reason="For the pass criteria, the study works out how the berries would change, and asks the model only for each "
    "berry's value. A table of correlations can answer that too. Here the agent is told only the change, and must "
    "predict its consequences itself.",
)

SHARED = {"toxic_since": 0, "flush": 0, "pad_to": ("Berry", "Crystal")}
SAME_POISON = Panel(
    Setting(
        "Crystal after Berry",
        "Crystal",
        SHARED | {"purified_since": 0, "ticks": 200},
        past=Setting("", "Berry", SHARED | {"ticks": 800}, tested_rules=("toxic",)),
    ),
    groups=(B, C),
    others=(DYNA, REGRESSION, B_PLACEBO),
    primary=("reward_gained", "poison_spared"),
)
TRANSFER = FurtherControls(
    panels=(SAME_POISON,),
    controls=(
        *(Mean((SAME_POISON,), metric, B, "above", 0) for metric in SAME_POISON.primary),
        *(Beats(SAME_POISON, metric, B, baseline) for metric in SAME_POISON.primary for baseline in (B_PLACEBO, C)),
    ),
    reason="Berry and Tool Crafting share no kind of object, and the supply of materials limits the swords even for "
    "the oracle. So these controls test transfer from Berry to Crystal, which share the poison. The placebo is first "
    "trained in Berry without the poison.",
)

SPOTS = _against_tuned(experiments.SPOTS.setting, "confounded_probe", learning_rate=0.1, curiosity=2)
UNSEEN = _against_tuned(experiments.UNSEEN.setting, "probe", learning_rate=0.1, curiosity=8)
CONFOUNDING = FurtherControls(
    panels=(SPOTS, UNSEEN), controls=(*_still_leads(SPOTS), *_still_leads(UNSEEN)), reason=TUNING
)

FURTHER = {0: BLIND_AGENT, 1: REASONING, 2: AVOIDANCE, 3: DELAY, 5: RIGHT_MODEL, 6: TRANSFER, 7: CONFOUNDING}
"""By the experiment's number."""
