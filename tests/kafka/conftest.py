from contextlib import closing

import pytest

from tests.kafka.harness import Rig
from tests.kafka.inline import Site


@pytest.fixture
def rig(kafka, tmp_path):
    with closing(Rig(kafka.bootstrap, tmp_path)) as made:
        yield made


@pytest.fixture
def site(rig, caplog):
    caplog.set_level("INFO", "transom")
    with closing(Site(rig)) as made:
        yield made
