"""The one training loop: collect, store, update, report."""

import math
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from torchrl.collectors import Collector
from torchrl.data import ReplayBuffer
from torchrl.objectives import LossModule
from tqdm import tqdm

from hamflow import keys, seeds
from hamflow.algorithms import Settings
from hamflow.data import WindowReplay
from hamflow.errors import DivergenceError
from hamflow.training.agent import Agent
from hamflow.training.compiler import has_compiler
from hamflow.training.evaluation import evaluate
from hamflow.training.gradient_noise import noise_to_signal
from hamflow.training.products import supported
from hamflow.training.run_folder import RunFolder
from hamflow.training.threads import threads
from hamflow.training.update import Mode, Update
from hamflow.training.watchdog import Watchdog

Probe = Callable[[Agent], dict[str, float]]
"""Measures an agent during training. Its results become columns of progress.csv."""

NORMALIZING_SHARE = 0.25
"""Observation statistics are fixed after this share of a run, so that the fit can settle."""
WORTH_COMPILING = 5_000
"""The number of updates from which compiling repays its time."""
ROWS_AT_ONCE = 32_768
"""Batches are sampled together up to this many rows."""


def fit(
    agent: Agent,
    collector: Collector,
    replay: ReplayBuffer,
    loss: LossModule,
    *,
    out: str | Path | None = None,
    probe: Probe | None = None,
    progress: bool = True,
) -> Agent:
    """Train `agent` by `loss` on all that `collector` yields, and return it.

    With `out`, the run is written to that folder. A run whose values diverge raises
    `DivergenceError`, and leaves its cause in summary.json.
    """
    settings = agent.settings
    mode = _update_mode(settings)
    precision = "float32" if mode == "eager" else supported(settings.precision)
    delays = settings.delays(agent.model)
    update = Update(
        loss, settings.batch_size, settings.schedule, mode, precision, settings.weight_decay, delays
    )
    folder = None if out is None else RunFolder(out, agent, collector.env, f"{mode}, {precision}")
    started, row = time.perf_counter(), {}
    line = int(multiprocessing.parent_process() is not None)
    bar = tqdm(
        total=settings.updates,
        desc=agent.algorithm if out is None else Path(out).name,
        unit="update",
        disable=not progress or None,
        position=line,
    )
    try:
        with bar, threads(settings.threads), seeds.seeded(settings.seed, "learning"):
            reported = 0
            for decisions, outputs in _rounds(agent, collector, replay, update):
                bar.update(update.count - bar.n)
                due = settings.evaluations * decisions // collector.total_frames
                if due == reported or not outputs:
                    continue
                reported = due
                share = 1 if due == settings.evaluations else 1 / 4
                episodes = math.ceil(share * settings.evaluation_episodes)
                result = evaluate(agent, collector.env, episodes, settings.seed)
                row = {
                    "decisions": decisions,
                    "updates": update.count,
                    "wall_seconds": round(time.perf_counter() - started, 3),
                    "integrated_return": result.integrated_return,
                    "reward_sum": result.reward_sum,
                    "target_steps": update.target_steps,
                    **outputs,
                    **(probe(agent) if probe else {}),
                }
                if settings.gradient_noise:
                    with seeds.seeded(settings.seed, f"gradient noise {due}"):
                        sample = partial(replay.sample, settings.batch_size)
                        row["noise_to_signal"] = noise_to_signal(loss, sample)
                bar.set_postfix_str(f"return {result.integrated_return:.4g}")
                if folder:
                    folder.log(row)
                    folder.save_weights()
    except DivergenceError as error:
        if folder:
            folder.finish({"status": "diverged", "cause": str(error), **row})
        raise
    finally:
        collector.shutdown()
    if folder:
        folder.finish({"status": "finished", **row})
    return agent


def _rounds(
    agent: Agent, collector: Collector, replay: ReplayBuffer, update: Update
) -> Iterator[tuple[int, dict[str, float]]]:
    """Alternate collecting and updating. Yields the decisions so far and the loss's outputs."""
    settings, watchdog = agent.settings, Watchdog(agent)
    decisions, outputs = 0, {}
    for batch in collector:
        transitions = batch.reshape(-1)
        replay.extend(batch if isinstance(replay, WindowReplay) else transitions)
        watchdog.include(transitions)
        if settings.normalize and decisions < NORMALIZING_SHARE * collector.total_frames:
            agent.model.normalizer.include(transitions.get(keys.OBSERVATION))
        decisions += len(transitions)
        settings.anneal(agent.model, decisions / collector.total_frames)
        due = settings.updates_due(decisions, collector.total_frames)
        while owed := due - update.count:
            count = min(owed, max(1, ROWS_AT_ONCE // settings.batch_size))
            outputs = update(replay.sample(count * settings.batch_size))
            watchdog.check(outputs, update.count)
        yield decisions, outputs


def _update_mode(settings: Settings) -> Mode:
    if settings.compile is False:
        return "eager"
    if not settings.compile and settings.updates < WORTH_COMPILING:
        return "graph"
    if has_compiler():
        return "native"
    print("No C++ compiler was found, so updates run uncompiled and slower.", file=sys.stderr)
    return "graph"
