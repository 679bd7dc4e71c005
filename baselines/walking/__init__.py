"""The scripted navigation that the baselines share: it walks a body to the object that a learner values most."""
