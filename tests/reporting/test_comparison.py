import json
from pathlib import Path

import numpy as np
import pytest

import tfrl
from tfrl import compare, plot
from tfrl.reporting.comparison import bootstrap_interval, interquartile_mean


def write_run(folder, score, **settings):
    Path(folder).mkdir(parents=True)
    config = {"algo": "ppo", "env": "Shop-v0", "gamma": 0.9, "format_version": 2} | settings
    Path(folder, "config.json").write_text(json.dumps(config))
    Path(folder, "progress.csv").write_text(
        f"steps,episode/mean_return,eval/mean_return\n10,1,0\n20,2,{score}\n30,3,\n"
    )


@pytest.fixture(autouse=True)
def runs():
    for seed, score in enumerate([1, 2, 4, 101]):
        write_run(f"runs/a/{seed}", score, seed=seed)
    write_run("runs/b", 7, seed=0, gamma=0.5)


def test_the_statistics_match_worked_numbers():
    assert interquartile_mean([100, 1, 2, 4, -50, 3, 5, 6]) == 3.5
    scores = np.random.default_rng(0).normal(size=400)
    np.testing.assert_allclose(
        bootstrap_interval(scores), scores.mean() + np.array([-1.96, 1.96]) * scores.std() / 20, atol=0.005
    )


def test_each_group_of_seeds_is_a_row(capsys):
    compare.main(["runs", "--json", "--baselines", "a=b=2.5"])
    first, second, baseline = json.loads(capsys.readouterr().out)
    assert (first["settings"], first["seeds"], first["steps"]) == (
        {"algo": "ppo", "gamma": 0.9},
        [0, 1, 2, 3],
        [20] * 4,
    )
    assert (first["mean"], first["iqm"]) == (27, 3) and 1 <= first["low"] < 3 and 50 < first["high"] < 101
    assert (second["label"], second["mean"], second["low"]) == ("ppo, gamma=0.5", 7, None)
    assert (baseline["label"], baseline["mean"]) == ("a=b", 2.5)


def test_a_function_scores_runs_and_labels_stay_text():
    rows = tfrl.compare_runs(["runs/b", "runs/a"], lambda run: len(run.parts), labels=["<b>", "first"])
    assert [(row["label"], row["mean"]) for row in rows] == [("<b>", 2), ("first", 3)]
    assert "&lt;b&gt;" in rows._repr_html_()
    with pytest.raises(tfrl.UsageError, match="has no value for steps"):
        tfrl.compare_runs("runs", "steps", baselines={"rule": tfrl.Evaluation(6.0, 0.0, [6.0], [1], None, None)})
    with pytest.raises(tfrl.UsageError, match="There are 3 labels"):
        tfrl.compare_runs("runs", labels=["x", "y", "z"])


def test_runs_that_were_evaluated_elsewhere_are_not_seeds_of_one_experiment():
    write_run("runs/a/4", 5, seed=4, eval_env_kwargs={"period": "test"})
    assert [len(row["runs"]) for row in tfrl.compare_runs("runs/a")] == [4, 1]


def test_a_plot_has_a_panel_for_each_column_with_baselines_and_own_labels():
    heuristic = tfrl.Evaluation(6.0, 0.0, [6.0], [1], None, None)
    columns = ["episode/mean_return", "eval/mean_return"]
    figure = tfrl.plot_runs("runs", columns, baselines={"_rule": heuristic, "zero": 0.5}, labels=["far", "near"])
    last_values = [[line.get_ydata()[-1] for line in axes.lines] for axes in figure.axes]
    assert last_values == [[3, 3, 6, 0.5], [27, 7, 6, 0.5]]
    assert [text.get_text() for text in figure.axes[0].get_legend().texts] == ["far (4 seeds)", "near", "_rule", "zero"]
    plot.main(["runs", "--y", columns[0], "--y", columns[1], "--baselines", "rule=-3", "--out", "both.svg"])
    assert "rule" in Path("both.svg").read_text()
