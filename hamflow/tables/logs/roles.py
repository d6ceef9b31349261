"""Which columns of a user's tables are wanted, and for what."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from hamflow.errors import SettingError
from hamflow.tables.logs import rewards
from hamflow.tables.table import NoColumnError, folded, names, position_of


@dataclass(frozen=True)
class Roles:
    """Names as the user gave them, or after `among`, as the tables have them."""

    time: list[str]
    observation: list[str]
    action: list[str]
    next_observation: list[str]
    reward: str | None
    computed: rewards.Computed | None
    """Until `among`, a text may be both: a column, or else a formula."""
    is_amount: bool
    episode: str | None
    terminated: str | None
    truncated: str | None
    tag: str | None
    value: str | None

    @classmethod
    def of(cls, options: dict[str, Any]) -> Self:
        """From the arguments of `read_log`."""
        single = {x: options[x] for x in ("episode", "terminated", "truncated", "tag", "value")}
        for role, name in single.items():
            if not isinstance(name, str | None):
                raise SettingError(f"{role} is {name!r}. Pass the name of one column.")
        if (single["tag"] is None) != (single["value"] is None):
            raise SettingError("A log in long form needs both tag and value. Pass each column.")
        reward: str | None = None
        if isinstance(given := options["reward"], str):
            reward, computed = given, rewards.of_formula(given)
        elif callable(given):
            computed = rewards.of_function(given)
        else:
            raise SettingError(f"reward is {given!r}. Pass one column, a formula or a function.")
        observation, action = (names(role, options[role]) for role in ("observation", "action"))
        time, following = (
            [] if options[role] is None else names(role, options[role])
            for role in ("time", "next_observation")
        )
        if shared := {reward, *action} & {*observation} or {reward} & {*action}:
            raise SettingError(
                f"The column {shared.pop()!r} is named twice among the observation, the action and"
                " the reward. An agent observes only what is known before it acts, so name it once."
            )
        is_amount = options["reward_is"] == "amount"
        return cls(time, observation, action, following, reward, computed, is_amount, **single)

    @property
    def flags(self) -> list[str]:
        return [name for name in (self.terminated, self.truncated) if name is not None]

    @property
    def labels(self) -> list[str]:
        return [name for name in (self.episode, self.tag) if name is not None]

    @property
    def earning(self) -> list[str]:
        """The reward's column, or those from which it is computed."""
        return [*filter(None, [self.reward]), *(self.computed.columns if self.computed else ())]

    @property
    def numbers(self) -> list[str]:
        listed = (*self.observation, *self.action, *self.next_observation, *self.earning)
        return list(dict.fromkeys((*listed, *self.flags)))

    def choose(self, header: list[str], is_long: bool) -> list[str]:
        """The columns to read of one table. Each may have its own name for the time."""
        time = present(self.time, header) or self.time[:1]
        own = [self.tag or "", self.value or ""] if is_long else present(self.numbers, header)
        episode = present(filter(None, [self.episode]), header)
        return list(dict.fromkeys([*time, *(own or self.observation[:1]), *episode]))

    def among(self, known: Sequence[str], origin: str) -> Self:
        """With the reward settled as a column or as computed. All that it names must be `known`."""
        is_column = self.reward is not None and bool(present([self.reward], known))
        if self.computed is None or is_column:
            roles = replace(self, computed=None)
        else:
            roles = replace(self, reward=None)
        for name in (*roles.numbers, *filter(None, [self.episode])):
            if not present([name], known):
                try:
                    position_of(name, known, origin)
                except NoColumnError as error:
                    if name != self.reward or name.isidentifier():
                        raise
                    raise SettingError(
                        f"{error} A formula may have numbers, names, `names with spaces`, + - * /"
                        f" ** %, comparisons and {', '.join(rewards.FUNCTIONS)}."
                    ) from None
        return roles


def present(wanted: Iterable[str], header: Iterable[str]) -> list[str]:
    """Those of `wanted` that the header has, in any letter case."""
    known = set(map(folded, header))
    return [name for name in wanted if folded(name) in known]
