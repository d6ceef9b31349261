"""The verdict on a run: its policy against baselines and its earlier self, and V against fact."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from hamflow.actions import Box, in_user_form
from hamflow.agents.agent import Agent
from hamflow.envs import TimedEnv
from hamflow.errors import DivergenceError
from hamflow.evaluation import controllers, findings, pricing
from hamflow.evaluation.calibration import values_and_returns
from hamflow.evaluation.constants import best_constant
from hamflow.evaluation.returns import standard_error
from hamflow.evaluation.rollouts import Actor, Episodes
from hamflow.evaluation.sparing import SparingTrial, is_ahead
from hamflow.evaluation.trial import Duel, Measurement, Trial, Weights, exceeds
from hamflow.plumbing import seeds
from hamflow.runs.verdict import Verdict

BRIEF_EPISODES = 128
"""A brief run with a budget of fewer episodes gets no trial, which would cost as much as it did."""
LEAD = 0.003
"""The share of what is at stake by which a policy must lead, since the search is not exact."""
NARROW_LEAD = 30
"""Below this many times that, the lead is checked against further constants."""
SETBACK = 0.03
"""The share that a final policy must have lost. Short of that, its better V counts for more."""
VALUE_TOLERANCE = 0.2
STEADY = 0.05
"""A policy is nearly constant if its actions vary by less than this share of their range."""


@dataclass(frozen=True)
class Earlier:
    """The policy with the best evaluation before the last."""

    decisions: int
    integrated_return: float
    episodes: int
    weights: Weights


def judge(
    agent: Agent,
    env: TimedEnv,
    decisions: int,
    last: Measurement | None = None,
    earlier: Earlier | None = None,
    *,
    is_final: bool = True,
) -> Verdict:
    """Judge `agent` after a run of `decisions`, and give it the `earlier` weights if those are
    clearly better. `last` is an evaluation of its present weights."""
    settings = agent.settings
    notes: dict[str, Any] = {"ok": False, "findings": []}
    with seeds.seeded(settings.seed, "verdict"):
        try:
            if env.simulator.is_single and not is_final:
                notes["findings"].append(findings.UNFINISHED)
            elif env.simulator.is_single:
                # The first episode was not learned from, and so is not among the decisions.
                spent = decisions + agent.system.episode_decisions
                _judge_sparingly(agent, env, settings.decisions - spent, notes)
            else:
                count = settings.evaluation_episodes
                last = last or Measurement.of(agent, env, count, settings.seed)
                _judge(Trial(agent, env, last, decisions), decisions, earlier, notes)
                _note_cost(agent, last.episodes, notes)
        except Exception as error:
            # Baselines take a user's environment where training never did, and whatever breaks
            # there must not cost them the trained agent.
            notes["ok"] = False
            notes["findings"].append(findings.unjudged(error))
    if agent.harness and agent.system.is_guided and not notes.setdefault("is_improved", False):
        agent.harness.share.zero_()
        notes["findings"].append(findings.KEPT_START)
        # These were of the correction that has just been dropped.
        for name in ("value", "earned_value"):
            notes.pop(name, None)
    if agent.system.hides_state and not settings.memory:
        notes["findings"].append(findings.hidden_state(agent.system.scales.mean_duration))
    return Verdict.of(**notes)


def rescue(agent: Agent, env: TimedEnv, earlier: Earlier, cause: str) -> Verdict | None:
    """After a divergence, give `agent` the `earlier` weights. None unless those are good."""
    agent.model.load_state_dict(earlier.weights)
    verdict = judge(agent, env, agent.settings.total_decisions)
    if not verdict.ok:
        return None
    told = (findings.rescued(earlier.decisions, cause), *verdict.findings)
    return dataclasses.replace(
        verdict, findings=told, restored_from=earlier.decisions, divergence=cause
    )


def _judge(trial: Trial, decisions: int, earlier: Earlier | None, notes: dict[str, Any]) -> None:
    """Fills in `notes` as it goes, so that an error loses nothing that is already known."""
    agent = trial.agent
    _note_returns(trial.returns, notes)
    is_guided = agent.system.is_guided
    if not is_guided and trial.is_brief and decisions < BRIEF_EPISODES * trial.length:
        _note_value(trial, notes)
        notes["findings"].append(findings.too_brief(decisions, trial.length))
        return
    first = _first_rival(agent, trial.seed("random"))
    random = _duel(trial, first, 0.0)
    floor = -np.inf if random is None else float(random.rival.mean())
    if earlier and (setback := _setback(trial, earlier, floor)):
        agent.model.load_state_dict(earlier.weights)
        notes["restored_from"] = earlier.decisions
        notes["findings"].append(findings.restored(earlier.decisions, setback))
        fresh = Measurement.of(agent, trial.env, len(setback.gains), trial.seed("restored"))
        _judge(again := Trial(agent, trial.env, fresh, decisions), decisions, None, notes)
        notes["steps"] = trial.steps + int(fresh.episodes.steps.sum()) + again.steps
        return

    if is_guided:
        _note_start(random, random is None or bool(exceeds(random.gains, 0.0)), notes)
        notes["steps"] = trial.steps
        _note_value(trial, notes, [random] if random else [])
        return
    notes["random_return"] = floor
    rivals = [("random actions", random, 0.0)] if random else []
    beats_random = random is None or bool(exceeds(random.gains, 0.0))
    margin = LEAD * _at_stake(float(trial.returns.mean()), floor)
    if nearest := _nearest_constant(trial, margin):
        shown, duel = _as_shown(agent, nearest[0]), nearest[1]
        notes |= {"constant_action": shown, "constant_return": float(duel.rival.mean())}
        rivals.append((f"the constant action {shown}", duel, margin))

    # Where there are enough of them, the figures shown are from the same episodes.
    is_enough = nearest and len(nearest[1].gains) >= len(trial.first.episodes)
    _note_returns(duel.ours.integrated if is_enough else trial.returns, notes)
    failed = [each for each in rivals if not exceeds(each[1].gains, each[2])]
    if failed:
        name, duel, lead = min(failed, key=lambda each: each[1].gains.mean())
        is_level = not any(each.gains.any() for _, each, _ in rivals)
        notes["findings"].append(
            findings.not_better(
                agent, name, duel, lead, beats_random=beats_random, is_level=is_level
            )
        )
    notes |= {"ok": not failed, "steps": trial.steps}
    _note_value(trial, notes, [duel for _, duel, _ in rivals])


def _first_rival(agent: Agent, seed: int) -> Actor:
    """The user's controller, which is an offset of zero, or else random actions."""
    actions = agent.system.actions
    if agent.system.is_guided:
        return controllers.constant(np.zeros((1, actions.size), np.float32))
    return controllers.uniform(actions, seed)


def _note_start(duel: Duel | None, is_improved: bool, notes: dict[str, Any]) -> None:
    notes |= {"ok": is_improved, "is_improved": is_improved}
    if duel is not None:
        notes["start_return"] = float(duel.rival.mean())
        notes["episodes"] = duel.ours if is_improved else duel.theirs
        _note_returns(notes["episodes"].integrated, notes)
        if not is_improved:
            notes["findings"].append(findings.not_improved(duel))


def _note_cost(agent: Agent, episodes: Episodes, notes: dict[str, Any]) -> None:
    if (limit := agent.settings.cost_limit) is not None:
        # Where the user's controller was kept, its episodes are the ones that count.
        rate, error = pricing.cost_rate(episodes := notes.get("episodes", episodes))
        notes |= {"cost_rate": rate, "cost_limit": limit}
        if pricing.breaks_limit(episodes, limit):
            notes["ok"] = False
            notes["findings"].append(findings.over_limit(rate, error, limit))


def _judge_sparingly(agent: Agent, env: TimedEnv, steps: int, notes: dict[str, Any]) -> None:
    """On a plant that exists once, in the `steps` that are left of the budget."""
    trial = SparingTrial(agent, env, steps, rivals=1 if agent.system.is_guided else 2)
    if not trial.run(_first_rival(agent, trial.seed)):
        notes["findings"].append(findings.too_brief(agent.settings.decisions, trial.length))
    elif agent.system.is_guided:
        _note_start(trial.duels[0], is_ahead(trial.duels[0].gains), notes)
    else:
        # Searching for the best constant would take the whole budget.
        typical = _typical_action(agent, trial.first)[0]
        trial.run(controllers.constant(np.array([typical])))
        random, constant = trial.duels
        shown = _as_shown(agent, typical)
        notes |= {"random_return": float(random.rival.mean()), "constant_action": shown}
        notes["constant_return"] = float(constant.rival.mean())
        _note_returns(random.ours.integrated, notes)
        rivals = {"random actions": random, f"the constant action {shown}": constant}
        lost = [name for name, duel in rivals.items() if not is_ahead(duel.gains)]
        facts = {"beats_random": is_ahead(random.gains), "is_level": not random.gains.any()}
        for name in lost[:1]:
            notes["findings"].append(findings.not_better(agent, name, rivals[name], 0.0, **facts))
        notes["ok"] = not lost
    if trial.duels:
        _note_cost(agent, trial.first.episodes, notes)
    notes["steps"] = trial.steps


def _nearest_constant(trial: Trial, margin: float) -> tuple[np.ndarray, Duel] | None:
    """The constant action that comes nearest to the policy, on episodes that did not choose it."""
    typical, is_steady = _typical_action(trial.agent, trial.first)
    duels: list[tuple[np.ndarray, Duel]] = []

    def leads_by(action: np.ndarray) -> float:
        """The least lead over the constants so far, or −∞ once one of them has not been beaten."""
        is_new = not any(np.array_equal(action, tried) for tried, _ in duels)
        if is_new and (duel := _duel(trial, controllers.constant(np.array([action])), margin)):
            duels.append((action, duel))
        if not all(exceeds(each.gains, margin) for _, each in duels):
            return -np.inf
        return min((each.gains.mean() for _, each in duels), default=0.0)

    lead, narrow = leads_by(found := best_constant(trial, typical)), NARROW_LEAD * margin
    # Noise may have put a worse constant ahead of the policy's own, and a policy that is all but
    # constant would pass by beating that.
    if 0 <= lead <= narrow or (lead > 0 and is_steady):
        lead = leads_by(typical)
    is_coarse = isinstance(trial.agent.system.actions, Box) and not trial.is_brief
    if 0 <= lead <= narrow and is_coarse and trial.steps < 1.5 * trial.allowance:
        leads_by(best_constant(trial, found))
    # A constant that was not beaten comes before any that was.
    return min(
        duels,
        key=lambda each: (bool(exceeds(each[1].gains, margin)), each[1].gains.mean()),
        default=None,
    )


def _duel(trial: Trial, actor: Actor, margin: float, weights: Weights | None = None) -> Duel | None:
    """None if the rival blows the system up, which the agent has not."""
    try:
        return trial.duel(actor, margin, weights)
    except DivergenceError:
        if trial.is_agent_s_turn:
            raise
        return None


def _at_stake(earned: float, random: float) -> float:
    """A size for returns that neither an offset in the reward nor ruinous randomness inflates."""
    return min(abs(earned), abs(earned - random))


def _setback(trial: Trial, earlier: Earlier, random: float) -> Duel | None:
    """The evidence that the agent is clearly worse than it was, if there is any."""
    now = float(trial.first.episodes.integrated[: earlier.episodes].mean())
    margin = SETBACK * max(_at_stake(each, random) for each in (now, earlier.integrated_return))
    # Evaluations of equations differ in size and so in noise, but a direct look is cheap there.
    if earlier.integrated_return <= now + margin and (trial.is_brief or not trial.has_cheap_lanes):
        return None
    actor = controllers.of_model(trial.agent.model, trial.agent.device)
    duel = _duel(trial, actor, margin, earlier.weights)
    return duel if duel and exceeds(-duel.gains, margin) else None


def _typical_action(agent: Agent, measured: Measurement) -> tuple[np.ndarray, bool]:
    """The policy's mean or commonest action over time, and whether it hardly leaves that."""
    actions, visits = agent.system.actions, measured.visits
    taken = np.concatenate([visit.action for visit in visits])
    time = np.concatenate([visit.time for visit in visits])
    if not isinstance(actions, Box):
        shares = np.bincount(taken, time) / time.sum()
        return np.asarray(shares.argmax()), bool(shares.max() > 1 - STEADY)
    mean = np.average(taken, 0, time)
    deviation = np.sqrt(np.average(np.square(taken - mean), 0, time))
    is_steady = (deviation < STEADY * np.subtract(actions.high, actions.low)).all()
    return mean.clip(actions.low, actions.high).astype(np.float32), bool(is_steady)


def _as_shown(agent: Agent, action: np.ndarray) -> Any:
    return _as_json(in_user_form(agent.system.actions, torch.from_numpy(np.array([action]))))


def _as_json(row: Any) -> Any:
    """A batch of one action as it will be read back from a file, where tuples are lists."""
    if isinstance(row, dict):
        return {key: _as_json(part) for key, part in row.items()}
    if isinstance(row, tuple):
        return [_as_json(part) for part in row]
    given = row[0].numpy()
    if given.dtype.kind != "f":
        return given.tolist()
    return np.reshape([float(f"{x:.6g}") for x in given.flat], given.shape).tolist()


def _note_returns(returns: np.ndarray, notes: dict[str, Any]) -> None:
    notes["integrated_return"] = float(returns.mean())
    notes["standard_error"] = standard_error(returns)


def _note_value(trial: Trial, notes: dict[str, Any], duels: list[Duel] | None = None) -> None:
    if trial.agent.settings.cost_limit is not None:
        # V is then less the price of the cost, which returns are not.
        return
    values, earned = values_and_returns(trial.agent, trial.first)
    notes |= {"value": float(values.mean()), "earned_value": float(earned.mean())}
    # Where returns happen to lie near zero, the lead over the nearest rival gives the scale.
    lead = min((abs(duel.discounted_gains.mean()) for duel in duels or []), default=0.0)
    tolerance = VALUE_TOLERANCE * max(abs(earned.mean()), lead)
    gaps = (values - earned) * np.sign((values - earned).mean())
    if gaps.mean() - 2 * standard_error(gaps) > tolerance:
        notes["findings"].append(findings.wrong_value(values, earned))
