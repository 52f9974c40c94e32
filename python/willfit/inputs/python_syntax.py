"""Python files and notebooks as syntax trees. They are parsed, and never compiled, imported or run."""

import ast
import re
import sys
import warnings

from willfit.errors import BadInputError
from willfit.inputs.documents import parse_json
from willfit.inputs.flaws import Flaws
from willfit.inputs.limits import require_short
from willfit.inputs.repairs import Pasted, repair_code
from willfit.inputs.syntax import DEEPEST, Lines, Node

MAGIC = re.compile(r"(\s*(?:(?:if|elif|else|try|except)\b[^!%]*:\s*)?(?:[\w, ]+=\s*)?)([!%])(.*)")
HELP = re.compile(r"(\s*)(\?+[\w.]+|[\w.]+\?+|(pip|conda|cd|ls|pwd)( .*)?)\s*")
CELL_MAGIC = re.compile(r"%%(\w+)\s*(.*)")
NESTED_QUOTES = re.compile(r"""\b[rR]?[fF][rR]?(["'])(?:(?!\1)[^{}]|\{[^{}]*\})*\1""")
MAGICS_OVER_PYTHON = {"capture", "time", "timeit", "prun"}
MOST_REPAIRS = 200


def rewrite_magic(lines: Lines, row: int) -> bool:
    """Writes a line of IPython's as the call that IPython makes of it."""
    while row > 0 and lines.parsed[row - 1].endswith("\\"):
        row -= 1
    if plain := HELP.fullmatch(lines.parsed[row]):
        lines.parsed[row] = plain[1] + ("!" + plain[2] if plain[3] else "pass")
        if not plain[3]:
            return True
    found = MAGIC.fullmatch(lines.parsed[row])
    if not found:
        return False
    before, mark, rest = found.groups()
    following = row + 1
    while rest.endswith("\\") and following < len(lines.parsed):
        rest, lines.parsed[following] = rest[:-1] + " " + lines.parsed[following], ""
        following += 1
    name, _, argument = rest.partition(" ")
    call = f"system({rest!r})" if mark == "!" else f"run_line_magic({name!r}, {argument!r})"
    lines.parsed[row] = f"{before}get_ipython().{call}"
    return True


def dedent_fragment(lines: Lines, row: int) -> bool:
    """A method, or the start of a file, that was pasted with the indentation of its old place."""
    line = lines.parsed[row]
    indent = line[: len(line) - len(line.lstrip())]
    code_before = [earlier for earlier in lines.parsed[:row] if earlier.strip() and earlier.lstrip()[0] != "#"]
    is_definition = line.lstrip().startswith(("def ", "async def ", "class ", "@"))
    if not indent or (code_before and not is_definition):
        return False
    for index in range(row, len(lines.parsed)):
        if lines.parsed[index].startswith(indent):
            lines.dedent(index, len(indent))
        elif lines.parsed[index].strip():
            break
    return True


def hide_new_string(lines: Lines, row: int) -> bool:
    """From Python 3.12 an f-string may hold its own quotes. On an older one, its value becomes unknown."""
    before = lines.parsed[row]
    lines.parsed[row] = NESTED_QUOTES.sub(
        lambda found: 'f"{_}"'.ljust(len(found[0])) if found[0].count(found[1]) > 2 else found[0], before
    )
    return lines.parsed[row] != before


def repair(lines: Lines, row: int, cause: str) -> bool:
    if rewrite_magic(lines, row):
        return True
    if cause == "unexpected indent":
        return dedent_fragment(lines, row)
    return sys.version_info < (3, 12) and hide_new_string(lines, row)


def parse_lines(lines: Lines, name: str) -> ast.Module:
    for _ in range(MOST_REPAIRS):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ast.parse(lines.text())
        except SyntaxError as error:
            if not error.lineno:
                raise BadInputError(f"broken Python: {error.msg}", name) from None
            row = min(error.lineno, len(lines.parsed)) - 1
            if not repair(lines, row, error.msg):
                quoted = lines.written[row].strip()[:60]
                raise BadInputError(f"broken Python at {quoted!r}: {error.msg}", f"{name}:{row + 1}") from None
        except (RecursionError, MemoryError):
            raise BadInputError("broken Python: it nests too deeply", name) from None
        except ValueError as error:
            raise BadInputError(f"broken Python: {error}", name) from None
    raise BadInputError(f"it has over {MOST_REPAIRS} lines that are not Python", name)


def is_plain(constant: object) -> bool:
    if isinstance(constant, int):
        return abs(constant) < 2**63
    return constant is None or isinstance(constant, float | str)


def convert(node: object, role: str, lines: Lines, line: int, depth: int = 0) -> Node:
    if not isinstance(node, ast.AST):  # a second name, or the hole that ** leaves among a dict's keys
        return Node("Missing" if node is None else "Identifier", role, node, line, 0, 0, [])
    begin = end = 0
    if isinstance(node, ast.expr | ast.stmt | ast.keyword) and node.end_lineno and node.end_col_offset is not None:
        line = node.lineno
        begin, end = lines.offset(line - 1, node.col_offset), lines.offset(node.end_lineno - 1, node.end_col_offset)
    if isinstance(node, ast.Constant) and is_plain(node.value):
        return Node("Constant", role, node.value, line, begin, end, [])
    if isinstance(node, ast.Constant) or depth > DEEPEST:
        return Node("Opaque", role, None, line, begin, end, [])
    value, children = None, []
    for field, content in ast.iter_fields(node):
        if isinstance(content, str) and value is None:
            value = content
        elif isinstance(content, list):
            children += [convert(item, field, lines, line, depth + 1) for item in content]
        elif isinstance(content, ast.AST | str) and field != "ctx":
            children.append(convert(content, field, lines, line, depth + 1))
    return Node(type(node).__name__, role, value, line, begin, end, children)


def hide_cell_magic(lines: Lines) -> None:
    for row, line in enumerate(lines.parsed):
        magic = CELL_MAGIC.fullmatch(line.strip())
        if magic and magic[1] not in MAGICS_OVER_PYTHON:
            body = "\n".join(lines.parsed[row + 1 :])
            lines.parsed[row:] = [f"get_ipython().run_cell_magic({magic[1]!r}, {magic[2]!r}, {body!r})"]
            break
        if magic:
            lines.parsed[row] = ""
        elif line.strip() and not line.lstrip().startswith("#"):
            break


def parse_python(text: str, name: str, flaws: Flaws | None = None, is_cell: bool = False) -> Node:
    require_short(text, name)
    pasted = Pasted(text, name)
    if not (is_cell and text.lstrip().startswith("%%")):  # its body may be anything
        pasted.unfence(quoting=['"""', "'''"])
    repair_code(pasted)
    lines = Lines(text, pasted.text)
    if is_cell:
        hide_cell_magic(lines)
    module = convert(parse_lines(lines, name), "", lines, 1)
    moved = next((row for row, width in enumerate(lines.dedents) if width), None)
    if moved is not None and not is_cell:  # IPython takes an indented cell
        pasted.note("a fragment moved left", moved + 1)
    if flaws:
        flaws.add_repair(pasted.repair())
    return module._replace(role="cells", value=name) if is_cell else module


def parse_notebook(text: str, name: str, flaws: Flaws | None = None) -> Node:
    """Cells are counted from 1, those of text among them."""
    notebook = parse_json(text, name)
    cells = notebook.get("cells") if isinstance(notebook, dict) else None
    if not isinstance(cells, list) or not all(isinstance(cell, dict) for cell in cells):
        raise BadInputError("this is not a Jupyter notebook of version 4: it has no list of cells", name)
    modules = []
    for number, cell in enumerate(cells, 1):
        source = cell.get("source") or ""
        if cell.get("cell_type") == "code":
            code = "".join(map(str, source)) if isinstance(source, list) else str(source)
            modules.append(parse_python(code, f"{name}:cell {number}", flaws, is_cell=True))
    return Node("Notebook", "", None, 1, 0, 0, modules)
