import math

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.data import ReplayBuffer
from torchrl.modules import MLP
from torchrl.objectives import SoftUpdate

import hamflow
from hamflow import clocks
from hamflow.actions import Box
from hamflow.data import DurationSampler, PackedStorage
from hamflow.errors import SettingError
from hamflow.objectives import PicardLoss
from hamflow.objectives.holds import Holds
from hamflow.training import new_agent


class TwoHeads(nn.Module):
    """A user's own network, which concatenates its inputs."""

    def __init__(self, inputs):
        super().__init__()
        self.body = MLP(inputs, 2, num_cells=[32], activation_class=nn.Tanh)

    def forward(self, *inputs):
        return self.body(*inputs).chunk(2, -1)


class Bowl(nn.Module):
    def __init__(self):
        super().__init__()
        self.depth = nn.Parameter(torch.ones(()))

    def forward(self, observation):
        return -self.depth * observation.square()


def users_loss(size=1, observation="observation", **settings):
    value = TensorDictModule(TwoHeads(size), [observation], ["state_value", "value_correction"])
    rate = TensorDictModule(
        TwoHeads(size + 1), [observation, "action"], ["advantage_rate", "rate_correction"]
    )
    settings = {"discount_rate": 0.5, "flow_step": 0.1} | settings
    loss = PicardLoss(value, rate, actions=Box((-3.0,), (3.0,)), **settings)
    loss.grid = type(loss.grid)(Box((-3.0,), (3.0,)), 5)
    return loss, SoftUpdate(loss, tau=0.3)


def value_learned_in_a_user_s_own_loop(env, **settings):
    loss, targets = users_loss(env.simulator.observation_size, **settings)
    replay = ReplayBuffer(
        storage=PackedStorage(20_000), sampler=DurationSampler(), collate_fn=lambda x: x
    )
    replay.extend(env.rollout(100, break_when_any_done=False).reshape(-1))
    adam = torch.optim.Adam(loss.parameters(), 0.02)
    decay = torch.optim.lr_scheduler.LinearLR(adam, 1, 0.001, 1_500)
    for _ in range(1_500):
        outputs = loss(replay.sample(128))
        adam.zero_grad()
        (outputs["loss_value"] + outputs["loss_rate"]).backward()
        for stepper in (adam, decay, targets):
            stepper.step()
    start = loss.value_network(env.reset())
    return (start["state_value"] + start["value_correction"]).mean().item()


@pytest.fixture
def steady(sde):
    """A reward rate of 1, whatever happens."""
    still = {
        "drift": lambda x, a: 0 * x,
        "diffusion": lambda x, a: 0 * x,
        "reward_rate": lambda x, a: torch.ones(len(x)),
        "initial_state": lambda count, generator: torch.zeros(count, 1),
        "clock": clocks.Uniform(0.01, 0.5),
    }
    return lambda **changes: sde(**(still | changes))


@pytest.mark.slow
@pytest.mark.parametrize(
    "clock", [clocks.Regular(0.5), clocks.Uniform(0.01, 0.5), clocks.TwoTailed(0.01, 0.5)]
)
def test_a_constant_rate_is_worth_two_on_any_clock_though_episodes_are_cut(steady, clock):
    env = steady(clock=clock, episode_duration=1.0)
    assert value_learned_in_a_user_s_own_loop(env) == pytest.approx(2, rel=0.01)


def test_termination_does_not_bootstrap(steady):
    value = value_learned_in_a_user_s_own_loop(steady(episode_duration=None, horizon=1.0))
    assert value == pytest.approx(2 * (1 - math.exp(-0.5)), rel=0.01)


def test_the_entropy_bonus_is_a_rate(steady):
    value = value_learned_in_a_user_s_own_loop(steady(clock=clocks.Regular(0.5)), temperature=0.5)
    assert value == pytest.approx((1 + 0.5 * math.log(6)) / 0.5, rel=0.01)


def hold(**changes):
    columns = {"duration": 0.2, "reward": 0.0, "lump": 0.0, "part": 0.1, "part_reward": 0.0}
    columns = columns | {"terminated": False} | changes
    tensors = {name: torch.tensor([entry]) for name, entry in columns.items()}
    return Holds(torch.zeros(3, 1, 1), discount_rate=0.5, **tensors)


def test_the_correction_is_richardson_s_plus_the_generator_of_d():
    values, corrections = torch.tensor([[1.0], [3.0], [1.5]]), torch.tensor([[0.2], [9.0], [0.1]])
    whole, half = (3 * math.exp(-0.1) - 1) / 0.2, (1.5 * math.exp(-0.05) - 1) / 0.1
    expected = (2 * half - whole) - whole + (0.1 * math.exp(-0.05) - 0.2) / 0.1
    assert hold().plain(values).item() == pytest.approx(whole)
    assert hold().correction(values, corrections).item() == pytest.approx(expected)


@pytest.mark.parametrize("changes", [{"terminated": True}, {"lump": 5.0}, {"part": 0.0}])
def test_crashes_lumps_and_unsplit_holds_are_not_extrapolated(changes):
    values = torch.tensor([[1.0], [3.0], [1.5]])
    assert hold(**changes).correction(values, torch.zeros(3, 1)).item() == 0


def test_a_lump_counts_once_at_the_end_of_its_hold():
    rate = hold(lump=5.0, terminated=True).plain(torch.tensor([[1.0], [100.0], [100.0]]))
    assert rate.item() == pytest.approx((5 * math.exp(-0.1) - 1) / 0.2)


@pytest.mark.parametrize("temperature", [0.0, 0.2])
@pytest.mark.parametrize(("states", "losses"), [(1, 3), (4, 3), (6, 4)])
def test_each_loss_moves_only_its_own_network(states, losses, temperature):
    env = hamflow.make("lq", states=states)
    agent = new_agent("picard", env, temperature=temperature)
    loss = agent.settings.loss(agent.model, agent.system)
    SoftUpdate(loss, tau=0.1)
    outputs = {k: v for k, v in loss(env.rollout(2)).items() if k.startswith("loss_")}
    # The hard flow has an actor where the soft one searches a grid.
    assert len(outputs) == (losses if temperature else 4)
    for name, output in outputs.items():
        agent.model.zero_grad()
        output.backward(retain_graph=True)
        moved = {
            key.split(".")[0]
            for key, parameter in agent.model.named_parameters()
            if parameter.grad is not None and parameter.grad.any()
        }
        assert moved == {name.removeprefix("loss_").replace("scale", "rate") + "_network"}


def test_keys_can_be_renamed_and_midpoints_and_lumps_are_optional():
    def batch(observation, duration):
        after = {observation: torch.ones(4, 1), duration: torch.full((4, 1), 0.1)}
        after |= {"reward": torch.ones(4, 1), "terminated": torch.zeros(4, 1, dtype=torch.bool)}
        return TensorDict(
            {observation: torch.zeros(4, 1), "action": torch.ones(4, 1), "next": after}, [4]
        )

    torch.manual_seed(1)
    usual = users_loss()[0](batch("observation", "duration"))
    torch.manual_seed(1)
    renamed, _ = users_loss(observation="x")
    renamed.set_keys(observation="x")
    with pytest.raises(SettingError, match=r"no \('next', 'duration'\)"):
        renamed(batch("x", "dt"))
    renamed.set_keys(duration="dt")
    assert (renamed(batch("x", "dt")) == usual).all()


def test_weighing_by_duration_equals_drawing_by_it():
    batch = hamflow.make("lq").rollout(3).reshape(-1)[:3]
    batch["next", "duration"] = torch.tensor([[0.1], [0.2], [0.5]])
    drawn = batch[torch.tensor([0, 1, 1, 2, 2, 2, 2, 2])]
    loss, _ = users_loss(richardson=False)
    expected, unweighted = loss(drawn), loss(batch)
    loss.weighs_durations = True
    for name in ("loss_rate", "loss_value"):
        assert loss(batch)[name].item() == pytest.approx(expected[name].item(), rel=1e-4)
        assert unweighted[name].item() != pytest.approx(expected[name].item(), rel=0.01)


def test_a_scale_of_errors_keeps_a_lost_episode_from_taking_up_the_fit():
    batch = hamflow.make("lq").rollout(8).reshape(-1)
    lost = batch.clone()
    lost["observation"][0], lost["next", "observation"][0] = 30.0, 31.0
    rate = TensorDictModule(MLP(2, 1), ["observation", "action"], ["advantage_rate"])
    scale = TensorDictModule(lambda x: 1 + x**2, ["observation"], ["error_scale"])
    ratios = []
    for network in (rate, TensorDictSequential(rate, scale)):
        value = TensorDictModule(Bowl(), ["observation"], ["state_value"])
        usual = {"discount_rate": 0.5, "flow_step": 0.1, "richardson": False}
        loss = PicardLoss(value, network, actions=Box((-3.0,), (3.0,)), **usual)
        SoftUpdate(loss, tau=0.3)
        ratios.append((loss(lost)["loss_rate"] / loss(batch)["loss_rate"]).item())
    assert ratios[0] > 10 and ratios[1] < 3
