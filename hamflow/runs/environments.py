"""What a run folder records of its environment or log, and making that environment again."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hamflow import clocks
from hamflow.envs import TimedEnv, make
from hamflow.envs.opening import EnvLike, open_env
from hamflow.errors import RunFolderError
from hamflow.plumbing import files
from hamflow.runs.record import read_config
from hamflow.runs.run_folder import CONFIG

if TYPE_CHECKING:
    from hamflow.tables import Log

_CLOCKS = {kind.__name__: kind for kind in (clocks.Regular, clocks.Uniform, clocks.TwoTailed)}


def load_env(folder: str | Path, env: EnvLike | None = None) -> TimedEnv:
    """The environment that a run was trained on, or else `env`, read as that one was."""
    config = read_config(folder)
    with files.blaming(Path(folder) / CONFIG):
        saved = config["environment"]
        options = dict(saved["options"])
        if (
            env in (None, saved["name"])
            and saved["name"] is not None
            and saved["clock"] is not None
        ):
            clock = _CLOCKS[saved["clock"].pop("kind")](**saved["clock"])
            made = make(saved["name"], clock=clock, **options)
            if made.origin.facts != saved.get("facts", {}):
                raise RunFolderError(
                    f"{options.get('prices')} has changed since {folder} was trained on it. Restore"
                    " it, or name it again: with --prices, or in hamflow.make."
                )
            return made
    if env is None and "log" in options:
        raise RunFolderError(
            f"{folder} was trained on a log, so it has no environment. Pass one: --env, or env= in"
            " Python."
        )
    if env is None:
        raise RunFolderError(
            f"{folder} was trained on your own environment or clock, and stores no code. Pass it"
            " again: --env module:function or its Gymnasium id, or env= in Python."
        )
    return open_env(env, reading_options(saved))


def changed_trading(folder: str | Path, changes: dict[str, Any]) -> TimedEnv:
    """The `trading` task of a run, with other options."""
    saved = read_config(folder)["environment"]
    options = saved["options"] if saved["name"] == "trading" else {}
    if "prices" in changes:
        options = {name: x for name, x in options.items() if name not in ("signal", "market_seed")}
    return make("trading", **options | changes)


def reading_options(environment: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `from_gymnasium` in what `describe` wrote, if it was made by that."""
    options = environment["options"]
    return options if "reward_is" in options and "log" not in options else {}


def describe(env: TimedEnv) -> dict[str, Any]:
    """What `load_env` needs."""
    kind = type(env.clock)
    known = kind in _CLOCKS.values() and not env.simulator.keeps_time
    clock = {"kind": kind.__name__, **vars(env.clock)} if known else None
    facts = {"facts": env.origin.facts} if env.origin.facts else {}
    return {"name": env.origin.name, "options": env.origin.options, "clock": clock} | facts


def describe_log(log: "Log") -> dict[str, Any]:
    """How a log was read."""
    given = {name: value for name, value in log.options.items() if value is not None}
    # JSON has no infinity.
    given |= {"longest_gap": min(log.longest_gap, sys.float_info.max), "log": log.options["log"]}
    return {"name": None, "options": given, "clock": None, "checksum": log.checksum}


def essence(environment: dict[str, Any]) -> dict[str, Any]:
    """The part of a description that must stay the same when a run is resumed."""
    if "checksum" in environment:
        return {"checksum": environment["checksum"]}
    # A user's episodes restart anyway, so they may be run elsewhere and cut differently.
    options = reading_options(environment)
    kept = ("reward_is", "dt", "horizon")
    return {name: options.get(name) for name in kept} if options else environment
