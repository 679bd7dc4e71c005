"""The shipped ways to turn a grid world's observations into Narsese."""
