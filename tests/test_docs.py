import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_every_finding_has_its_row_in_the_manual():
    in_code = {
        code
        for path in ROOT.glob("core/estimate/findings/*.cpp")
        for code in re.findall(r'\.code = "(.+?)"', path.read_text())
    }
    assert in_code == set(re.findall(r"^\| `(.+?)` \|", (ROOT / "docs" / "findings.md").read_text(), re.M))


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
