"""What is written down about a run's env and its software."""

from __future__ import annotations

import platform
from typing import Any

import gymnasium
import numpy as np

from berry_gym import __version__
from berry_gym.agents import optional
from berry_gym.agents.protocol import first_copy
from berry_gym.files import plain


def describe_env(env: Any) -> dict[str, Any]:
    from berry_gym.envs.catalogue import describe

    return plain(describe(first_copy(env)))


def versions_of(agent: object = None) -> dict[str, Any]:
    return {
        "berry-gym": __version__,
        "gymnasium": gymnasium.__version__,
        "numpy": np.__version__,
        "python": platform.python_version(),
        **optional.versions(agent),
    }
