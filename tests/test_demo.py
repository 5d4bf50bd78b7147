from pathlib import Path
from runpy import run_path


def test_the_demo_prints_a_figure_for_each_race(capsys):
    run_path(Path(__file__).parents[1] / "examples/demo.py")["main"](3000)
    races = [line for line in capsys.readouterr().out.splitlines() if line.count(" s ") == 2]
    assert [line.partition(":")[0] for line in races] == ["A whole program", *["A prepared index"] * 2, "k-means"]
    assert all(float(line.split()[-1]) >= 0 for line in races)
