import pytest
import torch

import hamflow
from hamflow.modules import policy
from hamflow.training import new_agent


@pytest.mark.parametrize("algorithm", ["picard", "ct_sac", "ct_ddpg"])
def test_recording_an_explorer_changes_no_action_and_follows_the_weights(algorithm, monkeypatch):
    def actions(recorded_from):
        monkeypatch.setattr(policy, "WORTH_RECORDING", recorded_from)
        agent = new_agent(algorithm, env := hamflow.make("lq", lanes=4))
        explorer = agent.settings.explorer(agent.model)
        torch.manual_seed(0)
        with torch.no_grad():
            early = env.rollout(6, explorer)
            for weight in agent.model.parameters():
                weight.add_(0.05)
            agent.model.normalizer.include(3 + torch.randn(9_000, 1))
            return torch.cat([early["action"], env.rollout(6, explorer)["action"]])

    assert torch.equal(actions(2), actions(100))


@pytest.mark.parametrize("missing", [["trace"], ["freeze"], ["trace", "freeze"]])
def test_a_torch_without_torchscript_trains_and_acts_the_same(missing, monkeypatch, tiny):
    def answers():
        env = hamflow.make("lq", episode_duration=0.5)
        agent = hamflow.train("picard", env, **tiny | {"decisions": 1_024, "compile": False})
        return agent.act([0.7]).tolist(), hamflow.evaluate(agent, env, 2)

    monkeypatch.setattr(policy, "WORTH_RECORDING", 2)
    expected = answers()
    for name in missing:
        monkeypatch.delattr(torch.jit, name, raising=False)
    assert answers() == expected
