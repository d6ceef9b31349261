"""Turn a motor to a set angle and hold it there, a thousand times a second.

python recipes/own_systems/servo.py
"""

import gymnasium
import numpy as np
from gymnasium import spaces


class Servo(gymnasium.Env):
    """Times are in seconds. It shows the error of the angle, the speed and the current."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Box(-12.0, 12.0, (1,))  # volts
    dt = 0.001

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.error, self.speed, self.current = self.np_random.uniform(-1, 1), 0.0, 0.0
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        volts, jolt = float(action[0]), self.np_random.normal() * self.dt**0.5
        self.current += self.dt * (volts - 2 * self.current - 0.1 * self.speed) / 0.01
        self.speed += self.dt * (100 * self.current - 2 * self.speed) + 3 * jolt
        self.error += self.dt * self.speed
        self.steps += 1
        reward = -(self.error**2 + 0.001 * volts**2)
        return self.observe(), reward, False, self.steps >= 500, {}

    def observe(self):
        return np.array([self.error, self.speed, self.current], np.float32)


if __name__ == "__main__":
    import hamflow

    env = hamflow.from_gymnasium(Servo, reward_is="rate")
    agent = hamflow.train("picard", env, discount_rate=5.0, decisions=1_000_000)
    print(hamflow.evaluate(agent, env).integrated_return)
    print(agent.act([0.1, 0.0, 0.0]), "V")
