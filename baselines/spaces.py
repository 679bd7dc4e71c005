"""The numbers in an observation."""

from gymnasium import spaces

from berry_gym.types import Space


def numeric_part(space: Space) -> Space:
    """What Gymnasium can flatten. MiniGrid's observation holds a sentence beside its numbers."""
    part = space
    if isinstance(space, spaces.Dict):
        part = spaces.Dict({key: each for key, each in space.items() if _is_numeric(each)})
    if not _is_numeric(part):
        raise TypeError(f"This agent needs numbers, and this env's observations are {space}.")
    return part


def _is_numeric(space: Space) -> bool:
    try:
        return bool(space.is_np_flattenable) and spaces.flatdim(space) > 0
    except NotImplementedError:
        return False
