import hamflow
from hamflow.cli import main
from hamflow.report import curves


def test_seeds_are_pooled_and_other_settings_kept_apart(tmp_path, tiny, capsys):
    runs = {"a": {"seed": 0}, "b": {"seed": 1}, "c": {"temperature": 0.2}}
    for name, settings in runs.items():
        hamflow.train("picard", hamflow.make("lq"), out=tmp_path / name, **settings, **tiny)
    groups = curves._groups([tmp_path / name for name in runs])
    assert {label: len(group) for label, group in groups.items()} == {
        "picard on lq": 2,
        "picard on lq, temperature=0.2": 1,
    }
    command = ["plot", *(str(tmp_path / name) for name in runs), "--out", str(tmp_path / "a.png")]
    assert main(command) == 0
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert main([*command, "--column", "reward_summ"]) == 1
    assert "Did you mean 'reward_sum'" in capsys.readouterr().err
    assert main(["plot", str(tmp_path)]) == 1
