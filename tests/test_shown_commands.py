"""Runs every command that the manual or a --help shows."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from validation.fuzz.jobs import MODEL as SMALL_MODEL
from watched import write_recording
from willfit import cli
from willfit.commands import COMMANDS, EXAMPLES, completion, module_of

ROOT = Path(__file__).parent.parent
EXAMPLES_PAGE = (ROOT / "examples" / "README.md").read_text()
# The reader's own files, which a command may name.
LIKE_AN_EXAMPLE = {
    "llama2_70b.yaml": "nemo.yaml",
    "train.py": "train.py",
}
TEXTS = {
    "config.json": json.dumps(SMALL_MODEL),
    "sft.yaml": "model_name_or_path: ./config.json\nuse_peft: true\n",
    "axolotl.yaml": "base_model: ./config.json\nsequence_len: 512\nmicro_batch_size: 1\n",
    "requirements.txt": "trl==0.23.1\n",
    "ds.json": '{"zero_optimization": {"stage": 2}}',
    "fsdp.yaml": "distributed_type: FSDP\nnum_processes: 2\n",
    ".wslconfig": "[wsl2]\nmemory=32GB\n",
    "train.log": "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.32 GiB.\n",
}


def shown():
    pages = [path.read_text() for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]
    blocks = [block for page in pages for block in re.findall(r"```sh\n(.+?)```", page, re.S)]
    helps = [EXAMPLES, *(module_of(command).EXAMPLES for command in COMMANDS)]
    text = "\n".join([*blocks, *helps]).replace("\\\n", " ")
    lines = re.findall(r"^ *willfit ((?:[^>\n](?! {2}))*[^>\s])", text, re.M)
    return sorted({line for line in lines if "[options]" not in line})


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name, example in LIKE_AN_EXAMPLE.items():
        shutil.copy(ROOT / "examples" / example, tmp_path / name)
    for name, text in TEXTS.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return tmp_path


@pytest.mark.parametrize("line", shown())
def test_a_shown_command_is_answered(folder, capsys, line):
    command, *words = shlex.split(line, comments=True)
    if command == "watch":  # its job is the reader's own
        assert completion.whole_parser().parse_args([command, *words]).command
        return
    for name in re.findall(r"[\w-]+\.rec\b", line):
        write_recording(folder / name, 2, end={"status": 137, "signal": "SIGKILL"})
    status = cli.main([command, *["--json"] * (command == "check"), *words])
    said = "".join(capsys.readouterr())
    # A file that only the reader has is looked for once the options have been accepted.
    assert status in (0, 1) or ("no such file" in said.lower() and "examples/" not in line), said


@pytest.mark.parametrize(("cause", "line"), re.findall(r"^# .+: (\S+)\nwillfit (.+)", EXAMPLES_PAGE, re.M))
def test_an_example_fails_for_the_cause_that_its_page_gives(folder, capsys, cause, line):
    status = cli.main([*shlex.split(line), "--json", "--no-environment"])
    answer = json.loads(capsys.readouterr().out)
    assert (status, answer["why"], answer["unmodelled"]) == (1, cause, [])


def test_every_example_is_on_that_page():
    assert [path.name for path in ROOT.glob("examples/*.*") if path.name not in EXAMPLES_PAGE] == ["README.md"]
