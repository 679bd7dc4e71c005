"""The compiler from a world to arrays, and the one kernel that steps every world."""
