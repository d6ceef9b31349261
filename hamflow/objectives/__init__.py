"""TorchRL losses that learn from transitions of any duration."""

from hamflow.objectives.picard import PicardLoss
from hamflow.objectives.single_critic import SingleCriticLoss

__all__ = ["PicardLoss", "SingleCriticLoss"]
