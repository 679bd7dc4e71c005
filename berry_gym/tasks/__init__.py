"""The exam's tasks, as data, and the parts to write one in.

Attributes:
    TASKS: The nine tasks, by name.
    GUIDED: The name of the flag that is on while a teacher acts.
    PASSED: The name of the flag that is on once a teacher has left the object underfoot.
"""

from berry_gym.tasks.causality import COUNTERFACTUAL, CUT_LINK, RULE_FORM, SEEING_DOING
from berry_gym.tasks.generalisation import EXPERIMENTS, LONG_DELAY, RECOMBINATION, REVALUATION
from berry_gym.tasks.parts import GUIDED, PASSED, Instance, Probe, Task, drilled, free, shuffled, watched
from berry_gym.tasks.relations import MATCHING

_OF_GENERALISATION = (RECOMBINATION, REVALUATION, LONG_DELAY, EXPERIMENTS)
_OF_CAUSALITY = (SEEING_DOING, RULE_FORM, CUT_LINK, COUNTERFACTUAL)
TASKS = {task.name: task for task in (*_OF_GENERALISATION, *_OF_CAUSALITY, MATCHING)}

__all__ = ["GUIDED", "PASSED", "TASKS", "Instance", "Probe", "Task", "drilled", "free", "shuffled", "watched"]
