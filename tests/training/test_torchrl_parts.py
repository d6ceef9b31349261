"""TorchRL's own environments, collectors, buffers, actors and losses in hamflow's loop."""

import copy
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import nn
from torchrl.collectors import Collector, MultiSyncCollector
from torchrl.data import (
    Bounded,
    Composite,
    LazyTensorStorage,
    TensorDictReplayBuffer,
    Unbounded,
)
from torchrl.envs import EnvBase, ObservationNorm, RewardScaling, TransformedEnv
from torchrl.modules import MLP, ProbabilisticActor, TanhNormal
from torchrl.objectives import LossModule

import hamflow
from hamflow.algorithms import Picard
from hamflow.cli import main
from hamflow.data.transformed import consistent
from hamflow.errors import SettingError
from hamflow.evaluation.accuracy import Judge
from hamflow.modules.custom import TorchRLModel
from hamflow.objectives import PicardLoss
from hamflow.problems import TASKS
from hamflow.training import fit, new_agent
from hamflow.training.update import Update

PPO_FILE = Path(__file__).parents[2] / "recipes" / "ct_ppo.py"
QUICK = {"decisions": 1_024, "updates": 8, "batch_size": 32, "evaluations": 2}
QUICK |= {"evaluation_episodes": 2, "compile": False, "width": 16}
BRIEF = {"decisions": 16_384, "updates": 500, "batch_size": 128, "evaluations": 1, "width": 32}


def collector_of(env, agent, kind=Collector):
    sizes = {"frames_per_batch": 512, "total_frames": agent.settings.decisions}
    explorer = agent.settings.explorer(agent.model)
    return kind(env, explorer, auto_register_policy_transforms=False, **sizes)


def fitted(agent, env, replay=None, **options):
    settings = agent.settings
    replay = settings.replay() if replay is None else replay
    loss = settings.loss(agent.model, agent.system)
    return fit(agent, collector_of(env, agent), replay, loss, progress=False, **options)


def rescaled(observed=("observation",), paid=("reward",), lanes=32):
    """`lq` with states ten times as large around 5, and rewards three times as large."""
    env = TransformedEnv(hamflow.make("lq", lanes=lanes))
    env.append_transform(ObservationNorm(5.0, 10.0, in_keys=list(observed)))
    return env.append_transform(RewardScaling(0.0, 3.0, in_keys=list(paid)))


class StockSoft(Picard):
    def model(self, system, own):
        normalizer, size = self.normalizer(system), system.observation_size
        layers = partial(MLP, num_cells=[32, 32], activation_class=nn.SiLU)
        gaussian = nn.Sequential(layers(size, 2), NormalParamExtractor())
        actor = ProbabilisticActor(
            TensorDictModule(gaussian, ["observation"], ["loc", "scale"]),
            in_keys=["loc", "scale"],
            distribution_class=TanhNormal,
            distribution_kwargs={"low": -5.0, "high": 5.0},
            return_log_prob=True,
        )
        value = TensorDictModule(layers(size, 1), ["observation"], ["state_value"])
        rate = TensorDictModule(layers(size + 1, 1), ["observation", "action"], ["advantage_rate"])
        networks = {"actor": actor, "value": value, "rate": rate}
        return TorchRLModel(normalizer, system.actions, temperature=self.temperature, **networks)


def test_a_probabilistic_actor_learns_the_boltzmann_policy():
    settings = {"temperature": 0.2, "richardson": False, "updates": 900, "learning_rate": 0.01}
    agent = hamflow.train(StockSoft, "lq", **BRIEF | settings)
    # π ∝ exp(q/α), and q falls by a²/2 from its peak. An actor that never samples grows wide.
    assert agent.sample(torch.zeros(4_000, 1)).std().item() == pytest.approx(0.2**0.5, rel=0.25)
    assert Judge(TASKS["lq"](), 0.2).value_error(agent) < 0.1


def test_an_actor_that_the_agent_would_lack_is_refused():
    env = hamflow.make("lq", lanes=32)
    agent, other = (new_agent("picard", env, **QUICK) for _ in range(2))
    other.model.value_network = agent.model.value_network
    loss = other.settings.loss(other.model, other.system)
    with pytest.raises(SettingError, match="not the agent's"):
        fit(agent, collector_of(env, agent), agent.settings.replay(), loss)


class Noisy(LossModule):
    """It has no target networks."""

    def __init__(self, draw):
        super().__init__()
        self.weight, self.draw = nn.Parameter(torch.zeros(())), draw

    def forward(self, batch):
        gap = (self.draw(batch["x"]) - self.draw(batch["x"])).square()
        return TensorDict({"loss_gap": (self.weight - gap).square().mean(), "gap": gap})


@pytest.mark.parametrize(
    ("draw", "mode"),
    [
        (torch.randn_like, "graph"),
        (lambda x: torch.normal(x, x + 1), "graph"),
        (lambda x: torch.distributions.Normal(x, 1.0, validate_args=False).rsample(), "graph"),
        (lambda x: torch.tensor(np.random.default_rng().normal(size=len(x))).float(), "eager"),
        (lambda x: torch.randn_like(x) if x.sum() == 0 else x, "eager"),
    ],
)
def test_two_draws_in_a_user_s_loss_stay_independent(draw, mode, capsys):
    update = Update(Noisy(draw), 4_000, lambda _: (0.1, 0.0), "graph")
    gaps = [update(TensorDict({"x": torch.zeros(4_000)}, [4_000]))["gap"] for _ in range(2)]
    assert gaps == pytest.approx([2, 2], rel=0.15) and gaps[0] != gaps[1]
    assert update.mode == mode
    assert ("cannot be recorded" in capsys.readouterr().err) == (mode == "eager")


def test_a_transformed_environment_is_learned_in_its_new_units():
    agent = new_agent("picard", env := rescaled(), discount_rate=0.8, **BRIEF | {"updates": 1_500})
    assert not agent.settings.richardson
    fitted(agent, env)
    # Riccati's answers at x = 0 and 1.
    assert agent.value([[5.0], [15.0]]) == pytest.approx([-3 * 0.175, -3 * 0.563], abs=0.3)
    assert agent.act([15.0])[0] == pytest.approx(-0.776, abs=0.25)
    assert agent.verdict.ok


def test_richardson_s_estimate_is_right_under_a_transform_or_is_refused():
    def corrections(env, value):
        env.set_seed(0)
        torch.manual_seed(0)
        rows = env.rollout(3).reshape(-1)
        network = TensorDictModule(nn.Linear(1, 1), ["observation"], ["state_value"])
        loss = PicardLoss(network, network, actions=env.actions, discount_rate=0.8, flow_step=0.1)
        holds = loss._holds(rows)
        return holds.correction(value(holds.points[..., 0]), torch.zeros(3, len(rows)))

    paid = ("reward", "lump", "midpoint_reward", "reward_rate")
    whole = rescaled(("observation", "midpoint"), paid)
    expected = 3 * corrections(hamflow.make("lq", lanes=32), lambda x: -(x**2))
    found = corrections(whole, lambda x: -3 * ((x - 5) / 10) ** 2)
    torch.testing.assert_close(found, expected, atol=0.02, rtol=1e-3)
    assert new_agent("picard", whole, discount_rate=0.8, window=0, **QUICK).settings.richardson

    for env, left in (
        (rescaled(paid=paid), "midpoint"),
        (rescaled(("observation", "midpoint")), "midpoint_reward"),
    ):
        with pytest.raises(SettingError, match=f"left .'{left}'"):
            corrections(env, torch.square)
        with pytest.raises(SettingError, match="in the old units"):
            fitted(new_agent("picard", hamflow.make("lq"), **QUICK), env)


class Cart(EnvBase):
    """One lane, with no batch and with an entry that no loss reads."""

    def __init__(self):
        super().__init__()
        entries = {name: Unbounded([1]) for name in ("observation", "duration", "fuel")}
        self.observation_spec, self.action_spec = Composite(entries), Bounded(-1.0, 1.0, [1])
        self.reward_spec = Unbounded([1])

    def _set_seed(self, seed):
        pass

    def _reset(self, tensordict):
        return self.observation_spec.zero().set("observation", torch.randn(1))

    def _step(self, tensordict):
        duration = 0.05 + 0.1 * torch.rand(1)
        position = tensordict["observation"] + duration * tensordict["action"]
        after = {"observation": position, "duration": duration, "fuel": 7 + 0 * duration}
        return TensorDict(
            after | {"reward": -position.abs() * duration, "done": torch.rand(1) < 0.2}
        )


def test_a_plain_environment_and_a_stock_buffer_keep_their_keys_and_resume(tmp_path):
    def parts():
        agent = new_agent("ct_td3", Cart(), discount_rate=1.0, window=0, **QUICK)
        return (
            agent,
            Cart(),
            TensorDictReplayBuffer(storage=LazyTensorStorage(2_000), batch_size=20),
        )

    fitted(*parts(), out=tmp_path, callback=lambda *_: True)
    agent, env, replay = parts()
    fitted(agent, env, replay, out=tmp_path, resume=True)
    assert len(replay) == 1_024 and (replay[:]["next", "fuel"] == 7).all()
    assert hamflow.load(tmp_path).act([0.5]) == agent.act([0.5])


def test_an_environment_without_a_duration_is_refused():
    env = Cart()
    env.observation_spec = Composite(observation=Unbounded([1]))
    with pytest.raises(SettingError, match="has no 'duration'"):
        new_agent("picard", env, discount_rate=1.0)


@pytest.mark.slow
def test_a_collector_in_another_process_follows_the_weights():
    env = hamflow.make("lq", lanes=32)
    settings = QUICK | {"exploration_noise": 0.0, "learning_rate": 0.05}
    agent, earlier = new_agent("ct_td3", env, **settings), []
    loss, replay = agent.settings.loss(agent.model, agent.system), agent.settings.replay()
    collector = collector_of([partial(hamflow.make, "lq", lanes=32)], agent, MultiSyncCollector)

    def note(agent, row):
        earlier.append(copy.deepcopy(agent))

    fit(agent, collector, replay, loss, env=env, callback=note, progress=False)
    first, second = replay[:512], replay[512:]
    assert not torch.allclose(earlier[0].act(first["observation"]), first["action"], atol=0.01)
    torch.testing.assert_close(earlier[0].act(second["observation"]), second["action"])


def test_ppo_from_outside_the_package_learns_and_is_needed_to_load(tmp_path):
    ppo = runpy.run_path(str(PPO_FILE))["CTPPO"]
    assert len(PPO_FILE.read_text("utf-8").splitlines()) < 150
    agent = hamflow.train(ppo, "lq", decisions=30_000, evaluations=1, out=tmp_path)
    assert Judge(TASKS["lq"](), 0.0).return_gap(agent) < 0.15
    assert hamflow.load(tmp_path, algorithm=ppo).act([1.0]) == agent.act([1.0])
    with pytest.raises(SettingError, match="your own algorithm CTPPO"):
        hamflow.load(tmp_path)


def test_ppo_resumes_bit_for_bit(tmp_path):
    ppo, settings = runpy.run_path(str(PPO_FILE))["CTPPO"], QUICK | {"lanes": 8, "steps": 16}
    hamflow.train(ppo, "lq", out=tmp_path, callback=lambda *_: True, **settings)
    resumed = hamflow.resume(tmp_path, algorithm=ppo)
    assert resumed.act([1.0]) == hamflow.train(ppo, "lq", **settings).act([1.0])


@pytest.mark.slow
def test_the_commands_take_an_algorithm_from_outside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, small = f"{PPO_FILE}:CTPPO", ["--env", "lq", "--decisions", "2000", "--lanes", "8"]
    assert main(["train", name, *small, "--clip", "0.3", "--out", "run"]) == 0
    assert main(["export", "run", "policy.pt2", "--algorithm", name]) == 0
    assert main(["sweep", name, *small, "--seeds", "0", "--out", "sweep"]) == 0
    assert Path("sweep/CTPPO,lq/seed-0/summary.json").exists()


def test_a_shift_that_leaves_the_sum_alone_is_seen_and_a_rare_clip_costs_only_its_rows():
    shift = ObservationNorm(torch.tensor([1.0, -1.0, 0.0]), 1.0, in_keys=["observation"])
    after = TransformedEnv(hamflow.make("pendulum"), shift).rollout(3)["next"]
    with pytest.raises(SettingError, match="in the old units"):
        consistent(after, extrapolates=True)

    after = hamflow.make("lq").rollout(3)["next"]
    is_clipped = after["reward"] < (least := after["reward"].quantile(0.05))
    kept = consistent(after.set("reward", after["reward"].clamp(min=least)), extrapolates=True)
    assert torch.equal(kept["midpoint_duration"] == 0, is_clipped)


@pytest.mark.parametrize(("keys", "horizon"), [([], 1.0), (["observation"], None)])
def test_a_horizon_passes_through_transforms_that_leave_the_time_alone(keys, horizon):
    change = ObservationNorm(0.0, 2.0, in_keys=keys) if keys else RewardScaling(0.0, 2.0)
    agent = new_agent("picard", TransformedEnv(hamflow.make("lq", horizon=1.0), change))
    assert agent.system.scales.horizon == horizon
    assert agent.system.scales.lookahead == pytest.approx(1 / 1.8, rel=1e-3)


@pytest.mark.parametrize("change", [{"clip": "0,2"}, {"learning_rate": -1}, {"steps": 1.5}])
def test_the_settings_of_an_algorithm_from_outside_are_checked(change):
    with pytest.raises(SettingError, match=next(iter(change))):
        hamflow.train(runpy.run_path(str(PPO_FILE))["CTPPO"], "lq", **change)
