"""The fuzzers start from sound input, or they would test only refusals."""

import itertools
import random
from pathlib import Path

import pytest

from validation.fuzz import cases, jobs
from validation.fuzz.__main__ import is_answered, require_sane


@pytest.fixture
def answers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def run(case):
        for name, content in case.files.items():
            Path(name).write_bytes(content)
        return is_answered(case)

    return run


@pytest.mark.parametrize("line", [job.line for job in jobs.JOBS])
def test_each_first_job_is_sound(answers, line):
    assert answers(cases.command(random.Random(0), "check", line, jobs.FILES))


@pytest.mark.parametrize("target", cases.TARGETS)
def test_each_target_soon_gets_an_answer(answers, target):
    made = cases.TARGETS[target](random.Random(0))
    assert any(answers(case) for case in itertools.islice(made, 40))


def test_a_negative_part_is_a_find():
    with pytest.raises(AssertionError, match="negative"):
        require_sane({"gpu": {"parts": {"cached": [0, -1]}}})
