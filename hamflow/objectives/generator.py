"""q = r + LV − βV from known coefficients."""

from collections.abc import Callable, Mapping

from torch import Tensor

from hamflow import keys
from hamflow.errors import SettingError
from hamflow.formulas import ito


def exact_rate(
    value: Callable[[Tensor], Tensor],
    observation: Tensor,
    coefficients: Mapping[str, Tensor],
    discount_rate: float,
) -> Tensor:
    """q, `[rows]`, for a `value` from `[rows, size]` to `[rows]`. See `keys.COEFFICIENTS`."""
    if coefficients.get(keys.DRIFT, None) is None:
        raise SettingError(
            f"The batch has no ('next', {keys.DRIFT!r}), which the exact generator needs. Collect"
            " it with hamflow.envs.KnownEnv."
        )
    size, here = observation.shape[1], value(observation)
    noises = coefficients[keys.NOISES].unflatten(1, (-1, size))
    change = ito.image(value, observation, coefficients[keys.DRIFT], noises)[0]
    if (rates := coefficients.get(keys.JUMP_RATES, None)) is not None:
        there = value(coefficients[keys.JUMP_LANDINGS].reshape(-1, size)).reshape(rates.shape)
        change = change + (rates * (there - here[:, None])).sum(1)
    return coefficients[keys.MEAN_REWARD_RATE][:, 0] + change - discount_rate * here
