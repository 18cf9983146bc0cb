import json
import subprocess
import sys

import pytest
from confluent_kafka.admin import AclOperation, ResourcePatternType, ResourceType

from tests.unit.config.configs import YAML, pipeline
from transom.cli.main import main
from transom.plan import Topics, deployment_from
from transom.plan.acls import acls


@pytest.fixture
def transom(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("POLARS_MAX_THREADS", "1")

    def run(config, *arguments):
        (tmp_path / "c.yaml").write_text(config)
        monkeypatch.setattr(sys, "argv", ["transom", *arguments])
        with pytest.raises(SystemExit) as raised:
            main()
        return raised.value.code, *capsys.readouterr()

    return run


def test_check_prints_the_plan_the_topics_and_the_acls_but_no_secret(transom):
    secrets = "kafka: {client: {sasl.password: hunter2}}\nhttp: {token: hunter2}\n"
    code, out, err = transom(YAML + secrets, "check", "c.yaml")
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert (code, err) == (0, "")
    assert "window tumbling, size 10s" in lines
    assert "columns window_start timestamp, window_end timestamp, key string, n int" in lines
    needs = "cleanup.policy=compact segment.bytes=67108864 segment.ms=3600000"
    assert f"changelog transom.p.changelog as many as the input {needs}" in lines
    assert "TransactionalId transom.p. prefixed Write" in lines
    assert "hunter2" not in out


def test_a_bad_config_exits_2_with_only_its_problems(transom):
    assert transom(YAML.replace("10s", "10"), "check", "c.yaml") == (
        2,
        "",
        "c.yaml:4: pipelines.p.window.size: 10 has no unit\n"
        "  fix: write 10s for seconds or 10ms for milliseconds\n",
    )


def test_one_of_several_pipelines_can_be_picked(transom):
    both = YAML.replace("  p:", "  p: &p") + "  other: *p\n"
    code, out, _ = transom(both, "check", "c.yaml", "--pipeline", "other")
    assert (code, "transom.other" in out, "transom.p" in out) == (0, True, False)
    code, _, err = transom(both, "check", "c.yaml", "--pipeline", "othre")
    assert (code, err) == (2, "the config has no pipeline `othre`; did you mean `other`?\n")


def test_schema_prints_json(transom):
    code, out, _ = transom("", "schema")
    assert (code, json.loads(out)["required"]) == (0, ["pipelines"])


def test_a_regrouped_pipeline_has_an_exchange_and_the_acls_to_use_it():
    settings = pipeline(input={"topics": ["b", "a"]}, output={"topic": "o", "updates": {"topic": "u"}})
    deployment = deployment_from(
        {"kafka": {"prefix": "x", "create_topics": False}, "pipelines": {"p": settings}}
    )
    assert deployment.pick(None).topics == Topics(
        ("a", "b"), "o", "u", "x.p.dead-letters", "x.p.changelog", "x.p.manifest", "x.p.exchange"
    )
    granted = {}
    for acl in acls(deployment):
        resource = ResourceType[acl.resource], acl.name, ResourcePatternType[acl.pattern]
        granted.setdefault(resource, set()).add(AclOperation[acl.operation].name)
    assert {name: operations for (_, name, _), operations in granted.items()} == {
        "a": {"READ"},
        "b": {"READ"},
        "o": {"WRITE", "DESCRIBE_CONFIGS"},
        "u": {"WRITE", "DESCRIBE_CONFIGS"},
        "x.p.dead-letters": {"WRITE", "DESCRIBE_CONFIGS"},
        "x.p.changelog": {"READ", "WRITE", "DESCRIBE_CONFIGS"},
        "x.p.manifest": {"READ", "WRITE", "DESCRIBE_CONFIGS"},
        "x.p.exchange": {"READ", "WRITE", "DESCRIBE_CONFIGS", "DELETE"},
        "x.p": {"READ"},
        "x.p.": {"WRITE"},
    }


def test_create_is_asked_for_only_on_topics_that_a_worker_may_create():
    needed = acls(deployment_from({"pipelines": {"p": pipeline()}}))
    created = {acl.name for acl in needed if acl.operation == "CREATE"}
    assert created == {"out", "transom.p.dead-letters", "transom.p.changelog", "transom.p.manifest"}


def test_polars_is_not_imported_before_main_can_limit_its_threads():
    probe = "import sys, transom.cli.main; print('polars' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "False\n"
