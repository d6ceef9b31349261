"""The controller that `hamflow eval` sets beside an agent."""

from typing import Any

import hamflow


def baseline_of(agent: "hamflow.Agent", name: str | None, *, or_rival: bool) -> tuple[Any, str]:
    """The controller that `name` makes, or else the verdict's rival or None, and its label."""
    from hamflow.agents.guides import new_controller

    if name is None and or_rival and agent.start_from:
        return new_controller(agent.start_from), "your controller"
    if name is None:
        held = agent.verdict.constant_action if or_rival and agent.verdict else None
        return None if held is None else lambda observation: held, "best constant action"
    return controller_named(name), name.rpartition(":")[2]


def controller_named(name: str) -> Any:
    """What the function or class at `module:function` makes."""
    from hamflow.agents.guides import new_controller
    from hamflow.envs.opening import named_object

    return new_controller(named_object(name), f"The baseline {name}", also=(hamflow.Agent,))
