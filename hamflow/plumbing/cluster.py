"""Reaching Ray: a cluster at an address, or one that lasts as long as it is needed."""

import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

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
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        if address == LOCAL:
            _start(ray)
        else:
            _knock(address)
            ray.init(address, **QUIET)
    except (OSError, ValueError, RuntimeError) as error:
        ray.shutdown()
        raise SettingError(
            f"Cannot reach Ray at {address!r} ({error}). Pass a running cluster's address, such as"
            f" head:6379, or {LOCAL!r} to start one on this machine."
        ) from error
    # Ray's own handler would end a run before it had saved.
    if signal.getsignal(signal.SIGTERM) != on_sigterm:
        signal.signal(signal.SIGTERM, on_sigterm)
    try:
        yield ray
    finally:
        ray.shutdown()


def require_room(address: str, needs: dict[str, int]) -> None:
    """Ray waits in silence for what it lacks. A cluster may still grow, and a local Ray cannot."""
    import ray

    for kind, count in needs.items():
        if count > (total := ray.cluster_resources().get(kind, 0)):
            lack = f"This needs {count} {kind}(s), and Ray has {total:.0f}."
            if address == LOCAL:
                raise SettingError(f"{lack} Pass fewer threads, or device='cpu'.")
            print(f"{lack} Waiting for more machines; Ctrl-C stops.", file=sys.stderr)


def _knock(address: str) -> None:
    """Ray itself would keep trying a wrong address for many minutes."""
    if (place := urlsplit(address if "://" in address else f"//{address}")).port:
        socket.create_connection((place.hostname, place.port), timeout=10).close()


def _start(ray: Any) -> None:
    """Whoever reaches a Ray can run code on it, so this one listens on loopback alone."""
    from ray._private import node, ray_constants

    variables = ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
    before = {name: os.environ[name] for name in variables if name in os.environ}
    is_cluster, start_api_server = ray_constants.ENABLE_RAY_CLUSTER, node.Node.start_api_server
    try:
        os.environ.update(dict.fromkeys(variables, "0"))
        # Ray read the second variable when it was imported.
        ray_constants.ENABLE_RAY_CLUSTER = False
        # That server asks three cloud providers' metadata services even with reporting off, and
        # no option leaves it out.
        node.Node.start_api_server = lambda *_, **options: None
        ray.init(LOCAL, include_dashboard=False, **QUIET)
    finally:
        ray_constants.ENABLE_RAY_CLUSTER, node.Node.start_api_server = is_cluster, start_api_server
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
