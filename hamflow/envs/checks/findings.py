"""What a check has to say."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """A cause and its remedy. One that is not a problem may be what the user meant."""

    name: str
    message: str
    is_problem: bool = True

    def __str__(self) -> str:
        return f"{'PROBLEM' if self.is_problem else 'note'} [{self.name}] {self.message}"
