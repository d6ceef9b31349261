import math

import pytest
import torch

import hamflow
from hamflow.training import new_agent


@pytest.mark.parametrize("hold", [0.002, 0.02])
@pytest.mark.parametrize(
    ("algorithm", "settings"), [("ct_td3", {"warmup": 10**5}), ("picard", {"random_share": 1.0})]
)
def test_a_uniform_action_is_kept_for_the_correlation_time_on_any_clock(algorithm, settings, hold):
    env = hamflow.make("lq", clock=hamflow.clocks.Regular(hold), lanes=2_000)
    agent = new_agent(algorithm, env, correlation_time=0.04, **settings)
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
