"""Rewrite the tables of docs/results.md from the files in results/.

    python recipes/benchmarks/results_page.py

Each table follows a comment with its name. A cell is the mean of its runs, with their range.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import fmean, median

import numpy as np
import suite
from common.ledger import Ledger, Row

PAGE = Path(__file__).parents[2] / "docs" / "results.md"
Cells = Iterable[tuple[str, str, float, str]]
"""The row, the column, one run's figure, and its format."""


def table(title: str, cells: Cells) -> str:
    figures, styles = defaultdict(list), {}
    for row, column, figure, style in cells:
        figures[row, column].append(figure)
        styles[row, column] = style
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*figures, strict=True))

    def cell(place: tuple[str, str]) -> str:
        if not (found := figures[place]):
            return ""
        mean, low, high = (format(each(found), styles[place]) for each in (fmean, min, max))
        return (mean if low == high else f"{mean} ({low} to {high})").replace("-", "−")

    lines = [[title, *columns], ["---"] * (1 + len(columns))]
    lines += [[row, *(cell((row, column)) for column in columns)] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def matching(ledger: str, pattern: str) -> list[tuple[re.Match, Row]]:
    found = (
        (re.fullmatch(pattern, job), row) for job, row in sorted(Ledger(ledger).rows().items())
    )
    return [(match, row) for match, row in found if match]


def listed(title: str, ledger: str, pattern: str, columns: dict[str, str], counted=True) -> str:
    """A row for each text that the first group of `pattern` matches."""
    runs = matching(ledger, pattern)
    cells = [(m[1], key, row[key], style) for m, row in runs for key, style in columns.items()]
    names = [match[1] for match, _ in runs]
    return table(title, cells + [(n, "runs", names.count(n), ".0f") for n in set(names) if counted])


def crossed(title: str, ledger: str, pattern: str, key: str, style: str) -> str:
    """One figure, by the groups `row` and `column` of `pattern`."""
    runs = matching(ledger, pattern)
    return table(title, ((m["row"], m["column"], row[key], style) for m, row in runs))


def of_suite(is_plant: bool) -> Cells:
    rows = Ledger("suite").rows()
    for task in suite.TASKS.values():
        if ("MPC" in task.marks) == is_plant:
            style = ",.0f" if abs(task.marks[task.to_beat]) > 999 else ".3g"
            marks = task.marks if is_plant else {"mark": task.marks[task.to_beat]}
            yield from ((task.name, name, mark, style) for name, mark in marks.items())
            for kind in ("constant", "ppo", "picard"):
                found = suite.runs(rows, task, kind)
                yield from ((task.name, kind, row["score"], style) for row in found)
            yield task.name, "most seconds", max(row["seconds"] for row in found), ".0f"
            yield task.name, "runs", len(found), ".0f"


def suite_summary() -> str:
    return " ".join(suite.table(Ledger("suite").rows()).split("\n\n")[1].splitlines())


def gaps_closed() -> Cells:
    rows = Ledger("own-systems").rows()
    for match, row in matching("own-systems", r"(\S+) \d+"):
        ends = rows[f"{match[1]} yardsticks"]
        yield from ((match[1], name, figure, ".4g") for name, figure in ends.items())
        gap = (row["return"] - ends["constant"]) / (ends["best"] - ends["constant"])
        yield match[1], "gap closed", gap, ".1%"
        yield match[1], "seconds", row["seconds"], ".0f"


def of_real_plants(pattern: str) -> str:
    runs = matching("real-plants", rf"({pattern}) \d+")
    styles = {"ok": ".0%", "seconds": ".0f", "steps": ",.0f"}
    cells = [(m[1], key, x, styles.get(key, ".3g")) for m, row in runs for key, x in row.items()]
    names = [match[1] for match, _ in runs]
    return table("job", cells + [(name, "runs", names.count(name), ".0f") for name in set(names)])


def rates() -> Cells:
    for match, row in matching("peers", r"rate (\d)(.*)"):
        machine = f"{match[1]} core(s){match[2]}"
        for name, own in row.items():
            ratio = median(np.divide(own["rates"], row["SBX"]["rates"]))
            yield name, f"{machine}: decisions a second", median(own["rates"]), ".0f"
            yield name, f"{machine}: over SBX", ratio, ".2f"


def phases(size: str) -> Cells:
    for match, row in matching("costs", rf"{size} (\S+)"):
        for phase in ("compiling, s", "collecting, µs", "sampling, µs", "updating, µs", "peak MB"):
            yield match[1], phase, row["API"][phase], ",.1f" if "collect" in phase else ",.0f"


def collectors() -> Cells:
    for match, row in matching("scaling", r"collectors (\S+)"):
        for workers, own in row.items():
            yield from ((f"{match[1]}, {workers}", name, x, ".1f") for name, x in own.items())


def intervals() -> Cells:
    groups = defaultdict(list)
    for match, row in matching("logs", r"estimate \S+ (\d+) (\S+) \d+"):
        groups[f"{int(match[1]):,} rows, {match[2]}"].append(row)
    for name, rows in sorted(groups.items()):
        given = [row for row in rows if "low" in row]
        yield name, "count", len(rows), ".0f"
        yield name, "refused", len(rows) - len(given), ".0f"
        yield (
            name,
            "truth outside",
            sum(not x["low"] <= x["true"] <= x["high"] for x in given),
            ".0f",
        )
        if widths := [(x["high"] - x["low"]) / 2 / abs(x["true"]) for x in given]:
            yield name, "median half-width", median(widths), ".1%"
        yield name, "most seconds", max(row["seconds"] for row in rows), ".0f"


def from_logs() -> Cells:
    for match, row in matching("logs", r"learn (.*) \d+"):
        returned = row["learned" if row["is_improved"] else "imitation"]
        for name, figure in (row | {"returned": returned}).items():
            if name in ("controller", "imitation", "learned", "returned", "best", "random"):
                yield match[1], name, figure, ".4g"
        yield match[1], "ok", row["ok"], ".0%"
        yield match[1], "seconds", row["seconds"], ".0f"


ERRORS = {"value_error": ".2%", "return_gap": ".2%"}
FLOWS = {f"{flow} {name}": ".2%" for flow in ("hard", "soft") for name in ERRORS}
FLOWS |= {"soft total_variation": ".3f"}
TIMED, SCORE = ERRORS | {"seconds": ".0f"}, {"reward_sum": ",.0f", "seconds": ",.0f"}
ROBOT = SCORE | {"integrated_return": ".2f", "seconds to pass": ".0f", "peak MB": ",.0f"}
UPRIGHT, FALLING = "(?:Pendulum-v1|HalfCheetah-v5)", "(?:Hopper-v5|Walker2d-v5)"
STUDY = partial(crossed, "method", "small-steps", key="return", style=".1f")
TABLES: dict[str, Callable[[], str]] = {
    "plants": lambda: table("plant", of_suite(True)),
    "tasks": lambda: table("task", of_suite(False)),
    "suite": suite_summary,
    "examples": lambda: table("system", gaps_closed()),
    "hidden state": partial(of_real_plants, "oscillator|pendulum .*|memory .*"),
    "budgets": partial(of_real_plants, "budget .*"),
    "guarded motor": partial(of_real_plants, "motor"),
    "rig": partial(of_real_plants, "rig .*"),
    "main": partial(listed, "task", "accuracy/main", r"(.*), seed \d+", FLOWS),
    "flows": partial(listed, "task", "accuracy/tasks", "(.*)", FLOWS),
    "oscillator": partial(listed, "task", "accuracy/oscillator", r"(.*), seed \d+", ERRORS),
    "finance": partial(listed, "task", "accuracy/finance", r"(.*), seed \d+", TIMED),
    "single critic": partial(listed, "run", "accuracy/single-critic", r"(.*), seed \d+", TIMED),
    "martingale": partial(listed, "task", "accuracy/martingale", r"(.*), seed \d+", TIMED),
    "ppo": partial(listed, "task", "accuracy/ppo", r"(.*), seed \d+", TIMED),
    "estimates": lambda: table("logs", intervals()),
    "logs": lambda: table("log", from_logs()),
    "trading": partial(
        listed, "market", "trading", r"(planted) \d+", {"share of best": ".0%", "seconds": ".0f"}
    ),
    "robots": partial(listed, "run", "locomotion", r"full (.*) \d+", ROBOT),
    "brief robots": partial(listed, "run", "locomotion", r"(?:brief|untuned) (.*) \d+", SCORE),
    "ablations": partial(listed, "change", "locomotion", r"ablation (.*) \d+", SCORE),
    "small steps": partial(STUDY, rf"study (?P<column>{UPRIGHT} \S+) (?P<row>(?!sac/eq)\S+) \d+"),
    "falling robots": partial(STUDY, rf"study (?P<column>{FALLING} hard) (?P<row>\S+) \d+"),
    "equal time": partial(
        STUDY, r"study (?P<column>\S+) usual (?P<row>ct_ddpg|sac/equal-time) \d+"
    ),
    "race": partial(listed, "", "peers", r"cheetah (\S+) \d+", SCORE | {"decisions": ",.0f"}),
    "rates": lambda: table("", rates()),
    "same work": partial(
        listed, "", "peers", r"learning (\S+) \d+", {"return": ".0f", "seconds": ".0f"}
    ),
    **{size: lambda size=size: table(size, phases(size)) for size in ("small", "wide", "long")},
    "collecting": partial(
        listed,
        "task and lanes",
        "scaling",
        r"lanes (.*)",
        {"decisions a second": ",.0f", "without the policy": ",.0f"},
        False,
    ),
    "sweep": partial(
        listed,
        "",
        "scaling",
        r"(sweep .*)",
        {"1 worker(s), s": ".0f", "2 worker(s), s": ".0f", "ratio": ".2f"},
        False,
    ),
    "collectors": lambda: table("step", collectors()),
}


def rewritten(page: str) -> str:
    return re.sub(
        r"<!-- (.*) -->\n(?:.+\n)*",
        lambda found: f"<!-- {found[1]} -->\n{TABLES[found[1]]()}\n",
        page,
    )


if __name__ == "__main__":
    PAGE.write_text(rewritten(PAGE.read_text("utf-8")), "utf-8")
