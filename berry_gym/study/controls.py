"""The trivial baselines and further controls that stand beside the experiments."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from berry_gym.agents.protocol import Transition, interface
from berry_gym.study import experiments
from berry_gym.study.claims import Beats, Further, Mean, Panel
from berry_gym.study.experiments import DYNA, RANDOM, REGRESSION, B, C
from berry_gym.study.measures import MEASURES
from berry_gym.study.run import Group, Setting

# Groups that understand nothing, to show which metrics can be won without understanding.


class EatNone:
    """Walks at random, and uses nothing."""

    prior_knowledge = "none"

    def __init__(self, env: Any, *, seed: int) -> None:
        legend = interface(env).legend
        assert legend is not None
        self._moves = [number for number, name in enumerate(legend.actions) if name != "use"]
        self._rng = np.random.default_rng(seed)

    def act(self, observation: Any, body: int = 0) -> int:
        return self._moves[int(self._rng.random() * len(self._moves))]

    def learn(self, transition: Transition) -> None:
        """It learns nothing."""


EAT_ALL = Group("eat-all", "greedy:fair=true")
EAT_NONE = Group("eat-none", EatNone)
GREEDY = Group("greedy", "greedy")


def placebo_of(group: Group) -> Group:
    return replace(group, label=f"{group.label}, placebo", placebo=True)


def fools_of(panel: Panel) -> tuple[Group, ...]:
    """The three that do not learn have no model, so they stay out where only models are scored."""
    learner = panel.groups[0]
    if learner.agent is None:
        return ()
    if all(MEASURES[metric].needs_model for metric in panel.primary):
        return (placebo_of(learner),)
    return EAT_ALL, EAT_NONE, GREEDY, placebo_of(learner)


# Further controls, which stand beside the experiments of `plan.py`.
#
# Each tries to explain a result of its experiment away. They have panels of their own and a correction of their own, so
# they change no test of that plan, and decide no pass.

B_PLACEBO = placebo_of(B)
PLANNER = Group("causal-planner", "causal-planner")

DQN_BLIND = Group("dqn, blind", "dqn", {"observation": "blind"}, slow=True)
DQN_POLAR = Group("dqn, nine features", "dqn", {"observation": "polar"}, slow=True)
RANDOM_BLIND = replace(RANDOM, arguments={"observation": "blind"})
NETWORKS = Panel(
    experiments.SENSES.setting,
    (experiments.Q_POLAR,),
    (experiments.Q_BLIND, DQN_POLAR, DQN_BLIND, experiments.FAIR, RANDOM_BLIND),
    ("eating_share",),
    ("move_share",),
    open=False,
    title="with a network in place of the table",
)
BLIND_AGENT = Further(
    (NETWORKS,),
    (
        Beats(NETWORKS, "eating_share", experiments.Q_POLAR, RANDOM_BLIND),
        Beats(NETWORKS, "eating_share", DQN_POLAR, RANDOM_BLIND),
        Beats(NETWORKS, "eating_share", DQN_POLAR, DQN_BLIND),
    ),
    "The source's learner was a network, and nine features give a table 18,000 cells.",
)


def tuned(learning_rate: float, curiosity: float) -> Group:
    """C, with the settings that `scripts/study-results tune` finds best in a setting, on seeds below 1000."""
    agent = f"{C.agent},learning_rate={learning_rate},curiosity={curiosity}"
    return Group(f"C tuned ({learning_rate}, {curiosity})", agent)


# B's bonus for an open question goes up to 2, and C's for an untried use is 0.5.
C_CURIOUS = Group("C as curious", f"{C.agent},curiosity=2")
B_INCURIOUS = Group("B, no curiosity", f"{B.agent},curiosity=0")
C_INCURIOUS = Group("C, no curiosity", f"{C.agent},curiosity=0")


def _against_stronger(setting: Setting, metric: str, tuned_c: Group) -> Panel:
    others = (tuned_c, C_CURIOUS, B_INCURIOUS, C_INCURIOUS)
    return Panel(setting, (B,), others, (metric,), open=False, title="with C tuned, and with exploration matched")


def _still_leads(panel: Panel) -> tuple[Beats, ...]:
    (metric,) = panel.primary
    pairs = ((B, panel.others[0]), (B, C_CURIOUS), (B_INCURIOUS, C_INCURIOUS))
    return tuple(Beats(panel, metric, first, second) for first, second in pairs)


STRONGER = {
    panel.setting: panel
    for panel in (
        _against_stronger(experiments.BERRY, "understanding", tuned(0.8, 2)),
        _against_stronger(experiments.BERRY_MARKED, "understanding", tuned(0.5, 0.5)),
        _against_stronger(experiments.CRYSTAL, "chain_recognition", tuned(0.8, 2)),
        _against_stronger(experiments.CRYSTAL_MARKED, "chain_recognition", tuned(0.5, 0.5)),
        _against_stronger(experiments.ORANGE, "testing_reward", tuned(0.1, 8)),
        _against_stronger(experiments.SPOTS.setting, "confounded_probe", tuned(0.1, 2)),
        _against_stronger(experiments.UNSEEN.setting, "probe", tuned(0.1, 8)),
    )
}
TUNING = "The numbers after a tuned C are its learning rate and its curiosity. B is not tuned."


def _by_dowhy(setting: Setting) -> Panel:
    secondary = ("dowhy_answers", "dowhy_placebo")
    return Panel(setting, (B,), (), ("dowhy_link_error",), secondary, open=False, title="by DoWhy")


def _validated(*panels: Panel) -> tuple[Mean, ...]:
    """The three true effects are 3, 3 and 2."""
    return Mean(panels, "dowhy_answers", B, "above", 0.8), Mean(panels, "dowhy_link_error", B, "below", 0.25)


WATER, WATER_MARKED = STRONGER[experiments.BERRY], STRONGER[experiments.BERRY_MARKED]
WATER_BY_DOWHY = _by_dowhy(experiments.BERRY)
REASONING = Further(
    (WATER, WATER_MARKED, WATER_BY_DOWHY),
    (*_still_leads(WATER), *_still_leads(WATER_MARKED), *_validated(WATER_BY_DOWHY)),
    f"{TUNING} DoWhy gets B's own graph and log.",
)

SELECTIVE = Panel(
    experiments.CRYSTAL,
    (B, C),
    (DYNA, REGRESSION),
    ("net_crystal_meals", "selective_approach"),
    open=False,
    title="by metrics that eating everything loses",
)
EXCEPTION, EXCEPTION_MARKED = STRONGER[experiments.CRYSTAL], STRONGER[experiments.CRYSTAL_MARKED]
AVOIDANCE = Further(
    (SELECTIVE, EXCEPTION, EXCEPTION_MARKED),
    (
        *(Mean((SELECTIVE,), metric, B, "above", 0) for metric in SELECTIVE.primary),
        *(Beats(SELECTIVE, metric, B, C) for metric in SELECTIVE.primary),
        *_still_leads(EXCEPTION),
        *_still_leads(EXCEPTION_MARKED),
    ),
    TUNING,
)

PLACEBO = Panel(
    experiments.ORANGE,
    (B,),
    (B_PLACEBO, C, PLANNER, placebo_of(PLANNER)),
    ("orange_seeking", "frozen_orange_eating", "deferral"),
    ("deferral_rise", "testing_reward"),
    open=False,
    title="against a placebo, and with an agent that plans",
)
DELAY = Further(
    (PLACEBO, STRONGER[experiments.ORANGE]),
    (
        *(
            Beats(PLACEBO, metric, group, placebo_of(group))
            for group in (B, PLANNER)
            for metric in ("orange_seeking", "frozen_orange_eating")
        ),
        Beats(PLACEBO, "deferral", PLANNER, placebo_of(PLANNER)),
        Mean((PLACEBO,), "deferral_rise", PLANNER, "above", 0),
        Beats(PLACEBO, "testing_reward", PLANNER, B),
        *_still_leads(STRONGER[experiments.ORANGE]),
    ),
    f"In the placebo world, orange starts the timer and nothing is doubled. {TUNING}",
)

WHAT_IF = tuple(
    Panel(
        panel.setting,
        (B,),
        (),
        ("what_if_error",),
        ("what_if_predicted", "counterfactual_replayed", "what_if_gain"),
        title="by the agent's own what_if",
    )
    for panel in experiments.MODELS
)
MODELS_BY_DOWHY = tuple(_by_dowhy(panel.setting) for panel in experiments.MODELS)
RIGHT_MODEL = Further(
    (*WHAT_IF, *MODELS_BY_DOWHY),
    # In Berry World nothing changes, so no answer can beat "nothing changes".
    (*(Mean((panel,), "what_if_gain", B, "above", 0) for panel in WHAT_IF[1:]), *_validated(*MODELS_BY_DOWHY)),
    "For the marks, the study imagines the changed berries and asks the model only what each is worth, which a table "
    "of correlations can answer too. Here the agent is told the change, and does the imagining.",
)

SHARED = {"toxic_since": 0, "flush": 0, "pad_to": ("Berry", "Crystal")}
KINDRED = Panel(
    Setting(
        "Crystal after Berry",
        "Crystal",
        SHARED | {"purified_since": 0, "ticks": 200},
        past=Setting("", "Berry", SHARED | {"ticks": 800}, tests=("toxic",)),
    ),
    (B, C),
    (DYNA, REGRESSION, B_PLACEBO),
    ("reward_gained", "poison_spared"),
)
TRANSFER = Further(
    (KINDRED,),
    (
        *(Mean((KINDRED,), metric, B, "above", 0) for metric in KINDRED.primary),
        *(Beats(KINDRED, metric, B, rival) for metric in KINDRED.primary for rival in (B_PLACEBO, C)),
    ),
    "Transfer is not testable from Berry World to Tool Crafting: they share no kind, and supply caps the swords even "
    "for the oracle. Berry World and Crystal World share the poison. The placebo's past has none.",
)

SPOTS, UNSEEN = STRONGER[experiments.SPOTS.setting], STRONGER[experiments.UNSEEN.setting]
CONFOUNDING = Further((SPOTS, UNSEEN), (*_still_leads(SPOTS), *_still_leads(UNSEEN)), TUNING)

FURTHER = {0: BLIND_AGENT, 1: REASONING, 2: AVOIDANCE, 3: DELAY, 5: RIGHT_MODEL, 6: TRANSFER, 7: CONFOUNDING}
"""By the experiment's number."""
