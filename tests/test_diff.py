import json

import pytest

from watched import GIB, MIB, write_recording

JOB = "--json --gpus RTX4090 --no-environment {} -- trl sft --model_name_or_path gpt2 --hub_token s3cr3t-word"


@pytest.fixture
def save_check(willfit, tmp_path):
    def save(name, options=""):
        run = willfit("check " + JOB.format(options))
        (tmp_path / name).write_text(run.out)
        return run.json

    return save


def adds_up(memory):
    return [sum(size or 0 for size in column) for column in zip(*memory["parts"].values(), strict=True)] == [
        peak or 0 for peak in memory["peak_bytes"]
    ]


def test_two_checks_part_by_part_with_what_differs(willfit, save_check, tmp_path):
    a = save_check("a.json", "--with trl==0.23.1 --set per_device_train_batch_size=1 --in-use 1GiB")
    b = save_check("b.json", "--with trl==0.24.0 --set per_device_train_batch_size=8")
    answer = willfit("diff a.json b.json --json").json
    assert answer["gpu"]["parts"]["logits"] == [a["gpu"]["parts"]["logits"], b["gpu"]["parts"]["logits"]]
    assert adds_up(answer["gpu"]) and adds_up(answer["host"])
    assert answer["settings"] == {"per_device_train_batch_size": [1, 8]}
    assert answer["versions"]["trl"] == ["0.23.1", "0.24.0"]
    assert "s3cr3t" not in (tmp_path / "a.json").read_text()
    (tmp_path / "b.json").write_text(f"```json\n{json.dumps(b)}\n```", encoding="utf-16")
    lines = willfit("diff a.json b.json").out.splitlines()
    assert lines[0].startswith("b.json takes ") and "more GPU memory than a.json" in lines[0]
    assert "  per_device_train_batch_size  A: 1   B: 8" in lines


def test_two_and_four_workers_show_what_one_costs(willfit, tmp_path):
    for workers in (2, 4):
        write_recording(tmp_path / f"{workers}.rec", workers)
    answer = willfit("diff 2.rec 4.rec --json").json
    assert (answer["worker_bytes"], answer["settings"]) == (256 * MIB, {"workers": ["2", "4"]})
    assert answer["host"]["parts"] == {"ranks": [GIB, GIB], "workers": [512 * MIB, GIB]}
    assert willfit("diff 2.rec 4.rec").out.startswith("A data worker costs about 256 MiB of RAM")


def test_the_nodes_of_a_run_make_one_column(willfit, tmp_path):
    for name, step, workers in (("a", 0, 2), ("b", 1, 4)):
        for node in ("n0", "n1"):
            header = {"launch": f"slurm 1.{step}", "name": f"{name}.rec", "node": node}
            write_recording(tmp_path / f"{name}.{node}.rec", workers, **header)
    for files in ("a.rec b.rec", "a.n0.rec b.n0.rec a.n1.rec b.n1.rec"):
        runs = willfit(f"diff {files} --json").json["runs"]
        assert [(run["name"], run["nodes"], run["ranks"]) for run in runs] == [("a.*.rec", 2, 2), ("b.*.rec", 2, 2)]


def test_a_check_beside_a_recording_has_the_same_parts(willfit, save_check, tmp_path):
    check = save_check("a.json")
    counters = {"type": "torch", "pid": 10, "card": "0", "peak_allocated_bytes": GIB, "peak_reserved_bytes": 2 * GIB}
    with write_recording(tmp_path / "b.rec").open("a") as file:
        print(json.dumps(counters), file=file)
    answer = willfit("diff a.json - --json", stdin=(tmp_path / "b.rec").read_text()).json
    assert answer["gpu"]["parts"]["allocated"] == [check["gpu"]["peak_allocated_bytes"], GIB]
    assert adds_up(answer["gpu"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "x: cannot be read"),
        ("", "x: the file is empty"),
        ("FITS: the job needs", "x: it is neither a recording"),
        ('{"cause": "leak"}', "x: this is neither a recording"),
        ('{\n"verdict": "fits",', "x:2: broken JSON"),
        ('{"schema": 2}', "x: this answer has schema 2"),
        ('{"schema": 1, "error": {"message": "no model"}}', "x: this check ended in an error, and has no figures"),
        ('{"verdict": "fits", "gpu": {"peak_total_bytes": "a"}}', "x: the file is damaged: peak_total_bytes"),
        ('{"willfit_recording": 1, "no', "x: the recording was cut off within its first line"),
    ],
)
def test_bad_input(willfit, tmp_path, content, message):
    write_recording(tmp_path / "a.rec")
    if content is not None:
        (tmp_path / "x").write_text(content)
    run = willfit("diff a.rec x")
    assert (run.status, message in run.err) == (2, True)


def test_a_saved_check_that_was_edited_has_no_negative_part(willfit, save_check, tmp_path):
    save_check("a.json")
    saved = json.loads((tmp_path / "a.json").read_text())
    saved["gpu"]["peak_reserved_bytes"] = 0
    (tmp_path / "b.json").write_text(json.dumps(saved))
    assert willfit("diff a.json b.json --json").json["gpu"]["parts"]["cached"][1] == 0


def test_one_file_is_not_enough(willfit, tmp_path):
    write_recording(tmp_path / "a.rec")
    assert "Give two or more files" in willfit("diff a.rec").err
    assert "the same" in willfit("diff a.rec a.rec").out
