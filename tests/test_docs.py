import json
import re
import shlex
import tomllib

import pytest
import tensorflow as tf

from docs import generate
from tests.support.trainers import ROOT, small
from tfrl.cli.train_arguments import parse_train_arguments
from tfrl.config.on_policy import PPOConfig
from tfrl.config.resolve import resolve
from tfrl.tuning.search import SearchSpace

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_of_a_page_runs(page):
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), {"__name__": __name__})


def test_documented_commands_and_config_files_are_valid(tmp_path):
    shell = "\n".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", "")
    commands = [
        shlex.split(line, comments=True) for line in re.findall(r"python -m tfrl\.train (--algo [^&\n]*)", shell)
    ]
    (text,) = blocks(ROOT / "docs/using.md", "toml")
    (tmp_path / "c.toml").write_text(text)
    assert len(commands) > 8 and tomllib.loads(text)
    for arguments in [*commands, ["--config", "c.toml"]]:
        parsed = parse_train_arguments(arguments, description=None)
        assert resolve(parsed.config_class, parsed.settings, parsed.preset)


def test_the_documented_search_file_is_valid():
    (text,) = blocks(ROOT / "docs/experiments.md", "toml")
    assert len(SearchSpace(tomllib.loads(text), PPOConfig).distributions) == 4


def test_the_serving_request_matches_the_signature():
    request = json.loads(*blocks(ROOT / "docs/deployment.md", "json"))
    model = tf.saved_model.load(str(small("PPO", "CartPole-v1").export("policy")))
    inputs = {name: tf.constant(value) for name, value in request["inputs"].items()}
    assert model.signatures[request["signature_name"]](**inputs)["action"].shape == (1,)


def test_generated_text_is_current():
    assert not [path.name for path, text in generate.pages().items() if path.read_text() != text]


def test_links_lead_somewhere():
    prose = {page: re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL) for page in PAGES}
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)#:]+)[#)]", prose[page])]
    assert links and not [link for page, link in links if not (page.parent / link).exists()]
