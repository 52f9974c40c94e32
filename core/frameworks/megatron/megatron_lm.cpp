// Megatron-LM's pretrain_gpt.py: megatron/training/arguments.py.
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/frameworks.h"
#include "frameworks/megatron/megatron.h"
#include "frameworks/megatron/megatron_lm_data.h"
#include "settings/model_lookup.h"

namespace willfit {
namespace {

// A field of Megatron-Core, and the flags that set it. "--no-x" has become x: false by now.
constexpr std::array<std::array<std::string_view, 2>, 15> flags{{
    {"num_layers", "num_layers encoder_num_layers"},
    {"seq_length", "seq_length encoder_seq_length"},
    {"vocab_size", "vocab_size padded_vocab_size"},
    {"num_moe_experts", "num_experts"},
    {"gated_linear_unit", "swiglu quick_geglu"},
    {"apply_rope_fusion", "rope_fusion"},
    {"create_attention_mask", "create_attention_mask_in_dataloader"},
    {"fp8", "fp8_format"},
    {"fp8_param", "fp8_param_gather"},
    {"grad_reduce_in_fp32", "accumulate_allreduce_grads_in_fp32"},
    {"virtual_pipeline_model_parallel_size", "num_virtual_stages_per_pipeline_rank"},
    {"microbatch_group_size_per_vp_stage", "microbatch_group_size_per_virtual_pipeline_stage"},
    {"num_layers_in_first_pipeline_stage", "decoder_first_pipeline_num_layers"},
    {"num_layers_in_last_pipeline_stage", "decoder_last_pipeline_num_layers"},
    {"micro_batch_size", "micro_batch_size batch_size"},
}};

constexpr std::string_view harmless =
    "adlr_* align_* apply_layernorm_1p async_* auto_detect_ckpt_format barrier_* calculate_per_token_loss check_* "
    "ckpt_* "
    "clip_grad decoupled_* deterministic_mode disable_* dist_ckpt_* distributed_* embedding_init_* enable_experimental "
    "enable_ft_package enable_one_logger end_weight_decay exit_* finetune fp8_amax_* fp8_interval fp8_margin "
    "hysteresis "
    "init_method_* initial_loss_scale load load_* logging_level loss_scale* lr lr_* manual_gc* merge_file min_* "
    "moe_aux_loss_coeff moe_permute_fusion moe_per_layer_logging moe_router_* moe_token_drop_policy moe_z_loss_coeff "
    "mscale* norm_epsilon one_logger* overlap_* override_opt_param_scheduler pretrained_checkpoint profile* "
    "rampup_batch_size rerun_mode rope_* rotary_* start_weight_decay tensorboard_* test_mode tiktoken_* timing_* "
    "tokenizer_* tp_comm_* use_checkpoint_opt_param_scheduler use_cpu_initialization use_dist_ckpt use_flash_attn "
    "use_mcore_models use_pytorch_profiler use_rope_scaling vocab_file window_size";

std::optional<int64_t> tokenizer_size(Reader& reader, const std::string& type) {
  if (type == "GPT2BPETokenizer" || (type.empty() && reader.settings.peek("merge_file"))) return 50257;
  if (type == "Llama2Tokenizer") return 32000;
  const Named model = reader.settings.named("tokenizer_model");
  if (type != "HuggingFaceTokenizer" || !reader.settings.has(model.name)) return std::nullopt;
  try {
    const FoundModel found = find_model(reader.settings.spelling(model.name), model.where, reader.sources);
    Settings config;
    config.add(found.config);
    return config.count("vocab_size", 1, INT32_MAX);
  } catch (const BadInput&) {
    return std::nullopt;  // often a folder on the cluster: the size is then asked for
  }
}

void read_vocabulary(Reader& reader) {
  Settings& settings = reader.settings;
  const std::string type = settings.spelling("tokenizer_type");
  const int64_t extra = settings.count("vocab_extra_ids", 0, INT32_MAX).value_or(0);
  if (const auto given = settings.count("vocab_size", 1, INT32_MAX)) {
    const bool adds_end = type == "NullTokenizer" && reader.version("megatron-core") < Version{0, 17};
    if (adds_end && !settings.has("padded_vocab_size")) settings.rewrite("vocab_size", *given + 1);
  } else if (const auto usual = tokenizer_size(reader, type)) {
    settings.add("vocab_size", *usual + extra, "");
    reader.assume(text("The tokenizer has {} entries. For another size, add --set vocab_size=N.", with_commas(*usual)));
  }
}

// What `validate_args` and `core_transformer_config_from_args` make of the flags.
void derive_fields(Settings& settings) {
  const auto is_set = [&](std::string_view key) { return settings.flag(key).value_or(false); };
  for (const auto* key : {"masked_softmax_fusion", "bias_dropout_fusion", "apply_rope_fusion",
                          "gradient_accumulation_fusion", "create_attention_mask"}) {
    settings.set_default(key, true);
  }
  const bool has_bias = !is_set("disable_bias_linear");
  const bool is_gated = is_set("swiglu");
  settings.set_default("add_bias_linear", has_bias);
  settings.set_default("share_embeddings_and_output_weights", !is_set("untie_embeddings_and_output_weights"));
  const bool fuses_swiglu = settings.flag("bias_swiglu_fusion").value_or(true);
  const bool fuses_gelu = settings.flag("bias_gelu_fusion").value_or(true) && has_bias && !is_set("squared_relu");
  settings.set_default("bias_activation_fusion", is_gated ? fuses_swiglu : fuses_gelu);
  settings.set_default("attention_softmax_in_fp32", false);
  settings.set_default("kv_lora_rank", 32);
  settings.set_default("optimizer_offload_fraction", 1);
  const bool narrows = is_set("grad_reduce_in_bf16") || settings.spelling("main_grads_dtype") == "bf16";
  if (is_set("bf16")) settings.rewrite("grad_reduce_in_fp32", !narrows);
  if (const auto hidden = settings.count("hidden_size", 1, INT32_MAX); hidden && is_gated) {
    settings.set_default("ffn_hidden_size", std::max<int64_t>(*hidden * 8 / 3 / 64, 1) * 64);
  }
  if (is_set("recompute_activations")) settings.set_default("recompute_granularity", "selective");
  if (is_set("use_rotary_position_embeddings")) settings.rewrite("position_embedding_type", "rope");
}

void read_query_groups(Reader& reader) {
  Settings& settings = reader.settings;
  if (settings.flag("group_query_attention").value_or(false)) {
    settings.set_default("num_query_groups", 1);
  } else if (settings.has("num_query_groups") && !settings.is_on("multi_latent_attention")) {
    reader.ignore(settings.named("num_query_groups"), "Without --group-query-attention every head has keys of its own.",
                  "Add that flag.");
    settings.remove("num_query_groups");
  }
}

void read(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  const std::string script = script_of(command);
  for (const std::string& other : split("bert t5 mamba retro vlm ict vision mimo hybrid", " ")) {
    if (script.starts_with("pretrain_" + other))
      throw NotModelled(text("{} is not modelled yet", script), "the command");
  }
  reader.refuse_methods("use_legacy_models deepspeed perform_rl_step retro_add_retriever yaml_cfg");
  for (const auto& [field, names] : flags) settings.translate(field, settings.named(names).name);
  read_vocabulary(reader);
  read_query_groups(reader);
  derive_fields(settings);

  megatron::Options options = read_megatron(reader);
  options.saves = settings.peek("save") != nullptr;  // where to does not matter, and is often a script's argument
  settings.skip("save");
  reader.job.empties_cache_each_step = settings.count("empty_unused_memory_level", 0, 2).value_or(0) > 0;
  use_megatron(reader, options);
  read_megatron_lm_data(reader, options);
  if (script != "pretrain_gpt.py" && !script.empty()) {
    reader.assume(text("{} trains Megatron's GPT model as its flags say. Its code was not read.", script));
  }
}

bool recognises(const Command& /*command*/, std::string_view script, const Settings& settings) {
  return script == "pretrain_gpt.py" ||
         (!script.empty() && settings.has("num_attention_heads") && settings.has("micro_batch_size"));
}

}  // namespace

const Framework megatron_lm{.name = "megatron-lm", .harmless = harmless, .recognises = recognises, .read = read};

}  // namespace willfit
