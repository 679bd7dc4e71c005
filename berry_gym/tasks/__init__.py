"""The exam's tasks, as data, and the parts to write one in.

Attributes:
    TASKS: The eight tasks, by name.
    GUIDED: The name of the flag that is on while a teacher acts.
    PASSED: The name of the flag that is on once a teacher has left the object underfoot.
"""

from berry_gym.tasks.causality import COUNTERFACTUAL, CUT_LINK, RULE_FORM, SEEING_DOING
from berry_gym.tasks.generalisation import EXPERIMENTS, LONG_DELAY, RECOMBINATION, REVALUATION
from berry_gym.tasks.parts import GUIDED, PASSED, Instance, Probe, Task, drilled, free, shuffled, watched

TASKS = {
    task.name: task
    for task in (RECOMBINATION, REVALUATION, LONG_DELAY, EXPERIMENTS, SEEING_DOING, RULE_FORM, CUT_LINK, COUNTERFACTUAL)
}

__all__ = ["GUIDED", "PASSED", "TASKS", "Instance", "Probe", "Task", "drilled", "free", "shuffled", "watched"]
