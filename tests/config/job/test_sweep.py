"""Random search: what is drawn, and which keys are refused."""

from statistics import median

import pytest

from orchestrator.config.job.flags import convert_arguments
from orchestrator.core.model.job import Job
from orchestrator.core.wire import codec

SEARCH = """\
command: train {lr} {drop} {layers} {act}
sample: {lr: "log:1e-5..1e-1", drop: "uniform:0..0.5", layers: "int:2..8", act: [relu, gelu]}
trials: 1000
"""


def test_draws_follow_their_distributions(project):
    drawn = project.job(SEARCH).sample
    rates = [float(text) for text in drawn["lr"]]
    assert 1e-5 <= min(rates) < 2e-5 and 0.05 < max(rates) <= 0.1
    assert 5e-4 < median(rates) < 2e-3
    drops = [float(text) for text in drawn["drop"]]
    assert min(drops) >= 0 and max(drops) <= 0.5 and 0.22 < median(drops) < 0.28
    assert set(drawn["layers"]) == set("2345678")
    assert set(drawn["act"]) == {"relu", "gelu"}
    assert len(set(zip(drawn["layers"], drawn["act"], strict=True))) == 14


def test_a_narrow_range_keeps_enough_digits(project):
    job = project.job("command: t {b}", sample=["b=uniform:0.9999..0.99999"], trials="50")
    assert len(set(job.sample["b"])) > 45
    assert all(0.9999 <= float(text) <= 0.99999 for text in job.sample["b"])


def test_draws_are_seeded_and_stored_and_more_trials_only_add_to_them(project):
    job = project.job(SEARCH)
    assert codec.loads(Job, codec.dumps(job)).trial_values(7) == job.trial_values(7)
    assert project.job(SEARCH, trials="5").sample["lr"] == job.sample["lr"][:5]
    assert project.job(SEARCH, sample_seed="1").sample["lr"] != job.sample["lr"]


def test_flags_and_the_api_draw_as_the_file_does(project):
    expected = project.job(SEARCH).sample
    command = "command: train {lr} {act}"
    by_flags = project.job(command, sample=["act=relu,gelu", "lr=log:1e-5..1e-1"], trials="1000")
    sample = {"lr": "log:1e-5..1e-1", "act": ("relu", "gelu")}
    by_api = project.job(command, **convert_arguments({"sample": sample, "trials": 1000}))
    assert by_flags.sample == by_api.sample == {"lr": expected["lr"], "act": expected["act"]}


def test_every_draw_meets_every_combination_of_the_matrix(project):
    job = project.job(
        "command: t {x} {seed}\nvars: {x: 1}",
        hosts="a,b",
        sample=["x=uniform:0..1"],
        matrix=["seed=1..3"],
        trials="2",
    )
    rows = [job.trial_values(number) for number in job.trials()]
    assert rows == [{"x": x, "seed": seed} for x in job.sample["x"] for seed in "123"]
    assert (job.roles[0].count, job.roles[0].vars) == (1, {})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"sample": ["x=log:0..1"]}, "cannot start at 0"),
        ({"sample": ["x=uniform:2..1"]}, "does not rise"),
        ({"sample": ["x=int:0.5..3"]}, "whole numbers"),
        ({"sample": ["x=lgo:1e-5..1e-2"]}, "not a distribution"),
        ({"sample": ["x=0.1..0.5"]}, "not a distribution"),
        ({"sample": ["x=log:1e-5,1e-2"]}, "not a distribution"),
        ({"sample": ["x=0,log:1..2"]}, "one of several"),
        ({"sample": ["x=1..999999999999"]}, "int:FIRST..LAST"),
        ({"sample": ["x=1,2", "y=1,2"]}, "nothing uses {y}"),
        ({"sample": ["x=1,2"], "matrix": ["x=1,2"]}, "both here and from"),
        ({"sample": ["x=1,2"], "matrix": ["y=1..50000"]}, "more trials than the limit"),
        ({"matrix": ["x=1,2"]}, "has no `sample`"),
        ({"sample": ["x=1,2"], "early_stop": "3"}, "Add `minimize` or `maximize`"),
        ({"each": ["x=1,2"], "early_stop": "3", "minimize": "a"}, "compares the trials of a sweep"),
    ],
)
def test_mistakes_are_refused(project, flags, message):
    assert message in project.refusal(project.job, "command: t {x}", trials="3", **flags)


def test_a_sample_needs_trials(project):
    assert "needs `trials`" in project.refusal(project.job, "command: t {x}", sample=["x=1,2"])
