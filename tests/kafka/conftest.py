from contextlib import closing

import pytest

from tests.kafka.harness import Rig


@pytest.fixture
def rig(kafka, tmp_path):
    with closing(Rig(kafka.bootstrap, tmp_path)) as made:
        yield made
