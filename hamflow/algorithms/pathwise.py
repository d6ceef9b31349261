"""Refining a trained actor by the gradient of its return through known equations.

The flow learns what an action does from the noise of whole transitions. The equations give that
slope itself, and over a stretch so long that errors in V hardly matter.
"""

import copy
import math
import sys
from collections.abc import Callable
from contextlib import suppress

import torch
from tensordict import TensorDictBase
from torch import Generator, Tensor, nn

from hamflow.algorithms.settings.system import System
from hamflow.envs import TimedEnv
from hamflow.envs.paths import Paths, Stretch, places_of
from hamflow.errors import DivergenceError
from hamflow.modules.layers import smooth_mlp
from hamflow.modules.model import Model

type Policy = Callable[[TensorDictBase], TensorDictBase]

PAIRS, MOST_DECISIONS, LOOKAHEADS = 128, 64, 2
"""Each step follows so many pairs of paths, for the shorter of those two lengths."""
JUDGED_PAIRS, MOST_JUDGED_DECISIONS, JUDGED_LOOKAHEADS = 1_024, 512, 10
ROWS = 4_096
"""The most decisions of a stretch that a step learns from."""
LEARNING_RATE, MOST_ROUNDS = 3e-3, 4
CLEAR = 2.0
"""Rounds go on while each gains so many standard errors, and more gently after one such loss."""


class Refiner:
    """Works in rounds, and undoes one that did not raise the return on paths of its own. So a
    slope that misleads, as that of a step or of a chaotic system does, costs only time."""

    def __init__(self, model: Model, env: TimedEnv, system: System, explored: Tensor) -> None:
        scales = system.scales
        self.model, self._paths = model, Paths(env, scales.discount_rate, system.runaway)
        self._generator = Generator().manual_seed(_seed())
        self._explored, self._carried = explored, explored[:0]
        self._holds = scales.lookahead / scales.mean_duration
        self._actor = model.actor_network.module
        self._trained = [p for p in self._actor.parameters() if p.requires_grad]
        self._sizes = smooth_mlp(model.normalizer.size, 1, 32, 2)
        self._judged, self._judged_seed = self._paths.starts(JUDGED_PAIRS, self._generator), _seed()

    def refine(self, steps: int) -> None:
        """Take rounds of so many `steps`. One that ends in an error is undone too."""
        best, rate = self._returns(), LEARNING_RATE
        for _ in range(MOST_ROUNDS):
            kept, found = copy.deepcopy(self._actor.state_dict()), None
            try:
                with suppress(DivergenceError):
                    self._round(steps, rate)
                    found = self._returns()
            finally:
                if found is None or not found.mean() > best.mean():
                    self._actor.load_state_dict(kept)
            lead = -math.inf if found is None else _lead(found - best)
            if found is not None and lead > CLEAR:
                best = found
            elif lead < -CLEAR and rate == LEARNING_RATE:
                rate /= 4
            else:
                return

    @torch.enable_grad()
    def _round(self, steps: int, rate: float) -> None:
        sizing = list(self._sizes.parameters())
        adam = torch.optim.Adam(self._trained, betas=(0.7, 0.95))
        adam.add_param_group({"params": sizing, "lr": 1e-2})
        for step in range(1, steps + 1):
            share = step / (steps + 1)
            adam.param_groups[0]["lr"] = rate * min(5 * share, 1.25 * (1 - share))
            self._loss(*self._slopes()).backward(inputs=self._trained + sizing)
            adam.step()
            adam.zero_grad()

    def _slopes(self) -> tuple[Tensor, Tensor, Tensor]:
        """Some observations, the slope of the return from each in its action, and its discount."""
        carried = self._carried[torch.rand(len(self._carried)) < 1 / 3][: PAIRS // 2]
        explored = self._explored[torch.randint(len(self._explored), [PAIRS // 4])]
        fresh = self._paths.starts(PAIRS - len(carried) - len(explored), self._generator)
        length = min(MOST_DECISIONS, math.ceil(LOOKAHEADS * self._holds))
        stretch = self._follow(torch.cat([carried, explored, fresh]), length, _seed())
        self._carried = stretch.ends
        slopes = torch.autograd.grad(stretch.returns.sum(), stretch.actions, materialize_grads=True)
        # The two lanes of a pair are kept together, so that their noise cancels.
        columns = stretch.observations, slopes, stretch.discounts
        rows = torch.randperm(len(slopes) * PAIRS)[: ROWS // 2]
        seen, slope, discount = (
            torch.cat([half.flatten(0, 1)[rows] for half in torch.stack(x).detach().chunk(2, 1)])
            for x in columns
        )
        seen, slope, discount = (x[discount > 0] for x in (seen, slope, discount))
        return seen, (slope / discount[:, None]).nan_to_num(0, 0, 0), discount

    def _loss(self, seen: Tensor, slope: Tensor, discount: Tensor) -> Tensor:
        """Slopes count in units of their usual size in each state, which leaves their zero where
        it is. Otherwise a few dire states would decide the policy in all the others."""
        size = (slope * self._actor.scale.radius).norm(dim=1)
        size = size / (typical := size.median().clamp(min=1e-30))
        log_size = 3 * self._sizes(self.model.normalizer(seen))[:, 0]
        fit = (log_size - (size + 0.3).log()).abs().mean()
        weight = discount / typical / torch.maximum(log_size.detach().exp(), size / 30)
        return fit - (weight[:, None] * slope * self.model.act(seen)).mean()

    @torch.no_grad()
    def _returns(self) -> Tensor:
        length = min(MOST_JUDGED_DECISIONS, math.ceil(JUDGED_LOOKAHEADS * self._holds))
        return self._follow(self._judged, length, self._judged_seed).returns.view(2, -1).mean(0)

    def _follow(self, places: Tensor, decisions: int, seed: int) -> Stretch:
        return self._paths.follow(self.model.act, self.model.value, places, decisions, seed)


def refine_actor(
    model: Model, env: TimedEnv, system: System, explorer: Callable[[Model], Policy], steps: int
) -> None:
    """Equations that torch cannot differentiate leave the actor as it is."""
    if system.scales.lookahead > MOST_JUDGED_DECISIONS * system.scales.mean_duration:
        # A round would be judged by V, whose errors it has just learned to exploit.
        return
    try:
        # Paths are many small steps, for which a GPU is no faster.
        near = model if model.normalizer.mean.is_cpu else _on_processor(model)
        Refiner(near, env, system, _explored(env, system, explorer(near))).refine(steps)
        model.load_state_dict(near.state_dict())
    except Exception as error:
        print(
            f"The equations have no usable gradient ({error!r:.160}), so the policy is not refined"
            " by them. Write them in torch's operations, or pass pathwise=False.",
            file=sys.stderr,
        )


@torch.no_grad()
def _explored(env: TimedEnv, system: System, explorer: Policy) -> Tensor:
    """Where exploring goes, so that the policy stays right away from its own paths too."""
    lanes = env.spawn(2 * PAIRS, _seed())
    lanes.runaway, state, places = system.runaway, lanes.reset(), []
    for _ in range(min(system.episode_decisions, MOST_JUDGED_DECISIONS)):
        places.append(places_of(lanes))
        state = lanes.step_and_maybe_reset(explorer(state))[1]
    return torch.cat(places)


def _on_processor(model: Model) -> Model:
    """A copy that takes no memory on the device."""
    moved = {id(each): each.cpu() for each in model.buffers()}
    moved |= {id(p): nn.Parameter(p.detach().cpu(), p.requires_grad) for p in model.parameters()}
    return copy.deepcopy(model, moved)


def _lead(gains: Tensor) -> float:
    return float(gains.mean() / gains.std()) * len(gains) ** 0.5


def _seed() -> int:
    return int(torch.randint(2**31, ()))
