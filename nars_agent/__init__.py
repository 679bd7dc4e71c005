"""An agent for Gymnasium envs whose decisions are made by OpenNARS for Applications (ONA)."""

from nars_agent.agent import NarsAgent
from nars_agent.counting import CountingAgent
from nars_agent.goals import (
    ATE_BLUE,
    ATE_RED,
    ATE_YELLOW,
    COMPLETE,
    DOOR_OPENED,
    GOT_HAMMER,
    GOT_KEY,
    GOT_REWARD,
    GOT_SWORD,
    NO_GOAL,
    Goal,
    GoalWarning,
)
from nars_agent.knowledge import KnowledgeWarning
from nars_agent.narsese import NarseseError, atom, parse
from nars_agent.ona import OnaError
from nars_agent.perceptions import Labels, Lesson, Percept, Perception

__all__ = [
    "ATE_BLUE",
    "ATE_RED",
    "ATE_YELLOW",
    "COMPLETE",
    "DOOR_OPENED",
    "GOT_HAMMER",
    "GOT_KEY",
    "GOT_REWARD",
    "GOT_SWORD",
    "NO_GOAL",
    "CountingAgent",
    "Goal",
    "GoalWarning",
    "KnowledgeWarning",
    "Labels",
    "Lesson",
    "NarsAgent",
    "NarseseError",
    "OnaError",
    "Percept",
    "Perception",
    "atom",
    "parse",
]
