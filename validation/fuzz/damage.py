"""Odd values, and random changes to text and to documents."""

import copy
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
NUMBERS = [0, 1, 2, 3, 4, 7, 8, 64, 1000, -1, -7, 2**16, 2**20, 2**24, 2**31, 2**40, 2**47, 2**62, 2**63 - 1, -(2**63)]
FRACTIONS = [0.0, 0.1, 0.5, 0.999, 1.5, -0.5, 1e-300, 1e9, 1e18, 1e300, -1e300]
OTHERS: list[object] = [None, True, False, "", "auto", "all", "é中", "a.b", "1,2", "[", [], {}, [1], [[]], ["a", 0]]
SCRAPS = [*"\"'`$\\(){}[]<>|&*?!#:=,.-+% \t\n\0", "é", "“", "\xa0", "—", "```\n", "${", "9" * 25, "1e999"]


@functools.cache
def core_text(*folders: str) -> str:
    files = [file for folder in folders for file in sorted(ROOT.glob(f"core/{folder}.cpp"))]
    return "".join(file.read_text(encoding="utf-8") for file in files if not file.stem.endswith("_test"))


@functools.cache
def core_words(*folders: str) -> list[str]:
    """The names that this part of the core looks for, so that a new one is fuzzed with no line here."""
    lists = re.findall(r'(?<!include )"([\w .-]+)"', core_text(*folders))
    return sorted({word for words in lists if not words.endswith(".") for word in words.split()})


def odd_value(rng: Random, words: list[str], like: object = None) -> Any:
    if isinstance(like, bool) and rng.random() < 0.9:
        return rng.random() < 0.7
    if isinstance(like, int | float) and rng.random() < 0.9:
        return rng.choice([*NUMBERS, *(FRACTIONS if isinstance(like, float) else [like + 1, like * 2, like // 2] * 3)])
    if isinstance(like, str) and rng.random() < 0.7:
        return rng.choice(words) if rng.random() < 0.5 else damaged_text(rng, like, words)
    pools: list[list[Any]] = [NUMBERS, FRACTIONS, OTHERS, words, [True]]
    return copy.deepcopy(rng.choice(rng.choice(pools)))


def damaged_text(rng: Random, text: str, words: list[str]) -> str:
    pieces = re.findall(r"\w+|\W", text) or [""]
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(pieces))
        choices = [rng.choice(SCRAPS), rng.choice(words), rng.choice(pieces), str(rng.choice(NUMBERS)), ""]
        pieces[at] = rng.choice(choices) + (pieces[at] if rng.random() < 0.3 else "")
    return "".join(pieces)


def places(document: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(document, dict | list):
        for key in list(document) if isinstance(document, dict) else range(len(document)):
            yield document, key
            yield from places(document[key])


def damaged_document(rng: Random, sound: Any, words: list[str]) -> Any:
    document = copy.deepcopy(sound)
    for _ in range(rng.randint(1, 3)):
        everywhere = list(places(document))
        if not everywhere:
            break
        holder, key = rng.choice(everywhere)
        chance = rng.random()
        if isinstance(holder[key], dict | list) and chance > 0.45 and rng.random() < 0.8:
            holder, key = rng.choice(list(places(holder[key])) or [(holder, key)])  # a wrong type is soon refused
        if chance < 0.1:
            del holder[key]
        elif chance < 0.25:
            other, other_key = rng.choice(everywhere)
            if isinstance(holder, list):
                holder.insert(key, copy.deepcopy(rng.choice(holder)))
            else:
                holder[key] = copy.deepcopy(other[other_key])
        elif chance < 0.45 and isinstance(holder, dict):
            holder[rng.choice(words)] = odd_value(rng, words)
        else:
            holder[key] = odd_value(rng, words, holder[key])
    return document
