import pytest

from tests.frameworks.jobs import HEAVY, follow, hosts_and_states

pytestmark = HEAVY


def test_gradients_are_summed_over_hosts_whose_names_are_loopback(cluster):
    assert cluster.hosts["gpu2"].run("getent hosts gpu2").stdout.startswith("127.0.1.1")
    output = follow(cluster, "--job", "examples/jax/job.yaml")
    assert output.count("final slope 1.500") == 2
    assert hosts_and_states(cluster) == {"w-0": ("gpu1", "succeeded"), "w-1": ("gpu2", "succeeded")}


@pytest.mark.parametrize("culprit", [0, 1])
def test_an_exception_ends_the_run_and_is_named(cluster, culprit):
    example = (cluster.project / "examples/jax/train.py").read_text()
    fault = f"        assert step < 5 or jax.process_index() != {culprit}, 'bad batch'\n"
    mark = "        if step % 20"
    cluster.write("examples/jax/train.py", example.replace(mark, fault + mark))
    follow(cluster, "--job", "examples/jax/job.yaml", check=1)
    failure = cluster.status()["failure"]
    # JAX by itself would wait for five minutes, and then abort.
    assert (failure["process"], failure["ending"]) == (f"w-{culprit}", "exit code 1")
    assert "bad batch" in failure["excerpt"]
