#include "base/text.h"
#include "engines/vllm_cache.h"
#include "frameworks/deployments.h"
#include "frameworks/vllm/settings.h"

namespace willfit {
namespace {

void check_dtype(Reader& reader, const VllmJob& job, const Vllm& engine) {
  const Named setting = reader.settings.named("dtype");
  if (engine.dtype == DType::bfloat16 && job.card.compute_capability < 80) {
    reader.refuse(setting, text("The model would run in bfloat16, which the {} does not have.", job.card.name),
                  text("Use {}.", job.spell(setting, "half")));
  }
}

void check_batches(Reader& reader, const VllmJob& job, const Vllm& engine) {
  if (!job.batched_tokens) return;
  const Named& setting = job.names.batched_tokens;
  if (!engine.chunks_prompts && engine.max_batched_tokens < engine.max_model_len) {
    reader.refuse(setting,
                  text("{} is {}, which is less than the context of {}, and prompts are not chunked.", setting.name,
                       with_commas(engine.max_batched_tokens), with_commas(engine.max_model_len)),
                  "Raise it, or set enable_chunked_prefill.");
  } else if (job.sequences && engine.max_batched_tokens < engine.max_sequences) {
    reader.refuse(setting, text("{} is less than {}.", setting.name, job.names.sequences.name),
                  "Raise the first, or lower the second.");
  }
}

void check_pool(Reader& reader, const VllmJob& job, const Vllm& engine) {
  const int64_t one_request = VllmCache(engine, reader.job.architecture).bytes_for(engine.max_model_len);
  if (!engine.pool_bytes || job.fits_length || *engine.pool_bytes >= one_request) return;
  const Named& setting = job.names.pool_bytes;
  reader.refuse(setting,
                text("{} makes a pool of {}, and one request of {} tokens takes {}.", setting.name,
                     format_bytes(*engine.pool_bytes), with_commas(engine.max_model_len), format_bytes(one_request)),
                text("Raise it, or lower {}.", job.names.length.name));
}

}  // namespace

void check_vllm_settings(Reader& reader, const VllmJob& job) {
  const Vllm engine = job.engine(reader.out);
  check_dtype(reader, job, engine);
  check_batches(reader, job, engine);
  check_pool(reader, job, engine);
  check_split(reader, job.names.tensor_parallel, job.tensor_parallel, "pipeline_parallel_size");
  if (engine.lora_rank > 0 && !has_word("1 8 16 32 64 128 256 320 512", std::to_string(engine.lora_rank))) {
    reader.refuse(reader.settings.named("max_lora_rank"), text("vLLM has no LoRA slots of rank {}.", engine.lora_rank),
                  "Round it up to 8, 16, 32, 64, 128 or 256.");
  }
  if (engine.sleep_mode && reader.job.cuda.allocator.expandable_segments &&
      vllm_sleep_needs_plain_segments(reader.out.stack)) {
    reader.refuse(reader.settings.named("enable_sleep_mode"),
                  "Sleep mode stops at an assertion under expandable_segments:True.",
                  "Take that out of PYTORCH_CUDA_ALLOC_CONF.");
  }
  if (job.asked.v1_engine == false && engine.habits.runner != Vllm::Runner::v0) {
    reader.ignore(reader.settings.named("env.VLLM_USE_V1"),
                  text("vllm {} has no V0 engine, and refuses or ignores VLLM_USE_V1=0.", reader.version("vllm").str()),
                  "Remove it.");
  }
}

}  // namespace willfit
