// rlhf_trainers/grpo_trainer.py and rollout_mixin.py, and their twins in megatron/trainers.
#include <algorithm>

#include "base/error.h"
#include "frameworks/swift/swift.h"
#include "frameworks/trl/grpo.h"
#include "frameworks/vllm/habits.h"

namespace willfit {
namespace {

constexpr int64_t usual_completion = 512;
constexpr int64_t usual_group = 8;
constexpr double usual_beta = 0.04;

// A conversation is trained on whole, and the engine stops it at its own length.
void fit_conversation(Reader& reader, Grpo& grpo, bool is_colocated) {
  Settings& settings = reader.settings;
  Rows& rows = reader.job.rows;
  int64_t& completion = grpo.rollout.new_tokens;
  const bool converses = settings.word("multi_turn_scheduler").has_value();
  const auto turns = settings.count("max_turns", 1, 1024);
  if (converses && settings.spelling("completion_length_limit_scope") != "total") {
    if (turns) {
      completion = std::min(completion * *turns, most_tokens);
      reader.assume(
          text("Each of {} turns reaches that length. What the scheduler adds counts as the prompt.", *turns));
    } else {
      reader.out.unmodelled.push_back(
          text("turns after the first, which nothing counts ({})", settings.named("multi_turn_scheduler").where));
    }
  }
  const auto most = settings.count("vllm_max_model_len", 2, most_tokens);
  if (!is_colocated || !most || rows.tokens + completion <= *most) return;
  completion = std::min(completion, *most - 1);
  rows.tokens = *most - completion;
  rows.image_tokens = std::min(rows.image_tokens, rows.tokens);
  reader.assume(text("vllm_max_model_len stops a prompt and its completion at {} tokens.", with_commas(*most)));
}

void read_swift_engine(Reader& reader, const SwiftJob& swift, Grpo& grpo) {
  Settings& settings = reader.settings;
  const Job& job = reader.job;
  const auto& quantization = job.loading.quantization;
  const bool has_adapters = settings.flag("vllm_enable_lora").value_or(false) && swift.has_adapters;
  Vllm engine = vllm_defaults(reader.out.stack, reader.out.gpu, job.architecture,
                              {.max_model_len = settings.count("vllm_max_model_len", 2, most_tokens),
                               .lora_rank = has_adapters ? settings.count("lora_rank", 1, 1 << 16).value_or(8) : 0,
                               .bitsandbytes_4bit = quantization && quantization->bits == 4,
                               .eager = settings.flag("vllm_enforce_eager").value_or(false),
                               .caches_prefixes = settings.flag("vllm_enable_prefix_caching")});
  reader.out.names.utilization = settings.named("vllm_gpu_memory_utilization");
  engine.utilization = read_share(reader, reader.out.names.utilization, 0.9);
  const Named degree = settings.named("vllm_tensor_parallel_size");
  engine.tensor_parallel = settings.count(degree.name, 1, 1 << 10).value_or(1);
  if (job.parallelism.ranks % engine.tensor_parallel != 0) {
    reader.refuse(degree, text("{} must divide the {} processes.", degree.name, job.parallelism.ranks), "Set it to 1.");
    engine.tensor_parallel = 1;
  }
  engine.max_sequences = settings.count("vllm_max_num_seqs", 1, most_rows)
                             .value_or(checked_product(grpo.rollout.rows, engine.tensor_parallel));
  constexpr std::array levels{Grpo::Sleep::never, Grpo::Sleep::offloads_weights, Grpo::Sleep::drops_weights};
  grpo.sleep = levels.at(settings.count("sleep_level", 0, 2).value_or(0));
  engine.sleep_mode = grpo.sleep != Grpo::Sleep::never;
  if (!engine.sleep_mode) reader.out.ideas.push_back({"sleep_level: 1", {{"sleep_level", 1}}});
  grpo.offloads_model = settings.flag("offload_model").value_or(false);
  grpo.offloads_optimizer = settings.flag("offload_optimizer").value_or(false);
  grpo.engine = std::make_shared<Vllm>(engine);
}

void read_swift_generator(Reader& reader, const SwiftJob& swift, Grpo& grpo, bool uses_vllm) {
  Settings& settings = reader.settings;
  const Named setting = settings.named("vllm_mode use_vllm");
  const auto mode = settings.choice("vllm_mode", "server colocate");
  const bool is_on = settings.flag("use_vllm").value_or(uses_vllm);
  if (is_on && !swift.habits.has_vllm_modes) {
    throw NotModelled("vLLM under ms-swift before 3.5 is not modelled", setting.where);
  }
  if (swift.habits.needs_vllm_mode && is_on != mode.has_value()) {
    reader.refuse(setting, "ms-swift needs use_vllm and vllm_mode together.", "Set both, or neither.");
  }
  const bool is_colocated = is_on && mode != "server";
  fit_conversation(reader, grpo, is_colocated);
  grpo.sync_groups = settings.count("move_model_batches", 1, most_rows).value_or(1);
  if (is_colocated) {
    grpo.generator = Grpo::Generator::colocated;
    read_swift_engine(reader, swift, grpo);
  } else if (is_on) {
    grpo.generator = Grpo::Generator::server;
    reader.assume("vLLM runs on cards of its own, which are not judged here.");
  }
  for (const std::string& key : split("async_generate offload_bridge offload_model offload_optimizer sleep_level "
                                      "vllm_enable_lora vllm_enforce_eager "
                                      "vllm_gpu_memory_utilization vllm_tensor_parallel_size",
                                      " ")) {
    settings.skip(key);
  }
}

// Distillation in which the student writes nothing. The last token of a row stands for its completion.
void read_data_alone(Reader& reader, const SwiftJob& swift, const Distillation& distillation) {
  Job& job = reader.job;
  read_swift_rows(reader, swift, false);
  job.rows.flattened = job.rows.packed = job.fetches_whole_step = false;
  job.rows.tokens = std::max<int64_t>(job.rows.tokens - 1, 1);
  Grpo grpo{.rollout = {.rows = job.batch_size},
            .group = 1,
            .generator = Grpo::Generator::server,
            .distillation = distillation};
  grpo.logits_cover_prompt = true;
  read_swift_judges(reader, swift, grpo);
  reader.settings.skip("max_completion_length");
  job.grpo = grpo;
}

}  // namespace

bool swift_needs_entropy(Settings& settings) {
  return settings.is_on("log_entropy") || settings.number("top_entropy_quantile").value_or(1) < 1;
}

void read_swift_grpo(Reader& reader, const SwiftJob& swift) {
  Settings& settings = reader.settings;
  const Job& job = reader.job;
  const auto distillation =
      swift.task == SwiftTask::distillation ? std::optional(read_swift_distillation(reader)) : std::nullopt;
  if (distillation && !distillation->generates) {
    read_data_alone(reader, swift, *distillation);
    return;
  }
  // A teacher's scores need no group to compare with.
  const bool is_taught = settings.peek("teacher_model") || settings.peek("teacher_model_server");
  const bool has_groups = !distillation && (!is_taught || settings.spelling("num_generations") != "1");
  if (!has_groups) settings.remove("num_generations");
  settings.translate("max_prompt_length", "max_length");
  if (const Named older = settings.named("response_length max_new_tokens"); settings.has(older.name)) {
    settings.remove("max_completion_length");  // the older names win
    settings.translate("max_completion_length", older.name);
  }
  // Both may be given, if they agree.
  if (const auto size = settings.count("generation_batch_size", 1, most_rows);
      size && *size == settings.count("steps_per_generation", 1, most_rows).value_or(0) * job.batch_size *
                           job.parallelism.ranks) {
    settings.remove("steps_per_generation");
  }
  if (settings.number("top_k").value_or(0) < 0) settings.remove("top_k");
  const GrpoHabits habits{.grpo = {.rollout = {.samples = true}, .group = has_groups ? usual_group : 1},
                          .batching = GrpoHabits::Batching::whole_step,
                          .beta = usual_beta,
                          .completion = usual_completion,
                          .prompt = {},
                          .has_generation_batch = true,
                          .scores_in_chunks = true,
                          .reference_even_without_beta = false,
                          .copies_reference_under_zero3 = false,
                          .liger_fuses_loss = true};
  Grpo& grpo = read_grpo_trainer(reader, habits);
  grpo.scores_old_policy = !distillation;
  if (distillation) {
    grpo.distillation = distillation;
    grpo.reference = Grpo::Reference::none;
    grpo.head = Grpo::Head::whole_logits;
  }
  if (swift_needs_entropy(settings)) grpo.entropy = TokenMetrics::Entropy::by_128_tokens;
  // In one joined row, only the first prompt can be left out.
  const bool joins_rows = settings.flag("padding_free").value_or(false) && job.batch_size > 1;
  const bool in_place = swift.habits.divides_in_place && job.sequence.ranks() == 1;
  grpo.division = in_place ? PolicyHead::Division::in_view : PolicyHead::Division::into_copy;
  grpo.logits_cover_prompt = joins_rows || job.sequence.ranks() > 1;
  read_swift_generator(reader, swift, grpo, false);
  Grpo complete = grpo;  // reading a judge replaces the job for a while
  read_swift_judges(reader, swift, complete);
  reader.job.grpo = complete;
}

void read_swift_megatron_grpo(Reader& reader, const SwiftJob& swift, int64_t data_ranks) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const bool is_taught = settings.peek("teacher_model") || settings.peek("teacher_model_server");
  const bool distills = swift.task == SwiftTask::distillation;
  Grpo grpo{.rollout = {.samples = true},
            .group = settings.count("num_generations", is_taught || distills ? 1 : 2, most_rows).value_or(usual_group)};
  const bool has_engine = !distills || settings.flag("use_vllm").value_or(settings.has("vllm_mode"));
  if (distills) {
    Distillation distillation = read_swift_distillation(reader);
    distillation.generates &= has_engine;  // without one it takes every row from the data
    grpo.distillation = distillation;
    grpo.group = 1;
  }
  grpo.rollout.top_k = settings.number("top_k").value_or(-1) > 0;
  grpo.rollout.top_p = settings.number("top_p").value_or(1) < 1;
  const int64_t in_step = checked_product(job.batch_size * data_ranks, job.accumulation);
  const int64_t steps = settings.count("steps_per_generation", 1, most_rows).value_or(1);
  const int64_t at_once =
      settings.count("generation_batch_size", 1, most_rows).value_or(checked_product(in_step, steps));
  grpo.rollout.rows = ceil_div(at_once, job.parallelism.ranks);
  grpo.steps_per_generation = job.accumulation * ceil_div(at_once, in_step);
  if (!distills && settings.number("beta").value_or(usual_beta) != 0) {
    grpo.reference = swift.has_adapters ? Grpo::Reference::adapters_off : Grpo::Reference::second_model;
  }
  const Named completion = reader.out.names.completion_length = settings.named("max_completion_length");
  grpo.rollout.new_tokens = settings.count(completion.name, 1, most_tokens).value_or(usual_completion);
  job.rows.flattened = job.rows.packed = settings.flag("padding_free").value_or(true);
  read_images(reader);
  read_prompt_length(reader, settings.named("max_length"), settings.count("max_length", 1, most_tokens));
  if (grpo.distillation && !grpo.distillation->generates) {  // the last token of a row stands for its completion
    grpo.rollout.new_tokens = 1;
    job.rows.tokens = std::max<int64_t>(job.rows.tokens - 1, 1);
  } else {
    reader.assume(text("Completions reach {} tokens.", with_commas(grpo.rollout.new_tokens)));
  }
  read_swift_generator(reader, swift, grpo, has_engine);
  limit_tokens(job.batch_size, job.rows.tokens + grpo.rollout.new_tokens, completion);
  settings.skip("num_iterations");
  read_swift_judges(reader, swift, grpo);
  job.grpo = grpo;
}

}  // namespace willfit
