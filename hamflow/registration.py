"""The built-in tasks under Gymnasium ids, such as `hamflow/pendulum-v0`."""

import gymnasium

EQUATIONS = ("lq", "pendulum", "double-well", "merton", "execution", "market-making", "hjb-100")
TASKS = (*EQUATIONS, "trading", "cheetah-run", "walker-run", "quadruped-run", "humanoid-walk")
VERSIONED_TASKS = ("Pendulum-v1", "HalfCheetah-v5", "Hopper-v5", "Walker2d-v5")


def register() -> None:
    """Name each task to Gymnasium. Nothing else is imported until one is made."""
    ids = {f"{name}-v0": name for name in TASKS} | {name: name for name in VERSIONED_TASKS}
    for suffix, name in ids.items():
        entry_point = "hamflow.envs.gymnasium_view:GymnasiumView"
        gymnasium.register(f"hamflow/{suffix}", entry_point, kwargs={"name": name})
