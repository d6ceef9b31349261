import math

import pytest
import torch

import hamflow
from hamflow.errors import SettingError
from hamflow.evaluation.accuracy import Judge
from hamflow.training import new_agent

SHORT = {"decisions": 60_000, "updates": 1_200, "width": 32, "learning_rate": 5e-3, "lanes": 64}
STATES = torch.linspace(-1.5, 1.5, 13)[:, None]


def action_error(agent):
    return (agent.act(STATES) + 0.7763 * STATES).square().mean().sqrt()


@pytest.mark.parametrize("algorithm", ["ct_sac", "ct_td3", "sac", "td3"])
def test_the_linear_policy_is_learned_saved_and_loaded(sde, algorithm, tmp_path):
    settings = SHORT | {"discount_rate": 0.8, "evaluations": 1, "polyak_rate": 0.2}
    agent = hamflow.train(algorithm, sde(), out=tmp_path, **settings)
    assert action_error(agent) < 0.25 < action_error(new_agent(algorithm, sde(), **settings))
    loaded = hamflow.load(tmp_path)
    assert torch.equal(loaded.act(STATES), agent.act(STATES))
    assert torch.equal(loaded.value(STATES), agent.value(STATES))


def test_a_tuned_temperature_reaches_its_entropy_in_the_user_s_units(sde):
    agent = hamflow.train("ct_sac", sde(), discount_rate=0.8, evaluations=1, **SHORT)
    states = 0.7 * torch.randn(4_000, 1)
    entropy = -agent.log_prob(states, agent.sample(states)).mean()
    assert entropy.item() == pytest.approx(-0.5 + math.log(3), abs=0.15)


def test_exploration_noise_is_correlated_in_time_whatever_the_holds():
    agent = new_agent("ct_td3", hamflow.make("lq"), correlation_time=0.2, exploration_noise=0.1)
    explorer, state = agent.settings.explorer(agent.model), hamflow.make("lq", lanes=20_000).reset()
    state["observation"].zero_()
    state["duration"][:] = 0.1
    with torch.no_grad():
        actions = torch.cat([explorer(state)["action"] for _ in range(3)], 1).T
    assert actions.std(1).tolist() == pytest.approx([0.5] * 3, rel=0.03)
    assert actions.corrcoef()[0].tolist() == pytest.approx([1, 0.607, 0.368], abs=0.03)


def test_the_paper_preset_has_its_settings_and_yields_to_the_user_s():
    budget = {"decisions": 160, "warmup": 128, "evaluations": 1, "evaluation_episodes": 1}
    env = hamflow.make("cheetah-run", episode_duration=0.2)
    agent = hamflow.train("ct_sac", env, preset="paper", **budget)
    widths = [p.shape[0] for p in agent.model.actor_network.parameters() if p.ndim == 2]
    assert widths == [400, 300, 12] and agent.settings.updates == 32
    assert agent.settings.discount_rate == pytest.approx(2.0203, abs=1e-4)
    assert (agent.model.normalizer.scale == 1).all()


def test_discrete_actions_are_sent_to_picard(sde):
    env = sde(
        drift=lambda x, a: -x,
        reward_rate=lambda x, a: x,
        action_low=None,
        action_high=None,
        action_count=2,
    )
    with pytest.raises(SettingError, match="use picard"):
        hamflow.train("ct_sac", env, discount_rate=1.0)


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "temperature"), [("ct_sac", 0.2), ("ct_td3", 0.0)])
def test_the_value_is_riccati_s(algorithm, temperature):
    settings = SHORT | {"decisions": 200_000, "updates": 3_000, "polyak_rate": 0.1, "lanes": 256}
    settings |= {"temperature": temperature} if temperature else {}
    env, judge = hamflow.make("lq"), Judge(hamflow.problems.lq(), temperature)
    trained = hamflow.train(algorithm, env, evaluations=1, **settings)
    assert (
        judge.value_error(trained) < 0.06 < judge.value_error(new_agent(algorithm, env, **settings))
    )


@pytest.mark.slow
def test_richardson_brings_the_value_closer_at_coarse_holds(sde):
    # Actions are cheap and noise is strong, so having to hold an action costs much.
    env = sde(
        diffusion=lambda x, a: torch.full_like(x, 1.5),
        reward_rate=lambda x, a: -(x**2 + 0.1 * a**2)[:, 0],
        action_low=[-6.0],
        action_high=[6.0],
        clock=hamflow.clocks.Uniform(0.2, 0.4),
    )
    curvature = (math.sqrt(1.8**2 + 40) - 1.8) / 20  # The root of 0.8 P = 1 − P − P²/0.1.
    exact = -curvature * (STATES[:, 0] ** 2 + 1.5**2 / 0.8)
    settings = SHORT | {"decisions": 200_000, "updates": 2_000, "polyak_rate": 0.1, "lanes": 256}
    settings |= {"discount_rate": 0.8, "evaluations": 1}
    plain, corrected = (
        (hamflow.train("ct_td3", env, richardson=on, **settings).value(STATES) - exact).abs().mean()
        for on in (False, True)
    )
    assert 2 * corrected < plain


def test_the_target_entropy_falls_over_the_run(sde):
    falling = {"target_entropy": 0.0, "entropy_fall": 1.0, "decay": False}
    agent = hamflow.train("ct_sac", sde(), discount_rate=0.8, evaluations=1, **SHORT | falling)
    states = 0.7 * torch.randn(4_000, 1)
    entropy = -agent.log_prob(states, agent.sample(states)).mean()
    assert entropy.item() == pytest.approx(-1 + math.log(3), abs=0.3)
