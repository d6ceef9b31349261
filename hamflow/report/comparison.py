"""The table and the figure that set the hard and the soft flow beside the exact solution."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from hamflow.plumbing.files import read_json
from hamflow.report.files import save_figure
from hamflow.runs.run_folder import read_progress

FIGURE, CURVES = "comparison.png", "curves.json"
COLOURS = {"hard": "#D55E00", "soft": "#0072B2"}
FILES = (FIGURE, *(f"{flow}/config.json" for flow in COLOURS))
EXACT: dict[str, Any] = {"color": "black", "linewidth": 1, "linestyle": (0, (4, 3))}


def table(folder: Path) -> str:
    """The figures of both flows, and where the files are."""
    summary = read_json(folder / "summary.json")
    lines = ["flow  temperature  value_error  return_gap  total_variation"]
    for flow in _flows(summary):
        row = summary[flow]
        variation = f"{row['total_variation']:.3f}" if "total_variation" in row else "-"
        lines.append(
            f"{flow}  {row['temperature']:11g}  {row['value_error']:11.2%}"
            f"  {row['return_gap']:10.2%}  {variation:>15}"
        )
    lines.append(f"{summary['env']} took {summary['wall_seconds']:.0f} s. See {folder / FIGURE}")
    return "\n".join(lines)


def draw(folder: Path) -> None:
    """Write the figure into `folder`."""
    summary = read_json(folder / "summary.json")
    curves = {flow: read_json(folder / flow / CURVES) for flow in _flows(summary)}
    figure = Figure(figsize=(10, 6.6), layout="constrained")
    (value, policy), (density, error) = figure.subplots(2, 2)
    for flow, line in curves.items():
        colour = COLOURS[flow]
        label = flow if flow == "hard" else f"soft, α = {summary[flow]['temperature']:g}"
        for axes, name in ((value, "value"), (policy, "action")):
            axes.plot(line["position"], line["learned"][name], colour, linewidth=2.5, label=label)
            axes.plot(line["position"], line["exact"][name], **EXACT, zorder=3)
            axes.set_xlabel(line["label"])
        settings = read_json(folder / flow / "config.json")["settings"]
        progress = read_progress(folder / flow)
        flow_time = progress["target_steps"] * settings["flow_step"]
        error.semilogy(flow_time, 100 * progress["value_error"], "o-", color=colour, markersize=3)
    value.plot([], [], **EXACT, label="exact")
    value.legend(frameon=False)
    value.set(title="Value", ylabel="V")
    policy.set(title="Policy (the mode, where soft)", ylabel="action")
    error.set(title="Error of V", xlabel="flow time", ylabel="% of the range of V")
    error.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    error.yaxis.set_major_formatter(FormatStrFormatter("%g"))
    error.yaxis.set_minor_formatter(NullFormatter())
    if "soft" in curves:
        _draw_density(density, curves["hard"], curves["soft"])
    else:
        density.remove()
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"{summary['env']}, learned from irregularly timed transitions")
    save_figure(figure, folder / FIGURE)


def _flows(summary: dict[str, Any]) -> list[str]:
    return [flow for flow in COLOURS if flow in summary]


def _draw_density(axes: Axes, hard: dict[str, Any], soft: dict[str, Any]) -> None:
    for index, point in enumerate(soft["density_at"]):
        where, opacity = f"at {soft['position'][point]:.2g}", 1 / (1 + 1.5 * index)
        axes.fill_between(
            soft["action_axis"],
            soft["learned"]["density"][index],
            color=COLOURS["soft"],
            alpha=0.55 * opacity,
            linewidth=0,
            label=f"soft {where}",
        )
        axes.plot(soft["action_axis"], soft["exact"]["density"][index], **EXACT)
        choice = hard["learned"]["action"][point]
        axes.axvline(
            choice, color=COLOURS["hard"], alpha=opacity, linewidth=2.5, label=f"hard {where}"
        )
    axes.set(title="Boltzmann density and the hard choice", xlabel="action", ylabel="density")
    axes.set_ylim(0, 1.3 * axes.get_ylim()[1])
    axes.legend(ncols=2, loc="upper center", framealpha=1, edgecolor="none", fontsize="small")
