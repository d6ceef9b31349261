"""The losses in a user's own loop, away from the processor."""

import copy

import pytest
import torch
from torchrl.objectives import SoftUpdate

import hamflow
from hamflow.training import new_agent

# The meta device holds no numbers, but refuses to mix with the processor as a GPU does.
DEVICE = "cuda" if torch.cuda.is_available() else "meta"
needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="There is no GPU.")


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


@needs_gpu
@pytest.mark.parametrize(("algorithm", "states"), [("picard", 1), ("ct_td3", 6), ("ct_ddpg", 6)])
def test_a_gpu_gives_the_processor_s_gradients(algorithm, states):
    env, gradients = hamflow.make("lq", states=states, lanes=4), []
    agent = new_agent(algorithm, env, width=16)
    replay = agent.settings.replay()
    steps = env.rollout(8)
    replay.extend(steps if algorithm == "ct_ddpg" else steps.reshape(-1))
    batch = replay.sample(64)
    for device in ("cpu", "cuda"):
        loss = agent.settings.loss(copy.deepcopy(agent.model), agent.system).to(device)
        SoftUpdate(loss, tau=0.1)
        sum(x for name, x in loss(batch.to(device)).items() if name.startswith("loss_")).backward()
        gradients.append([p.grad.cpu() for p in loss.parameters() if p.grad is not None])
    assert gradients[0]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


@needs_gpu
def test_an_agent_answers_on_the_device_that_it_is_asked_on():
    agent, seen = new_agent("picard", hamflow.make("lq")), torch.randn(5, 1)
    for rows in (seen, seen[0]):
        assert torch.equal(agent.act(rows.cuda()), agent.act(rows).cuda())
