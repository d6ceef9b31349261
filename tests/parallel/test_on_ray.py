"""Against a real Ray on this machine. The tests share one, since it takes seconds to start."""

import ipaddress
import json
import os
import signal
import socket
from contextlib import closing
from unittest import mock

import psutil
import pytest
import torch

import hamflow
from hamflow.errors import SettingError
from hamflow.plumbing import cluster
from hamflow.training import new_agent
from hamflow.training.sources.remote import RemoteLanes

pytest.importorskip("ray")


@pytest.fixture(scope="module")
def ray():
    on_sigterm = signal.getsignal(signal.SIGTERM)
    with cluster.connected(cluster.LOCAL) as ray:
        assert signal.getsignal(signal.SIGTERM) == on_sigterm
        yield ray
    assert not ray.is_initialized()


def test_a_wrong_address_is_refused_at_once():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with (
            mock.patch("ray.is_initialized", return_value=False),
            mock.patch("ray.shutdown"),
            pytest.raises(SettingError, match="Cannot reach Ray"),
        ):
            hamflow.train("sac", "lq", collectors=1, ray=address)


def test_a_run_that_the_local_ray_could_never_place_is_refused(ray, tmp_path):
    with pytest.raises(SettingError, match="needs 1000 CPU"):
        hamflow.sweep("sac", "lq", out=tmp_path, ray="local", threads=1_000)


def test_a_local_ray_listens_on_loopback_alone_and_reports_nothing(ray):
    assert ray.get(ray.remote(lambda: os.environ["RAY_USAGE_STATS_ENABLED"]).remote()) == "0"
    family = [p for p in psutil.Process().children(recursive=True) if p.status() != "zombie"]
    links = [link for process in family for link in process.net_connections()]
    hosts = {link.laddr.ip.removeprefix("::ffff:") for link in links if link.status == "LISTEN"}
    assert hosts and all(ipaddress.ip_address(host).is_loopback for host in hosts)
    assert not any("dashboard.py" in word for process in family for word in process.cmdline())


@pytest.mark.slow
def test_a_sweep_on_ray_survives_a_killed_worker(ray, tmp_path, tiny, die_once):
    settings = tiny | {"callback": die_once, "checkpoint_seconds": 1e-6}
    hamflow.sweep("sac", "lq", out=tmp_path, seeds=[3], ray="local", **settings)
    assert (tmp_path / "rows").read_text().split() == ["2048", "4096", "4096"]
    swept = hamflow.load(tmp_path / "sac,lq" / "seed-3")
    assert swept.value([0.5]) == hamflow.train("sac", "lq", seed=3, **tiny).value([0.5])


def test_collectors_keep_their_lanes_in_order_and_follow_the_weights_a_round_late(ray, plant):
    env = hamflow.from_gymnasium(plant(), reward_is="rate")
    settings = {"discount_rate": 1.0, "decisions": 192, "lanes": 4, "exploration_noise": 0.0}
    agent = new_agent("ddpg", env, collectors=2, **settings)
    (source := RemoteLanes(env, cluster.LOCAL)).open(agent)
    batches = iter(source)
    first = next(batches)
    with torch.no_grad():
        for weight in agent.model.actor_network.parameters():
            weight.add_(0.2 * torch.randn_like(weight))
    second, third = batches
    source.close()

    whole = torch.cat([first, second, third], 1)
    goes_on = ~whole["next", "done"][:, :-1]
    seen, after = whole["observation"][:, 1:], whole["next", "observation"][:, :-1]
    assert torch.equal(seen[goes_on], after[goes_on])
    assert len(set(first["observation"][:, 0, 0].tolist())) == 4
    assert not torch.allclose(second["action"], agent.act(second["observation"]), atol=1e-2)
    torch.testing.assert_close(third["action"], agent.act(third["observation"]))


@pytest.mark.slow
def test_collectors_with_one_lane_each_share_the_spread_of_short_episodes(ray):
    env = hamflow.make("Pendulum-v1", step=0.125)
    agent = new_agent("ddpg", env, collectors=2, lanes=2, shortest_episode=0.5)
    with closing(RemoteLanes(env, cluster.LOCAL)) as source:
        source.open(agent)
        assert next(iter(source))["next", "done"].sum((1, 2)).tolist() == [0, 4]


@pytest.mark.slow
def test_a_run_with_a_collector_resumes(ray, tmp_path, tiny):
    hamflow.train("sac", "lq", collectors=1, out=tmp_path, callback=lambda *_: True, **tiny)
    hamflow.resume(tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["status"], summary["decisions"]) == ("finished", tiny["decisions"])


@pytest.mark.parametrize(
    ("changes", "cause"), [({"collectors": 3}, "evenly"), ({"ray": "local"}, "Pass how many")]
)
def test_collectors_that_cannot_work_are_refused(changes, cause, tiny):
    with pytest.raises(SettingError, match=cause):
        hamflow.train("sac", "lq", **tiny | changes)
