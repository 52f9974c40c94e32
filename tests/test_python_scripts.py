"""The values that a Python script gives its calls."""

import json

import pytest

from willfit.errors import BadInputError, NotModelledError

TRAIN = 'Trainer(model="m", args=TrainingArguments({}))'


@pytest.fixture
def value(gather):
    """What `x` is after this code."""

    def read(code, line="", **more):
        return gather({"train.py": f"{code}\n{TRAIN.format('x=x')}\n"}, line, **more)["x"]

    return read


@pytest.mark.parametrize(
    "code",
    [
        "x = 2 ** 11 - 7 // 2 * (-7 % 3) + (1 << 4)",
        "x = 7 / 2",
        "x = -7 // 2",
        "x = int(4096 * 0.9) + round(2.5) + max(1, 2) + min([5, 4]) + len((1, 2)) + sum(range(4))",
        "a, (b, c) = 1, [2, 3]\nx = a + b * c\nx *= 2",
        "x = f'{2.0}-{None}-{True}' + '%s-%d' % ('a', 3) + '{}{n}'.format(1, n=2)",
        "x = 'Org/Name-7B'.split('/')[-1].lower().replace('-', '_')[:4]",
        "x = [n + '_proj' for n in 'q k v'.split() if n != 'k'] + ['up'] * 2",
        "x = [k * v for k, v in {'a': 1, **dict(b=2)}.items()]",
        "x = [i * n for i, n in enumerate([3, 4], 1)] + [a + b for a, b in zip([1], [2])]",
        "x = (None or 0 or 5) and 1 < 2 <= 2 and (8, 0) >= (7, 5) and 'a' not in ['b']",
        "def f(a, b=2, *rest, c=3, **more):\n    return a + b + c + len(rest) + more['d']\nx = f(1, 5, 0, c=4, d=9)",
        "def outer(n):\n    return lambda m: n * m\nx = outer(3)(4)",
        "x = 1\ndef f():\n    global x\n    x = 2\nf()",
        "x = 0\nfor i in range(9):\n    if i == 2: continue\n    if i == 5: break\n    x += i",
        "d = {'a': 1}\ne = d\ne['a'] = 2\nd.update(b=3)\nx = d.pop('a') + d.get('b') + d.get('a', 10)",
        "class A:\n    n = 2\n    def __init__(self, m): self.m = m\n    @property\n    def p(self): return self.m\n"
        "class B(A):\n    def __init__(self): super().__init__(5)\nx = B().p * B.n + getattr(B(), 'absent', 1)",
        "from dataclasses import dataclass, field, asdict\n@dataclass\nclass C:\n    a: int\n    b: int = 2\n"
        "    c: list = field(default_factory=lambda: [3])\n    def __post_init__(self): self.b *= self.a\n"
        "x = asdict(C(4))['b'] + C(a=1).c[0]",
        "match 'b':\n    case 'a': x = 1\n    case 'b': x = 2\n    case _: x = 3",
        "try:\n    x = 1\nexcept OSError:\n    x = 2\nfinally:\n    x += 2",
        "import functools\nx = functools.partial(lambda a, b: a - b, 5)(b=2)",
    ],
)
def test_a_value_is_what_python_makes_it(value, code):
    scope = {"__name__": __name__}
    exec(code, scope)
    found = value(code)
    assert (found, type(found)) == (scope["x"], type(scope["x"]))


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("x = len(data)", ...),
        ("x = 1 // 0", ...),
        ("x = 1\nif data: x = 2", ...),
        ("if data: x = 2\nelse: x = 2", 2),
        ("x = 1\nif data:\n    x = 2\n    raise ValueError", 1),
        ("import sys\nx = 1\nif not data:\n    x = 2\n    sys.exit(1)", 1),
        ("x = 0\nfor row in data: x += 1", ...),
        ("for x in [8, 4, 2]:\n    if fits(x): break", ...),
        ("def f():\n    if data: return 1\n    return 2\nx = f()", ...),
        ("d = {'a': 1, 'b': 2}\nif data: d['a'] = 3\nx = d['b']", 2),
        ("d = {'a': 1}\nd.update(data)\nx = d['a']", ...),
        ("x = data and False", False),
        ("x = data or 4", ...),
        ("x = [1]\nif data: x.append(2)", ...),
    ],
)
def test_only_what_holds_on_every_path_is_known(value, code, expected):
    assert value(code) == expected


@pytest.mark.parametrize(
    "code",
    [
        "def f(n): return f(n + 1) + f(n + 2)\nx = f(0)",
        "x = 'ab'\nfor i in range(200): x = x + x",
        "x = [1]\nfor i in range(200): x = [x, x]",
        "x = []\nx.append(x)",
        "x = 10 ** 10 ** 10",
        "x = 0\nwhile True: x += 1",
        "x = " + " + ".join(["1"] * 400),
        "class A:\n    @property\n    def p(self): return self.p\nx = A().p",
    ],
)
def test_what_is_endless_or_huge_is_unknown(value, code):
    assert value(code) == ...


def test_nested_loops_are_cut_short(value):
    loops = "".join(f"{' ' * depth}for i{depth} in range(200):\n" for depth in range(8))
    assert value(f"x = 4\n{loops}        y = 1") == 4


def test_the_environment_comes_from_the_command_and_from_set(value):
    code = "import os\nx = int(os.environ.get('BATCH', 4)) + int(os.getenv('WORLD_SIZE', '1'))"
    assert value(code) == 5
    assert value(code, "--set env.BATCH=8") == 9
    assert value(code, "--nodes 2 -- BATCH=2 torchrun --nproc_per_node 4 train.py", gpus="4xH100") == 10
    assert value("import os\nx = os.environ['BATCH']") == ...


def test_questions_about_the_card_are_answered(value):
    code = "from unsloth import is_bfloat16_supported as can\nx = torch.bfloat16 if can() else torch.half"
    assert (value(code), value(code, gpus="T4")) == ("bfloat16", "float16")
    assert value("x = torch.cuda.get_device_capability()[0] * torch.cuda.device_count()", gpus="2xH100") == 18
    assert value("x = torch.cuda.is_bf16_supported(including_emulation=False)", gpus="T4") is False


PARSER = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("name")
parser.add_argument("-b", "--batch-size", type=int, default=4)
parser.add_argument("--length", type=int, required=True)
group = parser.add_argument_group("more")
group.add_argument("--no-cache", dest="cache", action="store_false")
group.add_argument("--targets", nargs="+")
args = parser.parse_args()
Trainer(args.name, TrainingArguments(rows=args.batch_size * 2, n=args.length, c=args.cache, t=args.targets))
"""


def test_argparse_gets_the_flags_and_its_defaults(gather):
    job = gather({"run.py": PARSER})
    assert [job[key] for key in ("model_name_or_path", "rows", "n", "c", "t")] == [..., 8, ..., True, None]
    job = gather({"run.py": PARSER}, "-- python run.py org/m -b 3 --length=9 --no-cache --targets q v")
    assert [job[key] for key in ("model_name_or_path", "rows", "n", "c", "t")] == ["org/m", 6, 9, False, ["q", "v"]]
    assert not {"b", "length", "cache", "targets"} & set(job.settings)
    assert gather({"run.py": PARSER}, "--set batch_size=5")["rows"] == 10


def test_an_option_without_a_name_is_passed_over(value):
    assert value("p = argparse.ArgumentParser()\np.add_argument('--')\np.parse_args()\nx = 1") == 1


def test_dataclasses_get_their_flags_and_trainer_keeps_its_own(gather):
    script = """
        import transformers
        @dataclass
        class Own:
            base: str = field(default="org/small", metadata={"help": "the model"})
            quantize: bool = False
        @dataclass
        class Training(transformers.TrainingArguments):
            optim: str = field(default="adafactor")
        def main():
            own, training = transformers.HfArgumentParser((Own, Training)).parse_args_into_dataclasses()
            dtype = torch.bfloat16 if training.bf16 else torch.float32
            model = AutoModelForCausalLM.from_pretrained(own.base, torch_dtype=dtype, load_in_8bit=own.quantize)
            training.gradient_accumulation_steps = 16 // training.per_device_train_batch_size
            transformers.Trainer(model=model, args=training).train()
        if __name__ == "__main__":
            main()
    """
    job = gather({"run.py": script}, "-- python run.py --quantize --bf16 True --per_device_train_batch_size 2")
    keys = ("model_name_or_path", "torch_dtype", "load_in_8bit", "optim", "gradient_accumulation_steps")
    assert [job[key] for key in keys] == ["org/small", "bfloat16", True, "adafactor", 8]
    assert job.settings["per_device_train_batch_size"]["where"] == "the command"


def test_files_beside_the_script_are_followed(gather):
    script = "import yaml\nfrom lib.sizes import ROWS\nconfig = yaml.safe_load(open('job.yaml'))\n"
    files = {"train.py": script + TRAIN.format("rows=ROWS, **config['train']"), "lib/sizes.py": "ROWS = 3"}
    job = gather(files | {"job.yaml": "train: {optim: sgd}"})
    assert (job["rows"], job["optim"]) == (3, "sgd")


def test_a_setting_has_its_place_its_bytes_and_its_origin(gather, tmp_path):
    job = gather({"train.py": "n = 2  # größer\r\n" + TRAIN.format("\r\né='ü', a=n,\r\nb=n * 2")})
    written = (tmp_path / "train.py").read_bytes()
    found = [job.settings[key] for key in "éab"]
    assert [written[slice(*one["span"])].decode() for one in found] == ["'ü'", "n", "n * 2"]
    assert [one["origin"] for one in found] == ["literal", "variable", "expression"]
    assert [one["where"] for one in found] == ["train.py:3", "train.py:3", "train.py:4"]


def notebook(*cells):
    code = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "# It's a title"}, *code], "nbformat": 4})


def test_a_notebook_runs_its_cells_in_order_with_their_magics(gather):
    install = (
        "%%capture\nimport os\nv = '4.56.2'\nif 'COLAB_' in ''.join(os.environ.keys()):\n    !pip install peft==0.9.0\n"
        "!uv pip install -q transformers=={v} \\\n   git+https://example.org/x.git@0ab\n%pip install 'trl<0.20'"
    )
    cells = install, "%env A = 1\nrows = (7\n  % 4)\n!echo it's", "%%html\n<b>", "\n" + TRAIN.format("x=rows")
    job = gather({"job.ipynb": notebook(*cells)})
    assert job.installs == ["transformers==4.56.2", "git+https://example.org/x.git@0ab", "trl<0.20"]
    assert (job["x"], job["env.A"], job.settings["x"]["where"]) == (3, "1", "job.ipynb:cell 5:2")


def test_a_notebook_may_write_its_script_and_start_it(gather):
    script = "%%writefile run.py\nimport sys\n" + TRAIN.format("x=int(sys.argv[1])")
    job = gather({"job.ipynb": notebook(script, "rows = 6\n!torchrun --nproc_per_node 1 run.py $rows")})
    assert (job["x"], job.settings["x"]["where"], job["launcher.nproc_per_node"]) == (6, "job.ipynb:cell 2:3", "1")


def test_newer_syntax_for_strings_does_not_stop_an_older_python(value):
    assert value('prompt = f"{row["question"]}, think"\nx = 3') == 3


@pytest.mark.parametrize(
    ("name", "content", "where", "cause"),
    [
        ("a.py", "x = 1\ny = (2,\nz = 3 4\n", "a.py:", "broken Python"),
        ("a.py", "x = 1\n  y = 2\n", "a.py:2", "unexpected indent"),
        ("a.py", "x = 1\0", "a.py", "null bytes"),
        ("a.py", "x = " + "(" * 5000, "a.py", "broken Python"),
        ("a.py", "# nothing\n", "a.py", "empty"),
        ("a.ipynb", notebook("x = 1", "y = 2\ndef f(:"), "a.ipynb:cell 3:2", "broken Python"),
        ("a.ipynb", '{"cells": 3}', "a.ipynb", "not a Jupyter notebook"),
        ("a.ipynb", '{\n"cells": [', "a.ipynb:2", "broken JSON"),
    ],
    ids=range(8),
)
def test_a_broken_script_is_refused_at_its_place(gather, name, content, where, cause):
    with pytest.raises(BadInputError, match=cause) as caught:
        gather({name: content})
    assert caught.value.where.startswith(where)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("m = AutoModelForCausalLM.from_pretrained('m')\nfor b in data: m(b).loss.backward()", "loop of the script"),
        ("from trl import PPOTrainer\nPPOTrainer()", "trl.PPOTrainer"),
        ("import lightning as L\nL.Trainer()", "lightning.Trainer"),
        ("Trainer(AutoModelForMaskedLM.from_pretrained('m'))", "no causal language model"),
        ("SFTTrainer('m', peft_config=IA3Config())", "IA3Config"),
        ("print('hello')", "shows no job"),
    ],
)
def test_other_kinds_of_job_are_declined(gather, code, cause):
    with pytest.raises(NotModelledError, match=cause):
        gather({"train.py": code})
