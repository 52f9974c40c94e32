// The parts of vLLM's reader.
#pragma once

#include "frameworks/reader.h"
#include "frameworks/vllm/job.h"

namespace willfit {

// Lets the rest read `max_model_len` and `tensor_parallel_size` where the job has `max-model-len` or `-tp`.
void unify_vllm_spellings(Settings& settings);

// Finds the model, and sets the context and the quantisation, which its config bears on.
void read_vllm_model(Reader& reader, VllmJob& job);

// EngineArgs, the environment, and a script's SamplingParams.
void read_vllm_arguments(Reader& reader, VllmJob& job);

// Findings for the settings at which vLLM stops with an error.
void check_vllm_settings(Reader& reader, const VllmJob& job);

// `speculative_config`, once the model is read.
void read_vllm_speculation(Reader& reader, VllmJob& job);

}  // namespace willfit
