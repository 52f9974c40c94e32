"""`willfit check`."""

import argparse
import json
from collections.abc import Callable

from willfit import _core, outputs
from willfit.errors import BadInputError
from willfit.inputs.documents import parse_yaml
from willfit.inputs.key_files import is_wslconfig
from willfit.inputs.repairs import repair_words
from willfit.inputs.sources import Sources
from willfit.planning import advise
from willfit.request import Request, command_words

SUMMARY = "will it fit, and where does the memory go"
EXAMPLES = """examples:
  willfit check sft.yaml --gpus 1xRTX4090
  willfit check --gpus 1xA100-80GB -- trl sft --model_name_or_path Qwen/Qwen3-8B --use_peft
  willfit check axolotl.yaml --gpus 8xA100-40GB --host-ram 256GiB
  willfit check sft.yaml --machine colab-t4 --with trl==0.23.0 --set load_in_4bit=true

exit status: 0 fits; 1 tight, out of memory or another error in the job; 2 bad input; 3 not modelled"""


def count(written: str) -> int:
    value = int(written)
    if not 0 < value < 2**31:
        raise ValueError(written)
    return value


def describe(parser: argparse.ArgumentParser) -> None:
    parser.usage = "willfit check [FILE...] [options] [-- LAUNCH COMMAND]"
    parser.description = f"{SUMMARY.capitalize()}? The job is read, never run."
    parser.epilog = EXAMPLES
    parser.add_argument("files", nargs="*", metavar="FILE", help="its config, script or notebook; - is standard input")
    outputs.add_option(parser.add_argument, "--snapshot", "also write the simulated run for PyTorch's memory viewer")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("hardware").add_argument
    add("--gpus", default="", metavar="8xA100-80GB", help="count and card, or 1x48GiB (default: this machine's)")
    add("--machine", default="", metavar="NAME", help="a cloud machine, such as g5.xlarge or colab-t4")
    add("--nodes", type=count, metavar="N", help="the number of machines (default: the launcher's, else 1)")
    add("--in-use", default="", metavar="SIZE", help="memory on the card that other programs hold")
    add("--host-ram", default="", metavar="SIZE", help="RAM on each node (default: this machine's, with its cards)")
    add("--shm", default="", metavar="SIZE", help="/dev/shm on each node (default: this machine's, with its cards)")
    add("--wired-limit", default="", metavar="SIZE", help="what the GPU may use of a Mac's memory (default: Metal's)")
    add("--os", default="", metavar="NAME", help="linux, windows or wsl (default: this machine's, with its cards)")

    add = parser.add_argument_group("job").add_argument
    add("--model", default="", metavar="ID_OR_PATH", help="replaces the job's model: hub id, folder or config.json")
    add(
        "--framework",
        default="",
        metavar="NAME",
        help="such as trl, axolotl, llama.cpp, ollama or exllamav2, if the job does not show it",
    )
    add("--with", dest="versions", action="append", default=[], metavar="trl==0.23.0",
        help="a package version, or a requirements or lock file; repeatable")  # fmt: skip
    add("--service", default="", metavar="NAME", help="of a Compose file (default: the first that runs a model)")
    add("--no-environment", action="store_true", help="ignore this machine's packages and variables")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="replaces one setting; null removes it")
    add("--longest-row", type=count, metavar="N", help="the data's longest row in tokens (default: the job's cap)")
    add("--image-size", default="", metavar="WxH", help="its largest image, or none (default: the job's cap)")
    add("--data", default="", metavar="FILE", help="JSON Lines, JSON, CSV or Parquet, to take those two from")
    add("--tokenizer", default="", metavar="ID_OR_PATH", help="counts its tokens (default: the job's or the model's)")
    add("--dataset-tokens", default="", metavar="5e12", help="tokens in all of Megatron's data (default: from .idx)")
    add("--dataset-size", default="", metavar="20TB", help="or else its size")

    add = parser.add_argument_group("output").add_argument
    add("--verbose", action="store_true", help="add tensors, phases and evidence")
    add("--json", action="store_true", help="one JSON object on standard output")
    outputs.add_option(add, "--html", "also write the report as one page that loads nothing")


def split_at_command(arguments: list[str]) -> tuple[list[str], list[str]]:
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    return arguments[:cut], arguments[cut + 1 :]


def parse_change(written: str) -> tuple[str, object]:
    key, equals, value = written.partition("=")
    if not equals or not key.strip("- "):
        raise BadInputError(f"'{written}' must be key=value", "--set")
    return key.strip().removeprefix("--"), parse_yaml(value, f"--set {key}", with_lines=False)


def parse(
    parser: argparse.ArgumentParser,
    arguments: list[str],
    describe: Callable[[argparse.ArgumentParser], None] = describe,
) -> tuple[Request, argparse.Namespace]:
    """`describe` adds a command's own help, its files and its own options."""
    describe(parser)
    add_arguments(parser)
    own, command = split_at_command(arguments)
    options, strange = parser.parse_known_intermixed_args(own)
    if strange:
        parser.error(f"willfit has no option {strange[0]}. The job's own command and flags go after --")
    wslconfigs = [path for path in options.files if is_wslconfig(path)]
    ggufs = [path for path in options.files if path.lower().endswith(".gguf")]
    words, repair = repair_words(command_words(command))
    request = Request(
        arguments=arguments,
        files=[path for path in options.files if path not in wslconfigs + ggufs],
        command=words,
        versions=options.versions,
        changes=[parse_change(change) for change in options.set],
        model=options.model or next(iter(ggufs), ""),
        framework=options.framework,
        gpus=options.gpus,
        machine=options.machine,
        in_use=options.in_use,
        host_ram=options.host_ram,
        shm=options.shm,
        system=options.os,
        wslconfig=next(iter(wslconfigs), ""),
        image_size=options.image_size,
        data=options.data,
        tokenizer=options.tokenizer,
        service=options.service,
        wired_limit=options.wired_limit,
        dataset_tokens=options.dataset_tokens,
        dataset_size=options.dataset_size,
        nodes=options.nodes,
        longest_row=options.longest_row,
        use_environment=not options.no_environment,
        repair=repair,
    )
    return request, options


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    request, options = parse(parser, arguments)
    sources = Sources(request.repair)
    if options.json and not options.html:
        answer = _core.check(request, sources)
    else:
        from willfit.progress import progress_line
        from willfit.reports import plan, terminal

        with progress_line("Simulating: {} variants tried") as progress:
            advice = advise(request, first_only=True, sources=sources, progress=progress)
        answer = advice["given"]
    if options.html:
        from willfit.reports.page.job_pages import check_page

        outputs.save_page(options.html, check_page(answer, advice, request, sources))
    if options.snapshot:
        outputs.save_snapshot(options.snapshot, _core.torch_snapshot(request, sources))
    if options.json:
        print(json.dumps(answer, indent=1))
    else:
        print(plan.check_report(advice, arguments, terminal.standard_output(), verbose=options.verbose))
    has_error = any(finding["severity"] == "error" for finding in answer["findings"])
    return 0 if answer["verdict"] == "fits" and not has_error else 1
