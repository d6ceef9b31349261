"""The `hamflow` command. Each command imports what it needs, so that help answers at once."""

import io
import sys
from collections.abc import Callable, Sequence

from hamflow.cli.parser import parse
from hamflow.errors import HamflowError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    return exit_status(lambda: parse(list(sys.argv[1:] if arguments is None else arguments))())


def exit_status(program: Callable[[], int | None]) -> int:
    """Run a command or a recipe, with a line in place of a traceback for a user's mistake."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows has no β or τ.
        sys.stdout.reconfigure(errors="namereplace")
    try:
        return program() or 0
    except HamflowError as error:
        print(f"hamflow: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def run_recipe(program: Callable[[], None]) -> None:
    """End a script as the command would, if `program` fails."""
    if status := exit_status(program):
        sys.exit(status)
