"""A framework's own example configs through its reader. They are not part of this project: give their folder."""

import collections
import functools
import os
import re
from pathlib import Path

from validation.simulation import OfflineSources
from willfit import _core
from willfit.errors import NotModelledError, WillfitError
from willfit.inputs.documents import Document
from willfit.request import Request

MODEL_KEY = re.compile(r"^(base_model|model_name_or_path|policy|defaults):|^optimizer:\s+_component_|^flavor = ", re.M)
SCRIPT_JOB = re.compile(r"verl\.(trainer|experimental)\.|recipe\.|openrlhf\.cli\.train_|(swift|megatron) (sft|pt|rlhf)")
PLACES = ("examples/**/*.y*ml", "examples/**/*.sh", "recipes/configs/**/*.yaml", "torchtitan/models/**/*.toml")
# Fine-tuned models, and one of the same shapes.
BASES = {
    r"llama-?3(\.1)?-(8b|rm)": "meta-llama/Meta-Llama-3-8B",
    r"qwen3-4b-thinking": "Qwen/Qwen3-4B",
    r"qwq-32b": "Qwen/Qwen2.5-32B-Instruct",
    r"r1-0528-qwen3-8b": "Qwen/Qwen3-8B",
}


@functools.cache
def local_models() -> list[str]:
    folders = filter(None, os.environ.get("WILLFIT_MODEL_PATH", "").split(os.pathsep))
    return [str(config.parent) for folder in folders for config in sorted(Path(folder).glob("*/*/config.json"))]


class MirroringSources(OfflineSources):
    """Examples often name a mirror of a model, or its instruct twin. A known model of the same name stands in."""

    has_seen_tower = False

    def local_model(self, name: str) -> Document | None:
        def plain(model: str) -> str:
            variants = r"^meta-|-(base|bf16|instruct|chat|it|hf|fp16|math|embedding|reranker)\b|-(v0\.\d|25\d\d)$"
            return re.sub(variants, "", model.lower().rstrip("/").rpartition("/")[2])

        twins = [known for known in [*self.known_models(), *local_models()] if plain(known) == plain(name)]
        twins += [base for pattern, base in BASES.items() if re.search(pattern, name.lower())]
        found = super().local_model(name)
        found = found or (super().local_model(twins[0]) or self.known_model(twins[0]) if twins else None)
        self.has_seen_tower |= (
            found is not None and isinstance(found.content, dict) and "vision_config" in found.content
        )
        return found


def tune_command(path: Path) -> list[str]:
    """A config of torchtune names its recipe in a comment."""
    recipes = re.findall(r"tune run .*?([\w/]+) --config", path.read_text())
    if not recipes:
        return []
    recipe = recipes[-1]  # an earlier one makes the teacher
    return [
        "tune",
        "run",
        *(["--nproc_per_node", "8"] if "distributed" in recipe else []),
        recipe,
        "--config",
        str(path),
    ]


def outcome_of(path: Path, versions: list[str], sources: MirroringSources) -> tuple[str, str]:
    request = Request(files=[str(path)], gpus="8xH100", versions=versions, longest_row=64, use_environment=False)
    if path.suffix == ".sh":  # some take the count of GPUs and a folder, and many keep their models under $HOME
        arguments = ["8", "out"] if "nproc_per_node=$1" in path.read_text() else []
        request = request._replace(files=[], command=["HOME=/home", "bash", str(path), *arguments])
    if path.parts[0] == "recipes":
        request = request._replace(command=tune_command(path))
    try:
        answer = _core.check(request, sources)
    except NotModelledError as error:
        return "model type not built" if error.message.startswith("the architecture") else "declined", error.message
    except WillfitError as error:
        return "model not found" if "was not found" in error.message else "bad input", error.message
    unmodelled = [setting.partition(" (")[0] for setting in answer["unmodelled"]]
    return ("partly modelled", ", ".join(unmodelled)) if unmodelled else ("wholly modelled", "")


def run(folder: Path, versions: list[str]) -> bool:
    """Paths in the examples start at `folder`, the root of the framework's repository. A crash is an exception."""
    counts: collections.Counter[str] = collections.Counter()
    of_text: list[bool] = []  # an example that stops before its model is looked up counts as a miss
    os.chdir(folder)
    for path in sorted(path for pattern in PLACES for path in Path().glob(pattern)):
        if (SCRIPT_JOB if path.suffix == ".sh" else MODEL_KEY).search(path.read_text()):
            sources = MirroringSources()
            outcome, detail = outcome_of(path, versions, sources)
            if outcome != "model not found" and not sources.has_seen_tower:
                of_text.append(outcome == "wholly modelled")
            counts[outcome] += 1
            print(f"{outcome}: {path}: {detail[:110]}")
    print(*(f"{count} {outcome}" for outcome, count in counts.most_common()), sep=", ")
    print(f"{sum(of_text)} of {len(of_text)} wholly modelled, without models that are not at hand or that see images")
    return bool(counts)
