"""The value flow dV/dτ = H(V), whose resting point solves the HJB equation."""

from torch import Tensor

from hamflow.errors import SettingError


def euler_step(value: Tensor, hamiltonian: Tensor, flow_step: Tensor | float) -> Tensor:
    """V + τH. The algorithm chooses the flow step τ; the environment chooses the holds."""
    return value + flow_step * hamiltonian


def require_stable_step(flow_step: float, polyak_rate: float, mean_duration: float) -> None:
    """Refuse an effective step, τ × the Polyak rate, past which the scheme is not monotone."""
    if flow_step * polyak_rate > mean_duration * (1 + 1e-6):
        raise SettingError(
            f"The effective flow step is {flow_step * polyak_rate:.4g} (a step of {flow_step:.4g}"
            f" × polyak_rate {polyak_rate:.4g}), above the mean duration {mean_duration:.4g},"
            " where the flow can diverge. Lower either setting, or pass allow_unstable=True."
        )
