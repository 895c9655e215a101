"""How many processes a role has, and the values of each."""

from itertools import product
from math import prod

from orchestrator.config import limits
from orchestrator.config.problems import Problems
from orchestrator.config.schema.shapes import Section


def combinations(matrix: Section) -> int:
    return prod(series.size for series in matrix.values.values())


def stated_count(name: str, role: Section, problems: Problems) -> int | str | None:
    """The count that `count`, `each`, `matrix` or `cards` gives; None if none of them does."""
    count: int | str | None = role.get("count")
    rows = _row_count(role, problems)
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


def rows_of(role: Section) -> list[dict[str, str]]:
    """The rows of `each`, times the combinations of `matrix`; the last key changes fastest."""
    each, matrix = role.section("each").values, role.section("matrix").values
    if not (each or matrix) or _size(role) > limits.PROCESSES:
        return []
    sides = list(zip(*each.values(), strict=False)) or [()]
    return [
        dict(zip([*each, *matrix], side + combination, strict=True))
        for side in sides
        for combination in product(*matrix.values())
    ]


def _size(role: Section) -> int:
    each, matrix = role.section("each"), role.section("matrix")
    longest = max((series.size for series in each.values.values()), default=1)
    return int(longest) * combinations(matrix) if each.values or matrix.values else 0


def _row_count(role: Section, problems: Problems) -> int:
    each = role.section("each")
    sizes = {key: series.size for key, series in each.values.items()}
    if len(set(sizes.values())) > 1:
        problems.add(
            role.at("each"),
            "the lists of `each` differ in length: "
            + ", ".join(f"{key} has {size}" for key, size in sizes.items()),
            "Make them equally long, or use `matrix` for every combination.",
        )
    return _size(role)
