"""The real nvidia-ml-py, with stand-ins for the calls that reach the driver."""

import json
from unittest import mock

import pynvml
import pytest

from willfit import cli

GIB = 2**30
JOB = ["check", "--json", "--no-environment", "--", "trl", "sft", "--model_name_or_path", "gpt2"]


def memory_info(handle, version=None):
    return pynvml.c_nvmlMemory_v2_t(total=24 * GIB, reserved=GIB // 2, used=GIB, free=45 * GIB // 2)


def used_with_the_reserve(handle, version=None):
    return pynvml.c_nvmlMemory_v2_t(total=24 * GIB, reserved=GIB // 2, used=3 * GIB // 2, free=45 * GIB // 2)


def old_memory_info(handle, version=None):
    if version:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    return pynvml.c_nvmlMemory_t(total=24 * GIB, used=3 * GIB // 2)


def fails(code):
    return mock.Mock(side_effect=pynvml.NVMLError(code))


@pytest.fixture
def check(capsys):
    def run(job=JOB, **changed):
        calls = {
            "nvmlInit": lambda: None,
            "nvmlShutdown": lambda: None,
            "nvmlDeviceGetCount": lambda: 1,
            "nvmlDeviceGetHandleByIndex": lambda index: index,
            "nvmlDeviceGetMemoryInfo": memory_info,
            "nvmlDeviceGetName": lambda handle: "NVIDIA GeForce RTX 4090",
            "nvmlDeviceGetUUID": lambda handle: f"GPU-{handle}abc",
            "nvmlDeviceGetCudaComputeCapability": lambda handle: (8, 9),
            "nvmlDeviceGetMigMode": fails(pynvml.NVML_ERROR_NOT_SUPPORTED),
        }
        with mock.patch.multiple(pynvml, **calls | changed):
            cli.main(job)
        return json.loads(capsys.readouterr().out)

    return run


def sized_by_handle(handle, version=None):
    return pynvml.c_nvmlMemory_v2_t(total=(handle + 10) * GIB, free=(handle + 10) * GIB)


@pytest.mark.parametrize("info", [memory_info, used_with_the_reserve, old_memory_info])
def test_this_machines_card_is_the_default(check, info):
    answer = check(nvmlDeviceGetMemoryInfo=info)
    assert answer["gpu"]["name"] == "NVIDIA GeForce RTX 4090"
    assert answer["gpu"]["capacity_bytes"] - answer["gpu"]["in_use_bytes"] == 22.5 * GIB
    assert any("--in-use 0" in assumption for assumption in answer["assumptions"])


def test_a_card_in_mig_mode_counts_as_its_instance(check):
    answer = check(
        nvmlDeviceGetMigMode=lambda card: [1, 1],
        nvmlDeviceGetMaxMigDeviceCount=lambda card: 2,
        nvmlDeviceGetMigDeviceHandleByIndex=mock.Mock(side_effect=[pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND), -5]),
        nvmlDeviceGetMemoryInfo=sized_by_handle,
    )
    assert answer["gpu"]["capacity_bytes"] == 5 * GIB


def test_a_card_can_be_chosen_by_its_uuid(check, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-1a")
    job = [word for word in JOB if word != "--no-environment"]
    answer = check(job, nvmlDeviceGetCount=lambda: 2, nvmlDeviceGetMemoryInfo=sized_by_handle)
    assert answer["gpu"]["capacity_bytes"] == 11 * GIB


@pytest.mark.parametrize(
    ("code", "words"),
    [(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, "no NVIDIA GPU"), (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, "mismatch")],
)
def test_without_a_working_driver_the_cards_must_be_named(check, code, words):
    message = check(nvmlInit=fails(code))["error"]["message"]
    assert words in message
    assert "--gpus" in message
