"""Names for the types that Gymnasium and JSON leave open."""

from __future__ import annotations

from typing import Any, TypeAlias

import gymnasium as gym

Env: TypeAlias = gym.Env[Any, Any]
"""A Gymnasium env with any spaces, wrapped or not."""
Space: TypeAlias = gym.Space[Any]
Observation: TypeAlias = Any
"""An element of an env's observation space: an array, a text or a dict of them."""
Json: TypeAlias = dict[str, Any]
"""A JSON object, as it is stored."""
