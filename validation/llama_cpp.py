"""The buffers that the real llama.cpp prints, against willfit's.

Mesa's software Vulkan driver plays the cards, so the real scheduler splits the graph and places the layers.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from validation import gguf_files, gguf_mixers
from validation.simulation import OfflineSources
from validation.stacks import ROOT
from willfit import _core
from willfit.request import Request

BUILD = 9222
MIB = 2**20
TOLERANCE = 0.01
ROUNDING_MIB = 0.1  # it prints two decimals, and willfit leaves out a few small inputs
VECTOR_BYTES = 1024  # a few vectors are only in the file, or only among transformers' parameters
PARTS = {"model": "weights", "KV": "kv_cache", "compute": "activations"}
FAMILIES = ["llama", "qwen2", "qwen3", "gemma2", "gemma3_text", "phi3", "mixtral", "qwen3_moe", *gguf_mixers.CONFIGS]

# Each is a family, a number of cards and flags.
JOBS = [
    *((family, 1, f"-c 4096 -ngl 99 -fa {flash}") for family in FAMILIES for flash in ("on", "off")),
    ("llama", 1, "-c 3000 -ngl 5 -fa off"),
    ("qwen2", 1, "-c 16384 -ngl 3 -fa on"),
    ("qwen3", 1, "-c 2048 -ngl 0 -fa on"),
    ("gemma3_text", 1, "-c 8192 -ngl 6 -fa off -ub 256"),
    ("gemma3_text", 1, "-c 8192 -ngl 99 -fa on --swa-full"),
    ("gemma2", 1, "-c 8192 -ngl 99 -fa off -np 2"),
    ("gemma2", 1, "-c 8192 -ngl 99 -fa on -np 4"),
    ("llama", 1, "-c 16384 -ngl 99 -fa on -ctk q8_0 -ctv q8_0"),
    ("llama", 1, "-c 8192 -ngl 99 -fa on -nkvo"),
    ("llama", 1, "-c 4096 -ngl 99 -fa on -b 2048 -ub 2048"),
    ("qwen3_moe", 1, "-c 1024 -ngl 99 -fa on --n-cpu-moe 5"),
    ("llama", 1, "-c 1024 -ngl 99 -fa on -ot ffn_(up|down)=CPU"),
    ("gpt_oss", 1, "-c 8192 -ngl 99 -fa on"),
    ("gpt_oss", 1, "-c 1024 -ngl 99 -fa on --cpu-moe -ub 1024"),
    ("qwen3_5_moe_text", 1, "-c 4096 -ngl 99 -fa on --n-cpu-moe 5"),
    ("qwen3_5_text", 1, "-c 4096 -ngl 99 -fa on -np 4"),
    ("deepseek_v3", 1, "-c 4096 -ngl 99 -fa on --cpu-moe"),
    ("gemma4_moe", 1, "-c 4096 -ngl 99 -fa on --n-cpu-moe 4"),
    ("llama", 2, "-c 8192 -ngl 99 -fa off -ts 1,1"),
    ("qwen3", 2, "-c 8192 -ngl 99 -fa on -ts 3,1"),
    ("qwen2", 2, "-c 4096 -ngl 6 -fa on -ts 1,2"),
    ("llama", 0, "-c 4096 -fa off -dev none"),
]
MIXES = [
    *(("llama", mix) for mix in ("Q2_K", "Q3_K_M", "Q3_K_L", "IQ3_M", "Q4_0", "Q4_K_S", "Q5_K_M", "Q6_K", "Q8_0")),
    *((family, "Q4_K_M") for family in FAMILIES),
    ("qwen3_moe", "MXFP4_MOE"),
]
# --fit reads only the header, so these files can be large. A longer context's mask would pass the driver's limit.
LARGE = {
    "hidden_size": 2048,
    "num_attention_heads": 32,
    "intermediate_size": 8192,
    "num_hidden_layers": 24,
    "max_position_embeddings": 32768,
}
# Each is a family, its cards and the MiB that it may take of each.
FITS = [("llama", 1, 3050), ("llama", 1, 1500), ("qwen2", 2, 900), ("gemma3_text", 1, 2000), ("qwen3_moe", 1, 800)]


def install(build: int) -> Path | None:
    prefix = ROOT / "build" / "stacks" / f"llama.cpp-b{build}"
    if not (prefix / "bin" / "llama-quantize").exists():
        if not shutil.which("micromamba"):
            return None
        packages = [f"llama.cpp={build}=cpu*", "mesa-lavapipe"]
        channel = ["--override-channels", "--channel", "conda-forge"]
        subprocess.run(
            ["micromamba", "create", "--quiet", "--yes", "--prefix", prefix, *channel, *packages], check=True
        )
    return prefix


def hide_blas(prefix: Path) -> Path:
    """This build has a BLAS backend, which takes the host's matmuls. A CUDA build sends them to a card."""
    library = prefix / "lib" / "without-blas.so"
    if not library.exists():
        source = b'extern "C" void* ggml_backend_blas_reg() { return nullptr; }'
        subprocess.run(["c++", "-shared", "-fPIC", "-x", "c++", "-", "-o", library], input=source, check=True)
    return library


def run_real(prefix: Path, program: str, cards: int, words: list[str]) -> tuple[str, str]:
    """Its output and its log."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("LLAMA_", "GGML_"))} | {
        "VK_DRIVER_FILES": str(next((prefix / "share" / "vulkan" / "icd.d").glob("lvp*"))),
        "GGML_VK_VISIBLE_DEVICES": ",".join("0" * max(cards, 1)),
        "GGML_VK_DISABLE_GRAPH_OPTIMIZE": "1",  # CUDA's backend keeps the order of the ops
        "LD_PRELOAD": str(hide_blas(prefix)),
    }
    ran = subprocess.run([prefix / "bin" / program, *words], env=variables, capture_output=True, input=b"", check=False)
    log = ran.stderr.decode(errors="replace")
    if ran.returncode:
        raise SystemExit(f"{program} stopped:\n{log[-3000:]}")
    return ran.stdout.decode(errors="replace"), log


def real_buffers(prefix: Path, cards: int, words: list[str]) -> dict[str, dict[str, float]]:
    """MiB by device and part. It loads the model and computes nothing."""
    idle = ["-n", "0", "-no-cnv", "--no-warmup", "--no-repack", "--verbose"]
    _, log = run_real(prefix, "llama-completion", cards, [*words, *idle])
    found: dict[str, dict[str, float]] = {}
    for device, part, size in re.findall(r"(\S+) +(model|KV|RS|compute) buffer size = +([\d.]+) MiB", log):
        part = "KV" if part == "RS" else part  # a recurrent layer's state
        sizes = found.setdefault(device if device[-1].isdigit() else "host", {})
        sizes[part] = float(size) + (0 if part == "compute" else sizes.get(part, 0))
    return found


def ask(build: int, gpus: str, words: list[str], models: dict[str, Any] | None = None) -> dict[str, Any]:
    request = Request(
        command=["llama-completion", *words],
        model=next(iter(models or {}), ""),
        versions=[f"llama.cpp==b{build}"],
        gpus=gpus,
        use_environment=False,
    )
    return _core.check(request, OfflineSources(models))


def compare_job(prefix: Path, build: int, cards: int, words: list[str]) -> tuple[str, bool]:
    real, answer = real_buffers(prefix, cards, words), ask(build, f"{max(cards, 1)}x24GiB", words)
    sides = {"host": answer["host"]["parts"]}
    if cards:
        sides = {f"Vulkan{answer['gpu']['index'] or 0}": answer["gpu"]["parts"], **sides}
    line, agrees = "", True
    for device, parts in sides.items():
        line += f"  {device}:"
        for printed, part in PARTS.items():
            theirs, ours = real.get(device, {}).get(printed, 0), parts.get(part, 0) / MIB
            is_near = abs(ours - theirs) <= TOLERANCE * theirs + ROUNDING_MIB
            line += f" {theirs:7.2f}/{ours:<7.2f}{' ' if is_near else '!'}"
            agrees &= is_near
    return line, agrees


def compare_mix(prefix: Path, build: int, source: Path, family: str, mix: str) -> tuple[str, bool]:
    """The file that llama-quantize writes, against the one that willfit makes of its name."""
    target = source.with_name(f"quantized-{mix}.gguf")
    subprocess.run([prefix / "bin" / "llama-quantize", source, target, mix], capture_output=True, check=True)
    words = ["-m", str(target), "-ngl", "99"]
    read, named = (
        ask(build, "24GiB", words, models)["gpu"]["parts"]["weights"]
        for models in (None, {"small": gguf_files.config_of(family)})
    )
    target.unlink()
    return f"  {read:,} B from the file, {named:,} from its name", abs(read - named) <= VECTOR_BYTES


def compare_fit(prefix: Path, build: int, path: Path, cards: int, room_mib: int) -> tuple[str, bool]:
    """What --fit chooses with that much room on each card. The driver's free memory is the machine's, and drifts."""
    free = r"\(\d+ MiB, (\d+) MiB free"
    listed = re.findall(free, run_real(prefix, "llama-cli", 1, ["--list-devices"])[0])
    words = ["-m", str(path), "--fit-target", str(max(int(listed[0]) - room_mib, 0))]
    chosen, log = run_real(prefix, "llama-fit-params", cards, [*words, "--verbose"])
    context, layers = (int(re.findall(rf"{flag} (\S+)", chosen)[0]) for flag in ("-c", "-ngl"))
    free_mib = int(re.findall(r"Vulkan0 .*\| *\d+ = *(\d+) ", log)[0])
    context_mib = ask(build, "24GiB", words)["gpu"]["context_bytes"] // MIB
    engine = ask(build, f"{cards}x{free_mib + context_mib}MiB", words)["engine"]
    context = context or LARGE["max_position_embeddings"]  # it prints 0 for the model's own
    layers = layers if layers >= 0 else LARGE["num_hidden_layers"] + 1
    agrees = abs(engine["kv_tokens"] - context) <= 256 and abs(engine["gpu_layers"] - layers) <= 1
    return f"  context {context}/{engine['kv_tokens']}, layers {layers}/{engine['gpu_layers']}", agrees


def run(build: int) -> bool:
    prefix = install(build)
    if not prefix:
        print("SKIPPED: the check against the real llama.cpp needs micromamba, to install it from conda-forge.")
        return True
    results = []
    with tempfile.TemporaryDirectory() as folder:
        files = {family: Path(folder, f"{family}.gguf") for family, _, _ in JOBS}
        for family, path in files.items():
            gguf_files.write(path, gguf_files.config_of(family))
        print(f"llama.cpp b{build}. Model, cache and compute buffers in MiB, as real/willfit, on the fullest card")
        for family, cards, flags in JOBS:
            words = ["-m", str(files[family]), "--no-mmap", "--fit", "off", *flags.split()]
            line, agrees = compare_job(prefix, build, cards, words)
            print(f"{family + ' ' + flags:<56}{line}")
            results.append(agrees)
        for family, mix in MIXES:
            line, agrees = compare_mix(prefix, build, files[family], family, mix)
            print(f"{family + ' ' + mix:<24}{line}{'' if agrees else ' !'}")
            results.append(agrees)
        for family, cards, room_mib in FITS:
            gguf_files.write(files[family], gguf_files.config_of(family) | LARGE)
            line, agrees = compare_fit(prefix, build, files[family], cards, room_mib)
            print(f"{f'{family} --fit in {cards} x {room_mib} MiB':<36}{line}{'' if agrees else ' !'}")
            results.append(agrees)
    print(f"{sum(results)} of {len(results)} agree")
    return all(results)
