"""python -m validation.fuzz TARGET SECONDS: any input may be refused, and none may crash, hang or give nonsense."""

import argparse
import contextlib
import faulthandler
import hashlib
import io
import json
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import time
import traceback
from pathlib import Path

from validation.fuzz.cases import TARGETS, Case

SECONDS_A_CASE = 120  # well above the slowest honest case under the sanitizers
SIGNS = r"[\w./]+:\d+:\d+: runtime error|SUMMARY: .*|Assertion .*|Timeout|^\w*(?:Error|Exception)\b.{0,30}"


def require_sane(value: object, key: str = "") -> None:
    if isinstance(value, dict):
        assert (value.get("low_bytes") or 0) <= (value.get("high_bytes") or 0), "a range is upside down"
        for name, item in value.items():
            if name not in ("settings", "changes"):
                require_sane(item, key if key == "parts" else name)
    elif isinstance(value, list):
        for item in value:
            require_sane(item, key)
    elif isinstance(value, int | float) and re.search(r"^(peak|low|high|capacity).*_bytes$|^parts$|parameters$", key):
        assert value >= 0, f"{key} is negative"


def is_answered(case: Case) -> bool:
    from willfit import WillfitError, cli

    try:
        with contextlib.redirect_stdout(io.StringIO()) as out:
            cli.run(case.arguments)
        if "--json" in case.arguments:
            require_sane(json.loads(out.getvalue()))
        return True
    except WillfitError:
        return False
    except Exception:
        traceback.print_exc()
        return False


def keep_find(case_folder: Path, fallback: str = "") -> None:
    """One copy for each place that fails."""
    sign = re.search(SIGNS, (case_folder / "report.txt").read_text(errors="replace"), re.M)
    if name := sign[0] if sign else fallback:
        kept = case_folder.parent / f"find-{hashlib.sha1(name.encode()).hexdigest()[:8]}"
        if not kept.exists():
            shutil.copytree(case_folder, kept)
            print(f"{kept}: {name}", flush=True)


def work(target: str, seconds: float, folder: Path) -> None:
    """Each case is on disk before it runs, so that a crash leaves it behind."""
    os.chdir(folder)
    cases = TARGETS[target](random.Random())
    case = next(cases)
    while time.process_time() < seconds:
        for old in Path().iterdir():
            old.unlink()
        for name, content in (case.files | {"command.sh": shlex.join(["willfit", *case.arguments]).encode()}).items():
            Path(name).write_bytes(content)
        with Path("report.txt").open("w") as report:
            os.dup2(report.fileno(), sys.stderr.fileno())
        faulthandler.dump_traceback_later(SECONDS_A_CASE, exit=True)
        answered = is_answered(case)
        faulthandler.cancel_dump_traceback_later()
        with (folder.parent / "tally").open("a") as tally:
            tally.write("+" if answered else "-")
        keep_find(folder)
        case = cases.send(answered)


def supervise(target: str, seconds: float, folder: Path) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "report.txt").write_text("")
    (folder.parent / "tally").write_text("")
    while (left := seconds - os.times().children_user - os.times().children_system) > 0:
        python = [sys.executable, *["-S"] * sys.flags.no_site, "-m", "validation.fuzz"]
        worker = [*python, target, str(left), "--worker", "--folder", str(folder.parents[1])]
        status = subprocess.run(worker, env=os.environ | {"HF_HUB_OFFLINE": "1"}, check=False)
        if status.returncode:
            keep_find(folder, f"exit status {status.returncode}")
    tally, finds = (folder.parent / "tally").read_text(), len(list(folder.parent.glob("find-*")))
    print(f"{target}: {len(tally):,} cases, {tally.count('+'):,} answered, {finds} finds")
    return int(finds > 0)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m validation.fuzz", description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("seconds", type=float, help="of processor time")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"), help="where the finds go")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    folder = options.folder.resolve() / options.target / "case"
    if options.worker:
        work(options.target, options.seconds, folder)
        return 0
    return supervise(options.target, options.seconds, folder)


if __name__ == "__main__":
    sys.exit(main())
