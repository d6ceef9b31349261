"""The one training loop: collect, store, update, report."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from torchrl.collectors import Collector
from torchrl.data import ReplayBuffer
from torchrl.objectives import LossModule

from hamflow import seeds
from hamflow.errors import DivergenceError, SettingError
from hamflow.training import run_folder
from hamflow.training.agent import Agent
from hamflow.training.gradient_noise import noise_to_signal
from hamflow.training.interruption import postponed_signals
from hamflow.training.keeper import Keeper, require_resumable
from hamflow.training.learner import Learner
from hamflow.training.loggers import LoggerLike, logging_to, require_logger
from hamflow.training.progress import Progress
from hamflow.training.referee import Referee
from hamflow.training.sources import Lanes, Source
from hamflow.training.threads import threads
from hamflow.training.verdict import Verdict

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
    out: str | Path | None = None,
    resume: bool = False,
    probe: Probe | None = None,
    callback: Callback | None = None,
    logger: LoggerLike = None,
    progress: bool = True,
    is_standard: bool = False,
) -> Agent:
    """Train `agent` by `loss` on all that `collector` yields, and return it.

    With `out`, the run is written to that folder, and with `resume` it goes on from the checkpoint
    there. `is_standard` says that `hamflow.resume` would put the same parts together. The run ends
    with `agent.verdict`. One that diverges returns an earlier policy if that was good. Otherwise
    it raises `DivergenceError` and leaves its cause in summary.json.
    """
    settings = agent.settings
    with ExitStack() as stack:
        heard = [] if out is None else stack.enter_context(postponed_signals())
        source = collector if isinstance(collector, Source) else Lanes(collector)
        stack.callback(source.close)
        require_logger(logger, out)
        if resume:
            if out is None:
                raise SettingError("There is no run to resume. Pass its folder as out.")
            require_resumable(Path(out))
        stack.enter_context(threads(settings.threads))
        stack.enter_context(seeds.seeded(settings.seed, "learning"))
        learner = Learner(agent, source, replay, loss)
        stack.callback(learner.update.release)
        folder = None if out is None else stack.enter_context(run_folder.held(out, new=not resume))
        referee = Referee(learner, None if progress or out is None else str(out), progress)
        keeper = Keeper(folder, learner, referee)
        if resume:
            keeper.resume()
        else:
            keeper.begin(is_standard)
        log = stack.enter_context(logging_to(logger, folder, agent))
        name = folder.name if folder else agent.algorithm
        try:
            with closing(Progress(name, learner.update.count, settings.updates, progress)) as bar:
                status = _run(keeper, bar, heard, log, probe, callback)
        except DivergenceError as error:
            if not (is_rescued := referee.rescue(str(error))):
                agent.verdict = Verdict.diverged(str(error))
            # It stays resumable, since the cause may be a passing fault of the simulator.
            keeper.end("diverged", cause=str(error))
            if is_rescued:
                return agent
            raise
        if status != "interrupted":
            referee.conclude(is_final=status == "finished")
        keeper.end(status)
    return agent


def _run(
    keeper: Keeper,
    bar: Progress,
    heard: Sequence[object],
    log: Callable[[dict[str, float]], object],
    probe: Probe | None,
    callback: Callback | None,
) -> str:
    """Train and report until the end, a signal or the callback's word. Returns the status."""
    learner, agent, settings = keeper.learner, keeper.agent, keeper.agent.settings
    for due in _pauses(learner, keeper):
        bar.reach(learner.update.count, learner.decisions)
        keeper.note_kernels()
        stops = False
        if due:
            try:
                with seeds.seeded(settings.seed, f"report {due}"):
                    row = _report(learner, due, keeper, probe)
                # Between the side streams, because a checkpoint holds the learner's own.
                keeper.log()
                with seeds.seeded(settings.seed, f"callback {due}"):
                    log(row)
                    stops = bool(callback and callback(agent, dict(row)))
            except Exception:
                # The learner is untouched, so a fault in the user's code need lose nothing.
                keeper.checkpoint()
                raise
            shown = "policy_value" if learner.source.is_fixed else "integrated_return"
            bar.show(shown, row[shown])
        if (stops or heard) and learner.reported < settings.evaluations:
            keeper.checkpoint()
            return "interrupted" if heard else "stopped"
        keeper.checkpoint_if_due()
    return "finished"


def _pauses(learner: Learner, keeper: Keeper) -> Iterator[int]:
    """Run the learner. At each pause, yields the number of the evaluation that is due, or 0."""
    try:
        for _ in learner.steps():
            yield learner.due if learner.due > learner.reported else 0
    except Exception:
        # Only the lanes change while collecting, and a user's lanes restart on resuming anyway.
        if learner.is_collecting and not learner.source.is_resumable:
            keeper.checkpoint()
        raise


def _report(learner: Learner, due: int, keeper: Keeper, probe: Probe | None) -> dict[str, float]:
    """Evaluate the agent, and add the row to the run's progress."""
    agent, settings, update = learner.agent, learner.agent.settings, learner.update
    share = 1 if due == settings.evaluations else 1 / 4
    episodes = math.ceil(share * settings.evaluation_episodes)
    figures = learner.source.measure(agent, episodes)
    if due < settings.evaluations:
        keeper.referee.consider(figures["integrated_return"], episodes)
    row = {
        "decisions": learner.decisions,
        "updates": update.count,
        "wall_seconds": round(keeper.seconds, 3),
        **figures,
        "target_steps": update.target_steps,
        **learner.outputs,
        **{name: float(figure) for name, figure in (probe(agent) if probe else {}).items()},
    }
    if settings.gradient_noise:
        sample = partial(learner.sample, settings.batch_size)
        row["noise_to_signal"] = noise_to_signal(update.loss, sample)
    learner.rows.append(row)
    learner.reported = due
    return row
