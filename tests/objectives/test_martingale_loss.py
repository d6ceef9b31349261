"""The loss by hand, and on the one-state linear system with networks that can be exact."""

import math

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.objectives import SoftUpdate

import hamflow
from hamflow.data import WindowReplay
from hamflow.errors import SettingError
from hamflow.evaluation.gradient_noise import gradient_moments
from hamflow.objectives import MartingaleLoss
from hamflow.training import new_agent

A, NOISE, N, BETA, BEST_GAIN = -0.5, 0.6, 0.5, 0.8, -0.77630546


class Linear(nn.Module):
    def __init__(self, features, weights):
        super().__init__()
        self.features, self.weights = features, nn.Parameter(torch.tensor(weights))

    def forward(self, *inputs):
        return (torch.cat(self.features(*inputs), -1) * self.weights).sum(-1, keepdim=True)


def linear_loss(gain, value=(0.0, 0.0), rate=(0.0, 0.0), **options):
    """V = v₀ + v₁x², q̄ = r₀xa + r₁a² and μ = gain × x."""
    networks = (
        Linear(lambda x: [x**0, x * x], value),
        Linear(lambda x, a: [x * a, a * a], rate),
        Linear(lambda x: [x], [gain]),
    )
    loss = MartingaleLoss(
        TensorDictModule(networks[0], ["observation"], ["state_value"]),
        TensorDictModule(networks[1], ["observation", "action"], ["advantage_rate"]),
        TensorDictModule(networks[2], ["observation"], ["action"]),
        discount_rate=BETA,
        **options,
    )
    SoftUpdate(loss, tau=0.1)
    return loss, *(network.weights for network in networks)


def off_policy_replay(clock, steps, lanes, span):
    """Actions are standard normal, whatever the state."""
    env = hamflow.make("lq", clock=clock, lanes=lanes, episode_duration=1e3)

    explore = TensorDictModule(torch.randn_like, ["observation"], ["action"])
    replay = WindowReplay(steps * lanes, span, pieces=4)
    replay.extend(env.rollout(steps, explore, break_when_any_done=False))
    return replay


def two_holds(terminated=False, lump=0.0):
    def row(*values):
        return torch.tensor([values])

    window = {"duration": row(0.1, 0.3), "reward": row(0.5, -0.2)}
    window |= {"observation": row(1.0, 2.0)[..., None], "action": row(3.0, -1.0)[..., None]}
    after = {"observation": row(4.0), "duration": row(0.4), "reward": row(0.3 + lump)}
    after |= {"lump": row(lump), "terminated": row(terminated)}
    final = {"observation": row(2.0), "lump": row(-1.0), "terminated": row(True)}
    entries = {"observation": row(1.0), "action": row(3.0), "window": window, "next": after}
    return TensorDict(entries | {"final": final}, [1])


@pytest.mark.parametrize("terminated", [False, True])
@pytest.mark.parametrize("every_q", [False, True])
def test_the_loss_and_its_gradient_are_the_formula_s(every_q, terminated):
    loss, _, rate, _ = linear_loss(0.5, (1.0, -0.5), (1.0, 0.0), every_q=every_q)
    outputs = loss(two_holds(terminated, lump=7.0))
    first = (1 - math.exp(-0.08)) / BETA
    second = math.exp(-0.08) * (1 - math.exp(-0.24)) / BETA
    # q = x(a − x/2) is 2.5 at the first hold and −4 at the second.
    earned = first * (0.5 / 0.1 - 2.5) + second * (-0.2 / 0.3 + 4)
    error = 0.5 - earned - math.exp(-0.32) * (7 + (0 if terminated else -7))
    assert outputs["loss_martingale"].item() == pytest.approx(error**2, rel=1e-5)
    assert outputs["loss_terminal"].item() == 0
    assert outputs["loss_actor"].item() == -0.5
    outputs["loss_martingale"].backward()
    slope = 2.5 * first - 4 * second * every_q
    assert rate.grad[0].item() == pytest.approx(2 * error * slope, rel=1e-5)


def test_the_terminal_loss_holds_the_value_to_the_terminal_reward():
    loss, *_ = linear_loss(0.5, (1.0, 0.5))
    batch = two_holds()
    assert loss(batch)["loss_terminal"].item() == pytest.approx(0.002 * (3 + 1) ** 2)
    batch["final", "terminated"][:] = False
    assert loss(batch)["loss_terminal"].item() == 0


@pytest.mark.parametrize("algorithm", ["ct_ddpg", "q_learning"])
def test_each_loss_moves_only_its_own_networks(algorithm):
    env = hamflow.make("lq", horizon=0.3, lanes=8)
    agent = new_agent(algorithm, env, window=0.1)
    loss, replay = agent.settings.loss(agent.model, agent.system), agent.settings.replay()
    SoftUpdate(loss, tau=0.1)
    replay.extend(env.rollout(12, break_when_any_done=False))
    moves = {"martingale": "value rate", "terminal": "value", "actor": "actor"}
    moves |= {"constraint": "rate"} if algorithm == "q_learning" else {}
    for name, moved in moves.items():
        agent.model.zero_grad()
        loss(replay.sample(32))[f"loss_{name}"].backward()
        for part in ("value", "rate", "actor"):
            parameters = getattr(agent.model, f"{part}_network").parameters()
            assert any(p.grad is not None and p.grad.any() for p in parameters) == (part in moved)


def test_windows_without_their_pieces_are_refused():
    replay = WindowReplay(100, 0.2)
    replay.extend(hamflow.make("lq", lanes=4).rollout(8))
    with pytest.raises(SettingError, match="pieces=2"):
        linear_loss(0.5)[0](replay.sample(4))


def fitted(replay, gain, **options):
    """The fixed point of the loss's own gradient, which is affine in the weights."""
    batch = replay.sample(300_000)
    loss, value, rate, actor = linear_loss(gain, **options)

    def gradient(weights):
        value.data, rate.data = weights.split(2)
        loss.target_value_network_params.data.update_(loss.value_network_params.data)
        return torch.cat(torch.autograd.grad(loss(batch)["loss_martingale"], [value, rate]))

    offset = gradient(torch.zeros(4))
    slopes = torch.stack([gradient(unit) - offset for unit in torch.eye(4)], 1)
    gradient(torch.linalg.solve(slopes, -offset))
    return loss, value, rate, actor


@pytest.fixture(scope="module")
def replay():
    torch.manual_seed(0)
    return off_policy_replay(hamflow.clocks.Uniform(0.01, 0.04), 48, 8_192, 0.06)


def curvature(gain):
    return (1 + N * gain**2) / (BETA - 2 * (A + gain))


def test_off_policy_data_gives_riccati_s_value_and_rate(replay):
    _, value, rate, _ = fitted(replay, BEST_GAIN)
    assert value.tolist() == pytest.approx([-0.17466873, -0.38815273], abs=0.03)
    assert rate.tolist() == pytest.approx([-2 * 0.38815273, -N], abs=0.03)


def test_differentiating_every_rate_is_biased_under_replay(replay):
    _, _, rate, _ = fitted(replay, BEST_GAIN, every_q=True)
    assert rate.tolist() != pytest.approx([-2 * 0.38815273, -N], abs=0.06)


def test_the_policy_gradient_at_half_the_best_gain_is_the_exact_one(replay):
    gain = BEST_GAIN / 2
    loss, _, _, actor = fitted(replay, gain)
    # From X₀ ~ N(0, 1), J = −P(1 + s²/β), and the discounted occupation has this second moment.
    spread = 1 + NOISE**2 / BETA
    exact = -spread * (curvature(gain + 1e-5) - curvature(gain - 1e-5)) / 2e-5
    moment = spread / (BETA - 2 * (A + gain))
    batch = two_holds().exclude("window", "final")
    (slope,) = torch.autograd.grad(-loss(batch)["loss_actor"], actor)
    assert moment * slope.item() == pytest.approx(exact, rel=0.1)


def test_the_gradient_s_variance_grows_as_steps_shrink_unless_windows_keep_their_span():
    steps, span, moments = [0.004, 0.001, 0.00025], 0.032, {"one step": [], "window": []}
    for step in steps:
        replay = off_policy_replay(hamflow.clocks.Regular(step), round(0.2 / step), 1_024, 0.0)
        for name, length in {"one step": step, "window": span}.items():
            replay.span = length - step
            loss, *_ = linear_loss(BEST_GAIN, (0.0, -1.5), time_scale=length**0.5)
            sample = iter(replay.sample(128 * 256).split(256)).__next__
            moments[name].append(gradient_moments(loss, sample, 128))

    def slope(name):
        return np.polyfit(np.log(steps), np.log([each[0] for each in moments[name]]), 1)[0]

    assert slope("one step") == pytest.approx(-1, abs=0.15)
    assert slope("window") == pytest.approx(0, abs=0.15)
    signals = [signal for _, signal in moments["window"]]
    assert max(signals) < 2 * min(signals)
    # Far above the variance of the mean, which is all that a vanishing one would show.
    assert all(signal > 20 * variance / (128 * 256) for variance, signal in moments["window"])
