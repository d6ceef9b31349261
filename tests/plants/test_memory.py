import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import hamflow
from hamflow.actions import Box, Choices
from hamflow.envs.harness import Harness, Plan
from hamflow.errors import SettingError
from hamflow.layouts import Layout

TIMES = (0.1, 1.5)
PLAN = Plan(Layout.vector(1), Box((-3.0,), (3.0,)), TIMES, TIMES)
ROWS = st.lists(st.tuples(st.floats(-3, 3), st.floats(-3, 3), st.floats(1e-3, 2)), min_size=2)


def stepwise(harness, observations, actions, durations):
    """A duration of 0 ends an episode."""
    state, elapsed, seen = torch.zeros(1, harness.state_size), torch.zeros(1, 1), []
    for observation, action, duration in zip(observations, actions, durations, strict=True):
        row, state = harness.observe(state, observation[None], elapsed)
        state = harness.command(state, action[None], elapsed)[1] * (duration > 0)
        seen.append(row[0])
        elapsed = duration[None]
    return torch.stack(seen)


@given(ROWS)
def test_the_filters_solve_their_equation_on_any_clock(rows):
    y, a, u = np.array(rows[:6]).T
    found = stepwise(Harness(PLAN), *torch.tensor(rows[:6]).T[..., None])[-1].numpy()
    filters = np.array([y[0], y[0], 0, 0])
    for k in range(len(y) - 1):

        def slope(t, m, k=k):
            line = y[k] + (y[k + 1] - y[k]) * t / u[k]
            return (np.array([line, line, a[k], a[k]]) - m) / (TIMES * 2)

        filters = solve_ivp(slope, (0, u[k]), filters, rtol=1e-7, atol=1e-8).y[:, -1]
    assert found == pytest.approx([*(y[-1] - filters[:2]), *filters[2:], y[-1]], abs=1e-4)


@given(ROWS, st.sets(st.integers(0, 30)), st.booleans())
def test_a_log_is_remembered_as_a_controller_would_have(rows, ends, is_discrete):
    y, a, u = torch.tensor(rows).T[..., None]
    u[[-1, *(end for end in ends if end < len(rows))]] = 0
    harness = Harness(Plan(PLAN.layout, Choices(3) if is_discrete else PLAN.actions, TIMES, TIMES))
    a = a[:, 0].long() % 3 if is_discrete else a
    torch.testing.assert_close(
        harness.recall(y, a, u), stepwise(harness, y, a, u), atol=1e-4, rtol=0
    )


def test_every_algorithm_remembers_and_is_deployed_as_it_was_evaluated(algorithm, sde, tiny):
    brief = tiny | {"decisions": 1_024, "updates": 4, "evaluations": 1}
    agent = hamflow.train(algorithm, sde(), discount_rate=1, memory=0.5, **brief)
    steps = hamflow.evaluate(agent, sde(), 1).trajectories
    seen, acted = (steps.filter(like=name).to_numpy() for name in ("observation", "action"))
    controller, elapsed = agent.controller(), [None, *steps["duration"][:-1]]
    actions = np.array([controller(*each) for each in zip(seen, elapsed, strict=True)])
    assert actions == pytest.approx(acted, abs=1e-4)
    assert agent.controller()(seen[5]) != actions[5]


def test_a_run_with_a_harness_resumes_to_the_same_end(sde, tiny, tmp_path):
    env = sde(cost_rate=lambda x, a: a**2)
    settings = tiny | {"discount_rate": 1, "memory": 0.5, "action_rate_limit": 9, "cost_limit": 0.1}
    whole = hamflow.train("picard", env, **settings)
    hamflow.train("picard", env, out=tmp_path, callback=lambda *_: True, **settings)
    for again in (hamflow.resume(tmp_path, env), hamflow.load(tmp_path)):
        torch.testing.assert_close(
            again.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0
        )
    further = hamflow.train(again, env, **tiny)
    assert further.system.plan == whole.system.plan


@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
def test_the_export_carries_the_state_and_keeps_the_rate_limit(suffix, sde, tiny, tmp_path):
    settings = tiny | {"discount_rate": 1, "memory": 0.5, "action_rate_limit": 0.3}
    agent, file = hamflow.train("picard", sde(), **settings), tmp_path / f"policy{suffix}"
    hamflow.export(agent, file)
    if suffix == ".onnx":
        session = onnxruntime.InferenceSession(file)
    else:
        module = torch.export.load(file).module()

    def run(observation, state, dt):
        inputs = np.float32([[observation]]), state, np.float32([dt])
        if suffix == ".pt2":
            return [each.numpy() for each in module(*map(torch.from_numpy, inputs))]
        named = dict(zip(["observation", "state", "dt"], inputs, strict=True))
        return session.run(["action", "next_state"], named)

    random, controller = np.random.default_rng(0), agent.controller()
    state, speeds, before = np.zeros((1, agent.harness.state_size), np.float32), [], None
    for observation, dt in zip(random.normal(0, 3, 50), random.uniform(0.01, 0.1, 50), strict=True):
        action, state = run(observation, state, dt)
        assert action[0] == pytest.approx(controller([observation], dt), abs=1e-4)
        speeds += [] if before is None else [abs(action.item() - before) / dt]
        before = action.item()
    assert 0.299 < max(speeds) <= 0.3
    action, kept = run(np.nan, state, 0.05)
    assert np.isnan(action).all() and (kept == state).all()


def test_a_controller_needs_the_time_only_on_an_irregular_clock(sde, tiny):
    clocks = hamflow.clocks.Regular(0.07), hamflow.clocks.Uniform(0.02, 0.1)
    regular, irregular = (
        hamflow.train("picard", sde(clock=clock), discount_rate=1, memory=0.5, **tiny)
        for clock in clocks
    )
    told, untold = regular.controller(), regular.controller()
    assert [told([x], 0.07) for x in (1, 2)] == [untold([x]) for x in (1, 2)]
    first = (controller := irregular.controller())([1.0])
    with pytest.raises(SettingError, match="irregular clock"):
        controller([1.0])
    controller.reset()
    assert controller([1.0]) == first
    with pytest.raises(SettingError, match=r"agent.controller\(\)"):
        regular.act([1.0])


def test_an_agent_without_memory_has_a_controller_too(tiny):
    agent = hamflow.train("picard", "lq", **tiny)
    controller = agent.controller()
    assert [controller([x]) for x in (1, 2)] == [agent.act([x]) for x in (1, 2)]
    assert controller.value == agent.value([2])


def test_a_log_with_a_hidden_speed_is_imitated_only_with_memory(tmp_path):
    random, x, rows = np.random.default_rng(0), 0.0, ["t,x,a,r"]
    for t in range(3_000):
        x, before = 0.9 * x + random.normal(), x
        rows.append(f"{t},{x},{before - x + 0.1 * random.normal()},{-x * x}")
    (tmp_path / "log.csv").write_text("\n".join(rows))
    columns = {"time": "t", "observation": ["x"], "action": ["a"], "reward": "r"}
    log = hamflow.read_log(tmp_path / "log.csv", **columns, reward_is="rate")
    settings = {"discount_rate": 0.1, "reach": 0, "updates": 300, "compile": False}
    controller = hamflow.train("picard", log, memory=4, **settings).controller()
    actions = [controller([x])[0] for x in (0, 0, 0, 1.5, 0, 0)]
    assert actions[3:] == pytest.approx([-1.5, 1.5, 0], abs=0.4)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"memory": 1e-4}, "several decisions"),
        ({"action_rate_limit": [1, 2]}, "one for each"),
        ({"action_rate_limit": -1}, "action_rate_limit"),
        ({"cost_limit": 1}, "reported none"),
        ({"start_from": lambda seen: 0.0}, "without arguments"),
        ({"start_from": lambda: 3}, "returned 3"),
    ],
)
def test_a_harness_that_cannot_work_is_refused(settings, words, tiny):
    with pytest.raises(SettingError, match=words):
        hamflow.train("picard", "lq", **tiny, **settings)
