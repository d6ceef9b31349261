"""What stands between a plant and a policy: memory, a rate limit, a user's controller, a price."""

from hamflow.envs.harness.harness import Harness
from hamflow.envs.harness.plan import Plan
from hamflow.envs.harness.simulator import Harnessed, harnessed

__all__ = ["Harness", "Harnessed", "Plan", "harnessed"]
