"""The words from which the shipped tasks draw the names of their kinds and marks."""

import numpy as np

FRUITS = "apple apricot cherry date elder fig grape guava lemon lime mango melon olive peach pear plum quince sloe"
HERBS = (
    "anise basil bay borage caraway chervil chive clove cumin dill fennel ginger hyssop lovage mace marjoram mint "
    "nettle oregano parsley pepper rosemary rue saffron sage savory sorrel tarragon thyme yarrow"
)
LOOKS = "bent bumpy dull dusty fuzzy glossy large long pale ridged round small soft speckled sticky striped thorny waxy"


def draw_names(rng: np.random.Generator, words: str, count: int) -> list[str]:
    """Some of the words, in random order. A world lists them sorted, so that no place in the legend tells a role."""
    return rng.permutation(words.split())[:count].tolist()
