// Trainer's moves that change what is trained, or how.
#include <algorithm>

#include "base/text.h"
#include "frameworks/trainer/moves.h"

namespace willfit {
namespace {

void offer_images(Offer& offer) {
  const Job& job = offer.job;
  const auto& vision = job.architecture.vision;
  const Named& cap = offer.names.image_cap;
  if (!vision || job.rows.image_tokens == 0 || cap.name.empty()) return;
  const int64_t token = vision->patch * vision->merge * vision->patch * vision->merge;
  if (cap.where.empty() && !has_word("llamafactory vlm-r1", offer.reader.out.framework)) {
    const int64_t pixels = std::min<int64_t>(job.rows.image_tokens / 2, 1024) * token;
    offer.moves.detours.push_back({text("Load the processor with max_pixels={}", pixels), {{cap.name, pixels}}});
    return;
  }
  std::vector<Move> ladder;
  for (const int64_t tokens : lengths_below(job.rows.image_tokens, 128)) {
    ladder.push_back(giving_up(move_to(cap.name, tokens * token), Sacrifice::data,
                               text("detail: images shrink to {} tokens", with_commas(tokens))));
  }
  offer.save("smaller images", ladder);
  Quantity pixels = length_of(cap.name, job.rows.image_tokens, 16384);
  for (Value& value : pixels.values) value = *value.get<int64_t>() * token;
  pixels.given = job.rows.image_tokens * token;
  pixels.per *= token;
  offer.vary(pixels);
}

}  // namespace

void offer_length(Offer& offer, const Named& setting, int64_t tokens, int64_t shortest, std::string_view what) {
  if (setting.name.empty() || setting.name.starts_with('-')) return;
  std::vector<Move> ladder;
  for (const int64_t length : lengths_below(tokens, shortest)) {
    ladder.push_back(
        giving_up(move_to(setting.name, length), Sacrifice::data,
                  text("length: {} are cut at {} tokens, from {}", what, with_commas(length), with_commas(tokens))));
  }
  offer.save(text("shorter {}", what), ladder);
  offer.vary(length_of(setting.name, tokens, offer.job.architecture.positions));
}

void offer_half_weights(Offer& offer) {
  const Job& job = offer.job;
  const bool has_bfloat16 = offer.reader.out.gpu.compute_capability >= 80 && job.autocast != DType::float16;
  const bool updates_them = job.trains && !job.lora;
  if (job.loading.dtype != DType::float32 || (updates_them && !has_bfloat16)) return;
  offer.save(giving_up(move_to(offer.names.dtype.name, has_bfloat16 ? "bfloat16" : "float16"), Sacrifice::precision,
                       updates_them ? "fp32 weights: updates are made in 16 bits" : "fp32 weights"));
}

void offer_small_optimizer(Offer& offer) {
  const OptimizerKind kind = offer.job.optimizer.kind;
  const bool is_adam = (is_plain_adam(kind) || uses_bitsandbytes(kind)) && !offer.settings.has("optimizers");
  if (!is_adam || offer.job.parallelism.as<Fsdp>() || offer.settings.has("deepspeed.optimizer.type")) return;
  const auto to = [&](const char* name, std::string what) {
    return giving_up(move_to(offer.names.optimizer.name, name), Sacrifice::precision, std::move(what));
  };
  std::vector<Move> ladder;
  if (!uses_bitsandbytes(kind))
    ladder.push_back(to("adamw_bnb_8bit", "the optimizer's precision: its state has 8 bits"));
  if (!uses_bitsandbytes(kind) || kind == OptimizerKind::adam_8bit) {
    ladder.push_back(noting(to("paged_adamw_8bit", "the optimizer: its state has 8 bits, and is paged"),
                            "Paged state moves to host RAM when the card is full."));
  }
  offer.save("an 8-bit optimizer", ladder);
}

bool can_pack_further(const Job& job) {
  return !job.architecture.packing && (!job.loading.quantization || job.loading.quantization->bits > 4);
}

void offer_adapters(Offer& offer, const Value::Map& lora, const Value::Map& packed, const std::string& rank) {
  const Job& job = offer.job;
  const bool can_pack = !packed.empty() && can_pack_further(job);
  if (!job.lora) {
    const Move adapters =
        giving_up({"LoRA", lora}, Sacrifice::parameters, "full fine-tuning: only LoRA adapters train");
    Move both = giving_up({"QLoRA", lora}, Sacrifice::parameters,
                          "full fine-tuning and precision: LoRA adapters train over 4-bit weights");
    both.changes.insert(both.changes.end(), packed.begin(), packed.end());
    offer.save("adapters", can_pack ? std::vector{adapters, both} : std::vector{adapters});
    offer.moves.repairs.push_back(adapters);
    return;
  }
  if (can_pack) {
    offer.save(giving_up({"4-bit weights", packed}, Sacrifice::precision, "precision: frozen weights have 4 bits"));
  }
  if (job.lora->is_saved || job.lora->rotated_block > 0) return;
  if (job.lora->decomposes) {
    offer.save(giving_up(move_to(offer.name("use_dora peft_use_dora"), false), Sacrifice::parameters,
                         "DoRA: plain LoRA trains"));
  }
  std::vector<Move> ladder;
  for (int64_t lower = job.lora->rank / 2; lower >= 4; lower /= 2) {
    ladder.push_back(noting(giving_up(move_to(rank, lower), Sacrifice::parameters,
                                      text("rank: adapters of {}, from {}", lower, job.lora->rank)),
                            "Scale lora_alpha with the rank, to keep the strength of the update."));
  }
  offer.save("a lower rank", ladder);
  offer.vary(count_of(rank, job.lora->rank, "unit of rank", 512));
  offer.moves.repairs.push_back(
      giving_up(move_to(offer.names.lora_dropout.name, 0), Sacrifice::precision, "the adapters' dropout"));
}

Value::Map four_bits(const Offer& offer) {
  const Job& job = offer.job;
  const bool is_half_already = is_half(job.loading.dtype);
  const bool has_bfloat16 = offer.reader.out.gpu.compute_capability >= 80 && job.autocast != DType::float16;
  const DType usual = has_bfloat16 ? DType::bfloat16 : DType::float16;
  const std::string dtype(name_of(is_half_already ? job.loading.dtype : usual));
  Value::Map changes{{"load_in_4bit", true}};
  if (job.loading.quantization) changes.push_back({"load_in_8bit", false});
  if (!is_half_already) changes.push_back({offer.names.dtype.name, dtype});
  if (offer.reader.loading != ModelLoading::by_flags) changes.push_back({"bnb_4bit_compute_dtype", dtype});
  const auto* zero = job.parallelism.as<Zero>();
  if (job.parallelism.as<Fsdp>() || (zero && zero->stage == 3)) {
    const bool follows_dtype = offer.reader.loading == ModelLoading::by_flags && !offer.has("trl", {0, 26});
    if (!follows_dtype) changes.push_back({"bnb_4bit_quant_storage", dtype});
  }
  return changes;
}

void offer_less_data(Offer& offer) {
  const Job& job = offer.job;
  offer_images(offer);
  // A cap below an image's tokens would cut the image, which stops the model.
  const int64_t image = job.rows.image_tokens < job.rows.tokens ? job.rows.image_tokens : 0;
  if (job.trains && (!job.grpo || !offer.names.length.where.empty())) {
    offer_length(offer, offer.names.length, job.rows.tokens, image + 128, job.grpo ? "prompts" : "rows");
  }
  if (job.new_tokens() > 1 && offer.names.completion_length.name != "max_length") {
    offer_length(offer, offer.names.completion_length, job.new_tokens(), 128, "completions");
  }
  if (job.grpo) offer_smaller_groups(offer);
}

}  // namespace willfit
