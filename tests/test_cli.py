import json
import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import hamflow
from hamflow.cli import main
from hamflow.parallel import comparison
from hamflow.training.sources.lanes import Lanes

ROOT = Path(__file__).parents[1]
TINY = ["--decisions", "2048", "--updates", "10", "--batch-size", "32", "--evaluations", "1"]
TINY += ["--no-compile"]


def test_the_recipe_and_the_command_do_the_same_job(tmp_path, monkeypatch, capsys):
    brief = {"updates": 40, "evaluations": 2, "compile": False}
    monkeypatch.setattr(comparison, "compare", partial(comparison.compare, **brief))
    flags = ["--env", "lq", "--decisions", "20000", "--seed", "1", "--out"]
    summaries = []
    for name, program in (("hamflow", ["compare"]), ("recipe", [])):
        monkeypatch.setattr(sys, "argv", [name, *program, *flags, str(tmp_path / name)])
        if program:
            assert main() == 0
        else:
            runpy.run_path(str(ROOT / "recipes" / "picard_soft.py"), run_name="__main__")
        summary = json.loads((tmp_path / name / "summary.json").read_text())
        assert f"{summary['soft']['value_error']:.2%}" in capsys.readouterr().out
        assert (tmp_path / name / "comparison.png").read_bytes().startswith(b"\x89PNG")
        summaries.append([summary["hard"], summary["soft"]])
    assert summaries[0] == summaries[1]


def test_the_recipe_takes_a_user_s_environment_and_a_flow_step_apart_from_the_holds(
    plant, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "own", SimpleNamespace(Plant=plant()))
    brief = {"updates": 10, "evaluations": 1, "compile": False}
    monkeypatch.setattr(hamflow.training, "new_agent", partial(hamflow.training.new_agent, **brief))
    recipe = runpy.run_path(str(ROOT / "recipes" / "picard_soft.py"))
    shared = {"decisions": 2_048, "discount_rate": 0.5, "flow_step": 0.3}
    recipe["main"]("own:Plant", reward_is="rate", out=tmp_path / "own", **shared)
    recipe["main"]("lq", holds=(0.2, 0.2), out=tmp_path / "lq", **shared)
    agents = [hamflow.load(tmp_path / name, recipe["layers"]) for name in ("own", "lq")]
    assert [agent.settings.flow_step for agent in agents] == [0.3, 0.3]
    assert [agent.system.scales.mean_duration for agent in agents] == pytest.approx(
        [0.06, 0.2], rel=0.05
    )


def test_train_then_eval(tmp_path, capsys):
    assert (
        main(["train", "picard", "--env", "lq", "--states", "2", "--out", str(tmp_path), *TINY])
        == 0
    )
    capsys.readouterr()
    assert main(["eval", str(tmp_path), "--episodes", "3", "--clock", "regular", "--json"]) == 0
    env = hamflow.make("lq", states=2)
    regular = hamflow.clocks.Regular(env.simulator.regular_duration)
    expected = hamflow.evaluate(hamflow.load(tmp_path), env, 3, clock=regular)
    assert json.loads(capsys.readouterr().out)["reward_sum"] == expected.reward_sum


def test_a_user_s_own_module(tmp_path, monkeypatch):
    (tmp_path / "my_plant.py").write_text(
        "import hamflow\nbuild = lambda: hamflow.make('lq', states=3)"
    )
    monkeypatch.chdir(tmp_path)
    assert main(["train", "picard", "--env", "my_plant:build", "--out", "run", *TINY]) == 0
    assert hamflow.load("run").system.observation_size == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["compare", "--env", "pendulm"], "Did you mean 'pendulum'"),
        (["train", "picard"], "needs an algorithm, and an environment"),
        (["train", "picar", "--env", "lq"], "Did you mean 'picard'"),
        (["compare", "--env", "lq", "--decisions", "-1", "--out", "."], "decisions is -1"),
        (["train", "picard", "--env", "nowhere:env"], "Cannot load nowhere:env"),
        (["eval", "nowhere"], "does not exist"),
        (["resum", "runs"], "Did you mean 'resume'"),
        (["eval", "runs", "--episdes", "3"], "Did you mean '--episodes'"),
        (["train", "picard", "--env", "lq", "--temprature=1"], "mean '--temperature'"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(arguments, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 1
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_bad_setting_gets_its_cause(capsys):
    assert main(["train", "picard", "--env", "lq", "--temperature", "-1"]) == 1
    assert "temperature is -1" in capsys.readouterr().err


def test_help_does_not_load_torch():
    code = "import sys, hamflow.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_preset_on_a_user_s_own_equations(tmp_path, monkeypatch, sde, capsys):
    monkeypatch.setitem(sys.modules, "own_plant", SimpleNamespace(build=sde))
    command = ["train", "ct_sac", "--env", "own_plant:build", "--preset", "robot", *TINY]
    assert main(command) == 1
    assert "discount_rate is missing" in capsys.readouterr().err
    assert main([*command, "--discount-rate", "0.1", "--out", str(tmp_path)]) == 0
    settings = hamflow.load(tmp_path).settings
    assert (settings.discount_rate, settings.width, settings.batch_size) == (0.1, 256, 32)


@pytest.mark.parametrize(
    ("algorithm", "name", "options", "budget"),
    [
        ("ct_sac", "cheetah-run", {}, {"decisions": 512}),
        ("ct_td3", "cheetah-run", {}, {"decisions": 512}),
        ("ct_ddpg", "Pendulum-v1", {"step": 0.05, "noise": 1.0}, {"decisions": 2048, "updates": 9}),
    ],
)
def test_a_recipe_trains_the_same_agent_as_the_library(
    algorithm, name, options, budget, tmp_path, monkeypatch
):
    flags = [f"--{flag}={value}" for flag, value in (options | budget).items()]
    monkeypatch.setattr(sys, "argv", ["recipe", *flags, "--seed=1", f"--out={tmp_path}"])
    monkeypatch.syspath_prepend(ROOT / "recipes")
    # Short episodes, because evaluations would take most of the time.
    monkeypatch.setattr(hamflow, "make", partial(hamflow.make, episode_duration=0.3))
    runpy.run_path(str(ROOT / "recipes" / f"{algorithm}.py"), run_name="__main__")
    agent = hamflow.train(algorithm, hamflow.make(name, **options), seed=1, **budget)
    observations = torch.randn(9, agent.system.observation_size)
    assert torch.equal(hamflow.load(tmp_path).act(observations), agent.act(observations))


def test_a_task_s_options_are_flags_and_are_remembered(tmp_path, capsys):
    task = ["--env", "Pendulum-v1", "--step", "0.1", "--noise", "0.5"]
    assert main(["train", "dau", *task, "--out", str(tmp_path), *TINY]) == 0
    capsys.readouterr()
    assert main(["eval", str(tmp_path), *task[:2], "--episodes", "2", "--json"]) == 0
    env = hamflow.make("Pendulum-v1", step=0.1, noise=0.5)
    expected = hamflow.evaluate(hamflow.load(tmp_path), env, 2).integrated_return
    assert json.loads(capsys.readouterr().out)["integrated_return"] == expected


def test_from_a_gymnasium_class_to_an_exported_policy(plant, tmp_path, monkeypatch, capsys):
    layers = {"critic": lambda inputs, outputs: torch.nn.Linear(inputs, outputs)}
    monkeypatch.setitem(sys.modules, "own", SimpleNamespace(Plant=plant(), layers=layers))
    monkeypatch.chdir(tmp_path)
    Path("run.toml").write_text('discount-rate = 0.5\nreward_is = "rate"\nseed = 3\nlanes = 4')
    env, networks = ["--env", "own:Plant"], ["--networks", "own:layers"]
    assert main(["check-env", "own:Plant"]) == 0

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Lanes, "measure", interrupt)
        flags = ["--config", "run.toml", "--seed", "4", "--out", "a", *TINY]
        assert main(["train", "picard", *env, *networks, *flags]) == 130
    advice = capsys.readouterr().err.split("Go on with: hamflow ")[1].split()
    assert advice == ["resume", "a", *env, *networks] and main(advice) == 0
    settings = hamflow.load("a", layers).settings
    assert (settings.discount_rate, settings.seed, settings.lanes) == (0.5, 4, 4)

    assert main(["train", "a", *env, *networks, "--updates", "3", "--out", "b"]) == 0
    assert main(["export", "b", "policy.pt2", *networks]) == 0
    agent, seen = hamflow.load("b", layers), torch.randn(3, 1)
    assert agent.continued
    assert torch.allclose(torch.export.load("policy.pt2").module()(seen), agent.act(seen))
    capsys.readouterr()
    assert main(["eval", "b", *env, *networks, "--json"]) == 0
    expected = hamflow.evaluate(agent, hamflow.from_gymnasium(plant(), reward_is="rate"))
    assert json.loads(capsys.readouterr().out)["integrated_return"] == expected.integrated_return


def test_check_env_fails_on_a_problem(plant, monkeypatch, capsys):
    timeless = plant(lambda env, *step: (*step[:4], {}))
    monkeypatch.setitem(sys.modules, "own", SimpleNamespace(Plant=timeless))
    assert main(["check-env", "own:Plant"]) == 1
    assert "has no duration" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('env = "this:s"', "never runs code"),
        ("env: lq", "Write it as TOML"),
        ('env = "lq"\ntemprature = 1', "Did you mean 'temperature'"),
    ],
)
def test_a_bad_config_file_gets_its_cause(content, cause, tmp_path, capsys):
    (tmp_path / "run.toml").write_text(content)
    assert main(["train", "picard", "--config", str(tmp_path / "run.toml")]) == 1
    assert cause in capsys.readouterr().err


def test_help_names_every_algorithm_and_describes_its_settings(capsys):
    assert main(["train", "ct_sac", "--help"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert ", ".join(hamflow.algorithms.ALGORITHMS) in text
    assert "--reference-time" in text and "Critics, of which" in text


def test_a_gymnasium_id_is_an_environment(tmp_path, capsys):
    command = ["train", "picard", "--env", "CartPole-v1", "--discount-rate", "1", *TINY]
    assert main(command) == 1 and "Pass reward_is" in capsys.readouterr().err
    assert main([*command, "--reward-is", "amount", "--dt", "0.02", "--out", str(tmp_path)]) == 0
    assert main(["eval", str(tmp_path), "--env", "CartPole-v1", "--episodes", "2"]) == 0
