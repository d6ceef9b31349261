"""Replay, and the scales of a problem."""

from hamflow.data.sampler import DurationSampler
from hamflow.data.scales import Scales
from hamflow.data.storage import PackedStorage
from hamflow.data.windows import WindowReplay

__all__ = ["DurationSampler", "PackedStorage", "Scales", "WindowReplay"]
