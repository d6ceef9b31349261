import pytest
import torch
from tensordict.nn import TensorDictModule

import hamflow
from hamflow.envs.known import coefficients
from hamflow.errors import SettingError
from hamflow.evaluation.accuracy import Judge
from hamflow.objectives.generator import exact_rate
from hamflow.problems import TASKS
from hamflow.reference import solve


def test_the_published_values():
    merton, wealth = solve(TASKS["merton"]()), torch.tensor([[2.0]]).log()
    assert merton.value(wealth).item() == pytest.approx(-188.7 / 2, abs=0.02)
    assert merton.act(wealth)[0] == pytest.approx([0.64, 0.0728])
    quotes = solve(TASKS["market-making"](0.01, 0.001, 100))
    assert quotes.value(torch.zeros(1, 2)).item() == pytest.approx(68.2558, abs=1e-4)
    assert solve(TASKS["hjb-100"]()).value(torch.zeros(1, 101)) == pytest.approx(-4.59016, abs=1e-5)


@pytest.mark.parametrize("name", ["merton", "hjb-100"])
def test_a_closed_form_solves_the_equation_of_the_simulator(name):
    task, system, generator = TASKS[name](), hamflow.make(name).simulator, torch.Generator()
    solution, seen = solve(task), task.value_states(9, generator)[:8]
    state, action = (
        seen[:, : seen.shape[1] - system.terminates],
        system.actions.random(8, generator),
    )
    known = coefficients(system, state, seen[:, -1], action, None, generator)
    rate = exact_rate(solution.value, seen, known, task.discount_rate)
    assert rate == pytest.approx(solution.advantage_rate(seen, action), rel=1e-3, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "baseline"),
    # Over the starts, the mean of 1/wealth is 0.924 and that of the inventory's square 1.083.
    [("merton", -0.924 / 0.06**2), ("execution", -1.083 * (0.1 + 0.5 / 3)), ("hjb-100", -4.6002)],
)
def test_the_exact_policy_earns_its_value_and_the_baseline_its_own(name, baseline):
    judge = Judge(task := TASKS[name](), 0.0)
    starts = task.return_states(4_096, torch.Generator().manual_seed(2))
    value = judge.solution.value(torch.nn.functional.pad(starts, (0, bool(task.horizon)))).mean()
    assert judge.yardsticks[0] == pytest.approx(value.item(), rel=0.01)
    assert judge.yardsticks[1] == pytest.approx(baseline, rel=0.02)
    assert judge.yardsticks[0] > judge.yardsticks[1]


def test_the_market_maker_s_equation_agrees_with_its_simulator_and_its_optimum():
    solution = solve(TASKS["market-making"]())
    best = solution.value(torch.zeros(1, 2)).item()
    assert solution.policy_return(solution.act) == pytest.approx(best, abs=1e-3)
    env = hamflow.make("market-making", lanes=2_000, clock=hamflow.clocks.Regular(0.02))
    quote = TensorDictModule(lambda x: torch.full_like(x, 1.5), ["observation"], ["action"])
    steps = env.rollout(50, quote)
    returns = steps["next", "reward"].sum(1)
    exact = solution.policy_return(lambda states: torch.full((len(states), 2), 1.5))
    assert returns.mean().item() == pytest.approx(exact, abs=4 * returns.std().item() / 2_000**0.5)


def test_there_is_no_soft_solution():
    with pytest.raises(SettingError, match="only its hard"):
        solve(TASKS["merton"](), 0.5)
