import pytest
import torch
from torch.nn.utils import parameters_to_vector
from torchrl.objectives import SoftUpdate

import hamflow
from hamflow.accelerate.compiler import compiled
from hamflow.accelerate.products import supported
from hamflow.modules.layers import relu_mlp
from hamflow.training import new_agent
from hamflow.training.update import Update

ROWS, STEPS, LEARNING_RATE, POLYAK_RATE = 512, 4, 1e-3, 0.3


def moves(name, options, temperature, train):
    """How far some steps of `train` move the trained and the target weights."""
    env = hamflow.make(name, lanes=ROWS, **options)
    agent = new_agent("picard", env, temperature=temperature)
    loss = agent.settings.loss(agent.model, agent.system)
    step = train(loss)

    def weights():
        trained = [k for k, w in loss.value_network_params.items(True, True) if w.requires_grad]
        targets = [loss.target_value_network_params[key] for key in trained]
        return parameters_to_vector([*agent.model.parameters(), *targets]).detach()

    before = weights()
    torch.manual_seed(1)
    for batch in env.rollout(STEPS, break_when_any_done=False).unbind(1):
        step(batch)
        # A compiled update must see statistics that change after it was recorded.
        agent.model.normalizer.include(5 + 3 * batch["observation"].repeat(20, 1))
    return weights() - before


def by_torchrl(loss):
    adam = torch.optim.Adam(loss.parameters(), LEARNING_RATE, betas=(0.9, 0.99))
    targets = SoftUpdate(loss, tau=POLYAK_RATE)

    def step(batch):
        for name in ["value_network_params"] + ["actor_network_params"] * loss.follows_actor:
            for key, entry in getattr(loss, name).items(True, True):
                if not entry.requires_grad:
                    getattr(loss, f"target_{name}").get(key).copy_(entry)
        adam.zero_grad()
        sum(v for k, v in loss(batch).items() if k.startswith("loss_")).backward()
        adam.step()
        targets.step()

    return step


def by_update(mode, precision="float32"):
    return lambda loss: Update(loss, ROWS, lambda _: (LEARNING_RATE, POLYAK_RATE), mode, precision)


@pytest.mark.parametrize(
    ("task", "mode", "precision", "tolerance"),
    [
        (("pendulum", {}, 0.0), "eager", "float32", 1e-3),
        (("pendulum", {}, 0.5), "graph", "float32", 1e-3),
        pytest.param(("lq", {"states": 4}, 0.0), "native", "float32", 1e-3, marks=pytest.mark.slow),
        (("lq", {"states": 6}, 0.2), "native", "float32", 1e-3),
        (("lq", {"states": 6}, 0.2), "graph", "mixed", 0.05),
    ],
)
def test_every_mode_agrees_with_a_plain_torchrl_loop(task, mode, precision, tolerance):
    expected = moves(*task, by_torchrl)
    moved = moves(*task, by_update(mode, supported(precision)))
    assert expected.norm() > 0.1
    assert (moved - expected).norm() < tolerance * expected.norm()


def test_a_recorded_gradient_is_right_where_autograd_writes_in_place():
    weight = torch.ones((), requires_grad=True)

    def gradient(x):
        return torch.autograd.grad(torch.maximum(2 * weight * x, -3 * weight * x).sum(), weight)

    x = torch.tensor([1.0, -10.0])
    assert compiled(gradient, [x], False, "float32")(x)[0] == 32


def twins_gradients():
    twins = [relu_mlp(9, 1, [256, 200], norm=False) for _ in range(2)]
    weights = [weight for twin in twins for weight in twin.parameters()]

    @torch.enable_grad()
    def gradients(x):
        first, second = (twin(x) for twin in twins)
        return torch.autograd.grad((first - 1).square().mean() + second.exp().mean(), weights)

    return gradients


def test_like_products_of_wide_twins_are_taken_together():
    fast = compiled(twins_gradients(), [torch.randn(256, 9)], False, "bfloat16")
    # Each twin has two wide products forward, and three backward.
    assert fast.__wrapped__.code.count("aten.bmm") == 5


@pytest.mark.parametrize("native", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_wide_twins_in_bfloat16_have_nearly_the_float32_gradient(native):
    gradients, x = twins_gradients(), torch.randn(256, 9)
    fast = compiled(gradients, [torch.randn(256, 9)], native, "bfloat16")
    for found, expected in zip(fast(x), gradients(x), strict=True):
        assert (found - expected).norm() < 0.1 * expected.norm()


def test_a_first_layer_in_bfloat16_sees_a_difference_that_rounding_its_inputs_would_lose():
    layer, x = (
        torch.nn.Linear(12, 256).requires_grad_(False),
        100 + torch.rand(256, 1).repeat(1, 12),
    )
    layer.weight.copy_(torch.tensor([1.0, -1.0]).repeat(256, 6))
    x[:, 0] += 0.125
    (found,) = compiled(lambda x: [layer(x)], [x], False, "bfloat16")(x)
    torch.testing.assert_close(found, layer(x), atol=0.005, rtol=0)
