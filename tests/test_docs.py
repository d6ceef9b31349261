import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run_sample(page):
    (sample,) = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    names = {}
    exec(sample, names)
    return names


def test_the_guide_s_sample_gives_the_answers_that_it_states(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    agent = run_sample("docs/guide.md")["agent"]
    assert agent.act([1.0])[0] == pytest.approx(-0.776, abs=0.15)
    assert agent.value([1.0]) == pytest.approx(-0.563, abs=0.08)


def test_the_sample_of_a_user_s_own_loop_learns_that_large_actions_are_costly():
    names = run_sample("docs/picard.md")
    state = names["env"].reset()
    still, hard = (
        names["rate"](state.set("action", state["observation"] * 0 + push))["advantage_rate"].mean()
        for push in (0.0, 4.0)
    )
    assert (still - hard).item() == pytest.approx(0.5 * 4**2, rel=0.3)
