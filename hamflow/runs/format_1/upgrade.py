"""From a config.json of format version 1 to one of today's."""

from typing import Any

from hamflow.algorithms import Settings
from hamflow.runs.format_1.algorithms import FirstCTDDPG, FirstDAU, FirstPicard, FirstQLearning

FIRST_FORMS: dict[str, type[Settings]] = {
    "picard": FirstPicard,
    "ct_ddpg": FirstCTDDPG,
    "dau": FirstDAU,
    "q_learning": FirstQLearning,
}
"""The settings of an agent whose config says "first_form"."""
SPENT = ("reward_scale", "whole_windows", "step_share", "exponential")
"""The settings that are now always on, or whose effect is in the stored scales and rates."""
OF_LAYERS = ("octaves", "shortcut")


def upgraded(config: dict[str, Any]) -> dict[str, Any]:
    """`config` with the settings that today's classes take."""
    is_picard = config["algorithm"] == "picard"
    is_first = is_picard or any(config["settings"].get(name) for name in OF_LAYERS)
    gone = SPENT if is_first else SPENT + OF_LAYERS
    settings, chosen = (
        {name: value for name, value in config[part].items() if name not in gone}
        for part in ("settings", "chosen")
    )
    scales = dict(config["system"]["scales"])
    if growth := scales.pop("growth", None):
        settings["growth"] = chosen["growth"] = growth
    system = config["system"] | {"scales": scales}
    return config | {
        "settings": settings,
        "chosen": chosen,
        "system": system,
        "first_form": is_first,
    }
