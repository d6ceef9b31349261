"""How many updates a value flow takes by default, and how fast it moves."""

import math

from hamflow.algorithms.settings.base import Settings
from hamflow.algorithms.settings.system import System
from hamflow.errors import SettingError
from hamflow.formulas import flow

STEP_SHARE = 0.5
"""How near a default Polyak rate may take the flow to its limit of stability."""
LEAST_LOOKAHEADS, FLOW_LOOKAHEADS = 20, 50
"""The flow forgets its start within a few lookaheads. A run lasts between about these many."""
HORIZON_LOOKAHEADS = 12
"""One horizon of flow forgets the start whole, and a faster flow would make V's level swing."""
USUAL_POLYAK_RATE = 0.1
"""The flow is no faster than this, unless a short run needs it to be."""
MOST_SETTLING = 2_000_000


def is_cheap(system: System) -> bool:
    """Whether lanes are stepped as one batch, so that decisions cost next to nothing."""
    return not system.most_lanes and not system.logged


def of_flow(settings: Settings, system: System, flow_step: float, span: float) -> tuple[int, float]:
    """The updates and the Polyak rate, for transitions that last about `span`."""
    lookahead = system.scales.lookahead
    steps = lookahead / flow_step
    fastest = min(1.0, STEP_SHARE * span / flow_step)
    settling = math.ceil(LEAST_LOOKAHEADS * steps / (settings.polyak_rate or fastest))
    if settling > MOST_SETTLING and not settings.updates:
        raise SettingError(
            f"Rewards matter for {lookahead:.3g} ahead and a hold lasts"
            f" {system.scales.mean_duration:.3g}, so the flow needs {settling:,} updates to settle."
            " Check that discount_rate is per the same time unit as the clock; if it is, pass"
            " updates= to accept a run that long."
        )
    updates = settings.updates or max(int(_earned(settings, system)), 2_000, settling)
    per_lookahead = steps / updates
    unhurried = min(FLOW_LOOKAHEADS * per_lookahead, USUAL_POLYAK_RATE)
    usual = max(LEAST_LOOKAHEADS * per_lookahead, unhurried)
    if system.scales.horizon and settings.follows_data:
        usual = HORIZON_LOOKAHEADS * per_lookahead
    polyak_rate = settings.polyak_rate or min(fastest, max(0.02, usual))
    if not settings.allow_unstable:
        flow.require_stable_step(flow_step, polyak_rate, span)
    return updates, polyak_rate


def _earned(settings: Settings, system: System) -> float:
    """The updates that the budget pays for. Few decisions are each used more often."""
    decisions = settings.decisions
    if settings.decisions_per_update:
        return decisions / settings.decisions_per_update
    if is_cheap(system):
        return max(decisions / 384, min(decisions / 40, 9_000))
    dear = min(0.7 * decisions, 100 * math.sqrt(decisions)) * system.is_single
    return max(decisions / 30, 27 * math.sqrt(decisions), dear)


def learning_rate(width: int, updates: int) -> float:
    """Adam's peak rate. Wide layers take smaller steps, and a run of few updates larger ones."""
    return min(4e-3, 0.4 / width) * min(2.5, max(1.0, math.sqrt(8_000 / updates)))
