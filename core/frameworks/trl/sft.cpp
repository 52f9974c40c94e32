// TRL's SFTTrainer.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/trl/trl.h"

namespace willfit {
namespace {

using H = TrlHabits;

constexpr std::array setting_spans{
    SettingSpan{"max_seq_length", "trl", {}, {0, 20}, "max_length"},
    SettingSpan{"max_length", "trl", {0, 16}, today, "max_seq_length"},
    SettingSpan{"padding_free", "trl", {0, 16}, today},
    SettingSpan{"pad_to_multiple_of", "trl", {0, 18}, today},
    SettingSpan{"packing_strategy", "trl", {0, 19}, today},
    SettingSpan{"loss_type", "trl", {0, 23}, today},
};

void read_loss(Reader& reader, const TrlHabits& habits) {
  Job& job = reader.job;
  const auto type = reader.settings.choice("loss_type", "nll chunked_nll dft");
  if (type == "dft") throw NotModelled("the dft loss is not modelled yet", reader.settings.named("loss_type").where);
  const bool is_fused = job.loss.kind == Loss::Kind::fused_chunks;
  if (!is_fused) job.loss.kind = habits.loss;
  if (type && !is_fused && habits.loss != Loss::Kind::tiles) {
    job.loss.kind = type == "nll" ? Loss::Kind::whole_logits : Loss::Kind::token_chunks;
  }
  if (!is_fused) job.metrics = habits.metrics;
  const bool weighs_balance =
      reader.settings.number("router_aux_loss_coef") != 0.0 && job.architecture.experts.has_balancing_loss;
  if (habits.balances_experts && job.architecture.experts.count > 0) {
    job.loss.balancing = weighs_balance ? habits.trainer.balancing : Loss::Balancing::off;
  }
}

void read_rows(Reader& reader, const TrlHabits& habits) {
  Settings& settings = reader.settings;
  Rows& rows = reader.job.rows;
  const auto strategy = settings.choice("packing_strategy", "bfd bfd_split bfd-requeue ffd wrapped");
  const H::Packing packing = strategy == "wrapped" ? H::Packing::wrapped : habits.packing;
  rows.fill_cap = settings.flag("packing").value_or(false);
  rows.may_differ = !rows.fill_cap || packing != H::Packing::wrapped;
  rows.flattened = settings.flag("padding_free").value_or(false) || (rows.fill_cap && packing == H::Packing::flattened);
  rows.packed = rows.flattened || (rows.fill_cap && packing == H::Packing::in_rows);

  const std::string multiple = "pad_to_multiple_of";
  if (settings.named(multiple).where.empty() || settings.spelling(multiple) == "auto") {
    const int generation = reader.out.gpu.compute_capability / 10;
    const bool cudnn = (generation == 9 || generation == 10) && reader.job.code.attention == AttentionKind::sdpa;
    if (habits.pads_for_cudnn && cudnn) rows.pad_to_multiple_of = 128;
  } else {
    rows.pad_to_multiple_of = settings.count(multiple, 1, most_tokens).value_or(1);
  }

  const Named length = settings.named(text("{} max_length max_seq_length", habits.length_key));
  const auto cap = settings.count(length.name, 1, most_tokens);
  const auto own_cap = settings.is_null(length.name) ? cap : cap.value_or(habits.length);
  // A script may have cut its rows shorter before the trainer sees them.
  const auto cut = rows.fill_cap ? std::nullopt : settings.count("tokenizer.max_length", 1, INT64_MAX);
  const bool is_cut = cut && *cut < own_cap.value_or(most_tokens);
  read_row_length(reader, is_cut ? settings.named("tokenizer.max_length") : length, is_cut ? cut : own_cap);
}

// The script has this flag, and after 0.8 does not pass it on.
void read_reentrant_flag(Reader& reader) {
  const Named setting = reader.settings.named("gradient_checkpointing_use_reentrant");
  const auto wanted = reader.settings.flag(setting.name);
  const Checkpointing kind = reader.job.checkpointing;
  if (!wanted || kind == Checkpointing::off || *wanted == (kind == Checkpointing::reentrant)) return;
  reader.out.ignored.push_back({setting, "trl sft does not act on gradient_checkpointing_use_reentrant.",
                                "Set use_reentrant in gradient_checkpointing_kwargs."});
}

}  // namespace

void read_preparation(Reader& reader, const TrlHabits& habits) {
  Job& job = reader.job;
  Loading& loading = job.loading;
  if (habits.straight_to_card && job.parallelism.as<Replicas>()) loading.place = Loading::Place::card;
  const bool enables = loading.quantization ? habits.enables_them_over_quantized : habits.enables_input_gradients;
  if (job.lora && reader.out.asks_for_checkpointing && enables) job.inputs_require_grad = true;
  if (!loading.quantization || !job.lora) return;

  const bool bf16 = job.mixed_dtype() == DType::bfloat16;
  if (loading.place == Loading::Place::card) {  // TRL takes packed weights elsewhere for sharded ones
    loading.upcast = habits.upcast;
    loading.returns_embeddings_to_bfloat16 =
        habits.returns_embeddings_to_bfloat16 && bf16 && loading.quantization->bits == 4;
  }
  loading.trained_dtype = habits.adapter_dtype(job);
}

void read_trl_sft(Reader& reader, const TrlHabits& habits) {
  Job& job = reader.job;
  reader.drop_unknown(setting_spans);
  if (habits.passes_reentrant_flag_on) {
    reader.settings.translate("gradient_checkpointing_kwargs.use_reentrant", "gradient_checkpointing_use_reentrant");
  }
  read_model_flags(reader, habits.trainer);
  read_training_arguments(reader, habits.trainer, false);
  read_cuda_setup(reader, habits.trainer);
  read_preparation(reader, habits);
  read_loss(reader, habits);
  read_rows(reader, habits);
  read_reentrant_flag(reader);
  if (habits.turns_cache_off) {
    job.uses_cache = false;
    if (job.evaluation) job.evaluation->uses_cache = false;
  }
}

}  // namespace willfit
