"""The experiment of ct_sac.py with CT-TD3, the hard form of the single critic.

python recipes/ct_td3.py [--env cheetah-run] [--seed N] [--decisions N] [--out DIR]
"""

import sys

import tyro
from ct_sac import main

from hamflow.errors import HamflowError

if __name__ == "__main__":
    try:
        tyro.cli(main, args=["--algorithm", "ct_td3", *sys.argv[1:]])
    except HamflowError as error:
        sys.exit(str(error))
