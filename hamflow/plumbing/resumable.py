"""Objects whose state can be written to a checkpoint and put back."""

from typing import Any, ClassVar


class Resumable:
    """Its state is the attributes named in `saved`: tensors, arrays and plain numbers."""

    saved: ClassVar[tuple[str, ...]] = ()

    def snapshot(self) -> dict[str, Any]:
        """The present state. It is not a copy."""
        return {name: getattr(self, name) for name in self.saved}

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from a `snapshot` of an object that was made in the same way."""
        for name in self.saved:
            setattr(self, name, state[name])
