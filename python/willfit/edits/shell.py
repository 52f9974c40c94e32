"""The words of a launch line, in a script or as it was typed."""

import re
import shlex

from willfit.edits.splices import (
    CannotEditError,
    Edit,
    Splice,
    indent_at,
    letter_index,
    line_end,
    line_ending,
    line_start,
)

THE_COMMAND = "the command"


def quoted(word: object, like: str = "") -> str:
    """In the quotes of the word that it replaces, where they keep it as it is."""
    text = str(word)
    if like[:1] in ("'", '"') and like[0] == like[-1] and not re.search(r"""['"$`\\!]""", text):
        return like[0] + text + like[0]
    return shlex.quote(text)


def written(edit: Edit, like: str = "") -> str:
    return str(edit["lead"]) + " ".join(quoted(word, like) for word in edit["words"])


def continues(text: str, index: int) -> bool:
    """Whether this line goes on from the one before."""
    return text[: line_start(text, index)].endswith(("\\\n", "\\\r\n"))


def replace_words(text: str, begin: int, end: int, edit: Edit) -> Splice:
    if new := written(edit, "" if edit["lead"] else text[begin:end]):
        return Splice(begin, end, new)
    before = text[:begin].rstrip(" \t")
    is_alone = before.endswith("\n") and text[end : line_end(text, end)].strip() in ("", "\\")
    if is_alone:
        before = before.removesuffix("\n").removesuffix("\r").removesuffix("\\").rstrip(" \t")
    elif before.endswith("\n"):
        return Splice(begin, len(text) - len(text[end:].lstrip(" \t")), "")
    return Splice(len(before), end, "")


def value_in_variable(text: str, edit: Edit) -> Splice | None:
    """In ARGS="--a 1 --b 2" or in a manifest's list of words, if the text has that flag only once."""
    flag = re.escape(edit.get("overrides", ""))
    gap = r"""(?:[ =]+["']?|["']?(?:,\s*|\r?\n\s*- +)["']?)"""
    found = list(re.finditer(rf"""(?m)^[^#\n]*?(?<![\w-]){flag}{gap}([\w.${{}}/:]+)(?=[\s"',\]\\]|$)""", text))
    words = [quoted(word) for word in edit["words"]]
    is_plain = len(words) == 1 and words[0] == str(edit["words"][0])
    return Splice(*found[0].span(1), words[0]) if flag and len(found) == 1 and is_plain else None


def add_flag(text: str, end: int, edit: Edit) -> Splice:
    if inside := value_in_variable(text, edit):
        return inside
    if end == 0:
        raise CannotEditError
    line = text[line_start(text, end) : end]
    gap = " "
    if re.fullmatch(r"""\s*(["']?[-+$]\S*)(\s+[^-\s]\S*)*""", line) and line_start(text, end) > 0:
        gap = (" \\" if continues(text, end) else "") + line_ending(text) + indent_at(text, end)
    return Splice(end, end, gap + written(edit))


def export(text: str, begin: int, end: int, edit: Edit) -> Splice:
    lead = f"{edit['name']}="
    if begin < end:
        old = text[begin:end]
        kept = lead if old.startswith(lead) else ""
        return Splice(begin, end, kept + quoted(edit["value"], old.removeprefix(lead)))
    assignment = lead + quoted(edit["value"])
    if edit["file"] == THE_COMMAND:
        return Splice(0, 0, f"{assignment} ")
    while continues(text, begin):
        begin = line_start(text, begin) - 1
    start = line_start(text, begin)
    return Splice(start, start, f"{indent_at(text, start)}export {assignment}{line_ending(text)}")


def shell_splices(text: str, edit: Edit) -> list[Splice]:
    begin, end = letter_index(text, edit["begin"]), letter_index(text, edit["end"])
    if edit["kind"] == "words":
        return [replace_words(text, begin, end, edit)]
    if edit["kind"] == "flag":
        return [add_flag(text, end, edit)]
    if edit["kind"] == "export":
        return [export(text, begin, end, edit)]
    raise CannotEditError
