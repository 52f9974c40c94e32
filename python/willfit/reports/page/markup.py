"""Builds HTML. A plain string always becomes text, so nothing from a user's file can become markup."""

import base64
import hashlib
import html
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from willfit.reports.terminal import plain

SCRIPTS = ("tracks.js", "chart.js", "explorer.js", "page.js")
OPENING = '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="generator" content="willfit">'


class Html(str):
    """Markup that is safe as it is."""


Content: TypeAlias = str | Iterable["Content"] | None


def render(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return Html("\n".join(html.escape(plain(line)) for line in content.split("\n")))
    return Html("".join(map(render, content or ())))


def tag(selector: str, /, *content: Content, **attributes: object) -> Html:
    """`selector` is as in "div.card.red". An attribute that is None is left out, and `_` in its name is a hyphen."""
    name, *classes = selector.split(".")
    given = {"class": " ".join(filter(None, classes)) or None} | attributes
    written = "".join(
        f' {key.replace("_", "-")}="{render(str(value))}"' for key, value in given.items() if value is not None
    )
    return Html(f"<{name}{written}>{render(content)}</{name}>")


def data_block(data: object) -> Html:
    written = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return tag("script", Html(written), type="application/json")


def source_file(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def document(command: str, subject: str, *sections: Content) -> str:
    """Its policy lets the browser run this one script, and fetch nothing."""
    script = "\n".join(['"use strict";', *map(source_file, SCRIPTS)])
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = [
        Html(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        Html('<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'),
        tag("title", f"willfit {command}: {subject}"),
        tag("style", Html(source_file("page.css"))),
    ]
    header = tag("header", tag("span", tag("b", "willfit"), f" {command}"), tag("span", subject))
    return f"{OPENING}{render(head)}{tag('body', tag('main', header, sections), tag('script', Html(script)))}</html>\n"


def in_frame(page: str) -> str:
    """For a notebook, whose own styles and scripts stay apart. The page's script sets the height."""
    look = "width:100%;height:720px;border:0;border-radius:12px"
    return f'<iframe title="willfit" style="{look}" srcdoc="{html.escape(page)}"></iframe>'
