import pytest

JOB = "--gpus RTX3080Ti -- trl sft --model_name_or_path Qwen/Qwen3-8B --use_peft"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_wslconfig_sets_the_ram_as_notepad_saves_it(willfit, tmp_path, encoding):
    lines = ["# mine", "[wsl2]", "processors=4", "  Memory = 2GB  # was 8GB", "[experimental]", "sparseVhd=true"]
    (tmp_path / ".wslconfig").write_bytes("\r\n".join(lines).encode(encoding))
    answer = willfit(f"check .wslconfig --json {JOB}").json
    assert answer["host"]["capacity_bytes"] == 2 * 2**30
    assert {"wsl-memory", "windows-spill"} <= {finding["code"] for finding in answer["findings"]}


@pytest.mark.parametrize(
    ("text", "where", "message"),
    [("[wsl2]\nmemory=7.5GB", ".wslconfig:2", "whole number"), ("memory=8GB", ".wslconfig:1", "Put [wsl2] before it")],
)
def test_a_line_that_wsl_would_ignore_is_named(willfit, tmp_path, text, where, message):
    (tmp_path / ".wslconfig").write_text(text)
    error = willfit(f"check .wslconfig --json {JOB}").json["error"]
    assert error["where"] == where
    assert message in error["message"]


def test_too_large_a_job_is_said_to_crawl_only_under_windows(willfit):
    run = willfit(f"check --os windows {JOB}")
    assert run.status == 1
    assert "it may crawl instead of failing" in " ".join(run.out.split())
    assert "crawl" not in willfit(f"check {JOB}").out
