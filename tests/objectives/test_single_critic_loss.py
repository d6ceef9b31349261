import math

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.objectives import SoftUpdate

import hamflow
from hamflow.objectives import SingleCriticLoss
from hamflow.training import new_agent

BETA, C, ALPHA, LOG_PROB = 0.5, 0.1, 0.2, -1.5


class Critic(nn.Module):
    """Twins x + a + shift and one more, so that the gradient in `shift` reveals the target."""

    def __init__(self):
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(()))

    def forward(self, observation, action):
        return observation + action + self.shift + torch.tensor([0.0, 1.0])


def target_of(duration, terminated=False, **settings):
    actor = TensorDictModule(
        lambda x: (2 * x, torch.full_like(x, LOG_PROB)),
        ["observation"],
        ["action", "action_log_prob"],
    )
    critic = TensorDictModule(Critic(), ["observation", "action"], ["state_action_value"])
    loss = SingleCriticLoss(
        actor, critic, discount_rate=BETA, reference_time=C, temperature=ALPHA, **settings
    )
    SoftUpdate(loss, tau=0.1)
    after = {"observation": 2.0, "duration": duration, "reward": 3 * duration, "reward_rate": 4.0}
    after = {key: torch.tensor([[x]]) for key, x in (after | {"terminated": terminated}).items()}
    batch = {"observation": torch.ones(1, 1), "action": torch.full((1, 1), 9.0), "next": after}
    loss(TensorDict(batch, [1]))["loss_critic"].backward()
    return 10.5 - critic.module.shift.grad.item() / 2


# S uses the policy's action 2x at both ends, never the replayed 9, and the lesser twin.
START, END = 3 - ALPHA * LOG_PROB, 6 - ALPHA * LOG_PROB


def weight(u):
    return (1 - math.exp(-BETA * u)) / BETA


@pytest.mark.parametrize("u", [0.01, 0.3])
@pytest.mark.parametrize("terminated", [False, True])
@pytest.mark.parametrize(("target", "rate"), [("flow", 3), ("end-rate flow", 4)])
def test_the_flow_s_target(u, terminated, target, rate):
    end = 0 if terminated else END
    expected = rate * weight(u) / u + START + C / u * (math.exp(-BETA * u) * end - START)
    expected += ALPHA * LOG_PROB * (1 - weight(u) / u)
    assert target_of(u, terminated, target=target) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("target", "u"), [("backup", 0.3), ("clockless backup", C)])
def test_the_baselines_targets(target, u):
    expected = 3 * weight(u) / C + math.exp(-BETA * u) * END
    assert target_of(0.3, target=target) == pytest.approx(expected, rel=1e-5)


def test_at_the_reference_time_the_flow_is_sac_but_for_discounting_the_entropy():
    assert target_of(C) == pytest.approx(target_of(C, target="backup"), abs=ALPHA * BETA * C)


@pytest.mark.parametrize("algorithm", ["ct_sac", "ct_td3", "sac", "td3"])
def test_each_loss_moves_only_its_own_parameters(algorithm):
    env = hamflow.make("lq", states=3)
    agent = new_agent(algorithm, env, richardson="ct" in algorithm, width=16)
    loss = agent.settings.loss(agent.model, agent.system)
    SoftUpdate(loss, tau=0.1)
    outputs = {k: v for k, v in loss(env.rollout(2)).items() if k.startswith("loss_")}
    owners = {"loss_critic": "critic_network", "loss_actor": "actor_network"}
    owners |= {"loss_temperature": "alpha"} if "sac" in algorithm else {}
    assert outputs.keys() == owners.keys()
    for name, output in outputs.items():
        agent.model.zero_grad()
        output.backward(retain_graph=True)
        parameters = agent.model.named_parameters()
        moved = {key.split(".")[0] for key, p in parameters if p.grad is not None and p.grad.any()}
        assert moved == {owners[name]}
