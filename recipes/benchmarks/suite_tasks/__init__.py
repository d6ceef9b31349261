"""The suite's tasks by name. Nothing here imports hamflow.

A task imports its outside package when it first builds an environment or scores a policy.
"""

from dataclasses import replace

from suite_tasks import finance, gym, plants
from suite_tasks.task import Task

SLOW = ("plane3d_heading", "BipedalWalker-v3", "motor")
"""Their steps take 100 µs or more, so fewer of them fit into 30 seconds."""
TASKS: dict[str, Task] = {
    task.name: replace(task, short_budget=50_000) if task.name in SLOW else task
    for task in (*plants.TASKS, *gym.TASKS, *finance.TASKS)
}
