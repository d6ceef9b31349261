"""The suite's tasks by name. Nothing here imports hamflow.

A task imports its outside package when it first builds an environment or scores a policy.
"""

from suite_tasks import finance, gym, plants
from suite_tasks.task import Task

TASKS: dict[str, Task] = {task.name: task for task in (*plants.TASKS, *gym.TASKS, *finance.TASKS)}
