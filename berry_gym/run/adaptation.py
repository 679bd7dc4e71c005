"""The former home of these two names."""

from berry_gym.run.evaluation import after_episode as after_episode
from berry_gym.run.evaluation import memory_holders as memory_holders
