"""The one training loop: collect, store, update, report."""

import math
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from torchrl.collectors import Collector
from torchrl.data import ReplayBuffer
from torchrl.envs import EnvBase
from torchrl.objectives import LossModule

from hamflow.agents.agent import Agent
from hamflow.envs.opening import as_timed
from hamflow.errors import DivergenceError, SettingError
from hamflow.evaluation.gradient_noise import noise_to_signal
from hamflow.plumbing import seeds
from hamflow.plumbing.interruption import postponed_signals
from hamflow.plumbing.threads import threads
from hamflow.runs import run_folder
from hamflow.runs.writer import RunWriter, require_resumable
from hamflow.training.learner import Learner
from hamflow.training.loggers import LoggerLike, logging_to, require_logger
from hamflow.training.progress import Progress
from hamflow.training.sources.base import Source
from hamflow.training.sources.lanes import Lanes

SHARED_LANES = 256
"""Fewer lanes are collected on one thread, because waking others takes longer than the work."""
Probe = Callable[[Agent], dict[str, float]]
"""Measures an agent during training. Its results become columns of progress.csv."""
Callback = Callable[[Agent, dict[str, float]], bool | None]
"""Gets the agent and each new row of progress.csv. Returning True stops the run."""


def fit(
    agent: Agent,
    collector: Collector | Source,
    replay: ReplayBuffer,
    loss: LossModule,
    *,
    env: EnvBase | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    probe: Probe | None = None,
    callback: Callback | None = None,
    logger: LoggerLike = None,
    progress: bool = True,
    is_standard: bool = False,
) -> Agent:
    """Train `agent` by `loss` on all that `collector` yields, and return it.

    Any TorchRL collector, buffer and loss will do. Steps need the keys "observation" and
    "duration". The agent is judged on copies of `env`, which is by default the collector's.

    With `out`, the run is written to that folder, and with `resume` it goes on from the checkpoint
    there. `is_standard` says that `hamflow.resume` would put the same parts together. The run ends
    with `agent.verdict`. One that diverges returns an earlier policy if that was good. Otherwise
    it raises `DivergenceError` and leaves its cause in summary.json.
    """
    settings = agent.settings
    with ExitStack() as stack:
        heard = [] if out is None else stack.enter_context(postponed_signals())
        source = collector if isinstance(collector, Source) else _collected(collector, env)
        stack.callback(source.close)
        require_logger(logger, out)
        if resume:
            require_resumable(out)
        stack.enter_context(threads(settings.threads))
        source.open(agent)
        stack.enter_context(seeds.seeded(settings.seed, "learning"))
        learner = Learner(agent, source, replay, loss)
        stack.callback(learner.update.release)
        folder = None if out is None else stack.enter_context(run_folder.held(out, new=not resume))
        writer = RunWriter(folder, agent, learner)
        if resume:
            writer.resume(source.description)
        else:
            how = {"device": str(agent.device), "update_mode": learner.update.kernels}
            writer.begin(**how, standard_parts=is_standard)
        log = stack.enter_context(logging_to(logger, folder, agent, source.axis))
        name = folder.name if folder else agent.algorithm
        try:
            with closing(Progress(name, learner.update.count, settings.updates, progress)) as bar:
                report = partial(_report, learner, writer, bar, log, probe, callback)
                status = _train(learner, writer, bar, report, heard)
        except DivergenceError as error:
            is_rescued = learner.referee.rescue(str(error))
            # It stays resumable, since the cause may be a passing fault of the simulator.
            writer.end("diverged", learner.rows, cause=str(error))
            if not is_rescued:
                raise
        else:
            if status != "interrupted":
                excess = learner.watchdog.excess(learner.outputs)
                learner.referee.conclude(learner.decisions, excess, is_final=status == "finished")
            writer.end(status, learner.rows)
    verdict = agent.verdict
    if verdict and (progress or not verdict.ok or verdict.restored_from is not None):
        print(verdict if progress or out is None else f"{out}: {verdict}", file=sys.stderr)
    return agent


def _collected(collector: Collector, env: EnvBase | None) -> Source:
    if env is None and (env := getattr(collector, "env", None)) is None:
        raise SettingError(
            f"The environments of a {type(collector).__name__} are in other processes. Pass one"
            " as env, to evaluate on."
        )
    return Lanes(as_timed(env), collector)


def _train(
    learner: Learner,
    writer: RunWriter,
    bar: Progress,
    report: Callable[[], bool],
    heard: Sequence[object],
) -> str:
    """Run until the end, a signal that is `heard` or a callback's word. Returns the status."""
    settings, update = learner.agent.settings, learner.update
    batches, updates_before = iter(learner.source), update.count
    while True:
        bar.reach(update.count, learner.decisions)
        stops = learner.due > learner.reported and report()
        if (stops or heard) and learner.reported < settings.evaluations:
            writer.checkpoint()
            return "interrupted" if heard else "stopped"
        writer.checkpoint_if_due()

        if learner.owed:
            is_first = update.count == updates_before
            learner.learn()
            if is_first:
                writer.note_kernels(update.kernels, is_first_update=not updates_before)
        elif learner.decisions < learner.total:
            with threads(1 if settings.lanes < SHARED_LANES else settings.threads):
                try:
                    batch = next(batches)
                except Exception:
                    # Collecting changes nothing but the lanes. Lanes that cannot be saved restart
                    # on resuming, so this checkpoint is as good as any.
                    if not learner.source.is_resumable:
                        writer.checkpoint()
                    raise
                learner.store(batch)
        else:
            return "finished"


def _report(
    learner: Learner,
    writer: RunWriter,
    bar: Progress,
    log: Callable[[dict[str, float]], object],
    probe: Probe | None,
    callback: Callback | None,
) -> bool:
    """Evaluate the agent, and pass the new row on. Returns whether the callback stops the run."""
    agent, update, due = learner.agent, learner.update, learner.due
    settings, is_last = agent.settings, due == agent.settings.evaluations
    episodes = math.ceil(settings.evaluation_episodes / (1 if is_last else 4))
    try:
        # Side streams, so that reporting does not change what is learned.
        with seeds.seeded(settings.seed, f"report {due}"):
            if is_last:
                learner.source.finish(agent)
            figures = learner.source.measure(agent, episodes)
            if not is_last:
                learner.referee.consider(learner.decisions, figures["integrated_return"], episodes)
            row = {
                "decisions": learner.decisions,
                "updates": update.count,
                "wall_seconds": round(writer.seconds, 3),
                **figures,
                "target_steps": update.target_steps,
                **learner.outputs,
                **{str(name): float(x) for name, x in (probe(agent) if probe else {}).items()},
            }
            if settings.gradient_noise:
                sample = partial(learner.sample, settings.batch_size)
                row["noise_to_signal"] = noise_to_signal(update.loss, sample)
        learner.rows.append(row)
        learner.reported = due
        # Outside the side streams, because a checkpoint holds the learner's own.
        writer.log(learner.rows, is_last=is_last)
        bar.show(learner.source.score, row[learner.source.score])
        with seeds.seeded(settings.seed, f"callback {due}"):
            log(row)
            return bool(callback and callback(agent, dict(row)))
    except Exception:
        # The learner is untouched, so a fault in the user's code need lose nothing.
        writer.checkpoint()
        raise
