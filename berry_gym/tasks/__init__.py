"""The exam's tasks, and the parts from which you can write your own.

A `Task` draws an `Instance` for each seed: a world, a list of training scenes, and `Probe`s. `drilled`, `watched` and
`free` make the scenes. Each group of probes needs a good probe and a bad one, and one group must be "control".

Only the training should tell an agent the answers. The exam takes care of these leaks:

- The order of the probes and of the twins is random, and a scene that is in several groups is asked once.
- A probe pays no reward. It is truncated at the first use of any object, and the last observation is repeated.
- The agent's env has only the spaces and the legend. Its seed is a hash of the run's seed, the same in both twins.
- All probes run inside one `frozen()`, so each gets fresh random numbers even if `frozen()` restores the generator.
  An agent without `frozen()` gets no `learn` during the probes.

A task must take care of the others:

- The agent reads the legend, so list kinds, marks and flags in an order that hides their roles, such as alphabetical.
- Give both twins the same legend, the same number of scenes and ticks, and the same probes.
- If the choice of probes would reveal a role, add probes of the group "unscored".

Attributes:
    TASKS: The nine tasks, by name.
    GUIDED: The name of the flag that is on while a teacher acts.
    PASSED: The name of the flag that is on once a teacher has left the object underfoot.
"""

from berry_gym.tasks.causality import COUNTERFACTUAL, CUT_LINK, RULE_FORM, SEEING_DOING
from berry_gym.tasks.generalisation import EXPERIMENTS, LONG_DELAY, MATCHING, RECOMBINATION, REVALUATION
from berry_gym.tasks.parts import GUIDED, PASSED, Instance, Probe, Task, drilled, free, shuffled, watched

_OF_GENERALISATION = (RECOMBINATION, REVALUATION, LONG_DELAY, EXPERIMENTS)
_OF_CAUSALITY = (SEEING_DOING, RULE_FORM, CUT_LINK, COUNTERFACTUAL)
TASKS = {task.name: task for task in (*_OF_GENERALISATION, *_OF_CAUSALITY, MATCHING)}

__all__ = ["GUIDED", "PASSED", "TASKS", "Instance", "Probe", "Task", "drilled", "free", "shuffled", "watched"]
