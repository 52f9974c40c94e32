"""Chat templates, as transformers renders them, in Jinja's sandbox and with a limit on their work."""

import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension
from jinja2.sandbox import ImmutableSandboxedEnvironment

from willfit.errors import BadInputError

MOST_STEPS = 1_000_000  # turns of loops, calls and repeated items, for one row
DICT_NAMES = frozenset(dir(dict))
PROBE = "A probe."


class Generation(Extension):
    """`{% generation %}` only marks the assistant's text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def tojson(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**"])

    def __init__(self) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[Generation, "jinja2.ext.loopcontrols"])
        self.steps = 0
        self.filters |= {"tojson": tojson, "counted": self.counted}
        self.globals |= {"raise_exception": raise_exception, "strftime_now": datetime.now().strftime}

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MOST_STEPS:
            raise SecurityError(f"it takes over {MOST_STEPS:,} steps for one row")

    def counted(self, items: Iterable[object]) -> list[object]:
        items = list(items)
        self.spend(len(items))
        return items

    def call(self, context: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        self.spend(1)
        return super().call(context, function, *arguments, **keywords)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "**":
            self.spend(int(abs(right)) * len(str(left)))
        for items, times in ((left, right), (right, left)):
            if isinstance(items, str | list | tuple) and isinstance(times, int):
                self.spend(len(items) * max(times, 0))
        return super().call_binop(context, operator, left, right)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """`message.role` is the commonest step of all, and Jinja's own way to it is through an exception."""
        if type(obj) is dict and attribute not in DICT_NAMES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)

    def counting_loops(self, source: str) -> jinja2.Template:
        tree = self.parse(source)
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = nodes.Filter(loop.iter, "counted", [], [], None, None, lineno=loop.lineno)
        return self.from_string(tree.set_environment(self))  # type: ignore[arg-type]


class ChatTemplate:
    class Objection(Exception):  # noqa: N818
        """To one row."""

    def __init__(self, source: str, special_tokens: dict[str, str]) -> None:
        self.sandbox = Sandbox()
        try:
            self.template = self.sandbox.counting_loops(source)
        except (jinja2.TemplateError, RecursionError, SyntaxError) as error:
            raise BadInputError(f"the chat template is broken: {error}", "--data") from None
        usual = {"tools": None, "documents": None, "add_generation_prompt": False}
        self.variables = {**self.sandbox.globals, **special_tokens, **usual}
        self.wants_parts = False
        self.wants_parts = not self.shows(PROBE) and self.shows([{"type": "text", "text": PROBE}])

    def shows(self, content: object) -> bool:
        """Some templates of vision models pass over a content that is plain text."""
        try:
            return PROBE in self.render([{"role": "user", "content": content}], None)
        except self.Objection:
            return False

    def render(self, messages: list[dict[str, Any]], extras: dict[str, Any] | None) -> str:
        if self.wants_parts:
            messages = [each | {"content": [{"type": "text", "text": each["content"]}]} for each in messages]
        variables = {**self.variables, **(extras or {}), "messages": messages}
        self.sandbox.steps = 0
        try:
            if isinstance(variables["tools"], str):
                variables["tools"] = json.loads(variables["tools"] or "null")
            written = "".join(self.template.root_render_func(self.template.new_context(variables, shared=True)))
            if not written.isascii():
                written.encode()  # a lone surrogate would stop the tokenizer, and the whole batch with it
        except SecurityError as error:
            raise BadInputError(f"the chat template was stopped: {error}", "--data") from None
        except Exception as error:  # a template can raise whatever Python's operators do
            raise self.Objection(f"the chat template refuses it ({error})") from None
        return written
