"""The commands and their flags. An algorithm's settings are parsed later, from its dataclass."""

import argparse
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import hamflow
from hamflow.cli import commands, estimates, training
from hamflow.cli.settings import value_of
from hamflow.errors import require_known
from hamflow.registration import EQUATIONS

ALGORITHMS = "picard, ct_sac, ct_td3, ct_ddpg, dau, q_learning, sac, td3, ddpg, or module:Class"
EXAMPLES = """examples:
  hamflow compare
  hamflow check-env plant:Plant --reward-is rate
  hamflow train picard --env plant:Plant --reward-is rate --discount-rate 0.02 --out runs/plant
  hamflow export runs/plant policy.onnx"""
START_FROM = "your function that returns a new controller, which the agent corrects"
SWEEPING = """These options, and the settings of hamflow train, take one value or several to try, as
in: hamflow sweep ct_sac sac --env pendulum --learning-rate 1e-3 3e-3 --out runs/rates"""


def parse(arguments: list[str]) -> Callable[[], int | None]:
    """The chosen command, with its arguments."""
    parser = argparse.ArgumentParser(
        prog="hamflow",
        description=hamflow.__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        added = subparsers.add_parser(
            name, help=run.__doc__, description=run.__doc__, allow_abbrev=False, **options
        )
        added.set_defaults(run=run)
        return added.add_argument

    def of_a_run(name: str, run: Callable[..., Any], *, env: bool = True) -> Callable[..., Any]:
        flag = command(name, run)
        flag("folder", metavar="DIR", help="a run folder")
        if env:
            flag("--env", help="a task or module:function; by default the task trained on")
        _code_flags(flag)
        return flag

    flag = command("compare", commands.compare)
    flag("--env", default="pendulum", help=", ".join(EQUATIONS))
    flag("--states", type=int, help="the number of states of lq")
    flag("--seed", type=int, default=0)
    flag("--decisions", type=int, default=0, help="the budget of each flow")
    flag("--out", help="a new folder; by default one under runs/")

    flag = command("check-env", commands.check_env)
    flag("env", metavar="module:function", help="makes the environment; a class will do")
    _reading_flags(flag)

    flag = command("check-log", commands.check_log, argument_default=argparse.SUPPRESS)
    flag("log", nargs="+", metavar="FILE", help="CSV, Parquet, Excel or zip; several are joined")
    flag("--dt", type=float, help="in place of --time, the duration of every row")
    flag("--reward-is", choices=["rate", "amount"], help="per unit of time, or until the next row")
    _log_flags(flag)

    flag = command("train", training.train, add_help=False, argument_default=argparse.SUPPRESS)
    flag("start", nargs="?", default=None, metavar="ALGORITHM", help=f"{ALGORITHMS}; or a run")
    flag("-h", "--help", action="store_true", help="show this, and the algorithm's settings")
    flag("--out", metavar="DIR", help="a new folder; by default one under runs/")
    _code_flags(flag)
    _place_flags(flag)
    _training_flags(flag)

    flag = of_a_run("resume", training.resume)
    flag("--logger", help="tensorboard or wandb")
    _place_flags(flag)

    flag = command("sweep", training.sweep, epilog=SWEEPING, argument_default=argparse.SUPPRESS)
    flag("algorithms", nargs="+", metavar="ALGORITHM", help=ALGORITHMS)
    flag("--out", required=True, metavar="DIR", help="the folder of the sweep")
    flag("--seeds", "--seed", type=int, nargs="+", metavar="N", help="by default 0 1 2 3 4")
    flag("--workers", type=int, help="runs at a time; by default one for each core")
    flag("--ray", nargs="?", const="local", metavar="ADDRESS", help="a Ray cluster, or a local one")
    flag("--networks", metavar="module:function", help="a function of (inputs, outputs)")
    flag("--start-from", metavar="module:function", help=START_FROM)
    flag("--device", nargs="+", help="cpu, or a GPU such as cuda")
    _training_flags(partial(_with_several_values, flag))

    flag = of_a_run("eval", commands.evaluate)
    flag("--episodes", type=int, default=20)
    flag("--seed", type=int, default=0)
    flag("--clock", choices=["trained", "regular"], default="trained")
    flag("--discount-rate", type=float, help="of discounted_return; by default the agent's")
    flag("--json", action="store_true", dest="as_json", help="print JSON")
    flag("--residual", action="store_true", help="on an SDE, also the HJB residual of V")
    flag("--baseline", metavar="module:function", help="returns a controller to compare with")
    flag("--plot", metavar="FILE", help="draw an episode, beside --baseline or the best constant")
    flag("--episode", type=int, default=0, metavar="N", help="the one to draw, from 0")
    flag("--columns", nargs="+", metavar="NAME", help="the observations and actions to draw")
    flag("--overwrite", action="store_true", help="replace FILE if it exists")

    flag = command("estimate", estimates.estimate, argument_default=argparse.SUPPRESS)
    flag("policy", metavar="DIR|module:function", help="a run, or what returns a controller")
    flag("--log", nargs="+", metavar="FILE", help="by default a run's own, with its options")
    flag("--json", action="store_true", dest="as_json", help="print JSON")
    _code_flags(flag)
    _fitting_flags(flag)

    flag = command("fit-sde", estimates.fit_sde, argument_default=argparse.SUPPRESS)
    flag("log", nargs="+", metavar="FILE", help="as for check-log")
    flag("--episode-duration", type=float, metavar="T", help="by default the log's longest")
    _fitting_flags(flag)

    flag = of_a_run("backtest", commands.backtest, env=False)
    flag("--prices", metavar="FILE", help="other prices, with the same columns")
    flag("--outliers", choices=["refuse", "keep"], help="moves that look like a split")
    flag("--cost", type=float, metavar="X", help="another cost")
    flag("--train-share", type=float, metavar="X", help="the share of bars before the test period")
    flag("--period", choices=["test", "train"], default="test")
    flag("--seed", type=int, default=0, help="of the holds")
    flag("--plot", metavar="FILE", help="a new image of equity and positions")

    flag = of_a_run("export", commands.export, env=False)
    flag("file", metavar="FILE", help="an .onnx, or a .pt2 for torch.export")
    flag("--overwrite", action="store_true", help="replace FILE if it exists")

    flag = of_a_run("video", commands.video)
    flag("file", nargs="?", metavar="FILE", help="an .mp4 or a .gif; by default DIR/video.mp4")
    flag("--seed", type=int, default=0)
    flag("--clock", choices=["trained", "regular"], default="trained")
    flag("--camera", help="one of the task's cameras; by default the tracking one")
    flag("--overwrite", action="store_true", help="replace FILE if it exists")

    flag = command("plot", commands.plot)
    flag("folders", nargs="+", metavar="DIR", help="run folders; seeds of one setting are pooled")
    flag("--column", help="of progress.csv; by default integrated_return, or mean_value for logs")
    flag("--out", default="curves.png")

    if arguments and not arguments[0].startswith("-"):
        require_known("command", arguments[0], subparsers.choices)
    known, rest = parser.parse_known_args(arguments or ["--help"])
    flags, chosen = vars(known), subparsers.choices[arguments[0]]
    run, names = flags.pop("run"), re.findall(r"--[\w-]+", chosen.format_usage())
    if run is training.train:
        flags["usage"] = chosen.format_help()
    if run in (training.train, training.sweep):
        flags |= {"words": rest, "others": names}
    elif rest:
        require_known(f"flag of {arguments[0]}", rest[0].partition("=")[0], names)
    return partial(run, **flags)


def _with_several_values(flag: Callable[..., Any], name: str, **options: Any) -> None:
    if options.pop("action", None):
        flag(f"--no-{name[2:]}", dest=name[2:].replace("-", "_"), action="store_false")
        options |= {"nargs": "?", "const": True, "type": value_of}
    elif "nargs" not in options:
        options |= {"nargs": "+"} | ({"type": value_of} if "type" in options else {})
    flag(*dict.fromkeys([name, f"--{name[2:].replace('-', '_')}"]), **options)


def _training_flags(flag: Callable[..., Any]) -> None:
    flag("--env", help="a task such as pendulum or cheetah-run, or module:function")
    flag("--log", nargs="+", metavar="FILE", help="in place of --env, a log's files")
    flag("--discount-rate", type=float, help="per unit of time")
    flag("--preset", help="robot or paper")
    flag("--config", metavar="FILE", help="a TOML file of settings; flags win")
    flag("--logger", help="tensorboard or wandb")
    _reading_flags(flag)
    flag("--processes", type=int, help="other processes that step your environment")
    flag("--states", type=int, help="of lq")
    flag("--horizon", type=float, help="when lq or your environment ends")
    for option, kind in {"--step": float, "--noise": float, "--noise-kind": str}.items():
        flag(option, type=kind, help="of a built-in Gymnasium task")
    _log_flags(flag)
    flag("--prices", metavar="FILE", help="of trading; by default a synthetic market")
    flag("--assets", nargs="+", metavar="COLUMN", help="of --prices; by default the close")
    for option in ("--cost", "--limit", "--most-trade", "--train-share", "--signal"):
        flag(option, type=float, metavar="X", help="of trading")
    flag("--market-seed", type=int, metavar="N", help="of trading")


def _code_flags(flag: Callable[..., Any]) -> None:
    flag("--networks", metavar="module:function", help="your function of (inputs, outputs)")
    flag("--algorithm", metavar="module:Class", help="your class, if the run was trained with one")
    flag("--start-from", metavar="module:function", help=START_FROM)


def _place_flags(flag: Callable[..., Any]) -> None:
    flag("--device", help="cpu, or a GPU such as cuda")
    flag("--ray", metavar="ADDRESS", help="the cluster for --collectors; by default a local Ray")


def _reading_flags(flag: Callable[..., Any]) -> None:
    flag("--reward-is", choices=["rate", "amount"], help="per unit of time, or what a step earned")
    flag("--dt", type=float, help='the duration of steps without info["dt"], or of rows')
    flag("--episode-duration", type=float, metavar="T", help="cut episodes at this time")


def _fitting_flags(flag: Callable[..., Any]) -> None:
    flag("--discount-rate", type=float, help="per unit of time")
    flag("--seed", type=int)
    flag("--reward-is", choices=["rate", "amount"], help="per unit of time, or until the next row")
    _log_flags(flag)


def _log_flags(flag: Callable[..., Any]) -> None:
    several: dict[str, Any] = {"nargs": "+", "metavar": "COLUMN"}
    flag("--time", **several, help="of a log or of prices: dates or numbers")
    flag("--observation", **several, help="of a log: what the agent sees")
    flag("--action", **several, help="of a log: what was done")
    flag("--reward", metavar="COLUMN", help="of a log: what was earned; or --reward='-level**2'")
    flag("--episode", metavar="COLUMN", help="of a log: names the run or the machine")
    flag("--terminated", metavar="COLUMN", help="of a log: 1 where the process ended for good")
    flag("--terminated-by", choices=["state", "action"], help="what that row's flag is about")
    flag("--truncated", metavar="COLUMN", help="of a log: 1 in the last row before a cut")
    flag("--next-observation", **several, help="of a log: what was seen after the action")
    flag("--tag", metavar="COLUMN", help="of a log in long form: names what was read")
    flag("--value", metavar="COLUMN", help="of a log in long form: the readings")
    flag("--outliers", choices=["refuse", "drop", "keep"], help="of a log or of prices")
    flag("--longest-gap", type=float, metavar="T", help="a longer wait ends an episode")
    for side in ("--action-low", "--action-high"):
        flag(side, type=float, nargs="+", metavar="X", help="by default as far as the log goes")
    flag("--action-count", type=int, metavar="N", help="in place of those, for discrete actions")
    flag("--time-unit", metavar="UNIT", help="turns numbers into seconds: ns, us, ms, s, min, h, d")
    flag("--day-first", action=argparse.BooleanOptionalAction, help="01/02/2024 is in February")
    flag("--date-format", metavar="CODES", help="strptime's, for unusual dates")
    flag("--timezone", metavar="ZONE", help="of dates without one, such as Europe/Paris")
    flag("--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma")
    flag("--encoding", metavar="NAME", help="unless UTF-8, UTF-16 or Windows-1252")
