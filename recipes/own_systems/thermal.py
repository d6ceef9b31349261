"""Keep a room at 21 °C with a radiator, from readings that come at irregular minutes.

python recipes/own_systems/thermal.py
"""

import gymnasium
import numpy as np
from gymnasium import spaces


class Room(gymnasium.Env):
    """Times are in minutes. The reward is a rate: discomfort and the price of heat, per minute."""

    observation_space = spaces.Dict(
        {
            name: spaces.Box(-40.0, 120.0, (1,), np.float64)
            for name in ("room", "radiator", "outside")
        }
    )
    action_space = spaces.Box(0.0, 6.0, (1,))  # kilowatts

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room, self.radiator, self.outside = self.np_random.uniform([15, 20, 0], [25, 60, 10])
        self.time = 0.0
        return self.observe(), {}

    def step(self, action):
        power, dt, cost = float(action[0]), self.np_random.uniform(1.0, 10.0), 0.0
        h = dt / 10
        for draught, weather in self.np_random.normal(size=(10, 2)) * h**0.5:
            warmth = self.radiator - self.room
            self.radiator += h * (0.6 * power - warmth / 15)
            self.room += h * (warmth / 200 + (self.outside - self.room) / 120) + 0.03 * draught
            self.outside += h * (5 - self.outside) / 600 + 0.15 * weather
            cost += ((self.room - 21) ** 2 + 0.05 * power**2) / 10
        self.time += dt
        return self.observe(), -cost, False, self.time >= 480, {"dt": dt}

    def observe(self):
        return {name: np.array([getattr(self, name)]) for name in self.observation_space}


if __name__ == "__main__":
    import hamflow

    env = hamflow.from_gymnasium(Room, reward_is="rate")
    agent = hamflow.train("picard", env, discount_rate=1 / 120, decisions=300_000)
    print(hamflow.evaluate(agent, env).integrated_return)
    print(agent.act({"room": [19.0], "radiator": [40.0], "outside": [3.0]}), "kW")
