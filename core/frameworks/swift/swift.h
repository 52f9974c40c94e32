// ms-swift: `swift sft`, `pt` and `rlhf` over Trainer, and the same three under `megatron`.
#pragma once

#include "frameworks/trainer/trainer.h"

namespace willfit {

// How ms-swift behaves at some version. The defaults are those of 3.0.
struct SwiftHabits {
  double validation_share = 0.01;
  bool keeps_labelled_logits = false;  // only those, where the model can
  bool picks_checkpoint_kind = false;  // non-reentrant under DDP, and otherwise reentrant
  bool packing_needs_flash = false;
  bool has_ring = false;  // for the ranks that the key heads leave over
  Preference dpo{.adds_chosen_loss = true, .keeps_logits = true};
  bool kto_is_its_own = false;
  bool has_vllm_modes = false;
  bool needs_vllm_mode = false;
  bool checks_rlhf_options = false;  // which methods take joined rows, split rows and Liger's loss
  bool checks_sharded_save = false;
  bool divides_in_place = false;  // the logits, by the temperature

  // Under Megatron.
  std::string_view attention_backend = "auto";
  bool padding_free = false;
  bool fuses_loss = false;
  bool fuses_rope = true;
  bool groups_experts = false;
  bool routes_in_float = false;
  bool keeps_experts_whole = false;  // under tensor parallelism
  bool sorts_only_padded_rows = false;
};

SwiftHabits swift_habits(const Stack& stack);

// What a job trains for. ORPO's tensors are also those of CPO and SimPO.
enum class SwiftTask : uint8_t {
  next_token,
  labels,
  embedding,
  ranks,
  ranks_by_words,
  dpo,
  kto,
  orpo,
  reward,
  grpo,
  distillation
};

struct SwiftJob {
  SwiftHabits habits;
  SwiftTask task = SwiftTask::next_token;
  bool has_adapters = true;
  DType dtype = DType::bfloat16;

  bool compares_rows() const { return task >= SwiftTask::dpo && task <= SwiftTask::reward; }
  bool generates() const { return task >= SwiftTask::grpo; }
  bool ranks_documents() const { return task == SwiftTask::ranks || task == SwiftTask::ranks_by_words; }
};

void read_swift_trainer(Reader& reader, const SwiftJob& swift);
void read_swift_megatron(Reader& reader, const SwiftJob& swift);

// LoRA, or else what is frozen.
void read_swift_tuning(Reader& reader, const SwiftJob& swift, const TrainerHabits& trainer);

// The setting that caps a row, or a pack of them.
Named swift_row_length(const Settings& settings);
// Packing, images and the longest row. `joins_rows` is the default of `padding_free`.
void read_swift_rows(Reader& reader, const SwiftJob& swift, bool joins_rows);

// A teacher and reward models, and the loss of distillation.
void read_swift_judges(Reader& reader, const SwiftJob& swift, Grpo& grpo);
Distillation read_swift_distillation(Reader& reader);

bool swift_needs_entropy(Settings& settings);
// GRPO and distillation, under Trainer and under Megatron. Both also read the rows.
void read_swift_grpo(Reader& reader, const SwiftJob& swift);
void read_swift_megatron_grpo(Reader& reader, const SwiftJob& swift, int64_t data_ranks);

// Reports the settings at which `swift sft`, `pt` and `rlhf` stop. Call it once the job is read.
void check_swift_trainer(Reader& reader, const SwiftJob& swift);

inline constexpr std::string_view swift_zero_presets = "zero0 zero1 zero2 zero3 zero2_offload zero3_offload";

// Its settings that leave memory as it is.
extern const std::string_view harmless_in_swift;

}  // namespace willfit
