"""An environment that exists only once, as a rig or a licensed simulator does."""

import gc
import weakref
from collections.abc import Callable
from multiprocessing.util import Finalize
from typing import Any

from hamflow.envs.simulator import Simulator
from hamflow.errors import SettingError

_open: "weakref.WeakSet[Instance]" = weakref.WeakSet()
"""Those that hamflow has made and not yet closed."""


class Instance:
    """Takes the place of `make_env`, and returns the same environment at every call.

    With a `make_env`, hamflow owns `env`: it closes it, and makes it again if it is needed after
    that. Without one, it is the user's to close.
    """

    def __init__(self, env: Any, make_env: Callable[[], Any] | None = None) -> None:
        self.make_env = make_env
        self._user: weakref.ref[Simulator] | None = None
        self._keep(env)

    def __call__(self) -> Any:
        if self.env is None and self.make_env:
            self._keep(self.make_env())
        return self.env

    @property
    def user(self) -> Simulator | None:
        """The batch whose episode it is in."""
        return self._user() if self._user else None

    def lend(self, user: Simulator) -> None:
        if self.user is not None:
            raise SettingError(
                "This environment exists only once, and another batch is stepping it. Close that"
                " one first. To evaluate while it trains, pass a function that builds new ones."
            )
        self._user = weakref.ref(user)

    def take_back(self) -> None:
        self._user = None

    def close(self) -> None:
        if self._close:
            self._close()
            self._keep(None)

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process makes its own, where there is a function for that.
        return Instance, (None, self.make_env) if self.make_env else (self.env,)

    def _keep(self, env: Any) -> None:
        self.env = env
        is_ours = env is not None and self.make_env
        self._close = Finalize(self, env.close, exitpriority=1) if is_ours else None
        (_open.add if is_ours else _open.discard)(self)


def make_first(make_env: Callable[[], Any]) -> Any:
    """Call it, once no instance that has been let go can still be holding its lock."""
    if _open:
        # A TorchRL environment refers to itself, so only the collector frees it.
        gc.collect()
    return make_env()
