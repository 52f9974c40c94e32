"""Times `willfit check --data` against the tokenizer alone, in the same run."""

import itertools
import json
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from validation.log_speed import measure
from validation.stacks import ROOT
from willfit.inputs.data.tokenizer import TokenCounter

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MOST_RATIO = 1.5
MOST_BYTES = 500e6
BATCH = 128


def rows_of(form: str) -> Iterator[dict[str, Any]]:
    """Runs of the manual's words, shuffled: about 4 kB a row, and in a chat two or four messages."""
    rng = random.Random(0)
    words = [word for page in sorted(ROOT.glob("docs/*.md")) for word in page.read_text().split()]
    runs = [" ".join(rng.choices(words, k=40)) + "\n" for _ in range(20_000)]

    def passage(most_runs: int) -> str:
        return "".join(rng.choices(runs, k=rng.randint(1, most_runs)))

    while True:
        if form == "plain":
            yield {"text": passage(32)}
        else:
            roles = ["user", "assistant"] * rng.randint(1, 2)
            yield {"messages": [{"role": role, "content": passage(10)} for role in roles]}


def write(path: Path, form: str, size: int) -> None:
    with path.open("w") as file:
        for row in rows_of(form):
            size -= file.write(json.dumps(row) + "\n")
            if size <= 0:
                return


def time_tokenizer(path: Path, counter: TokenCounter) -> tuple[float, float, int]:
    """The processor seconds of encoding and of the chat template, without reading the file, and the longest row."""
    encoding = rendering = 0.0
    longest = 0
    with path.open() as file:
        while rows := [json.loads(line) for line in itertools.islice(file, BATCH)]:
            start = time.process_time()
            if template := "messages" in rows[0] and counter.template:
                texts = [template.render(row["messages"], None) for row in rows]
            else:
                texts = [row["text"] + counter.end_of_text for row in rows]
            middle = time.process_time()
            longest = max(longest, *counter.encoder.lengths(texts, not template))
            encoding, rendering = encoding + time.process_time() - middle, rendering + middle - start
    return encoding, rendering, longest


def run(model: str, megabytes: int, forms: list[str]) -> bool:
    holds = True
    counter = TokenCounter(model, "")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.jsonl")
        check = [sys.executable, "-m", "willfit", "check", "--json", "--gpus", "H100", "--data", str(path)]
        command = [*check, "--", "trl", "sft", "--model_name_or_path", model]
        for form in forms:
            write(path, form, 1)
            fixed = measure(command)[0]
            write(path, form, megabytes * 10**6)
            seconds, resident, output = measure(command)
            encoding, rendering, longest = time_tokenizer(path, counter)
            ratio = (seconds - fixed) / (encoding + rendering)
            print(
                f"{form:<6}{megabytes:,} MB: {seconds - fixed:.1f} s beyond the {fixed:.1f} s of one row, in "
                f"{resident / 1e6:.0f} MB. That is {ratio:.2f} times the tokenizer's {encoding:.1f} s"
                + (
                    f" and its template's {rendering:.1f} s, or {(seconds - fixed) / encoding:.2f} times the first"
                    if form == "chat"
                    else ""
                )
            )
            is_right = json.loads(output)["data"]["longest"]["tokens"] == longest
            holds &= is_right and ratio <= MOST_RATIO and resident < MOST_BYTES
    return holds
