// TRL's DPOTrainer, KTOTrainer, ORPOTrainer, CPOTrainer and RewardTrainer.
#include <algorithm>
#include <array>

#include "frameworks/trl/trl.h"
#include "frameworks/version_rule.h"

namespace willfit {
namespace {

// The defaults are those of 0.8.
struct PreferenceHabits {
  Preference dpo{.keeps_logits = true};
  Preference kto{.kind = Preference::Kind::unpaired, .keeps_logits = true, .copies_logits_to_log = true};
  Preference orpo{.reference = Preference::Reference::none, .adds_chosen_loss = true, .keeps_logits = true};
  Preference reward{.kind = Preference::Kind::reward, .reference = Preference::Reference::none, .passes_apart = true};
  int64_t length = 512;
  bool dpo_leaves_cache_on = false;
  bool upcasts = true;
  bool loads_reference_to_precompute = true;
  Preference::Head liger_head = Preference::Head::fused_pairs;
  bool liger_fuses_loss = false;  // without a setting of its own
};

using Head = Preference::Head;

// From the trainers of each minor release.
// clang-format off
constexpr auto preference_rules = std::to_array<VersionRule<PreferenceHabits>>({
    {"trl", {0, 9},  [](PreferenceHabits& h) { h.dpo.adds_chosen_loss = true; }},
    {"trl", {0, 12}, [](PreferenceHabits& h) { h.dpo = {.copies_logits_to_log = true}; h.dpo_leaves_cache_on = true; }},
    {"trl", {0, 14}, [](PreferenceHabits& h) { h.dpo.shifts_logits = false; h.length = 1024; }},
    {"trl", {0, 15}, [](PreferenceHabits& h) { h.dpo.log_probs = h.kto.log_probs = h.orpo.log_probs = LogProbs::by_row; }},
    {"trl", {0, 18}, [](PreferenceHabits& h) { h.dpo_leaves_cache_on = false; }},
    {"trl", {0, 19}, [](PreferenceHabits& h) { h.dpo.returns_hidden_states = true; }},
    {"trl", {0, 24}, [](PreferenceHabits& h) { h.reward.passes_apart = false; }},
    {"trl", {0, 25}, [](PreferenceHabits& h) { h.liger_fuses_loss = true; }},
    {"trl", {0, 29}, [](PreferenceHabits& h) { h.dpo = {.log_probs = LogProbs::by_row, .copies_shifted = true, .keeps_logits = true}; }},
    {"trl", {0, 29}, [](PreferenceHabits& h) { h.dpo.logs_entropy = true; h.upcasts = false; }},
    {"trl", {1, 2},  [](PreferenceHabits& h) { h.loads_reference_to_precompute = false; }},
    {"trl", {1, 6},  [](PreferenceHabits& h) { h.dpo.copies_shifted = false; }},
    {"trl", {1, 8},  [](PreferenceHabits& h) { h.kto.copies_logits_to_log = false; h.kto.logs_entropy = true; }},
    {"trl", {1, 13}, [](PreferenceHabits& h) { h.liger_head = Head::tiles; }},
    {"trl", {1, 14}, [](PreferenceHabits& h) { h.dpo.log_probs = LogProbs::kernel; h.dpo.logs_entropy = false; }},
    {"trl", {1, 15}, [](PreferenceHabits& h) { h.dpo.head = h.kto.head = Head::tiles; }},
});
// clang-format on

PreferenceHabits habits_of(const Reader& reader) {
  PreferenceHabits habits;
  apply_rules<PreferenceHabits>(preference_rules, reader.out.stack, reader.job.architecture.type, habits);
  return habits;
}

void read_reference(Reader& reader, const PreferenceHabits& habits, Preference& preference) {
  Settings& settings = reader.settings;
  preference.precomputes_reference = settings.flag("precompute_ref_log_probs").value_or(false);
  const bool is_forced = settings.flag("force_use_ref_model").value_or(false);
  const bool is_spared = preference.precomputes_reference && !habits.loads_reference_to_precompute;
  if (!is_forced && (reader.job.lora || is_spared)) preference.reference = Preference::Reference::adapters_off;
  const auto* zero = reader.job.parallelism.as<Zero>();
  if (preference.precomputes_reference && zero && zero->stage == 3 && habits.upcasts) {
    reader.refuse(settings.named("precompute_ref_log_probs"),
                  "This release of TRL cannot precompute the reference under ZeRO-3.", "Turn it off, or use stage 2.");
  }
}

void read_dpo_loss(Reader& reader, const PreferenceHabits& habits, Preference& preference) {
  Settings& settings = reader.settings;
  const auto types = settings.words("loss_type");
  const bool weighs_chosen = settings.number("rpo_alpha") || std::ranges::count(types, "sft") > 0;
  if (weighs_chosen) preference.adds_chosen_loss = true;
  const bool fuses =
      settings.flag("use_liger_loss").value_or(habits.liger_fuses_loss && settings.is_on("use_liger_kernel"));
  if (fuses && preference.head == Head::whole_logits) {
    preference.head = habits.liger_head;
    preference.returns_hidden_states = false;
  }
}

// With the adapters, DPO, KTO and ORPO upcast a quantised model whatever it is sharded by.
void prepare_adapters(const Reader& reader, const PreferenceHabits& habits, Preference& preference) {
  Job& job = reader.job;
  Loading& loading = job.loading;
  if (!job.lora || !loading.quantization) return;
  if (!habits.upcasts) {
    loading.trained_dtype = trl_habits(reader.out.stack, job.architecture.type).adapter_dtype(job);
    return;
  }
  loading.upcasts_again = true;
  if (job.mixed_dtype() != DType::bfloat16 || loading.quantization->bits != 4) return;
  loading.returns_embeddings_to_bfloat16 = true;
  preference.own_autocast = DType::float16;  // it names no dtype, and that is CUDA's default
}

}  // namespace

void disable_dropout(Job& job) {
  if (job.lora) job.lora->dropout = false;
  Architecture& model = job.architecture;
  if (has_word("opt starcoder2", model.type)) return;  // they call the function, and have no modules to turn off
  model.residual_dropout = model.embedding_dropout = false;
  if (model.type == "gpt2") model.attention_dropout = false;  // only it makes a module of that
}

void read_preference_trainer(Reader& reader, PreferenceMethod method, bool adds_adapters) {
  Job& job = reader.job;
  const PreferenceHabits habits = habits_of(reader);
  Preference preference = std::array{habits.dpo, habits.kto, habits.orpo, habits.reward}[static_cast<size_t>(method)];
  if (preference.reference != Preference::Reference::none) read_reference(reader, habits, preference);
  if (method == PreferenceMethod::dpo) {
    read_dpo_loss(reader, habits, preference);
  } else {
    reader.settings.skip("loss_type");
  }
  if (method == PreferenceMethod::reward) {
    job.architecture.scores = 1;
    if (job.lora) job.lora->modules_to_save.emplace_back("score");
  }
  if (adds_adapters) prepare_adapters(reader, habits, preference);
  if (reader.settings.flag("disable_dropout").value_or(true)) disable_dropout(job);
  if (job.checkpointing != Checkpointing::off && (job.lora || habits.upcasts)) job.inputs_require_grad = true;
  if (method != PreferenceMethod::dpo || !habits.dpo_leaves_cache_on) job.uses_cache = false;
  if (job.evaluation) job.evaluation->uses_cache = job.uses_cache;
  job.preference = preference;
}

void read_trl_preference(Reader& reader, const TrlHabits& habits, PreferenceMethod method) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  read_model_flags(reader, habits.trainer);
  read_training_arguments(reader, habits.trainer, false);
  read_cuda_setup(reader, habits.trainer);
  if (habits.straight_to_card && job.parallelism.as<Replicas>()) job.loading.place = Loading::Place::card;
  // The older trainers prepare only a model that they wrap themselves.
  read_preference_trainer(reader, method, !settings.is_on("get_peft_model") || !habits_of(reader).upcasts);
  if (habits.balances_experts && job.architecture.experts.count > 0 && job.architecture.experts.has_balancing_loss &&
      settings.number("router_aux_loss_coef") != 0.0) {
    job.loss.balancing = habits.trainer.balancing;
  }

  job.rows.pad_to_multiple_of = settings.count("pad_to_multiple_of", 1, most_tokens).value_or(1);
  const Named length = settings.named("max_length");
  auto cap = settings.count(length.name, 1, most_tokens);
  if (!cap && !settings.is_null(length.name)) cap = habits_of(reader).length;
  if (const auto completion = settings.count("max_completion_length", 1, most_tokens)) {
    const int64_t both = *completion + settings.count("max_prompt_length", 1, most_tokens).value_or(512);
    cap = std::min(cap.value_or(both), both);
  }
  read_row_length(reader, length, cap);
}

}  // namespace willfit
