"""Learning from the logs of mediocre controllers, for docs/results.md.

    python recipes/benchmarks/logs.py [--table] [PATTERN ...]

Defaults were chosen on seeds 0 to 2.
"""

import time
from dataclasses import replace
from functools import partial

import torch
from common.ledger import Ledger, Row, markdown

import hamflow
from hamflow.envs.catalogue import task_named
from hamflow.envs.sde import SDESimulator
from hamflow.evaluation.accuracy import Judge

ROWS, EPISODE_ROWS = 200_000, 100
CONTROLLERS = {
    # A quarter of the best gain.
    "lq": lambda seen: -0.2 * seen,
    # It pushes towards upright and damps, but never swings up.
    "pendulum": lambda seen: -0.8 * seen[:, 1:2] - 0.1 * seen[:, 2:],
}
NOISES = {"noisy": 0.7, "calm": 0.3, "steady": 0.01}
"""The deviation of the noise on each logged action."""


def run(name: str, noise: float, starts: torch.Tensor, steps: int, seed: int) -> dict:
    """The controller's rows from each start, as columns `[starts, steps]`."""
    task, generator = task_named(name), torch.Generator().manual_seed(seed)
    problem = replace(task.problem, initial_state=lambda count, _: starts[:count])
    system = SDESimulator(problem, 0.06, 1e6)
    system.allocate(len(starts), generator)
    seen, rows = system.restart(torch.ones(len(starts), dtype=torch.bool)), []
    for _ in range(steps):
        action = CONTROLLERS[name](seen) + noise * torch.randn(len(seen), 1, generator=generator)
        action, elapsed = system.allowed(action), system.elapsed
        hold = system.hold(action, task.clock(len(seen), generator))
        row = {
            "time": elapsed,
            "action": action[:, 0],
            "earned": hold.reward,
            "held": hold.duration,
        }
        rows.append(row | {f"x{index}": column for index, column in enumerate(seen.T)})
        seen = hold.observation
    return {key: torch.stack([row[key] for row in rows], 1) for key in rows[0]}


def logged_returns(name: str, noise: float, starts: torch.Tensor, seed: int) -> torch.Tensor:
    """The controller's mean discounted return from each start, by simulation."""
    rows = run(name, noise, starts.repeat(64, 1), 140, 1_000 + seed)
    discount = torch.exp(-task_named(name).discount_rate * (rows["time"] + rows["held"] / 2))
    return (discount * rows["earned"]).sum(1).reshape(64, -1).mean(0)


def learn(algorithm: str, name: str, variety: str, seed: int, **settings) -> Row:
    torch.set_num_threads(1)
    task, noise, generator = task_named(name), NOISES[variety], torch.Generator().manual_seed(seed)
    starts = task.problem.initial_state(ROWS // EPISODE_ROWS, generator)
    columns = {
        k: v.flatten().numpy() for k, v in run(name, noise, starts, EPISODE_ROWS, seed).items()
    }
    log = hamflow.read_log(
        columns | {"run": torch.arange(ROWS).numpy() // EPISODE_ROWS},
        time="time",
        episode="run",
        observation=[key for key in columns if key.startswith("x")],
        action="action",
        reward="earned",
        reward_is="amount",
        quiet=True,
    )
    started = time.perf_counter()
    agent = hamflow.train(
        algorithm, log, discount_rate=task.discount_rate, seed=seed, progress=False, **settings
    )
    seconds, judge = time.perf_counter() - started, Judge(task, 0.0)

    states = judge.states[:256]
    exact = sum(logged_returns(name, noise, states, part) for part in range(16)) / 16
    error = agent.logged_value(judge.observe(states)) - exact

    low, high = exact.quantile(exact.new_tensor([0.01, 0.99]))

    # All three policies meet the same noise in the system.
    def controller(state: torch.Tensor) -> torch.Tensor:
        shake = noise * torch.randn(len(state), 1, generator=generator)
        return CONTROLLERS[name](judge.observe(state)) + shake

    best, before = judge.yardsticks[0], judge.discounted_return(controller)
    after = judge.discounted_return(lambda state: agent.act(judge.observe(state)))
    return {
        "value error": (error.square().mean().sqrt() / (high - low)).item(),
        "error of the mean value": (error.mean() / exact.mean()).abs().item(),
        "gap closed": (after - before) / (best - before),
        "seconds": seconds,
    }


JOBS = {
    f"{algorithm} {name} {variety} {seed}": partial(learn, algorithm, name, variety, seed)
    for algorithm, seeds in {
        "picard": (3, 4, 5),
        "ct_td3": (3,),
        "ct_sac": (3,),
        "ct_ddpg": (3,),
    }.items()
    for name in CONTROLLERS
    for variety in NOISES
    for seed in seeds
    if algorithm == "picard" or variety != "calm"
}

if __name__ == "__main__":
    ledger = Ledger("logs")
    ledger.run_chosen(JOBS, __doc__)
    print(markdown(ledger.rows(), "log", lambda c, x: f"{x:.0f}" if c == "seconds" else f"{x:.1%}"))
