"""`python -m validation.measure`: one batch of measurements. Run it again to go on."""

import argparse
import fnmatch
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from validation.measure import results
from validation.measure.jobs import JOBS, ROOT, Job
from validation.measure.results import Row
from validation.measure.runner import JobError, Runner


class Batch:
    def __init__(self, runner: Runner, path: Path | None, snapshots: Path | None) -> None:
        """Without a path, nothing is kept."""
        self.runner = runner
        self.path = path
        self.snapshots = snapshots
        self.rows = results.read(path) if path else []
        self.failed: list[str] = []

    def save(self) -> None:
        if self.path:
            results.write(self.path, self.rows)

    def first_row(self, job: Job) -> Row | None:
        return next((row for row in self.rows if row["id"].startswith(results.row_prefix(job) + "/")), None)

    def measure(self, job: Job) -> None:
        if self.first_row(job):
            return
        result = self.runner.run(job, snapshot=self.snapshots and self.snapshots / f"{job.name}.pickle")
        self.rows += results.make_rows(job, result)
        self.save()
        print(f"{job.name}: {result if self.runner.device == 'cuda' else 'rehearsed'}", flush=True)

    def search(self, job: Job) -> None:
        row = self.first_row(job)
        while row and (limit := results.next_limit(row)):
            outcome = self.runner.run(job, limit)["outcome"]
            if self.runner.device != "cuda":  # nothing limits a rehearsal
                return
            results.note_limit(row, limit, outcome)
            self.save()
            print(f"{job.name} under {limit:,} bytes: {outcome}", flush=True)

    def run(self, jobs: list[Job], searches: bool) -> None:
        """Every job's peaks come before any search, which takes several runs."""
        for step in (self.measure, self.search) if searches else (self.measure,):
            for job in jobs:
                try:
                    step(job)
                except JobError as error:
                    self.failed.append(job.name)
                    print(f"{job.name} FAILED:\n{error}", flush=True)


def parse_options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m validation.measure", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="JOB", help="shell patterns for the jobs' names")
    parser.add_argument("--rows", type=Path, default=ROOT / "validation" / "runs" / "own-card.jsonl")
    parser.add_argument(
        "--work", type=Path, default=Path(tempfile.gettempdir(), "willfit-measure"), help="for checkpoints"
    )
    parser.add_argument("--snapshots", type=Path, metavar="FOLDER", help="also save each job's allocator snapshot")
    parser.add_argument("--seconds", type=float, default=510, help="when to stop (default: %(default)s)")
    parser.add_argument("--no-search", action="store_true", help="leave out the search for the least capacity")
    parser.add_argument("--rehearse", action="store_true", help="tiny models on the CPU; no row is written")
    return parser.parse_args(arguments)


def main(arguments: list[str] | None = None) -> int:
    options = parse_options(arguments)
    runner = Runner(options.work, "cpu" if options.rehearse else "cuda", time.monotonic() + options.seconds)
    jobs = []
    for job in JOBS:
        if not any(fnmatch.fnmatch(job.name, pattern) for pattern in options.patterns):
            continue
        if missing := results.missing_packages(job):
            print(f"{job.name}: skipped, since it needs {', '.join(missing)}")
        else:
            jobs.append(job)
    if options.snapshots:
        options.snapshots.mkdir(parents=True, exist_ok=True)
    batch = Batch(runner, None if options.rehearse else options.rows, options.snapshots)
    try:
        batch.run(jobs, searches=not options.no_search)
    except subprocess.TimeoutExpired:
        print("Time is up. Run the same command again to go on.")
        return 3
    return 1 if batch.failed or not jobs else 0


if __name__ == "__main__":
    sys.exit(main())
