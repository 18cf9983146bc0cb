import pytest

from transom.plan import deployment_from
from transom.problems import UsageError


def test_a_password_in_the_brokers_address_is_refused_and_not_repeated():
    with pytest.raises(UsageError, match=r"credentials in `kafka\.client`") as refused:
        deployment_from({"kafka": {"bootstrap_servers": "me:hunter2@kafka:9092"}, "pipelines": {}})
    assert "hunter2" not in str(refused.value)
