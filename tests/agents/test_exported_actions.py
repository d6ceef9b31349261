import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces

import hamflow
from hamflow.action_forms import list_parts
from hamflow.training import new_agent

SEEN = spaces.Dict(action=spaces.Dict(gear=spaces.Discrete(2)), x=spaces.Box(-9, 9, (1,)))
MIXED = spaces.Dict(
    gear=spaces.MultiDiscrete([3, 2, 40], start=[-1, 0, 0]),
    more=spaces.Tuple(
        [
            spaces.MultiBinary(2),
            spaces.Box(np.array([0.1, -1]), np.array([0.1, 1]), dtype=np.float64),
        ]
    ),
)


@pytest.mark.parametrize(
    ("space", "suffix", "names"),
    [
        (MIXED, ".onnx", ["action.gear", "action.more.0", "action.more.1"]),
        (MIXED, ".pt2", None),
        (spaces.MultiDiscrete([3, 4]), ".onnx", ["action"]),
        (spaces.Box(-1.0, 5.0, (1,)), ".onnx", ["action"]),
        (spaces.Discrete(3, start=-1), ".pt2", None),
    ],
)
def test_each_part_is_exported_and_shows_a_nan_observation(space, suffix, names, plant, tmp_path):
    make_env = plant(
        observation_space=SEEN,
        observe=lambda env: {"action": {"gear": int(env.x > 0)}, "x": [env.x]},
        action_space=space,
        step=lambda env, action: plant().step(env, 0.0),
    )
    agent = new_agent("picard", hamflow.from_gymnasium(make_env, reward_is="rate"), discount_rate=1)
    with torch.no_grad():
        for weights in agent.model.parameters():
            weights.add_(0.1 * torch.randn_like(weights))
    hamflow.export(agent, file := tmp_path / f"policy{suffix}")
    gear, x = np.float32(np.arange(20) % 2), np.linspace(-3, 3, 20, dtype=np.float32)[:, None]
    expected = agent.act({"action": {"gear": gear[3:]}, "x": x[3:]})
    gear[0], x[1], x[2] = np.nan, np.nan, np.inf
    if names:
        session = onnxruntime.InferenceSession(file)
        assert [output.name for output in session.get_outputs()] == names
        first = "observation.action.gear" if "action.gear" in names else "action.gear"
        parts = session.run(None, {first: gear, "x": x})
    else:
        got = torch.export.load(file).module()(torch.from_numpy(gear), torch.from_numpy(x))
        assert isinstance(got, dict) == (space is MIXED)
        parts = [part.numpy() for part in list_parts(got)]
    for part, own in zip(parts, list_parts(expected), strict=True):
        assert part[3:] == pytest.approx(own, abs=1e-3)
        assert (np.isnan(part[:3]) if own.dtype.kind == "f" else part[:3] == -(2**63)).all()
