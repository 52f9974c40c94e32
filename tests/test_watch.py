"""`willfit watch` on real processes: what passes through, and what it measures."""

import os
import pty
import resource
import signal
import subprocess
import sys

import pytest

from watched import GIB, MIB, script, start, summary, wait_until, watch
from willfit.watching.job import own_peak
from willfit.watching.machine import Machine

COUNTS_SIGNALS = """
    seen = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda number, frame: seen.append(signal.Signals(number).name))
    open("ready", "w").close()
    while not seen:
        time.sleep(0.01)
    time.sleep(0.5)
    open("seen", "w").write(" ".join(seen))
"""


def test_input_output_and_status_pass_through(tmp_path):
    done = watch(tmp_path, "sh", "-c", "cat; echo oops >&2; exit 7", stdin="a line\n")
    assert (done.returncode, done.stdout) == (7, "a line\n")
    assert done.stderr.startswith("oops\n")
    assert summary(tmp_path / "a.rec")["outcome"] == "exit 7"


def test_the_job_inherits_what_it_would_have_without_watch(tmp_path):
    reading, writing = os.pipe()
    line = "grep -E 'Sig(Blk|Ign)' /proc/self/status | cut -c1-7,18-; ls /proc/self/fd; env | grep -v '^_='"
    variables = {"PATH": os.environ["PATH"], "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    how = {"env": variables, "cwd": tmp_path, "capture_output": True, "pass_fds": [writing], "check": True}
    nohup = ["sh", "-c", "trap '' HUP INT; exec \"$@\"", "sh"]
    watcher = ["env", "PYTHONCOERCECLOCALE=1", sys.executable, "-m", "willfit", "watch", "--no-hook", "--"]
    alone = subprocess.run([*nohup, *watcher[:2], "sh", "-c", line], **how).stdout
    assert sorted(subprocess.run([*nohup, *watcher, "sh", "-c", line], **how).stdout.split()) == sorted(alone.split())
    assert list(tmp_path.iterdir()) == []
    os.close(reading)
    os.close(writing)


@pytest.mark.parametrize(
    ("words", "out"), [(["A=1", "sh", "-c", "echo $A"], "1\n"), (["echo a | tr a b"], "b\n"), (["./plain", "c"], "c\n")]
)
def test_a_command_may_be_written_as_for_a_shell(tmp_path, words, out):
    (tmp_path / "plain").write_text("echo $1\n")
    (tmp_path / "plain").chmod(0o755)
    assert watch(tmp_path, *words, options=()).stdout == out


@pytest.mark.parametrize(("word", "status"), [("no-such-program", 127), ("./data", 126)])
def test_a_command_that_cannot_start_has_the_shells_status_and_leaves_no_file(tmp_path, word, status):
    (tmp_path / "data").write_text("")
    done = watch(tmp_path, word)
    assert (done.returncode, done.stderr.startswith(f"willfit: {word}: ")) == (status, True)
    assert not (tmp_path / "a.rec").exists()


@pytest.mark.parametrize("line", ["", "--interval 0 -- true", "--host-ram 4 -- true", "--nope -- true", "-- A=1"])
def test_bad_usage(willfit, line):
    assert willfit(f"watch {line}").status == 2


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_job_exactly_once(tmp_path, send, number):
    process = start(tmp_path, *script(tmp_path, COUNTS_SIGNALS), start_new_session=True)
    wait_until((tmp_path / "ready").exists)
    send(process.pid, number)
    process.communicate()
    assert (process.returncode, (tmp_path / "seen").read_text()) == (0, number.name)


def test_the_job_keeps_its_terminal_and_gets_one_ctrl_c(tmp_path):
    keyboard, terminal = pty.openpty()
    job = script(tmp_path, "\n    assert all(map(os.isatty, range(3)))" + COUNTS_SIGNALS)

    def take_terminal():
        os.close(os.open(os.ttyname(0), os.O_RDWR))

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    process = start(tmp_path, *job, start_new_session=True, preexec_fn=take_terminal, **streams)
    wait_until((tmp_path / "ready").exists)
    os.write(keyboard, b"\x03")
    assert (process.wait(60), (tmp_path / "seen").read_text()) == (0, "SIGINT")


def test_a_job_that_is_told_to_stop_is_not_blamed_on_memory(tmp_path):
    process = start(tmp_path, "sh", "-c", "touch ready; exec sleep 60")
    wait_until((tmp_path / "ready").exists)
    process.terminate()
    assert "sent SIGTERM from outside" in process.communicate()[1]
    assert process.returncode == -signal.SIGTERM


def test_a_closed_standard_error_does_not_change_the_status(tmp_path):
    process = start(tmp_path, "sh", "-c", "read line; exit 3")
    process.stderr.close()
    process.stdin.close()
    assert process.wait(60) == 3


def test_a_childs_known_gibibyte_is_within_five_percent(tmp_path):
    job = script(tmp_path, "block = b'x' * GIB; sampled()")
    done = watch(tmp_path, "sh", "-c", '"$@"; true', "sh", *job)
    assert summary(tmp_path / "a.rec")["host"]["peak_bytes"] == pytest.approx(GIB, rel=0.05)
    assert "At most it held 1.0" in done.stderr


def test_pages_that_forks_share_count_once(tmp_path):
    code = """
        import mmap
        inherited, shared = b"x" * (256 * MIB), mmap.mmap(-1, 64 * MIB)
        shared.write(bytes(64 * MIB))
        (reading, writing), (held, release), children = os.pipe(), os.pipe(), []
        for _ in range(4):
            children.append(os.fork())
            if not children[-1]:
                os.read(held, 1)
                own, touched = b"y" * (32 * MIB), shared.find(b"z", 0)
                os.write(writing, b"!")
                signal.pause()
        sampled()  # a walk in the middle of forking is inexact, so the peak comes later
        os.write(release, b"!!!!")
        [os.read(reading, 1) for _ in range(4)]
        wait_for('"shares"', 1)
        for child in children:
            os.kill(child, 9)
    """
    watch(tmp_path, *script(tmp_path, code))
    host = summary(tmp_path / "a.rec")["host"]
    assert (host["ranks"], host["workers"]) == (1, 4)
    expected = {"ranks": 256 * MIB, "workers": 128 * MIB, "others": 0, "shared": 64 * MIB}
    assert host["parts"] == pytest.approx(expected, abs=20 * MIB)


def test_a_process_whose_parent_has_ended_is_still_counted(tmp_path):
    job = script(tmp_path, "block = b'x' * (128 * MIB); sampled(); open('done', 'w')")
    watch(tmp_path, "sh", "-c", '("$@" &); until [ -e done ]; do sleep 0.1; done', "sh", *job)
    assert summary(tmp_path / "a.rec")["host"]["peak_bytes"] > 128 * MIB


def test_a_spike_between_samples_is_noted(tmp_path):
    done = watch(
        tmp_path, sys.executable, "-c", "import time; time.sleep(0.5); b'x' * 2**28", options=("--interval", "600")
    )
    assert "Between two samples, one process reached 2" in done.stderr


def test_a_kernel_that_tells_no_peak_is_no_fault(monkeypatch):
    monkeypatch.setattr("willfit.watching.processes.read", lambda path: b"VmRSS:\t 100 kB\n")
    assert own_peak() == 0


def test_a_leak_is_warned_of_before_it_kills_and_named_after(tmp_path, willfit):
    code = """
        kept, began = [], time.time()
        while len(kept) < 300:
            kept += [b"x" * MIB for _ in range(int(50 * (time.time() - began)) - len(kept))]
            time.sleep(0.01)
        sampled()
        print("dying", file=sys.stderr, flush=True)
        os.kill(os.getpid(), 9)
    """
    options = ("--record", "a.rec", "--interval", "0.05", "--host-ram", "310MiB")
    done = watch(tmp_path, *script(tmp_path, code), options=options)
    assert done.returncode == -signal.SIGKILL
    assert "If that goes on, its 310 MiB run out in about" in done.stderr.partition("dying")[0]
    assert "[leak]" in done.stderr
    answer = willfit("why a.rec --json").json
    assert (answer["cause"], answer["limit"]) == ("leak", "host")


def test_a_kill_with_ram_to_spare_is_not_put_down_to_memory(tmp_path, willfit):
    watch(tmp_path, *script(tmp_path, "sampled(); os.kill(os.getpid(), 9)"))
    answer = willfit("why a.rec --json").json
    assert (answer["limit"], answer["failure"]["where"]) == (None, "a.rec")
    assert "killed by SIGKILL" in answer["failure"]["message"]
    assert "host" in answer["alternatives"]


def test_a_long_exception_reaches_why_with_the_one_that_led_to_it(tmp_path, willfit):
    code = """
        try:
            raise MemoryError
        except MemoryError as error:
            raise RuntimeError("\u00e9 \U0001f4a5 " * 9000) from error
    """
    watch(tmp_path, *script(tmp_path, code), os.fsdecode(b"\xff"))
    answer = willfit("why a.rec --json").json
    assert (answer["limit"], answer["failure"]["where"]) == ("host", "the job's exception in a.rec")


def test_a_recording_opens_after_its_watcher_is_killed_and_the_job_goes_on(tmp_path, willfit):
    code = "block = b'x' * (64 * MIB); sampled(); os.kill(os.getppid(), 9); time.sleep(0.2); print('still here')"
    assert watch(tmp_path, *script(tmp_path, code), variables={"TMPDIR": str(tmp_path)}).stdout == "still here\n"
    (node,) = willfit("why a.rec --json").json["recordings"]
    assert (node["outcome"], node["host"]["peak_bytes"] > 64 * MIB) == ("cut off", True)


def test_a_full_disk_ends_the_recording_and_not_the_job(tmp_path):
    code = "\nwhile os.path.getsize('a.rec') < 3000: time.sleep(0.05)\ntime.sleep(0.2); sys.exit(5)"

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    variables = {"PYTHONDONTWRITEBYTECODE": "1"}
    done = watch(tmp_path, *script(tmp_path, code), preexec_fn=fill_disk, variables=variables)
    assert (done.returncode, done.stderr.count("The recording ends here, and the job goes on")) == (5, 1)
    node = summary(tmp_path / "a.rec")
    assert (node["outcome"], node["host"]["peak_bytes"] > 0) == ("cut off", True)


def test_reading_the_job_takes_nothing_from_its_pipes(tmp_path):
    os.mkfifo(tmp_path / "job.yaml")
    line = "exec 3<> job.yaml; echo 'a: 1' >&3; until grep -q '\"job\"' a.rec; do sleep 0.1; done; head -1 <&3"
    (tmp_path / "trl").write_text(line)
    (tmp_path / "trl").chmod(0o755)
    assert watch(tmp_path, "./trl", "sft", "--config", "job.yaml").stdout == "a: 1\n"


@pytest.mark.parametrize(
    ("entry", "mount", "files"),
    [
        (
            "0::/job",
            "cgroup2 cgroup2 rw",
            {"max": GIB, "stat": f"anon {512 * MIB}\nfile {GIB}\nshmem {256 * MIB}", "events": "oom 5\noom_kill 2"},
        ),
        (
            "4:memory:/job",
            "cgroup cgroup rw,memory",
            {
                "limit_in_bytes": GIB,
                "stat": f"total_rss {512 * MIB}\ntotal_cache {GIB}\ntotal_shmem {256 * MIB}",
                "oom_control": "under_oom 0\noom_kill 2",
            },
        ),
    ],
)
def test_a_cgroups_limit_and_kills_are_read_and_its_cached_files_count_as_free(tmp_path, entry, mount, files):
    (tmp_path / "self").mkdir()
    (tmp_path / "job").mkdir()
    (tmp_path / "self" / "cgroup").write_text(entry)
    (tmp_path / "self" / "mountinfo").write_text(f"30 20 0:26 / {tmp_path} rw - {mount}")
    (tmp_path / "meminfo").write_text("MemTotal: 8388608 kB\nMemFree: 1 kB\nMemAvailable: 4194304 kB\n")
    (tmp_path / "vmstat").write_text("pgfault 1\noom_kill 9\n")
    for name, content in files.items():
        (tmp_path / "job" / f"memory.{name}").write_text(str(content))
    sample = Machine(None, proc=tmp_path).sample()
    assert sample["ram"] == {"capacity_bytes": GIB, "free_bytes": 256 * MIB, "limited_by": "cgroup", "shared_bytes": 0}
    assert sample["oom_kills"] == {"cgroup": 2, "machine": 9}
