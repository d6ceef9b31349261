"""The experiment of ct_sac.py with CT-TD3, the hard form of the single critic.

python recipes/ct_td3.py [--env cheetah-run] [--seed N] [--decisions N] [--out DIR]
"""

import sys

import tyro
from ct_sac import main

from hamflow.cli import run_recipe

if __name__ == "__main__":
    run_recipe(lambda: tyro.cli(main, args=["--algorithm", "ct_td3", *sys.argv[1:]]))
