import pytest
import torch
from tensordict import TensorDict

import hamflow
from hamflow.errors import SettingError
from hamflow.training import new_agent
from hamflow.training.imagination import Imagination


def test_imagined_transitions_keep_their_noise_and_follow_the_equations(tiny):
    def outcome(x, action, shake, duration):
        return x + duration * (action - x) + shake, -duration * action**2

    def batch(rows):
        (x, shake), action = torch.randn(2, rows, 1), 2 * torch.rand(rows, 1) - 1
        shake, duration = 0.02 * shake, 0.1 + 0.1 * torch.rand(rows, 1)
        end, reward = outcome(x, action, shake, duration)
        after = {"observation": end, "reward": reward, "duration": duration, "terminated": x > 1}
        return TensorDict({"observation": x, "action": action, "next": after}, [rows]), shake

    imagination = Imagination(new_agent("picard", hamflow.make("lq"), **tiny))
    for share in torch.arange(0, 1, 0.125).tolist():
        real, shake = batch(128 * 64)
        found = imagination(real.clone(), share)
    is_other = found["action"] != real["action"]
    assert 0.5 < is_other.float().mean() < 0.75 and not is_other[real["next", "terminated"]].any()
    expected = outcome(real["observation"], found["action"], shake, real["next", "duration"])
    near = found["action"].abs() < 1
    for key, wanted in zip(("observation", "reward"), expected, strict=True):
        error, effect = ((each["next", key] - wanted)[near].abs().mean() for each in (found, real))
        assert error < 0.15 * effect


def test_richardson_s_midpoints_cannot_be_imagined(tiny):
    with pytest.raises(SettingError, match="richardson=False"):
        hamflow.train("picard", "lq", learned_drift=True, richardson=True, **tiny)
