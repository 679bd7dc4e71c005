"""The exam's tasks, as data, and the parts to write one in."""

from berry_gym.tasks.counterfactual import COUNTERFACTUAL
from berry_gym.tasks.cut_link import CUT_LINK
from berry_gym.tasks.experiments import EXPERIMENTS
from berry_gym.tasks.long_delay import LONG_DELAY
from berry_gym.tasks.parts import GUIDED, PASSED, Instance, Probe, Task, drilled, free, shuffled, watched
from berry_gym.tasks.recombination import RECOMBINATION
from berry_gym.tasks.revaluation import REVALUATION
from berry_gym.tasks.rule_form import RULE_FORM
from berry_gym.tasks.seeing_doing import SEEING_DOING

TASKS = {
    task.name: task
    for task in (RECOMBINATION, REVALUATION, LONG_DELAY, EXPERIMENTS, SEEING_DOING, RULE_FORM, CUT_LINK, COUNTERFACTUAL)
}

__all__ = ["GUIDED", "PASSED", "TASKS", "Instance", "Probe", "Task", "drilled", "free", "shuffled", "watched"]
