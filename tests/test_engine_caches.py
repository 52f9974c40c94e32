"""The caches of hybrid, windowed and latent models, and drafts, in both engines."""

import json

import pytest

GIB = 2**30
MIB = 2**20
QWEN = "Qwen/Qwen3-8B"

# The shapes of Qwen3.5-27B's language model: 16 layers that attend, and 48 with a state of 3 MiB.
HYBRID = {
    "model_type": "qwen3_5_text",
    "dtype": "bfloat16",
    "vocab_size": 248320,
    "hidden_size": 5120,
    "intermediate_size": 17408,
    "num_hidden_layers": 64,
    "num_attention_heads": 24,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "max_position_embeddings": 262144,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 48,
    "mamba_ssm_dtype": "float32",
    "mtp_num_hidden_layers": 1,
}
STATE = 48 * (3 * MIB + 3 * 10240 * 2)


@pytest.fixture
def serve(check_files):
    def run(line, options="--gpus H200 --with vllm==0.19.0 --with sglang==0.5.22"):
        answer = check_files(f"{options} -- {line}", {"hybrid/config.json": json.dumps(HYBRID)})
        assert answer["unmodelled"] == []
        return answer

    return run


def token_bytes(answer):
    return answer["gpu"]["parts"]["kv_cache"] / answer["engine"]["kv_tokens"]


def held(answer):
    return {entry["tokens"]: entry["count"] for entry in answer["engine"]["requests"]}


# A log of this model has blocks of 784 tokens, and 141 of them in 6.76 GiB as 27,440 tokens.
def test_vllm_makes_a_block_as_large_as_a_state(serve):
    answer = serve(f"vllm serve ./hybrid --max-model-len 32768 --kv-cache-memory-bytes {int(6.76 * GIB)}")
    assert answer["engine"]["kv_tokens"] == 27_440
    # A request takes blocks for its tokens, and one in each of three groups of states.
    assert held(answer) == {32768: 141 // (42 + 3), 8192: 141 // (11 + 3), 2048: 141 // (3 + 3)}


def test_vllm_wants_a_state_for_every_sequence_of_its_graphs(serve):
    line, options = "vllm serve ./hybrid --max-model-len 8192", "--gpus H100 --with vllm==0.24.0"
    answer = serve(line, options)
    assert answer["verdict"] == "oom"
    assert "--max-num-seqs" in answer["findings"][0]["fix"]
    assert serve(f"{line} --max-num-seqs 128", options)["verdict"] == "fits"


def test_sglang_s_states_limit_its_requests(serve):
    line = "sglang serve ./hybrid --max-mamba-cache-size 40 --max-total-tokens 400000"
    answer = serve(line)
    assert answer["gpu"]["parts"]["kv_cache"] == pytest.approx(41 * STATE + 400_000 * 16 * 4096, rel=0.002)
    assert held(answer)[2048] == 8
    assert held(serve(f"{line} --disable-radix-cache"))[2048] == 40


def test_sglang_fits_the_states_of_its_guesses_into_the_states_part(serve):
    line = "sglang serve ./hybrid --speculative-algorithm NEXTN --context-length 32768"
    assert serve(line, "--gpus H100 --with sglang==0.5.22")["verdict"] == "fits"
    assert serve(line, "--gpus H100 --with sglang==0.5.9")["verdict"] == "oom"


def test_multi_token_prediction_adds_a_layer_that_attends(serve):
    line = "vllm serve ./hybrid --max-model-len 32768"
    plain = serve(line)
    ahead = serve(f"""{line} --speculative-config '{{"method": "mtp", "num_speculative_tokens": 2}}'""")
    layer = 5120 * (3 * 17408 + 3 * 6144 + 2 * 1024 + 2 * 5120) * 2
    assert ahead["gpu"]["parts"]["weights"] - plain["gpu"]["parts"]["weights"] == pytest.approx(layer, rel=0.02)
    assert held(ahead)[2048] < held(plain)[2048] / 2
    refused = serve(f"vllm serve {QWEN} --speculative-config.method mtp")["findings"][0]
    assert "no layers for multi-token prediction" in refused["message"]


@pytest.mark.parametrize(
    "line",
    [
        f"vllm serve {QWEN} --speculative-config.num_speculative_tokens 3 --speculative-config.model",
        f"sglang serve {QWEN} --speculative-algorithm STANDALONE --speculative-draft-model-path",
    ],
)
def test_a_draft_model_has_its_own_weights_and_cache(serve, line):
    answer = serve(f"{line} Qwen/Qwen3-0.6B")
    assert token_bytes(answer) == pytest.approx((36 + 28) * 4096, rel=0.002)
    assert answer["gpu"]["parts"]["weights"] == pytest.approx(2 * (8.19e9 + 0.596e9), rel=0.005)
