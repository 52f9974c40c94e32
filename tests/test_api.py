import argparse
import copy
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import willfit as api
from willfit import results
from willfit.commands import check
from willfit.options import Options

EXAMPLE = Path(__file__).parent.parent / "examples" / "qlora.yaml"
SMALL = "trl sft --model_name_or_path Qwen/Qwen2.5-0.5B --max_length 512"
ELSEWHERE = {"versions": {"trl": "0.23.1"}, "no_environment": True}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def advice():
    return api.plan(command=SMALL, gpus="1x12GiB", keep="max_length", **ELSEWHERE)


def declared(kind):
    return {name for parent in kind.__mro__ for name in vars(parent).get("__annotations__", {})}


def test_check_gives_the_commands_json_and_text(willfit, tmp_path):
    shutil.copy(EXAMPLE, tmp_path / "-job.yaml")
    changes = {"per_device_train_batch_size": 1, "lora_target_modules": ["q_proj", "v_proj"], "learning_rate": 1e-5}
    report = api.check(Path("-job.yaml"), gpus="1xL4", in_use=2**30, set=changes, machine=None, **ELSEWHERE)
    line = (
        "check ./-job.yaml --gpus 1xL4 --in-use 1GiB --with trl==0.23.1 --no-environment --set learning_rate=1e-05 "
        "--set per_device_train_batch_size=1 --set lora_target_modules=[q_proj,v_proj]"
    )
    assert json.loads(json.dumps(report)) == willfit(line, "--json").json
    assert f"{report!r}\n" == willfit(line).out
    assert report.gpu.tensors[0].bytes == report["gpu"]["tensors"][0]["bytes"] > 0
    assert "verdict" in dir(report)
    assert copy.deepcopy(report).gpu == report.gpu
    with pytest.raises(AttributeError, match="no field 'peak', only name, "):
        _ = report.gpu.peak


def test_a_plans_changes_can_be_passed_back(advice):
    best = advice.plans[0]
    assert (advice.given.verdict, "max_length" in best.changes) == ("oom", False)
    assert api.check(command=SMALL.split(), gpus="1x12GiB", set=best.changes, **ELSEWHERE).gpu == best.check.gpu
    assert best.title in advice.text()
    assert "Plan 1" in advice._repr_html_()


def test_why_gives_the_commands_json(willfit, tmp_path):
    (tmp_path / "run.log").write_text("ERROR: Unexpected bus error encountered in worker.\n")
    report = api.why("run.log")
    assert report.cause == "shared-memory"
    assert json.loads(json.dumps(report)) == willfit("why run.log --json").json
    assert declared(results.WhyReport) == set(report)
    assert "Out of shared memory" in report.html()


def test_the_types_declare_the_fields_of_the_json(advice):
    given = advice.given
    pairs = [(results.PlanReport, advice), (results.Plan, advice.plans[0]), (results.Check, given)]
    pairs += [(results.Gpu, given.gpu), (results.Model, given.model), (results.Host, given.host)]
    pairs += [(results.Memory, given.shm), (results.Tensors, given.gpu.tensors[0])]
    for kind, record in pairs:
        assert declared(kind) == set(record), kind


def test_the_keywords_are_the_commands_options():
    parser = argparse.ArgumentParser()
    check.add_arguments(parser)
    assert set(vars(parser.parse_args([]))) - {"json", "verbose", "html"} == set(Options.__annotations__) - {"command"}


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"gpu": "1xL4"}, TypeError, "no option 'gpu', only command, gpus"),
        ({"gpus": "1xL44"}, api.BadInputError, "L4"),
        ({"gpus": "1xL4", "nodes": -1}, api.BadInputError, "--nodes"),
        ({"gpus": "1xL4", "set": {"dtype": int}}, api.BadInputError, "dtype must be plain data"),
        ({"gpus": "1xL4", "set": {"optim": "lomo"}}, api.NotModelledError, "lomo"),
    ],
)
def test_errors_are_raised(options, kind, message):
    with pytest.raises(kind, match=message):
        api.check(command=SMALL, **options, **ELSEWHERE)


def test_importing_loads_nothing_and_checking_loads_no_torch(tmp_path):
    for name in ("torch", "transformers"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported')")
    script = f"""if True:
        import sys, willfit
        assert sorted(name for name in sys.modules if "willfit." in name) == ["willfit.errors"]
        from willfit import *
        check(command={SMALL!r}, gpus="1xA100-80GB").html()
    """
    subprocess.run([sys.executable, "-c", script], check=True)
