"""Choose how many desks to staff, each time a customer arrives or leaves.

python recipes/own_systems/service_desk.py
"""

import gymnasium
import numpy as np
from gymnasium import spaces

ROOM = 20  # customers who find this many ahead of them go away
ARRIVALS = (0.8, 2.4)  # a minute, in quiet and in busy spells
SWITCHING, SERVICE = 0.05, 1.0  # changes of spell, and customers for each desk, a minute
WAGES = (0.0, 1.5, 3.5, 6.5, 11.0)  # a minute, for each number of desks
WAITING, LOSS = 0.4, 10.0  # for each customer: a minute, and once on going away


class Desks(gymnasium.Env):
    """Times are in minutes. The reward is the amount that a step cost, and a loss is a lump."""

    observation_space = spaces.Dict(
        {"customers": spaces.Box(0, ROOM, (), np.int64), "busy": spaces.Discrete(2)}
    )
    action_space = spaces.Discrete(len(WAGES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.customers, self.busy = self.np_random.integers([ROOM // 2, 2])
        self.time = 0.0
        return {"customers": self.customers, "busy": self.busy}, {}

    def step(self, action):
        arrival, service = ARRIVALS[self.busy], SERVICE * min(action, self.customers)
        total = arrival + service + SWITCHING
        dt = self.np_random.exponential(1 / total)
        cost, lump = (WAGES[action] + WAITING * self.customers) * dt, 0.0
        event = self.np_random.uniform(0, total)
        if event < service:
            self.customers -= 1
        elif event < service + SWITCHING:
            self.busy = 1 - self.busy
        elif self.customers < ROOM:
            self.customers += 1
        else:
            lump = -LOSS
        self.time += dt
        observation = {"customers": self.customers, "busy": self.busy}
        return observation, -cost, False, self.time >= 120, {"dt": dt, "lump": lump}


if __name__ == "__main__":
    import hamflow

    env = hamflow.from_gymnasium(Desks, reward_is="amount")
    agent = hamflow.train("picard", env, discount_rate=1 / 30, decisions=1_000_000)
    print(hamflow.evaluate(agent, env).integrated_return)
    print(agent.act({"customers": np.arange(10), "busy": np.ones(10)}), "desks")
