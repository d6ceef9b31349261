"""Where the processor time of a run goes, whichever way the run is started."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

from common.ledger import processor_seconds
from mujoco.batch import Batch
from torchrl.collectors import Collector

from hamflow.runs import writer
from hamflow.training import learner, update
from hamflow.training.sources.lanes import Lanes

PHASES = {
    "collecting": [(Collector, "rollout")],
    "storing": [(learner.Learner, "store")],
    "sampling": [(learner.Learner, "sample")],
    "updating": [(update.Update, "__call__")],
    "compiling": [(update, "fastest")],
    "evaluating": [(Lanes, "measure")],
    "saving": [(writer.RunWriter, name) for name in ("checkpoint", "log", "end")],
    "physics": [(Batch, "step")],
}


@contextmanager
def timed_phases() -> Iterator[Counter]:
    """Seconds in each of `PHASES`, less those in the phases within it.

    "starting" is the time from the start of the process to the first collecting. Only the physics
    of collecting counts as "physics".
    """
    seconds, active = Counter(), ["other"]

    def timed(phase: str, function: Callable) -> Callable:
        # Only this clock counts the C++ compiler, but its ticks are too long for the rest.
        clock = processor_seconds if phase == "compiling" else time.process_time

        def call(*arguments, **options):
            if phase == "physics" and active[-1] != "collecting":
                return function(*arguments, **options)
            if phase == "collecting":
                seconds.setdefault("starting", time.process_time())
            active.append(phase)
            began, own = clock(), time.process_time()
            try:
                return function(*arguments, **options)
            finally:
                seconds[active.pop()] += clock() - began
                seconds[active[-1]] -= time.process_time() - own

        return call

    with ExitStack() as stack:
        for phase, places in PHASES.items():
            for owner, name in places:
                stack.enter_context(
                    mock.patch.object(owner, name, timed(phase, getattr(owner, name)))
                )
        yield seconds
    del seconds["other"]
    seconds["all"] = processor_seconds()
