"""Define the kinds of single value that keys take."""

import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePosixPath

from orchestrator.config import limits, values
from orchestrator.config.distributions import Distribution, parse_distribution
from orchestrator.config.document import NO_BREAK_HINT, Node, Scalar, is_null, list_items
from orchestrator.config.problems import Problems, quote, suggest
from orchestrator.config.schema.shapes import ListOf, Schema, Shape, Value
from orchestrator.core.command.bash import Context, contexts
from orchestrator.core.command.placeholders import BUILT_IN, NAME
from orchestrator.core.errors import BadInput
from orchestrator.core.model.job import PER_GPU, PER_HOST

# An editor's YAML parser turns 010 and no into a number and a boolean. We keep them as text.
_ANY_SCALAR: Schema = {"type": ["string", "number", "boolean", "null"]}
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_OUR_VARIABLES = re.compile("ORCH_(RUN|PROCESS|ROLE|INDEX|ADDRESS|PORT|LOGDIR|RESTARTS|CLUSTER)")
_VARIABLE = "[A-Za-z_][A-Za-z0-9_]*"
_ROLE = "(?!tb$|t[0-9]+$|.*-[0-9]+$)[A-Za-z][A-Za-z0-9_-]{0,39}"
_CARD = "(?:0|[1-9][0-9]{0,3}|(?:GPU|MIG)-[A-Za-z0-9/-]+)"
_PRINTABLE = r"[^\x00-\x1f\x7f-\x9f]"


def _match(pattern: str, text: str) -> str:
    if not re.fullmatch(pattern, text):
        raise ValueError(text)
    return text


def _pattern(pattern: str) -> Schema:
    return _ANY_SCALAR | {"pattern": f"^(?:{pattern})$"}


def matching(expected: str, pattern: str, hint: str = "") -> Value:
    def parse(text: str) -> str:
        return _match(pattern, text)

    return Value(expected, parse, _pattern(pattern), hint)


def whole(least: int, most: int) -> Value:
    def parse(text: str) -> int:
        number = int(_match(r"[0-9][0-9_]{0,17}", text.strip()))
        if not least <= number <= most:
            raise ValueError(text)
        return number

    json = {"type": "integer", "minimum": least, "maximum": most}
    return Value(f"a whole number from {least} to {most}", parse, json)


def choice(what: str, words: Iterable[str]) -> Value:
    choices = list(words)

    def parse(text: str) -> str:
        if text not in choices:
            raise BadInput(f"unknown {what} {quote(text)}", suggest(text, choices))
        return text

    return Value(" or ".join(choices), parse, {"enum": choices})


def _parse_switch(text: str) -> bool:
    return _TRUTH[_match("|".join(_TRUTH), text.lower())]


def _parse_count(text: str) -> int | str:
    if text in (PER_HOST, PER_GPU):
        return text
    if text[:1].isalpha():
        raise BadInput(f"unknown count {quote(text)}", suggest(text, [PER_HOST, PER_GPU]))
    return int(whole(0, limits.PROCESSES).parse(text))


def _parse_gpus(text: str) -> float:
    number = float(text)
    if not (0.01 <= number < 1 or (number.is_integer() and 0 <= number <= 1024)):
        raise ValueError(text)
    return int(number) if number.is_integer() else number


def _parse_command(text: str) -> str:
    """Refuse the slips with which the program would run without some of its options."""
    if not text.strip():
        raise ValueError(text)

    def find_unquoted(pattern: str) -> str:
        found = list(re.finditer(pattern, text))
        quoting = contexts(text) if found else []
        return next((each[1] for each in found if quoting[each.start(1)] is Context.PLAIN), "")

    may_start_with_option = re.search(r"=\(|\[\[|\besac\b", text)
    if not may_start_with_option and (stray := find_unquoted(r"(?<!\\)\n[ \t]*(--?\w\S*)")):
        raise BadInput(
            f"a line of the command starts with {quote(stray)}, which bash would run by itself",
            "After >-, indent all lines equally; after |, end the line above with a backslash.",
        )
    if joined := find_unquoted(r"(?:(?<=\s)\\ |(?<!\\)\\ (?=--?\w))(\S+)"):
        raise BadInput(
            f"a backslash makes the space before {quote(joined)} part of that word",
            "YAML has joined the lines already: drop the backslashes, or write `command: |`.",
        )
    if find_unquoted("(\xa0)"):
        raise BadInput("the command has a no-break space outside quotes", NO_BREAK_HINT)
    return text


def _parse_gpu_memory(text: str) -> int:
    size = values.parse_size(text)
    if size < 10**6:
        raise BadInput(f"{quote(text)} is less than a megabyte", "Give a unit, as in 20G or 500M.")
    return size


def _parse_regex(text: str) -> str:
    if not 0 < len(text) <= limits.PATTERN_CHARACTERS:
        raise ValueError(text)
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise BadInput(
            f"{quote(text)} is not a regular expression: {error}",
            "Put \\ before each of ( ) [ ] * + ? that is meant as text.",
        ) from None
    return text


def _parse_variable(text: str) -> str:
    if text == "CUDA_VISIBLE_DEVICES":
        raise BadInput(
            "CUDA_VISIBLE_DEVICES is set from the cards reserved for each process",
            "Choose cards with a role's `cards` (or --cards), or a host's `gpus`.",
        )
    if _OUR_VARIABLES.fullmatch(text):
        raise BadInput(f"{text} is set for each process already", "Choose another name.")
    return _match(_VARIABLE, text)


def _parse_secret(text: str) -> str:
    is_a_value = text not in os.environ and text in os.environ.values()
    # The text may be the secret itself, so the message does not show it.
    if is_a_value or not re.fullmatch(_VARIABLE, text):
        raise BadInput(
            "a secret must be the name of a variable, without a value",
            "Export the variable in your shell, and give only its name, with no $.",
        )
    return _parse_variable(text)


def _parse_value_name(text: str) -> str:
    if text in BUILT_IN:
        raise BadInput(f"{{{text}}} is a built-in placeholder", "Choose another name.")
    return _match(NAME, text)


def _parse_inner_path(text: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or not path.parts or ".." in path.parts or path.parts[0] == "~":
        raise ValueError(text)
    return text


def _parse_words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise BadInput(
            f"cannot split {quote(text)} into words: {str(error).lower()}",
            "Quote it as you would for a shell.",
        ) from None


TEXT = Value("text", str, _ANY_SCALAR)
NOT_BLANK = matching("some text", r"\s*\S[\s\S]*")
COMMAND = Value("a bash line", _parse_command, NOT_BLANK.json)
LINE = matching("one line of text", f"{_PRINTABLE}*")
PATH = replace(matching("a path", f"{_PRINTABLE}+"), is_path=True)
INNER_PATH = Value("a path inside the project", _parse_inner_path, _ANY_SCALAR)
WORDS = Value("words", _parse_words, {"type": "string"})
SWITCH = Value("true or false", _parse_switch, {"enum": [True, False, "yes", "no", "on", "off"]})
PORT = whole(1, values.LAST_PORT)
REGEX = Value(
    f"a regular expression of 1 to {limits.PATTERN_CHARACTERS} characters",
    _parse_regex,
    _ANY_SCALAR,
)
DURATION = Value("a duration", values.parse_duration, _pattern(values.DURATION) | {"minimum": 0})
SIZE = Value("a size", values.parse_size, _pattern(values.SIZE) | {"minimum": 0})
GPU_MEMORY = Value("a size", _parse_gpu_memory, SIZE.json)
GPU_MODEL = matching("a card's name, such as A100", r"[ _()-]*[A-Za-z0-9][A-Za-z0-9 _()./-]*")
COUNT = Value(
    f"{PER_HOST}, {PER_GPU} or a whole number up to the limit of {limits.PROCESSES:,}",
    _parse_count,
    {"anyOf": [whole(0, limits.PROCESSES).json, {"enum": [PER_HOST, PER_GPU]}]},
)
GPUS = Value(
    "a whole number, or a fraction from 0.01 to 1",
    _parse_gpus,
    {"anyOf": [whole(0, 1024).json, {"type": "number", "minimum": 0.01, "maximum": 1}]},
    "It says how many GPUs each process gets; `cards` says which.",
)
CARD = matching("a card's index or UUID", _CARD)
HOST_CARD = matching("a card, such as 0 or gpu2:1", rf"(?:\S+:)?{_CARD}")
JOB_NAME = matching("one line of 1 to 200 characters", rf"(?=.*\S){_PRINTABLE}{{1,200}}")
ROLE_NAME = matching(
    "a letter and up to 39 letters, digits, _ or -",
    _ROLE,
    "Names like tb, t7 and w-0 are kept for TensorBoard, trials and processes.",
)
VARIABLE = Value(
    "letters, digits and _, with no digit first",
    _parse_variable,
    _pattern(f"(?!CUDA_VISIBLE_DEVICES$){_VARIABLE}"),
)
SECRET = Value("a variable's name", _parse_secret, VARIABLE.json)
VALUE_NAME = Value(
    "letters, digits, _ and -, with a letter first", _parse_value_name, _pattern(NAME)
)
TAG = matching("one word without , @ [ or ]", r"[^\s,@\[\]\x00-\x1f]{1,200}")
DESTINATION = matching(
    "a destination such as me@box:2222",
    r"(?!-)(?:[^\s\x00-\x1f{}]|\{host\})+",
    "Options for ssh belong in ~/.ssh/config, and the only placeholder is {host}.",
)
ADDRESS = matching(
    "a host name or an IP address, without a port",
    r"(?!-)(?:[A-Za-z0-9._-]|\{host\})+|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*(?:%[A-Za-z0-9._-]+)?",
)
INTERFACE = matching("a network interface, such as ib0", r"[A-Za-z0-9_][A-Za-z0-9_.:@-]{0,14}")
SLURM_OPTION = matching(
    "the long name of an sbatch option",
    "[a-z][a-z0-9-]+",
    "Write it in lower case and without leading dashes, as in cpus-per-task.",
)


class SeriesShape(Shape):
    """This shape is one value or a list of them. Each may be a range, unless it is in quotes."""

    expected = "a list, or a range such as 0..57"
    _texts = ListOf(TEXT, lone=True, may_be_empty=False)

    def takes(self, node: Node) -> bool:
        return self._texts.takes(node) and not is_null(node)

    def convert(self, node: Node, key: str, problems: Problems) -> values.Series | None:
        if isinstance(node, Scalar) and node.plain and "," in node.text:
            raise BadInput(
                f"{key} is the one value {quote(node.text)}",
                "For several, write a list in [...]; for one, put it in quotes.",
            )
        if self._texts.convert(node, key, problems) is None:
            return None
        return values.Series(
            [
                values.parse_series_part(item.text) if item.plain else [item.text]
                for item in list_items(node)
                if isinstance(item, Scalar)
            ]
        )

    def schema(self) -> Schema:
        return self._texts.schema()


class DistributionShape(Shape):
    """This shape is what a key of `sample` is drawn from."""

    expected = "a distribution such as log:1e-5..1e-2, or a list"
    _series = SeriesShape()

    def takes(self, node: Node) -> bool:
        return self._series.takes(node)

    def convert(self, node: Node, key: str, problems: Problems) -> Distribution | None:
        series = self._series.convert(node, key, problems)
        return None if series is None else parse_distribution(series)

    def schema(self) -> Schema:
        return self._series.schema()
