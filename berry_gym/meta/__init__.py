"""MetaLamps and MetaBlickets: an episode draws a world, allows a few experiments on it, and asks about its causes."""
