from pathlib import Path

import pytest

import tfrl
from tfrl.config.algorithms import ALGORITHMS
from tfrl.config.resolve import resolve
from tfrl.tuning.plan import plan_study
from tfrl.tuning.search import SearchSpace, usual_search
from tfrl.tuning.storage import open_study


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_each_usual_space_holds_the_defaults_and_only_values_that_the_algorithm_takes(algo):
    fixed = {"gamma": 0.5} | ({"dataset": "steps.npz"} if algo == "iql" else {})
    config = resolve(ALGORITHMS[algo], fixed)
    space = SearchSpace(usual_search(config, fixed), ALGORITHMS[algo])
    assert "gamma" not in space.distributions and len(space.distributions) >= 4
    assert resolve(ALGORITHMS[algo], fixed | space.settings_for(space.params_of(config))) == config
    assert len({repr(resolve(ALGORITHMS[algo], fixed | values)) for values in space.extremes()}) > 8


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gama = [0.9]", "Did you mean gamma"),
        ("gamma = []", "choices is empty"),
        ("gamma = {low = 0.9, high = 0.9}", "range from 0.9 to 0.9 is empty"),
        ("gamma = {low = 0.9, high = 2}", "at most 1"),
        ("gamma = {min = 0.9, high = 1}", "has no 'min'"),
        ("gamma = 0.9", "give a list"),
        ("ent_coef = {low = 0, high = 1, log = true}", "ent_coef"),
        ("sequence_units = [8, 16]", "needs sequence_model"),
        ("total_steps = [1, 2]", "cannot be searched"),
        ("clip_range = [0.1]", "both given and searched"),
        ("", "search is empty"),
    ],
)
def test_a_mistake_in_a_search_file_is_named_before_any_trial(text, message):
    Path("search.toml").write_text(text)
    with pytest.raises(tfrl.UsageError, match=message):
        tfrl.tune_hyperparameters("ppo", run_dir="study", search="search.toml", clip_range=0.3)
    assert not Path("study").exists()


def test_a_stored_study_can_neither_name_code_nor_keep_the_direction_of_a_false_start():
    def plan(**settings):
        return plan_study("ppo", ALGORITHMS["ppo"], settings, None, {"gamma": [0.9]}, [], trust=False)

    with open_study(Path(), plan()) as study:
        study.ask().suggest_categorical("wrappers", ["os:abort"])
    with open_study(Path(), plan()) as study, pytest.raises(tfrl.UsageError, match="outside the search"):
        plan().space.settings_for(study.trials[0].params)
    with open_study(Path(), plan(best_mode="min")) as study:
        assert (study.direction.name, study.trials) == ("MINIMIZE", [])
