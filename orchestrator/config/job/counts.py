"""Work out how many processes a role has, and the values of each."""

from itertools import product
from math import prod

from orchestrator.config import limits
from orchestrator.config.problems import Problems
from orchestrator.config.schema.shapes import Section


def count_combinations(matrix: Section) -> int:
    return prod(series.size for series in matrix.values.values())


def read_count(name: str, role: Section, problems: Problems) -> int | str | None:
    """Return the count that `count`, `each`, `matrix` or `cards` gives, if any of them does."""
    count: int | str | None = role.get("count")
    _check_equal_lengths(role, problems)
    rows = _count_rows(role)
    cards = len(role.get("cards", []))
    if count == 0:
        return 0
    if rows > limits.PROCESSES:
        problems.add(
            role.at("matrix" if "matrix" in role else "each"),
            f"{name} has more processes than the limit of {limits.PROCESSES:,}",
            "The job's `matrix` makes trials, which wait their turn.",
        )
        return 1
    if count is None:
        count = rows or cards or None
    if rows and (not isinstance(count, int) or count % rows):
        problems.add(
            role.at("count"),
            f"{name} has values for {rows} processes, but its count is {count}",
            f"Leave the count out, or make it a multiple of {rows}.",
        )
    elif cards and cards != count:
        problems.add(
            role.at("cards"),
            f"the cards of {name} number {cards}, but its count is {count}",
            "List one card for each process; a card may be repeated.",
        )
    return count


def expand_rows(role: Section) -> list[dict[str, str]]:
    """Cross the rows of `each` with the combinations of `matrix`. The last key changes fastest."""
    each = role.section("each").values
    matrix = role.section("matrix").values
    if not (each or matrix) or _count_rows(role) > limits.PROCESSES:
        return []
    each_rows = list(zip(*each.values(), strict=False)) or [()]
    return [
        dict(zip([*each, *matrix], row + combination, strict=True))
        for row in each_rows
        for combination in product(*matrix.values())
    ]


def _count_rows(role: Section) -> int:
    each = role.section("each")
    matrix = role.section("matrix")
    longest = max((series.size for series in each.values.values()), default=1)
    return int(longest) * count_combinations(matrix) if each.values or matrix.values else 0


def _check_equal_lengths(role: Section, problems: Problems) -> None:
    each = role.section("each")
    sizes = {key: series.size for key, series in each.values.items()}
    if len(set(sizes.values())) > 1:
        problems.add(
            role.at("each"),
            "the lists of `each` differ in length: "
            + ", ".join(f"{key} has {size}" for key, size in sizes.items()),
            "Make them equally long, or use `matrix` for every combination.",
        )
