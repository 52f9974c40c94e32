"""The keywords of a script's calls, in a Python file or in one cell of a notebook."""

import json
from collections.abc import Iterator
from typing import Any

from willfit.edits.shell import shell_splices
from willfit.edits.splices import (
    CannotEditError,
    Edit,
    Splice,
    after_last_item,
    letter_index,
    line_end,
    line_ending,
    line_start,
)
from willfit.inputs.syntax import Node

DTYPES = ("bfloat16", "float16", "float32")


def walk(node: Node) -> Iterator[tuple[Node, Node]]:
    """Each node below this one, with its parent."""
    for child in node.children:
        yield child, node
        yield from walk(child)


def in_role(node: Node, role: str) -> list[Node]:
    return [child for child in node.children if child.role == role]


def is_import(statement: Node) -> bool:
    return statement.kind in ("Import", "ImportFrom") and statement.value != "__future__"


def imported_names(module: Node) -> set[object]:
    aliases = [node for node, _ in walk(module) if node.kind == "alias"]
    return {alias.children[0].value if alias.children else alias.value for alias in aliases}


def merged(first: Any, second: Any) -> Any:
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return second
    return first | {key: merged(first.get(key), value) for key, value in second.items()}


class PythonEditor:
    def __init__(self, text: str, module: Node, imported: set[object]) -> None:
        self.text = text
        self.module = module
        self.imported = imported  # also by the notebook's other cells
        self.newline = line_ending(text)
        self.quote = "'" if text.count("'") > text.count('"') else '"'

    def span(self, node: Node) -> tuple[int, int]:
        return letter_index(self.text, node.begin), letter_index(self.text, node.end)

    def literal(self, value: Any, name: str = "", old: str = "") -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(self.literal, value))}]"
        if isinstance(value, dict) and "()" in value:
            keywords = [f"{key}={self.literal(item, key)}" for key, item in value.items() if key != "()"]
            return f"{value['()'].rpartition('.')[2]}({', '.join(keywords)})"
        if isinstance(value, dict):
            return f"{{{', '.join(f'{self.literal(key)}: {self.literal(item, key)}' for key, item in value.items())}}}"
        if not isinstance(value, str):
            return repr(value)
        quote = old[0] if old[:1] in ("'", '"') else ""
        if value in DTYPES and name.endswith(("dtype", "storage")) and "torch" in self.imported and not quote:
            return f"torch.{value}"
        return json.dumps(value, ensure_ascii=False) if (quote or self.quote) == '"' else repr(value)

    def imports_for(self, value: Any, user: Node) -> list[Splice]:
        """After the last import above the statement that needs them."""
        if not isinstance(value, dict):
            return []
        splices = [splice for item in value.values() for splice in self.imports_for(item, user)]
        package, _, name = value.get("()", "").rpartition(".")
        if not name or name in self.imported:
            return splices
        line = f"from {package} import {name}"
        above = [statement for statement in self.module.children if is_import(statement) and statement.end < user.end]
        end = line_end(self.text, self.span(above[-1])[1]) if above else self.start_of_code()
        return [*splices, Splice(end, end, self.newline + line if above else line + self.newline)]

    def first_statement(self) -> Node:
        for statement in self.module.children:
            is_docstring = statement.kind == "Expr" and statement.children[0].kind == "Constant"
            if not is_docstring and statement.value != "__future__":
                return statement
        raise CannotEditError

    def start_of_code(self) -> int:
        first = self.first_statement()
        decorators = in_role(first, "decorator_list")
        return line_start(self.text, self.span(decorators[0] if decorators else first)[0])

    def find(self, edit: Edit) -> tuple[Node, Node]:
        for node, parent in walk(self.module):
            if (node.begin, node.end) == (edit["begin"], edit["end"]) and node.kind != "Expr":
                return node, parent
        raise CannotEditError

    def replace(self, node: Node, name: str, value: object) -> list[Splice]:
        begin, end = self.span(node)
        return [Splice(begin, end, self.literal(value, name, self.text[begin:end])), *self.imports_for(value, node)]

    def expression(self, edit: Edit) -> list[Splice]:
        node, parent = self.find(edit)
        is_argument = parent.kind in ("keyword", "Dict") or node.role == "args"
        if node.kind == "Call" and not is_argument:  # such as model = model.half(), which is more than a value
            raise CannotEditError
        return self.replace(node, edit["setting"], edit["value"])

    def dictionary_behind(self, node: Node) -> Node:
        if node.kind == "Name":
            assignments = [
                parent for each, parent in walk(self.module) if each.role == "targets" and each.value == node.value
            ]
            node = in_role(assignments[0], "value")[0] if len(assignments) == 1 else node
        if node.kind == "Dict" or (node.kind == "Call" and node.children[0].value == "dict"):
            return node
        raise CannotEditError

    def put(self, holder: Node, content: dict[str, Any]) -> list[Splice]:
        """Into a call or a dict."""
        if holder.kind == "Dict":
            entries = list(zip(in_role(holder, "keys"), in_role(holder, "values"), strict=True))
        else:
            entries = [(keyword, keyword.children[0]) for keyword in in_role(holder, "keywords")]
        given = {key.value: value for key, value in entries}
        splices, added = [], []
        for name, value in content.items():
            if name not in given:
                lead = f"{self.literal(name)}: " if holder.kind == "Dict" else f"{name}="
                added.append(lead + self.literal(value, name))
                splices += self.imports_for(value, holder)
            elif isinstance(value, dict) and "()" not in value and given[name].kind != "Constant":
                splices += self.put(self.dictionary_behind(given[name]), value)
            else:
                splices += self.replace(given[name], name, value)
        return splices + self.append(holder, added)

    def append(self, holder: Node, items: list[str]) -> list[Splice]:
        present = sorted((child for child in holder.children if child.role != "func"), key=lambda child: child.end)
        close = self.span(holder)[1] - 1
        if not present:
            return [Splice(close, close, ", ".join(items))]
        begin, end = self.span(present[-1])
        if holder.kind == "Dict" and present[-2].kind != "Missing":
            begin = self.span(present[-2])[0]
        if present[-1].kind == "GeneratorExp" or self.text[end:close].lstrip().startswith(")"):
            raise CannotEditError
        splices = [splice for item in items for splice in after_last_item(self.text, begin, end, item)]
        # Where the last item had no comma, each further one needs its own.
        separators = [index for index, splice in enumerate(splices) if splice.text == ","][1:]
        for index in separators:
            splices[index + 1] = splices[index + 1]._replace(text="," + splices[index + 1].text)
        return splices

    def environ(self, edit: Edit) -> list[Splice]:
        """Before anything is imported that might read the variable."""
        line = f"os.environ[{self.literal(edit['name'])}] = {self.literal(str(edit['value']))}{self.newline}"
        first, start = self.first_statement(), self.start_of_code()
        if first.kind == "Import" and imported_names(first) == {"os"}:
            end = line_end(self.text, start)
            return [Splice(end, end, self.newline + line.rstrip())]
        return [Splice(start, start, f"import os{self.newline}"), Splice(start, start, line)]

    def splices(self, edit: Edit) -> list[Splice]:
        if edit["kind"] == "expression":
            return self.expression(edit)
        if edit["kind"] == "flag":  # of a command that the script starts
            return shell_splices(self.text, edit)
        if edit["kind"] == "environ":
            return self.environ(edit)
        if edit["kind"] == "keyword" and (call := self.find(edit)[0]).kind == "Call":
            return self.put(call, edit["content"])
        raise CannotEditError


def by_call(edits: list[Edit]) -> list[Edit]:
    """Joins the keywords of each call into one edit, whose `content` has them all."""
    joined: dict[object, Edit] = {}
    for index, edit in enumerate(edits):
        if edit["kind"] != "keyword":
            joined[index] = edit
            continue
        place = (edit.get("cell"), edit["begin"], edit["end"])
        before = joined.get(place, {"content": {}, "parts": []})
        content = merged(before["content"], {edit["name"]: edit["content"]})
        joined[place] = edit | {"content": content, "parts": [*before["parts"], edit]}
    return list(joined.values())
