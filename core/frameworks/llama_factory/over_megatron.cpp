// train/mca with mcore_adapter's training_args.py, and train/megatron_bridge/config_builder.py.
#include "base/error.h"
#include "base/text.h"
#include "frameworks/llama_factory/llama_factory.h"
#include "frameworks/megatron/megatron.h"

namespace willfit {
namespace {

bool uses_bridge(Reader& reader) {
  const Named own = reader.settings.named("mixed_precision use_packed_sequences export_hf_on_finish");
  return reader.variable("USE_MEGATRON_BRIDGE") == "1" || (reader.variable("USE_MCA") != "1" && !own.where.empty());
}

}  // namespace

bool is_factory_megatron(const Settings& settings) {
  return settings.is_on("env.USE_MCA") || settings.is_on("env.USE_MEGATRON_BRIDGE") ||
         settings.has(settings.named("tensor_model_parallel_size pipeline_model_parallel_size").name);
}

void read_factory_megatron(Reader& reader, std::string_view stage, std::string_view method) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const bool is_bridge = uses_bridge(reader);
  if (!has_word("sft pt", stage) || !(method == "full" || (method == "lora" && is_bridge))) {
    throw NotModelled(text("{} with {} under Megatron is not modelled yet", stage, method),
                      settings.named("finetuning_type stage").where);
  }
  if (settings.word("mixed_precision").value_or("bf16_mixed") != "bf16_mixed") {
    reader.leave_out(settings.named("mixed_precision"));
  }
  settings.translate("micro_batch_size", "per_device_train_batch_size");
  settings.translate("seq_length", "cutoff_len");
  settings.set_default("per_device_train_batch_size", 8);
  if (is_bridge) {
    for (const char* key : {"bf16", "use_distributed_optimizer", "overlap_grad_reduce"})
      settings.set_default(key, true);
  } else if (settings.spelling("recompute_granularity") == "full") {
    settings.set_default("recompute_method", "uniform");
    settings.set_default("recompute_num_layers", 1);
  }
  settings.set_default("grad_reduce_in_fp32", settings.is_on("bf16"));
  megatron::Options options = read_megatron_from_hub(reader);
  if (job.architecture.experts.count == 0) settings.skip("expert_model_parallel_size");
  if (method == "lora") {
    options.adapters = {.rank = settings.count("lora_rank", 1, 1 << 16).value_or(8), .shared_by_experts = true};
  }
  use_megatron(reader, options);

  job.batch_size = settings.count("per_device_train_batch_size", 1, most_rows).value_or(1);
  reader.out.names.accumulation = settings.named("gradient_accumulation_steps");
  job.accumulation = settings.count("gradient_accumulation_steps", 1, most_rows).value_or(1);
  settings.skip("max_grad_norm");
  if (job.architecture.vision) reader.out.unmodelled.emplace_back("the vision tower under Megatron");
}

}  // namespace willfit
