"""The commands that judge by a log alone. Their docstrings are their help."""

import json
import math
from pathlib import Path
from typing import Any

import hamflow
from hamflow.cli.baselines import controller_named
from hamflow.cli.commands import own_code
from hamflow.errors import SettingError

OF_ONE_LOG = ("action_low", "action_high", "longest_gap", "outliers")
"""The options that a newer log does not take over, because they may follow from the rows."""


def estimate(policy: str, as_json: bool = False, **flags: Any) -> None:
    """Estimate a policy's discounted return from a log, with a 95 percent interval."""
    from hamflow.tables.log_reader import read_with

    code = own_code(flags)
    if ":" in policy and not Path(policy).is_dir():
        chosen = controller_named(policy)
    else:
        chosen = hamflow.load(policy, **code)
        own = chosen.environment["options"]
        # Cut at other gaps, the agent's own log would not be known again.
        names = ("log", "longest_gap", "outliers") if "log" in own else ()
        kept = {name: own[name] for name in names if name in own}
        flags = usual_log_options(chosen) | kept | flags
    if (file := flags.pop("log", None)) is None:
        raise SettingError("An estimate needs a log. Pass its file as --log.")
    log = read_with(file, flags)
    found = hamflow.evaluate(
        chosen, log, seed=flags.get("seed", 0), discount_rate=flags.get("discount_rate")
    )
    # JSON has neither NaN nor infinity.
    plain = {
        name: None if isinstance(x, float) and not math.isfinite(x) else x
        for name, x in vars(found).items()
    }
    print(json.dumps(plain) if as_json else found)


def fit_sde(log: list[str], **flags: Any) -> int:
    """Fit a simulator to a log, and report where it can be trusted."""
    from hamflow.tables.log_reader import read_with

    read = read_with(log, flags)
    return int(not hamflow.fit_sde(read, **flags).report.ok)


def usual_log_options(agent: "hamflow.Agent") -> dict[str, Any]:
    """How to read a newer log than the one that `agent` was trained on, if it was on one."""
    before = agent.environment["options"]
    return {k: x for k, x in before.items() if "log" in before and k not in OF_ONE_LOG}
