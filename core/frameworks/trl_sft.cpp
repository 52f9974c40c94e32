// `trl sft`, and the script behind it.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/frameworks.h"
#include "frameworks/trainer.h"
#include "frameworks/version_rule.h"

namespace willfit {
namespace {

// How TRL behaves at some version. The defaults are those of 0.8.
struct SftHabits {
  enum class Adapters : uint8_t { as_made, bfloat16, bfloat16_under_autocast };  // over a quantised base
  enum class Packing : uint8_t { wrapped, flattened, in_rows };

  TrainerHabits trainer;
  std::string_view length_key = "max_seq_length";
  int64_t length = 512;
  Packing packing = Packing::wrapped;
  bool pads_for_cudnn = false;
  bool straight_to_card = false;
  Upcast upcast = Upcast::all_unquantized;
  bool returns_embeddings_to_bfloat16 = true;
  Adapters adapters = Adapters::bfloat16_under_autocast;
  bool enables_input_gradients = false;  // for either kind of checkpointing
  bool enables_them_over_quantized = false;
  bool lone_name_is_a_pattern = false;
  bool turns_cache_off = false;
  bool balances_experts = false;
  Loss::Kind loss = Loss::Kind::whole_logits;
  TokenMetrics metrics;
};

using H = SftHabits;
using Entropy = TokenMetrics::Entropy;

// From trainer/sft_config.py, sft_trainer.py, utils.py, model_config.py and scripts/sft.py of each minor release.
// clang-format off
constexpr auto rules = std::to_array<VersionRule<H>>({
    {"trl", {},      [](H& h) { h.trainer.dtype_key = "torch_dtype"; h.trainer.checkpointing_clears_use_cache = true; }},
    {"trl", {0, 9},  [](H& h) { h.length = 1024; h.adapters = H::Adapters::as_made; }},
    {"trl", {0, 9},  [](H& h) { h.lone_name_is_a_pattern = true; }},
    {"trl", {0, 15}, [](H& h) { h.metrics.accuracy = true; h.enables_input_gradients = true; }},
    {"trl", {0, 16}, [](H& h) { h.length_key = "max_length"; }},
    {"trl", {0, 19}, [](H& h) { h.trainer.bf16 = true; h.packing = H::Packing::flattened; }},
    {"trl", {0, 22}, [](H& h) { h.trainer.checkpointing = true; h.turns_cache_off = true; }},
    {"trl", {0, 22}, [](H& h) { h.metrics.entropy = Entropy::by_row; }},
    {"trl", {0, 23}, [](H& h) { h.metrics.entropy = Entropy::by_128_tokens; h.trainer.dtype_key = "dtype"; }},
    {"trl", {0, 25}, [](H& h) { h.upcast = Upcast::norms; h.enables_them_over_quantized = true; }},
    {"trl", {0, 26}, [](H& h) { h.upcast = Upcast::none; h.returns_embeddings_to_bfloat16 = false; }},
    {"trl", {0, 26}, [](H& h) { h.adapters = H::Adapters::bfloat16; }},
    {"trl", {0, 27}, [](H& h) { h.trainer.dtype = h.trainer.quantized_dtype = "float32"; h.trainer.reentrant = false; }},
    {"trl", {1, 3},  [](H& h) { h.metrics.shifts_first = true; }},
    {"trl", {1, 5},  [](H& h) { h.straight_to_card = true; }},
    {"trl", {1, 6},  [](H& h) { h.metrics.copies_shifted = false; }},
    {"trl", {1, 7},  [](H& h) { h.loss = Loss::Kind::token_chunks; h.balances_experts = true; }},
    {"trl", {1, 13}, [](H& h) { h.trainer.loss.chunks_widen_head = false; }},
    {"trl", {1, 15}, [](H& h) { h.loss = Loss::Kind::tiles; }},
    {"trl", {1, 17}, [](H& h) { h.lone_name_is_a_pattern = false; }},
    {"trl", {1, 20}, [](H& h) { h.adapters = H::Adapters::bfloat16_under_autocast; }},
    {"trl", {1, 20}, [](H& h) { h.packing = H::Packing::in_rows; h.pads_for_cudnn = true; }},
});
// clang-format on

constexpr std::array setting_spans{
    SettingSpan{"max_seq_length", "trl", {}, {0, 20}, "max_length"},
    SettingSpan{"max_length", "trl", {0, 16}, today, "max_seq_length"},
    SettingSpan{"torch_dtype", "trl", {}, {0, 27}, "dtype"},
    SettingSpan{"dtype", "trl", {0, 23}, today, "torch_dtype"},
    SettingSpan{"padding_free", "trl", {0, 16}, today},
    SettingSpan{"pad_to_multiple_of", "trl", {0, 18}, today},
    SettingSpan{"packing_strategy", "trl", {0, 19}, today},
    SettingSpan{"loss_type", "trl", {0, 23}, today},
    SettingSpan{"model_init_kwargs", "trl", {1, 14}, today},  // the script overwrote it
    SettingSpan{"use_lora", "trl", today, today, "use_peft"},
    SettingSpan{"lora_rank", "trl", today, today, "lora_r"},
    SettingSpan{"bnb_4bit_use_double_quant", "trl", today, today, "use_bnb_nested_quant"},
    SettingSpan{"bnb_4bit_compute_dtype", "trl", today, today},
};

void read_preparation(Reader& reader, const SftHabits& habits) {
  Job& job = reader.job;
  Loading& loading = job.loading;
  loading.straight_to_card = loading.straight_to_card || habits.straight_to_card;
  const bool enables = loading.quantization ? habits.enables_them_over_quantized : habits.enables_input_gradients;
  if (job.lora && reader.out.asks_for_checkpointing && enables) job.inputs_require_grad = true;
  if (!loading.quantization || !job.lora) return;

  const bool bf16 = job.autocast == DType::bfloat16;
  loading.upcast = habits.upcast;
  loading.returns_embeddings_to_bfloat16 =
      habits.returns_embeddings_to_bfloat16 && bf16 && loading.quantization->bits == 4;
  if (habits.adapters == H::Adapters::bfloat16 || (habits.adapters == H::Adapters::bfloat16_under_autocast && bf16)) {
    loading.trained_dtype = DType::bfloat16;
  }
}

void read_loss(Reader& reader, const SftHabits& habits) {
  Job& job = reader.job;
  const auto type = reader.settings.choice("loss_type", "nll chunked_nll dft");
  if (type == "dft") throw NotModelled("the dft loss is not modelled yet", reader.settings.named("loss_type").where);
  job.loss.kind = habits.loss;
  if (type && habits.loss != Loss::Kind::tiles) {
    job.loss.kind = type == "nll" ? Loss::Kind::whole_logits : Loss::Kind::token_chunks;
  }
  job.metrics = habits.metrics;
  const bool weighs_balance = reader.settings.number("router_aux_loss_coef") != 0.0;
  if (habits.balances_experts && job.architecture.experts.count > 0) {
    job.loss.balancing = weighs_balance ? habits.trainer.balancing : Loss::Balancing::off;
  }
}

void read_rows(Reader& reader, const SftHabits& habits) {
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
  read_row_length(reader, length, settings.is_null(length.name) ? cap : cap.value_or(habits.length));
}

// ModelConfig hands PEFT a list of one as a string, which PEFT matches against the whole path as a regular expression.
void check_lone_target(Reader& reader, const SftHabits& habits) {
  const Named& setting = reader.out.names.lora_targets;
  const auto& lora = reader.job.lora;
  if (!habits.lone_name_is_a_pattern || !lora || setting.where.empty() || lora->targets.size() != 1) return;
  const std::string& name = lora->targets.front();
  if (name == "lm_head" || name.find('.') != std::string::npos) return;
  reader.out.refused.push_back(
      {setting,
       text("This release of TRL takes a single target as a regular expression, and '{}' matches no module.", name),
       text("Write it twice: {0} {0}.", name)});
}

// The script has this flag, and never passes it on.
void read_reentrant_flag(Reader& reader) {
  const Named setting = reader.settings.named("gradient_checkpointing_use_reentrant");
  const auto wanted = reader.settings.flag(setting.name);
  const Checkpointing kind = reader.job.checkpointing;
  if (!wanted || kind == Checkpointing::off || *wanted == (kind == Checkpointing::reentrant)) return;
  reader.out.ignored.push_back({setting, "trl sft does not act on gradient_checkpointing_use_reentrant.",
                                "Set use_reentrant in gradient_checkpointing_kwargs."});
}

void read(Reader& reader, std::string_view /*script*/) {
  Job& job = reader.job;
  reader.drop_unknown(setting_spans);
  reader.read_model("model_name_or_path");
  SftHabits habits{.trainer = trainer_habits(reader.out.stack, job.architecture.type)};
  apply_rules<H>(rules, reader.out.stack, job.architecture.type, habits);

  read_model_flags(reader, habits.trainer);
  read_training_arguments(reader, habits.trainer, false);
  read_cuda_setup(reader, habits.trainer);
  read_preparation(reader, habits);
  read_loss(reader, habits);
  read_rows(reader, habits);
  read_reentrant_flag(reader);
  check_lone_target(reader, habits);
  if (habits.turns_cache_off) {
    job.uses_cache = false;
    if (job.evaluation) job.evaluation->uses_cache = false;
  }
}

bool recognises(const Command& command, std::string_view script, const Settings& settings) {
  const auto& words = command.program;
  if (words.empty()) return settings.has("model_name_or_path");
  const bool is_cli = words.size() > 1 && words[words.size() - 2].ends_with("trl") && words.back() == "sft";
  return is_cli || script == "sft.py" || script == "trl.scripts.sft";
}

}  // namespace

const Framework trl_sft{.name = "trl", .recognises = recognises, .read = read};

}  // namespace willfit
