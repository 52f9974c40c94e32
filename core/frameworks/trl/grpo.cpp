// TRL's GRPOTrainer.
#include "frameworks/trl/grpo.h"

#include <array>

#include "base/error.h"
#include "frameworks/version_rule.h"

namespace willfit {
namespace {

using Division = PolicyHead::Division;
using Entropy = TokenMetrics::Entropy;

// From trainer/grpo_trainer.py, grpo_config.py, models/utils.py and scripts/grpo.py. Up to 1.0 every minor release was
// compared. After that 1.5, 1.9, 1.10, 1.12, 1.14, 1.15 and 1.20 were, so a change may have come before its row.
// clang-format off
constexpr auto grpo_rules = std::to_array<VersionRule<GrpoHabits>>({
    {"trl", {0, 15}, [](GrpoHabits& h) { h.batching = GrpoHabits::Batching::completions; h.grpo.log_probs = LogProbs::by_row; }},
    {"trl", {0, 16}, [](GrpoHabits& h) { h.grpo.division = Division::into_copy; h.reference_even_without_beta = false; }},
    {"trl", {0, 17}, [](GrpoHabits& h) { h.batching = GrpoHabits::Batching::whole_step; h.scores_in_chunks = true; }},
    {"trl", {0, 18}, [](GrpoHabits& h) { h.has_generation_batch = true; h.grpo.rollout.top_k = false; }},
    {"trl", {0, 19}, [](GrpoHabits& h) { h.beta = 0; h.copies_reference_under_zero3 = false; }},
    {"trl", {0, 20}, [](GrpoHabits& h) { h.grpo.entropy = Entropy::by_row; }},
    {"trl", {0, 22}, [](GrpoHabits& h) { h.upcasts = h.resets_checkpointing = true; }},
    {"trl", {0, 23}, [](GrpoHabits& h) { h.grpo.entropy = Entropy::by_128_tokens; h.corrects_for_engine = true; }},
    {"trl", {0, 25}, [](GrpoHabits& h) { h.liger_fuses_loss = true; h.sleep = Grpo::Sleep::drops_weights; }},
    {"trl", {0, 26}, [](GrpoHabits& h) { h.prompt.reset(); h.upcasts = h.script_is_bare = false; }},
    {"trl", {0, 26}, [](GrpoHabits& h) { h.engine_is_quantized_too = true; }},
    {"trl", {1, 0},  [](GrpoHabits& h) { h.engine = Grpo::Generator::colocated; h.grpo.division = Division::in_view; }},
    {"trl", {1, 7},  [](GrpoHabits& h) { h.grpo.keeps_outputs = true; }},
    {"trl", {1, 10}, [](GrpoHabits& h) { h.grpo.division = Division::into_copy; h.completion = 512; }},
    {"trl", {1, 14}, [](GrpoHabits& h) { h.liger_head = Grpo::Head::tiles; h.grpo.log_probs = LogProbs::kernel; }},
    {"trl", {1, 15}, [](GrpoHabits& h) { h.grpo.head = Grpo::Head::tiles; }},
    {"trl", {1, 20}, [](GrpoHabits& h) { h.resets_checkpointing = false; }},
});
// clang-format on

constexpr std::array grpo_setting_spans{
    SettingSpan{"max_prompt_length", "trl", {}, {0, 28}},
    SettingSpan{"num_iterations", "trl", {0, 16}, today},
    SettingSpan{"steps_per_generation", "trl", {0, 18}, today},
    SettingSpan{"generation_batch_size", "trl", {0, 18}, today},
    SettingSpan{"vllm_mode", "trl", {0, 18}, today},
    SettingSpan{"vllm_enable_sleep_mode", "trl", {0, 23}, today},
    SettingSpan{"use_liger_loss", "trl", {0, 17}, {0, 28}, "use_liger_kernel"},
};

void require_whole_groups(Reader& reader, const Grpo& grpo, int64_t rows, const Named& setting) {
  const int64_t all = checked_product(rows, reader.job.parallelism.ranks);
  if (all % grpo.group == 0) return;
  const Named group = reader.settings.named("num_generations");
  reader.report({.code = "broken-groups",
                 .severity = Severity::error,
                 .settings = {group, setting},
                 .message = text("The trainer makes {} completions at a time on all GPUs, and stops because "
                                 "num_generations, {}, does not divide that.",
                                 all, grpo.group),
                 .fix = text("Make {} a multiple of {}, or choose a num_generations that divides {}.", setting.name,
                             grpo.group, all)});
}

void read_batches(Reader& reader, const GrpoHabits& habits, Grpo& grpo) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  grpo.group = settings.count("num_generations", 2, most_rows).value_or(grpo.group);
  if (habits.batching == GrpoHabits::Batching::prompts) job.batch_size = checked_product(job.batch_size, grpo.group);
  Named decisive = reader.out.names.batch_size;
  if (habits.batching == GrpoHabits::Batching::whole_step) grpo.steps_per_generation = job.accumulation;
  if (habits.has_generation_batch) {
    const auto steps = settings.count("steps_per_generation", 1, most_rows);
    const auto size = settings.count("generation_batch_size", 1, most_rows);
    const int64_t in_one_step = checked_product(job.batch_size, job.parallelism.ranks);
    if (size) decisive = settings.named("generation_batch_size");
    if (size && (steps || *size % in_one_step != 0)) {
      reader.refuse(decisive,
                    steps
                        ? "TRL takes generation_batch_size or steps_per_generation, and not both."
                        : text("generation_batch_size must be a multiple of the {} rows of a micro batch on all GPUs.",
                               in_one_step),
                    "Remove it.");
    }
    grpo.steps_per_generation = size ? ceil_div(*size, in_one_step) : steps.value_or(job.accumulation);
  }
  grpo.rollout.rows = checked_product(job.batch_size, grpo.steps_per_generation);
  if (habits.batching == GrpoHabits::Batching::completions) grpo.rollouts_kept = job.accumulation;
  if (habits.scores_in_chunks) grpo.scored_rows = job.batch_size;
  require_whole_groups(reader, grpo, grpo.rollout.rows, decisive);
  if (habits.batching != GrpoHabits::Batching::prompts && job.batch_size > grpo.group) {
    const std::string& name = reader.out.names.batch_size.name;
    reader.out.ideas.push_back({text("{}: {}", name, grpo.group), {{name, grpo.group}}});
  }
  if (job.evaluation && habits.batching == GrpoHabits::Batching::prompts) job.evaluation->batch_size *= grpo.group;
  if (job.evaluation) require_whole_groups(reader, grpo, job.evaluation->batch_size, reader.out.names.eval_batch_size);
}

void read_passes(Reader& reader, const GrpoHabits& habits, Grpo& grpo) {
  Settings& settings = reader.settings;
  const Job& job = reader.job;
  const int64_t iterations = settings.count("num_iterations", 1, most_rows).value_or(1);
  grpo.scores_old_policy = job.accumulation % (grpo.steps_per_generation * iterations) != 0 ||
                           (iterations > 1 && !habits.has_generation_batch);
  grpo.gathers = settings.flag("ds3_gather_for_generation").value_or(true);
  if (settings.number("beta").value_or(habits.beta) == 0 && !habits.reference_even_without_beta) return;
  const auto* zero = job.parallelism.as<Zero>();
  const bool needs_copy = !job.lora || (zero && zero->stage == 3 && habits.copies_reference_under_zero3);
  grpo.reference = needs_copy ? Grpo::Reference::second_model : Grpo::Reference::adapters_off;
}

void read_lengths(Reader& reader, const GrpoHabits& habits, Grpo& grpo) {
  Settings& settings = reader.settings;
  const Named completion = reader.out.names.completion_length = settings.named("max_completion_length");
  if (settings.is_null(completion.name)) reader.need(completion.name, "TOKENS");
  grpo.rollout.new_tokens = settings.count(completion.name, 1, most_tokens).value_or(habits.completion);
  const Named prompt = settings.named("max_prompt_length");
  auto cap = settings.count(prompt.name, 1, most_tokens);
  if (!cap && !settings.is_null(prompt.name)) cap = habits.prompt;
  read_images(reader);
  read_prompt_length(reader, prompt, cap);
  reader.assume(text("Completions reach {} tokens.", with_commas(grpo.rollout.new_tokens)));
  limit_tokens(grpo.rollout.rows, reader.job.rows.tokens + grpo.rollout.new_tokens, completion);
  if (grpo.rollout.new_tokens > 1) {
    const int64_t half = grpo.rollout.new_tokens / 2;
    reader.out.ideas.push_back({text("{}: {}", completion.name, half), {{completion.name, half}}});
  }
}

}  // namespace

GrpoHabits grpo_habits(const Stack& stack) {
  GrpoHabits habits;
  apply_rules<GrpoHabits>(grpo_rules, stack, "", habits);
  return habits;
}

Grpo& read_grpo_trainer(Reader& reader, const GrpoHabits& habits) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  reader.refuse_methods("use_transformers_paged use_transformers_continuous_batching");
  Grpo grpo = habits.grpo;
  read_sampling(reader, grpo.rollout, habits.grpo.rollout);
  const auto cache = settings.choice("cache_implementation", "dynamic static hybrid");
  grpo.rollout.cache_is_fixed =
      cache ? cache != "dynamic" : trainer_habits(reader.out.stack, job.architecture.type).generates_with_fixed_cache;
  read_batches(reader, habits, grpo);
  read_passes(reader, habits, grpo);
  read_lengths(reader, habits, grpo);
  const bool fuses =
      settings.flag("use_liger_loss").value_or(habits.liger_fuses_loss && settings.is_on("use_liger_kernel"));
  if (fuses && grpo.head == Grpo::Head::whole_logits) grpo.head = habits.liger_head;
  if (settings.flag("disable_dropout").value_or(false)) disable_dropout(job);
  job.uses_cache = job.fetches_whole_step = false;
  if (job.evaluation) job.evaluation->uses_cache = false;
  return job.grpo.emplace(grpo);
}

void read_trl_grpo(Reader& reader, TrlHabits habits, bool is_own_script) {
  Job& job = reader.job;
  if (reader.version("trl") < Version{0, 14})
    throw BadInput(text("TRL {} has no GRPO, which came in 0.14", reader.version("trl").str()), "--with");
  const GrpoHabits own = grpo_habits(reader.out.stack);
  const TrainerHabits plain = trainer_habits(reader.out.stack, job.architecture.type);
  reader.drop_unknown(grpo_setting_spans);
  if (is_own_script && own.script_is_bare) follow_bare_script(reader, habits, "GRPO", "0.26");
  read_model_flags(reader, habits.trainer);
  if (is_own_script && own.script_is_bare) {
    reader.out.names.dtype.where = "the command";  // so that no finding advises a setting that would do nothing
    reader.assume(text("This release's script loads {} weights, whatever is set. TRL 0.26 takes a dtype.",
                       name_of(job.loading.dtype)));
  }
  read_training_arguments(reader, habits.trainer, false);
  read_cuda_setup(reader, habits.trainer);
  if (!own.upcasts) {
    habits.upcast = Upcast::none;
    habits.returns_embeddings_to_bfloat16 = false;
  }
  read_preparation(reader, habits);
  Grpo& grpo = read_grpo_trainer(reader, own);
  read_grpo_engine(reader, own, grpo);
  if (job.checkpointing == Checkpointing::off) return;
  if (job.lora) job.inputs_require_grad = true;
  if (own.resets_checkpointing && grpo.generator == Grpo::Generator::transformers) {
    job.checkpointing = plain.reentrant ? Checkpointing::reentrant : Checkpointing::non_reentrant;
  }
}

}  // namespace willfit
