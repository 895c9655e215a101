import pytest

from orchestrator.config.values import parse_duration, parse_ports, parse_size
from orchestrator.core.errors import BadInput


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (parse_ports, "12222-12224, 80,12223", [12222, 12223, 12224, 80]),
        (parse_duration, "90", 90),
        (parse_duration, "0.5", 0.5),
        (parse_duration, "5m", 300),
        (parse_duration, "1h 30m", 5400),
        (parse_duration, "250ms", 0.25),
        (parse_duration, "30d", 30 * 86400),
        (parse_size, "256 MB", 256_000_000),
        (parse_size, "1.5GiB", 3 * 2**29),
        (parse_size, "100", 100),
    ],
)
def test_reads(parse, text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        *((parse_ports, text) for text in ["", "0", "65536", "9-1", "1-", "a", "1-999999999", "²"]),
        *((parse_duration, text) for text in ["", "-1", "nan", "inf", "5x", "1h30", "3M"]),
        *((parse_size, text) for text in ["", "MB", "-1", "1 PB"]),
    ],
)
def test_refuses(parse, text):
    with pytest.raises(BadInput) as caught:
        parse(text)
    assert caught.value.hint
