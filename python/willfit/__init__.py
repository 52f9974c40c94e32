"""Tells whether a language-model job will fit on its GPU, without running it. docs/python.md describes these names."""

from typing import TYPE_CHECKING

from willfit.errors import BadInputError, NotModelledError, WillfitError

if TYPE_CHECKING:
    from willfit.api import check, plan, why
    from willfit.callback import WillfitCallback as WillfitCallback
    from willfit.results import CheckReport, PlanReport, WhyReport

# Without the callback, since `from willfit import *` must not import transformers.
__all__ = [
    "BadInputError",
    "CheckReport",
    "NotModelledError",
    "PlanReport",
    "WhyReport",
    "WillfitError",
    "check",
    "plan",
    "why",
]
_HOMES = {
    **dict.fromkeys(("check", "plan", "why"), "api"),
    **dict.fromkeys(("CheckReport", "PlanReport", "WhyReport"), "results"),
    "WillfitCallback": "callback",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Each module is imported when it is first asked for."""
        if name not in _HOMES:
            raise AttributeError(f"module 'willfit' has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"willfit.{_HOMES[name]}"), name)
