"""The real nvidia-ml-py, with stand-ins for the calls that reach the driver."""

import json
from unittest import mock

import pynvml
import pytest

from willfit import cli

GIB = 2**30
JOB = ["check", "--json", "--no-environment", "--", "trl", "sft", "--model_name_or_path", "gpt2"]


def memory_info(handle, version=None):
    return pynvml.c_nvmlMemory_v2_t(total=24 * GIB, reserved=GIB // 2, used=GIB)


def old_memory_info(handle, version=None):
    if version:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    return pynvml.c_nvmlMemory_t(total=24 * GIB, used=3 * GIB // 2)


@pytest.mark.parametrize("info", [memory_info, old_memory_info])
def test_this_machines_card_is_the_default(capsys, info):
    with mock.patch.multiple(
        pynvml,
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlDeviceGetCount=lambda: 1,
        nvmlDeviceGetHandleByIndex=lambda index: index,
        nvmlDeviceGetMemoryInfo=info,
        nvmlDeviceGetName=lambda handle: "NVIDIA GeForce RTX 4090",
        nvmlDeviceGetCudaComputeCapability=lambda handle: (8, 9),
    ):
        cli.main(JOB)
    answer = json.loads(capsys.readouterr().out)
    assert answer["gpu"]["name"] == "NVIDIA GeForce RTX 4090"
    assert answer["gpu"]["capacity_bytes"] - answer["gpu"]["in_use_bytes"] == 22.5 * GIB
    assert any("--in-use 0" in assumption for assumption in answer["assumptions"])


def test_without_a_driver_the_cards_must_be_named(capsys):
    with mock.patch.object(pynvml, "nvmlInit", side_effect=pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)):
        assert cli.main(JOB) == 2
    assert "--gpus" in capsys.readouterr().out
