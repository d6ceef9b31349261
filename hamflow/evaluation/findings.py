"""The words of a verdict: what went wrong, its likely cause, and a remedy."""

import numpy as np

from hamflow.agents.agent import Agent
from hamflow.evaluation.returns import standard_error
from hamflow.evaluation.trial import Duel, exceeds

SHORT_SIGHT = 3
"""A lookahead of fewer holds than this sees little of what an action does."""
UNFINISHED = (
    "The run was stopped, and its plant exists only once, so no steps were spent on judging it."
    " Resume it, or compare policies with hamflow.evaluate."
)
KEPT_START = "So that you get nothing worse, the agent acts exactly as your controller does."
USUAL_MEMORY = 10
"""In holds."""


def too_brief(decisions: int, length: int) -> str:
    return (
        f"The run is too short to be set beside random actions and the best constant action:"
        f" {decisions:,} decisions, where one episode takes {length:,}. Raise decisions, or compare"
        " policies with hamflow.evaluate."
    )


def not_better(
    agent: Agent, rival: str, duel: Duel, margin: float, *, beats_random: bool, is_level: bool
) -> str:
    """Why the policy may have failed to beat `rival`. With `is_level`, all returns were equal."""
    gain, error = duel.gains.mean(), standard_error(duel.gains)
    is_worse = exceeds(-duel.gains, margin)
    measured = (
        f"The policy is {'worse' if is_worse else 'no better'} than {rival}: it gains"
        f" {gain:.4g} ± {error:.2g} over {len(duel.gains)} paired episodes."
    )
    scales, settings = agent.system.scales, agent.settings
    is_impatient = exceeds(duel.discounted_gains, 0.0) and exceeds(duel.gains, margin) is False
    is_myopic = settings.discount_rate * SHORT_SIGHT * scales.mean_duration > 1
    if is_level:
        cause = (
            "Every policy tried earns the same, so the reward is never reached or ignores the"
            " actions. Reward progress as well, begin some episodes near the goal, or raise"
            " decisions."
        )
    elif (is_impatient and is_worse) or is_myopic:
        cause = (
            f"With discount_rate={settings.discount_rate:g} it looks only {scales.lookahead:.3g}"
            f" ahead, or {scales.lookahead / scales.mean_duration:.2g} decisions, and is probably"
            " short-sighted. Lower discount_rate: it is a rate per unit of time, and not γ."
        )
    elif gain > margin:
        cause = (
            "The returns are too noisy to tell. Compare them over more episodes with"
            " hamflow.evaluate, or raise decisions."
        )
    elif beats_random and not is_worse:
        cause = (
            "A constant does as well. Either the best policy is a constant, which you can then use"
            " in its place, or the agent has not learned to react: raise decisions, and check that"
            " the observation holds what the best action depends on."
        )
    else:
        cause = (
            f"It has probably not learned enough in {settings.updates:,} updates. Raise decisions,"
            " return to the default settings, and check with hamflow.check_env that the"
            " observation, the reward and the durations mean what you intend."
        )
    return f"{measured} {cause}"


def not_improved(duel: Duel) -> str:
    return (
        f"The learned policy is not clearly better than your controller: it gains"
        f" {duel.gains.mean():.4g} ± {standard_error(duel.gains):.2g} over {len(duel.gains)} paired"
        " episodes. Unless yours is near the best, raise decisions, or pass memory= if the plant"
        " has a delay or hidden state."
    )


def over_limit(rate: float, error: float, limit: float) -> str:
    return (
        f"The cost is {rate:.4g} ± {error:.2g} per unit of time, over the limit of {limit:.4g}. No"
        " policy may be able to keep to it. Raise cost_limit, or else decisions."
    )


def wrong_value(values: np.ndarray, earned: np.ndarray) -> str:
    measured = (
        f"V is {values.mean():.4g} where episodes begin, but the policy earns a discounted"
        f" {earned.mean():.4g} ± {standard_error(earned - values):.2g} from there."
    )
    if values.mean() > earned.mean():
        cause = "V overestimates, as when it has not settled or the observation hides some state"
    else:
        cause = "V underestimates, as when it lags behind the policy or is charged for exploring"
    return f"{measured} {cause}. Raise decisions before you rely on value or advantage_rate."


def hidden_state(hold: float) -> str:
    return (
        "Earlier observations and actions predict what comes next clearly better than the present"
        " ones do, so the observation hides some state, such as a speed, a delay or a sensor's"
        f" noise. Add that to the observation, or train with memory={USUAL_MEMORY * hold:.2g}, the"
        f" time of {USUAL_MEMORY} decisions. hamflow.check_env measures how far back to look."
    )


def impossible_value(excess: str) -> str:
    return (
        f"{excess}, so it overestimates in some states. Do not rely on value there; a lower"
        " learning_rate or polyak_rate steadies it."
    )


def restored(decisions: int, duel: Duel) -> str:
    return (
        f"The final policy earned {-duel.gains.mean():.4g} ± {standard_error(duel.gains):.2g} less"
        f" than the one after {decisions:,} decisions, over {len(duel.gains)} fresh paired"
        " episodes, so you get that earlier one. Training was unstable late in the run; a lower"
        " learning_rate may steady it."
    )


def rescued(decisions: int, cause: str) -> str:
    return f"Training diverged, so you get the policy after {decisions:,} decisions. {cause}"


def unjudged(error: Exception) -> str:
    return (
        f"The policy could not be set beside its baselines, because of {type(error).__name__}:"
        f" {error} The environment has to run under any action within its bounds, held for a whole"
        " episode. The agent itself is intact."
    )
