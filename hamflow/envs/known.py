"""An SDE's coefficients as its agent sees them, from which q follows without any transition."""

import torch
from torch import Generator, Tensor
from torchrl.data import Unbounded

from hamflow import keys
from hamflow.envs.jumps import jump_rates
from hamflow.envs.sde import SDESimulator
from hamflow.envs.timed import TimedEnv
from hamflow.errors import SettingError
from hamflow.formulas import ito


def equations_of(env: TimedEnv) -> SDESimulator:
    """The simulator of `env`, unless its drift and diffusion are unknown."""
    if not isinstance(env.simulator, SDESimulator):
        raise SettingError(
            "The exact generator needs the drift and the diffusion. Pass an environment from"
            " hamflow.from_sde, or a built-in equation such as lq, and no memory, limit or"
            " start_from."
        )
    return env.simulator


def coefficients(
    system: SDESimulator,
    state: Tensor,
    elapsed: Tensor,
    action: Tensor,
    probes: int | None,
    generator: Generator,
) -> dict[str, Tensor]:
    """The entries that `keys.COEFFICIENTS` names, each `[rows, size]`.

    Over `probes` noises are mixed at random into that many, and a jump's size is one draw.
    """
    problem = system.problem
    drift, reward_rate = problem.drift(state, action), problem.reward_rate(state, action)
    noises = ito.noises_of(problem.diffusion(state, action), probes, generator).to(state)
    if system.has_features:
        try:
            drift, noises = ito.image(problem.observe, state, drift.to(state), noises)
        except RuntimeError as error:
            raise SettingError(
                f"observe cannot be differentiated ({error}). Write it in torch's operations."
            ) from error
    if system.terminates:
        pad = torch.nn.functional.pad
        drift, noises = pad(drift, (0, 1), value=1.0), pad(noises, (0, 1))
    entries = {keys.DRIFT: drift, keys.NOISES: noises}
    if problem.jumps:
        entries[keys.JUMP_RATES] = rates = jump_rates(problem.jumps, state, action)
        landings = []
        for jump, rate in zip(problem.jumps, rates.T, strict=True):
            # A jump that cannot happen may lead where the observation is not defined.
            size = torch.where(rate[:, None] > 0, jump.size(state, action, generator), 0.0)
            landings.append(system.observe(state + size, elapsed))
            if jump.reward is not None:
                reward_rate = reward_rate + torch.where(
                    rate > 0, rate * jump.reward(state, action), 0
                )
        entries[keys.JUMP_LANDINGS] = torch.stack(landings, 1)
    entries[keys.MEAN_REWARD_RATE] = reward_rate
    return {key: entry.reshape(len(state), -1).float() for key, entry in entries.items()}


class KnownEnv(TimedEnv):
    """A copy of an SDE's environment whose transitions carry the coefficients at their start."""

    def __init__(
        self,
        env: TimedEnv,
        lanes: int,
        seed: int,
        probes: int = 4,
        device: torch.device | None = None,
    ) -> None:
        super().__init__(equations_of(env), env.clock, lanes, seed, env.origin, device)
        self.probes = probes
        equations_of(self).restart(torch.ones(lanes, dtype=torch.bool))
        example = self._coefficients(self.actions.random(lanes, self.generator))
        specs = {key: Unbounded(entry.shape) for key, entry in example.items()}
        self.observation_spec = self.observation_spec.clone().update(specs)

    def advance(self, action: Tensor) -> dict[str, Tensor]:
        return self._coefficients(action.detach()) | super().advance(action)

    def _coefficients(self, action: Tensor) -> dict[str, Tensor]:
        system = equations_of(self)
        action = system.allowed(action.to(system.device))
        entries = coefficients(
            system, system.state, system.elapsed, action, self.probes, self.generator
        )
        return {key: entry.to(self.device) for key, entry in entries.items()}
