import json
import math
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import hamflow
from hamflow.cli import main
from hamflow.errors import DivergenceError
from hamflow.evaluation.judging import judge
from hamflow.evaluation.trial import exceeds
from hamflow.plumbing import archive
from hamflow.runs.run_folder import STATE
from hamflow.training import new_agent, progress, watchdog

RUN = {"decisions": 5_120, "lanes": 16, "updates": 160, "batch_size": 64, "evaluations": 10}
RUN |= {"width": 16, "learning_rate": 0.01, "discount_rate": 0.8, "progress": False}
GOOD = -0.25
"""Half the cost of the best constant action on `tracking`."""


@pytest.fixture
def tracking(sde):
    """The action should follow a state that it cannot move. No constant earns above −0.5."""
    return sde(
        drift=lambda x, a: 0 * x,
        reward_rate=lambda x, a: -(a - x)[:, 0].square(),
        episode_duration=0.5,
        clock=hamflow.clocks.Regular(0.1),
    )


def scripted(env, act, value=lambda x: 0 * x[:, 0], discount_rate=0.8, **settings):
    """An agent whose policy and V are given."""
    agent = new_agent("picard", env, discount_rate=discount_rate, **settings)
    agent.model.act, agent.model.value = act, value
    return agent


def said(verdict, words):
    return any(words in finding for finding in verdict.findings)


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def same_weights(first, second):
    ours, theirs = first.model.state_dict(), second.model.state_dict()
    return all(torch.equal(ours[name], theirs[name]) for name in ours)


class Doors(gymnasium.Env):
    """Five steps. The door that is shown pays 1, and door 6 always pays 0.5."""

    observation_space, action_space, dt = spaces.Box(5, 7, (1,)), spaces.Discrete(3, start=5), 1.0
    steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 5
        return self.show(), {}

    def step(self, action):
        Doors.steps += 1
        self.left -= 1
        reward = self.pay(action)
        return self.show(), reward, False, not self.left, {}

    def pay(self, action):
        return (action == self.door) + 0.5 * (action == 6)

    def show(self):
        self.door = self.np_random.integers(5, 8)
        return np.array([self.door])


def doors(**attributes):
    return hamflow.from_gymnasium(type("Variant", (Doors,), attributes), reward_is="amount")


def follow(x):
    return (x[:, 0] - 5).long()


# With dX = (a − X/2) dt + 0.6 dW, a reward of −x² − a²/2 and β = 0.8, Riccati's equation is
# 2P² + 1.8P = 1. The best action is −2Px, and V = −P(x² + 0.45).
P = (math.sqrt(1.8**2 + 8) - 1.8) / 4


def riccati_value(x):
    return -P * (x[:, 0] ** 2 + 0.45)


def test_the_best_policy_passes_without_findings_though_its_episodes_are_cut_early(sde):
    env = sde(episode_duration=0.5)
    verdict = judge(scripted(env, lambda x: -2 * P * x, riccati_value), env, 100_000)
    assert verdict.ok and not verdict.findings
    assert verdict.random_return < verdict.constant_return < verdict.integrated_return
    assert verdict.constant_action == pytest.approx([0], abs=0.25)
    # Without the tail it would earn half of this.
    assert verdict.earned_value == pytest.approx(verdict.value, rel=0.2)


@pytest.mark.parametrize(("shift", "word"), [(1.5, "overestimates"), (-1.5, "underestimates")])
def test_a_wrong_value_is_named_but_fails_no_good_policy(sde, shift, word):
    agent = scripted(env := sde(), lambda x: -2 * P * x, lambda x: riccati_value(x) + shift)
    verdict = judge(agent, env, 20_000)
    assert verdict.ok and said(verdict, word)


def test_the_value_of_a_soft_agent_includes_its_entropy(sde):
    # With a reward of −a²/2, the soft policy is N(0, α) and V = α log √(2πα) / β.
    env = sde(reward_rate=lambda x, a: -0.5 * a[:, 0] ** 2)
    exact = 0.5 * math.log(math.sqrt(math.pi)) / 0.8
    agent = scripted(env, lambda x: 0 * x, lambda x: 0 * x[:, 0] + exact, temperature=0.5)
    agent.model.log_prob = lambda x, a: torch.distributions.Normal(0, 0.5**0.5).log_prob(a[:, 0])
    assert judge(agent, env, 1_000).earned_value == pytest.approx(exact, rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("gain", [0.0, 0.1])
def test_a_policy_that_does_nothing_or_harm_is_flagged(sde, gain, seed):
    env = sde(episode_duration=0.5)
    verdict = judge(scripted(env, lambda x: gain * x, seed=seed), env, 20_000)
    assert not verdict.ok and said(verdict, "than the constant action")


def test_the_search_finds_a_constant_far_from_the_policy(sde):
    best = torch.tensor([1.7, -0.9])
    env = sde(
        drift=lambda x, a: -x,
        reward_rate=lambda x, a: x[:, 0] - (a - best).square().sum(-1),
        action_low=[-3.0] * 2,
        action_high=[3.0] * 2,
        episode_duration=0.3,
    )
    verdict = judge(scripted(env, lambda x: x.repeat(1, 2)), env, 100_000)
    assert verdict.constant_action == pytest.approx(best.tolist(), abs=0.3)
    assert not verdict.ok and said(verdict, "worse than the constant action")
    at_best = judge(scripted(env, lambda x: best.expand(len(x), 2)), env, 100_000)
    assert not at_best.ok and said(at_best, "A constant does as well")


def test_choices_are_all_tried_within_an_eighth_of_the_budget():
    agent = scripted(env := doors(), follow)
    Doors.steps = 0
    verdict = judge(agent, env, 20_000)
    assert verdict.ok and verdict.constant_action == 6
    assert verdict.constant_return == pytest.approx(5 * (1 / 3 + 0.5), abs=0.6)
    assert verdict.random_return == pytest.approx(5 * (1 + 0.5) / 3, abs=0.6)
    assert Doors.steps - 20 * 5 == verdict.steps <= 20_000 / 8


def test_a_sure_lead_counts_though_it_is_a_small_share_of_the_return(sde):
    # Any action near 0 earns about 100, and following the state 0.6 more. Random ones earn −90.
    def reward_rate(x, a):
        return (100 + 0.6 * (a * x).sign() - 63 * a.square())[:, 0]

    env = sde(drift=lambda x, a: 0 * x, reward_rate=reward_rate, episode_duration=0.5)
    assert judge(scripted(env, lambda x: 1e-3 * x.sign()), env, 20_000).ok


def test_a_small_lead_under_noise_gets_more_episodes():
    # The noise differs with the action, so pairing cannot remove it.
    def pay(env, action):
        return (action == env.door) + 2.5 * env.np_random.normal(size=3)[action - 5]

    agent = scripted(env := doors(pay=pay), follow, evaluation_episodes=6)
    assert not judge(agent, env, 4_000).ok
    assert judge(agent, env, 100_000).ok


def test_luck_seldom_passes_and_a_rival_s_catastrophe_does_not_hide_a_lead():
    random = np.random.default_rng(0)
    for count in (6, 20, 200):
        assert np.mean([bool(exceeds(random.normal(size=count), 0)) for _ in range(1_000)]) < 0.025
    assert exceeds(np.array([5, 6, 7, 5, 6, 1e9]), 0)


def test_a_reward_that_is_never_reached_is_named():
    env = doors(pay=lambda env, action: -1.0)
    verdict = judge(scripted(env, follow), env, 6_000)
    assert not verdict.ok and said(verdict, "never reached")


def test_short_sight_is_named(sde):
    # Pushing costs now and pays later, which is not worth it at this discount rate.
    env = sde(drift=lambda x, a: a, reward_rate=lambda x, a: (x - a * a / 2)[:, 0])
    verdict = judge(scripted(env, lambda x: 0 * x + 0.1, discount_rate=10.0), env, 6_000)
    assert not verdict.ok and said(verdict, "Lower discount_rate")


def test_short_episodes_are_not_taken_for_short_sight():
    def step(env, action):
        return env.show(), env.pay(action), True, False, {}

    env = doors(step=step)
    verdict = judge(scripted(env, lambda x: 0 * follow(x), discount_rate=1e-3), env, 6_000)
    assert not verdict.ok and not said(verdict, "Lower discount_rate")


def test_a_baseline_that_blows_the_system_up_has_lost(sde):
    env = sde(drift=lambda x, a: -x + a * (1 + 1e30 * (a > 2.999)), episode_duration=0.5)
    agent = scripted(sde(episode_duration=0.5), lambda x: (-0.6 * x).clamp(-2, 2))
    assert judge(agent, env, 50_000).ok


def test_an_environment_that_breaks_under_a_baseline_costs_no_agent():
    def pay(env, action):
        if broken and action != env.door:
            raise OSError("The door is stuck.")
        return Doors.pay(env, action)

    broken = []
    agent = scripted(env := doors(pay=pay), follow)
    broken.append(True)
    verdict = judge(agent, env, 6_000)
    assert not verdict.ok and said(verdict, "The door is stuck") and verdict.integrated_return > 5


def test_a_baseline_that_never_ends_its_episode_is_cut():
    def step(env, action):
        env.left -= action != 6
        return env.show(), -1.0, not env.left, False, {}

    env = doors(step=step)
    assert judge(scripted(env, lambda x: 0 * follow(x)), env, 6_000).constant_return == -5


def test_every_algorithm_ends_with_a_verdict_that_is_kept(algorithm, tracking, tmp_path, capsys):
    crippled = {"decisions": 1_024, "updates": 2, "learning_rate": 1e-6, "evaluations": 1}
    agent = hamflow.train(
        algorithm, tracking, out=tmp_path / "run", compile=False, **RUN | crippled
    )
    assert not agent.verdict.ok and said(agent.verdict, "paired episodes")
    assert agent.verdict.findings[0] in capsys.readouterr().err
    assert summary(tmp_path / "run")["verdict"]["findings"] == list(agent.verdict.findings)
    agent.save(tmp_path / "saved")
    assert [hamflow.load(tmp_path / name).verdict for name in ("run", "saved")] == [
        agent.verdict
    ] * 2


def test_a_run_too_short_to_judge_says_so(tiny):
    verdict = hamflow.train("td3", "lq", **tiny | {"decisions": 1_024, "compile": False}).verdict
    assert not verdict.ok and said(verdict, "too short") and not verdict.steps


def test_a_good_run_is_reported_unless_it_is_quiet(tracking, capsys, monkeypatch):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0.0)
    verdict = hamflow.train("ct_td3", tracking, **RUN).verdict
    assert verdict.ok and verdict.restored_from is None and not capsys.readouterr().err
    hamflow.train("ct_td3", tracking, **RUN | {"progress": True})
    told = capsys.readouterr().err
    assert "Verdict: ok" in told and "ct_td3: 80 of 160 updates and 2,560 decisions after" in told


def test_a_value_that_ends_too_high_costs_no_agent(tracking, monkeypatch):
    # Bounds that any V ends above, though not by enough to count as diverging.
    monkeypatch.setattr(watchdog.Watchdog, "_bounds", lambda self: (-1e6, -1e5))
    verdict = hamflow.train("ct_td3", tracking, **RUN).verdict
    assert verdict.ok and said(verdict, "V ended as high as")


def spoil(factor, at=4_608, stop_at=None):
    """A callback that multiplies the weights of the actor's last layer."""

    def callback(agent, row):
        if row["decisions"] == at:
            for weight in list(agent.model.actor_network.parameters())[-2:]:
                weight.data.mul_(factor)
        return row["decisions"] == stop_at

    return callback


def test_a_collapse_gives_the_earlier_policy_even_across_a_resume(tracking, tmp_path, capsys):
    agent = hamflow.train("ct_td3", tracking, out=tmp_path / "whole", callback=spoil(-3), **RUN)
    assert agent.verdict.ok and agent.verdict.restored_from in range(512, 4_609, 512)
    assert "you get that earlier one" in capsys.readouterr().err
    assert summary(tmp_path / "whole")["integrated_return"] < -1
    assert hamflow.evaluate(agent, tracking, 50).integrated_return > GOOD
    assert same_weights(agent, hamflow.load(tmp_path / "whole"))

    parts = tmp_path / "parts"
    hamflow.train("ct_td3", tracking, out=parts, callback=spoil(-3, stop_at=4_608), **RUN)
    assert summary(parts)["verdict"]["restored_from"] is None
    assert archive.read(parts / STATE)["earlier"]["decisions"] == agent.verdict.restored_from
    resumed = hamflow.resume(parts, tracking)
    assert same_weights(agent, resumed) and resumed.verdict == agent.verdict


def test_a_divergence_after_a_good_policy_gives_that_one(tracking, tmp_path, capsys):
    def ruin(agent, row):
        if row["decisions"] == 4_096:
            for weight in agent.model.critic_network.parameters():
                weight.data.mul_(1e3)

    agent = hamflow.train("ct_td3", tracking, out=tmp_path, callback=ruin, **RUN)
    assert agent.verdict.ok and "values diverged" in agent.verdict.divergence
    assert hamflow.evaluate(agent, tracking, 50).integrated_return > GOOD
    assert "Training diverged, so you get the policy after" in capsys.readouterr().err
    assert same_weights(agent, hamflow.load(tmp_path)) and "diverged" in capsys.readouterr().err


def test_a_fault_of_the_simulator_gives_the_good_policy_and_can_be_resumed(tracking, tmp_path):
    def fault(agent, row):
        if row["decisions"] == 4_096:
            raise DivergenceError("The observation is not finite.")

    agent = hamflow.train("ct_td3", tracking, out=tmp_path, callback=fault, **RUN)
    assert agent.verdict.ok and hamflow.load(tmp_path).verdict == agent.verdict
    assert hamflow.resume(tmp_path, tracking).verdict.divergence is None


def test_with_nothing_good_it_raises_and_loading_says_so(tracking, tmp_path, capsys):
    def ruin(agent, row):
        for weight in agent.model.critic_network.parameters():
            weight.data.mul_(1e3)

    idle = RUN | {"learning_rate": 1e-7}
    with pytest.raises(DivergenceError, match="values diverged"):
        hamflow.train("ct_td3", tracking, out=tmp_path / "run", callback=ruin, **idle)
    capsys.readouterr()
    (agent := hamflow.load(tmp_path / "run")).save(tmp_path / "saved")
    assert not agent.verdict.ok and "The run diverged" in capsys.readouterr().err
    assert hamflow.load(tmp_path / "saved").verdict == agent.verdict
    assert "The run diverged" in capsys.readouterr().err


def test_a_released_run_has_no_verdict_unless_it_diverged(tmp_path, capsys):
    folder = shutil.copytree(
        Path(__file__).parents[1] / "runs/format_1/finished_grid", tmp_path / "run"
    )
    assert hamflow.load(folder).verdict is None and not capsys.readouterr().err
    (folder / "summary.json").write_text('{"status": "diverged", "cause": "V reached 1e9."}')
    assert main(["eval", str(folder), "--episodes", "1"]) == 0
    assert "V reached 1e9." in capsys.readouterr().err
