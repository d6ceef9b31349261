"""Finding the faults in a user's environment that would silently spoil learning."""

from hamflow.envs.checks.findings import Finding
from hamflow.envs.checks.trial import check_env

__all__ = ["Finding", "check_env"]
