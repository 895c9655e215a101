import re
import unicodedata

from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.core.text import (
    LineBuffer,
    colours_only,
    drop_old_states,
    duration,
    last_state,
    printable,
    screen_lines,
)

output = st.text("\x1b[]P0;2mJKc\x07\x08\r\n\x9b\x9d\\\u202ea", max_size=12)


def controls(text):
    return {each for each in text if unicodedata.category(each) in ("Cc", "Cf")}


@settings(max_examples=200)
@given(output, output)
def test_nothing_that_drives_a_terminal_is_left_even_across_two_writes(first, second):
    assert controls(printable(first) + printable(second)) <= {"\n"}
    coloured = colours_only(first) + colours_only(second)
    assert controls(re.sub(r"\x1b\[[0-9;]*[mK]", "", coloured)) <= {"\n", "\r"}


def test_the_words_stay():
    text = "\x1b]0;title\x07\x1b[2J\x1b[31m[rank0]\x1b[0m\tné"
    assert printable(text) == "[rank0]\tné"
    assert colours_only(text) == "\x1b[31m[rank0]\x1b[0m\tné"


def test_progress_bar_is_left_in_its_last_state():
    assert screen_lines(b"one\r\n\r1%\r2%\n3%\r4%\r") == ["one", "2%", "4%"]


def test_carriage_returns_are_handled_alike_in_text_and_bytes():
    assert (last_state("1%\r2%\r"), last_state(b"1%\r2%\r")) == ("2%", b"2%")
    assert (drop_old_states("1%\r2%\r"), drop_old_states(b"plain")) == ("\r2%\r", b"plain")


@given(st.text("aé漢\r\n", max_size=12), st.integers(1, 4))
def test_lines_are_the_same_however_the_bytes_are_split(text, step):
    data = text.encode()
    buffer = LineBuffer()
    lines = []
    for start in range(0, len(data), step):
        lines += buffer.feed(data[start : start + step])
    assert lines + (buffer.flush() or [""]) == text.split("\n")


def test_an_endless_line_is_given_out_in_parts():
    buffer = LineBuffer(longest=4)
    assert [buffer.feed(data) for data in (b"abc", b"de", b"f\n")] == [[], ["abcde"], ["f"]]


def test_a_duration_has_its_two_largest_units():
    assert list(map(duration, (-1, 59, 60, 3900, 90000))) == [
        "0s",
        "59s",
        "1m00s",
        "1h05m",
        "1d01h",
    ]
