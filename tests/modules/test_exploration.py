import math

import pytest
import torch

import hamflow
from hamflow.training import new_agent


@pytest.mark.parametrize("hold", [0.002, 0.02])
def test_a_uniform_action_is_kept_for_the_correlation_time_on_any_clock(hold):
    env = hamflow.make("lq", clock=hamflow.clocks.Regular(hold), lanes=2_000)
    agent = new_agent("ct_td3", env, correlation_time=0.04, warmup=10**5)
    with torch.no_grad():
        actions = env.rollout(round(0.04 / hold) + 1, agent.settings.explorer(agent.model))[
            "action"
        ]
    assert (actions[:, 0] == actions[:, -1]).float().mean() == pytest.approx(1 / math.e, abs=0.04)
    assert actions[:, -1].std() == pytest.approx(env.actions.high[0] / 3**0.5, rel=0.05)


def test_the_actor_takes_over_after_the_warm_up():
    env = hamflow.make("lq", lanes=4)
    agent = new_agent("ct_td3", env, warmup=12, exploration_noise=0.0)
    with torch.no_grad():
        steps = env.rollout(6, agent.settings.explorer(agent.model))
    is_own = torch.isclose(steps["action"], agent.act(steps["observation"]), atol=1e-5)
    assert is_own.all(0).flatten().tolist() == [False] * 3 + [True] * 3


def noise_of(hold, steps, **settings):
    env = hamflow.make("lq", states=4, clock=hamflow.clocks.Regular(hold), lanes=2_000)
    agent = new_agent("picard", env, **settings)
    with torch.no_grad():
        rows = env.rollout(steps, agent.settings.explorer(agent.model))
    return rows["action"] - agent.act(rows["observation"]), rows["new_draw"][..., 0]


@pytest.mark.parametrize("hold", [0.002, 0.02])
def test_picard_keeps_a_draw_for_one_to_two_correlation_times_and_marks_the_next(hold):
    noise, is_new = noise_of(
        hold, round(0.08 / hold) + 2, correlation_time=0.04, exploration_noise=0.1
    )
    changes = noise.diff(dim=1).abs().amax(-1) > 1e-5
    assert torch.equal(changes, is_new[:, 1:]) and changes.any(1).all()
    kept = hold * (1 + changes.int().argmax(1))
    assert kept.min() >= 0.04 - 1e-6 and kept.mean() == pytest.approx(0.06 + hold / 2, abs=0.002)


def test_picard_explores_finely_in_some_episodes_and_wildly_in_others():
    sizes = noise_of(0.05, 39)[0].square().mean((1, 2)).sqrt() / 5
    assert sizes.quantile(0.05) < 0.03 and sizes.quantile(0.95) > 0.45


def test_picards_noise_narrows_within_an_episode_as_soon_as_the_reach_does():
    env = hamflow.make("lq", lanes=500)
    agent = new_agent("picard", env, correlation_time=0.0, random_share=0.0)
    explorer, state = agent.settings.explorer(agent.model), env.reset()
    state["duration"] += 0.1

    def usual_noise():
        return (explorer(state)["action"] - agent.act(state["observation"])).abs().median()

    before = usual_noise()
    agent.model.rate_network.module.reach.fill_(0.01)
    assert usual_noise() < before / 20
