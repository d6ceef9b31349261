"""Noise, the user's own force, and physics that diverges."""

import math

import mujoco
import numpy as np
import pytest
import torch

import hamflow
from hamflow.envs.gym_tasks import GYM_TASKS
from hamflow.errors import DivergenceError


def still(env):
    return env.reset().set("action", env.action_spec.zero())


@pytest.mark.parametrize("physics_step", [0.002, 0.0002])
@pytest.mark.parametrize("kind", ["diffusion", "paper"])
def test_only_the_papers_noise_fades_with_the_step_and_the_users_force_survives(physics_step, kind):
    # Aloft, the cheetah's forward momentum is the impulse on its first joint.
    options = {"physics_step": physics_step, "noise": 2.0, "noise_kind": kind}
    env = hamflow.make("HalfCheetah-v5", step=0.02, lanes=300, **options)
    state, batch, model = still(env), env.simulator.batch, env.simulator.model
    batch.qpos, batch.qvel = model.qpos0, 0
    batch.qpos[:, 1] = 10
    env.simulator.applied_force[:, 0] = 5.0
    for _ in range(2):
        env.step(state.clone())

    data, momentum = mujoco.MjData(model), np.zeros(env.lanes)
    for lane in range(env.lanes):
        data.qpos, data.qvel = batch.qpos[lane], batch.qvel[lane]
        mujoco.mj_forward(model, data)
        mujoco.mj_subtreeVel(model, data)
        momentum[lane] = model.body_mass.sum() * data.subtree_linvel[1, 0]
    step = 0.01 if kind == "diffusion" else physics_step
    assert momentum.std() == pytest.approx(2.0 * math.sqrt(step * 0.04), rel=0.12)
    assert momentum.mean() == pytest.approx(5.0 * 0.04, abs=0.01)


@pytest.mark.parametrize("name", GYM_TASKS)
def test_the_two_kinds_agree_at_the_usual_physics_step(name):
    def run(**options):
        env = hamflow.make(name, lanes=2, **options)
        return env.step(still(env))["next", "observation"]

    assert torch.equal(run(noise=1.0), run(noise=1.0, noise_kind="paper"))
    assert not torch.equal(run(noise=1.0), run())


@pytest.mark.parametrize("step", [0.02, 0.002, 0.0002])
def test_the_pendulums_velocity_diffuses_alike_at_every_step(step):
    env = hamflow.make("Pendulum-v1", step=step, noise=0.5, lanes=2_000)
    state = still(env)
    env.simulator.angle[:], env.simulator.velocity[:] = math.pi, 0
    for _ in range(round(0.02 / step)):
        env.step(state.clone())
    assert env.simulator.velocity.std() == pytest.approx(0.5 * math.sqrt(0.02), rel=0.05)


@pytest.mark.parametrize("holds_before", [0, 3])
@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("Pendulum-v1", "action"),
        ("Hopper-v5", "action"),
        ("Hopper-v5", "force"),
        ("HalfCheetah-v5", "force"),
    ],
)
def test_divergence_names_the_lane_and_the_time_and_leaves_no_litter(
    name, fault, holds_before, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    handler = mujoco.get_mju_user_warning()
    # As in a process that has not imported dm_control, which installs a handler of its own.
    mujoco.set_mju_user_warning(None)
    try:
        env = hamflow.make(name, step=0.002, lanes=3)
        state = still(env)
        for _ in range(holds_before):
            env.step(state.clone())
        if fault == "force":
            env.simulator.applied_force[1] = 1e14
        else:
            state["action"][1, 0] = torch.nan
        with pytest.raises(DivergenceError, match=rf"Lane 1 .* time {0.002 * holds_before:g} of"):
            env.step(state)
        assert mujoco.get_mju_user_warning() is None
    finally:
        mujoco.set_mju_user_warning(handler)
    assert "next" not in state
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")

    if fault == "force":
        env.simulator.applied_force[:] = 0
    assert env.rand_step(env.reset())["next", "observation"].isfinite().all()
