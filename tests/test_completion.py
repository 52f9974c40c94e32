"""The real shells, where they are installed."""

import shutil
import subprocess

import pytest

ASK = {
    "bash": """source completion; COMP_WORDS=($0); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); COMP_LINE=$0; COMP_POINT=${#0}
        $(complete -p willfit | grep -o '_[a-z_]*'); printf '%s\\n' "${COMPREPLY[@]}" """,
    "fish": "source completion; complete --do-complete $argv[1]",
    # zsh completes only in a terminal.
    "zsh": """zmodload zsh/zpty; zpty shell zsh -f
        zpty -w shell 'autoload compinit; compinit -uD; eval "$(< completion)"'
        zpty -w shell $0$'\\t\\C-aecho \\C-e; echo END$?'; zpty -r shell line '*END0*'; print -r -- $line""",
}
OFFERS = {
    "willfit ch": "check",
    "willfit plan --va": "--vary",
    "willfit watch --rec": "--record",
    "willfit explain kbit": "kbit-upcast",
    "willfit check sf": "sft.yaml",
}


@pytest.mark.parametrize("shell", ASK)
def test_commands_options_codes_and_files_are_completed(willfit, tmp_path, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    (tmp_path / "sft.yaml").touch()
    (tmp_path / "completion").write_text(willfit(f"completion {shell}").out)
    for typed, offer in OFFERS.items():
        run = subprocess.run([shell, "-c", ASK[shell], typed], cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert offer in run.stdout.split(), run.stderr
