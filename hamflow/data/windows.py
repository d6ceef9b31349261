"""Joining short holds to the ones that follow them, for multi-step targets."""

import torch
from tensordict import TensorDictBase

from hamflow import keys
from hamflow.errors import SettingError, require_positive


class Windows:
    """A collector's `postproc` that runs each transition on until it has lasted over `span`.

    A row keeps its observation and action, and gets the duration, the reward and the outcome of
    its window. A window stops early at the end of an episode, at a lump and at the end of the
    batch. The effect of a very short hold drowns in a network's errors, and that of a window does
    not. In exchange, V and q take on some of the exploration in the window's later actions.
    """

    def __init__(self, span: float) -> None:
        require_positive("The span of a window", span)
        self.span = span

    def __call__(self, batch: TensorDictBase) -> TensorDictBase:
        if batch.ndim != 2:
            raise SettingError(
                f"Windows need a batch of [lanes, steps], but got {list(batch.shape)}. Apply them"
                " before the batch is flattened."
            )
        after, steps = batch.get("next"), batch.shape[1]
        duration, reward = (after.get(key)[..., 0].double() for key in (keys.DURATION, keys.REWARD))
        ends, earned = duration.cumsum(1), reward.cumsum(1)
        starts, first = ends - duration, torch.arange(steps, device=ends.device)
        stops = (after.get(keys.DONE) | (after.get(keys.LUMP, 0) != 0))[..., 0]
        next_stop = torch.where(stops, first, steps - 1).flip(1).cummin(1).values.flip(1)
        # Holds that add up to the span exactly count the same however they were rounded.
        last = torch.searchsorted(ends, starts + self.span * (1 + 1e-5)).minimum(next_stop)

        joined = after[torch.arange(len(batch), device=ends.device)[:, None], last]
        joined[keys.FIRST_DURATION] = after.get(keys.DURATION)
        joined[keys.DURATION] = (ends.gather(1, last) - starts).float()[..., None]
        joined[keys.REWARD] = (earned.gather(1, last) - earned + reward).float()[..., None]
        # Richardson's estimate needs one action throughout, so only a lone hold keeps its midpoint.
        for key in {keys.MIDPOINT_DURATION, keys.MIDPOINT_REWARD} & set(joined.keys()):
            joined[key] = joined.get(key) * (last == first)[..., None]
        return batch.exclude("next").set("next", joined)
