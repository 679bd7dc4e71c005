"""Where `berry_gym.play` plays: on any env, or straight on the simulation."""
