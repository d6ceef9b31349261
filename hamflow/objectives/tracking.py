"""Keeping the units of `picard`'s networks in step with the data, as the policy improves.

A network whose unit changes has its last layer changed the other way, so its answers stay the
same. One whose last layer cannot be found keeps the unit that it began with.
"""

from collections.abc import Callable

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from hamflow import keys
from hamflow.modules.custom import OwnBody
from hamflow.modules.layers import Gains, Shared
from hamflow.modules.model import FINEST_GRAIN
from hamflow.modules.picard import CentredValue, FactoredRate, NearPolicyRate, PicardModel
from hamflow.objectives.picard import PicardLoss

UNIT_STEP = 0.2
"""How far each call moves the units of V and q, in their logarithms."""
RESOLUTION = 1e-4
"""No unit is a smaller share of the values than this, since float32 could not show it."""
TAIL = 0.15
"""The share of a batch that counts as no larger than the rest."""
EVENT_GAP, EVENT_SHARE = 30, 0.1
"""A reward the first multiple of the next largest is an event, such as a goal or a crash. V's unit
is at least the second share of it, or the layers could not reach its value."""
EVENT_MEMORY = 0.93
"""The share of an event that a call remembers, since most batches lack a rare one."""
LONGEST_HEAD, HEAD_STEP = 3.0, 1.25
"""A last layer with longer weights than the first is shortened, by up to the second at a call."""
LEAST_REACH, REACH_STEP = 1e-3, 1.15
USED_SHARE, CLEAR_LOSS = 0.15, 2.0
"""An action's reach narrows while the policy uses under the first share of it, and going half of
it astray costs over the second multiple of q's error."""
GRAIN = 0.15
"""The grain where that cost equals the error."""


@torch.no_grad()
def track(model: PicardModel, loss: PicardLoss, batch: TensorDictBase, share: float) -> None:
    """Move the units towards the sizes in a flat `batch`, after `share` of the run."""
    value, rate = model.value_network.module, model.rate_network.module
    observation = batch.get(keys.OBSERVATION)
    values = value(observation)[0]
    least = RESOLUTION * values.abs().median()
    rate_size = (2 * _size(loss.estimate(batch))).clamp(min=least / value.baseline.lookahead)
    value.event.mul_(EVENT_MEMORY).clamp_(min=_event(batch, value.always_ends))
    rate_size = rate_size.clamp(min=EVENT_SHARE * value.event / loss.flow_step)
    departures = values - value.baseline(observation)
    # However level V is, its unit must let it keep up with the flow.
    least = least.clamp(min=rate_size * loss.flow_step)
    _follow_value(value, loss, (1.5 * _size(departures - departures.median())).clamp(min=least))
    _follow_rate(rate, rate_size)

    few, action = observation[:512], batch.get(keys.ACTION)[:512]
    _restrain(value.body, lambda: value(few)[0] / value.sizes[0])
    if isinstance(rate, NearPolicyRate):
        own = model.actor_network.module.mode(few)
        _restrain(rate.body, lambda: rate(few, action, own)[0] / rate.scales[0])
        if model.behaviour is None:
            _follow_actions(model, loss, few[:256], may_narrow=share >= model.open_share)


def _follow_value(value: CentredValue, loss: PicardLoss, size: Tensor) -> None:
    if head := _head(value.body):
        factor, shift = _factor(value.sizes[0], size), head.bias[0].clone()
        value.centre += value.sizes[0] * shift
        value.sizes *= factor
        for weight, bias in _copies(head, value, loss.target_value_network_params):
            bias[0] -= shift
            weight /= factor
            bias /= factor


def _follow_rate(rate: FactoredRate | NearPolicyRate, size: Tensor) -> None:
    if head := _head(rate.body):
        rate.scales *= (factor := _factor(rate.scales[0], size))
        # The last third of the outputs makes the logarithm of the error, its first as a constant.
        errors = 2 * head.out_features // 3
        head.weight[:errors] /= factor
        head.bias[:errors] /= factor
        head.bias[errors] -= factor.log()


def _restrain(body: nn.Module, answer: Callable[[], Tensor]) -> None:
    """A unit that fell a long way leaves huge weights, which magnify every jitter before them."""
    if (head := _head(body)) and (excess := head.weight[0].norm() / LONGEST_HEAD) > 1:
        before = answer().median()
        head.weight[0] /= excess.clamp(max=HEAD_STEP)
        head.bias[0] += before - answer().median()


def _follow_actions(
    model: PicardModel, loss: PicardLoss, observation: Tensor, *, may_narrow: bool
) -> None:
    """Set the reach and the grain by how clearly a wrong action shows in q."""
    rate, actor = model.rate_network.module, model.actor_network.module
    scale, reach = rate.action_scale, rate.reach
    action, own = model.act(observation), actor.mode(observation)
    best, _, error = rate(observation, action, own)
    sides = (action + side * reach * scale.radius / 2 for side in (-1, 1))
    worse = (rate(observation, side.clamp(scale.low, scale.high), own)[0] for side in sides)
    clarity = ((best - torch.minimum(*worse)) / error).median().clamp(min=1e-6) / len(reach)
    grain = (GRAIN / clarity.sqrt()).clamp(FINEST_GRAIN, model.coarsest_grain)
    rate.grain *= (grain / rate.grain) ** 0.1

    unit = scale.to_unit(action)
    middle = unit.median(0).values
    rate.middle.lerp_(middle, 0.1)
    used = (unit - middle).abs().quantile(0.75, 0)
    is_wide = (clarity > CLEAR_LOSS) & (used < USED_SHARE * reach) & may_narrow
    wanted = (reach * torch.where(is_wide, 1 / REACH_STEP, REACH_STEP**0.5)).clamp(LEAST_REACH, 1)
    head = _head(actor.body)
    if head and head.out_features == 2 * len(reach):
        # Unless the actor makes two proposals, the second half of its outputs are spreads.
        factors = torch.cat([wanted / reach, (wanted / reach) ** (model.proposals - 1)])
        actor.body[-1].factors *= factors
        for weight, bias in _copies(head, actor, loss.target_actor_network_params):
            weight /= factors[:, None]
            bias /= factors
    reach.copy_(wanted)


def _size(figures: Tensor) -> Tensor:
    """The mean magnitude, in which a heavy tail counts for little unless there is nothing else."""
    sizes = figures.abs().flatten()

    def without(tail: float) -> Tensor:
        largest = sizes.topk(1 + int(tail * len(sizes)), sorted=False).values
        return sizes.clamp(max=largest.min()).mean()

    return without(TAIL).clamp(min=without(0.005) / 10)


def _event(batch: TensorDictBase, always_ends: bool) -> Tensor:
    """The size of the rare gain or loss that stands apart, or 0. A heavy tail has no such gap."""
    names = keys.REWARD, keys.DURATION, keys.TERMINATED
    reward, duration, ended = (batch.get(("next", name)).flatten() for name in names)
    surprise = reward - duration * (reward / duration).median()
    if always_ends and ended.any():
        # What every episode is paid at its end only moves V's level.
        surprise = surprise - ended * surprise[ended].median()
    sizes = surprise.abs().topk(2 + int(TAIL * len(surprise))).values
    return (sizes[:-1] * (sizes[:-1] > EVENT_GAP * sizes[1:])).max()


def _factor(unit: Tensor, size: Tensor) -> Tensor:
    return (torch.where(size > 0, size / unit, 1.0) ** UNIT_STEP).clamp(0.5, 2)


def _head(body: nn.Module) -> nn.Linear | None:
    """The trained layer that gives the outputs of `body`, if there is plainly one."""
    if type(body) is nn.Linear:
        return body if body.bias is not None and body.weight.requires_grad else None
    if type(body) is nn.Sequential:
        return _head([part for part in body if not isinstance(part, Gains)][-1])
    if isinstance(body, OwnBody):
        return _head(body.network)
    return _head(body.body) if isinstance(body, Shared) else None


def _copies(
    head: nn.Linear, network: nn.Module, target: TensorDictBase
) -> list[tuple[Tensor, Tensor]]:
    """The weight and the bias of a network's `head`, and those of its `target`."""
    path = next(name for name, part in network.named_modules() if part is head)
    copy = target[("module", *path.split("."))]
    return [(head.weight, head.bias), (copy["weight"], copy["bias"])]
