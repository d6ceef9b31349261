"""Trains on a device and on the processor, and prints what differs. test_devices.py runs it."""

import json
import tempfile
import traceback
from functools import partial
from pathlib import Path

import numpy as np
import other_device
import torch

import hamflow
from hamflow.algorithms import pathwise, picard
from hamflow.evaluation import gradient_noise
from hamflow.training import devices, update
from hamflow.training.sources.lanes import Lanes

TINY = {"decisions": 256, "lanes": 8, "updates": 4, "batch_size": 32, "width": 16}
TINY |= {"evaluations": 2, "evaluation_episodes": 1, "precision": "float32"}
BRIEF = {"episode_duration": 0.5}
PULL = torch.tensor([[-0.5]])


def equations(pull, **more):
    return hamflow.from_sde(
        drift=lambda x, a: pull(x) + a,
        diffusion=lambda x, a: torch.ones_like(x),
        reward_rate=lambda x, a: -x[:, 0].square(),
        initial_state=lambda count, generator: torch.randn(count, 1, generator=generator),
        action_low=[-1.0],
        action_high=[1.0],
        episode_duration=0.5,
        clock=hamflow.clocks.Regular(0.1),
        **more,
    )


def log(folder):
    rows = np.c_[np.arange(300), np.random.default_rng(0).normal(size=(300, 3))]
    np.savetxt(file := folder / "log.csv", rows, delimiter=",", header="t,x,a,r", comments="")
    columns = {"time": "t", "observation": ["x"], "action": ["a"], "reward": "r"}
    fixed = {"decisions": 0, "lanes": 0, "discount_rate": 0.5}
    return {"log": file, "reward_is": "rate"} | columns | fixed


def cases(folder):
    """Every loss has a hard and a soft one."""
    yield "soft martingale", "q_learning", {"env": "lq", "states": 2} | BRIEF
    yield (
        "soft grid",
        "picard",
        {"env": "pendulum", "temperature": 0.5, "lanes": 256, "decisions": 8_192} | BRIEF,
    )
    yield "actor", "picard", {"env": "lq", "states": 6, "generator": True, "depth": 1} | BRIEF
    yield "horizon", "ct_ddpg", {"env": "lq", "horizon": 0.2, "gradient_noise": True}
    jump = hamflow.Jump(lambda x, a: 1 + 0 * x, lambda x, a, generator: a)
    yield "jumps", "ddpg", {"env": equations(torch.neg, jumps=jump), "discount_rate": 1.0}
    yield "robot", "ct_sac", {"env": "Hopper-v5", "warmup": 64, "episode_duration": 0.1}
    limits = {"memory": 0.3, "cost_limit": 0.1, "action_rate_limit": 3.0, "learned_drift": True}
    costly = {"env": equations(torch.neg, cost_rate=lambda x, a: a**2), "discount_rate": 1.0}
    yield "harness", "picard", costly | limits
    own = {"env": equations(lambda x: x @ PULL), "discount_rate": 1.0}
    yield "constant", "ct_td3", own | {"window": "auto"}
    yield "log", "dau", log(folder)


def compare(algorithm, settings, folder):
    """The run on the device is stopped halfway, and resumed."""
    found = {"waits": 0}

    def compiled(*arguments):
        step, mode = original(*arguments)
        assert mode == arguments[2]

        def watched(*columns):
            before, result = len(other_device.waits), step(*columns)
            found["waits"] += len(other_device.waits) - before
            return result

        return watched, mode

    def probe(agent):
        found["networks"] = agent.device.type
        if agent.harness:
            return {"action": agent.controller()([0.0])[0]}
        return {"value": agent.value(np.zeros(agent.system.observation_size))}

    def stop(agent, row):
        return True

    def close(lanes):
        found["simulator"] = lanes.lanes.simulator.device.type
        lanes.collector.shutdown()

    expected = hamflow.train(algorithm, compile=False, **TINY | settings)
    update.fastest, Lanes.close = compiled, close
    hamflow.train(
        algorithm,
        device=other_device.NAME,
        out=folder,
        callback=stop,
        probe=probe,
        **TINY | settings,
    )
    trained = hamflow.resume(folder, settings.get("env"), probe=probe)
    pairs = zip(*(agent.model.parameters() for agent in (trained, expected)), strict=True)
    return found | {"difference": max((a - b).abs().max().item() for a, b in pairs)}


if __name__ == "__main__":
    torch.set_num_threads(1)
    devices.KINDS += (other_device.NAME,)
    gradient_noise.gradient_moments = partial(gradient_noise.gradient_moments, batches=2)
    picard.UPDATES_PER_PATH_STEP = picard.LEAST_PATH_STEPS = 2
    pathwise.LOOKAHEADS = pathwise.JUDGED_LOOKAHEADS = 0.2
    original, results = update.fastest, {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, algorithm, settings in cases(Path(scratch)):
            try:
                results[name] = compare(algorithm, settings, Path(scratch, name))
            except Exception:
                results[name] = {"error": traceback.format_exc()}
    print(json.dumps(results))
