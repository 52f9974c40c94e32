// unsloth's models/rl.py and rl_replacements.py, and unsloth_zoo's vllm_utils.py.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "frameworks/unsloth/unsloth.h"
#include "frameworks/vllm/habits.h"

namespace willfit {
namespace {

using Standby = UnslothHabits::Standby;

double gib(int64_t bytes) { return static_cast<double>(bytes) / GiB; }

int64_t free_at_load(const Reader& reader) {
  return std::max<int64_t>(reader.out.gpu.capacity - reader.out.gpu.in_use - reader.job.cuda.context_bytes, 0);
}

void rewrite_batch(Reader& reader, const UnslothHabits& habits) {
  Job& job = reader.job;
  const int64_t group = reader.settings.count("num_generations", 2, most_rows).value_or(8);
  const int64_t counted = habits.batch_rule_counts_whole_step
                              ? checked_product(job.batch_size, job.accumulation) * job.parallelism.ranks
                              : job.batch_size;
  const bool is_left_alone = habits.batch_rule_counts_whole_step &&
                             !reader.settings.named("steps_per_generation generation_batch_size").where.empty();
  if (counted % group == 0 || is_left_alone) return;
  const Named& setting = reader.out.names.batch_size;
  report_rewrite(reader, setting,
                 text("Unsloth changes {} from {} to num_generations, {}. With accumulation, {} completions are "
                      "generated and scored at a time.",
                      setting.name, job.batch_size, group, group * job.accumulation),
                 "For fewer, lower gradient_accumulation_steps or num_generations.");
  job.batch_size = group;
}

double standby_target(const Reader& reader, const UnslothHabits& habits) {
  if (habits.standby == Standby::as_given) return 0;
  if (habits.standby == Standby::at_least_90) return 0.9;
  if (habits.standby == Standby::at_least_80) return 0.8;
  constexpr std::array least_gib{40, 25, 20, 14, 10, 0};
  constexpr std::array first{0.925, 0.9, 0.875, 0.85, 0.8, 0.75};
  constexpr std::array later{0.925, 0.9, 0.825, 0.8, 0.775, 0.75};
  constexpr std::array later_for_old_engine{0.875, 0.85, 0.825, 0.8, 0.75, 0.7};
  const auto tier = std::ranges::count_if(least_gib, [&](int least) { return gib(reader.out.gpu.capacity) < least; });
  const bool is_new = reader.version("vllm") >= Version{0, 11};
  const auto& latest = is_new ? later : later_for_old_engine;
  const double target = (habits.standby == Standby::by_card ? first : latest)[tier];
  return habits.standby_spares_new_engine && is_new ? 0.95 * target : target;
}

double read_utilization(Reader& reader, const UnslothHabits& habits, bool is_standby) {
  const Named setting = reader.out.names.utilization = reader.settings.named("gpu_memory_utilization");
  const double given = read_share(reader, setting, 0.5);
  const bool is_kept =
      habits.standby_can_be_overridden && reader.variable("UNSLOTH_VLLM_STANDBY_UTIL_OVERRIDE").value_or("0") != "0";
  const double target = standby_target(reader, habits);
  if (!is_standby || is_kept || given == target || (given > target && !habits.standby_lowers_too)) return given;
  report_rewrite(reader, setting,
                 text("Under standby, Unsloth changes {} from {} to {:.3g}.", setting.name, given, target),
                 habits.standby_can_be_overridden
                     ? "To keep yours, set UNSLOTH_VLLM_STANDBY_UTIL_OVERRIDE=1 before the import."
                     : "To keep yours, use unsloth_zoo 2025.11.4 or later with UNSLOTH_VLLM_STANDBY_UTIL_OVERRIDE=1.");
  return target;
}

// approximate_vllm_memory_usage: Unsloth's own guess at the weights, from which it chooses the engine's limits.
double guessed_weight_bytes(const Job& job) {
  const Architecture& model = job.architecture;
  const auto hidden = static_cast<double>(model.hidden);
  const auto keys = static_cast<double>(model.key_heads * model.head_width);
  const double in_layer = hidden * ((2 * hidden) + (2 * keys) + (3 * static_cast<double>(model.intermediate)));
  const double linears = 2 * in_layer * static_cast<double>(model.layers);
  return (linears / (job.loading.quantization ? 3.2 : 1)) +
         (2 * hidden * static_cast<double>(model.vocabulary) * (model.tied_head ? 1 : 2));
}

void choose_limits(Vllm& engine, const UnslothHabits& habits, double cache_gib, bool sees_images) {
  constexpr std::array most_gib{2, 4, 8, 12, 16, 24, 40, 48, 80};
  constexpr std::array many{128, 160, 192, 224, 256, 288, 320, 226, 368, 400};
  constexpr std::array few{8, 16, 32, 48, 64, 80, 96, 112, 128, 256};
  constexpr std::array tokens{2048, 2048, 4096, 4096, 6144, 6144, 8192, 8192, 8192, 8192};
  const auto tier = std::ranges::count_if(most_gib, [&](int most) { return cache_gib > most; });
  engine.max_sequences = (habits.engine_takes_few_sequences ? few : many)[tier];
  engine.max_batched_tokens = habits.engine_takes_few_sequences ? tokens[tier] : 2048;
  if (!sees_images) return;
  engine.max_sequences = 1;
  engine.max_batched_tokens = std::max<int64_t>(8192, engine.max_model_len);
}

Vllm read_engine(Reader& reader, const UnslothHabits& habits, int64_t model_length, bool is_standby) {
  Settings& settings = reader.settings;
  const Job& job = reader.job;
  const int64_t rank = settings.count("max_lora_rank", 1, 1 << 16).value_or(64);
  if (job.lora && job.lora->rank > rank) {
    reader.refuse(settings.named("max_lora_rank r"),
                  text("The engine takes adapters up to rank {}, and r is {}.", rank, job.lora->rank),
                  text("Set max_lora_rank to {}.", job.lora->rank));
  }
  Vllm engine = vllm_defaults(reader.out.stack, reader.out.gpu, job.architecture,
                              {.max_model_len = model_length,
                               .lora_rank = rank,
                               .bitsandbytes_4bit = job.loading.quantization.has_value(),
                               .fp8_cache = settings.flag("float8_kv_cache").value_or(false),
                               .videos = false,
                               .chunks_prompts = true});
  const double budget = read_utilization(reader, habits, is_standby) * static_cast<double>(free_at_load(reader));
  engine.dtype = job.loading.dtype;
  engine.utilization = std::max(budget / static_cast<double>(reader.out.gpu.capacity), 0.001);
  engine.sleep_mode = is_standby;
  choose_limits(engine, habits, (budget - guessed_weight_bytes(job)) / GiB, job.architecture.vision.has_value());
  return engine;
}

void read_fast_inference(Reader& reader, const UnslothHabits& habits, int64_t model_length, Grpo& grpo) {
  Settings& settings = reader.settings;
  const bool is_standby = settings.flag("unsloth_vllm_standby").value_or(false) ||
                          reader.variable("UNSLOTH_VLLM_STANDBY").value_or("0") != "0";
  grpo.generator = Grpo::Generator::colocated;
  grpo.engine = std::make_shared<Vllm>(read_engine(reader, habits, model_length, is_standby));
  grpo.engine_shares_weights = true;
  if (habits.scores_old_policy_with_engine) grpo.scores_old_policy = true;
  if (const Named setting = settings.named("vllm_gpu_memory_utilization"); settings.number(setting.name)) {
    reader.ignore(setting, "Unsloth's engine is built as the model loads, so this does nothing.",
                  "Set gpu_memory_utilization there.");
  }
  for (const char* key : {"use_vllm", "vllm_mode"}) settings.skip(key);
  const bool is_asked = settings.flag("vllm_enable_sleep_mode").value_or(false);
  if (!is_standby) return;
  if (!habits.leaves_sleep_to_trl || is_asked || reader.version("trl") < Version{0, 23}) {
    grpo.sleep = Grpo::Sleep::drops_cache;
    return;
  }
  reader.report({.code = "standby-never-sleeps",
                 .severity = Severity::warning,
                 .settings = {settings.named("env.UNSLOTH_VLLM_STANDBY"), settings.named("vllm_enable_sleep_mode")},
                 .message = "With this TRL, this release of Unsloth never puts the engine to sleep. It keeps its whole "
                            "share while the model trains.",
                 .fix = "Use unsloth 2025.11.2 or later, or set vllm_enable_sleep_mode to true."});
}

// autotune_batch_and_chunks counts 16 bytes for each element, against four fifths of what is free.
int64_t rows_scored_at_once(Reader& reader, const Grpo& grpo) {
  const Job& job = reader.job;
  const int64_t all = grpo.rollout.rows;
  if (const auto pieces = reader.settings.count("unsloth_grpo_mini_batch", 1, most_rows)) return ceil_div(all, *pieces);
  const bool is_awake = grpo.engine && grpo.sleep == Grpo::Sleep::never;
  const double held =
      is_awake ? grpo.engine->utilization * static_cast<double>(reader.out.gpu.capacity) : guessed_weight_bytes(job);
  const double limit = 0.8 * (static_cast<double>(free_at_load(reader)) - held);
  const int64_t tokens = job.rows.tokens + grpo.rollout.new_tokens;
  const auto chunks = static_cast<double>(std::max<int64_t>(4, tokens / 4096));
  int64_t rows = all;
  for (; rows > 0; --rows) {
    const double logits = static_cast<double>(rows) / static_cast<double>(all) *
                          static_cast<double>(job.architecture.vocabulary) / chunks;
    if (16 * static_cast<double>(rows * tokens) * (static_cast<double>(job.architecture.hidden) + logits) <= limit)
      break;
  }
  return ceil_div(all, std::max<int64_t>(all / (rows > 0 ? rows : 4), 1));
}

}  // namespace

void read_unsloth_grpo(Reader& reader, const UnslothHabits& habits, int64_t model_length) {
  if (!habits.has_grpo)
    throw BadInput(text("Unsloth {} has no GRPO, which came in 2025.2", reader.version("unsloth").str()), "--with");
  rewrite_batch(reader, habits);
  GrpoHabits trl = grpo_habits(reader.out.stack);
  trl.beta = habits.beta.value_or(trl.beta);
  trl.scores_in_chunks = trl.grpo.logits_cover_prompt = false;
  trl.grpo.head = habits.grpo_head;
  Grpo& grpo = read_grpo_trainer(reader, trl);
  if (reader.settings.flag("fast_inference").value_or(false) && !reader.out.model.empty()) {
    read_fast_inference(reader, habits, model_length, grpo);
  } else {
    read_grpo_engine(reader, trl, grpo);
  }
  if (grpo.head == Grpo::Head::chunked) grpo.scored_rows = rows_scored_at_once(reader, grpo);
}

}  // namespace willfit
