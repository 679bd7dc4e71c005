"""The seed of each episode."""

from hashlib import blake2b


def episode_seed(run_seed: int, episode: int, *, held_out: bool = False) -> int:
    """A hash, so that neighbouring runs share no maps. Held-out seeds are odd and training seeds even.

    It has 48 bits, which a spreadsheet and a JSON reader both keep exactly.
    """
    digest = blake2b(f"{run_seed} {held_out} {episode}".encode(), digest_size=6).digest()
    return int.from_bytes(digest, "big") & ~1 | held_out


def hidden_seed(run_seed: int) -> int:
    """For an agent whose world's rules are drawn from the run's seed. It has 31 bits, as every library takes those."""
    return episode_seed(run_seed, -1) >> 17
