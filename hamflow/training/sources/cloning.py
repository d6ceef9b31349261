"""The first step of training from a log: learning what its controller did and earned."""

import math

import torch
from tensordict import TensorDictBase

from hamflow import keys
from hamflow.agents.agent import Agent
from hamflow.data import logged
from hamflow.objectives.behaviour import BehaviourLoss
from hamflow.plumbing import seeds
from hamflow.plumbing.threads import threads
from hamflow.training.update import Update

BATCH_SIZE, BATCHES_AT_ONCE = 512, 50
MOST_UPDATES = 4_000
MOST_PASSES = 30
"""A small log is gone through no more often than this, or its noise would be learned by heart."""
RETURN_SHARE = 0.25
"""Returns are summed over about this share of the lookahead."""


def fit_behaviour(agent: Agent, rows: TensorDictBase) -> None:
    """Fit `agent.model.behaviour` to a log's transitions."""
    behaviour, scales = agent.model.behaviour, agent.system.scales
    assert behaviour is not None
    holds = RETURN_SHARE * scales.lookahead / scales.mean_duration
    returns = logged.returns(rows, scales.discount_rate, max(0, round(math.log2(holds))))
    steps = min(
        MOST_UPDATES, agent.settings.updates, max(500, MOST_PASSES * len(rows) // BATCH_SIZE)
    )
    behaviour.normalizer.include(rows.get(keys.OBSERVATION)[:: 1 + len(rows) // 100_000])

    if (span := behaviour.support.logged) is not None:
        least, most = rows.get(keys.ACTION).aminmax(dim=0)
        span.low.copy_(torch.where(least < most, least, span.low))
        span.high.copy_(torch.where(least < most, most, span.high))

    def schedule(step: int) -> tuple[float, float]:
        return 8e-3 * min((step + 1) / 50, 1 - step / steps), min(1.0, max(0.03, 100 / steps))

    with threads(agent.settings.threads), seeds.seeded(agent.settings.seed, "behaviour"):
        loss = BehaviourLoss(behaviour.requires_grad_(), scales.reward_spread * scales.lookahead)
        update = Update(loss, BATCH_SIZE, schedule, "graph" if steps > 200 else "eager")
        while left := min(BATCHES_AT_ONCE, steps - update.count):
            update(returns[torch.randint(len(returns), (left * BATCH_SIZE,))])
        update.release()
    behaviour.requires_grad_(False)
