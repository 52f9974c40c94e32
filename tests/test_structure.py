import ast
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs" / "architecture.md").read_text()


def layers(heading):
    """The row of each name in that section's table."""
    section = PAGE.partition(f"## {heading}")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.+?) \|", section, re.M)
    return {name: row for row, names in enumerate(rows) for name in re.findall(r"`(\w+)`", names)}


def test_no_folder_of_the_core_includes_a_later_one():
    row = layers("The core")
    assert {folder.name for folder in ROOT.glob("core/*/") if folder.is_dir()} == {*row, "testing"}
    wrong = [
        f"{path.relative_to(ROOT)} includes {used}/"
        for folder in row
        for path in (ROOT / "core" / folder).rglob("*.*")
        if not path.stem.endswith(("_test", "_fuzzer"))
        for used in re.findall(r'#include "(\w+)/', path.read_text())
        if row.get(used, len(row)) > row[folder]
    ]
    assert wrong == []


def test_the_core_does_no_input_or_output():
    forbidden = re.compile(r"#include <(fstream|iostream|filesystem|cstdio|unistd\.h)>|\bgetenv\(")
    sources = [path for folder in layers("The core") for path in (ROOT / "core" / folder).rglob("*.*")]
    sources = [path for path in sources if not path.stem.endswith(("_test", "_fuzzer"))]
    assert [path.name for path in sources if forbidden.search(path.read_text())] == []


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "willfit":
            yield from node.module.split(".")[1:2] or [alias.name for alias in node.names]


def test_no_part_of_the_package_imports_a_later_one():
    row = layers("The package")
    package = ROOT / "python" / "willfit"
    parts = {path: path.relative_to(package).parts[0].removesuffix(".py") for path in package.rglob("*.py")}
    wrong = [
        f"{path.relative_to(ROOT)} imports {used}"
        for path, part in parts.items()
        if not part.startswith("__")
        for used in imported(path)
        if row[used] > row[part]
    ]
    assert wrong == []
