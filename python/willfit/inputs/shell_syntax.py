"""Shell and sbatch files as syntax trees, by tree-sitter's grammar of Bash. Nothing is run."""

import re

import tree_sitter
import tree_sitter_bash

from willfit.errors import BadInputError
from willfit.inputs.flaws import Flaws
from willfit.inputs.limits import require_short
from willfit.inputs.repairs import LONG_DASHES, LONG_NAME, Pasted, repair_shell
from willfit.inputs.syntax import DEEPEST, Lines, Node, as_bytes

# In these the grammar leaves some of the text to no child.
HOLD_TEXT = {"string", "heredoc_body", "concatenation"}


def parse_tree(source: bytes) -> tree_sitter.Node:
    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language())).parse(source).root_node


def first_error(node: tree_sitter.Node) -> tree_sitter.Node:
    while not node.is_error and (broken := [child for child in node.children if child.has_error]):
        node = broken[0]
    return node


def double_hyphens(lines: Lines) -> None:
    """A word processor makes one long dash of a flag's two hyphens, and of a short flag's one."""
    for row, written in enumerate(lines.written):
        if written.isascii():
            continue
        flags = re.finditer(rf"(?<!\S)[{LONG_DASHES}](?={LONG_NAME})", written)
        for index in [flag.start() for flag in flags if lines.parsed[row][flag.start()] == "-"]:
            lines.insert(row, index, "-")


def quote_default_sums(lines: Lines) -> None:
    """The grammar fails at brackets in `${a:-$(((b + c) * 2))}`, and reads the same sum in quotes."""
    for row, parsed in enumerate(lines.parsed):
        if row in lines.insertions:
            continue
        for found in re.finditer(r"(?<=:[-=])\$\(\([^(}]*\([^}]*\)\)(?=\})", parsed):
            lines.insert(row, found.start(), '"')
            lines.insert(row, found.end(), '"')


def parse_shell(text: str, name: str, flaws: Flaws | None = None) -> Node:
    require_short(text, name)
    pasted = Pasted(text, name)
    pasted.unfence(quoting=["<<"])
    repair_shell(pasted)
    lines = Lines(text, pasted.text)
    double_hyphens(lines)
    quote_default_sums(lines)
    for row, following in enumerate([*lines.parsed[1:], ""]):
        if not following.strip():  # the shell ends the command there, and the grammar does not
            lines.parsed[row] = lines.parsed[row].removesuffix(" \\")
    source = as_bytes(lines.text())
    root = parse_tree(source)
    if root.has_error:
        error = first_error(root)
        row = min(error.start_point[0], len(lines.written) - 1)
        cause = f"{error.type} is missing" if error.is_missing else "a quote, bracket or block is open or out of place"
        raise BadInputError(f"broken shell at {lines.written[row].strip()[:60]!r}: {cause}", f"{name}:{row + 1}")

    def between(begin: int, end: int) -> str:
        return source[begin:end].decode(errors="replace")

    def is_directive(comment: tree_sitter.Node) -> bool:
        return source.startswith(b"#SBATCH", comment.start_byte) and comment.start_point[1] == 0

    def convert(node: tree_sitter.Node, role: str, depth: int) -> Node:
        line, begin, end = node.start_point[0] + 1, lines.offset(*node.start_point), lines.offset(*node.end_point)
        if depth > DEEPEST:
            raise BadInputError("broken shell: it nests too deeply", f"{name}:{line}")
        if node.child_count == 0:
            kind = node.type if node.is_named else "token"
            return Node(kind, role, between(node.start_byte, node.end_byte), line, begin, end, [])
        if node.type == "command_substitution" and source.startswith(b"$((", node.start_byte):
            # In a here-document the grammar takes arithmetic for a subshell. As an argument it does not.
            command = parse_tree(b": " + source[node.start_byte : node.end_byte]).children[0]
            if not command.has_error and command.children[-1].type == "arithmetic_expansion":
                return parse_shell(": " + between(node.start_byte, node.end_byte), name).children[0].children[-1]
        children, position = [], node.start_byte
        for index, child in enumerate(node.children):
            if node.type in HOLD_TEXT and child.start_byte > position:
                children.append(Node("string_content", "", between(position, child.start_byte), line, 0, 0, []))
            if child.type != "comment" or (depth == 0 and is_directive(child)):
                children.append(convert(child, node.field_name_for_child(index) or "", depth + 1))
            position = child.end_byte
        if node.type in HOLD_TEXT and node.end_byte > position:
            children.append(Node("string_content", "", between(position, node.end_byte), line, 0, 0, []))
        return Node(node.type, role, None, line, begin, end, children)

    if flaws:
        flaws.add_repair(pasted.repair())
    return convert(root, "", 0)
