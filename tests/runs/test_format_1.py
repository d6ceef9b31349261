"""Run folders that release 0.1.0 wrote, with the answers that it gave. Never regenerate them."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import hamflow
from hamflow.cli import main
from hamflow.runs.environments import load_env
from hamflow.runs.run_folder import read_progress, read_status

KEPT = Path(__file__).parent / "format_1"
ANSWERS = json.loads((KEPT / "answers.json").read_text())
FINISHED = ["finished_grid", "finished_own", "finished_execution", "finished_log"]
SWEPT = ["sweep/picard,lq/seed-0", "sweep/picard,lq/seed-1"]
UNFINISHED = [name for name in ANSWERS if name not in FINISHED + SWEPT]
SMALL = {"decisions": 128, "lanes": 4, "updates": 20, "batch_size": 16, "width": 8, "depth": 2}
SMALL |= {"evaluations": 2, "evaluation_episodes": 1, "compile": False, "learning_rate": 0.05}


class Queue(gymnasium.Env):
    """Up to two servers work off a queue. A step lasts until someone arrives or leaves."""

    observation_space = spaces.Dict(
        {"waiting": spaces.Box(0, 9, (), np.int64), "is_long": spaces.Discrete(2)}
    )
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.waiting, self.time = int(self.np_random.integers(5)), 0.0
        return self.observe(), {}

    def step(self, action):
        total = 1 + min(action, self.waiting)
        dt = self.np_random.exponential(1 / total)
        cost = (self.waiting + 1.5 * action) * dt
        self.waiting = min(9, self.waiting + (1 if self.np_random.uniform(0, total) < 1 else -1))
        self.time += dt
        return self.observe(), -cost, False, self.time >= 10, {"dt": dt}

    def observe(self):
        return {"waiting": self.waiting, "is_long": int(self.waiting > 3)}


def own_env(name):
    """The environment of a run whose folder cannot name it."""
    if name == "own_events":
        return hamflow.from_gymnasium(Queue, reward_is="amount")
    if name in ("own_continuous", "finished_own"):
        return hamflow.from_gymnasium("Pendulum-v1", reward_is="rate", episode_duration=1.0)
    return None


def stored_log():
    columns = {"time": "time", "observation": "x", "action": "a", "reward": "r", "episode": "run"}
    return hamflow.read_log("log.csv", **columns, reward_is="rate")


@pytest.fixture(autouse=True)
def _beside_the_log(tmp_path, monkeypatch):
    shutil.copy(KEPT / "log.csv", tmp_path)
    monkeypatch.chdir(tmp_path)


def copied(name):
    return Path(shutil.copytree(KEPT / name, name))


def same_weights(first, second):
    ours, theirs = first.model.state_dict(), second.model.state_dict()
    return ours.keys() == theirs.keys() and all(torch.equal(ours[k], theirs[k]) for k in ours)


def answers_of(agent, asked):
    observations = np.array(asked["observations"])
    found = {"act": agent.act(observations), "value": agent.value(observations)}
    if "actions" in asked:
        found["advantage_rate"] = agent.advantage_rate(observations, np.array(asked["actions"]))
    return {method: answer.flatten().tolist() for method, answer in found.items()}


def check_answers(agent, name):
    for method, got in answers_of(agent, ANSWERS[name]).items():
        assert got == pytest.approx(ANSWERS[name][method], abs=1e-3), method


def check_saving(agent, name):
    agent.save("saved")
    assert answers_of(hamflow.load("saved"), ANSWERS[name]) == answers_of(agent, ANSWERS[name])


@pytest.mark.parametrize("name", ANSWERS)
def test_it_opens_with_its_answers_and_keeps_them_when_saved_again(name):
    check_answers(agent := hamflow.load(KEPT / name), name)
    agent.save("saved")
    check_answers(hamflow.load("saved"), name)


@pytest.mark.parametrize("name", UNFINISHED)
def test_an_unfinished_run_resumes(name):
    folder = copied(name)
    agent, before = hamflow.load(folder), read_progress(folder)["updates"].tolist()
    resumed = hamflow.resume(folder, own_env(name))
    assert not same_weights(agent, resumed) and same_weights(resumed, hamflow.load(folder))
    assert read_progress(folder)["updates"].tolist() == [*before, 20]
    assert read_status(folder) == "finished"
    check_saving(resumed, name)


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_is_trained_further(name):
    agent = hamflow.resume(folder := copied(name))
    check_answers(agent, name)
    env = stored_log() if name == "finished_log" else load_env(folder, own_env(name))
    further = hamflow.train(agent, env, updates=4, learning_rate=1e-4, out="further")
    assert not same_weights(agent, further) and same_weights(further, hamflow.load("further"))
    # Four small steps from the stored weights, and not a fresh start.
    expected = pytest.approx(ANSWERS[name]["value"], rel=0.01)
    assert answers_of(further, ANSWERS[name])["value"] == expected
    check_saving(further, name)


@pytest.mark.parametrize("name", ["finished_grid", "ct_ddpg_octaves"])
def test_the_command_trains_it_further(name):
    assert main(["train", str(copied(name)), "--updates", "4", "--out", "further"]) == 0
    assert read_status(Path("further")) == "finished"


def test_an_actor_that_took_no_uniform_actions_still_takes_none():
    for name, share in {"robot_actor": 0.0, "gated_actor": 0.35}.items():
        agent = hamflow.load(copied(name))
        assert agent.settings.explorer(agent.model).random_share == share


def test_a_sweep_keeps_its_finished_run_and_resumes_the_other():
    copied("sweep")
    done, unfinished = map(Path, SWEPT)
    first_row = (unfinished / "progress.csv").read_text().splitlines()[1].split(",")[:4]
    (rank,) = hamflow.sweep("picard", "lq", out="sweep", seeds=[0, 1], workers=1, **SMALL)
    assert rank.label == "picard" and read_status(unfinished) == "finished"
    assert (done / "summary.json").read_bytes() == (KEPT / done / "summary.json").read_bytes()
    assert (unfinished / "progress.csv").read_text().splitlines()[1].split(",")[:4] == first_row
    assert read_progress(unfinished)["updates"].tolist() == [10, 20]
