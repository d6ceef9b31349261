"""Setting an agent against rivals on a plant that exists once, where every step counts."""

import numpy as np

from hamflow.agents.agent import Agent
from hamflow.envs import TimedEnv
from hamflow.evaluation import controllers
from hamflow.evaluation.returns import standard_error
from hamflow.evaluation.rollouts import Actor, Episodes, Visit, roll_out
from hamflow.evaluation.trial import Duel, Measurement
from hamflow.plumbing import seeds
from hamflow.plumbing.threads import undisturbed

LEAST_PAIRS, MOST_PAIRS = 3, 64
CONFIDENCE = 0.95


def is_ahead(gains: np.ndarray) -> bool:
    """Student's one-sided test. There is only one look, so it needs no stricter level."""
    # Imported here, since only a rig needs it and every run loads this file.
    from scipy.special import stdtrit

    reach = stdtrit(len(gains) - 1, CONFIDENCE)
    # One catastrophe of the rival's widens the error more than it raises the mean. Capping the
    # gains can only understate them.
    capped = np.minimum(gains, np.median(gains))
    return any(each.mean() > reach * standard_error(each) for each in (gains, capped))


class SparingTrial:
    """The agent and its `rivals` have equal shares of the `allowance`, and the same seeds."""

    first: Measurement

    def __init__(self, agent: Agent, env: TimedEnv, allowance: int, rivals: int) -> None:
        self.agent, self.env, self.length = agent, env, agent.system.episode_decisions
        self.seed, self.steps = seeds.stream(agent.settings.seed, "verdict"), 0
        self._share = allowance // (1 + rivals)
        self._own: list[Episodes] = []
        self.duels: list[Duel] = []

    def run(self, rival: Actor) -> bool:
        """Add a duel, unless too few episodes fit. The first takes turns with the agent, so that a
        plant that drifts favours neither."""
        longest, visits = self._share // LEAST_PAIRS, list[Visit]()
        actor = controllers.of_model(self.agent.model, self.agent.device)
        if longest < self.length:
            return False
        own, theirs = self._own, list[Episodes]()
        while len(theirs) < (len(own) if self.duels else MOST_PAIRS):
            left = self._share - max(map(_steps, (theirs, [] if self.duels else own)))
            # No episode is begun that would probably be cut.
            usual = max((int(each.steps[0]) for each in own + theirs), default=0)
            if len(theirs) >= LEAST_PAIRS and left < usual:
                break
            number, cut = len(theirs), min(longest, left)
            if not self.duels:
                own.append(self._episode(actor, number, cut, visits))
            theirs.append(self._episode(rival, number, cut))
        if not self.duels:
            self.first = Measurement(Episodes.joined(own), visits, self.seed)
        self.duels.append(Duel.of(self.agent, *map(Episodes.joined, (own[: len(theirs)], theirs))))
        return True

    def _episode(
        self, actor: Actor, number: int, longest: int, visits: list[Visit] | None = None
    ) -> Episodes:
        seed, rate = seeds.stream(self.seed, f"pair {number}"), self.agent.settings.discount_rate
        with undisturbed():
            found = roll_out(actor, self.env, 1, seed, rate, longest=longest, visits=visits)
        self.steps += int(found.steps[0])
        return found


def _steps(episodes: list[Episodes]) -> int:
    return sum(int(each.steps[0]) for each in episodes)
