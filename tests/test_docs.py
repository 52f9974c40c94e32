import re
import shutil
from pathlib import Path

from willfit import _core

ROOT = Path(__file__).parent.parent


def test_every_finding_has_its_page():
    sources = "".join(path.read_text() for path in ROOT.glob("core/**/*.cpp") if not path.name.endswith("_test.cpp"))
    raised = re.findall(r'\.code = "([a-z0-9-]+)"(?!,\s+\.severities)', sources)
    assert sorted(set(raised)) == [page["code"] for page in _core.finding_pages()]


def test_every_finding_has_its_row_in_the_manual():
    rows = re.findall(r"^\| `.+", (ROOT / "docs" / "findings.md").read_text().replace("\\*", "*"), re.M)
    assert rows == ["| `{code}` | {severities} | {what} | {fix} |".format(**page) for page in _core.finding_pages()]


def test_every_card_has_its_row_in_the_manual():
    page = (ROOT / "docs" / "hardware.md").read_text()
    names = re.findall(r'(?:Card|Machine)\{"(.+?)"', (ROOT / "core" / "hardware" / "cards.cpp").read_text())
    assert len(names) > 80
    assert [name for name in names if f"`{name}`" not in page] == []


def test_the_readme_shows_what_the_example_prints(willfit):
    shown = re.search(r"```text\n\$ willfit (.+?)\n(.+?)```", (ROOT / "README.md").read_text(), re.S)
    assert shown[1] in (ROOT / "scripts" / "demo").read_text()
    example = ROOT / shown[1].split()[1]
    run = willfit(shown[1].replace(shown[1].split()[1], "-"), stdin=example.read_text())
    assert run.out.replace("standard input", shown[1].split()[1]).split() == shown[2].split()


def test_the_commands_of_the_page_on_scripts_run(willfit, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    lines = re.findall(r"^willfit (.+?) +#", (ROOT / "docs" / "scripts.md").read_text(), re.M)
    peaks = [willfit(line.replace("check", "check --json")).json["gpu"]["peak_requested_bytes"] for line in lines]
    assert peaks[0] < peaks[1] == peaks[2]


def test_the_commands_of_the_pages_on_nemo_and_clusters_run(willfit, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    pages = "".join((ROOT / "docs" / name).read_text() for name in ("nemo.md", "clusters.md"))
    lines = re.findall(r"^willfit (.+?) +#", pages, re.M)
    assert [willfit(line.replace("check", "check --json")).json["job"]["ranks"] for line in lines] == [
        16,
        16,
        16,
        32,
        1,
    ]


def test_the_page_on_plan_shows_how_its_examples_begin(willfit, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shown = re.findall(r"```text\n\$ willfit (.+?)\n(.+?)```", (ROOT / "docs" / "plan.md").read_text(), re.S)
    assert len(shown) == 2
    for line, start in shown:
        assert willfit(line).out.startswith(start)
