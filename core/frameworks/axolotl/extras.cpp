// Axolotl's less usual methods: utils/quantization.py, monkeypatch/ and utils/callbacks/lisa.py.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/axolotl/axolotl.h"
#include "frameworks/tensor_split.h"
#include "models/config.h"

namespace willfit {
namespace {

void read_rounding(Reader& reader) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  if (settings.flag("fp8").value_or(false)) job.rounding = Rounding::float8;
  if (settings.flag("fp8_enable_fsdp_float8_all_gather").value_or(false)) {
    reader.assume("FSDP gathers 16-bit weights. Those of fp8 take half as much, for the few layers that are gathered.");
  }
  if (settings.below("qat").empty()) return;
  const std::string weights = settings.word("qat.weight_dtype").value_or("int8");
  const std::string activations = settings.word("qat.activation_dtype").value_or("");
  const Named setting = settings.named("qat.weight_dtype qat.activation_dtype");
  const bool is_integer = weights == "int4" && activations == "int8";
  if (!is_integer && !has_word("nvfp4 mxfp4", weights)) {
    throw NotModelled("only QAT in nvfp4, in mxfp4, or with int4 weights and int8 activations is modelled",
                      setting.where);
  }
  if (job.loading.is_quantized()) {
    reader.refuse(setting, "Axolotl refuses QAT over quantised weights.", "Turn load_in_4bit and load_in_8bit off.");
  }
  job.rounding = is_integer ? Rounding::integers_in_graph : Rounding::four_bit_floats;
  job.rounds_in_head = true;
  reader.out.untraced_paths.emplace_back("quantisation-aware training");
}

void read_tiles(Reader& reader) {
  constexpr int64_t tokens_in_tile = 32768;
  constexpr int64_t most_tiles = 4096;
  const auto count = reader.settings.count("tiled_mlp_num_shards", 1, most_tiles);
  if (!reader.settings.flag("tiled_mlp").value_or(false)) return;
  reader.job.mlp_tiles = {.count = count.value_or(0), .most_tokens = tokens_in_tile};
  if (reader.settings.flag("tiled_mlp_use_original_mlp") == false) {
    reader.leave_out(reader.settings.named("tiled_mlp_use_original_mlp"));
  }
  reader.out.untraced_paths.emplace_back("tiled MLP");
}

// The layers that train are drawn at random. The first ones take most, since backward then passes through all.
void read_lisa(Reader& reader) {
  Job& job = reader.job;
  const Named setting = reader.settings.named("lisa_n_layers");
  const int64_t count = reader.settings.count(setting.name, 0, most_layers).value_or(0);
  if (count == 0 || reader.out.model.empty()) return;
  if (job.lora || !job.parallelism.as<Replicas>()) {
    throw NotModelled("LISA with adapters or sharding is not modelled yet", setting.where);
  }
  std::vector<std::string> paths = module_paths(job.architecture, job.code);
  for (int64_t layer = count; layer < job.architecture.layers; ++layer) {
    const std::string piece = text(".{}.", layer);
    std::erase_if(paths, [&](const std::string& path) { return path.find(piece) != std::string::npos; });
  }
  job.trained_paths = paths;
  job.frozen_layers_have_state = true;
  reader.assume("LISA has trained every layer at some time, so the optimizer has state for all.");
}

// xformers' SwiGLU, which is patched in only for Llama under FlashAttention.
void read_fused_mlp(Reader& reader) {
  ModelCode& code = reader.job.code;
  if (!reader.settings.flag("flash_attn_fuse_mlp").value_or(false)) return;
  if (reader.job.architecture.type != "llama" || code.attention != AttentionKind::flash) return;
  code.fuses_gate = true;
  reader.assume("xformers' fused MLP keeps no more than Liger's does.");
}

void read_fused_heads(Reader& reader) {
  Job& job = reader.job;
  if (!job.architecture.type.starts_with("qwen3_5")) reader.settings.skip("liger_rms_norm_gated");  // nothing reads it
  if (!has_word("qwen3 qwen3_moe", job.architecture.type)) return;
  if (!reader.settings.flag("fused_attn_kernel").value_or(false)) return;
  job.code.fuses_head_norms = job.code.fuses_rope = true;
  reader.out.untraced_paths.emplace_back("fused norms and rotations of heads");
}

// transformers' plan for tensor parallelism, beneath FSDP2 or whole copies.
void read_mesh(Reader& reader) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const Named setting = settings.named("tensor_parallel_size");
  const int64_t tensor = settings.count(setting.name, 1, most_rows).value_or(1);
  auto* fsdp = std::get_if<Fsdp>(&job.parallelism.kind);
  if (tensor > 1 && (!fsdp || fsdp->version != 2 || job.lora)) {
    throw NotModelled("tensor_parallel_size is modelled only for full training under FSDP2", setting.where);
  }
  if (!fsdp || reader.out.model.empty()) return;
  split_tensors(reader, setting, {.ranks = tensor});
  const int64_t copies = settings.count("dp_replicate_size", 1, most_rows).value_or(1);
  settings.skip("dp_shard_size");  // what the others leave
  const int64_t apart = job.parallelism.tensor.ranks * copies;
  if (apart > 1) fsdp->group = std::max<int64_t>(job.parallelism.ranks / apart, 1);
}

// A token classifier, under the ordinary loss.
void read_process_reward(Reader& reader) {
  if (!reader.settings.flag("process_reward_model").value_or(false)) return;
  reader.job.architecture.scores = reader.settings.count("num_labels", 1, INT16_MAX).value_or(2);
  reader.job.loss.kind = Loss::Kind::whole_logits;
  reader.out.untraced_paths.emplace_back("process reward model");
}

}  // namespace

void read_axolotl_extras(Reader& reader) {
  Settings& settings = reader.settings;
  read_rounding(reader);
  if (reader.job.rounding != Rounding::none && reader.job.parallelism.as<Zero>()) {
    throw NotModelled("QAT and fp8 are not modelled under DeepSpeed", settings.named("deepspeed").where);
  }
  read_fused_mlp(reader);
  read_mesh(reader);
  read_tiles(reader);
  read_lisa(reader);
  read_fused_heads(reader);
  read_process_reward(reader);
  if (settings.flag("use_eaft").value_or(false)) reader.job.loss.weighting = Loss::Weighting::entropy_of_shifted;
  if (settings.number("max_packed_sequence_len").value_or(0) > 0) {
    reader.refuse(settings.named("max_packed_sequence_len"), "Axolotl no longer has it, and stops.", "Remove it.");
  }
}

}  // namespace willfit
