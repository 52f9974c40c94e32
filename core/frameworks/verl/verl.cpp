// verl.trainer.main_ppo and the recipes that share its config, and verl.trainer.sft_trainer.
#include "frameworks/verl/verl.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/frameworks.h"
#include "frameworks/nemo/hydra.h"
#include "frameworks/nemo/nemo.h"
#include "frameworks/trainer/trainer.h"
#include "loops/worker.h"
#include "megatron/options.h"
#include "scripts/shell/shell_text.h"
#include "settings/interpolation.h"

namespace willfit {
namespace {

constexpr std::array verl_spans{
    SettingSpan{"critic.model.fsdp_config", "verl", {}, {0, 8}, "critic.fsdp"},
    SettingSpan{"critic.fsdp", "verl", {0, 8}, today, "critic.model.fsdp_config"},
    SettingSpan{"reward_model.micro_batch_size_per_gpu", "verl", {}, {0, 7, 1}},
};

// The settings that size one kind of micro batch.
struct BatchKeys {
  std::string rows;  // on each GPU. Without that ending it is the old setting, for all of them
  std::string budget;
  std::string dynamic;
};

bool is_supervised(const Command& command) { return script_of(command).find("sft_trainer") != std::string::npos; }

class VerlReader {
 public:
  VerlReader(Reader& reader, const Command& command)
      : reader_(reader),
        settings_(reader.settings),
        job_(reader.job),
        command_(command),
        habits_(verl_habits(reader.out.stack)) {}

  void read() {
    const std::string script = script_of(command_);
    if (script.find("fsdp_sft_trainer") != std::string::npos || script.find("main_generation") != std::string::npos ||
        script.find("main_eval") != std::string::npos || script.find("async") != std::string::npos ||
        script.find("off_policy") != std::string::npos || script.starts_with("verl_mlite.")) {
      throw NotModelled(text("{} is not modelled yet", script), "the command");
    }
    for (const Settings::Setting& setting : settings_.all()) {
      if (setting.name.find('@') == std::string::npos) continue;
      throw NotModelled(text("{} swaps in a config that is not verl's own", setting.name), setting.where);
    }
    reader_.drop_unknown(verl_spans);
    if (settings_.spelling("trainer.use_legacy_worker_impl") == "disable" || is_supervised(command_)) {
      habits_.runs_engine_workers = true;
    }
    if (const Named device = settings_.named("trainer.device");
        settings_.word(device.name).value_or("cuda") != "cuda") {
      throw NotModelled("only NVIDIA's cards are modelled", device.where);
    }
    turns_.overshoots_budget = habits_.overshoots_budget;
    turns_.saves = settings_.spelling("trainer.save_freq") != "-1" && settings_.is_on("trainer.save_freq");
    is_supervised(command_) ? read_supervised() : read_reinforced();
    reader_.out.asks_for_checkpointing = job_.checkpointing != Checkpointing::off || job_.checkpoints_inside_layers;
    if (!job_.megatron) reader_.out.checkpointing_if_on = Checkpointing::non_reentrant;
    use_turns(reader_, turns_);
    skip_harmless_in_verl(settings_);
  }

 private:
  std::string read_strategy(const std::string& keys, const std::string& usual) {
    const Named setting = settings_.named(keys);
    std::string name = settings_.word(setting.name).value_or(usual);
    for (const std::string& key : split(keys, " ")) settings_.skip(key);
    if (name == "dp") name = "fsdp";
    if (has_word("fsdp fsdp2 megatron veomni automodel", name)) return name;
    throw NotModelled(text("verl's backend {} is not modelled yet", name), setting.where);
  }

  void read_actor_model(const VerlKeys& keys, const std::string& strategy, Role& actor, double temperature) {
    reader_.read_model(keys.model + "path", keys.model + "override_config");
    reader_.stop_if_missing();
    note_packed_checkpoint(reader_);
    read_cuda_setup(reader_, trainer_habits(reader_.out.stack, job_.architecture.type));
    read_backend(keys, strategy, actor, temperature);
  }

  void read_backend(VerlKeys keys, const std::string& strategy, Role& role, double temperature) {
    if (role.kind == Role::Kind::actor) actor_shapes_ = job_.architecture;
    if (strategy == "megatron" || job_.megatron) {
      read_verl_megatron(reader_, {keys.model, keys.own, keys.own == "data." ? keys.backend : keys.own + "megatron."},
                         actor_shapes_, role);
      return;
    }
    const bool trains = role.kind == Role::Kind::actor || role.kind == Role::Kind::critic;
    if (!strategy.starts_with("fsdp")) {
      habits_.runs_engine_workers = true;
      habits_.sends_parked_shards = false;
      if (keys.own != "data.") keys.backend = keys.own + strategy + ".";
    }
    read_verl_model(reader_, habits_, keys, trains);
    if (strategy == "veomni") {
      read_verl_veomni(reader_, keys, role);
    } else if (strategy == "automodel") {
      read_verl_automodel(reader_, keys, role);
    } else {
      read_verl_fsdp(reader_, habits_, keys, strategy, role);
    }
    if (trains) read_verl_optimizer(reader_, keys);
    read_verl_head(reader_, habits_, keys, strategy, temperature);
  }

  MicroBatch read_size(const Role& role, const BatchKeys& keys, const MicroBatch& usual, Named& setting) {
    const bool is_dynamic = settings_.flag(keys.dynamic).value_or(usual.token_budget > 0);
    const std::string for_all = keys.rows.substr(0, keys.rows.rfind("_per_gpu"));
    const auto budget = settings_.count(keys.budget, 1, most_tokens);
    const auto rows = settings_.count(keys.rows, 1, most_rows);
    const auto rows_of_all = settings_.count(for_all, 1, most_rows);
    setting = settings_.named(is_dynamic ? keys.budget : keys.rows);
    if (is_dynamic) {
      const int64_t tokens = budget.value_or(usual.token_budget > 0 ? usual.token_budget : 16384);
      check_token_budget(reader_, setting, tokens * shares_of_row(job_, role),
                         habits_.runs_engine_workers ? job_.rows.tokens + turns_.new_tokens : padded_tokens_,
                         habits_.runs_engine_workers ? Severity::warning : Severity::error);
      return {.token_budget = tokens};
    }
    if (rows && rows_of_all) {
      reader_.refuse(settings_.named(for_all), text("verl refuses {} beside {}.", for_all, keys.rows), "Remove it.");
    } else if (rows_of_all) {
      setting = {};
      return {.rows = ceil_div(*rows_of_all * shares_of_row(job_, role), job_.parallelism.ranks)};
    } else if (!rows && usual.rows == 0) {
      reader_.refuse(setting, text("verl needs {}, or else {}. One row was counted.", keys.rows, keys.dynamic),
                     "Set one of them.");
    }
    return {.rows = rows.value_or(std::max<int64_t>(usual.rows, 1))};
  }

  // A role's budget follows the actor's, and its rows must be given.
  MicroBatch following(const Role& other) const {
    return {.rows = 0, .token_budget = other.training.value_or(MicroBatch{}).token_budget};
  }

  MicroBatch read_log_prob_size(const Role& role, const std::string& prefix, const Role& actor) {
    return read_size(role,
                     {prefix + "log_prob_micro_batch_size_per_gpu", prefix + "log_prob_max_token_len_per_gpu",
                      prefix + "log_prob_use_dynamic_bsz"},
                     following(actor), names_of(reader_, role.kind).scoring);
  }

  void read_supervised() {
    Role actor;
    turns_.method = "SFT";
    const std::string strategy = read_strategy("engine.strategy", read_group("engine"));
    read_actor_model({"model.", "data.", "engine."}, strategy, actor, 1);
    settings_.skip("optim");
    settings_.skip("model");
    read_row_length(reader_, settings_.named("data.max_length"),
                    settings_.count("data.max_length", 1, most_tokens).value_or(1024));
    actor.rows_in_update = settings_.count("data.train_batch_size", 1, most_rows).value_or(256);
    actor.training =
        read_size(actor, {"data.micro_batch_size_per_gpu", "data.max_token_len_per_gpu", "data.use_dynamic_bsz"},
                  {.rows = 4, .token_budget = 8192}, names_of(reader_, actor.kind).training);
    turns_.roles = {actor};
  }

  // Hydra picks a file of a group by `group=name`.
  std::string read_group(const std::string& group) {
    std::string name = settings_.word(group).value_or("");
    if (!name.empty()) return name;
    return settings_.spelling("config_name").find("megatron") != std::string::npos ? "megatron" : "fsdp";
  }

  void read_rows() {
    const Named prompt = settings_.named("data.max_prompt_length");
    const int64_t cap = settings_.count(prompt.name, 1, most_tokens).value_or(512);
    const Named completion = settings_.named(text("{}response_length data.max_response_length", verl_rollout));
    reader_.out.names.completion_length =
        completion.where.empty() ? settings_.named("data.max_response_length") : completion;
    turns_.new_tokens = settings_.count(completion.name, 1, most_tokens).value_or(512);
    padded_tokens_ = cap + turns_.new_tokens;
    read_images(reader_);
    read_prompt_length(reader_, prompt, cap);
    if (!job_.rows.may_differ && job_.rows.tokens < cap) {
      job_.rows.tokens = cap;
      reader_.assume(text("Without use_remove_padding, every prompt is padded to {} tokens.", with_commas(cap)));
    }
    turns_.group = settings_.count(verl_rollout + "n", 1, 1 << 16).value_or(1);
    prompts_ = settings_.count("data.train_batch_size", 1, most_rows).value_or(1024);
    turns_.rows = prompts_ * turns_.group;
  }

  int64_t read_update(const std::string& key, int64_t usual) {
    const int64_t prompts = settings_.count(key, 1, most_rows).value_or(usual);
    if (prompts > prompts_) {
      reader_.refuse(settings_.named(key),
                     text("An update of {} prompts is more than the rollout's {}.", prompts, prompts_),
                     text("Lower {}, or raise data.train_batch_size.", key));
    }
    return std::min(prompts, prompts_) * turns_.group;
  }

  void read_actor(const std::string& strategy, double temperature, Role& actor) {
    read_actor_model({verl_model, verl_actor, verl_actor + "fsdp_config."}, strategy, actor, temperature);
    const bool logs_entropy = settings_.flag(verl_actor + "calculate_entropy").value_or(false);
    PolicyHead head = job_.policy.value_or(PolicyHead{});
    head.scores_entropy = true;
    head.sums_squares = !job_.megatron && settings_.flag(verl_actor + "calculate_sum_pi_squared").value_or(false);
    head.trains_entropy =
        settings_.number(verl_actor + "entropy_coeff").value_or(habits_.entropy_coefficient) != 0 || logs_entropy;
    job_.policy = head;
    read_rows();
    actor.rows_in_update = read_update(verl_actor + "ppo_mini_batch_size", 256);
    actor.training = read_size(actor,
                               {verl_actor + "ppo_micro_batch_size_per_gpu", verl_actor + "ppo_max_token_len_per_gpu",
                                verl_actor + "use_dynamic_bsz"},
                               {.rows = 0}, names_of(reader_, actor.kind).training);
    actor.scoring = read_log_prob_size(actor, verl_rollout, actor);
    if (settings_.flag("algorithm.rollout_correction.bypass_mode").value_or(false)) actor.scoring.reset();
  }

  Role read_reference(const Role& actor, const std::string& strategy, double temperature) {
    const std::string own = "actor_rollout_ref.ref.";
    Role reference = actor;
    reference.kind = Role::Kind::reference;
    reference.training.reset();
    if (job_.lora) {
      reference.scoring = read_log_prob_size(reference, habits_.runs_engine_workers ? verl_rollout : own, actor);
      skip_below(settings_, own, "*");
      return reference;
    }
    reference.model = read_other_model(reader_, [&] {
      read_backend({verl_model, own, own + "fsdp_config."}, read_strategy(own + "strategy", strategy), reference,
                   temperature);
    });
    reference.scoring = read_log_prob_size(reference, own, actor);
    return reference;
  }

  Role read_critic(const Role& actor, const std::string& strategy) {
    Role critic{.kind = Role::Kind::critic};
    const std::string backend = settings_
                                    .named(habits_.runs_engine_workers ? "critic.fsdp critic.model.fsdp_config"
                                                                       : "critic.model.fsdp_config critic.fsdp")
                                    .name;
    critic.model = read_other_model(reader_, [&] {
      job_.architecture = with_value_head(read_other_architecture(reader_, "critic.model.path", verl_model + "path"));
      read_backend({"critic.model.", "critic.", backend + "."}, read_strategy("critic.strategy", strategy), critic, 1);
    });
    critic.rows_in_update = read_update("critic.ppo_mini_batch_size", actor.rows_in_update / turns_.group);
    Reading::RoleNames& names = names_of(reader_, critic.kind);
    const MicroBatch training = read_size(
        critic, {"critic.ppo_micro_batch_size_per_gpu", "critic.ppo_max_token_len_per_gpu", "critic.use_dynamic_bsz"},
        {.rows = 0, .token_budget = following(actor).token_budget > 0 ? 32768 : 0}, names.training);
    critic.training = training;
    critic.scoring = read_size(
        critic,
        {"critic.forward_micro_batch_size_per_gpu", "critic.forward_max_token_len_per_gpu", "critic.use_dynamic_bsz"},
        training, names.scoring);
    return critic;
  }

  void read_reward_model(const Role& actor) {
    const std::string own =
        settings_.named("reward.reward_model.enable reward_model.enable").name.starts_with("reward.")
            ? "reward.reward_model."
            : "reward_model.";
    const bool is_on = settings_.flag(own + "enable").value_or(false);
    if (!is_on || settings_.flag(own + "enable_resource_pool").value_or(false)) {
      if (is_on) reader_.assume("The reward model runs on cards of its own, which are not judged here.");
      skip_below(settings_, own, "*");
      return;
    }
    const std::string path = own + (own == "reward_model." ? "model.path" : "model_path");
    const Architecture model = read_other_architecture(reader_, path, verl_model + "path");
    if (habits_.serves_reward_model && settings_.flag(own + "use_reward_loop").value_or(true) &&
        !settings_.has(own + "micro_batch_size_per_gpu")) {
      turns_.reward_engine =
          read_verl_engine(reader_, habits_, own + "rollout.", std::make_shared<Architecture>(model), padded_tokens_);
      return;
    }
    Role reward{.kind = Role::Kind::reward};
    reward.model = read_other_model(reader_, [&] {
      job_.architecture = with_value_head(model);
      read_backend({own + "model.", own, own + "model.fsdp_config."}, read_strategy(own + "strategy", "fsdp"), reward,
                   1);
    });
    reward.scoring = read_size(
        reward, {own + "micro_batch_size_per_gpu", own + "forward_max_token_len_per_gpu", own + "use_dynamic_bsz"},
        {.rows = 0, .token_budget = following(actor).token_budget > 0 ? 32768 : 0},
        names_of(reader_, reward.kind).scoring);
    turns_.roles.push_back(reward);
  }

  void read_top_words(const Named& mode) {
    if (!job_.megatron || job_.policy.value_or(PolicyHead{}).kind != PolicyHead::Kind::whole_logits) {
      reader_.out.unmodelled.push_back(text("{} ({})", mode.name, mode.where));
      return;
    }
    const bool has_rewards = settings_.flag("distillation.distillation_loss.use_task_rewards").value_or(true);
    const bool has_gradient = settings_.flag("distillation.distillation_loss.use_policy_gradient").value_or(false);
    megatron::Options options = *job_.megatron;
    options.top_words = has_rewards || has_gradient ? megatron::TopWords::beside : megatron::TopWords::alone;
    job_.megatron = std::make_shared<megatron::Options>(options);
  }

  // The routes come as bytes where they fit, and each router gets its own as int64.
  void read_router_replay(const std::string& strategy) {
    const Named mode = settings_.named(text("{0}{1}.router_replay.mode {0}router_replay.mode", verl_actor, strategy));
    if (settings_.choice(mode.name, "disabled R2 R3").value_or("disabled") != "disabled")
      turns_.route_bytes = job_.architecture.experts.count > 256 ? 16 : 9;
    settings_.skip(verl_rollout + "enable_rollout_routing_replay");  // the engine notes them within its share
  }

  void read_idle_settings() {
    if (const Named misplaced = settings_.named(verl_actor + "model_engine"); settings_.word(misplaced.name)) {
      reader_.refuse(misplaced, "The actor's config has no such key, so Hydra stops at it.",
                     "Write model_engine with no prefix.");
    }
    const Named grouper = settings_.named(verl_actor + "use_prefix_grouper");
    if (habits_.runs_engine_workers && settings_.flag(grouper.name).value_or(false)) {
      reader_.ignore(grouper, "The engine workers do not share prefixes. It only keeps a prompt's rows on one rank.",
                     "Expect no saving from it.");
    }
  }

  // A sampled token's log-probability is all that the simple estimators take of a teacher.
  void read_distillation() {
    if (settings_.flag("distillation.enabled").value_or(false)) {
      reader_.assume("The teachers run on cards of their own, which are not judged here.");
      const Named mode = settings_.named("distillation.distillation_loss.loss_mode");
      if (settings_.spelling(mode.name).find("topk") != std::string::npos) read_top_words(mode);
    }
    skip_below(settings_, "distillation.", "*");
  }

  void read_reinforced() {
    const std::string strategy = read_strategy(verl_actor + "strategy", read_group("model_engine"));
    const double temperature = settings_.number(verl_rollout + "temperature").value_or(1);
    Role actor;
    read_actor(strategy, temperature, actor);
    const std::string estimator = settings_.word("algorithm.adv_estimator").value_or("gae");
    const bool has_critic = settings_.flag("critic.enable").value_or(estimator == "gae");
    turns_.method = has_critic ? "PPO" : "GRPO";
    if (has_critic) turns_.roles.push_back(read_critic(actor, strategy));
    const bool in_loss = settings_.flag(verl_actor + "use_kl_loss").value_or(false);
    const bool has_reference =
        settings_.flag("algorithm.use_kl_in_reward").value_or(reader_.version("verl") < Version{0, 4}) || in_loss;
    if (has_reference && !job_.lora) turns_.roles.push_back(read_reference(actor, strategy, temperature));
    read_reward_model(actor);
    turns_.roles.push_back(actor);
    if (has_reference && job_.lora) turns_.roles.push_back(read_reference(actor, strategy, temperature));
    if (!has_critic) skip_below(settings_, "critic.", "*");
    if (!has_reference) skip_below(settings_, "actor_rollout_ref.ref.", "*");
    read_distillation();
    read_router_replay(strategy);
    read_idle_settings();

    reader_.out.names.utilization = settings_.named(verl_rollout + "gpu_memory_utilization");
    const TurnEngine engine = read_verl_engine(reader_, habits_, verl_rollout, nullptr, padded_tokens_);
    check_engine_sleep(reader_, engine);
    turns_.engine = engine;
    turns_.hand_over = read_verl_hand_over(reader_, habits_, engine);
    turns_.engines_are_processes = habits_.engine_is_process || engine.sglang;
    if (habits_.sets_expandable_segments) job_.cuda.allocator.expandable_segments = true;
  }

  Reader& reader_;
  Settings& settings_;
  Job& job_;
  const Command& command_;
  VerlHabits habits_;
  Turns turns_;
  Architecture actor_shapes_;
  int64_t prompts_ = 1;        // in a rollout
  int64_t padded_tokens_ = 0;  // of a prompt and its completion, at their caps
};

bool recognises(const Command& command, std::string_view script, const Settings& settings) {
  const auto is_own = [](const std::string& word) { return word.find("actor_rollout_ref.") < 3; };
  return script.starts_with("verl.") || script.starts_with("verl_mlite.") ||
         !settings.named("actor_rollout_ref").where.empty() || std::ranges::any_of(command.program, is_own) ||
         script.starts_with("recipe.");
}

void prepare(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  apply_overrides(reader, command);
  const Named config = settings.named("config_name");
  const std::string name = settings.word(config.name).value_or("ppo_trainer");
  const bool is_stock =
      has_word("ppo_trainer ppo_megatron_trainer dapo_trainer dapo_megatron_trainer sft_trainer_engine",
               name.substr(0, name.find('.')));
  const std::string folder =
      settings.peek("config_path") && settings.peek("config_path")->known ? settings.spelling("config_path") : ".";
  if (!is_stock && !add_config(reader, join_path(folder, name), "") && reader.request.files.size() < 2) {
    reader.out.unmodelled.push_back(text("{} ({}), which is not here", name, config.where));
  }
  interpolate(settings, "", [&](const std::string& variable) { return reader.variable(variable); });
  if (!command.launcher.empty() && command.launcher != "cluster") return;
  add_defaults(settings, "trainer.", "n_gpus_per_node=8 nnodes=1");
  settings.translate("launcher.nproc_per_node", "trainer.n_gpus_per_node");
  settings.translate("cluster.tasks_per_node", "trainer.n_gpus_per_node");
  settings.translate("launcher.nnodes", "trainer.nnodes");
}

void read(Reader& reader, const Command& command) { VerlReader(reader, command).read(); }

}  // namespace

const Framework verl{
    .name = "verl", .commands = "python python3", .recognises = recognises, .read = read, .prepare = prepare};

}  // namespace willfit
