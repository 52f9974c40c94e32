import json
import re
import struct
from pathlib import Path

import pytest

from willfit.errors import BadInputError
from willfit.inputs import models

CHECK = "--gpus A100-80GB -- trl sft --model_name_or_path ./m --dtype bfloat16 --max_length 64"
UNKNOWN = {
    "model_type": "wren",
    "vocab_size": 1000,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "hidden_act": "silu",
    "tie_word_embeddings": False,
}
FROM_KEYS = 2 * 1000 * 64 + 2 * (4 * 64 * 64 + 3 * 64 * 128) + 5 * 64
STORED = FROM_KEYS + 2 * 3 * 64 * 100  # as if the MLPs were 100 wider


def header_of(values):
    header = json.dumps({"w": {"dtype": "BF16", "shape": [values], "data_offsets": [0, 2 * values]}}).encode()
    return struct.pack("<Q", len(header)) + header


@pytest.fixture
def check_model(check_files, tmp_path):
    def check(config, files=()):
        (tmp_path / "m").mkdir(exist_ok=True)
        for name, content in dict(files).items():
            (tmp_path / "m" / name).write_bytes(content)
        return check_files(CHECK, {"m/config.json": json.dumps(config)})

    return check


def test_an_unknown_type_with_the_usual_keys_is_approximate(check_model):
    answer = check_model(UNKNOWN)
    assert (answer["basis"], answer["model"]["parameters"]) == ("approximate", FROM_KEYS)
    assert any("'wren' is not known" in sentence for sentence in answer["assumptions"])


def test_its_weights_come_from_the_header(check_model):
    assert check_model(UNKNOWN, {"model.safetensors": header_of(STORED)})["model"]["parameters"] == STORED


def test_or_from_the_index_and_the_first_header(check_model):
    index = {"metadata": {"total_size": 2 * STORED}, "weight_map": {"w": "1.safetensors", "v": "2.safetensors"}}
    files = {"model.safetensors.index.json": json.dumps(index).encode(), "1.safetensors": header_of(1024)}
    assert check_model(UNKNOWN, files)["model"]["parameters"] == STORED


@pytest.mark.parametrize(
    "content", [b"", b"\xff" * 64, struct.pack("<Q", 2) + b"{[", struct.pack("<Q", 2) + b"\xff\xfe", header_of(10)]
)
def test_a_header_that_is_broken_or_does_not_suit_is_left_out(check_model, content):
    answer = check_model(UNKNOWN, {"model.safetensors": content})
    assert answer["model"]["parameters"] == FROM_KEYS
    assert any("No safetensors header" in sentence for sentence in answer["assumptions"])


@pytest.mark.parametrize(
    "change", [{"hidden_size": None}, {"is_encoder_decoder": True}, {"architectures": ["WrenModel"]}]
)
def test_any_other_unknown_type_is_declined(willfit, tmp_path, change):
    (tmp_path / "m").mkdir()
    (tmp_path / "m" / "config.json").write_text(json.dumps(UNKNOWN | change))
    run = willfit(f"check {CHECK}")
    assert run.status == 3
    assert "'wren' is not modelled" in run.err


def test_a_bare_infinity_is_read(check_model):
    config = UNKNOWN | {"model_type": "nemotron_h", "hybrid_override_pattern": "M*-", "num_key_value_heads": 4}
    with_infinity = check_model(config | {"time_step_limit": [0.0, float("inf")]})
    assert with_infinity["model"] == check_model(config)["model"]
    with pytest.raises(BadInputError, match="hidden_size must be a whole number"):
        check_model(config | {"hidden_size": float("inf")})


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"model_type": "nemotron_h", "hybrid_override_pattern": "M?"}, "hybrid_override_pattern must give"),
        ({"model_type": "nemotron_h", "n_groups": 7}, "n_groups (7) must divide"),
        ({"model_type": "qwen3_next", "layer_types": ["linear_attention"]}, "lists 1 layers"),
        ({"model_type": "granitemoehybrid", "layer_types": ["mamba", 3]}, "each entry of layer_types"),
    ],
)
def test_a_hybrid_with_wrong_layers_names_the_key(check_model, keys, words):
    with pytest.raises(BadInputError, match=re.escape(words)):
        check_model(UNKNOWN | keys)


def test_a_shipped_model_of_a_built_type_has_its_shapes():
    """Listed by its type alone, it would get the default shapes of transformers' class."""
    built = re.findall(r'FAMILY\("(\w+)"', (Path(__file__).parents[1] / "core/models/families.def").read_text())
    shapes = {"hidden_size", "n_embd", "text_config"}
    bare = [
        name for name, config in models.known().items() if config["model_type"] in built and not shapes & set(config)
    ]
    assert bare == []


def test_reentrant_checkpointing_is_refused_where_mllamas_tower_trains(check_files):
    def is_refused(flags):
        job = "trl sft --model_name_or_path meta-llama/Llama-3.2-11B-Vision --dtype bfloat16 --use_peft"
        line = f"--gpus H200 --with transformers==4.57.6 --with trl==0.23.1 --image-size 560 -- {job} {flags}"
        answer = check_files(f"{line} --per_device_train_batch_size 1 --gradient_checkpointing true")
        return any("through this model's tower" in finding["message"] for finding in answer["findings"])

    kind = """--gradient_checkpointing_kwargs '{"use_reentrant": %s}'"""
    assert is_refused(f"--lora_target_modules all-linear {kind % 'true'}")
    assert not is_refused(f"--lora_target_modules all-linear {kind % 'false'}")
    assert not is_refused(f"--lora_target_modules up_proj {kind % 'true'}")
