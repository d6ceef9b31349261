"""The main job: the hard and the soft flow on one task, side by side with its exact solution."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from hamflow.actions import Box
from hamflow.agents.agent import Agent
from hamflow.envs import make
from hamflow.envs.catalogue import task_named
from hamflow.evaluation.accuracy import Judge
from hamflow.parallel.jobs import in_background
from hamflow.plumbing.files import write_json
from hamflow.plumbing.threads import threads
from hamflow.problems.task import Task
from hamflow.report import comparison as report
from hamflow.runs import run_folder
from hamflow.training.api import train

SECTION_POINTS = 201
DENSITY_AT = (100, 125)
"""The points of the section at which the Boltzmann density is drawn."""
MODEL_FREE = partial(train, "picard", pathwise=False)


def compare(
    env: str = "pendulum",
    *,
    out: str | Path | None = None,
    learn: Callable[..., Agent] = MODEL_FREE,
    task_options: dict[str, Any] | None = None,
    **settings: Any,
) -> Path:
    """Run both flows, one in a second process, and return the folder with their results.

    Args:
        env: A built-in task with an exact solution. One without a soft solution runs only the hard
            flow.
        out: The folder. It gets summary.json, comparison.png, and the runs `hard` and `soft`.
        learn: Trains one agent. It is called as `hamflow.train` is, less the algorithm's name.
        task_options: Options of the task, such as its `clock`, or `states` for `lq`.
        **settings: Settings for both flows, such as `seed` and `decisions`.
    """
    started, options = time.perf_counter(), task_options or {}
    temperature = _task(env, options).temperature
    folder = run_folder.claim(out or run_folder.new_path(f"compare-{env}"), *report.FILES)
    run = partial(_run_flow, learn, env, options, settings)
    if temperature:
        with in_background(partial(run, temperature, folder / "soft")) as soft:
            summary = {"hard": run(0.0, folder / "hard"), "soft": soft()}
    else:
        summary = {"hard": run(0.0, folder / "hard")}
    seconds = round(time.perf_counter() - started, 1)
    write_json(folder / run_folder.SUMMARY, {"env": env, **summary, "wall_seconds": seconds})
    report.draw(folder)
    return folder


def _task(name: str, options: dict[str, Any]) -> Task:
    """The exact solution is the same on every clock."""
    return task_named(name, **{option: x for option, x in options.items() if option != "clock"})


def _run_flow(
    learn: Callable[..., Agent],
    name: str,
    options: dict[str, Any],
    settings: dict[str, Any],
    temperature: float,
    folder: Path,
) -> dict[str, float]:
    with threads(1):
        judge = Judge(_task(name, options), temperature)
        agent = learn(
            make(name, **options),
            temperature=temperature,
            out=folder,
            probe=lambda agent: {"value_error": judge.value_error(agent)},
            **settings,
        )
        write_json(folder / report.CURVES, _curves(agent, judge))
        return {"temperature": temperature, **judge.measure(agent)}


def _curves(agent: Agent, judge: Judge) -> dict[str, Any]:
    """The learned and the exact solution along the task's section, for the first action."""
    task, exact, box = judge.task, judge.solution, judge.task.problem.actions
    assert isinstance(box, Box)
    start, end = task.section
    states = torch.lerp(start, end, torch.linspace(0, 1, SECTION_POINTS).to(start)[:, None]).float()
    observations = judge.observe(states)
    axis = torch.linspace(box.low[0], box.high[0], SECTION_POINTS)

    def density(point: int, log_prob: Callable[..., torch.Tensor], at: torch.Tensor) -> list[float]:
        actions = exact.act(states[point, None]).repeat(SECTION_POINTS, 1)
        actions[:, 0] = axis
        height = log_prob(at[point].expand(SECTION_POINTS, -1), actions).softmax(0)
        return (height / torch.trapezoid(height, axis)).tolist()

    points = DENSITY_AT if judge.temperature > 0 else ()
    return {
        "label": task.section_label,
        "position": states[:, 0].tolist(),
        "action_axis": axis.tolist(),
        "density_at": points,
        "learned": {
            "value": agent.value(observations).tolist(),
            "action": agent.act(observations)[:, 0].tolist(),
            "density": [density(point, agent.log_prob, observations) for point in points],
        },
        "exact": {
            "value": exact.value(states).tolist(),
            "action": exact.act(states)[:, 0].tolist(),
            "density": [density(point, exact.log_prob, states) for point in points],
        },
    }
