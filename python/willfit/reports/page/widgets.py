"""The pieces that all pages are made of."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from willfit import _core
from willfit.reports.page.markup import Content, Html, tag
from willfit.reports.terminal import Terminal
from willfit.reports.text import Answer, place

# For sentences of the text reports, which the browser wraps.
UNWRAPPED = Terminal(width=2**30)
TONES = {"error": "red", "warning": "yellow", "note": ""}
LEAST_SHOWN = 2**20  # of a memory that was watched or compared
UNITS = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10))
# page.css has a colour for each part of a card's memory. Other things borrow one.
BORROWED_COLOURS = {
    "allocated": "weights",
    "cached": "fragmentation",
    "file_cache": "kv_cache",
    "index_copies": "logits",
    "in_use": "weights",
    "index_building": "weight_copies",
    "indices": "gradients",
    "job": "weights",
    "largest step": "activations",
    "left unused": "fragmentation",
    "others": "other_programs",
    "outside_torch": "context",
    "pickling": "attention",
    "pinned_batches": "communication",
    "processes": "context",
    "ranks": "weights",
    "shared": "optimizer",
    "shared_batches": "optimizer",
    "workers": "activations",
}


class Share(NamedTuple):
    """One part of a memory."""

    key: str
    name: str
    size: int
    note: str = ""


class Number(NamedTuple):
    """A cell that sorts by its value."""

    shown: Content
    value: float


Cell: TypeAlias = Content | Number


def size_of(size: int) -> str:
    """To three figures, as the script writes them."""
    unit, scale = next(((unit, scale) for unit, scale in UNITS if abs(size) >= scale), ("B", 1))
    digits = 0 if scale == 1 or abs(size) >= 100 * scale else 1 if abs(size) >= 10 * scale else 2
    return f"{size / scale:,.{digits}f} {unit}"


def size_cell(size: int | None) -> Number:
    return Number("" if size is None else size_of(size), size or 0)


def count_cell(count: int) -> Number:
    return Number(f"{count:,}", count)


def colour_key(part: str) -> str:
    return BORROWED_COLOURS.get(part) or re.sub(r"[^a-z]", "_", part.lower())


def paint(part: str) -> str:
    return f"background:var(--{colour_key(part)},var(--other))"


def swatch(part: str) -> Html:
    return tag("i.swatch", style=paint(part))


def percent(part: float, whole: float) -> str:
    return f"{100 * max(part, 0) / max(whole, 1):.2f}%"


def sentence(words: str) -> str:
    return words[:1].upper() + words[1:]


def without_shouting(words: str) -> str:
    return sentence(" ".join(word if word in ("CPU", "GPU", "RAM") else word.lower() for word in words.split()))


def card(title: str, *content: Content) -> Html | None:
    """Nothing where there is nothing to put in it."""
    return tag("section.card", tag("h2", title), content) if any(content) else None


def columns(*cards: Content) -> Html | None:
    return tag("div.columns", cards) if any(cards) else None


def verdict(word: str, tone: str, lead: Content, *content: Content) -> Html:
    heading = tag(f"div.{tone}", tag("h1", word), tag("p.lead", lead))
    return tag("section.card.verdict", heading, content)


def paragraphs(lines: Iterable[str]) -> list[Html]:
    return [tag("p", line.strip()) for line in lines if line]


def points(items: Sequence[Content], kind: str = "list") -> Html | None:
    return tag(f"ul.{kind}", (tag("li", item) for item in items)) if items else None


def without_secrets(quoted: str) -> str:
    """A page is made to be passed on."""
    return str(_core.Secrets().hide(quoted))


def command(line: str) -> Html:
    """It wraps between words, and not at their hyphens."""
    words = [
        piece if piece.isspace() else tag("span", piece) for piece in re.findall(r"\s+|\S+", without_secrets(line))
    ]
    return tag("div.command", tag("code", words), tag("button", "Copy"))


def finding(found: Answer, label: str = "") -> Html:
    about = [tag("b", label or found["severity"].capitalize()), tag("code", found["code"])]
    fix = tag("p", tag("b", "Fix: "), found["fix"]) if found["fix"] else None
    where = tag("code", place(found)) if place(found) else None
    return tag(f"div.finding.{TONES[found['severity']]}", tag("p.muted", about, where), tag("p", found["message"]), fix)


def stack(shares: Sequence[Share], whole: int) -> Html:
    pieces = (
        tag(
            "i",
            style=f"width:{percent(share.size, whole)};{paint(share.key)}",
            title=f"{share.name} {size_of(share.size)}",
        )
        for share in shares
        if share.size > 0
    )
    return tag("div.stack", pieces)


def gauge(shares: Sequence[Share], low: int, high: int, capacity: int, name: str) -> Html:
    """A need by its parts, with its range, against a capacity."""
    whole = max(high, capacity, sum(share.size for share in shares))

    def mark(kind: str, at: int, words: str, width: str = "") -> Html:
        return tag(
            f"div.{kind}.{'leftward' * (at > whole / 2)}",
            tag("span", words),
            style=f"left:{percent(at, whole)};{width}",
        )

    needs = f"needs {size_of(low)} to {size_of(high)}"
    bar = tag(
        "div.gauge",
        tag("div.room", style=f"width:{percent(capacity, whole)}"),
        stack(shares, whole),
        mark("limit", capacity, f"{name}: {size_of(capacity)}"),
        mark("range", low, needs, f"width:{percent(high - low, whole)}"),
        role="img",
        aria_label=f"It {needs}, of {size_of(capacity)}",
    )
    key = [[swatch(share.key), f"{share.name} {size_of(share.size)}"] for share in shares if share.size > whole / 100]
    return tag("div", bar, points(key, "key"))


def bars(shares: Sequence[Share]) -> Html | None:
    largest = max((share.size for share in shares), default=0)
    rows = [
        [
            tag("span", share.name),
            tag("b", size_of(share.size)),
            tag("i", style=f"width:{percent(share.size, largest)};{paint(share.key)}"),
            tag("span.muted", share.note) if share.note else None,
        ]
        for share in shares
        if share.size > largest / 2000
    ]
    return points(rows, "bars")


def table(headings: Sequence[str], rows: Sequence[Sequence[Cell]], total: Sequence[Cell] = ()) -> Html | None:
    """A click on a heading sorts it."""
    if not rows:
        return None

    def cell(content: Cell) -> Html:
        if isinstance(content, Number):
            return tag("td.number", content.shown, data_value=content.value)
        return tag("td", content)

    head = (
        tag("th.number" if isinstance(first, Number) else "th", tag("button", heading), scope="col")
        for heading, first in zip(headings, rows[0], strict=True)
    )
    body = (tag("tr", map(cell, row)) for row in rows)
    foot = tag("tfoot", tag("tr", map(cell, total))) if total else None
    return tag("div.scrolls", tag("table.sorts", tag("thead", tag("tr", head)), tag("tbody", body), foot))
