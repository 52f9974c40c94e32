"""Unsloth's published notebooks through the script reader. They are not part of this project: give their folder."""

import collections
import json
import re
from pathlib import Path

from validation.simulation import OfflineSources
from willfit import _core
from willfit.errors import WillfitError
from willfit.request import Request

# A notebook is chosen without the reader, so that one that it cannot follow still counts.
TRAINS = re.compile(r"^[^#\n]*\.train\(", re.M)
OTHER_KINDS = re.compile(r"TTS|Audio|Whisper|Embedding|BGE|MiniLM|[Bb]ert")  # in its name
WANTED_SHARE = 0.8


def is_text_or_vision_training(path: Path) -> bool:
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    return bool(TRAINS.search(code)) and not OTHER_KINDS.search(path.name)


def outcome_of(path: Path) -> tuple[str, str]:
    """Finding the model is set aside: a known one of the same kind stands in."""
    request = Request(files=[str(path)], gpus="A100-80GB", use_environment=False)
    sources = OfflineSources()
    try:
        job = _core.gather(request, sources)
    except WillfitError as error:
        return "not read", f"{error.where}: {error.message}"
    if not job["entry"].endswith("Trainer"):
        return "not read", "no trainer was found"
    sees_images = job["loader"] == "FastVisionModel" or "vision_collator" in job["settings"]
    model = "Qwen/Qwen2.5-VL-7B-Instruct" if sees_images else "Qwen/Qwen2.5-7B-Instruct"
    try:
        _core.check(request._replace(model=model), sources)
    except WillfitError as error:
        if asked := re.findall(r"--set ([\w.]+)=[A-Z]", error.message):
            return "needs --set", " ".join(asked)
        # The reader stopped early, so any unknown setting may be one that it would have asked for.
        unknown = [name for name, setting in job["settings"].items() if not setting["known"]]
        return ("needs --set", " ".join(unknown)) if unknown else ("resolved", f"declined: {error.message}")
    return "resolved", ""


def run(folder: Path, pattern: str) -> bool:
    counts: collections.Counter[str] = collections.Counter()
    for path in filter(is_text_or_vision_training, sorted(folder.glob(pattern))):
        outcome, detail = outcome_of(path)
        counts[outcome] += 1
        print(f"{outcome}: {path.name}: {detail[:130]}")
    share = counts["resolved"] / max(counts.total(), 1)
    print(*(f"{count} {outcome}" for outcome, count in counts.most_common()), f"{share:.0%} resolved", sep=", ")
    return share >= WANTED_SHARE
