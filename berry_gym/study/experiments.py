"""The study's declaration: its groups, its eight experiments, and the lines of its verdict.

B, Q-learning with a causal model, is the group under test, and C is the same without the model. A and D are greedy
foragers that do not learn. Labels, settings' names and claims are stored in each study's plan, so they cannot change.
"""

from dataclasses import replace

from berry_gym.study.claims import Alike, Beats, Experiment, Mean, Panel, StillBeats, VerdictLine
from berry_gym.study.measures import COUNTS, DIET
from berry_gym.study.run import Group, Setting

A = Group("A", "greedy")
A_FAIR = Group("A-fair", "greedy:fair=true")
D = Group("D", "greedy-explore")
B = Group("B", "causal-q:preset=source")
C = Group("C", "q:preset=source")
DYNA = Group("dyna-q", "dyna-q:preset=source")
REGRESSION = Group("regression", "regression:preset=source")
RANDOM = Group("random", "random")
ORACLE = Group("oracle", "oracle", slow=True)
# The oracle plans for each body over the whole map: in a large world a run would take it many minutes.
BASELINES = (DYNA, REGRESSION, RANDOM)

BERRY = Setting("Berry", "Berry", change=1000, probed_at=1100, tested_rules=("toxic",))
CRYSTAL = Setting("Crystal", "Crystal", change=1000, probed_at=1100, tested_rules=("purified",))
ORANGE = Setting("Orange Boost", "OrangeBoost", change=800, tested_rules=("boosted",))
BERRY_MARKED = replace(BERRY, name="Berry with 4 marks", arguments={"marks": 4})
CRYSTAL_MARKED = replace(CRYSTAL, name="Crystal with 4 marks", arguments={"marks": 4})
SCORE_AND_HEALTH = ("understanding score", "health")


def _observing(label: str, agent: str, observation: str, slow: bool = False) -> Group:
    return Group(label, agent, {"observation": observation}, slow=slow)


Q_BLIND = _observing("Q, blind", "q:preset=source,over=moves", "blind")
Q_POLAR = _observing("Q, nine features", "q:preset=source,over=moves", "polar")
WHOLE_MAP = _observing("A", "greedy", "blind")
FAIR = _observing("A-fair", "greedy:fair=true", "polar")
OBSERVATIONS = Panel(
    Setting("Berry, compass moves", "Berry", {"movement": "compass"}, tested_rules=("toxic",)),
    groups=(Q_BLIND, WHOLE_MAP, Q_POLAR, FAIR),
    others=(
        _observing("recurrent, blind", "recurrent-ppo", "blind", slow=True),
        _observing("recurrent, nine features", "recurrent-ppo", "polar", slow=True),
        _observing("random", "random", "blind"),
    ),
    primary=("eating_share", "actions", "eat_actions"),
    curves=("health",),
    is_open=False,
)
BLIND_AGENT = Experiment(
    0,
    "The blind agent",
    hypothesis="A learner that cannot see berries loses to a heuristic that reads the map, and does better if it can "
    "see them.",
    panels=(OBSERVATIONS,),
    criteria=(
        Beats(OBSERVATIONS, "eating_share", WHOLE_MAP, Q_BLIND),
        Beats(OBSERVATIONS, "eating_share", Q_POLAR, Q_BLIND),
    ),
    controls=(Beats(OBSERVATIONS, "eating_share", Q_POLAR, FAIR),),
    caveat="The pass criteria ask only whether seeing berries helps at all. The control and the random agent show "
    "whether the learner then plays well.",
)

BEHAVIOUR = (*COUNTS, "early_probe", "probe", "ticks_to_80", "coverage", "action_entropy", "novelty", *DIET)
WATER_METRICS = (*BEHAVIOUR, "f1_over_chance", "effect_error")
WATER = Panel(
    BERRY,
    groups=(B, C, A, D),
    others=(A_FAIR, *BASELINES),
    primary=("understanding", "health"),
    secondary=(*WATER_METRICS, "dowhy_error"),
    curves=SCORE_AND_HEALTH,
)
WATER_MARKED = replace(WATER, setting=BERRY_MARKED, secondary=WATER_METRICS, is_open=False)
B_ALONE = Group("B alone", B.agent, alone=True)
C_ALONE = Group("C alone", C.agent, alone=True)
WATER_ALONE = Panel(
    Setting("Berry, a learner for each agent", "Berry", change=1000, tested_rules=("toxic",)),
    groups=(B_ALONE, C_ALONE),
    primary=WATER.primary,
    secondary=tuple(COUNTS),
    curves=SCORE_AND_HEALTH,
    is_open=False,
)
LEAD = Beats(WATER, "understanding", B, C, d=0.5)
OVER_EXPLORER = Beats(WATER, "understanding", B, D, d=0.5)
ADJUSTED_LEADS = (StillBeats(WATER, "understanding", B, C), StillBeats(WATER, "understanding", B, D))
MODEL_BEATS_CHANCE = Mean((WATER,), "f1_over_chance", B, "above", 0)
OVER_LEARNERS = (Beats(WATER, "understanding", B, DYNA), Beats(WATER, "understanding", B, REGRESSION))
REASONING = Experiment(
    1,
    "Causal reasoning or senses?",
    hypothesis="When blue berries turn toxic near water, an agent with a causal model adapts better than one with the "
    "same observations and no model, and better than one that only explores more.",
    panels=(WATER, WATER_MARKED, WATER_ALONE),
    criteria=(
        LEAD,
        OVER_EXPLORER,
        *(Beats(WATER, "health", B, baseline, d=0.5) for baseline in (C, D)),
        MODEL_BEATS_CHANCE,
        *ADJUSTED_LEADS,
    ),
    controls=(
        *OVER_LEARNERS,
        *(Beats(WATER_MARKED, "understanding", B, baseline) for baseline in (C, DYNA, REGRESSION)),
        Beats(WATER_ALONE, "understanding", B_ALONE, C_ALONE),
    ),
    caveat="A and D cannot learn, so any learner that notices the poison beats them. The informative baselines are C, "
    "dyna-q and regression. A is deterministic, so agents that meet then take the same path and compete for berries.",
)

CONTEXT_METRICS = ("chain_recognition", "context_accuracy", "understanding", "early_probe", "probe")
EXCEPTION = Panel(
    CRYSTAL,
    groups=(B, C),
    others=BASELINES,
    primary=("crystal_meals", "approach"),
    secondary=(*CONTEXT_METRICS, "crystal_effect", "purification"),
    curves=SCORE_AND_HEALTH,
)
EXCEPTION_MARKED = replace(EXCEPTION, setting=CRYSTAL_MARKED, is_open=False)
SAFE_ZONES = Beats(EXCEPTION, "crystal_meals", B, C)
AVOIDANCE = Experiment(
    2,
    "Understanding or avoidance?",
    hypothesis="An agent with a causal model learns that crystals make blue berries safe. An agent without one only "
    "learns to avoid blue berries.",
    panels=(EXCEPTION, EXCEPTION_MARKED),
    criteria=(
        SAFE_ZONES,
        Beats(EXCEPTION, "approach", B, C),
        Mean((EXCEPTION,), "approach", B, "above", 0.5),
        Mean((EXCEPTION,), "approach", C, "below", 0.5),
        Mean((EXCEPTION,), "purification", B, "above", 0.5),
    ),
    controls=tuple(
        Beats(panel, "chain_recognition", B, baseline)
        for panel in (EXCEPTION, EXCEPTION_MARKED)
        for baseline in (C, DYNA, REGRESSION)
    ),
    caveat="Half of all blue berries grow near crystals, so an agent that eats every berry also eats near crystals and "
    "walks toward them. The metric chain_recognition tells such an agent from one that knows the rule.",
)

BOOST = Panel(
    ORANGE,
    groups=(B, C),
    others=BASELINES,
    primary=("orange_seeking", "deferral"),
    secondary=("deferral_rise", "boost_use", "ticks_to_orange", "testing_reward"),
    curves=("reward a tick", "health"),
)
SEEKS_ORANGE = Beats(BOOST, "orange_seeking", B, C)
DELAY = Experiment(
    3,
    "Delayed effects",
    hypothesis="An agent with a causal model learns that orange berries, which pay nothing, double later gains.",
    panels=(BOOST,),
    criteria=(SEEKS_ORANGE, Mean((BOOST,), "deferral_rise", B, "above", 0)),
    controls=(
        *(Beats(BOOST, "orange_seeking", B, baseline) for baseline in (DYNA, REGRESSION)),
        Beats(BOOST, "testing_reward", B, C),
    ),
    caveat="Orange berries do no harm, so an agent may eat them without knowing what they do.",
)

B_LONG = Group("B extended", B.agent, {"ticks": 4800})
C_LONG = Group("C extended", C.agent, {"ticks": 4800})
TIME = Panel(
    BERRY,
    groups=(B, C, B_LONG, C_LONG),
    others=(RANDOM,),
    primary=("final_level", "plateau_level", "asymptote"),
    secondary=("rate", "ticks_to_90", "ticks_to_plateau", "score_to_1200", "score_to_1600", "score_to_3200"),
    curves=("understanding score",),
)
PLATEAU = Beats(TIME, "plateau_level", B_LONG, C_LONG)
MORE_TIME = Experiment(
    4,
    "Or only more time?",
    hypothesis="More training does not let the agent without a causal model catch up. Its score levels off below that "
    "of the agent with a model.",
    panels=(TIME,),
    criteria=(Alike(TIME, "final_level", C, C_LONG), PLATEAU, Beats(TIME, "asymptote", B_LONG, C_LONG)),
    controls=(Beats(TIME, "final_level", B, C_LONG),),
    caveat="Extended runs last 4,800 ticks, which is also the longest wait for a score to level off. No agent knows "
    "the length of its run, so the score at the plateau is read from the extended run.",
)

# These repeat the runs of Experiments 1 to 3, so that an agent added to those does not pay for the replays.
MODELS = tuple(
    Panel(
        replace(setting, name=f"{setting.name} replayed", probed_at=None),
        groups=(B,),
        primary=("links_right", "effect_error", "counterfactual_error"),
        secondary=(
            *("precision", "recall", "f1", "shd", "links", "size_error"),
            *("counterfactual_predicted", "counterfactual_replayed", "gain_over_shuffled", "gain_over_no_change"),
        ),
    )
    for setting in (BERRY, CRYSTAL, ORANGE)
)
ACCURATE = Mean(MODELS, "links_right", B, "above", 0.8)
COUNTERFACTUALS = tuple(Mean(MODELS, f"gain_over_{chance}", B, "above", 0) for chance in ("shuffled", "no_change"))
RIGHT_MODEL = Experiment(
    5,
    "Is the model right?",
    hypothesis="The learned model has the true links and few others, and predicts what happens in a changed world.",
    panels=MODELS,
    criteria=(ACCURATE, *COUNTERFACTUALS, Mean(MODELS, "size_error", B, "below", 2)),
    caveat="Each world has one counterfactual. In Berry, yellow berries never grow near rocks. Rocks cause nothing, so "
    'the right answer there is "nothing changes". In Crystal, blue berries grow near crystals instead of water. In '
    "Orange Boost, the boost lasts 100 ticks. The true graphs have only one to three links, so the criterion on the "
    "graph's size is weak.",
)

PADDED_TO_BOTH = {"ticks": 800, "pad_to": ("Berry", "ToolCrafting")}
CRAFTING = Panel(
    Setting(
        "Tool Crafting",
        "ToolCrafting",
        PADDED_TO_BOTH | {"endless": True},
        bodies=1,
        past=Setting("", "Berry", PADDED_TO_BOTH),
        tested_rules=("craft_sword",),
    ),
    groups=(B, C),
    others=(*BASELINES, ORACLE),
    primary=("ticks_to_craft", "success", "transfer"),
    secondary=(
        *("novice_ticks_to_craft", "novice_success", "ticks_saved"),
        *("frozen_ticks_to_craft", "frozen_success", "frozen_transfer"),
        *("ticks_to_recipes", "ticks_to_third_sword", "model_first"),
    ),
    curves=("reward a tick",),
)
CRAFTS_MORE = Beats(CRAFTING, "success", B, C, d=0.5)
TRANSFERS = Mean((CRAFTING,), "transfer", B, "above", 0)
SOONER = Mean((CRAFTING,), "ticks_saved", B, "above", 0)
TRANSFER = Experiment(
    6,
    "Transfer",
    hypothesis="After 800 ticks in Berry, an agent with a causal model adapts faster to crafting tools.",
    panels=(CRAFTING,),
    criteria=(
        Beats(CRAFTING, "ticks_to_craft", B, C),
        CRAFTS_MORE,
        LEAD,
        Mean((CRAFTING,), "model_first", B, "above", 0.5),
    ),
    controls=(
        TRANSFERS,
        SOONER,
        Mean((CRAFTING,), "frozen_transfer", B, "above", 0),
        Beats(CRAFTING, "frozen_success", B, C),
    ),
    caveat="The pass criteria cannot tell transfer from quick learning. The controls can, because they compare each "
    "agent with the same agent without the earlier training.",
)

LEARNERS = (*(Group(name, name, slow=True) for name in ("dqn", "causal-dqn", "nars")), RANDOM, ORACLE)
SPOTS = Panel(
    Setting("Confounded", "Confounded", bodies=1, episodes=25, tested_rules=("toxic",)),
    groups=(B, C, DYNA, REGRESSION),
    others=LEARNERS,
    primary=("confounded_probe", "probe"),
    secondary=("f1",),
)
UNSEEN = replace(
    SPOTS,
    setting=Setting(
        "Mystery", "Mystery", bodies=1, episodes=25, seeded="rules_seed", tested_rules=("toxic", "boosted")
    ),
    primary=("probe", "f1"),
    secondary=("f1_of_no_links",),
)
FORAGER = Group("forager", None)
LOG = Panel(
    Setting("Forager's log", "Confounded", {"smell": True}, bodies=1),
    groups=(FORAGER,),
    primary=("naive_effect", "adjusted_effect", "true_effect"),
    secondary=("adjustment_gain",),
    is_open=False,
)
CONFOUNDING = Experiment(
    7,
    "Confounding and unseen rules",
    hypothesis="A causal model tells a cause from a spurious correlate, and learns rules that were drawn at random.",
    panels=(SPOTS, UNSEEN, LOG),
    criteria=(
        Beats(SPOTS, "confounded_probe", B, C),
        Beats(UNSEEN, "probe", B, C),
        Mean((LOG,), "adjustment_gain", FORAGER, "above", 0),
    ),
    controls=tuple(
        Beats(panel, panel.primary[0], B, baseline) for panel in (SPOTS, UNSEEN) for baseline in (DYNA, REGRESSION)
    ),
    caveat="Each learner has 25 episodes of 200 ticks, which is little for a neural network. DoWhy is given the true "
    "graph for the adjusted estimate.",
)

EXPERIMENTS = (BLIND_AGENT, REASONING, AVOIDANCE, DELAY, MORE_TIME, RIGHT_MODEL, TRANSFER, CONFOUNDING)
LARGE_LEADS = (LEAD, replace(SAFE_ZONES, d=0.5), replace(SEEKS_ORANGE, d=0.5), replace(PLATEAU, d=0.5), CRAFTS_MORE)
VERDICT = {
    "For": (
        VerdictLine("B beats C with d > 0.5 in several experiments: three of 1, 2, 3, 4 and 6", LARGE_LEADS, needs=3),
        VerdictLine("The model is over 80% right", (ACCURATE,)),
        VerdictLine("There is transfer: B's past makes it craft more, or sooner", (TRANSFERS, SOONER), needs=1),
        VerdictLine(
            "The lead survives the exploration and time controls", (LEAD, OVER_EXPLORER, *ADJUSTED_LEADS, PLATEAU)
        ),
        VerdictLine("Counterfactuals beat chance", COUNTERFACTUALS),
    ),
    "Against": (
        VerdictLine("A control removes the lead", (OVER_EXPLORER, PLATEAU, *OVER_LEARNERS), needs=1, wanted=False),
        VerdictLine("The model is no better than chance", (MODEL_BEATS_CHANCE,), wanted=False),
        VerdictLine("Transfer is poor", (TRANSFERS, SOONER), wanted=False),
        VerdictLine("A confound, coverage, explains the lead", ADJUSTED_LEADS, needs=1, wanted=False, given=(LEAD,)),
        VerdictLine("Counterfactuals are at chance", COUNTERFACTUALS, needs=1, wanted=False),
    ),
}
