"""Replay that answers with windows of consecutive holds."""

import math
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import RandomSampler, ReplayBuffer
from torchrl.data.replay_buffers import Sampler

from hamflow import keys
from hamflow.data.storage import PackedStorage
from hamflow.data.transformed import consistent
from hamflow.errors import SettingError, require_count, require_positive
from hamflow.plumbing import archive

TIME, EARNED, STOPS = range(3)


class WindowReplay(ReplayBuffer):
    """A TorchRL replay buffer whose samples run on from a row through the holds after it.

    Extend it with batches of `[lanes, steps]`. A sample keeps its first row's
    observation and action, and has the duration, the reward and the outcome of its whole window.
    A window stops early at the end of an episode, at a lump and at the newest row. Running totals
    and a bisection make its cost grow only with the logarithm of its number of holds.

    Args:
        capacity: The number of transitions kept.
        span: A window goes on until it has lasted longer than this, in time units.
        holds: In place of `span`, the least and the most holds in a window, drawn uniformly.
        pieces: If not 0, a sample also has what `MartingaleLoss` reads. "window" is the first hold
            and then the others in `pieces` − 1 runs, each with its duration, its reward, and the
            observation and action of a random moment in it. "final" is a stored terminal state.
        sampler: Chooses the first rows. By default, uniformly.
        by_duration: Whether those windows are then drawn again in proportion to their duration.
    """

    _before: Tensor
    """The time, the reward and the stops that each row's lane had gone through before that row."""
    _totals: Tensor
    """The same for each lane, up to the present."""
    _latest: Tensor
    _finals: Tensor
    _written: int
    _shortest: float

    def __init__(
        self,
        capacity: int,
        span: float = 0.0,
        *,
        holds: tuple[int, int] | None = None,
        pieces: int = 0,
        sampler: Sampler | None = None,
        by_duration: bool = False,
    ) -> None:
        require_positive("The span of a window", span, or_zero=True)
        require_count("pieces", pieces, least=0)
        if holds is not None:
            require_count("The least holds in a window", holds[0])
            require_count("The most holds in a window", holds[1], least=holds[0])
        if pieces == 1 and (holds[1] > 1 if holds else span):
            raise SettingError("One piece holds only the first hold of a window. Pass 2 or more.")
        super().__init__(
            storage=PackedStorage(capacity, midpoints=not (span or holds or pieces)),
            sampler=sampler or RandomSampler(),
            collate_fn=lambda batch: batch,
        )
        self.span, self.holds, self.pieces = span, holds, pieces
        self.by_duration = by_duration
        self._forget()

    def extend(self, data: TensorDictBase, **options: Any) -> Tensor:
        if data.ndim != 2 or len(self._totals) not in (0, len(data)):
            raise SettingError(
                "Windows need batches of [lanes, steps] from the same lanes, but got"
                f" {list(data.shape)}. Pass the collector's batch without flattening it."
            )
        # Step by step, so that a row's successor always lies a fixed distance ahead in the ring.
        steps = data.transpose(0, 1).contiguous()
        # A sum of holds would no longer match its fingerprint.
        after = consistent(
            steps.get("next"), extrapolates=not (self.span or self.holds or self.pieces)
        )
        steps = steps.exclude("next").set("next", after)
        stops = after.get(keys.DONE) | (after.get(keys.LUMP, 0) != 0)
        own = torch.cat([after.get(keys.DURATION).float(), after.get(keys.REWARD).float()], -1)
        # Only the rows follow their data to a GPU. Finding windows takes many small steps.
        own = torch.cat([own.double(), stops], -1).cpu()
        start = torch.zeros_like(own[0])
        if len(self._totals):
            # A lane that does not go on from where it was has been reset between the batches.
            moved = (steps.get(keys.OBSERVATION)[0].cpu() != self._latest).flatten(1).any(1)
            start = self._totals.clone()
            start[:, STOPS] += moved
        self._latest = after.get(keys.OBSERVATION)[-1].to("cpu", copy=True)
        totals = torch.cat([start[None], own]).cumsum(0)
        if (new_draw := steps.get(keys.NEW_DRAW, None)) is not None:
            draws = new_draw[..., 0].cpu().cumsum(0)
            totals[..., STOPS] += torch.cat([draws, draws[-1:]])

        index = super().extend(steps.exclude(keys.NEW_DRAW).reshape(-1), **options).cpu()
        size = self.storage.max_size
        self._before[index[-size:]] = totals[:-1].flatten(0, 1)[-size:]
        self._totals = totals[-1]
        self._shortest = min(self._shortest, own[..., TIME].min().item())
        ended = self._written + after.get(keys.TERMINATED).cpu().flatten().nonzero()[:, 0]
        self._written += len(index)
        finals = torch.cat([self._finals, ended])
        self._finals = finals[finals >= self._written - size]
        return index

    def add(self, data: TensorDictBase) -> int:
        raise SettingError("A lone transition has no lane. Call extend with [lanes, steps].")

    def sample(self, batch_size: int | None = None, return_info: bool = False) -> Any:
        rows, info = super().sample(batch_size, return_info=True)
        first = info["index"]
        room = (self._written - 1 - first) % self.storage.max_size // len(self._totals)
        if self.holds is None:
            # Holds that add up to the span exactly count the same however they were rounded.
            span = self.span * (1 + 1e-5)
            room = room.clamp(max=math.floor(span / self._shortest))
        else:
            span = math.inf
            room = room.minimum(torch.randint(self.holds[0] - 1, self.holds[1], first.shape))
        before = self._totals_before(first)
        further = self._reach(first, room, before[:, TIME] + span, before[:, STOPS])
        last = self._ahead(first, further)

        after = self.storage.get(last).get("next")
        own = torch.cat([after.get(keys.DURATION), after.get(keys.REWARD)], -1)
        ends = self._totals_before(last)[:, :STOPS] + own.cpu()
        duration, reward = (ends - before[:, :STOPS]).to(own).split(1, -1)
        after.update({keys.DURATION: duration, keys.REWARD: reward})
        holds = further[:, None].to(own.device) + 1
        # A midpoint belongs to one hold.
        for key in {keys.MIDPOINT_DURATION, keys.MIDPOINT_REWARD} & set(after.keys()):
            after.set(key, after.get(key) * (holds == 1))
        if self.pieces:
            ends[:, EARNED] -= after.get(keys.LUMP, torch.zeros_like(reward))[:, 0].cpu()
            rows.set(keys.WINDOW, self._pieces(first, further, ends))
            rows.set(keys.FINAL, self._final_states(last))
        elif self.span or self.holds:
            after.set(keys.HOLDS, holds)
        rows.set("next", after)
        if self.by_duration:
            again = torch.multinomial(duration[:, 0].cpu(), len(rows), replacement=True)
            rows, info["index"] = rows[again], first[again]
        return (rows, info) if return_info else rows

    def interrupt(self) -> None:
        """Let no window run on into the next batch, whose lanes have been reset."""
        self._totals[:, STOPS] += 1

    def empty(self, empty_write_count: bool = True) -> None:
        super().empty(empty_write_count)
        self._forget()

    def state_dict(self) -> dict[str, Any]:
        windows = {
            "before": self._before[: len(self)].clone(),
            "totals": self._totals.clone(),
            "latest": self._latest.clone(),
            "finals": self._finals.clone(),
            "written": self._written,
            "shortest": self._shortest,
        }
        return super().state_dict() | {"windows": windows}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        windows = state_dict["windows"]
        self._before[: len(self)] = windows["before"]
        self._totals, self._finals = windows["totals"], windows["finals"]
        self._latest = windows["latest"]
        self._written, self._shortest = windows["written"], windows["shortest"]

    def dumps(self, path: str | Path) -> None:
        archive.write(Path(path, "windows.safetensors"), self.state_dict())

    def loads(self, path: str | Path) -> None:
        self.load_state_dict(archive.read(Path(path, "windows.safetensors")))

    def _forget(self) -> None:
        self._before = torch.empty(self.storage.max_size, 3, dtype=torch.float64)
        self._totals = torch.zeros(0, 3, dtype=torch.float64)
        self._latest, self._finals = torch.zeros(0), torch.zeros(0, dtype=torch.long)
        self._written, self._shortest = 0, math.inf

    def _totals_before(self, index: Tensor) -> Tensor:
        # Several times as fast as indexing.
        return self._before.index_select(0, index.flatten()).unflatten(0, index.shape)

    def _ahead(self, index: Tensor, steps: Tensor) -> Tensor:
        return (index + steps * len(self._totals)) % self.storage.max_size

    def _reach(self, index: Tensor, room: Tensor, moment: Tensor, stops: Tensor) -> Tensor:
        """How many of the `room` holds after `index` begin before `moment` and any stop."""
        steps = torch.zeros_like(index)
        for power in reversed(range(int(room.max()).bit_length())):
            further = (steps + 2**power).minimum(room)
            before = self._totals_before(self._ahead(index, further))
            inside = (before[..., TIME] < moment) & (before[..., STOPS] == stops)
            steps = torch.where(inside, further, steps)
        return steps

    def _pieces(self, first: Tensor, further: Tensor, ends: Tensor) -> TensorDictBase:
        first, further = first[:, None], further[:, None]
        # The first piece is the first hold. Where there are few others, some pieces are empty.
        later = 1 + torch.arange(self.pieces) * further // max(1, self.pieces - 1)
        edges = torch.cat([torch.zeros_like(first), later], 1)
        index = self._ahead(first, edges.minimum(further))
        totals, stops = self._totals_before(index).split(STOPS, -1)
        totals = torch.where((edges > further)[..., None], ends[:, None], totals)
        amounts, index = totals.diff(dim=1), index[:, :-1]
        moment = totals[:, :-1, TIME] + amounts[..., TIME] * torch.rand(index.shape)
        room = (edges.diff() - 1).clamp(min=0)
        chosen = self._ahead(index, self._reach(index, room, moment, stops[:, :1, 0]))
        rows = self.storage.get(chosen.flatten())
        entries = {
            k: rows.get(k).unflatten(0, index.shape) for k in (keys.OBSERVATION, keys.ACTION)
        }
        duration, reward = amounts.to(rows.get(keys.OBSERVATION)).unbind(-1)
        return TensorDict(entries | {keys.DURATION: duration, keys.REWARD: reward}, [len(first)])

    def _final_states(self, otherwise: Tensor) -> TensorDictBase:
        """Until an episode has terminated, the rows `otherwise` stand in, and say that none did."""
        index = otherwise
        if len(self._finals):
            chosen = self._finals[torch.randint(len(self._finals), otherwise.shape)]
            index = chosen % self.storage.max_size
        after = self.storage.get(index).get("next")
        return after.select(keys.OBSERVATION, keys.LUMP, keys.TERMINATED, strict=False)
