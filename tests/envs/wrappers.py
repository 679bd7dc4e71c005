"""The table: each public wrapper and vector class of Gymnasium, SB3, PettingZoo and MiniGrid, and what it implies."""

import inspect
from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import wrappers as single

VECTORS = ("objects", "grid", "polar", "blind")
ARRAYS = (*VECTORS, "pixels")
ALL = (*ARRAYS, "text")
LOW, HIGH = np.float32(0), np.float32(1)

MODULES = {
    "gym": ["gymnasium.wrappers"],
    "vector": ["gymnasium.wrappers.vector", "gymnasium.vector"],
    "sb3": ["stable_baselines3.common.vec_env", "sb3_contrib.common.vec_env"],
    "sb3gym": [
        "stable_baselines3.common.monitor",
        "stable_baselines3.common.atari_wrappers",
        "sb3_contrib.common.wrappers",
    ],
    "zoo": ["pettingzoo.utils.wrappers", "pettingzoo.utils.conversions"],
    "minigrid": ["minigrid.wrappers"],
}


def exports():
    """Each public class of those modules, as "family.Name", with its module."""
    found = {}
    for family, modules in MODULES.items():
        for module in map(import_module, modules):
            for name in getattr(module, "__all__", vars(module)):
                value = vars(module).get(name)  # Those that need another package are imported when asked for.
                is_own = inspect.isclass(value) and value.__module__.startswith(module.__name__)
                if (is_own or name not in vars(module)) and not name.startswith("_"):
                    found[f"{family}.{name}"] = module
    return found


class Row(NamedTuple):
    """How to make a wrapper, and what it implies.

    Attributes:
        arguments: Those after the env.
        effect: "none"; "play" if rewards or steps differ, and each observation and action keeps its meaning; or
            "meaning" if one does not, so that an agent that decodes must be refused.
        sorts: The observations that it takes.
        like: For a vector wrapper, what does the same to one env.
        inside: A Gymnasium wrapper that it needs inside it.
        learns: Whether it keeps a running mean.
        refusal: Part of the message with which every agent is refused.
    """

    arguments: tuple = ()
    effect: str = "none"
    sorts: tuple = ALL
    like: Callable = lambda env: env
    inside: Callable = lambda env: env
    learns: bool = False
    refusal: str = ""


def changes(*arguments, sorts=VECTORS, **more):
    return Row(arguments, "meaning", sorts, **more)


def alters_play(*arguments, **more):
    return Row(arguments, "play", **more)


def with_arguments(wrapper, *arguments, **keywords):
    return lambda env: wrapper(env, *arguments, **keywords)


def as_dict(env):
    return single.TransformObservation(env, lambda seen: {"seen": seen}, gym.spaces.Dict(seen=env.observation_space))


def as_box_actions(env):
    return single.TransformAction(env, lambda action: int(action[0]) % 4, gym.spaces.Box(0, 4, (1,)))


def channels_first(env):
    height, width, channels = env.observation_space.shape
    space = gym.spaces.Box(0, 255, (channels, height, width), np.uint8)
    return single.TransformObservation(env, lambda image: image.transpose(2, 0, 1), space)


def stacked(env):
    """What the manual gives for `VecFrameStack(venv, 3)`."""
    return single.FlattenObservation(single.FrameStackObservation(env, 3, padding_type="zero"))


def turned(action):
    return (action + 1) % 4


def doubled(reward):
    return 2 * reward


class Doubling(single.TransformReward):
    def __init__(self, env):
        super().__init__(env, doubled)


def same(value):
    return value


PIXELS, OBJECTS = ("pixels",), ("objects",)
NOT_DISCRETE = "need a Discrete action space"
NEEDS_TURNS = "needs agents that take turns"
GYMNASIUM = {
    "AddRenderObservation": changes(sorts=OBJECTS),
    "AddWhiteNoise": Row((0.1,)),
    "Autoreset": Row(),
    "ClipAction": Row(inside=as_box_actions, refusal=NOT_DISCRETE),
    "ClipReward": alters_play(0, 0.5),
    "DelayObservation": changes(1, sorts=ARRAYS),
    "DelayObservation by 0": Row((0,), sorts=ARRAYS),
    "DiscretizeAction": Row((4,), inside=as_box_actions),
    "DiscretizeAction to other actions": changes(8, inside=as_box_actions),
    "DiscretizeObservation": changes(3, sorts=("blind",)),
    "DtypeObservation": changes(np.int32),
    "DtypeObservation to float64": Row((np.float64,), sorts=VECTORS),
    "FilterObservation": changes(["seen"], inside=as_dict),
    "FlattenObservation": Row(sorts=VECTORS),
    "FlattenObservation of pixels": changes(sorts=PIXELS),
    "FrameStackObservation": changes(2, sorts=ARRAYS),
    "GrayscaleObservation": changes(sorts=PIXELS),
    "MaxAndSkipObservation": changes(2, sorts=ARRAYS),
    "NormalizeObservation": changes(learns=True),
    "NormalizeReward": alters_play(learns=True),
    "ObstructView": Row((0.1, 2)),
    "OrderEnforcing": Row(),
    "PassiveEnvChecker": Row(),
    "RecordEpisodeStatistics": Row(),
    "RenderCollection": Row(sorts=OBJECTS),
    "RepeatAction": alters_play(2),
    "RescaleAction": Row((LOW, HIGH), inside=as_box_actions, refusal=NOT_DISCRETE),
    "RescaleObservation": changes(LOW, HIGH),
    "RescaleObservation to the same range": Row((-HIGH, HIGH), sorts=VECTORS),
    "ReshapeObservation": changes((1, 47), sorts=OBJECTS),
    "StickyAction": alters_play(0.5),
    "TimeAwareObservation": changes(),
    "TimeLimit": alters_play(4),
    "TransformAction": changes(turned, None, sorts=ALL),
    "TransformAction to the same": Row((same, None)),
    "TransformObservation": changes(np.negative, None),
    "TransformObservation to the same": Row((same, None)),
    "TransformReward": alters_play(doubled),
}


def vectorised(name, *arguments):
    """The row of Gymnasium's wrapper for one env, for its counterpart on a vector env."""
    row = GYMNASIUM[name]
    like = with_arguments(getattr(single, name.split()[0]), *row.arguments)
    return row._replace(like=like, arguments=arguments or row.arguments)


VECTOR = {
    name: vectorised(name)
    for name in [
        *("ClipAction", "ClipReward", "DtypeObservation", "DtypeObservation to float64", "FilterObservation"),
        *("FlattenObservation", "GrayscaleObservation", "NormalizeObservation", "NormalizeReward"),
        *("RecordEpisodeStatistics", "RescaleAction", "RescaleObservation", "ReshapeObservation", "TransformAction"),
        *("TransformAction to the same", "TransformObservation", "TransformObservation to the same", "TransformReward"),
    ]
} | {
    "DictInfoToList": Row(),
    "VectorWrapper": Row(),
    "VectorizeTransformAction": vectorised("ClipAction", single.ClipAction),
    "VectorizeTransformObservation": vectorised("GrayscaleObservation", single.GrayscaleObservation),
    "VectorizeTransformReward": vectorised("TransformReward", Doubling),
}

SB3 = {
    "VecCheckNan": Row(sorts=ARRAYS),
    "VecExtractDictObs": Row(("seen",), sorts=VECTORS, inside=as_dict, like=lambda env: env.env),
    "VecFrameStack": changes(3, like=stacked),
    "VecMonitor": Row(sorts=ARRAYS),
    "VecNormalize": changes(learns=True),
    "VecTransposeImage": changes(sorts=PIXELS, like=channels_first),
}
SB3_ON_ONE_ENV = {
    "ActionMasker": Row((lambda env: np.ones(4, bool),)),
    "ClipRewardEnv": alters_play(),
    "MaxAndSkipEnv": changes(2, sorts=ARRAYS),
    "Monitor": Row(),
    "TimeFeatureWrapper": changes(),
}

BOTH_PETTINGZOO_APIS = {
    "AgentIndicator": changes(),
    "ClipReward": alters_play(0, 0.5),
    "ColorReductionObservation": changes(sorts=PIXELS),
    "DelayObservation": changes(1, sorts=ARRAYS),
    "DtypeObservation": Row((np.float64,), sorts=VECTORS),
    "FlattenObservation": Row(sorts=VECTORS),
    "FrameSkip": alters_play(2),
    "MaxObservation": changes(2, sorts=ARRAYS),
    "NanNoop": Row((0,)),
    "NanRandom": Row(),
    "PadActionSpace": Row(),
    "PadObservations": Row(sorts=ARRAYS),
    "RescaleObservation": changes(),
    "ReshapeObservation": changes((1, 47), sorts=OBJECTS),
    "StickyAction": alters_play(0.5),
}
PETTINGZOO = {f"{name}{api}V1": row for name, row in BOTH_PETTINGZOO_APIS.items() for api in ("", "Parallel")} | {
    "AssertOutOfBoundsWrapper": Row(),
    "BaseParallelWrapper": Row(),
    "BaseWrapper": Row(),
    "BlackDeathParallelV4": alters_play(sorts=ARRAYS),
    "DelayObservationV1": changes(1, refusal=NEEDS_TURNS),
    "FrameStackV3": changes(2, refusal=NEEDS_TURNS),
    "MaxObservationV1": changes(2, refusal=NEEDS_TURNS),
    "FrameStackV3 on a Parallel env": changes(2),
    "MultiEpisodeEnv": alters_play(2, refusal=NEEDS_TURNS),
    "MultiEpisodeParallelEnv": alters_play(2),
    "OrderEnforcingWrapper": Row(),
    "aec_to_parallel_wrapper": Row(),
    "parallel_to_aec_wrapper of a Parallel env": Row(),
    "turn_based_aec_to_parallel_wrapper": Row(refusal="drops all actions of a step but one"),
}

MINIGRID = {
    "ActionBonus": alters_play(learns=True),
    "DictObservationSpaceWrapper": Row(),
    "DirectionObsWrapper": Row(),
    "FlatObsWrapper": changes(),
    "FullyObsWrapper": changes(),
    "ImgObsWrapper": changes(),
    "MoveActionWrapper": changes(),
    "NoDeath": Row((("lava",),)),
    "OneHotPartialObsWrapper": changes(),
    "PositionBonus": alters_play(learns=True),
    "RGBImgObsWrapper": changes(),
    "RGBImgPartialObsWrapper": changes(),
    "ReseedWrapper": alters_play((3,)),
    "StochasticActionWrapper": alters_play(0.5),
    "SymbolicObsWrapper": changes(),
    "ViewSizeWrapper": alters_play(5),
}

TABLE = {
    f"{family}.{name}": row._replace(sorts=("minigrid",)) if family == "minigrid" else row
    for family, rows in zip(MODULES, (GYMNASIUM, VECTOR, SB3, SB3_ON_ONE_ENV, PETTINGZOO, MINIGRID), strict=True)
    for name, row in rows.items()
}
HOLDERS = ["vector.SyncVectorEnv", "vector.AsyncVectorEnv", "sb3.DummyVecEnv", "sb3.SubprocVecEnv"]
"""The vector classes. Each row is played in each that can hold it."""
LEFT_OUT = {
    "It needs array_api_compat, and some JAX.": [
        f"{family}.{name}"
        for family in ("gym", "vector")
        for name in ("ArrayConversion", "JaxToNumpy", "JaxToTorch", "NumpyToTorch")
    ],
    "It needs OpenCV.": ["gym.ResizeObservation", "vector.ResizeObservation", "sb3gym.WarpFrame"],
    "It needs MoviePy.": [
        *("gym.RecordVideo", "vector.RecordVideo", "sb3.VecVideoRecorder"),
        *("zoo.RecordVideo", "zoo.RecordVideoParallel"),
    ],
    "It needs a window.": ["gym.HumanRendering", "vector.HumanRendering", "zoo.CaptureStdoutWrapper"],
    "It takes only Atari's envs.": [
        *("gym.AtariPreprocessing", "sb3gym.AtariWrapper", "sb3gym.EpisodicLifeEnv", "sb3gym.FireResetEnv"),
        *("sb3gym.NoopResetEnv", "sb3gym.StickyActionEnv"),
    ],
    "It takes only continuous actions.": [
        *("zoo.ClipOutOfBoundsWrapper", "zoo.NanZerosV1", "zoo.NanZerosParallelV1"),
        *("zoo.ScaleActionV1", "zoo.ScaleActionParallelV1"),
    ],
    "It takes only envs with an action mask.": ["zoo.TerminateIllegalWrapper"],
    "It is abstract.": [
        *("vector.VectorEnv", "vector.VectorObservationWrapper", "vector.VectorActionWrapper"),
        *("vector.VectorRewardWrapper", "sb3.VecEnv", "sb3.VecEnvWrapper"),
    ],
    "It is no env.": [
        *("vector.AutoresetMode", "sb3.CloudpickleWrapper", "sb3.StackedObservations", "sb3.AsyncEval"),
        "sb3gym.ResultsWriter",
    ],
}
