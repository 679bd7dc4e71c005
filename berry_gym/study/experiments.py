"""The study: its groups, its eight experiments, and the lines of its verdict."""

from dataclasses import replace

from berry_gym.study.claims import Alike, Beats, Experiment, Line, Mean, Panel, StillBeats
from berry_gym.study.measures import COUNTS, DIET
from berry_gym.study.run import Group, Setting

A, A_FAIR, D = Group("A", "greedy"), Group("A-fair", "greedy:fair=true"), Group("D", "greedy-explore")
B, C = Group("B", "causal-q:preset=source"), Group("C", "q:preset=source")
DYNA, REGRESSION = Group("dyna-q", "dyna-q:preset=source"), Group("regression", "regression:preset=source")
RANDOM, ORACLE = Group("random", "random"), Group("oracle", "oracle", slow=True)
# The oracle plans for each body over the whole map: in a large world a run would take it many minutes.
RIVALS = (DYNA, REGRESSION, RANDOM)

BERRY = Setting("Berry", "Berry", change=1000, probed_at=1100, tests=("toxic",))
CRYSTAL = Setting("Crystal", "Crystal", change=1000, probed_at=1100, tests=("purified",))
ORANGE = Setting("Orange Boost", "OrangeBoost", change=800, tests=("boosted",))
BERRY_MARKED = replace(BERRY, name="Berry with 4 marks", arguments={"marks": 4})
CRYSTAL_MARKED = replace(CRYSTAL, name="Crystal with 4 marks", arguments={"marks": 4})
SCORE_AND_HEALTH = ("understanding score", "health")


def _sensing(label: str, agent: str, observation: str, slow: bool = False) -> Group:
    return Group(label, agent, {"observation": observation}, slow=slow)


Q_BLIND = _sensing("Q, blind", "q:preset=source,over=moves", "blind")
Q_POLAR = _sensing("Q, nine features", "q:preset=source,over=moves", "polar")
WHOLE_MAP, FAIR = _sensing("A", "greedy", "blind"), _sensing("A-fair", "greedy:fair=true", "polar")
SENSES = Panel(
    Setting("Berry, compass moves", "Berry", {"movement": "compass"}, tests=("toxic",)),
    (Q_BLIND, WHOLE_MAP, Q_POLAR, FAIR),
    (
        _sensing("recurrent, blind", "recurrent-ppo", "blind", slow=True),
        _sensing("recurrent, nine features", "recurrent-ppo", "polar", slow=True),
        _sensing("random", "random", "blind"),
    ),
    ("eating_share", "actions", "eat_actions"),
    curves=("health",),
    open=False,
)
BLIND_AGENT = Experiment(
    0,
    "The blind agent",
    "A learner that cannot see berries loses to a heuristic that reads the map, and sight helps it.",
    (SENSES,),
    (Beats(SENSES, "eating_share", WHOLE_MAP, Q_BLIND), Beats(SENSES, "eating_share", Q_POLAR, Q_BLIND)),
    (Beats(SENSES, "eating_share", Q_POLAR, FAIR),),
    "The marks ask only whether sight helps at all. The control, and the random agent, show whether it is enough.",
)

BEHAVIOUR = (*COUNTS, "early_probe", "probe", "ticks_to_80", "coverage", "action_entropy", "novelty", *DIET)
WATER = Panel(
    BERRY,
    (B, C, A, D),
    (A_FAIR, *RIVALS),
    ("understanding", "health"),
    (*BEHAVIOUR, "f1_over_chance", "effect_error", "dowhy_error"),
    SCORE_AND_HEALTH,
)
WATER_MARKED = replace(WATER, setting=BERRY_MARKED, secondary=WATER.secondary[:-1], open=False)
B_ALONE, C_ALONE = Group("B alone", B.agent, alone=True), Group("C alone", C.agent, alone=True)
APART = Panel(
    Setting("Berry, a learner for each agent", "Berry", change=1000, tests=("toxic",)),
    (B_ALONE, C_ALONE),
    (),
    WATER.primary,
    tuple(COUNTS),
    SCORE_AND_HEALTH,
    open=False,
)
LEAD, OVER_EXPLORER = Beats(WATER, "understanding", B, C, 0.5), Beats(WATER, "understanding", B, D, 0.5)
COVERED = (StillBeats(WATER, "understanding", B, C), StillBeats(WATER, "understanding", B, D))
MODEL_BEATS_CHANCE = Mean((WATER,), "f1_over_chance", B, "above", 0)
OVER_LEARNERS = (Beats(WATER, "understanding", B, DYNA), Beats(WATER, "understanding", B, REGRESSION))
REASONING = Experiment(
    1,
    "Causal reasoning or senses?",
    "When blue berries turn toxic near water, an agent with a causal model adapts better than one with the same "
    "senses and no model, and better than one that only explores more.",
    (WATER, WATER_MARKED, APART),
    (LEAD, OVER_EXPLORER, *(Beats(WATER, "health", B, rival, 0.5) for rival in (C, D)), MODEL_BEATS_CHANCE, *COVERED),
    (
        *OVER_LEARNERS,
        *(Beats(WATER_MARKED, "understanding", B, rival) for rival in (C, DYNA, REGRESSION)),
        Beats(APART, "understanding", B_ALONE, C_ALONE),
    ),
    "A and D cannot learn, so any learner that notices the poison beats them. The informative rivals are C, dyna-q "
    "and regression. A has no randomness, so its agents walk as one once they meet, and compete for each berry.",
)

EXCEPTION = Panel(
    CRYSTAL,
    (B, C),
    RIVALS,
    ("crystal_meals", "approach"),
    (
        "chain_recognition",
        "context_accuracy",
        "understanding",
        "early_probe",
        "probe",
        "crystal_effect",
        "purification",
    ),
    SCORE_AND_HEALTH,
)
EXCEPTION_MARKED = replace(EXCEPTION, setting=CRYSTAL_MARKED, open=False)
SAFE_ZONES = Beats(EXCEPTION, "crystal_meals", B, C)
AVOIDANCE = Experiment(
    2,
    "Understanding or avoidance?",
    "An agent with a causal model learns that crystals make blue berries safe, while one without only avoids blue.",
    (EXCEPTION, EXCEPTION_MARKED),
    (
        SAFE_ZONES,
        Beats(EXCEPTION, "approach", B, C),
        Mean((EXCEPTION,), "approach", B, "above", 0.5),
        Mean((EXCEPTION,), "approach", C, "below", 0.5),
        Mean((EXCEPTION,), "purification", B, "above", 0.5),
    ),
    tuple(
        Beats(panel, "chain_recognition", B, rival)
        for panel in (EXCEPTION, EXCEPTION_MARKED)
        for rival in (C, DYNA, REGRESSION)
    ),
    "Half of all blue grows by crystals, so an agent that eats every berry also eats there and walks toward them. "
    "Chain recognition tells the two apart.",
)

BOOST = Panel(
    ORANGE,
    (B, C),
    RIVALS,
    ("orange_seeking", "deferral"),
    ("deferral_rise", "boost_use", "ticks_to_orange", "testing_reward"),
    ("reward a tick", "health"),
)
SEEKS_ORANGE = Beats(BOOST, "orange_seeking", B, C)
DELAY = Experiment(
    3,
    "Delayed effects",
    "An agent with a causal model learns that an orange berry, worthless in itself, doubles later gains.",
    (BOOST,),
    (SEEKS_ORANGE, Mean((BOOST,), "deferral_rise", B, "above", 0)),
    (*(Beats(BOOST, "orange_seeking", B, rival) for rival in (DYNA, REGRESSION)), Beats(BOOST, "testing_reward", B, C)),
    "Orange does no harm, so an agent may eat it without knowing what it does.",
)

B_LONG, C_LONG = Group("B extended", B.agent, {"ticks": 4800}), Group("C extended", C.agent, {"ticks": 4800})
TIME = Panel(
    BERRY,
    (B, C, B_LONG, C_LONG),
    (RANDOM,),
    ("final_level", "plateau_level", "asymptote"),
    ("rate", "ticks_to_90", "ticks_to_plateau", "score_to_1200", "score_to_1600", "score_to_3200"),
    ("understanding score",),
)
PLATEAU = Beats(TIME, "plateau_level", B_LONG, C_LONG)
MORE_TIME = Experiment(
    4,
    "Or only more time?",
    "More time does not let the agent without a causal model catch up: it levels off below the agent that has one.",
    (TIME,),
    (Alike(TIME, "final_level", C, C_LONG), PLATEAU, Beats(TIME, "asymptote", B_LONG, C_LONG)),
    (Beats(TIME, "final_level", B, C_LONG),),
    "Extended runs last 4,800 ticks, which is also the cap on levelling off. Nothing in a run depends on its length, "
    "so the run that stops at its plateau is read from the extended one.",
)

# These repeat the runs of Experiments 1 to 3, so that an agent added to those does not pay for the replays.
MODELS = tuple(
    Panel(
        replace(setting, name=f"{setting.name} replayed", probed_at=None),
        (B,),
        (),
        ("links_right", "effect_error", "counterfactual_error"),
        (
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
    "The learned model has the world's links and few others, and says what would happen in a changed world.",
    MODELS,
    (ACCURATE, *COUNTERFACTUALS, Mean(MODELS, "size_error", B, "below", 2)),
    caveat="The counterfactuals are: in Berry, yellow never grows near rocks; in Crystal, blue grows near crystals "
    "instead of water; in Orange Boost, the boost lasts 100 ticks. Rocks cause nothing, so in the first "
    '"nothing changes" is the right answer. The true graphs have one to three context links, so the mark on size '
    "is weak.",
)

BOTH = {"ticks": 800, "pad_to": ("Berry", "ToolCrafting")}
CRAFTING = Panel(
    Setting(
        "Tool Crafting",
        "ToolCrafting",
        BOTH | {"endless": True},
        bodies=1,
        past=Setting("", "Berry", BOTH),
        tests=("craft_sword",),
    ),
    (B, C),
    (*RIVALS, ORACLE),
    ("ticks_to_craft", "success", "transfer"),
    (
        *("novice_ticks_to_craft", "novice_success", "ticks_saved"),
        *("frozen_ticks_to_craft", "frozen_success", "frozen_transfer"),
        *("ticks_to_recipes", "ticks_to_third_sword", "model_first"),
    ),
    ("reward a tick",),
)
CRAFTS_MORE, TRANSFERS = Beats(CRAFTING, "success", B, C, 0.5), Mean((CRAFTING,), "transfer", B, "above", 0)
SOONER = Mean((CRAFTING,), "ticks_saved", B, "above", 0)
TRANSFER = Experiment(
    6,
    "Transfer",
    "After 800 ticks among berries, an agent with a causal model adapts faster to crafting tools.",
    (CRAFTING,),
    (Beats(CRAFTING, "ticks_to_craft", B, C), CRAFTS_MORE, LEAD, Mean((CRAFTING,), "model_first", B, "above", 0.5)),
    (TRANSFERS, SOONER, Mean((CRAFTING,), "frozen_transfer", B, "above", 0), Beats(CRAFTING, "frozen_success", B, C)),
    "The pass marks cannot tell transfer from quick learning. The controls can: they hold each agent against itself "
    "with no past.",
)

LEARNERS = (*(Group(name, name, slow=True) for name in ("dqn", "causal-dqn", "nars")), RANDOM, ORACLE)
SPOTS = Panel(
    Setting("Confounded", "Confounded", bodies=1, episodes=25, tests=("toxic",)),
    (B, C, DYNA, REGRESSION),
    LEARNERS,
    ("confounded_probe", "probe"),
    ("f1",),
)
UNSEEN = replace(
    SPOTS,
    setting=Setting("Mystery", "Mystery", bodies=1, episodes=25, seeded="rules_seed", tests=("toxic", "boosted")),
    primary=("probe", "f1"),
    secondary=("f1_of_no_links",),
)
FORAGER = Group("forager", None)
LOG = Panel(
    Setting("Forager's log", "Confounded", {"smell": True}, bodies=1),
    (FORAGER,),
    (),
    ("naive_effect", "adjusted_effect", "true_effect"),
    ("adjustment_gain",),
    open=False,
)
CONFOUNDING = Experiment(
    7,
    "Confounding and unseen rules",
    "A causal model tells a cause from what only goes with it, and learns rules that were drawn at random.",
    (SPOTS, UNSEEN, LOG),
    (
        Beats(SPOTS, "confounded_probe", B, C),
        Beats(UNSEEN, "probe", B, C),
        Mean((LOG,), "adjustment_gain", FORAGER, "above", 0),
    ),
    tuple(Beats(panel, panel.primary[0], B, rival) for panel in (SPOTS, UNSEEN) for rival in (DYNA, REGRESSION)),
    "Each learner has 25 episodes of 200 ticks, which is little for a neural network. The adjusted estimate is given "
    "the true graph.",
)

EXPERIMENTS = (BLIND_AGENT, REASONING, AVOIDANCE, DELAY, MORE_TIME, RIGHT_MODEL, TRANSFER, CONFOUNDING)
LARGE = (LEAD, replace(SAFE_ZONES, d=0.5), replace(SEEKS_ORANGE, d=0.5), replace(PLATEAU, d=0.5), CRAFTS_MORE)
VERDICT = {
    "For": (
        Line("B beats C with d > 0.5 in several experiments: three of 1, 2, 3, 4 and 6", LARGE, needs=3),
        Line("The model is over 80% right", (ACCURATE,)),
        Line("There is transfer: B's past makes it craft more, or sooner", (TRANSFERS, SOONER), needs=1),
        Line("The lead survives the exploration and time controls", (LEAD, OVER_EXPLORER, *COVERED, PLATEAU)),
        Line("Counterfactuals beat chance", COUNTERFACTUALS),
    ),
    "Against": (
        Line("A control removes the lead", (OVER_EXPLORER, PLATEAU, *OVER_LEARNERS), needs=1, wanted=False),
        Line("The model is no better than chance", (MODEL_BEATS_CHANCE,), wanted=False),
        Line("Transfer is poor", (TRANSFERS, SOONER), wanted=False),
        Line("A confound, coverage, explains the lead", COVERED, needs=1, wanted=False, given=(LEAD,)),
        Line("Counterfactuals are at chance", COUNTERFACTUALS, needs=1, wanted=False),
    ),
}
