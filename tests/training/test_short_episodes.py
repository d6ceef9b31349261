import pytest
import torch

import hamflow
from hamflow.errors import SettingError
from hamflow.training import new_agent
from hamflow.training.sources.lanes import training_lanes


def steps_of(env, count, **settings):
    lanes = training_lanes(new_agent("ddpg", env, **settings), env)
    return lanes.rollout(count, break_when_any_done=False)["next"]


def ends(flags):
    return [(lane.flatten().nonzero()[:, 0] + 1).tolist() for lane in flags]


def test_lanes_are_truncated_at_geometrically_spaced_times():
    env = hamflow.make("Pendulum-v1", step=0.125, episode_duration=2.0)
    steps = steps_of(env, 16, lanes=3, shortest_episode=0.375)
    assert ends(steps["truncated"]) == [[], [12], [3, 6, 9, 12, 15]]
    assert ends(steps["terminated"]) == [[16], [], []]
    assert steps["observation"][2, :5, -1].tolist() == [0.125, 0.25, 0.375, 0.125, 0.25]


def test_the_cuts_hold_where_random_actions_end_an_episode_sooner():
    env = hamflow.from_gymnasium("CartPole-v1", reward_is="amount", dt=0.02)
    agent = new_agent("picard", env, lanes=3, shortest_episode=0.8, discount_rate=1.0)
    assert agent.system.episode_decisions < 40
    lanes = training_lanes(agent, env)

    def balance(observation, *_):
        return (observation @ torch.tensor([0.0, 0.0, 1.0, 0.3]) > 0).long()

    steps = lanes.rollout(160, balance, break_when_any_done=False)["next"]
    assert ends(steps["done"]) == [[], [160], [40, 80, 120, 160]]


def test_a_time_above_a_whole_episode_cuts_nothing():
    clock = hamflow.clocks.Uniform(0.02, 0.2)
    env = hamflow.make("Pendulum-v1", clock=clock, episode_duration=1.0)
    steps = steps_of(env, 100, lanes=4, shortest_episode=5.0)
    assert steps["terminated"].sum() > 20 and not steps["truncated"].any()


def test_a_single_lane_keeps_whole_episodes_on_an_irregular_clock():
    clock = hamflow.clocks.Uniform(0.02, 0.2)
    env = hamflow.make("Pendulum-v1", clock=clock, episode_duration=1.0)
    steps = steps_of(env, 100, lanes=1, shortest_episode=0.2)
    assert steps["terminated"].sum() > 5 and not steps["truncated"].any()


def test_a_user_s_environment_is_reset_where_it_is_cut(plant):
    firsts = []

    def note(env, *step):
        firsts.append(env.time == step[-1]["dt"])
        return step

    env = hamflow.from_gymnasium(plant(note), reward_is="rate")
    steps = steps_of(env, 12, lanes=2, shortest_episode=0.24, discount_rate=1.0, decisions=2_000)
    assert ends(steps["truncated"]) == [[], [4, 8, 12]]
    assert sum(firsts[-24:]) == 1 + 3


def test_evaluation_keeps_whole_episodes(tiny):
    env, rows = hamflow.make("Pendulum-v1", episode_duration=1.0), []
    agent = hamflow.train(
        "ddpg", env, shortest_episode=0.1, callback=lambda _, row: rows.append(row), **tiny
    )
    fresh = hamflow.make("Pendulum-v1", episode_duration=1.0)
    assert rows[-1]["reward_sum"] == hamflow.evaluate(agent, fresh).reward_sum
    whole = hamflow.train("ddpg", env, **tiny)
    assert not torch.equal(agent.act(torch.zeros(4)), whole.act(torch.zeros(4)))


def test_a_negative_time_is_refused():
    with pytest.raises(SettingError, match="shortest_episode is -1"):
        hamflow.train("ddpg", "lq", shortest_episode=-1)
