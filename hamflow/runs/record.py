"""An agent on disk: config.json and its weights. Loading them runs no code."""

import dataclasses
import json
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from hamflow.action_forms import Form
from hamflow.actions import ActionSet, Box, Choices
from hamflow.algorithms import ALGORITHMS, Settings, System, kind_of, name_of
from hamflow.data import Scales
from hamflow.envs import TimedEnv
from hamflow.envs.harness import Harness, Harnessed, Plan
from hamflow.envs.runaway import Runaway
from hamflow.errors import RunFolderError, SettingError
from hamflow.layouts import Entry, Layout
from hamflow.modules.custom import Networks, NetworksLike
from hamflow.modules.model import Model
from hamflow.plumbing import archive, files, seeds
from hamflow.plumbing.files import write_json
from hamflow.runs.format_1 import FIRST_FORMS, upgraded
from hamflow.runs.run_folder import CONFIG, SUMMARY, WEIGHTS, held
from hamflow.runs.verdict import Verdict

FORMAT_VERSION = 2


@dataclasses.dataclass(eq=False, repr=False)
class Record:
    """All that is saved of an agent."""

    algorithm: str
    settings: Settings
    system: System
    model: Model
    networks: Networks
    chosen: dict[str, Any]
    """The settings that differ from the algorithm's defaults, before they were resolved."""
    environment: dict[str, Any]
    """The name, the options and the clock of what it was trained on."""
    continued: bool
    """Whether its last run began from a trained agent."""
    verdict: Verdict | None = None
    """How its last run ended. One under way has none."""
    start_from: Callable[[], Any] | None = None
    """Makes the user's controller, if the policy is an offset from that. It is not saved."""

    @property
    def harness(self) -> Harness | None:
        """What stands between the plant and the networks, if anything."""
        return getattr(self.model, "harness", None)

    def set_reach(self, *, imitates: bool) -> None:
        """Hold an agent from a log to the usual logged action, or give it its `reach` again."""
        if (support := self.model.support) is not None:
            support.reach.fill_(0.0 if imitates else self.settings.reach)

    def weights(self) -> dict[str, Any]:
        """What its file of weights holds. That has to give the same policy without the verdict."""
        imitates = {"imitates": True} if self.verdict and self.verdict.imitates else {}
        return self.model.state_dict() | imitates

    def save(self, folder: str | Path) -> None:
        """Write the agent to a new folder, for `hamflow.load`."""
        with held(folder, new=True) as path:
            write_stamped(path / WEIGHTS, self.weights(), stamp := self.stamp())
            verdict = self.verdict and dataclasses.asdict(self.verdict)
            write_json(path / CONFIG, self.config() | {"stamp": stamp, "verdict": verdict})

    def require_fit(self, env: TimedEnv) -> None:
        """Refuse an environment with other observations or actions."""
        outer = env.simulator.harness.plan if isinstance(env.simulator, Harnessed) else env
        self.require_like(outer.layout, outer.actions)

    def require_like(self, layout: Layout, actions: ActionSet) -> None:
        """Refuse other observations or actions. A log tells only how many there are of each."""
        own = self.system.plan or self.system
        pairs: dict[str, tuple[object, object]] = {
            "observations": (own.layout.entries, layout.entries),
            "actions": (own.actions, actions),
        }
        if self.system.logged:
            kinds = [
                f"{type(each).__name__} of size {each.size}" for each in (own.actions, actions)
            ]
            sizes = [f"of size {each.size}" for each in (own.layout, layout)]
            pairs = {"observations": (sizes[0], sizes[1]), "actions": (kinds[0], kinds[1])}
        for name, (trained, given) in pairs.items():
            if trained != given:
                raise SettingError(
                    f"The agent has the {name} {trained}, but the environment has {given}. Pass the"
                    " system that it was trained on."
                )

    def require_order(self, options: dict[str, Any]) -> None:
        """Refuse a log, read with `options`, that has the agent's columns in another order."""
        for role in ("observation", "action"):
            before, now = self.environment["options"].get(role, []), options[role]
            if before != now and sorted(before) == sorted(now):
                raise SettingError(
                    f"The agent has the {role} {before}. Read the log in that order."
                )

    def config(self) -> dict[str, Any]:
        """The part of config.json that `read` needs."""
        kind = type(self.settings)
        return {
            "format_version": FORMAT_VERSION,
            "versions": {name: version(name) for name in ("hamflow", "torch", "torchrl")},
            "algorithm": self.algorithm,
            "first_form": kind in FIRST_FORMS.values(),
            "own_algorithm": kind not in (*FIRST_FORMS.values(), *ALGORITHMS.values()),
            "settings": dataclasses.asdict(self.settings),
            "chosen": self.chosen,
            "continued": self.continued,
            "own_networks": self.networks.names,
            "system": dataclasses.asdict(self.system),
            "environment": self.environment,
        }

    def stamp(self) -> str:
        """A checksum of its settings and present weights, which marks the files of one run."""
        return archive.checksum(json.dumps(self.config(), default=str), self.model.state_dict())

    @classmethod
    def read(
        cls, folder: Path, networks: NetworksLike, algorithm: type[Settings] | None = None
    ) -> Self:
        """The networks, the settings and the verdict in a folder, however its run ended."""
        config, own = read_config(folder), Networks.of(networks)
        kind = _kind(folder, config, algorithm)
        with files.blaming(folder / CONFIG):
            settings = kind(**config["settings"])
            system, wanted = _system(config["system"]), list(config["own_networks"])
            history = config["chosen"], config["environment"], config["continued"]
        if own.names != wanted:
            raise SettingError(
                f"{folder} was trained with your own networks for {wanted or 'nothing'}, and stores"
                " no code. Pass the same networks as then: networks= or --networks."
            )
        with seeds.seeded(settings.seed, "networks"):
            model = settings.whole_model(system, own)
        weights = read_stamped(folder / WEIGHTS, config.get("stamp"))
        imitates = weights.pop("imitates", False)
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            remedy = (
                "Pass the networks that it was trained with" if wanted else "Restore both files"
            )
            raise RunFolderError(
                f"{folder / WEIGHTS} does not fit the networks of {CONFIG}. {remedy}.\n{error}"
            ) from error
        record = cls(config["algorithm"], settings, system, model, own, *history, _verdict(folder))
        record.set_reach(imitates=imitates)
        return record


def write_stamped(file: Path, state: dict[str, Any], stamp: str | None) -> None:
    archive.write(file, state | {"stamp": stamp})


def read_stamped(file: Path, stamp: str | None) -> dict[str, Any]:
    """What `write_stamped` saved, unless another run did. Format version 1 has no stamps."""
    state = archive.read(file)
    if state.pop("stamp", None) != stamp:
        raise RunFolderError(
            f"{file} was written by another run than the {CONFIG} of its folder. Put each run's"
            " files back in its own folder."
        )
    return state


def read_config(folder: str | Path) -> dict[str, Any]:
    file = Path(folder) / CONFIG
    if not file.is_file():
        inside = sorted(str(found.parent) for found in Path(folder).glob(f"*/{CONFIG}"))
        remedy = f"Pass one of {', '.join(inside)}." if inside else "Pass the folder of a run."
        raise RunFolderError(f"{file} does not exist. {remedy}")
    with files.blaming(file):
        config = files.read_json(file)
        if config["format_version"] > FORMAT_VERSION:
            raise RunFolderError(
                f"{file} has format version {config['format_version']}, and this hamflow reads up"
                f" to {FORMAT_VERSION}. Upgrade hamflow."
            )
        return upgraded(config) if config["format_version"] == 1 else config


def _kind(folder: Path, config: dict[str, Any], given: type[Settings] | None) -> type[Settings]:
    with files.blaming(folder / CONFIG):
        name, kinds = config["algorithm"], FIRST_FORMS if config["first_form"] else ALGORITHMS
    if name in kinds and not config.get("own_algorithm"):
        return kinds[name]
    if given is None or name_of(kind_of(given)) != name:
        raise SettingError(
            f"{folder} was trained with your own algorithm {name}, and stores no code. Pass that"
            " class again: algorithm= or --algorithm module:Class."
        )
    return given


def _verdict(folder: Path) -> Verdict | None:
    """A run has it in its summary, and `save` puts it in the config."""
    file = folder / (SUMMARY if (folder / SUMMARY).exists() else CONFIG)
    with files.blaming(file):
        content = files.read_json(file)
        if content.get("verdict"):
            return Verdict.of(**content["verdict"])
        return Verdict.diverged(content["cause"]) if content.get("status") == "diverged" else None


def _system(saved: dict[str, Any]) -> System:
    parts: dict[str, Any] = {
        "scales": Scales(**_with_tuples(saved["scales"])),
        "runaway": saved["runaway"] and Runaway(**_with_tuples(saved["runaway"])),
        "plan": saved.get("plan") and Plan(**_with_spaces(saved["plan"])),
    }
    return System(**_with_spaces(saved) | parts)


def _with_spaces(saved: dict[str, Any]) -> dict[str, Any]:
    kind, form = Box if "low" in saved["actions"] else Choices, saved["actions"].get("form")
    fields = _with_tuples(saved["actions"] | {"form": form and Form.from_json(form)})
    entries = (Entry(**_with_tuples(entry)) for entry in saved["layout"]["entries"])
    return _with_tuples(saved) | {"layout": Layout(tuple(entries)), "actions": kind(**fields)}


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()}
