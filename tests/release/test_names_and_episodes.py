"""What programs and papers rely on. A failure here is a broken promise, not a pin to refresh."""

import re
from importlib import import_module
from pathlib import Path

import pytest

from berry_gym.agents.registry import agent_names
from tests.envs.test_single import ACTIONS, IDS, begun, digest

EPISODES = {
    "BerryGym/Berry-v0": "c92a745ab4de5c99",
    "BerryGym/BerrySmall-v0": "e72cdae53cbe659e",
    "BerryGym/Crystal-v0": "45c64fade03f52be",
    "BerryGym/CrystalSmall-v0": "37dabf8184992211",
    "BerryGym/OrangeBoost-v0": "850124c3ae9fb477",
    "BerryGym/OrangeBoostSmall-v0": "e6316e9295d01129",
    "BerryGym/ToolCrafting-v0": "a9d2531adc8a34c4",
    "BerryGym/DrunkDwarf-v0": "d7bf51a7a4dc6b6e",
    "BerryGym/Confounded-v0": "8d219c810c3c5abe",
    "BerryGym/Mystery-v0": "c1ac6bde629a443d",
    "BerryGym/Switches-v0": "2856e2ca4be7aec0",
    "BerryGym/Blicket-v0": "19806275728f4e43",
    "BerryGym/HiddenCause-v0": "757a26f6f5d7b5b8",
    "BerryGym/SlowPoison-v0": "9d1e4ceaa21097ee",
    "BerryGym/MetaBerry-v0": "7841c9071f8deaad",
    "BerryGym/Sign-v0": "8f7f8f54c8269388",
}


@pytest.mark.parametrize("env_id", IDS)
def test_each_id_plays_the_episodes_that_it_was_released_with(env_id):
    assert digest(begun(env_id), ACTIONS) == EPISODES[env_id]


NAMES = {
    "berry_gym": """
        Agent Change Legend Runner Scene Sighting Transition View aec_env collect compare draw_graph evaluate exam
        grade interface load make_agent make_sb3_vec parallel_env register_world watch
    """,
    "berry_gym.callbacks": """
        Callback EpisodeEnd EpisodeStart LevelEnd MlflowLogger NeptuneLogger Relay RunEnd RunStart STOP Step
        TensorBoardLogger
    """,
    "berry_gym.worlds": """
        After At BERRY BERRY_SMALL CRYSTAL CRYSTAL_SMALL Chance Const Drawn Enter Flag Give HIDDEN_CAUSE Health Holds
        Landmark Mark Marked Near Not ORANGE_BOOST ORANGE_BOOST_SMALL Obstacle On Or Remove Replace Reward Rooms Rule
        Running SLOW_POISON SWITCHES Scale Set Spawn Start Succeed Take Thing Tick Use Wire World WorldError blicket
        check_world confounded drunk_dwarf mystery tool_crafting
    """,
    "berry_gym.tasks": "GUIDED Instance PASSED Probe TASKS Task drilled free shuffled watched",
    "baselines": """
        CausalDqnAgent CausalFeatures CausalModel CausalPlannerAgent CausalQAgent CausalShaping ChooseObject DqnAgent
        DynaQAgent ForestAgent GreedyAgent GreedyExploreAgent OracleAgent PpoAgent QAgent RandomAgent RecurrentPpoAgent
        RegressionAgent from_sb3 sb3_agent sb3_callback
    """,
    "nars_agent": """
        ATE_BLUE ATE_RED ATE_YELLOW COMPLETE CountingAgent DOOR_OPENED GOT_HAMMER GOT_KEY GOT_REWARD GOT_SWORD Goal
        GoalWarning KnowledgeWarning Labels Lesson NO_GOAL NarsAgent NarseseError OnaError Percept Perception atom parse
    """,
}
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("module", NAMES)
def test_the_public_names_stay_and_each_is_documented(module):
    manual = "".join(page.read_text(encoding="utf-8") for page in [ROOT / "DOCS.md", *ROOT.glob("docs/reference/*.md")])
    assert set(NAMES[module].split()) <= set(import_module(module).__all__)
    for name in import_module(module).__all__:
        assert hasattr(import_module(module), name)
        assert re.search(rf"\b{name}\b", manual), name


def test_the_agents_are_these():
    names = "causal-dqn causal-q dqn dyna-q greedy greedy-explore nars oracle ppo q random recurrent-ppo regression"
    assert set(names.split()) <= set(agent_names())
