"""A framework's own example configs through its reader. They are not part of this project: give their folder."""

import collections
import functools
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from validation.simulation import OfflineSources
from willfit import _core
from willfit.errors import NotModelledError, WillfitError
from willfit.inputs.documents import Document
from willfit.request import Request

MODEL_KEY = re.compile(
    r"^(base_model|model_name_or_path|policy|defaults|dist_config|peft_config):|^optimizer:\s+_component_|^flavor = ",
    re.M,
)
SCRIPT_JOB = re.compile(r"verl\.(trainer|experimental)\.|recipe\.|openrlhf\.cli\.train_|(swift|megatron) (sft|pt|rlhf)")
PLACES = ("examples/**/*.y*ml", "examples/**/*.sh", "recipes/configs/**/*.yaml", "torchtitan/models/**/*.toml")
TITAN_MODULES = ("torchtitan/models/*/config_registry.py", "torchtitan_recipes/models/*.py")
TITAN_FUNCTION = re.compile(r"^def ([a-z]\w*)\([^:)]*(?:[^)]*=[^)]*)?\) -> \w*Trainer\.Config", re.M)
LAUNCH = re.compile(r"^(?:\w+=\S+ )*(?:python|accelerate launch|trl) (?:.*\\\n)*.*", re.M)  # in a docstring of TRL's
MODEL_NAME = re.compile(r"(?:^base_model:|^model:|model_name_or_path:?) +([\w.-]+/[\w./-]+)", re.M)
FACTORY_KEY = re.compile(r"^(template|cutoff_len):", re.M)
# Fine-tuned models, and one of the same shapes.
BASES = {
    r"llama-?3(\.1)?-(8b|rm)": "meta-llama/Meta-Llama-3-8B",
    r"qwen3-4b-thinking": "Qwen/Qwen3-4B",
    r"qwq-32b": "Qwen/Qwen2.5-32B-Instruct",
    r"tinyllama_v1": "TinyLlama/TinyLlama-1.1B-Chat-v1.0",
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
            variants = (
                r"^meta-|-(base|bf16|instruct|chat|it|hf|fp16|math|embedding|reranker|deduped)\b|-(v0\.\d|25\d\d)$"
            )
            return re.sub(variants, "", model.lower().rstrip("/").rpartition("/")[2])

        twins = [known for known in [*self.known_models(), *local_models()] if plain(known) == plain(name)]
        twins += [base for pattern, base in BASES.items() if re.search(pattern, name.lower())]
        found = super().local_model(name)
        found = found or (super().local_model(twins[0]) or self.known_model(twins[0]) if twins else None)
        if found and isinstance(found.content, dict) and "-bf16" in name.lower():  # an unpacked copy of its twin
            found = found._replace(content={k: v for k, v in found.content.items() if k != "quantization_config"})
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


def examples() -> Iterator[tuple[Path, list[str]]]:
    """Each with its command, if it needs one."""
    for path in sorted(path for pattern in PLACES for path in Path().glob(pattern)):
        text = path.read_text()
        if path.suffix != ".sh" and MODEL_KEY.search(text):
            yield path, tune_command(path) if path.parts[0] == "recipes" else []
        elif path.suffix == ".sh" and SCRIPT_JOB.search(text):
            # Some take the count of GPUs and a folder, and many keep their models under $HOME.
            yield path, ["HOME=/home", "bash", str(path), *(["8", "out"] if "nproc_per_node=$1" in text else [])]
    for path in sorted(path for pattern in TITAN_MODULES for path in Path().glob(pattern)):
        module = ".".join(path.with_suffix("").parts)
        for function in TITAN_FUNCTION.findall(path.read_text()):
            yield path, [f"MODULE={module}", f"CONFIG={function}", "./run_train.sh"]
    scripts = [*Path("trl/scripts").glob("*.py"), *Path("examples/scripts").rglob("*.py")]
    for path in sorted(scripts) if Path("trl").is_dir() else ():
        for launch in LAUNCH.findall(path.read_text()):
            if path.name in launch:
                yield path, shlex.split(launch.replace("\\\n", " ").removesuffix("\\"), comments=True)


def trains(path: Path) -> bool:
    """LLaMA-Factory also ships configs to export, to predict and to chat."""
    text = path.read_text()
    is_factorys = path.suffix == ".yaml" and FACTORY_KEY.search(text) and "model_name_or_path" in text
    if is_factorys:
        return "do_train: true" in text
    return "export_dir" not in text and not path.stem.endswith(("_eval", "_serve"))


def outcome_of(path: Path, command: list[str], versions: list[str], sources: MirroringSources) -> tuple[str, str]:
    gpus = "H100" if "python" in command else "8xH100"  # without a launcher
    files = [] if path.suffix in (".sh", ".py") else [str(path)]
    request = Request(files=files, command=command, gpus=gpus, versions=versions, longest_row=64, use_environment=False)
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
    for path, command in examples():
        sources = MirroringSources()
        outcome, detail = outcome_of(path, command, versions, sources)
        if outcome == "declined" and (name := MODEL_NAME.search(" ".join(command) + path.read_text())):
            outcome = outcome if sources.local_model(name[1]) else "model not found"  # it stopped before it looked
        if outcome != "model not found" and not sources.has_seen_tower and trains(path):
            of_text.append(outcome == "wholly modelled")
        counts[outcome] += 1
        print(f"{outcome}: {path}: {detail[:110]}")
    print(*(f"{count} {outcome}" for outcome, count in counts.most_common()), sep=", ")
    print(f"{sum(of_text)} of {len(of_text)} that train are wholly modelled, of the text models at hand")
    return bool(counts)
