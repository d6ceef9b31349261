"""Force noise, the user's own force, and physics that diverges."""

import numpy as np
import pytest
import torch

import hamflow
from hamflow.clocks import Regular
from hamflow.errors import DivergenceError


@pytest.mark.parametrize("physics_step", [0.002, 0.0002])
def test_noise_is_a_diffusion_on_top_of_the_users_force(physics_step):
    # Aloft and without gravity, the cheetah's forward momentum is the impulse on its first joint.
    env = hamflow.make(
        "cheetah-run", clock=Regular(0.05), lanes=1, physics_step=physics_step, force_noise=0.5
    )
    model = env.simulator.lanes.batch.model
    model.opt.gravity[:] = 0
    env = env.spawn(100, 0)
    state, batch = env.reset().set("action", env.action_spec.zero()), env.simulator.lanes.batch
    batch.qpos, batch.qvel = model.qpos0, 0
    batch.qpos[:, 1] = 10
    env.simulator.applied_force[:, 0] = 2.0
    for _ in range(20):
        env.step(state.clone())
    momentum = model.body_mass.sum() * batch.sensor("torso_subtreelinvel").data[:, 0]
    assert momentum.mean() == pytest.approx(2.0, abs=0.15)
    assert momentum.std() == pytest.approx(0.5, rel=0.2)
    assert (env.simulator.applied_force[:, 0] == 2.0).all()


def test_looped_tasks_feel_the_users_force_after_a_reset_and_the_noise():
    def velocity(force, noise):
        env = hamflow.make("point_mass-easy", lanes=1, force_noise=noise)
        env.simulator.applied_force[:, 0] = force
        state = env.reset().set("action", env.action_spec.zero())
        return env.step(state)["next", "observation"][0, 2].item()

    assert velocity(0, 0) == 0
    assert velocity(0.1, 0) > 0
    assert velocity(0, 0.1) != 0
    assert velocity(0.1, 0.1) == pytest.approx(velocity(0.1, 0) + velocity(0, 0.1), rel=1e-4)


@pytest.mark.parametrize("name", ["walker-run", "hopper-hop"])
@pytest.mark.parametrize("holds_before", [0, 3])
@pytest.mark.parametrize("fault", ["force", "action"])
def test_divergence_names_the_lane_and_the_time(name, holds_before, fault, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = hamflow.make(name, clock=Regular(0.02), lanes=3)
    state = env.reset().set("action", env.action_spec.zero())
    for _ in range(holds_before):
        env.step(state.clone())
    if fault == "force":
        env.simulator.applied_force[1] = 1e14
    else:
        state["action"][1, 0] = torch.nan
    with pytest.raises(DivergenceError, match=rf"Lane 1 .* time {0.02 * holds_before:g} of"):
        env.step(state)
    assert "next" not in state
    assert not list(tmp_path.iterdir())

    env.simulator.applied_force[:] = 0
    assert env.rand_step(env.reset())["next", "observation"].isfinite().all()


@pytest.mark.parametrize("part", ["observation", "state_reward"])
def test_a_reading_that_is_not_finite_is_refused(part, monkeypatch):
    env = hamflow.make("cheetah-run", lanes=3)
    state, creature = env.reset(), env.simulator.lanes.creature
    spoilt = getattr(creature, part)()
    spoilt[2] = np.nan
    monkeypatch.setattr(creature, part, lambda: spoilt)
    with pytest.raises(DivergenceError, match=r"Lane 2 .* not finite"):
        env.rand_step(state)
