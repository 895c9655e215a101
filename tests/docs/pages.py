"""The pages of the manual, and what they hold."""

import re

from tests.support.pythons import CHECKOUT

PAGES = {
    str(path.relative_to(CHECKOUT)): path.read_text(encoding="utf-8")
    for path in sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")])
}
_FENCED = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")


def blocks(page, *languages):
    return [text for language, text in _FENCED.findall(PAGES[page]) if language in languages]


def prose(page):
    return _FENCED.sub("", PAGES[page])


def commands(page, *programs):
    """The lines of shell blocks and the code spans that run one of `programs`."""
    lines = "".join(blocks(page, "sh", "console")).replace("\\\n", "").splitlines()
    found = [line.removeprefix("$ ") for line in lines] + re.findall(r"`([^`]+)`", prose(page))
    pattern = rf"({'|'.join(programs)}) (?!VERB\b)"
    return [text for text in found if re.match(pattern, text)]


def shape(output):
    """Output without what differs from run to run: the id, times, ports and the spacing."""
    output = re.sub(r"\d{8}-\d{6}-\w+", "ID", output)
    return " ".join(re.sub(r"(\d+m ?)?\d+s\b|\b\d{5}\b|\d+\.\d+", "N", output).split())


def sections(page):
    """The text under each heading, up to the next one of any level."""
    _, *parts = re.split(r"(?m)^#+ (.*)\n", prose(page))
    return dict(zip(parts[::2], parts[1::2], strict=True))


def anchors(page):
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in sections(page)}
