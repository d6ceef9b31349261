import pytest
import torch

import hamflow
from hamflow.errors import SettingError
from hamflow.training import new_agent


@pytest.mark.parametrize("algorithm", ["ct_sac", "picard"])
@pytest.mark.slow
def test_the_cheetah_starts_to_run(algorithm, tmp_path):
    env = hamflow.make("cheetah-run", episode_duration=2.0)
    budget = {"decisions": 40_000, "updates": 2_500, "width": 64, "batch_size": 128}
    budget |= {"learning_rate": 3e-3, "evaluations": 1, "evaluation_episodes": 1}
    agent = hamflow.train(algorithm, env, out=tmp_path, **budget)
    trained, untrained = (
        hamflow.evaluate(each, env, 8).integrated_return
        for each in (hamflow.load(tmp_path), new_agent(algorithm, env, **budget))
    )
    assert trained > 0.1 > untrained
    observations = torch.randn(5, 17)
    assert torch.equal(hamflow.load(tmp_path).value(observations), agent.value(observations))


def test_windows_are_used_only_where_the_task_or_the_user_asks():
    def window(name, **settings):
        return new_agent(
            "ct_td3", hamflow.make(name, episode_duration=0.2), **settings
        ).settings.window

    assert window("lq", discount_rate=0.1) == 0
    assert window("lq", discount_rate=0.1, preset="robot") == pytest.approx(0.5 - 0.05, abs=0.01)
    assert window("cheetah-run") == pytest.approx(0.02 - 0.005, abs=0.001)
    assert window("cheetah-run", preset="paper") == window("cheetah-run", window=0) == 0


@pytest.mark.parametrize(
    ("algorithm", "settings", "cause"),
    [
        ("ct_sac", {"window": 0.3, "richardson": True}, "richardson needs one action"),
        ("sac", {"window": 0.3, "target": "clockless backup"}, "ignores the clock"),
        ("ct_sac", {"window": 20}, "not in steps"),
        ("sac", {"richardson": True}, "corrects a flow"),
        ("ct_sac", {"target_entropy": "auto"}, "nats for each action"),
        ("ct_sac", {"warmup": 10**6}, "more decisions"),
    ],
)
def test_settings_that_cannot_work_are_refused(algorithm, settings, cause):
    with pytest.raises(SettingError, match=cause):
        new_agent(algorithm, hamflow.make("lq"), **settings)
