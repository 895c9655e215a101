"""Work out the values of a sweep's trials, and check the keys that only a sweep has."""

from orchestrator.config import limits
from orchestrator.config.job.counts import count_combinations
from orchestrator.config.problems import Problems
from orchestrator.config.schema.shapes import Section
from orchestrator.core.model.job import Job


def swept_keys(job: Section) -> Section:
    """Return the keys whose values differ from trial to trial."""
    return job.section("sample") | job.section("matrix")


def expand_matrix(job: Section, problems: Problems) -> dict[str, list[str]]:
    matrix = job.section("matrix")
    if count_combinations(matrix) > limits.TRIALS:
        problems.add(
            job.at("matrix"),
            f"the matrix has more trials than the limit of {limits.TRIALS:,}",
            "Check the ranges' ends, or split the sweep.",
        )
        return {}
    return {key: list(series) for key, series in matrix.values.items()}


def draw_sample(job: Section, problems: Problems) -> dict[str, list[str]]:
    distributions = job.section("sample").values
    count = job.get("trials")
    if not (distributions and count):
        return {}
    combinations = count_combinations(job.section("matrix"))
    if combinations <= limits.TRIALS < count * combinations:
        message = (
            f"{count:,} draws for each of the matrix's {combinations:,} combinations are more "
            f"trials than the limit of {limits.TRIALS:,}"
        )
        problems.add(job.at("trials"), message, "Draw fewer, or split the sweep.")
        return {}
    if count * len(distributions) > limits.DRAWN_VALUES:
        message = (
            f"{count:,} draws of {len(distributions)} keys are more values than the limit of "
            f"{limits.DRAWN_VALUES:,}"
        )
        problems.add(job.at("trials"), message, "Split the sweep, with a `sample_seed` for each.")
        return {}
    seed = job.get("sample_seed", 0)
    return {name: each.draws(name, seed, count) for name, each in distributions.items()}


def check_sweep(job: Job, section: Section, problems: Problems) -> None:
    has_sample = _has_keys(section, "sample")
    if has_sample and "trials" not in section:
        message = "`sample` needs `trials`, which says how many draws to make"
        problems.add(section.at("sample"), message, "Add `trials: 40`, or --trials 40.")
    for key in ("trials", "sample_seed"):
        if key in section and not has_sample:
            message = f"`{key}` belongs to a random search, and this job has no `sample`"
            problems.add(section.at(key), message, f"Add one, or remove `{key}`.")
    purposes = {"parallel": "limits", "early_stop": "compares"}
    for key, verb in purposes.items():
        if key in section and not (has_sample or _has_keys(section, "matrix")):
            message = f"`{key}` {verb} the trials of a sweep, and this job has no `matrix`"
            problems.add(section.at(key), f"{message} or `sample`", f"Add one, or remove `{key}`.")
    if job.early_stop and not ("minimize" in section or "maximize" in section):
        message = "`early_stop` compares trials by a goal, and this job has none"
        problems.add(section.at("early_stop"), message, "Add `minimize` or `maximize`.")


def _has_keys(job: Section, key: str) -> bool:
    """A mapping that was refused counts too, so that one mistake is not reported twice."""
    return key in job and (key not in job.values or bool(job.section(key).places))
