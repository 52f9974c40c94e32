"""Files as they come out of a web page, a chat or a word processor, and the slips that people make in them."""

import json

import pytest

from willfit.edits.documents import set_key
from willfit.errors import BadInputError

MODEL = {"model_type": "llama", "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 1}
ON_CARD = "--gpus 1x8GiB --with trl==0.23.1"
YAML = """\
model_name_or_path: "./tiny"
dtype: 'bfloat16'
max_length: 3000
per_device_train_batch_size: 32
use_peft: true
lora_target_modules:
  - q_proj
  - v_proj
"""
SETTINGS = {
    "model_name_or_path": "./tiny",
    "dtype": "bfloat16",
    "max_length": 3000,
    "per_device_train_batch_size": 32,
    "use_peft": True,
    "lora_target_modules": ["q_proj", "v_proj"],
}
JSON = json.dumps(SETTINGS, indent=2) + "\n"
TOML = "".join(f"{key} = {json.dumps(value)}\n" for key, value in SETTINGS.items())
SHELL = """\
trl sft --model_name_or_path "./tiny" --dtype 'bfloat16' --per_device_train_batch_size 32 \\
  --max_length 3000 --use_peft --lora_target_modules q_proj v_proj
"""
PYTHON = """\
from peft import LoraConfig
from transformers import AutoModelForCausalLM
from trl import SFTConfig, SFTTrainer
model = AutoModelForCausalLM.from_pretrained("./tiny", dtype='bfloat16')
config = SFTConfig(output_dir="out", per_device_train_batch_size=32, max_length=3000)
SFTTrainer(model=model, args=config, peft_config=LoraConfig(r=16, target_modules=["q_proj", "v_proj"])).train()
"""
CLEAN = {"job.yaml": YAML, "job.json": JSON, "job.toml": TOML, "job.sh": SHELL, "job.py": PYTHON}


def curled(text):
    for straight, pair in (('"', "\u201c\u201d"), ("'", "\u2018\u2019")):
        first, *rest = text.split(straight)
        text = first + "".join(pair[index % 2] + piece for index, piece in enumerate(rest))
    return text


def in_a_post(text):
    return f"Here's my job, and it fails:\n\n```text\n{text}```\n\nError: out of memory. Thanks!\n"


def unbreakable(text):
    return text.replace(" ", "\xa0")


DAMAGED = [
    *((name, curled(text), "straight quotes") for name, text in CLEAN.items()),
    *((name, in_a_post(text), "fences or text around them (line 3)") for name, text in CLEAN.items()),
    *((name, unbreakable(text), "plain spaces") for name, text in CLEAN.items()),
    ("job.yaml", YAML.replace("  - ", "\u2022 "), "dashes for bullets (line 7 and 1 more)"),
    ("job.yaml", YAML.replace("- ", "*\t", 1).replace("- ", "* "), "dashes for bullets (line 7 and 1 more)"),
    ("job.json", JSON.replace("true", "True"), "for Python's (line 6)"),
    ("job.sh", SHELL.replace("--", "\u2014"), "hyphens for long dashes (line 1 and 1 more)"),
    ("job.sh", "$ " + SHELL, "no $ before commands (line 1)"),
    ("job.py", "".join("  " + line for line in PYTHON.splitlines(True)), "moved left (line 1)"),
]
WORST = {
    name: in_a_post(unbreakable(curled(text.replace("--", "\u2013").replace("  - ", "\u2022 ")))).replace("\n", "\r\n")
    for name, text in CLEAN.items()
}


@pytest.fixture
def check(check_files, tmp_path):
    (tmp_path / "tiny").mkdir()
    (tmp_path / "tiny" / "config.json").write_text(json.dumps(MODEL))

    def run(name, text, options=ON_CARD):
        (tmp_path / name).write_bytes(text.encode())
        return check_files(f"{name} {options}")

    return run


def repairs(answer):
    return [sentence for sentence in answer["assumptions"] if "repairs" in sentence]


def findings(answer, code):
    return [finding for finding in answer["findings"] if finding["code"] == code]


@pytest.mark.parametrize(
    ("name", "text", "words"), DAMAGED + [(*each, "fences") for each in WORST.items()], ids=range(26)
)
def test_a_damaged_file_gives_the_clean_answer_and_says_what_was_repaired(check, name, text, words):
    clean, damaged = check(name, CLEAN[name]), check(name, text)
    assert (damaged["gpu"], damaged["settings"]) == (clean["gpu"], clean["settings"])
    assert not repairs(clean)
    (said,) = repairs(damaged)
    assert said.startswith(name)
    assert words in said


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (curled, "straight quotes"),
        (lambda line: line.replace(" --", "\xa0\u2014").replace(" 3000", "\xa03000"), "ones, hyphens for long dashes"),
        (lambda line: line.replace(" --", " \\ --"), "no backslash"),
    ],
)
def test_a_command_that_was_pasted_into_the_terminal(check, check_files, damage, words):
    line = SHELL.replace("\\\n", "")
    answer = check_files(f"{ON_CARD} -- {damage(line)}")
    assert answer["gpu"] == check("job.sh", SHELL)["gpu"]
    (said,) = repairs(answer)
    assert said.startswith("The command")
    assert words in said


PROSE = "Say \u201cyes\u201d,\xa0or \u2018no\u2019 \u2014please: True"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("job.yaml", f"{YAML}run_name: {json.dumps(PROSE, ensure_ascii=False)} # {PROSE}\n"),
        ("job.yaml", f"{YAML}run_name: |\n  \u2022 {PROSE}\n  * b\n  ```\n  c\n  ```\n"),
        ("job.yaml", f"{YAML}run_name: a \u201cgood\u201d run\n"),
        ("job.json", json.dumps(SETTINGS | {"run_name": PROSE}, ensure_ascii=False)),
        ("job.toml", f'{TOML}run_name = """\n```\n{PROSE}\n```\n"""\n'),
        ("job.py", f'"""Run it so:\n```\n{PROSE}\n```\n"""\nprint("{PROSE}")  # {PROSE}\n{PYTHON}'),
        ("job.sh", f"# {PROSE}\necho \u201cgo\u201d\ncat <<'E'\n```\na\n```\nE\n{SHELL}"),
    ],
    ids=range(7),
)
def test_a_sound_file_is_not_repaired(check, name, text):
    answer = check(name, text)
    assert not repairs(answer)
    assert answer["gpu"] == check(name, CLEAN[name])["gpu"]


@pytest.mark.parametrize(
    "text",
    [
        YAML.replace("3000", "3e3").replace("32", "'32'").replace("true", "yes"),
        YAML.replace("3000", "3_000").replace("32", "32.0").replace("true", '"True"'),
        YAML + "optim:\nlora_r: ~\nlora_dropout: None\n",
        "x-base: &base\n  max_length: 3000\n  use_peft: false\n<<: *base\n" + YAML.replace("max_length: 3000\n", ""),
        YAML.replace("32", "&rows 32") + "seed: *rows\n",
    ],
    ids=range(5),
)
def test_other_spellings_of_a_value(check, text):
    answer, clean = check("job.yaml", text), check("job.yaml", YAML)
    assert answer["gpu"] == clean["gpu"]
    assert [each["code"] for each in answer["findings"]] == [each["code"] for each in clean["findings"]]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (f"Before:\n```\n{YAML}```\nAfter:\n```\n{YAML}```\n", 13, "second fenced block"),
        (f"```\n{YAML}```\npacking: true\n", 11, "outside the Markdown fences"),
        (YAML.replace("  - ", "\u2022 ") + "gradient_checkpointing_kwargs:\nuse_reentrant: false\n", 10, "indentation"),
    ],
    ids=range(3),
)
def test_an_ambiguous_repair_stops_at_its_line(check, text, line, words):
    with pytest.raises(BadInputError, match=words) as raised:
        check("job.yaml", text)
    assert raised.value.where == f"job.yaml:{line}"


@pytest.mark.parametrize(
    ("name", "text", "where", "severity"),
    [
        ("job.yaml", "max_length: 8\n" + YAML, "job.yaml:4", "warning"),
        ("job.yaml", "max_length: 3000\n" + YAML, "job.yaml:4", "note"),
        ("job.json", JSON.replace("{", '{"max_length": 8,'), "job.json:4", "warning"),
    ],
    ids=range(3),
)
def test_the_last_of_a_repeated_key_counts(check, name, text, where, severity):
    answer = check(name, text)
    (finding,) = findings(answer, "repeated-key")
    assert (finding["where"], finding["severity"], finding["settings"]) == (where, severity, ["max_length"])
    assert "line 1" in finding["message"]
    assert answer["gpu"] == check(name, CLEAN[name])["gpu"]


@pytest.mark.parametrize(("version", "severity"), [("0.9.3", "warning"), ("0.9.4", "error")])
def test_omegaconf_refuses_a_repeated_key(check, version, severity):
    text = (
        "model_name_or_path: ./tiny\nstage: sft\ndo_train: true\nfinetuning_type: lora\ncutoff_len: 8\ncutoff_len: 16\n"
    )
    answer = check("job.yaml", text, f"--gpus L4 --with llamafactory=={version}")
    assert [finding["severity"] for finding in findings(answer, "repeated-key")] == [severity]


AXOLOTL = "base_model: ./tiny\nsequence_len: 64\nmicro_batch_size: 1\ngradient_accumulation_steps: 1\n"


@pytest.mark.parametrize(
    ("job", "options", "written", "meant"),
    [
        (YAML, "", "gradient_checkpoiting", "gradient_checkpointing"),
        (YAML, "", "max_lenght", "max_length"),
        (YAML, "", "Load_In_4Bit", "load_in_4bit"),
        (YAML, "", "gradient-accumulation-steps", "gradient_accumulation_steps"),
        (AXOLOTL, "", "sample_packng", "sample_packing"),
        ("model: Qwen/Qwen3-0.6B\n", "--framework vllm", "max_model_length", None),
        ("model: Qwen/Qwen3-0.6B\n", "--framework vllm", "gpu_memory_utilisation", "gpu_memory_utilization"),
        (YAML, "", "min_length", None),
        (YAML, "", "torch_compile", None),
    ],
    ids=range(9),
)
def test_a_misspelt_memory_setting_gets_the_nearest_name(check, job, options, written, meant):
    found = findings(check("job.yaml", f"{written}: 1\n{job}", f"--gpus L4 {options}"), "misspelt-setting")
    expected = [("job.yaml:1", [written], f"Did you mean {meant}?")] if meant else []
    assert [(each["where"], each["settings"], each["fix"]) for each in found] == expected


@pytest.mark.parametrize("name", ["job.yaml", "job.json", "job.sh", "job.py"])
def test_a_plan_is_written_into_a_damaged_file_as_into_the_clean_one(check, willfit, tmp_path, name):
    def written(text):
        assert check(name, text)["verdict"] == "oom"
        saved = willfit(f"plan {name} {ON_CARD} --no-environment --json --write new.{name}").json["written"]
        assert (saved["confirmed"], saved["by_hand"]) == (True, {})
        assert (tmp_path / name).read_bytes() == text.encode()
        return (tmp_path / f"new.{name}").read_bytes().decode()

    clean, damaged = written(CLEAN[name]), written(WORST[name])
    before, job, after = damaged.replace("\r\n", "\n").split("```")
    assert (before, after) == tuple(in_a_post("").split("```")[::2])
    undone = {"\xa0": " ", "\u2013": "--", "\u2022": "  -"} | dict(
        zip("\u201c\u201d\u2018\u2019", "\"\"''", strict=True)
    )
    assert job.translate(str.maketrans(undone)).split()[1:] == clean.split()


@pytest.mark.parametrize(
    ("before", "value", "after"),
    [
        ("a:\xa0\u201cx\u201d # \u00e9\n", "y", "a:\xa0y # \u00e9\n"),
        ("a:\n\u2022 x\n\u2022 y\nb: 1\n", ["y", "z"], "a:\n\u2022 y\n- z\nb: 1\n"),
        ("a: 1\nb: 2\na: 3\n", 4, "a: 1\nb: 2\na: 4\n"),
        ("b: &b {a: 1}\n<<: *b\n", 2, "b: &b {a: 1}\n<<: *b\na: 2\n"),
    ],
)
def test_a_key_is_set_beside_damage(before, value, after):
    assert set_key(before, "job.yaml", ["a"], value) == after


@pytest.mark.parametrize(
    ("text", "options", "written", "meant"),
    [
        ("model_nane_or_path: gpt2\n", "", "model_nane_or_path (job.yaml:1)", "model_name_or_path"),
        ("bsae_model: gpt2\n", "", "bsae_model (job.yaml:1)", "base_model"),
        ("modle: gpt2\n", "--framework vllm", "modle (job.yaml:1)", "model"),
        (AXOLOTL + "adapter: lora\nlora_target_linear: true\nlroa_r: 8\n", "", "lroa_r (job.yaml:7)", "lora_r"),
    ],
)
def test_a_misspelt_setting_that_the_job_needs_gets_the_nearest_name(check, text, options, written, meant):
    with pytest.raises(BadInputError) as refusal:
        check("job.yaml", text, f"--gpus L4 {options}")
    assert f"{written} is no known setting. Did you mean {meant}?" in refusal.value.message
