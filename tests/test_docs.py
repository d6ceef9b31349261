import importlib
import re
import shlex
import shutil
from pathlib import Path

import pytest

from hamflow.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TINY = ["--decisions", "2048", "--updates", "10", "--evaluation-episodes", "2", "--no-compile"]


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def samples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def run_sample(page):
    names = {"__name__": "__main__"}
    exec("".join(samples(page, "python")), names)
    return names


def test_every_python_sample_is_run_here():
    tests = Path(__file__).read_text("utf-8")
    for page in PAGES[1:]:
        assert (
            not samples(page, "python")
            or f'run_sample("{page.relative_to(ROOT).as_posix()}")' in tests
        )
    assert samples("README.md", "python") == samples("docs/tutorial.md", "python")


def test_every_link_leads_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in slugs, (page.name, file, anchor)


@pytest.mark.slow
def test_five_lines_balance_the_pole():
    names = run_sample("docs/tutorial.md")
    assert names["hamflow"].evaluate(names["agent"], names["env"], 5).integrated_return > 150
    assert names["agent"].act([0.0, 0.0, 0.1, 0.5]) == 1


def test_the_commands_for_a_user_s_class_run(monkeypatch, tmp_path):
    shutil.copy(ROOT / "recipes" / "own_systems" / "thermal.py", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for line in samples("docs/tutorial.md", "bash")[-1].splitlines():
        _, *arguments = shlex.split(line, comments=True)
        assert main(arguments + TINY * (arguments[0] == "train")) == 0
    assert (tmp_path / "room.onnx").exists()


def test_the_config_file_is_read():
    Path("run.toml").write_text(*samples("docs/reference.md", "toml"))
    assert main(["train", "picard", "--config", "run.toml", "--out", "run", *TINY]) == 0
    assert '"states": 4' in Path("run/config.json").read_text()


@pytest.mark.slow
def test_the_tank_is_filled_and_drained():
    low, high = run_sample("docs/how-to/your-environment.md")["agent"].act([[0.2], [1.8]])
    assert low > 0.8 and high < 0.1


@pytest.mark.slow
def test_the_sde_gives_the_answers_that_its_page_states():
    agent = run_sample("docs/how-to/your-sde.md")["agent"]
    assert agent.act([1.0])[0] == pytest.approx(-0.776, abs=0.15)
    assert agent.value([1.0]) == pytest.approx(-0.563, abs=0.08)


def test_a_log_gives_the_answers_that_its_page_states():
    agent = run_sample("docs/how-to/logs.md")["agent"]
    assert agent.logged_value([1.0]) == pytest.approx(-0.83, abs=0.2)
    assert agent.act([1.0])[0] == pytest.approx(-0.78, abs=0.3)


def test_a_run_is_stopped_resumed_and_trained_further():
    names = run_sample("docs/how-to/runs.md")
    saved = names["hamflow"].load("agents/further", names["layers"])
    assert saved.act([1.0]) == names["further"].act([1.0]) != names["agent"].act([1.0])


def test_a_run_is_judged_and_set_beside_a_controller():
    names = run_sample("docs/how-to/judging.md")
    assert names["agent"].verdict.ok and names["gains"].std() < names["theirs"].standard_error * 10


def test_a_sweep_ranks_the_longer_training_first():
    assert run_sample("docs/how-to/scale.md")["ranks"][0].label == "ct_sac,updates=400"


def test_both_exports_act_as_the_agent_does():
    names = run_sample("docs/how-to/deployment.md")
    expected = pytest.approx(names["agent"].act(names["observation"]), abs=1e-4)
    assert names["from_onnx"][0] == expected and names["from_torch"].numpy() == expected


@pytest.mark.slow
def test_the_heater_s_controller_is_improved_and_exported():
    names = run_sample("docs/how-to/real-plants.md")
    agent, controller = names["agent"], names["agent"].controller()
    ours, theirs = (names["hamflow"].evaluate(x, names["env"]) for x in (agent, names["PI"]()))
    assert agent.verdict.ok and ours.integrated_return > 0.9 * theirs.integrated_return
    assert names["action"][0] == pytest.approx([controller([x]) for x in (1, 0.9)][1], abs=1e-4)


def test_the_built_in_tasks_are_made():
    names = run_sample("docs/tasks.md")
    assert [names[x].mean_duration for x in ("hard", "regular")] == pytest.approx([0.0008, 0.01])


def test_an_algorithm_of_the_reader_s_own_changes_what_is_learned():
    names = run_sample("docs/how-to/extending.md")
    # Riccati's action at the cost 1.5a². Without the penalty it is −0.78.
    assert names["again"].act([1.0])[0] == pytest.approx(-0.315, abs=0.2)
    assert names["again"].settings.thrift == 1


def test_the_results_page_has_the_figures_of_the_result_files(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "recipes" / "benchmarks")
    page = (ROOT / "docs" / "results.md").read_text("utf-8")
    assert importlib.import_module("results_page").rewritten(page) == page


def test_the_manual_is_short():
    pages = (page for page in PAGES if page.name != "results.md")
    assert sum(len(page.read_text("utf-8").split()) for page in pages) < 13_000


def test_the_sample_of_a_user_s_own_loop_learns_that_large_actions_are_costly():
    names = run_sample("docs/how-to/torchrl.md")
    state = names["env"].reset()
    still, hard = (
        names["rate"](state.set("action", state["observation"] * 0 + push))["advantage_rate"].mean()
        for push in (0.0, 4.0)
    )
    assert (still - hard).item() == pytest.approx(0.5 * 4**2, rel=0.3)
