"""What the Python API returns. Each object is the command's JSON: a dict whose keys are also attributes.

docs/check.md, docs/plan.md and docs/why.md say what each field means. Sizes are whole bytes.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any, Literal

Limit = Literal["gpu", "host", "shm"]


def with_attributes(value: Any) -> Any:
    if isinstance(value, dict):
        return Record(value)
    return [with_attributes(item) for item in value] if isinstance(value, list) else value


class Record(dict[str, Any]):
    """`record.verdict` is `record["verdict"]`."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        super().__init__({key: with_attributes(value) for key, value in fields.items()})

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no field {name!r}, only {', '.join(self)}")
        return self[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


class Report(Record):
    """A whole answer. It prints as the command's text, and a notebook shows its page."""

    def __init__(self, fields: Mapping[str, Any], text: Callable[[bool], str], page: Callable[[], str]) -> None:
        super().__init__(fields)
        self._text = text
        self._page = page

    def text(self, verbose: bool = False) -> str:
        """The report that the command prints."""
        return self._text(verbose)

    def html(self) -> str:
        """The page that `--html` writes."""
        return self._page()

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes the page. The only file that it replaces is another page of willfit's."""
        from willfit.outputs import save_page

        save_page(os.fspath(path), self.html())

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        from willfit.reports.page.markup import in_frame

        return in_frame(self.html())

    def __reduce__(self) -> tuple[type[Record], tuple[dict[str, Any]]]:
        """A copy or a pickle keeps the fields alone."""
        return Record, (dict(self),)


class Finding(Record):
    code: str
    severity: Literal["error", "warning", "note"]
    settings: list[str]
    message: str
    fix: str
    where: str | None


class Reason(Record):
    message: str
    where: str | None


class Tensors(Record):
    """A group of like tensors. `bytes` is for all of them."""

    name: str
    shape: list[int]
    dtype: str
    part: str
    count: int
    bytes: int


class Model(Record):
    name: str
    type: str
    parameters: int
    trainable_parameters: int


class Job(Record):
    framework: str
    ranks: int
    serves: bool
    generates: bool
    summary: str
    outlook: str


class NeedPart(Record):
    name: str
    bytes: int
    note: str


class Stages(Record):
    """A run of like pipeline stages."""

    first: int
    last: int
    layers: int
    in_flight: int
    state_bytes: int
    peak_allocated_bytes: int
    fullest: bool


class Gpu(Record):
    """The fullest card."""

    name: str
    index: int | None
    capacity_bytes: int
    in_use_bytes: int
    context_bytes: int
    nccl_bytes: int
    peak_requested_bytes: int
    peak_allocated_bytes: int
    peak_reserved_bytes: int
    peak_total_bytes: int
    low_bytes: int
    high_bytes: int
    headroom_bytes: int
    peak_phase: str
    failing_phase: str | None
    phases: dict[str, int]
    requested_phases: dict[str, int]
    parts: dict[str, int]
    part_notes: dict[str, str]
    need_parts: list[NeedPart]
    tensors: list[Tensors]
    stages: list[Stages]


class Memory(Record):
    """A node's /dev/shm."""

    capacity_bytes: int | None
    peak_bytes: int
    low_bytes: int
    high_bytes: int
    parts: dict[str, int]


class Loaders(Record):
    ranks: int
    workers: int
    start_method: Literal["fork", "spawn", "forkserver"]
    worker_bytes: int


class Host(Memory):
    """A node's RAM."""

    pinned_bytes: int
    page_cache_bytes: int
    peak_phase: str
    failing_phase: str | None
    phases: dict[str, int]
    part_notes: dict[str, str]
    loaders: Loaders | None


class HeldRequests(Record):
    """How many requests of one length an engine's pool holds at once."""

    tokens: int
    count: int


class Engine(Record):
    kv_tokens: int
    gpu_layers: int | None
    requests: list[HeldRequests]


class Unified(Record):
    """A memory that card and host share."""

    capacity_bytes: int
    gpu_limit_bytes: int | None
    host_share_bytes: int


class DataRow(Record):
    row: int
    line: int | None
    place: str
    tokens: int


class BadRow(Record):
    row: int
    line: int | None
    place: str
    problem: str


class DataImages(Record):
    count: int
    largest_size: list[int] | None
    largest_tokens: int


class RowsOverCap(Record):
    count: int
    cap: int
    dropped: bool


class RowsTooLong(Record):
    count: int
    expected_step: int | None
    rows: list[DataRow]


class BadRows(Record):
    count: int
    rows: list[BadRow]


class Data(Record):
    """The file that `data` named. docs/data.md says what each field means."""

    file: str
    rows: int
    form: str
    columns: list[str]
    estimated: bool
    median_tokens: int
    cap_for_99_percent: int
    longest: DataRow
    images: DataImages | None
    over_cap: RowsOverCap | None
    too_long: RowsTooLong | None
    bad: BadRows


class Check(Record):
    """The fields of `willfit check --json`."""

    schema: int
    verdict: Literal["fits", "tight", "oom"]
    basis: Literal["measured", "traced", "source", "approximate"]
    limits: list[Limit]
    limit: Limit | None
    why: str | None
    fits_up_to_tokens: int | None
    job: Job
    model: Model
    gpu: Gpu
    host: Host
    shm: Memory
    unified: Unified | None
    engine: Engine | None
    data: Data | None
    versions: dict[str, dict[str, str]]
    settings: dict[str, Any]
    evidence: dict[str, str]
    findings: list[Finding]
    assumptions: list[str]
    unmodelled: list[str]


class Plan(Record):
    """Settings that fit. `changes` can be passed back as `set`."""

    title: str
    changes: dict[str, Any]
    keeps_training_math: bool
    gives_up: list[str]
    notes: list[str]
    relative_step_time: float | None
    may_be_slower: bool
    command: str | None
    diff: str
    variables: dict[str, str]
    by_hand: dict[str, Any]
    check: Check


class CheckReport(Report, Check):
    """What `willfit.check` returns."""

    def __init__(
        self,
        fields: Mapping[str, Any],
        text: Callable[[bool], str],
        page: Callable[[], str],
        snapshot: Callable[[], dict[str, Any]],
    ) -> None:
        super().__init__(fields, text, page)
        self._snapshot = snapshot

    def save_snapshot(self, path: str | os.PathLike[str]) -> None:
        """Writes what `--snapshot` does."""
        from willfit.outputs import save_snapshot

        save_snapshot(os.fspath(path), self._snapshot())


class PlanReport(Report):
    """What `willfit.plan` returns."""

    schema: int
    kind: Literal["fix", "spare", "vary", "ways"]
    given: Check
    plans: list[Plan]
    nearest: Plan | None
    not_enough: list[str]
    otherwise: list[str]
    costs: list[str]
    job_file: str | None
    written: Record | None


class WhyReport(Report):
    """What `willfit.why` returns."""

    schema: int
    cause: str
    meaning: str
    why: str | None
    settled: bool
    limit: Limit | None
    failure: Reason | None
    failed_bytes: int | None
    phase: str | None
    tensor: Record | None
    evidence: list[str]
    alternatives: list[str]
    collect_next: list[str]
    advice: list[str]
    findings: list[Finding]
    plans: list[Plan]
    check: Check | None
    snapshots: list[Record]
    recordings: list[Record]
    assumptions: list[str]


class Compared(Record):
    """One kind of memory. Each list has an entry for each run."""

    capacity_bytes: list[int | None]
    peak_bytes: list[int | None]
    parts: dict[str, list[int | None]]


class Comparison(Record):
    """The fields of `willfit diff --json`."""

    schema: int
    headline: str
    runs: list[Record]
    gpu: Compared | None
    host: Compared | None
    shm: Compared | None
    worker_bytes: int | None
    settings: dict[str, list[Any]]
    versions: dict[str, list[str | None]]
    notes: list[str]


class FindingPage(Record):
    code: str
    severities: str
    what: str
    why: str
    fix: str


class Explanation(Record):
    """The fields of `willfit explain --json`."""

    schema: int
    findings: list[FindingPage]


class Refusal(Record):
    """What `--json` prints with exit status 2 or 3."""

    schema: int
    error: Reason
