"""Undoes what web pages, chats and word processors do to pasted text.

Each letter is replaced by one letter, so a place in the repaired text is the same place in the user's file.
"""

import re
from collections.abc import Callable, Sequence

from willfit.errors import BadInputError
from willfit.inputs.flaws import Repair

ODD_SPACES = "\u00a0\u2002\u2003\u2007\u2009\u202f\u3000"
LONG_DASHES = "\u2013\u2014\u2212"
BULLETS = "\u2022\u2023\u2043\u25aa\u25cf\u25e6\u00b7*" + LONG_DASHES
DOUBLE_CURLS = "\u201c\u201d\u201e"
SINGLE_CURLS = "\u2018\u2019"
STRAIGHT = str.maketrans(DOUBLE_CURLS + SINGLE_CURLS, '"""' + "''")

FENCE = r"(?m)^(?:```|~~~)[\w+-]*[^\S\r\n]*(?=\r?$)"
LIKE_CODE = r"(?m)^[ \t]*(?:[a-z_][\w.]*(?:\(|\s*=|: \S)|[A-Z_]+=|import |from \S+ import |export |--\w)"
CURLY_PAIR = (
    rf"""(?:[{DOUBLE_CURLS}][^{DOUBLE_CURLS}"\n]*[{DOUBLE_CURLS}"]"""
    rf"|(?<!\w)[{SINGLE_CURLS}][^{SINGLE_CURLS}'\n]*[{SINGLE_CURLS}'])(?!\w)"
)
LONG_NAME = r"[\w-]{4}"  # after a long dash, which then stands for two hyphens
COMMENT = r"(?<!\S)#.*"
STRING = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
TEXT = rf"""(?s:\"\"\".*?\"\"\"|'''.*?''')|{STRING}|#.*"""  # of Python and TOML

Span = tuple[int, int]


def blank(text: str) -> str:
    return re.sub(r"[^\r\n]", " ", text)


class Pasted:
    """A text under repair, and the lines that each kind of repair changed."""

    def __init__(self, text: str, name: str) -> None:
        self.text = text
        self.name = name
        self.changed: dict[str, list[int]] = {}
        self.was_rendered = False

    def line_at(self, index: int) -> int:
        return self.text.count("\n", 0, index) + 1

    def note(self, change: str, line: int) -> None:
        self.changed.setdefault(change, []).append(line)

    def replace(
        self, change: str, pattern: str, by: Callable[[str], str], outside: str = "(?!)", kept: Sequence[Span] = ()
    ) -> None:
        """Matches of `outside`, and the spans in `kept`, stay as they are."""
        position, line, spans = 0, 1, list(reversed(kept))

        def replacement(found: re.Match[str]) -> str:
            nonlocal position, line
            while spans and spans[-1][1] <= found.start():
                spans.pop()
            if found["damage"] is None or (spans and spans[-1][0] <= found.start()):
                return found[0]
            position, line = found.start(), line + self.text.count("\n", position, found.start())
            self.note(change, line)
            return by(found[0])

        self.text = re.sub(f"(?m){outside}|(?P<damage>{pattern})", replacement, self.text)

    def unfence(self, *, quoting: Sequence[str] = (), one_block: bool = False) -> None:
        """Keeps what is inside Markdown's fences. After any of `quoting`, a fence may be the file's own text."""
        if "```" not in self.text and "~~~" not in self.text:
            return
        fences = [found.span() for found in re.finditer(FENCE, self.text)]
        if not fences or any(mark in self.text[: fences[0][0]] for mark in quoting):
            return
        if one_block and len(fences) > 2:
            raise BadInputError(
                "a second fenced block starts here, so it is not clear which is the job. Keep one block in a file",
                f"{self.name}:{self.line_at(fences[2][0])}",
            )
        gone = fences
        if len(fences) % 2 == 0:
            edges = [0, *(fence[1 - index % 2] for index, fence in enumerate(fences)), len(self.text)]
            gone = list(zip(edges[::2], edges[1::2], strict=True))
        pieces, position = [], 0
        for begin, end in gone:
            if code := re.compile(LIKE_CODE).search(self.text, begin, end):
                raise BadInputError(
                    "this line is outside the Markdown fences, so it is not clear whether it is part of the job. "
                    "Remove the line, or the fences",
                    f"{self.name}:{self.line_at(code.start())}",
                )
            pieces += [self.text[position:begin], blank(self.text[begin:end])]
            position = end
        self.note("no Markdown fences or text around them", self.line_at(fences[0][0]))
        self.text = "".join([*pieces, self.text[position:]])

    def plain_spaces(self, outside: str, kept: Sequence[Span] = ()) -> None:
        if any(space in self.text for space in ODD_SPACES):
            self.replace("plain spaces for no-break ones", f"[{ODD_SPACES}]+", blank, outside, kept)

    def straight_quotes(self, outside: str, kept: Sequence[Span] = ()) -> None:
        if any(curl in self.text for curl in DOUBLE_CURLS + SINGLE_CURLS):
            self.replace("straight quotes for curly ones", CURLY_PAIR, lambda s: s.translate(STRAIGHT), outside, kept)

    def repair(self) -> Repair | None:
        def describe(change: str, lines: list[int]) -> str:
            more = len(set(lines)) - 1
            return f"{change} (line {lines[0]}{f' and {more} more' if more else ''})"

        changes = ", ".join(describe(change, lines) for change, lines in self.changed.items())
        return Repair(self.name, changes, self.was_rendered) if changes else None


def sound_scalars(text: str) -> list[Span]:
    """The YAML values that are text in their own right, such as a prompt, up to the first error."""
    import yaml

    spans = []
    try:
        for token in yaml.scan(text, yaml.SafeLoader):
            if isinstance(token, yaml.ScalarToken):
                starts_well = token.value[:1].isascii() and not re.search(f"(?:^|[-:,])[{ODD_SPACES}]", token.value)
                if token.style or (starts_well and " " in token.value.partition("#")[0].strip()):
                    spans.append((token.start_mark.index, token.end_mark.index))
    except yaml.YAMLError:
        pass
    return spans


def repair_yaml(pasted: Pasted) -> None:
    if pasted.text.isascii() and "* " not in pasted.text:
        return
    kept = sound_scalars(pasted.text)
    pasted.plain_spaces(COMMENT, kept)
    before = pasted.text
    pasted.replace("dashes for bullets", rf"^ *[{BULLETS}][ \t]", lambda bullet: f"{bullet[:-2]}- ", kept=kept)
    pasted.was_rendered = pasted.text != before
    pasted.straight_quotes(f"{STRING}|{COMMENT}", kept)


def repair_json(pasted: Pasted) -> None:
    pasted.straight_quotes(STRING)
    pasted.plain_spaces(STRING)
    words = {"True": "true", "False": "false", "None": "null"}
    if any(word in pasted.text for word in words):
        pasted.replace(
            "JSON's true, false and null for Python's", rf"\b(?:{'|'.join(words)})\b", words.__getitem__, STRING
        )


def repair_code(pasted: Pasted) -> None:
    """Python or TOML."""
    pasted.straight_quotes(TEXT)
    pasted.plain_spaces(TEXT)


def repair_shell(pasted: Pasted) -> None:
    pasted.plain_spaces(COMMENT)
    if re.match(r"\s*\$ ", pasted.text):
        pasted.replace("no $ before commands", r"^ *\$ ", blank)
    said = rf"{STRING}|{COMMENT}|^[ \t]*echo .*"
    pasted.straight_quotes(said)
    if not pasted.text.isascii():
        flag = rf"(?<!\S)[{LONG_DASHES}]+(?=[A-Za-z])"
        pasted.replace("hyphens for long dashes", flag, lambda dashes: "-" * len(dashes), said)


def repair_words(words: list[str]) -> tuple[list[str], str]:
    """A launch command that was pasted into a terminal, whose shell knows neither odd spaces nor curly quotes."""
    if all(word.isascii() and not word.startswith(" ") for word in words):
        return words, ""
    changes = []
    for change, mend in {
        "no backslash in the middle of a line": without_lost_break,
        "plain spaces for no-break ones": split_at_odd_spaces,
        "hyphens for long dashes": with_hyphens,
        "straight quotes for curly ones": without_curly_quotes,
    }.items():
        before, words = words, [piece for word in words for piece in mend(word)]
        if words != before:
            changes.append(change)
    return words, ", ".join(changes)


def without_lost_break(word: str) -> list[str]:
    """Where lines were joined, the shell reads a backslash and the space after it as part of the next word."""
    return word.split() if re.fullmatch(r" +--?[A-Za-z]\S*", word) else [word]


def split_at_odd_spaces(word: str) -> list[str]:
    has_flag = re.search(f"(?:^|[{ODD_SPACES}])[-{LONG_DASHES}]", word)
    return list(filter(None, re.split(f"[{ODD_SPACES}]", word))) if has_flag else [word]


def with_hyphens(word: str) -> list[str]:
    hyphens = "--" if re.match(f"[{LONG_DASHES}]+{LONG_NAME}", word) else "-"
    return [re.sub(f"^[{LONG_DASHES}]+(?=[A-Za-z])", hyphens, word)]


def without_curly_quotes(word: str) -> list[str]:
    return [re.sub(f"(^|=)({CURLY_PAIR})$", lambda pair: pair[1] + pair[2][1:-1], word)]
