import json
import pickle

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import hamflow
from hamflow.cli import main
from hamflow.envs import TimedEnv
from hamflow.envs.sde import SDESimulator
from hamflow.errors import RunFolderError, SettingError
from hamflow.runs.verdict import Verdict
from hamflow.training import new_agent


class Costly(SDESimulator):
    def hold(self, action, duration):
        hold = super().hold(action, duration)
        return hold._replace(cost=action[:, 0].abs() * hold.duration)


class Named(gymnasium.Env):
    observation_space = spaces.Dict(
        {
            "mode": spaces.Discrete(3, start=4),
            "price $_{x$": spaces.Box(0, 9, (1,)),
            "time": spaces.Box(0, 9, ()),
            "xy": spaces.Box(0, 9, (2,)),
        }
    )
    action_space, dt, steps = spaces.Discrete(3, start=-1), 0.5, 0

    def reset(self, *, seed=None, options=None):
        self.time = 0.0
        return self.observe(), {}

    def step(self, action):
        Named.steps += 1
        self.time += 0.5
        return self.observe(), 2.0, False, self.time == 1, {}

    def observe(self):
        return {"mode": 5, "price $_{x$": [7.0], "time": self.time, "xy": [1.0, 2.0]}


def with_simulator(kind, env):
    return TimedEnv(kind(env.simulator.problem, 0.06, 2.0), env.clock)


def test_rows_follow_the_equation_and_add_up_to_the_returns(sde):
    env = sde(
        drift=lambda x, a: a,
        diffusion=lambda x, a: 0 * x,
        reward_rate=lambda x, a: a[:, 0],
        terminal_reward=lambda x: torch.full((len(x),), 5.0),
        episode_duration=None,
        horizon=1.0,
    )
    result = hamflow.evaluate(lambda x: -9 * x[0], env, 4)
    frame = pickle.loads(pickle.dumps(result)).trajectories
    assert " ".join(frame) == (
        "episode time duration observation_0 observation_1 action_0 reward reward_rate"
    )
    assert frame.action_0.min() == -3 or frame.action_0.max() == 3
    np.testing.assert_allclose(frame.action_0, (-9 * frame.observation_0).clip(-3, 3), atol=1e-5)
    np.testing.assert_allclose(frame.reward_rate, frame.action_0, atol=1e-3)
    np.testing.assert_allclose(frame.time, frame.observation_1, atol=1e-5)
    assert frame.episode.is_monotonic_increasing
    for number, rows in frame.groupby("episode"):
        assert rows.reward.sum() == pytest.approx(result.integrated_returns[number])
        moves = (rows.action_0 * rows.duration)[:-1]
        np.testing.assert_allclose(np.diff(rows.observation_0), moves, atol=1e-5)


def test_columns_have_the_user_s_names_and_nothing_is_run_again(tmp_path):
    env = hamflow.from_gymnasium(Named, reward_is="amount", lanes=2)
    result, steps = hamflow.evaluate(lambda x: -1, env, 3), Named.steps
    assert result.trajectories.episode.tolist() == [0, 0, 1, 1, 2, 2]
    seen = {"mode": 5, "price $_{x$": 7, "observation.time": 0.5, "xy_0": 1, "xy_1": 2}
    rest = {"episode": 2, "time": 0.5, "duration": 0.5, "action": -1, "reward": 2, "reward_rate": 4}
    assert result.trajectories.iloc[-1].to_dict() == seen | rest
    figure = hamflow.plot_trajectories(result, tmp_path / "a.png", labels=("$_{x$", ""))
    assert [axes.get_title("left") for axes in figure.axes] == [*seen, "action", "reward rate"]
    assert Named.steps == steps


def test_a_simulator_says_what_its_system_saw_and_did(sde):
    class Wrapping(SDESimulator):
        def as_seen(self, observation, action):
            return observation + 100, 2 * action

    plain, wrapped = (
        hamflow.evaluate(lambda x: 1.0, with_simulator(kind, sde()), 2).trajectories
        for kind in (SDESimulator, Wrapping)
    )
    np.testing.assert_allclose(wrapped.observation_0, plain.observation_0 + 100)
    assert set(wrapped.action_0) == {2}


@pytest.mark.parametrize(("most", "counts"), [(2_000, range(3, 9)), (10, [1])])
def test_a_large_evaluation_keeps_its_first_episodes_whole_and_says_so(
    most, counts, sde, monkeypatch
):
    whole = hamflow.evaluate(lambda x: -x, sde(), 30).trajectories
    monkeypatch.setattr("hamflow.data.trajectories.MOST_NUMBERS", most)
    result = hamflow.evaluate(lambda x: -x, sde(), 30)
    with pytest.warns(UserWarning, match=r"only the first \d of 30 episodes"):
        kept = result.trajectories
    assert kept.episode.nunique() in counts
    assert kept.equals(whole[whole.episode <= kept.episode.max()])


def test_the_figure_has_both_policies_on_the_chosen_episode(sde, tmp_path):
    env, file = with_simulator(Costly, sde()), tmp_path / "a.svg"
    ours, theirs = (hamflow.evaluate(each, env, 3) for each in (lambda x: -x, lambda x: -2.0))
    assert ours.trajectories.groupby("episode").cost.sum().tolist() == pytest.approx(ours.costs)
    seen, done, _, cost = hamflow.plot_trajectories(ours, file, theirs, episode=2).axes
    rows = ours.trajectories.query("episode == 2")
    np.testing.assert_allclose(seen.lines[0].get_xydata(), rows[["time", "observation_0"]])
    assert done.lines[0].get_drawstyle() == "steps-post"
    assert done.lines[1].get_xydata()[-1] == pytest.approx([2, -2])
    assert cost.lines[1].get_ydata() == pytest.approx(2)

    with pytest.raises(RunFolderError, match="exists"):
        hamflow.plot_trajectories(ours, file)
    for cause, options in {
        "with seed=0 and episodes=3": {"baseline": hamflow.evaluate(lambda x: 0.0, env, 3, 1)},
        "Pass the result of": {"baseline": lambda x: 0.0},
        "Pass 2 or less": {"episode": 3},
        "Did you mean 'action_0'": {"columns": ["action"]},
    }.items():
        with pytest.raises(SettingError, match=cause):
            hamflow.plot_trajectories(ours, file, overwrite=True, **options)


def test_the_command_draws_a_baseline_and_prints_the_cost_rate(tmp_path, monkeypatch, capsys):
    agent = new_agent("td3", env := hamflow.make("lq", episode_duration=0.3))
    agent.verdict = Verdict(True, constant_action=[0.5])
    agent.save(tmp_path / "run")
    (tmp_path / "rival.py").write_text("def make():\n    return lambda x: -x\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def figures(*flags):
        assert main(["eval", "run", "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    assert not {"baseline_return", "cost_rate"} & set(figures())
    for file, flags, rival in [
        ("a.svg", [], lambda x: 0.5),
        ("b.svg", ["--baseline", "rival:make"], lambda x: -x),
    ]:
        expected = hamflow.evaluate(rival, env)
        assert figures("--plot", file, *flags)["baseline_return"] == expected.integrated_return
        assert f"return {expected.integrated_returns[0]:.5g}" in (tmp_path / file).read_text()
    for flags, cause in [
        (["--plot", "a.svg"], "--overwrite"),
        (["--plot", "a.doc"], "no kind of image"),
        (["--baseline", "math:sqrt"], "without arguments"),
        (["--baseline", "builtins:dict"], "returned {}"),
    ]:
        assert main(["eval", "run", *flags]) != 0
        assert cause in capsys.readouterr().err

    costly = with_simulator(Costly, env)
    monkeypatch.setattr("hamflow.runs.environments.load_env", lambda *_: costly)
    assert figures()["cost_rate"] == hamflow.evaluate(agent, costly).cost_rate > 0
