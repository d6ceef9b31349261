"""Reaching Ray: a cluster at an address, or one that lasts as long as it is needed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from hamflow.errors import SettingError, import_extra

LOCAL = "local"
"""The address that stands for a new Ray on this machine."""
QUIET = {"logging_level": "warning", "log_to_driver": False}
"""Ray would put a collector's whole policy before each line that it prints."""


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """The `ray` module, ready for work. A connection that the program has made is used as it is."""
    ray: Any = import_extra("ray", "ray")
    if ray.is_initialized():
        yield ray
        return
    try:
        if address == LOCAL:
            _start(ray)
        else:
            ray.init(address, **QUIET)
    except (ConnectionError, ValueError, RuntimeError) as error:
        ray.shutdown()
        raise SettingError(
            f"Cannot reach Ray at {address!r} ({error}). Pass a running cluster's address, such as"
            f" head:6379, or {LOCAL!r} to start one on this machine."
        ) from error
    try:
        yield ray
    finally:
        ray.shutdown()


def _start(ray: Any) -> None:
    """Whoever reaches a Ray can run code on it, so this one listens on loopback alone."""
    private = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        mock.patch.dict(os.environ, private),
        # Ray read the second variable when it was imported.
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # That server asks three cloud providers' metadata services, even with reporting off.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        ray.init(LOCAL, include_dashboard=False, **QUIET)
