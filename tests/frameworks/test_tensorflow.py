from tests.frameworks.jobs import HEAVY, follow, hosts_and_states

pytestmark = HEAVY


def test_a_parameter_server_run_ends_with_its_chief(cluster):
    output = follow(cluster, "--job", "examples/tensorflow/parameter_server.yaml")
    assert "the variable is on /job:ps/" in output
    assert "final slope 3.000" in output
    assert hosts_and_states(cluster) == {
        "chief-0": ("gpu1", "succeeded"),
        "ps-0": ("gpu1", "stopped"),
        "w-0": ("gpu1", "stopped"),
        "w-1": ("gpu2", "stopped"),
    }


def test_mirrored_workers_average_over_both_hosts(cluster):
    output = follow(cluster, "--job", "examples/tensorflow/mirrored.yaml")
    assert output.count("final slope 1.500") == 2
    assert hosts_and_states(cluster) == {"w-0": ("gpu1", "succeeded"), "w-1": ("gpu2", "succeeded")}


def test_the_mirrored_worker_that_failed_first_is_named(cluster):
    example = (cluster.project / "examples/tensorflow/mirrored.py").read_text()
    fault = "        step()\n        assert index == 0, 'bad batch'\n"
    cluster.write("examples/tensorflow/mirrored.py", example.replace("        step()\n", fault))
    follow(cluster, "--job", "examples/tensorflow/mirrored.yaml", check=1)
    failure = cluster.status()["failure"]
    assert failure["process"] == "w-1" and "bad batch" in failure["excerpt"]
