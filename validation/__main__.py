"""`python -m validation`, from the root of the repository."""

import argparse
import fnmatch
import json
import shlex
import sys
from pathlib import Path

from validation import (
    accuracy,
    compare,
    compilation,
    data_speed,
    differential,
    examples,
    llama_cpp,
    loaders,
    log_speed,
    methods,
    notebooks,
    recipes,
    record,
    round_trip,
    rows,
    self_check,
    snapshots,
    speed,
    stacks,
    stored,
    usual_jobs,
    zero,
)
from validation.model_types import model_types
from validation.simulation import OfflineSources, request_of
from validation.tracing import TraceError, Tracer
from willfit.errors import WillfitError


def stack_of(options: argparse.Namespace, name: str | None = None) -> stacks.Stack:
    return stacks.install(stacks.load(name or options.stack, options.torch))


def run_environment(options: argparse.Namespace) -> bool:
    print(stack_of(options).python)
    return True


def run_compare(options: argparse.Namespace) -> bool:
    stack = stack_of(options)
    with Tracer(stack) as tracer:
        if options.draw is None:
            comparison = compare.compare(request_of(options.words), OfflineSources(), stack, tracer, with_tensors=True)
        else:
            job = differential.runnable_job(options.draw, stack)
            if job is None:
                raise SystemExit(f"the stack {stack.name} runs no job of {options.draw}")
            print(json.dumps(job.config), shlex.join(job.command), "", sep="\n")
            comparison = differential.compare_job(job, stack, tracer, with_tensors=True)
    print(compare.describe(comparison, options.phase))
    return comparison.agrees()


def run_differential(options: argparse.Namespace) -> bool:
    chosen = [stack_of(options, name) for name in options.stacks]
    numbers = range(options.first_draw, options.first_draw + options.draws)
    draws = [f"{name}:{number}" for name in options.types or model_types() for number in numbers]
    return differential.run(chosen, draws, options.known)


def run_types(options: argparse.Namespace) -> bool:
    if options.record and (options.changes or options.text or options.draw is not None):
        raise SystemExit("--record keeps only the usual jobs: leave out --set, --text and --draw")
    changes = dict(change.split("=", 1) for change in options.changes)
    jobs = {
        f"{name} {kind}": usual_jobs.usual_job(name, kind, options.draw, changes, not options.text)
        for name in options.types or model_types()
        for kind in options.jobs
    }
    return usual_jobs.run(jobs, stack_of(options), options.workers, options.tensors, options.record)


def run_methods(options: argparse.Namespace) -> bool:
    return usual_jobs.run(methods.jobs(), stack_of(options), 1, options.tensors, records=False)


def run_compile(options: argparse.Namespace) -> bool:
    return compilation.run(stack_of(options), options.all, options.tensors)


def run_trace(options: argparse.Namespace) -> bool:
    stack = stack_of(options)
    command = options.words[1:] if options.words[:1] == ["--"] else options.words
    data = options.longest_row, options.image_side
    with Tracer(stack) as tracer:
        traced = record.trace(command, tracer, *data)
    summary = {"phases": traced.phases, "guessed": traced.guessed}
    print(json.dumps(record.as_row(options.row, command, traced, stack, *data) if options.row else summary))
    return True


def run_score(options: argparse.Namespace) -> bool:
    scored = rows.score([row for row in rows.load() if row["bytes"] and fnmatch.fnmatch(row["id"], options.pattern)])
    for item in scored:
        print(f"{item.row['id']}: {f'{item.error():+.2f}%' if item.answer else 'declined'}")
    print(accuracy.errors_table(scored))
    return bool(scored)


def run_loaders(options: argparse.Namespace) -> bool:
    for version in options.megatron:
        loaders.record(stack_of(options), version)
    return loaders.run()


def run_data_speed(options: argparse.Namespace) -> bool:
    return data_speed.run(options.model, options.megabytes, options.forms)


def run_accuracy(options: argparse.Namespace) -> bool:
    return accuracy.PAGE.write_text(accuracy.updated_page(rows.score(rows.load()))) > 0


def run_snapshots(options: argparse.Namespace) -> bool:
    faithful = [snapshots.replay(path) for path in options.files]
    return all(faithful)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m validation", description="See docs/validation.md.")
    commands = parser.add_subparsers(required=True)

    def command(name: str, run: object, summary: str, uses_stack: bool = True) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(run=run)
        if uses_stack:
            sub.add_argument("--stack", default="newest", help="a name in validation/stacks, or a requirements file")
            sub.add_argument("--torch", help="another version of torch than the stack's")
        return sub

    command("environment", run_environment, "install a stack, and print the path of its Python")

    command("self-check", lambda options: self_check.run(stack_of(options)), "check the tracer against real CPU runs")
    command("speed", lambda options: speed.run(stack_of(options)), "time a simulation and a check, as ratios")
    command("zero", lambda options: zero.run(stack_of(options)), "compare with real DeepSpeed on two CPU ranks")
    command("stored", lambda options: stored.run(stack_of(options)), "weigh real checkpoints and optimizers' state")
    sub = command("methods", run_methods, "compare DoRA and partly frozen models")
    sub.add_argument("--tensors", nargs="?", const="", metavar="PHASE", help="lists those of each job that differs")
    sub = command("compile", run_compile, "compare what torch.compile saves with torch's own partitioner")
    sub.add_argument("--all", action="store_true", help="more models and methods")
    sub.add_argument("--tensors", action="store_true", help="lists those that only one side has")
    sub = command("llama-cpp", lambda options: llama_cpp.run(options.build), "compare with real llama.cpp", False)
    sub.add_argument("--build", type=int, default=llama_cpp.BUILD, help="one that conda-forge has with Vulkan")
    sub = command("loaders", run_loaders, "compare with Megatron's real data sets under real workers")
    sub.add_argument("--megatron", nargs="+", default=[], metavar="VERSION", help="measure and record these first")
    command("log-speed", lambda options: log_speed.run(), "time why on logs of 1 GB", uses_stack=False)
    sub = command("data-speed", run_data_speed, "time --data against the tokenizer alone", uses_stack=False)
    sub.add_argument("--model", default=data_speed.MODEL, help="a hub id or a folder, with a chat template")
    sub.add_argument("--megabytes", type=int, default=1000)
    sub.add_argument("--forms", nargs="+", choices=["plain", "chat"], default=["plain", "chat"])
    command("accuracy", run_accuracy, "write the tables of docs/accuracy.md", uses_stack=False)

    command(
        "recipes",
        lambda options: recipes.run(stack_of(options, "recipes")),
        "trace the model code of torchtune and torchtitan",
    )

    sub = command("score", run_score, "show willfit's error on the reference rows", uses_stack=False)
    sub.add_argument("pattern", nargs="?", default="*", help="a shell pattern for their ids")

    sub = command("snapshots", run_snapshots, "replay PyTorch memory snapshots through the allocator", uses_stack=False)
    sub.add_argument("files", nargs="+", type=Path)

    sub = command(
        "examples", lambda options: examples.run(options.folder, options.versions), "read a framework's examples", False
    )
    sub.add_argument("folder", type=Path, help="a checkout of a framework, such as Axolotl or verl")
    sub.add_argument("--with", dest="versions", action="append", default=[], metavar="axolotl==0.18.0")

    sub = command(
        "round-trip",
        lambda options: round_trip.run(range(options.first_seed, options.first_seed + options.jobs)),
        "make jobs fail, and ask why",
        False,
    )
    sub.add_argument("--jobs", type=int, default=200)
    sub.add_argument("--first-seed", type=int, default=0)

    sub = command("notebooks", lambda options: notebooks.run(options.folder, options.match), "read notebooks", False)
    sub.add_argument("folder", type=Path, help="nb/ in a checkout of unslothai/notebooks")
    sub.add_argument("--match", default="*.ipynb", help="a shell pattern for their names")

    sub = command("trace", run_trace, "trace one job, and print its peaks")
    sub.add_argument("--row", metavar="NAME", help="print a reference row of this name instead")
    sub.add_argument("--longest-row", type=int, metavar="N", help="the prompt's tokens, for generate and GRPO")
    sub.add_argument("--image-side", type=int, default=0, metavar="PIXELS", help="gives run_clm.py square images")
    sub.add_argument("words", nargs=argparse.REMAINDER, metavar="-- COMMAND")

    sub = command("compare", run_compare, "show one job's peaks and tensors from both sides")
    sub.add_argument("--draw", metavar="TYPE:N", help="a job of the differential test")
    sub.add_argument("--phase", help="whose tensors to show (default: the one that differs most)")
    sub.add_argument("words", nargs=argparse.REMAINDER, metavar="check ... -- COMMAND")

    sub = command("differential", run_differential, "compare seeded random jobs", uses_stack=False)
    sub.add_argument("--stacks", nargs="+", default=["traced", "newest"])
    sub.add_argument("--torch", help="another version of torch than the stacks'")
    sub.add_argument("types", nargs="*", metavar="TYPE", help="default: all")
    sub.add_argument("--draws", type=int, default=1, help="for each type")
    sub.add_argument("--first-draw", type=int, default=0)
    sub.add_argument("--known", nargs="+", default=[], metavar="TYPE:N", help="draws that may differ")

    sub = command("types", run_types, "compare each model type under SFT, SFT with LoRA, and generate")
    sub.add_argument("types", nargs="*", metavar="TYPE", help="default: all")
    sub.add_argument("--jobs", nargs="+", choices=usual_jobs.KINDS, default=usual_jobs.KINDS)
    sub.add_argument("--set", dest="changes", action="append", default=[], metavar="FLAG=VALUE", help="for each job")
    sub.add_argument("--draw", type=int, help="takes random shapes from this seed, and not the usual ones")
    sub.add_argument("--text", action="store_true", help="gives no images to the types that take them")
    sub.add_argument("--tensors", nargs="?", const="", metavar="PHASE", help="lists those of each job that differs")
    sub.add_argument("--record", action="store_true", help="keeps the traced peaks as reference rows")
    sub.add_argument("--workers", type=int, default=1, help="tracers, side by side")
    return parser


def main() -> int:
    options = make_parser().parse_args()
    try:
        return 0 if options.run(options) else 1
    except (TraceError, WillfitError) as error:
        print(error, file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
