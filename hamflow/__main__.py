"""`python -m hamflow` is the `hamflow` command."""

import sys

from hamflow.cli import main

if __name__ == "__main__":
    sys.exit(main())
