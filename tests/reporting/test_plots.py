import json
from pathlib import Path

import numpy as np
import pytest

import tfrl

HEADER = "steps,time/elapsed,episode/mean_return\n"


def write_run(name, rows, **settings):
    Path(name).mkdir(parents=True)
    Path(name, "config.json").write_text(
        json.dumps({"algo": "ppo", "env": "E", "format_version": 1, "gamma": 0.9} | settings)
    )
    Path(name, "progress.csv").write_text(HEADER + rows)


def lines(figure):
    return {line.get_label(): line.get_xydata().tolist() for line in figure.axes[0].lines}


def test_seeds_become_one_line_in_a_band_and_other_settings_a_label():
    write_run("runs/a", "10,1,0\n20,2,10\n", seed=0)
    write_run("runs/b", "10,2,4\n20,4,30\n", seed=1, run_dir="other")
    write_run("runs/c", "10,1,7\n", gamma=r"$\x$")
    figure = tfrl.plot_runs("runs", out="curves.png")
    assert lines(figure) == {"ppo, gamma=0.9 (2 seeds)": [[10, 2], [20, 20]], r"ppo, gamma=$\x$": [[10, 7]]}
    assert set(figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]) == {0, 4, 10, 30}
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")
    assert lines(tfrl.plot_runs("runs/b", x="time", smooth=2)) == {"ppo": [[2, 4], [4, 17]]}


@pytest.mark.parametrize("tail", ["", "30,3", "30,3,12", "30,3,\n", "\n\n"])
def test_a_cut_last_line_or_a_missing_value_is_left_out(tail):
    write_run("run", "10,1,5\r\n20,2,6\r\n" + tail)
    np.testing.assert_array_equal(lines(tfrl.plot_runs("run"))["ppo"], [[10, 5], [20, 6]])


def test_an_empty_run_is_named(capsys):
    write_run("runs/empty", "")
    with pytest.raises(tfrl.UsageError, match="runs/empty has no rows"):
        tfrl.plot_runs("runs")
    write_run("runs/full", "10,1,5\n")
    assert len(lines(tfrl.plot_runs("runs"))) == 1 and "runs/empty" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": "episode/return"}, "Did you mean episode/mean_return"),
        ({"runs": "nowhere"}, "does not exist"),
        ({"out": "a.doc"}, ".png"),
    ],
)
def test_mistakes_name_their_cause(arguments, message):
    write_run("run", "10,1,5\n")
    with pytest.raises(tfrl.UsageError, match=message):
        tfrl.plot_runs(**{"runs": "run"} | arguments)


def test_the_work_of_a_plot_grows_in_proportion_to_the_runs(monkeypatch):
    for seed in range(100):
        write_run(f"runs/{seed}", "".join(f"{row},{row + seed / 100},1\n" for row in range(50)), seed=seed)
    comparisons, dumps = [], json.dumps
    monkeypatch.setattr(json, "dumps", lambda value: comparisons.append(value) or dumps(value))
    (points,) = lines(tfrl.plot_runs("runs", x="time")).values()
    assert len(comparisons) < 20 * 100 and len(points) == 2000
