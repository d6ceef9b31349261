"""A control problem, written once for the simulator and for the reference solvers."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Generator, Tensor

from hamflow.actions import ActionSet

StateSampler = Callable[[int, Generator], Tensor]


def _whole_state(state: Tensor) -> Tensor:
    return state


@dataclass(frozen=True)
class Jump:
    """One kind of jump. Its functions take the batched state just before it."""

    rate: Callable[..., Tensor]
    """A function of `(state, action)`: how often it comes, per unit of time, `[count]`."""
    size: Callable[..., Tensor]
    """A function of `(state, action, generator)`: what it adds to the state, `[count, states]`."""
    reward: Callable[..., Tensor] | None = None
    """A function of `(state, action)`: what each one earns, `[count]`."""


@dataclass(frozen=True)
class Problem:
    """Maximise ∫ e^(−βt) r(X, a) dt, where dX = b(X, a) dt + σ(X, a) dW in Itô's sense.

    States are `[count, n]`. Actions are `[count, m]`, or `[count]` integers for `Choices`.
    """

    drift: Callable[[Tensor, Tensor], Tensor]
    """b, per unit of time: `[count, n]`."""
    diffusion: Callable[[Tensor, Tensor], Tensor]
    """σ, per square root of time: a diagonal `[count, n]` or a matrix `[count, n, noises]`."""
    reward_rate: Callable[[Tensor, Tensor], Tensor]
    """r, per unit of time: `[count]`."""
    initial_state: StateSampler
    actions: ActionSet
    observe: Callable[[Tensor], Tensor] = _whole_state
    """The features of the state that an agent sees."""
    terminal_reward: Callable[[Tensor], Tensor] | None = None
    """The lump paid when a horizon is reached: `[count]`."""
    jumps: tuple[Jump, ...] = ()
    reward_noise: Callable[[Tensor, Tensor], Tensor] | None = None
    """The reward's own σ, on a Brownian motion that the state does not share: `[count]`."""
    cost_rate: Callable[[Tensor, Tensor], Tensor] | None = None
    """What it uses of a budget, per unit of time: `[count]`."""
