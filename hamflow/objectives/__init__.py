"""TorchRL losses that learn from transitions of any duration."""

from hamflow.objectives.picard import PicardLoss

__all__ = ["PicardLoss"]
