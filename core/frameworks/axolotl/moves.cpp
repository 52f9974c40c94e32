#include <algorithm>

#include "base/text.h"
#include "frameworks/axolotl/axolotl.h"
#include "frameworks/sequence_split.h"
#include "frameworks/trainer/moves.h"

namespace willfit {
namespace {

constexpr std::string_view liger_plugin = "axolotl.integrations.liger.LigerPlugin";
constexpr std::string_view cut_plugin = "axolotl.integrations.cut_cross_entropy.CutCrossEntropyPlugin";

// The job's plugins, with or without one.
Value plugins(const Offer& offer, std::string_view plugin, bool wanted) {
  std::vector<std::string> listed = offer.settings.words("plugins");
  const std::string_view name = plugin.substr(plugin.rfind('.'));
  const auto is_it = [&](const std::string& entry) { return entry.ends_with(name); };
  if (!wanted) std::erase_if(listed, is_it);
  if (wanted && std::ranges::none_of(listed, is_it)) listed.emplace_back(plugin);
  return listed.empty() ? Value() : Value::List(listed.begin(), listed.end());
}

void offer_axolotl_attention(Offer& offer) {
  // The reader itself writes attn_implementation, at the place of the flag that it stands for.
  const std::string place = offer.names.attention.where;
  const auto is_its_flag = [&](const std::string& flag) { return offer.settings.named(flag).where == place; };
  if (!place.empty() &&
      std::ranges::none_of(split("eager_attention sdp_attention xformers_attention flash_attention", " "),
                           is_its_flag)) {
    offer_attention(offer);
    return;
  }
  const auto only = [&](const std::string& flag) {
    Move move = move_to(flag, true);
    for (const char* other : {"eager_attention", "sdp_attention", "flash_attention"}) {
      if (other != flag && offer.settings.is_on(other)) move.changes.push_back({other, false});
    }
    return move;
  };
  const std::string_view kernel = offer.reader.out.flash_name;
  const Move flash = kernel == "flex_attention"       ? only("flex_attention")
                     : kernel.starts_with("kernels-") ? move_to("attn_implementation", kernel)
                                                      : only("flash_attention");
  offer_attention(offer, only("sdp_attention"), flash);
}

Move lora_kernels(bool on) {
  return {.label = "lora_*_kernel",
          .changes = {{"lora_mlp_kernel", on}, {"lora_qkv_kernel", on}, {"lora_o_kernel", on}}};
}

void offer_kernels(Offer& offer) {
  const Job& job = offer.job;
  if (job.loss.kind == Loss::Kind::whole_logits) {
    // Both change the list of plugins, so they share a dial.
    offer.save(
        "a fused loss",
        {{.label = "Liger's fused loss",
          .changes = {{"plugins", plugins(offer, liger_plugin, true)}, {"liger_fused_linear_cross_entropy", true}}},
         {.label = "cut_cross_entropy",
          .changes = {{"plugins", plugins(offer, cut_plugin, true)}},
          .note = "It needs Axolotl's fork of the package cut-cross-entropy."}});
  }
  if (job.lora && !job.lora->kernels.qkv) offer.save(lora_kernels(true));
  offer.moves.repairs.push_back(lora_kernels(false));
  offer.moves.repairs.push_back(
      {.label = "no cut_cross_entropy",
       .changes = {{"plugins", plugins(offer, cut_plugin, false)}, {"cut_cross_entropy", {}}}});
}

}  // namespace

void offer_axolotl(Offer& offer) {
  const Job& job = offer.job;
  if (!job.trains) return;
  offer.moves.flags = {.has_dashes = true, .has_switches = true};
  offer_sharding(offer);
  offer_free_savings(offer);
  offer_axolotl_attention(offer);
  offer_kernels(offer);
  offer_batches(offer);
  const bool has_own_setting = axolotl_habits(offer.reader.out.stack).offloads_saved_tensors;
  offer_checkpointing(offer, has_own_setting ? move_to("activation_offloading", "legacy")
                                             : move_to("gradient_checkpointing", "offload"));
  offer.moves.repairs.push_back(move_to("gradient_checkpointing", true));
  offer.moves.repairs.push_back(move_to("gradient_checkpointing_kwargs.use_reentrant", false));
  if (job.offloads != Job::Offloads::nothing) {
    offer.spend({"no offloaded activations", {{"gradient_checkpointing", true}, {"activation_offloading", {}}}});
  }
  if (job.loading.upcast == Upcast::all_unquantized && offer.has("axolotl", {0, 9, 1})) {
    offer.save(giving_up(move_to("embeddings_skip_upcast", true), Sacrifice::precision, "fp32 embeddings"));
  }
  if (!job.preference && offer.has("axolotl", {0, 12}))
    offer_sequence_split(offer, offer.name("context_parallel_size sequence_parallel_degree context_parallel.size"));
  offer_small_optimizer(offer);
  Value::Map packed{{"adapter", "qlora"}, {"load_in_4bit", true}};
  if (offer.settings.is_on("load_in_8bit")) packed.push_back({"load_in_8bit", false});
  if (job.architecture.experts.count > 0 && offer.has("axolotl", {0, 15}))
    packed.push_back({"quantize_moe_experts", true});
  offer_adapters(offer, {{"adapter", "lora"}, {"lora_r", 16}, {"lora_alpha", 32}, {"lora_target_linear", true}}, packed,
                 "lora_r");
  offer_less_data(offer);
}

}  // namespace willfit
