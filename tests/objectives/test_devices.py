"""The losses in a user's own loop, away from the processor."""

import pytest
import torch
from torchrl.objectives import SoftUpdate

import hamflow
from hamflow.training import new_agent

# The meta device holds no numbers, but refuses to mix with the processor as a GPU does.
DEVICE = "cuda" if torch.cuda.is_available() else "meta"


@pytest.mark.parametrize(
    "algorithm", ["picard", "ct_sac", "ct_td3", "sac", "ct_ddpg", "q_learning"]
)
def test_a_loss_stays_on_the_device_of_its_batch(algorithm):
    env = hamflow.make("lq", states=6, lanes=4)
    agent = new_agent(algorithm, env, preset="robot", width=16, window=0.1)
    loss = agent.settings.loss(agent.model, agent.system)
    SoftUpdate(loss, tau=0.1)
    replay = agent.settings.replay()
    replay.extend(env.rollout(8))
    outputs = loss.to(DEVICE)(replay.sample(16).to(DEVICE))
    assert {output.device.type for output in outputs.values()} == {DEVICE}
