"""Every test written in YAML: the project's own, the examples', the manual's, and any given from outside."""

import os
import re
from pathlib import Path

import pytest

from transom.native import NativeValues
from transom.plan import load
from transom.records import Batch
from transom.testing.case_file import read_cases
from transom.testing.cases import run_case

ROOT = Path(__file__).parent.parent
OWN = sorted([*ROOT.glob("tests/cases/*.yaml"), *ROOT.glob("config/*.test.yaml")])
EXAMPLES = sorted(set(ROOT.glob("config/*.yaml")) - set(OWN))
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```yaml\n" in page.read_text()
]


def named(path):
    return str(path.relative_to(ROOT))


def assert_all_pass(paths):
    failures = [(case.name, run_case(case)) for case in read_cases(paths)]
    assert failures
    told = [line for name, lines in failures if lines for line in (name, *lines)]
    assert not told, "\n".join(told)


@pytest.fixture(params=["python", "native"])
def each_reader(request, monkeypatch):
    """Cases run on a Kafka in memory, which here hands over its values as the native reader does."""
    if request.param == "native":
        packed = request.getfixturevalue("native").Values
        monkeypatch.setattr(
            "transom.kafka.memory.clients.Batch",
            lambda frame, values, headers: Batch(frame, NativeValues(packed(values)), headers),
        )


@pytest.mark.usefixtures("each_reader")
@pytest.mark.parametrize("path", OWN, ids=named)
def test_the_projects_own_cases_pass(path):
    assert_all_pass([path])


@pytest.mark.usefixtures("each_reader")
@pytest.mark.skipif(not os.environ.get("TRANSOM_TEST_DATA"), reason="TRANSOM_TEST_DATA is not set")
def test_the_cases_given_from_outside_pass():
    assert_all_pass(sorted(Path(os.environ["TRANSOM_TEST_DATA"]).glob("cases/*.yaml")))


@pytest.mark.parametrize("path", EXAMPLES, ids=named)
def test_an_example_is_a_valid_config_with_a_test_file(path):
    assert load(path).plans
    assert f"config: {path.name}\n" in path.with_suffix(".test.yaml").read_text()


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_a_pages_configs_are_valid_and_its_tests_pass(page, tmp_path, monkeypatch):
    """In a test, `config: transom.yaml` is the page's latest config, and `config/` is the project's."""
    monkeypatch.setenv("KAFKA_PASSWORD", "example")
    text = page.read_text()
    (tmp_path / "config").symlink_to(ROOT / "config")
    for block in re.finditer(r"^```yaml\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        in_place = "\n" * text.count("\n", 0, block.start(1)) + block[1]  # errors name the page's lines
        if re.search(r"^pipelines:", block[1], re.MULTILINE):
            (tmp_path / "transom.yaml").write_text(in_place)
            assert load(tmp_path / "transom.yaml").plans
        elif re.search(r"^steps:", block[1], re.MULTILINE):
            (tmp_path / page.name).write_text(in_place)
            assert_all_pass([tmp_path / page.name])
