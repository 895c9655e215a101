"""Fold numbered names into ranges. `config.host_ranges` expands them again."""

import re
from typing import Dict, Iterable, List, Tuple

_LAST_NUMBER = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)")


def fold(names: Iterable[str]) -> str:
    """Return the names' short form, such as `gpu[1-14],box`."""
    groups: Dict[Tuple[str, str], List[str]] = {}
    for name in dict.fromkeys(names):
        if "[" not in name and (match := _LAST_NUMBER.fullmatch(name)):
            groups.setdefault((match[1], match[3]), []).append(match[2])
        else:
            groups[name, "["] = []  # No numbered name has this key, so the name stays alone.
    return ",".join(
        _fold_group(before, after, numbers) for (before, after), numbers in groups.items()
    )


def _fold_group(before: str, after: str, numbers: List[str]) -> str:
    if not numbers:
        return before
    if len(numbers) == 1:
        return before + numbers[0] + after
    ranges: List[List[str]] = []
    for number in sorted(numbers, key=lambda text: (len(text), text)):
        if ranges and number == str(int(ranges[-1][-1]) + 1).zfill(len(ranges[-1][0])):
            ranges[-1].append(number)
        else:
            ranges.append([number])
    spans = (each[0] if len(each) == 1 else f"{each[0]}-{each[-1]}" for each in ranges)
    return f"{before}[{','.join(spans)}]{after}"
