from tests.deploy.test_fixture import run_the_manuals_example


def test_the_manuals_example_passes_on_kafka_in_a_container(tmp_path):
    shown = run_the_manuals_example(tmp_path)
    assert "1 passed" in shown, shown
