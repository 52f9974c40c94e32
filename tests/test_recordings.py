"""The files that `watch` writes, and how they are read back."""

import gzip
import json

import pytest

from watched import GIB, MIB, script, summary, watch, write_recording
from willfit import cli
from willfit.watching.recorder import find_place

SRUN = {"SLURM_JOB_ID": "81", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_NODES": "2", "SLURM_STEP_NUM_TASKS": "2"}
POD = {"KUBERNETES_SERVICE_HOST": "cluster"}


@pytest.mark.parametrize("name", ["a.rec", "link.rec", "folder", "no/such.rec"])
def test_nothing_is_overwritten_and_the_job_does_not_start(tmp_path, name):
    (tmp_path / "a.rec").write_text("mine")
    (tmp_path / "link.rec").symlink_to("elsewhere")
    (tmp_path / "folder").mkdir()
    done = watch(tmp_path, "touch", "ran", options=("--record", name))
    assert (done.returncode, done.stderr.startswith(f"willfit: {name}: ")) == (2, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.rec", "folder", "link.rec"]
    assert (tmp_path / "a.rec").read_text() == "mine"


def test_tokens_and_keys_stay_out(tmp_path):
    secrets = [f"s3cr3t-{number}" for number in range(8)] + ["hf_" + "Ab1" * 11]
    job = script(tmp_path, "sampled(); raise ValueError(f'refused {os.environ[\"WANDB_API_KEY\"]} {sys.argv[2]}')")
    flags = ["--hub_token", secrets[1], f"--api-key={secrets[2]}", "--repo", f"https://me:{secrets[3]}@example.org/x"]
    flags += ["--extra", json.dumps({"password": secrets[4]}), secrets[8], "--pad_token", "<pad>"]
    variables = {
        "WANDB_API_KEY": secrets[0],
        "VLLM_API_KEY": secrets[5],
        "UNRELATED": secrets[6],
        "OMP_NUM_THREADS": "3",
    }
    done = watch(tmp_path, f"HF_TOKEN={secrets[7]}", *job, *flags, variables=variables)
    written = (tmp_path / "a.rec").read_text() + done.stderr.partition("willfit: The job ended")[2]
    assert [secret for secret in secrets if secret in written] == []
    assert "ValueError: refused *** ***" in written
    settings = summary(tmp_path / "a.rec")["settings"]
    assert (settings["pad_token"], settings["env.OMP_NUM_THREADS"]) == ("<pad>", "3")


def test_under_srun_each_node_writes_its_own_and_they_are_read_together(tmp_path, willfit):
    for node, line in (("gpu1", "exit 1"), ("gpu2", "kill -9 $$")):
        watch(tmp_path, "sh", "-c", line, variables=SRUN | {"SLURMD_NODENAME": node})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.gpu1.rec", "a.gpu2.rec"]
    answer = willfit("why a.rec --json").json
    assert [node["node"] for node in answer["recordings"]] == ["gpu2", "gpu1"]
    assert answer["failure"]["where"] == "a.gpu2.rec"
    assert [run["name"] for run in willfit("diff a.rec --json").json["runs"]] == ["gpu1", "gpu2"]


def test_a_pod_that_starts_again_takes_the_next_name(tmp_path):
    assert [watch(tmp_path, "true", variables=POD | {"SLURMD_NODENAME": "pod"}).returncode for _ in range(3)] == [0] * 3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.pod.2.rec", "a.pod.rec", "a.rec"]


@pytest.mark.parametrize(
    "pods", [("llama-master-0", "llama-worker-12"), ("llama-0-x7k2p", "llama-1-bcdfg"), ("llama-0", "llama-1")]
)
def test_the_pods_of_one_job_share_a_launch(pods):
    assert {find_place(POD | {"SLURMD_NODENAME": pod}).launch for pod in pods} == {"kubernetes llama"}


def test_the_tasks_of_one_node_add_up(tmp_path):
    for task in range(3):
        write_recording(tmp_path / f"a.n0.task{task}.rec", workers=2, launch="slurm 1.0", name="a.rec", task=task)
    node = summary(tmp_path / "a.rec")
    assert (node["ranks"], node["workers"], node["host"]["peak_bytes"]) == (3, 6, 3 * (GIB + 512 * MIB))


def test_a_recording_cut_at_any_byte_opens_up_to_its_last_sample(tmp_path):
    whole = write_recording(tmp_path / "a.rec", samples=2).read_bytes()
    first_sample = whole.index(b"\n", whole.index(b'"sample"'))
    for length in range(whole.index(b"\n"), len(whole) - 1):
        (tmp_path / "a.rec").write_bytes(whole[:length])
        node = summary(tmp_path / "a.rec")
        assert (node["outcome"], node["host"]["peak_bytes"]) == ("cut off", GIB if length >= first_sample else 0)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: "\n".join(json.dumps(json.loads(line), sort_keys=True) for line in text.splitlines()).encode(),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.encode() + bytes(4096),
        lambda text: text.replace('"type": "end"', '"later": [1], "type": "end"').encode() + b'{"type": "newer"}',
    ],
)
def test_a_recording_as_it_may_arrive(tmp_path, save):
    clean = write_recording(tmp_path / "a.rec", workers=2)
    (tmp_path / "b.json").write_bytes(save(clean.read_text()))
    assert summary(tmp_path / "b.json") | {"files": []} == summary(clean) | {"files": []}


@pytest.mark.parametrize("command", ["why", "diff b.rec"])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            '_recording": 1',
            '_recording": 2',
            "a.rec: this recording has format 2, and this willfit reads up to format 1",
        ),
        ('{"type": "process"', "garbage", "a.rec:2: the recording is damaged"),
        ('"pid": 10', '"pid": "ten"', "a.rec:2: the file is damaged: pid has 'ten' in place of a whole number"),
        (f"{GIB}, 0, 0, 0", "-1, 0, 0, 0", "a.rec:3: the file is damaged: resident has -1 in place of a size"),
        (f"{GIB}, 0, 0, 0", "1", "a.rec:3: the file is damaged: resident has a list in place of a row of 5 numbers"),
    ],
)
def test_a_newer_or_damaged_recording_is_refused(tmp_path, monkeypatch, capsys, command, old, new, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.rec").write_text(write_recording(tmp_path / "b.rec").read_text().replace(old, new))
    assert cli.main([*command.split(), "a.rec"]) == 2
    assert message in capsys.readouterr().err


def test_names_in_a_recording_cannot_drive_the_terminal(tmp_path, willfit):
    evil = "\x1b[2J"
    write_recording(tmp_path / "a.rec", node=evil, command=[evil, f"--{evil}", evil], end={"status": 1, "signal": evil})
    write_recording(tmp_path / "b.rec")
    for line in ("why a.rec", "diff a.rec b.rec"):
        out = willfit(line).out
        assert ("\\x1b[2J" in out, "\x1b" in out) == (True, False)
