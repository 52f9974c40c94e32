"""All the edits of one file, by its syntax."""

import json
from collections.abc import Callable
from pathlib import Path

from willfit.edits.documents import new_document, set_key
from willfit.edits.outlines import Outline, outline_json
from willfit.edits.python import PythonEditor, by_call, imported_names, is_import
from willfit.edits.shell import shell_splices
from willfit.edits.splices import CannotEditError, Edit, Splice, indent_at, line_ending, spliced, starts_line
from willfit.inputs.python_syntax import parse_notebook, parse_python

# The new text, and the edits that could not be made.
Edited = tuple[str, list[Edit]]


def splice_each(text: str, edits: list[Edit], splices_of: Callable[[Edit], list[Splice]]) -> Edited:
    splices: list[Splice] = []
    result, failed = text, []
    for edit in edits:
        try:
            more = splices + splices_of(edit)
            result, splices = spliced(text, more), more
        except CannotEditError:
            failed += edit.get("parts", [edit])
    return result, failed


def edit_document(text: str, name: str, edits: list[Edit]) -> Edited:
    failed = []
    for edit in edits:
        try:
            if edit["kind"] == "create":
                text = text or new_document(name, edit["content"])
            else:
                text = set_key(text, name, edit["path"], edit["value"])
        except CannotEditError:
            failed.append(edit)
    return text, failed


def edit_python(text: str, name: str, edits: list[Edit]) -> Edited:
    module = parse_python(text, name)
    return splice_each(text, by_call(edits), PythonEditor(text, module, imported_names(module)).splices)


def cell_sources(text: str) -> dict[int, Outline]:
    """By the cell's number, from 1."""
    cells = outline_json(text).entry("cells")
    entries = [cell.entry("source") for cell in cells[1].items] if cells else []
    return {number: entry[1] for number, entry in enumerate(entries, 1) if entry}


def code_of(source: Outline) -> str:
    return "".join(line.word for line in source.items) if source.kind == "list" else source.word


def with_code(text: str, source: Outline, code: str) -> Splice:
    """A line that stays keeps its own escapes."""
    if not source.items:
        return Splice(source.begin, source.end, json.dumps(code, ensure_ascii=text.isascii()))
    first = source.items[0].begin
    gap = line_ending(text) + indent_at(text, first) if starts_line(text, first) else " "
    if len(source.items) > 1:
        gap = text[source.items[0].end : source.items[1].begin].partition(",")[2]
    known = {line.word: text[line.begin : line.end] for line in source.items}
    lines = [known.get(line) or json.dumps(line, ensure_ascii=text.isascii()) for line in code.splitlines(True)]
    return Splice(first, source.items[-1].end, f",{gap}".join(lines))


def edit_notebook(text: str, name: str, edits: list[Edit]) -> Edited:
    notebook = parse_notebook(text, name)
    modules = {int(str(module.value).rpartition(" ")[2]): module for module in notebook.children}
    with_imports = next((number for number, module in modules.items() if any(map(is_import, module.children))), 0)
    sources = cell_sources(text)
    by_cell: dict[int, list[Edit]] = {}
    for edit in by_call(edits):
        by_cell.setdefault(edit.get("cell", with_imports), []).append(edit)
    splices, failed = [], []
    for number, own in by_cell.items():
        if number not in modules:
            failed += own
            continue
        code = code_of(sources[number])
        code, left = splice_each(code, own, PythonEditor(code, modules[number], imported_names(notebook)).splices)
        splices.append(with_code(text, sources[number], code))
        failed += left
    return spliced(text, splices), failed


def edit_file(text: str, name: str, edits: list[Edit]) -> Edited:
    suffix = Path(name).suffix.lower()
    if suffix == ".ipynb":
        return edit_notebook(text, name, edits)
    if suffix == ".py":
        return edit_python(text, name, edits)
    if all(edit["kind"] in ("key", "create") for edit in edits):
        return edit_document(text, name, edits)
    return splice_each(text, edits, lambda edit: shell_splices(text, edit))


def readable(text: str, name: str) -> str:
    """A notebook as its code, for a diff that people can read."""
    if Path(name).suffix.lower() != ".ipynb":
        return text
    return "".join(code_of(source).removesuffix("\n") + "\n" for source in cell_sources(text).values())
