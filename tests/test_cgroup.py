import pytest

from willfit.inputs import cgroup, sources

GIB = 2**30


@pytest.fixture
def machine(tmp_path):
    """Lays out /proc and the groups' files, and gives the path of the former."""

    def lay_out(groups, mounts, files):
        mountinfo = "".join(f"30 20 0:26 {root} {tmp_path / at} rw shared:4 - {kind}\n" for root, at, kind in mounts)
        for name, content in {"proc/self/cgroup": groups, "proc/self/mountinfo": mountinfo, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}")
        return tmp_path / "proc"

    return lay_out


def test_the_smallest_enclosing_limit_counts_in_version_2(machine):
    files = {
        "cg/slurm/memory.max": 64 * GIB,
        "cg/slurm/job_7/memory.max": 8 * GIB,
        "cg/slurm/job_7/step/memory.max": "max\n",
        "cg/slurm/job_7/step/memory.events": "oom 3\noom_kill 2\n",
        "cg/other/memory.max": GIB,
    }
    proc = machine("0::/slurm/job_7/step\n", [("/", "cg", "cgroup2 cgroup2 rw")], files)
    assert cgroup.memory_limit(proc=proc) == 8 * GIB
    assert cgroup.memory_groups(proc=proc)[0].oom_kills() == 2


def test_a_container_sees_its_own_group_as_the_root_in_version_1(machine):
    mounts = [
        ("/", "unified", "cgroup2 cgroup2 rw"),
        ("/docker/ab", "cpu", "cgroup cgroup rw,cpu"),
        ("/docker/ab", "memory", "cgroup cgroup rw,memory"),
    ]
    files = {
        "memory/memory.limit_in_bytes": 2**63 - 4096,
        "memory/memory.stat": f"cache 1\nhierarchical_memory_limit {4 * GIB}\n",
    }
    proc = machine("5:cpu:/docker/ab\n4:memory:/docker/ab\n0::/\n", mounts, files)
    assert cgroup.memory_limit(proc=proc) == 4 * GIB


def test_no_limit_and_no_groups_give_nothing(machine, tmp_path):
    proc = machine("4:memory:/\n", [("/", "cg", "cgroup cgroup rw,memory")], {"cg/memory.limit_in_bytes": 2**63 - 4096})
    assert cgroup.memory_limit(proc=proc) is None
    assert cgroup.memory_limit(proc=tmp_path / "absent") is None


def test_this_machines_ram_is_cut_to_its_limit_and_never_raised(monkeypatch):
    monkeypatch.setattr(cgroup, "memory_limit", lambda: None)
    whole = sources.Sources().host_ram()
    monkeypatch.setattr(cgroup, "memory_limit", lambda: 4096)
    assert sources.Sources().host_ram() == 4096
    monkeypatch.setattr(cgroup, "memory_limit", lambda: 2 * whole)
    assert sources.Sources().host_ram() == whole


def test_the_last_mount_counts_and_its_root_is_unescaped(machine):
    mounts = [("/", "cg", "cgroup2 cgroup2 rw"), (r"/lxc\134x2d1.scope", "cg", "cgroup2 cgroup2 rw")]
    proc = machine("0::/lxc\\x2d1.scope/job\n", mounts, {"cg/job/memory.max": 2 * GIB})
    assert cgroup.memory_limit(proc=proc) == 2 * GIB
