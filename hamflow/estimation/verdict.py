"""The verdict on a run from a log: its policy against imitation, on the rows that were held out."""

from typing import TYPE_CHECKING, Any

from hamflow.agents.agent import Agent
from hamflow.estimation.estimate import Estimator
from hamflow.estimation.fit import Fit
from hamflow.runs.verdict import Verdict

if TYPE_CHECKING:
    from hamflow.tables import Log

IMITATES = (
    "So the agent only imitates the log: it takes the median or commonest logged action in each"
    " state. That lacks whatever else your controller knew, so keep your controller. For the"
    " unproven policy, train with held_out=0."
)
BEHIND = (
    "The policy beats imitation, but is not shown to beat the logged controller, which may know or"
    " remember more. Try memory, or keep your controller."
)


def judge(agent: Agent, log: "Log", logged_return: float) -> Verdict:
    """It is `is_improved` only if the policy beats imitation with 95% confidence."""
    estimator = Estimator(Fit.of(log, agent.settings.held_out, 0), agent.settings.discount_rate)
    estimate, ours = estimator(agent)
    notes: dict[str, Any] = {"ok": False, "is_improved": False, "logged_return": logged_return}
    if ours is None:
        return Verdict.of(**notes, findings=(*estimate.findings, IMITATES))
    notes |= {name: getattr(estimate, name) for name in ("discounted_return", "low", "high")}
    agent.set_reach(imitates=True)
    imitation = estimator.fit.tried(agent, estimator.rate)
    agent.set_reach(imitates=False)
    gain, least = estimator.lead(ours, imitation)
    notes |= {"gain": gain, "least_gain": least, "is_improved": least > 0}
    told = list(estimate.findings)
    if least > 0:
        notes["ok"] = estimator.lead(ours, estimator.behaviour)[1] > 0
        told += [] if notes["ok"] else [BEHIND]
    else:
        told += ["The log does not show a gain. More rows or more dither might.", IMITATES]
    return Verdict.of(**notes, findings=told)


def after_divergence(cause: str, logged_return: float) -> Verdict:
    # The cause goes on to advice about exploring, which a log does not do.
    what = cause.partition(". ")[0]
    told = (f"{what}, so V cannot be trusted. Try a lower polyak_rate.", IMITATES)
    return Verdict(False, told, divergence=cause, is_improved=False, logged_return=logged_return)
