// TRL's examples/scripts/ppo, around the PPOTrainer of 0.12 to 1.12.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/frameworks.h"
#include "frameworks/nemo/nemo.h"
#include "frameworks/roles.h"
#include "frameworks/trl/trl.h"

namespace willfit {
namespace {

constexpr Version ppo_rewritten{0, 12};
constexpr Version ppo_script_takes_flags{0, 26};
constexpr Version ppo_removed{1, 13};

constexpr std::string_view harmless_in_ppo =
    "cliprange* exp_name gamma kl_* lam missing_eos_penalty model_adapter_name model_name_or_path num_mini_batches "
    "num_ppo_epochs num_sample_generations ref_adapter_name stop_token* temperature total_episodes vf_coef "
    "whiten_rewards";

void check_ppo_release(Reader& reader) {
  Stack::Package& package = *std::ranges::find(reader.out.stack.packages, "trl", &Stack::Package::name);
  if (package.assumed() && package.version >= ppo_removed) {
    package.version = {1, 12};
    reader.assume("TRL 1.12 is the last release with PPO.");
  }
  if (package.version < ppo_rewritten) throw NotModelled("TRL's PPO before 0.12 is not modelled", "--with");
  if (package.version < ppo_removed) return;
  throw BadInput(
      text("TRL {} has no PPO, which ended with 1.12. Name your release: --with trl==VERSION", package.version.str()),
      "--with");
}

}  // namespace

bool is_trl_ppo(const Command& command, const Settings& settings) {
  const bool has_its_flags =
      !settings.named("sft_model_path reward_model_path total_episodes num_ppo_epochs").where.empty();
  return has_its_flags && std::ranges::count(split(lower(script_of(command)), "_-."), "ppo") > 0;
}

void read_trl_ppo(Reader& reader) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  check_ppo_release(reader);
  add_defaults(settings, "", "sft_model_path=EleutherAI/pythia-160m reward_model_path=EleutherAI/pythia-160m");
  reader.read_model("sft_model_path");
  TrlHabits habits = trl_habits(reader.out.stack, job.architecture.type);
  if (reader.version("trl") < ppo_script_takes_flags) follow_bare_script(reader, habits, "PPO", "0.26");
  read_model_flags(reader, habits.trainer);
  if (const Named liger = settings.named("use_liger_kernel"); settings.is_on(liger.name)) {
    reader.ignore(liger, "PPOTrainer skips the start of Trainer, which is what applies Liger.", "Remove it.");
    settings.rewrite(liger.name, false);
  }
  read_training_arguments(reader, habits.trainer, false);
  read_cuda_setup(reader, habits.trainer);
  if (job.parallelism.as<Fsdp>() || job.parallelism.as<DeviceMap>()) {
    throw NotModelled("TRL's PPO is modelled only under DDP and DeepSpeed", reader.out.names.sharding.where);
  }
  if (const Named setting = reader.out.names.checkpointing; settings.is_on(setting.name)) {
    reader.ignore(setting, "PPOTrainer has a loop of its own, which never turns checkpointing on.",
                  "Use a smaller micro batch.");
  }
  job.checkpointing = reader.out.checkpointing_if_on = Checkpointing::off;
  job.uses_cache = job.architecture.uses_cache;
  job.evaluation.reset();
  disable_dropout(job);
  read_prompt_length(reader, {}, std::nullopt);

  Turns turns{.method = "PPO", .is_one_trainer = true};
  reader.out.names.completion_length = settings.named("response_length");
  turns.new_tokens = settings.count("response_length", 1, most_tokens).value_or(53);
  turns.rows = checked_product(checked_product(job.batch_size, job.accumulation), job.parallelism.ranks);
  const Named at_once = names_of(reader, Role::Kind::actor).scoring =
      settings.named("local_rollout_forward_batch_size");
  const int64_t rows =
      std::min(settings.count(at_once.name, 1, most_rows).value_or(64), job.batch_size * job.accumulation);
  limit_tokens(job.batch_size * job.accumulation, job.rows.tokens + turns.new_tokens, reader.out.names.batch_size);
  const Role actor{.scoring = MicroBatch{.rows = rows},
                   .training = MicroBatch{.rows = job.batch_size},
                   .rows_in_update = turns.rows};
  const auto scorer = read_other_model(reader, [&] {
    job.architecture = with_value_head(read_other_architecture(reader, "reward_model_path", "sft_model_path"));
    const AttentionKind attention = job.code.attention;
    job.code = trainer_habits(reader.out.stack, job.architecture.type).code;
    job.code.attention = attention;
    job.lora.reset();
  });
  turns.roles = {actor,
                 {.kind = Role::Kind::critic, .model = scorer, .training = actor.training},
                 {.kind = Role::Kind::reward, .model = scorer}};
  if (!job.lora) turns.roles.push_back({.kind = Role::Kind::reference, .model = std::make_shared<Job>(job)});
  job.turns = turns;
  reader.assume("The script loads its four models as TRL's own does, with the critic from reward_model_path.");
  skip_below(settings, "", harmless_in_ppo);
}

}  // namespace willfit
