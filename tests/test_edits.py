"""The text that an edit makes, in each syntax."""

import json
import random

import pytest
import yaml

from willfit.edits.documents import set_key
from willfit.edits.files import edit_file
from willfit.edits.splices import CannotEditError

DOCUMENTS = [
    ("a.yaml", "a: 4  # rows\nb: 2\n", "a", 1, "a: 1  # rows\nb: 2\n"),
    ("a.yaml", "a: 'x'\n", "a", "y", "a: 'y'\n"),
    ("a.yaml", "a: x\n", "a", "no", "a: 'no'\n"),
    ("a.yaml", "a: x\n", "a", "k:1,j:2", "a: k:1,j:2\n"),
    ("a.yaml", "a:\nb: 2\n", "a", True, "a: true\nb: 2\n"),
    ("a.yaml", "a:  # unset\nb: 2\n", "a", True, "a: true  # unset\nb: 2\n"),
    ("a.yaml", "a: 1 # one\r\n\r\n# end\r\n", "b", 2, "a: 1 # one\r\nb: 2\r\n\r\n# end\r\n"),
    ("a.yaml", "a: 1", "b.c", False, "a: 1\nb:\n  c: false"),
    ("a.yaml", "a:\n    b: 1\nz: 0\n", "a.c", 2, "a:\n    b: 1\n    c: 2\nz: 0\n"),
    ("a.yaml", "a: {b: 1}\n", "a.c", "x", "a: {b: 1, c: x}\n"),
    ("a.yaml", "a.b: 1\n", "a.b", 2, "a.b: 2\n"),
    ("a.yaml", "a: 1\nb: 2 # gone\nc: 3\n", "b", None, "a: 1\nc: 3\n"),
    ("a.yaml", "a:\n  b: 1\nc: 3\n", "a", None, "c: 3\n"),
    ("a.yaml", "p:\n  - x # first\nz: 0\n", "p", ["x", "y"], "p:\n  - x # first\n  - y\nz: 0\n"),
    ("a.yaml", "p:\n- x\n- y\nz: 0\n", "p", ["y"], "p:\n- y\nz: 0\n"),
    ("a.yaml", "a: &n 4\nb: *n\n", "a", 1, "a: 1\nb: 4\n"),
    ("a.yaml", "a: &n 4\nb: *n\n", "b", 1, "a: &n 4\nb: 1\n"),
    ("a.yaml", "t: |\n  é\n\n", "b", 1, "t: |\n  é\nb: 1\n\n"),
    ("a.yaml", "```yaml\na: 4\n```\n", "b", 1, "```yaml\na: 4\nb: 1\n```\n"),
    ("a.json", '{"a":4,"b":2}', "a", 1, '{"a":1,"b":2}'),
    ("a.json", '{\n\t"a": 4\n}\n', "b.c", "x", '{\n\t"a": 4,\n\t"b": {"c": "x"}\n}\n'),
    ("a.json", '{\n "a": 4,\n "b": 2\n}', "b", None, '{\n "a": 4\n}'),
    ("a.json", '{\n "a": 4,\n "b": 2\n}', "a", None, '{\n "b": 2\n}'),
    ("a.json", '{"a": {}}', "a.b", True, '{"a": {"b": true}}'),
    ("a.toml", "a = 4 # rows\r\n[t]\r\nb = 1\r\n", "a", 1, "a = 1 # rows\r\n[t]\r\nb = 1\r\n"),
    ("a.toml", "a = 4\n\n[t]\nb = 1\n", "c", True, "a = 4\nc = true\n\n[t]\nb = 1\n"),
    ("Modelfile", "FROM x\nPARAMETER num_ctx 9\n", "num_ctx", 4, "FROM x\nPARAMETER num_ctx 4\n"),
    ("Modelfile", "FROM x\n", "num_ctx", 4, "FROM x\nPARAMETER num_ctx 4\n"),
]


@pytest.mark.parametrize(("name", "before", "key", "value", "after"), DOCUMENTS)
def test_a_key_is_set_with_the_smallest_change(name, before, key, value, after):
    assert set_key(before, name, key.split("."), value) == after


def test_an_edit_that_would_change_another_setting_is_refused():
    with pytest.raises(CannotEditError):
        set_key("a: &shared\n  b: 1\nc: *shared\n", "a.yaml", ["a", "b"], 2)


def any_data(chance, depth=0):
    leaves = [1, 0.5, True, "x y", "é", "no", [1, 2], ["p"]]
    keys = chance.sample("abcd", chance.randint(1, 4))
    return {
        key: any_data(chance, depth + 1) if depth < 2 and chance.random() < 0.3 else chance.choice(leaves)
        for key in keys
    }


@pytest.mark.parametrize("seed", range(4))
def test_any_key_of_any_document_can_be_set(seed):
    chance = random.Random(seed)
    for _ in range(40):
        data, path = any_data(chance), chance.choices("abcde", k=chance.randint(1, 3))
        name, text = chance.choice(
            [
                ("a.json", json.dumps(data, indent=chance.choice([None, 2, "\t"]))),
                ("a.yaml", "# top\n" + yaml.dump(data, default_flow_style=chance.choice([True, False, None]))),
            ]
        )
        result = set_key(text.replace("\n", chance.choice(["\n", "\r\n"])), name, path, "new")
        found = json.loads(result) if name == "a.json" else yaml.safe_load(result)
        for key in path:
            found = found[key]
        assert found == "new"


def edited(name, marked, *edits):
    """« and » mark the span."""
    begin = len(marked.partition("«")[0].encode())
    end = len(marked.replace("«", "").partition("»")[0].encode())
    common = {"file": name, "begin": begin, "end": end, "setting": "s", "lead": ""}
    text, failed = edit_file(marked.replace("«", "").replace("»", ""), name, [common | edit for edit in edits])
    return None if failed else text


REMOVE = {"kind": "words", "words": []}
ADD = {"kind": "flag", "lead": "--n ", "words": ["1"]}
EXPORT = {"kind": "export", "name": "V", "value": "a b"}
SHELL = [
    ('é --a «"$A"» # c', {"kind": "words", "words": ["2"]}, 'é --a "2" # c'),
    ("x --a «1»", {"kind": "words", "words": ["$(y); z"]}, "x --a '$(y); z'"),
    ("x \\\n  «--a 1» \\\n  --b\n", REMOVE, "x \\\n  --b\n"),
    ("x \\\r\n  --b \\\r\n  «--a 1»\r\ny", REMOVE, "x \\\r\n  --b\r\ny"),
    ("x \\\n  «--a» --b\n", REMOVE, "x \\\n  --b\n"),
    ("A=(\n  «--a 1»\n  --b\n)", REMOVE, "A=(\n  --b\n)"),
    ("x --a 1«» | tee log", ADD, "x --a 1 --n 1 | tee log"),
    ("x \\\r\n\t--a 1«»\r\n", ADD, "x \\\r\n\t--a 1 \\\r\n\t--n 1\r\n"),
    ("A=(\n  --a 1«»\n)", ADD, "A=(\n  --a 1\n  --n 1\n)"),
    ('A="--n 4 --nn 2"\nx $A«»', ADD | {"overrides": "--n"}, 'A="--n 1 --nn 2"\nx $A'),
    ('A="--n 4"\nB="--n 5"\nx $A«»', ADD | {"overrides": "--n"}, 'A="--n 4"\nB="--n 5"\nx $A --n 1'),
    ('«»args:\n- --n\n- "4"\n', ADD | {"overrides": "--n"}, 'args:\n- --n\n- "1"\n'),
    ('«»args: ["--n", "4"]\n', ADD | {"overrides": "--n"}, 'args: ["--n", "1"]\n'),
    ("«»run: x --n 4 && y --n 5\nz --n 6\n", ADD | {"overrides": "--n"}, None),
    ("if y; then\n  nohup \\\n «»x\nfi", EXPORT, "if y; then\n  export V='a b'\n  nohup \\\n x\nfi"),
    ('export V=«"c"»\n', EXPORT, 'export V="a b"\n'),
    ("«V=c» x", EXPORT, "V='a b' x"),
]


@pytest.mark.parametrize(("before", "edit", "after"), SHELL)
def test_a_launch_line_keeps_its_form(before, edit, after):
    assert edited("a.sh", before, edit) == after


def keyword(name, content):
    return {"kind": "keyword", "name": name, "content": content}


ENVIRON = {"kind": "environ", "name": "V", "value": "1"}
PYTHON = [
    ("f('é', a=«n // 2»)  # c\n", [{"kind": "expression", "value": 1}], "f('é', a=1)  # c\n"),
    ("m = «m.half()»\n", [{"kind": "expression", "value": "float16"}], None),
    ("«f()»\n", [keyword("a", 1), keyword("b", True)], "f(a=1, b=True)\n"),
    ("«f(x, **k)»\n", [keyword("a", "y")], 'f(x, **k, a="y")\n'),
    ("«f(\r\n  x=1,  # c\r\n)»\r\n", [keyword("a", 1)], "f(\r\n  x=1,  # c\r\n  a=1,\r\n)\r\n"),
    ("«f(\n  x=1  # c\n)»\n", [keyword("a", 1), keyword("b", 2)], "f(\n  x=1,  # c\n  a=1,\n  b=2\n)\n"),
    ("«f(\n  x=1)»\n", [keyword("a", 1), keyword("b", 2)], "f(\n  x=1,\n  a=1,\n  b=2)\n"),
    ("«f(x=(1 + 2))»\n", [keyword("a", 1)], "f(x=(1 + 2), a=1)\n"),
    ("d = {'b': 1}\n«f(k=d)»\n", [keyword("k", {"c": 2})], "d = {'b': 1, 'c': 2}\nf(k=d)\n"),
    ("«f(k=g())»\n", [keyword("k", {"c": 2})], None),
    (
        "import torch\n«f()»\n",
        [keyword("q", {"()": "p.Q", "dtype": "bfloat16"})],
        "import torch\nfrom p import Q\nf(q=Q(dtype=torch.bfloat16))\n",
    ),
    ('«»"""Doc."""\nimport torch\n', [ENVIRON], '"""Doc."""\nimport os\nos.environ["V"] = "1"\nimport torch\n'),
    ("«»import os\nimport torch\n", [ENVIRON], 'import os\nos.environ["V"] = "1"\nimport torch\n'),
]


@pytest.mark.parametrize(("before", "edits", "after"), PYTHON)
def test_a_call_keeps_its_form(before, edits, after):
    assert edited("a.py", before, *edits) == after


def test_a_notebook_changes_only_in_the_line_of_its_cell():
    cells = [
        {"cell_type": "markdown", "source": ["é"]},
        {"cell_type": "code", "source": ["!ls é\n", "f(a=44)\n", "g()"]},
    ]
    before = json.dumps({"cells": cells, "metadata": {"x": 1.50}}, indent=1)
    edit = {"kind": "expression", "cell": 2, "begin": 11, "end": 13, "setting": "a", "value": 2}
    assert edit_file(before, "a.ipynb", [edit]) == (before.replace("a=44", "a=2"), [])
