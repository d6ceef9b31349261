import gc
import threading

import numpy as np
import pytest
import torch

import hamflow
from hamflow.cli import main
from hamflow.errors import SettingError
from hamflow.training.sources.caution import Caution

BRIEF = {"discount_rate": 1, "decisions": 900, "updates": 20, "batch_size": 32, "compile": False}


class PI:
    def __init__(self, gain=0.75):
        self.gain = gain

    def reset(self):
        self.total = 0.0

    def __call__(self, seen):
        self.total += seen[0]
        return [-self.gain * seen[0] - 0.001 * self.total]


@pytest.fixture
def rig(plant):
    """One plant, which counts its steps."""

    def count(env, *results):
        env.steps += 1
        return results

    return plant(count, steps=0)()


def test_a_controller_that_is_not_beaten_is_what_the_user_gets(family, sde, tiny, tmp_path):
    settings = tiny | {"discount_rate": 1, "learning_rate": 0.03, "out": tmp_path}
    agent = hamflow.train(family, sde(), start_from=PI, **settings)
    assert not agent.verdict.ok and agent.verdict.is_improved is False
    assert "exactly as your controller" in str(agent.verdict)
    expected = hamflow.evaluate(PI(), sde()).integrated_returns
    for each in (agent, hamflow.load(tmp_path, start_from=PI)):
        assert hamflow.evaluate(each, sde()).integrated_returns == pytest.approx(expected)
    with pytest.raises(SettingError, match="start_from="):
        hamflow.load(tmp_path).controller()


def test_the_export_takes_the_action_of_the_user_s_controller(sde, tiny, tmp_path, capsys):
    agent = hamflow.train("picard", sde(), discount_rate=1, start_from=PI, **tiny)
    agent.harness.share.fill_(1)
    # Each export is checked against the agent as it is written.
    hamflow.export(agent, tmp_path / "policy.onnx")
    hamflow.export(agent, tmp_path / "policy.pt2")
    assert "Run that controller beside it" in capsys.readouterr().err
    policy, controller = torch.export.load(tmp_path / "policy.pt2").module(), agent.controller()
    state, own = torch.zeros(1, agent.harness.state_size), PI()
    own.reset()
    for x in (1.0, -9.0, 0.5):
        base = torch.tensor([own([x])])
        action, state = policy(torch.tensor([[x]]), state, torch.zeros(1), base)
        assert base.item() != action.item() == pytest.approx(controller([x])[0], abs=1e-5)


def test_one_controller_is_not_shared_between_lanes(sde, tiny):
    only = PI()
    with pytest.raises(SettingError, match="same controller twice"):
        hamflow.train("picard", sde(), discount_rate=1, start_from=lambda: only, **tiny)


@pytest.mark.parametrize("more", [{}, {"start_from": PI, "memory": 0.5}, {"decisions": 60}])
def test_one_instance_takes_no_step_beyond_the_budget(more, rig):
    agent = hamflow.train("picard", hamflow.from_gymnasium(rig, reward_is="rate"), **BRIEF | more)
    assert 0.8 * agent.settings.decisions < rig.steps <= agent.settings.decisions
    assert agent.verdict.integrated_return < 0


def test_one_instance_learns_only_between_episodes(family, plant):
    usual, agents, moments = plant(), [], []

    class Noting(usual):
        def reset(self, **options):
            moments.append([])
            return super().reset(**options)

        def step(self, action):
            weights = [each.sum().item() for x in agents[:1] for each in x.model.parameters()]
            moments[-1].append((sum(weights), gc.isenabled()))
            return super().step(action)

    env = hamflow.from_gymnasium(Noting(), reward_is="rate")
    hamflow.train(family, env, callback=lambda agent, _: agents.append(agent), **BRIEF)
    assert all(len(set(episode)) == 1 and not episode[0][1] for episode in moments)
    assert len({episode[0] for episode in moments}) > 5 and gc.isenabled()


def test_a_simulator_that_holds_a_lock_trains_stops_and_resumes(plant, tmp_path):
    lock = threading.Lock()

    class Licensed(plant()):
        def __init__(self):
            if not lock.acquire(blocking=False):
                raise OSError("The licence is in use.")

        def close(self):
            lock.release()

    env = hamflow.from_gymnasium(Licensed, reward_is="rate", lanes=1)
    settings = BRIEF | {"start_from": PI, "out": tmp_path}
    hamflow.train("picard", env, callback=lambda _, row: row["decisions"] > 300, **settings)
    assert hamflow.resume(tmp_path, env, start_from=PI).verdict.start_return < 0
    env.close()
    assert not lock.locked()


@pytest.mark.parametrize("start", [-100.0, -80.0, 100.0])
def test_offsets_shrink_until_the_mean_return_is_near_the_controller_s(start):
    caution, usual, returns = Caution(start), np.copysign(100, start), []
    for _ in range(60):
        returns.append(usual - 30 * caution.share**2)
        caution.include(returns[-1])
    assert usual - 10 < np.mean(returns) < usual - 3


def test_stopping_and_resuming_keep_to_the_budget(rig, tmp_path):
    env = hamflow.from_gymnasium(rig, reward_is="rate")
    agent = hamflow.train(
        "picard", env, start_from=PI, out=tmp_path, callback=lambda *_: True, **BRIEF
    )
    assert rig.steps < 300 and agent.verdict.is_improved is False
    hamflow.resume(tmp_path, env, start_from=PI)
    assert 800 < rig.steps <= 900
    with pytest.raises(SettingError, match="take turns"):
        hamflow.sweep("picard", env, out=tmp_path / "sweep", workers=2, **BRIEF)


def test_a_run_on_one_lane_of_copies_resumes_as_such(plant, tmp_path):
    settings = BRIEF | {"lanes": 1, "evaluation_episodes": 2, "out": tmp_path}
    env = hamflow.from_gymnasium(plant(), reward_is="rate")
    hamflow.train("picard", env, callback=lambda *_: True, **settings)
    rows, env = [], hamflow.from_gymnasium(plant(), reward_is="rate", lanes=1)
    hamflow.resume(tmp_path, env, callback=lambda _, row: rows.append(row))
    assert rows[-1]["decisions"] >= 900 and rows[-1]["updates"] == 20


def test_returns_are_shown_without_the_price_of_the_cost(plant):
    rig = plant(lambda env, *results: (*results[:4], results[4] | {"cost": 1.0}))()
    rows, env = [], hamflow.from_gymnasium(rig, reward_is="rate")
    settings = BRIEF | {"start_from": PI, "callback": lambda _, row: rows.append(row)}
    verdict = hamflow.train("picard", env, cost_limit=0.1, **settings).verdict
    assert rows[-1]["cost_price"] > 100 and -10 < rows[-1]["integrated_return"] < 0
    assert -10 < verdict.start_return < 0 and verdict.cost_rate == pytest.approx(1)


def test_an_agent_from_copies_goes_on_at_a_rig_s_budget(plant, rig):
    env = hamflow.from_gymnasium(plant(), reward_is="rate")
    earlier = hamflow.train("picard", env, **BRIEF | {"lanes": 8})
    env = hamflow.from_gymnasium(rig, reward_is="rate")
    assert (
        hamflow.train(earlier, env, updates=99, callback=lambda *_: True).settings.decisions
        == 20_000
    )


def test_the_commands_take_a_controller(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "idle_one.py").write_text("def make():\n    return lambda seen: -0.1 * seen\n")
    start, small = ["--start-from", "idle_one:make"], ["--decisions", "2048", "--updates", "5"]
    plant = ["--memory", "0.5", "--action-rate-limit", "9", "--no-compile"]
    assert main(["train", "picard", "--env", "lq", "--out", "run", *start, *small, *plant]) == 0
    assert "your controller" in capsys.readouterr().err
    assert main(["eval", "run", "--episodes", "2", "--plot", "run.png", *start]) == 0
    assert main(["eval", "run"]) != 0 and "--start-from" in capsys.readouterr().err
    assert main(["export", "run", "policy.pt2"]) == 0
    assert "start_action [rows, 1]" in capsys.readouterr().out


@pytest.mark.slow
def test_a_timid_controller_is_improved_on_one_instance_without_harm(rig):
    def timid():
        return PI(0.1)

    env, earned = hamflow.from_gymnasium(rig, reward_is="rate"), []
    settings = {"discount_rate": 0.8, "decisions": 8_000, "start_from": timid}
    agent = hamflow.train(
        "picard", env, callback=lambda _, row: earned.append(row["integrated_return"]), **settings
    )
    # Riccati's gain is 0.776.
    start, learned, best = (
        hamflow.evaluate(each, env, 100).integrated_return for each in (timid(), agent, PI(0.776))
    )
    assert agent.verdict.ok and learned - start > (best - start) / 2
    assert np.mean(earned) > 1.1 * start
