"""V beside the discounted return that the policy really earns."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from hamflow.agents.agent import Agent
from hamflow.evaluation.trial import Measurement

ROWS_AT_ONCE = 256
"""A soft policy's density takes thousands of actions for each row."""


def values_and_returns(agent: Agent, measured: Measurement) -> tuple[np.ndarray, np.ndarray]:
    """For each traced episode, V at its start and a sample of what that should be."""
    model, episodes = agent.model, measured.episodes
    episode, observation, action, _, weight = map(
        np.concatenate, zip(*measured.visits, strict=True)
    )
    numbers, firsts = np.unique(episode, return_index=True)
    earned, tail = episodes.discounted[numbers], episodes.tail[numbers]
    earned += tail * _answers(agent, model.value, episodes.last_observation[numbers])
    if model.alpha.soft:
        # A soft agent's q is α log π, and V is the return less the discounted q of the actions
        # taken, whichever they are. So episodes of the mode can check the V of the soft policy.
        counts = weight > 1e-4 * weight.max()
        log_prob = _answers(agent, model.log_prob, observation[counts], action[counts])
        bonus = -model.temperature * weight[counts] * log_prob
        earned += np.bincount(episode[counts], bonus, len(numbers))
    return _answers(agent, model.value, observation[firsts]), earned


@torch.no_grad()
def _answers(agent: Agent, method: Callable[..., Tensor], *columns: np.ndarray) -> np.ndarray:
    parts = (torch.from_numpy(each).to(agent.device).split(ROWS_AT_ONCE) for each in columns)
    return torch.cat([method(*part) for part in zip(*parts, strict=True)]).cpu().double().numpy()
