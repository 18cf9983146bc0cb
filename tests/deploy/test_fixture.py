"""The pytest fixture, used as its page in the manual says."""

import re
import sys

from tests.deploy.tools import ROOT, attempt

OWN_BROKER = """
import pytest

@pytest.fixture(scope="session")
def transom_kafka():
    return {!r}
"""
UNMET_WAIT = """
def test_waiting_in_vain(run_transom):
    run_transom("transom.yaml").read("sales-1m", 1, timeout=0)
"""


def run_the_manuals_example(folder, addition=""):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/testing-on-kafka.md").read_text(), re.S))
    (folder / "transom.yaml").write_text(blocks["yaml"])
    (folder / "test_example.py").write_text(blocks["python"] + addition)
    return attempt(sys.executable, "-m", "pytest", "-q", "--tb=short", cwd=folder).stdout


def test_the_manuals_example_passes_and_a_wait_in_vain_says_why(kafka, tmp_path):
    shown = run_the_manuals_example(tmp_path, OWN_BROKER.format(kafka.bootstrap) + UNMET_WAIT)
    assert "1 failed, 1 passed" in shown, shown
    assert "0 of 1 records came on sales-1m. sales: " in shown
