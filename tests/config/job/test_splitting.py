"""The values of `--matrix` and `--each`, as text and as the API gives them."""

import pytest

JOB = "command: echo {b}"


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("[1,2],[3,4]", ["[1,2]", "[3,4]"]),
        ("(0.9, 0.99), f(a,[b,c]),1..2", ["(0.9, 0.99)", "f(a,[b,c])", "1", "2"]),
        (r'{"a":"],\"","b":1},{}', [r'{"a":"],\"","b":1}', "{}"]),
        ("""'a,b', " c","1..2",'"d"',''""", ["a,b", " c", "1..2", '"d"', ""]),
        ("x='a,b',x=c", ["x='a,b'", "x=c"]),
        ("it's,that's,5\"", ["it's", "that's", '5"']),
        ('"[0,1)","[1,2)"', ["[0,1)", "[1,2)"]),
        (":(", [":("]),
    ],
)
def test_commas_in_brackets_and_quotes_do_not_split(project, text, values):
    assert project.job(JOB, matrix=[f"b={text}"]).matrix == {"b": values}
    assert [row["b"] for row in project.job(JOB, each=[f"b={text}"]).roles[0].values] == values


@pytest.mark.parametrize("text", ["[1,2],[3,4", "1,2],3", "[0,1),[1,2)", "'a,b", '["a,b]'])
def test_unmatched_brackets_and_quotes_are_refused(project, text):
    assert "has an unmatched" in project.refusal(project.job, JOB, matrix=[f"b={text}"])
