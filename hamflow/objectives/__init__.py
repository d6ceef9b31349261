"""TorchRL losses that learn from transitions of any duration."""

from hamflow.objectives.martingale import MartingaleLoss
from hamflow.objectives.picard import PicardLoss
from hamflow.objectives.single_critic import SingleCriticLoss

__all__ = ["MartingaleLoss", "PicardLoss", "SingleCriticLoss"]
