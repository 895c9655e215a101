"""Compare the stacks of processes: fold the equal ones, and find the one that the rest wait for."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Dict, Hashable, List, Optional, Tuple

from orchestrator.core.model.stack import Frame, ProcessStacks, Program
from orchestrator.core.ranges import fold

# A thread whose innermost frame is in one of these files waits for other ranks.
_COLLECTIVE_FILES = (
    "torch/distributed/distributed_c10d.py",
    "torch/distributed/rendezvous.py",
    "torch/nn/parallel/distributed.py",
    "torch/autograd/",  # DistributedDataParallel reduces the gradients within `backward`.
    "jax/_src/distributed.py",
    "jax/experimental/multihost_utils.py",
)
_MOST_PARTS = 4
_STOPPED = ("stopped", "tracing stop")


@dataclass
class Fold:
    """These programs have equal main threads, or are equal in what the kernel says of them."""

    is_lead: bool  # They do their process's work, and are not a launcher or a loader's worker.
    members: List[Tuple[str, Program]] = field(default_factory=list)  # Each has its process.

    @property
    def example(self) -> Program:
        return self.members[0][1]

    @property
    def processes(self) -> List[str]:
        return list(dict.fromkeys(process for process, _ in self.members))


class Comparison:
    def __init__(self, processes: List[ProcessStacks]) -> None:
        self._folds: Dict[Hashable, Fold] = {}
        self._leads: Dict[str, List[Program]] = {}
        self._depths: Dict[str, int] = {}
        wholes = {}
        for each in processes:
            programs = each.programs or [_placeholder(each)]
            self._add(each.process, programs)
            wholes[each.process] = frozenset(map(_key, programs))
        leads = {name: frozenset(map(_key, own)) for name, own in self._leads.items()}
        same_lead = Counter(leads.values())
        same_whole = Counter(wholes.values())
        innocence = {
            name: (
                not any(program.state in _STOPPED for program in own),
                all(map(collective_of, own)),
                same_lead[leads[name]],
                same_whole[wholes[name]],
            )
            for name, own in self._leads.items()
        }
        self.suspects = sorted(innocence, key=lambda name: innocence[name])  # The odd one leads.
        self.has_odd_one = len(set(innocence.values())) > 1

    @property
    def folds(self) -> List[Fold]:
        """Return the folds, the odd one first, and those that only idle in a library last."""
        place = {name: position for position, name in enumerate(self.suspects)}

        def order(each: Fold) -> Tuple[bool, int, bool, bool, int]:
            is_idle = not each.is_lead and not own_frame(each.example)
            most_innocent = max(place[name] for name in each.processes)
            waits = bool(collective_of(each.example))
            return is_idle, most_innocent, not each.is_lead, waits, len(each.members)

        return sorted(self._folds.values(), key=order)

    def summary(self) -> str:
        """Return one line, such as `w-[0-1,3] wait in all_reduce; w-2 is at data.py:41`."""
        folds = self.folds
        leads = [each for each in folds if each.is_lead]
        shown = leads[: _MOST_PARTS - 1] + leads[_MOST_PARTS - 1 :][-1:]
        collectives = Counter(collective_of(each.example) for each in shown)
        parts = [
            self.sentence(each, with_line=collectives[collective_of(each.example)] > 1)
            for each in reversed(shown)
        ]
        children = (each for each in folds if not each.is_lead and self._explains_suspect(each))
        if child := next(children, None):
            parts.append(self.sentence(child))
        if len(leads) > len(shown):
            parts.append(f"the others are in {len(leads) - len(shown)} more places")
        return "; ".join(parts)

    def sentence(self, each: Fold, with_line: bool = True) -> str:
        """Say who the programs of a fold are, and where they are."""
        count = len(each.members)
        who = fold(each.processes)
        if not each.is_lead or count > len(each.processes) or self._has_siblings(each):
            is_launcher = each.example.depth < self._depths[each.processes[0]]
            is_child = each.example.depth > self._depths[each.processes[0]]
            if is_launcher:
                nouns = ("a launcher", "launchers")
            elif is_child:
                nouns = ("a child", "children")
            else:
                nouns = ("a program", "programs")
            who = f"{nouns[0]} of {who}" if count == 1 else f"{count} {nouns[1]} of {who}"
        return f"{who} {_predicate(each.example, count > 1, with_line)}"

    def _add(self, process: str, programs: List[Program]) -> None:
        python = [program for program in programs if program.threads]
        ranks = [program for program in python if collective_of(program)]
        in_own_code = [program for program in python if own_frame(program)]
        depth = min(program.depth for program in ranks or in_own_code or python or programs)
        leads = [program for program in python or programs if program.depth == depth]
        self._depths[process] = depth
        self._leads[process] = leads
        for program in programs:
            is_lead = program in leads
            each = self._folds.setdefault((is_lead, _key(program)), Fold(is_lead))
            each.members.append((process, program))

    def _has_siblings(self, each: Fold) -> bool:
        return any(len(self._leads[process]) > 1 for process in each.processes)

    def _explains_suspect(self, child: Fold) -> bool:
        """Say whether only the first suspect has such a child, and it is not idle."""
        program = child.example
        is_busy = not program.threads or program.state in _STOPPED or own_frame(program)
        suspect = self.suspects[0]
        is_launcher = program.depth < self._depths[suspect]
        return bool(is_busy) and not is_launcher and child.processes == [suspect]


def own_frame(program: Program) -> Optional[Frame]:
    """Return the innermost frame of the main thread that is not in a library."""
    frames = program.threads[0] if program.threads else []
    return next((frame for frame in reversed(frames) if not frame.is_library), None)


def collective_of(program: Program) -> str:
    """Return the function in which the program waits for other ranks, if it does."""
    name = ""
    for frame in reversed(program.threads[0] if program.threads else []):
        if frame.is_library and frame.file.startswith(_COLLECTIVE_FILES):
            name = frame.function
        elif not (name and frame.is_library):
            break
    return name


def location(frame: Frame) -> str:
    return f"{frame.file}:{frame.line}" if frame.line else frame.file


def _predicate(program: Program, is_plural: bool, with_line: bool) -> str:
    be = "are" if is_plural else "is"
    if not program.pid:
        return f"cannot be shown: {program.problem}"
    if not program.threads:
        where = f" in {program.waits_in}" if program.waits_in else ""
        why = f" ({program.problem})" if program.problem else ""
        state = "waiting for a device" if program.state == "disk sleep" else program.state
        return f"{be} `{program.name}`, {state}{where}{why}"
    frame = own_frame(program)
    at = f"at {location(frame or program.threads[0][-1])}"
    if program.state in _STOPPED:
        return f"{be} stopped {at}"
    if collective := collective_of(program):
        waits = f"{'wait' if is_plural else 'waits'} in {collective}"
        return f"{waits} {at}" if with_line and frame else waits
    return f"{be} {at}"


def _key(program: Program) -> Hashable:
    if program.threads:
        return program.depth, program.state in _STOPPED, tuple(program.threads[0])
    return program.depth, program.name, program.state, program.waits_in, program.problem


def _placeholder(stacks: ProcessStacks) -> Program:
    return Program(0, "", "", "", 0, problem=stacks.problem or "no program is running")
