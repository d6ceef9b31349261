"""The options of a run, whatever its algorithm: the budget, the lanes and the machine."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

from hamflow.algorithms.settings.fields import Count, NonNegative, Positive, Role, between
from hamflow.algorithms.settings.system import System
from hamflow.envs.timed import MOST_LANES
from hamflow.errors import SettingError

MOST_REPLAY_BYTES = 2**35


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Those left at 0 follow from the problem and the budget."""

    decisions: Annotated[Count, Role.SET_BY_A_LOG] = 0
    """The budget: transitions collected over all lanes, rounded up to a whole round."""
    updates: Annotated[Count, Role.OF_ONE_RUN] = 0
    """Gradient steps over the whole run."""
    update_ramp: Annotated[NonNegative, Role.OF_ONE_RUN, Role.NEEDS_AN_ENV] = 0.0
    """0 spreads the updates evenly over the decisions. At 1 their pace grows in proportion to the
    data, so that a run spends little time on the few transitions that it starts with."""
    decisions_per_update: Positive = 50.0
    """Sets the number of updates, unless that is given."""
    warmup: Annotated[Count, Role.OF_ONE_RUN, Role.NEEDS_AN_ENV] = 0
    """Uniform decisions taken before the first update. They are as correlated as exploration."""
    seed: Annotated[Count, Role.OF_ONE_RUN] = 0
    """The same seed and settings give the same run on the same machine."""
    lanes: Annotated[int, between(0, MOST_LANES), Role.SET_BY_A_LOG] = 0
    """Copies of the environment that are stepped together."""
    collectors: Annotated[int, between(0, 4_096), Role.OF_ONE_RUN, Role.NEEDS_AN_ENV] = 0
    """If not 0, this many Ray workers share the lanes. That pays for a slow simulator."""
    shortest_episode: Annotated[NonNegative, Role.NEEDS_AN_ENV] = 0.0
    """In time units. If not 0, training truncates the episodes of all lanes but the first, at 1 to
    16 times this. That pays where a fall wastes the rest of an episode."""
    replay_capacity: Annotated[Count, Role.SET_BY_A_LOG] = 0
    """Transitions kept."""
    compile: bool | None = None
    """Whether to compile the update to machine code. By default, when the run is long enough."""
    precision: Literal["float32", "mixed", "bfloat16"] = "mixed"
    """Which large products use bfloat16, where the processor has it: none, backward, or all."""
    threads: Annotated[int, between(1, 1_024)] = 1
    """Processor threads. Results depend on their number in the last digits."""
    evaluations: Annotated[int, between(0, 10_000)] = 0
    """Rows in progress.csv. By default 20, or fewer where they would take long beside training."""
    evaluation_episodes: Annotated[int, between(1, 10**6)] = 20
    """Episodes behind the last row. Earlier rows take a quarter as many."""
    checkpoint_seconds: NonNegative = 60.0
    """The longest wall time between checkpoints of a run with a folder. 0 writes none."""
    gradient_noise: bool = False
    """Add the noise-to-signal ratio of V's gradient to progress.csv. It does not change the run."""

    def __post_init__(self) -> None:
        if self.decisions and self.warmup >= self.decisions:
            raise SettingError(
                f"warmup is {self.warmup:,}. Pass more decisions than that, or a smaller warmup."
            )
        if self.collectors and self.lanes % self.collectors:
            raise SettingError(
                f"{self.collectors} collectors cannot share {self.lanes} lanes evenly. Pass a"
                " multiple of collectors as lanes, or leave lanes out."
            )

    @property
    def decisions_per_round(self) -> int:
        """The `frames_per_batch` of the collector."""
        return self.lanes * 16

    @property
    def total_decisions(self) -> int:
        """The `total_frames` of the collector."""
        return -(-self.decisions // self.decisions_per_round) * self.decisions_per_round

    def updates_due(self, decisions: int, total: int) -> int:
        """How many updates are taken once `decisions` of `total` have been collected."""
        share = max(0, decisions - self.warmup) / (total - self.warmup)
        return int(self.updates * share ** (1 + self.update_ramp))

    def _sized(self, system: System, usual_decisions: int, most_lanes: int) -> Self:
        """These settings with their budget, their lanes and their replay capacity filled in."""
        decisions, evaluations = self.decisions or usual_decisions, 20
        if system.most_lanes:
            # Each row takes a quarter of the episodes, and all of them a twelfth of the budget.
            affordable = decisions // (3 * self.evaluation_episodes * system.episode_decisions)
            most_lanes, evaluations = system.most_lanes, min(evaluations, max(2, affordable))
        lanes = self._lanes(system, decisions, most_lanes)
        if system.has_equations:
            # A step costs about the same for any number of lanes, and the rows take no more steps
            # than training.
            evaluations = min(evaluations, max(2, decisions // (lanes * system.episode_decisions)))
        return replace(
            self,
            decisions=decisions,
            evaluations=self.evaluations or evaluations,
            lanes=lanes,
            replay_capacity=self._capacity(system, decisions),
        )

    def _updates(self) -> int:
        paced = (self.decisions - self.warmup) / self.decisions_per_update
        return self.updates or math.ceil(paced - 1e-6)

    def _lanes(self, system: System, decisions: int, most: int) -> int:
        """The lanes asked for, or up to `most`, so that replay holds whole episodes of each."""
        rows, episode = self._capacity(system, decisions), system.episode_decisions
        # Fewer lanes of a user's environment would leave most of a step's time to its overheads.
        least = 32 if system.most_lanes else 16
        lanes = self.lanes or max(1, min(most, rows // 1_000, max(rows // (4 * episode), least)))
        if system.scales.horizon:
            lanes = self.lanes or max(1, min(lanes, rows // (4 * episode)))
        if self.collectors:
            lanes = max(1, lanes // self.collectors) * self.collectors
        if system.scales.horizon and rows < lanes * episode:
            raise SettingError(
                f"An episode takes {episode:,} decisions, so {lanes} lane(s) need"
                f" {lanes * episode:,} to reach the horizon. Raise decisions and"
                " replay_capacity to several times that, or use fewer lanes."
            )
        return lanes

    def _capacity(self, system: System, decisions: int) -> int:
        """The capacity asked for, or else the whole run as far as it fits in half a gigabyte."""
        row_bytes = self._row_bytes(system)
        capacity = min(decisions, self.replay_capacity or 2**29 // row_bytes)
        if capacity * row_bytes > MOST_REPLAY_BYTES:
            raise SettingError(
                f"A replay of {capacity:,} transitions takes over {MOST_REPLAY_BYTES >> 30} GiB."
                f" Pass a replay_capacity of {MOST_REPLAY_BYTES // row_bytes:,} or less."
            )
        return capacity

    def _row_bytes(self, system: System) -> int:
        return system.row_bytes(midpoints=False)
