import pytest
import torch
from tensordict import TensorDict
from torchrl.data import Bounded, Composite, Unbounded
from torchrl.envs import EnvBase, GymEnv, StepCounter

import hamflow

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Cart(EnvBase):
    """Its position moves at the speed asked for, and an episode takes a random number of steps."""

    def __init__(self, batch=(), device="cpu"):
        super().__init__(batch_size=batch, device=device)
        one = (*batch, 1)
        self.observation_spec = Composite(
            state=Composite(position=Unbounded(one), shape=batch), dt=Unbounded(one), shape=batch
        )
        self.action_spec, self.reward_spec = Bounded(-1.0, 1.0, one), Unbounded(one)
        self.generator = torch.Generator()

    def _set_seed(self, seed):
        self.generator.manual_seed(seed)

    def _draw(self):
        return torch.rand(*self.batch_size, 1, generator=self.generator).to(self.device)

    def _reset(self, tensordict):
        start = {"state": {"position": 2 * self._draw() - 1}, "dt": 0 * self._draw()}
        return TensorDict(start, self.batch_size)

    def _step(self, tensordict):
        dt = 0.05 + 0.1 * self._draw()
        position = tensordict["state", "position"] + dt * tensordict["action"]
        after = {"state": {"position": position}, "dt": dt, "reward": -position.abs()}
        return TensorDict(after | {"done": self._draw() < 0.05}, self.batch_size)


@pytest.mark.parametrize("batch", [(), (3,), (2, 2)])
def test_lanes_follow_the_equations_and_reset_apart(batch):
    env = hamflow.from_torchrl(lambda: Cart(batch, DEVICE), reward_is="rate", lanes=5)
    steps = env.rollout(40, break_when_any_done=False)
    after = steps["next"]
    moved = steps["observation"] + after["duration"] * steps["action"]
    assert torch.allclose(after["observation"], moved, atol=1e-6)
    assert torch.allclose(after["reward"], -moved.abs() * after["duration"], atol=1e-6)
    jumped = steps["observation"][:, 1:] != after["observation"][:, :-1]
    assert jumped.any() and torch.equal(jumped, after["done"][:, :-1])
    assert steps["observation"][:, 0].unique().numel() == 5


def test_the_global_generator_is_each_copy_s_own():
    class Careless(Cart):
        def _draw(self):
            return torch.rand(1)

    def starts(**options):
        env = hamflow.from_torchrl(Careless, reward_is="rate", lanes=4, **options)
        before, observation = torch.get_rng_state(), env.reset()["observation"]
        env.close()
        assert torch.equal(torch.get_rng_state(), before)
        return observation.flatten().tolist()

    assert starts() == starts(processes=2) != starts(seed=1) and len(set(starts())) == 4


def test_an_agent_learns_from_one_and_takes_its_tensordicts():
    budget = {"decisions": 8_000, "updates": 300, "batch_size": 128, "evaluations": 1}
    agent = hamflow.train(
        "picard", lambda: Cart((16,)), reward_is="rate", discount_rate=2.0, **budget
    )
    seen = TensorDict({"state": {"position": torch.tensor([[-0.8], [0.8]])}}, [2])
    assert agent.act(seen)[:, 0].tolist() == pytest.approx([1, -1], abs=0.3)


def test_one_hot_actions_and_a_step_limit():
    make_env = lambda: GymEnv("CartPole-v1").append_transform(StepCounter(5))  # noqa: E731
    env = hamflow.from_torchrl(make_env, reward_is="amount", dt=0.02, lanes=2)
    steps = env.rollout(5, lambda tensordict: tensordict.set("action", torch.tensor([0, 1])))
    assert steps["next", "truncated"][:, -1].all() and not steps["next", "terminated"].any()
    assert steps["next", "observation"][:, -1, 1].sign().tolist() == [-1, 1]


def test_a_cost_is_read_and_observed():
    class Costly(Cart):
        def __init__(self):
            super().__init__((2,))
            self.observation_spec["cost"] = Unbounded((2, 1))

        def _reset(self, tensordict):
            return super()._reset(tensordict).set("cost", torch.zeros(2, 1))

        def _step(self, tensordict):
            return super()._step(tensordict).set("cost", torch.full((2, 1), 3.0))

    env = hamflow.from_torchrl(Costly, reward_is="rate", lanes=3)
    assert env.reset()["observation"].shape == (3, 2)
    hold = env.advance(torch.zeros(3, 1))
    assert torch.allclose(hold["cost"], 3 * hold["duration"])
