"""Lanes that Ray workers step, each with its own copy of the exploring policy."""

import copy
import dataclasses
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase

from hamflow.agents.agent import Agent
from hamflow.envs import TimedEnv
from hamflow.errors import HamflowError, SettingError, WorkerError
from hamflow.plumbing import cluster, seeds
from hamflow.plumbing.processes import portable
from hamflow.training.sources.lanes import (
    COLLECTING,
    Lanes,
    say_episodes_restart,
    training_lanes,
    trimmed,
)


class RemoteLanes(Lanes):
    """What TorchRL's `RayCollector` gathers.

    Workers collect a round while the learner trains on the one before, so their policy is always
    one round old. Their lanes keep their order, as windows need, and a seed repeats its run.
    """

    is_resumable = False

    def __init__(self, env: TimedEnv, address: str) -> None:
        super().__init__(env)
        self._address, self._collected, self._stack = address, 0, ExitStack()

    def open(self, agent: Agent) -> None:
        if agent.settings.cost_limit is not None:
            raise SettingError(
                "Ray's workers would not hear of changes in the price of the cost. Leave out"
                " collectors, or cost_limit; processes= also shares a slow simulator."
            )
        self.env = agent.harnessed(self.env)
        self._agent, self.total = agent, agent.settings.total_decisions
        self._ray = self._stack.enter_context(cluster.connected(self._address))
        # A round needs every worker, so on one machine they share what cores it has.
        self._cores = int(self._address != cluster.LOCAL)
        cluster.require_room(self._address, {"CPU": self._cores * agent.settings.collectors})

    def __iter__(self) -> Iterator[TensorDictBase]:
        collector, size = self._collector(), self._agent.settings.decisions_per_round
        warnings.filterwarnings("ignore", "RayCollector iteration started before weight")
        waiter, batches = ThreadPoolExecutor(1), iter(collector)
        self._stack.callback(waiter.shutdown)
        self._stack.callback(collector.shutdown)

        def collect(weights: dict[str, torch.Tensor]) -> TensorDictBase:
            # TorchRL's own scheme would open a second channel, which listens on every interface.
            shared = [(self._ray.put(weights),)] * collector.num_collectors
            collector.map_fn("policy.load_weights", shared)
            return next(batches).flatten(0, 1)

        coming = waiter.submit(collect, self._weights())
        for left in reversed(range((self.total - self._collected) // size)):
            try:
                batch = coming.result()
            except self._ray.exceptions.RayError as error:
                raise _explained(error) from error
            if left:
                coming = waiter.submit(collect, self._weights())
            yield batch

    def snapshot(self) -> dict[str, Any]:
        return {}

    def restore(self, state: dict[str, Any], seed: int) -> None:
        self._collected = state["decisions"]
        if self._collected:
            say_episodes_restart("a Ray worker")

    def close(self) -> None:
        self._stack.close()

    def _weights(self) -> dict[str, Any]:
        # Ray sends arrays several times as fast as tensors.
        return {k: x.cpu().numpy().copy() for k, x in self._agent.model.state_dict().items()}

    def _collector(self) -> Any:
        from torchrl.collectors.distributed import RayCollector

        settings = self._agent.settings
        count = settings.collectors
        share = dataclasses.replace(
            settings,
            collectors=0,
            lanes=settings.lanes // count,
            warmup=-(-max(0, settings.warmup - self._collected) // count),
        )
        model = copy.deepcopy(self._agent.model).cpu()
        makers = []
        for index in range(count):
            seed = seeds.stream(settings.seed, f"collector {index} from {self._collected}")
            own = dataclasses.replace(share, seed=seed)
            agent = dataclasses.replace(self._agent, settings=own, model=model)
            makers.append(portable(partial(_lanes, agent, self.env, index, count)))
        return RayCollector(
            makers,
            _Following(share.explorer(model), model),
            frames_per_batch=settings.decisions_per_round,
            total_frames=self.total - self._collected,
            sync=True,
            collector_kwargs=[COLLECTING | {"postproc": _packed} for _ in makers],
            remote_configs={"num_cpus": self._cores},
            weight_sync_schemes={},
        )


class _Following(TensorDictModuleBase):
    """An explorer that can be given the learner's weights."""

    def __init__(self, explorer: Any, model: torch.nn.Module) -> None:
        super().__init__()
        self.explorer, self.model = explorer, model
        self.in_keys, self.out_keys = explorer.in_keys, explorer.out_keys

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return self.explorer(tensordict)

    def load_weights(self, weights: dict[str, Any]) -> None:
        self.model.load_state_dict({name: torch.tensor(x) for name, x in weights.items()})


def _packed(batch: TensorDictBase) -> TensorDictBase:
    """What replay reads, in one block of memory. Each block costs the learner time to receive."""
    return trimmed(batch).consolidate()


def _lanes(agent: Agent, env: TimedEnv, worker: int, workers: int) -> TimedEnv:
    """A worker's lanes. Its exploration draws on the worker's global generator."""
    torch.set_num_threads(1)
    torch.manual_seed(agent.settings.seed)
    return training_lanes(agent, env, worker, workers).without_fingerprint()


def _explained(error: Exception) -> HamflowError:
    if isinstance(cause := getattr(error, "cause", None), HamflowError):
        return cause
    return WorkerError(
        "A Ray worker failed. Every machine needs hamflow and your environment's modules. A run"
        f" with a folder goes on with hamflow resume.\n{error}"
    )
