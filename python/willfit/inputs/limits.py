"""How much willfit reads. docs/input.md states each limit."""

import re

from willfit.errors import BadInputError

LARGEST_FILE = 16 * 2**20  # notebooks hold their outputs, and lock files their hashes
LONGEST_TEXT = 2 * 2**20  # of settings, or of a script
LONGEST_TOML = 256 * 2**10  # whose parser is slow, and cannot be stopped at a count
MOST_LINES = 100_000
MOST_KEYS = 5_000
MOST_VALUES = 100_000
DEEPEST_VALUE = 64


def require_short(text: str, name: str) -> None:
    if len(text) > LONGEST_TEXT:
        raise BadInputError("it is over 2 MiB, too large for a script or a file of settings", name)
    if text.count("\n") > MOST_LINES:
        raise BadInputError(f"it has over {MOST_LINES:,} lines, too many for a script or a file of settings", name)


def too_deep(name: str) -> BadInputError:
    return BadInputError(f"its values nest more than {DEEPEST_VALUE} deep", name)


def require_small_toml(text: str, name: str) -> None:
    if len(text) > LONGEST_TOML:
        raise BadInputError("it is over 256 KiB, too large for settings in TOML", name)
    if re.search(rf"(?m)^[\[ ]*(?:[\w-]+\.){{{DEEPEST_VALUE}}}", text):
        raise too_deep(name)


def too_many(keys: int, name: str) -> BadInputError:
    amount = f"{MOST_KEYS:,} keys" if keys > MOST_KEYS else f"{MOST_VALUES:,} values"
    return BadInputError(f"it expands to over {amount}, too many for a file of settings", name)


def require_few(content: object, name: str) -> None:
    waiting, keys, values = [content], 0, 1
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict | list):
            keys += len(value) if isinstance(value, dict) else 0
            values += len(value)
            if keys > MOST_KEYS or values > MOST_VALUES:
                raise too_many(keys, name)
            waiting += value.values() if isinstance(value, dict) else value
