"""The `hamflow` command. Each command imports what it needs, so that help answers at once."""

import sys
from collections.abc import Sequence

from hamflow.cli.parser import parse
from hamflow.errors import HamflowError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    try:
        run, flags = parse(list(sys.argv[1:] if arguments is None else arguments))
        return run(**flags) or 0
    except HamflowError as error:
        print(f"hamflow: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
