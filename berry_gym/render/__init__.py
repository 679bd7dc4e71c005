"""Pictures of a simulation: frames, text, GIFs, a window, and causal graphs. Drawing never changes the simulation."""
