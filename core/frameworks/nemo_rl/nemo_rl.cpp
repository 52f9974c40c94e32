// NeMo RL's algorithms, at 0.7. The defaults are those of its grpo_math_1B.yaml and sft.yaml.
#include "frameworks/nemo_rl/nemo_rl.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/frameworks.h"
#include "frameworks/nemo/hydra.h"
#include "frameworks/nemo/nemo.h"
#include "frameworks/trainer/trainer.h"
#include "settings/interpolation.h"

namespace willfit {
namespace {

constexpr Version nemo_rl_followed{0, 7};

constexpr std::string_view harmless_in_nemo_rl =
    "checkpointing.* cluster.* data.* data_plane.* defaults distillation.* dpo.* env.* grpo.* logger.* loss_fn.* ppo.* "
    "reward_penalties.* rm.* sft.* value_loss_fn.* policy.draft.loss_weight policy.generation.bad_words "
    "policy.generation.colocated.* policy.generation.mcore_generation_config.* policy.generation.port_range_* "
    "policy.generation.stop_* policy.generation.use_async_rollouts policy.generation.val_*";

// Each has a block of its own in the config.
std::string algorithm_of(const Command& command, const Settings& settings) {
  if (const Named block = settings.named("eval"); !block.where.empty())
    throw NotModelled("NeMo RL's evaluation is not modelled. Check its engine as a server", block.where);
  if (const Named block = settings.named("on_policy_distillation.enabled teachers"); !block.where.empty())
    throw NotModelled("NeMo RL's distillation from a list of teachers is not modelled yet", block.where);
  const Named block = settings.named("dpo rm ppo distillation sft grpo");
  const auto words = split(script_of(command), "_.");
  for (const char* name : {"dpo", "rm", "ppo", "distillation"}) {
    if (std::ranges::count(words, name) > 0 && settings.named("defaults policy.precision").where.empty())
      throw BadInput(text("willfit does not hold the stock config of NeMo RL's {}. Name yours with --config", name),
                     "the command");
  }
  if (!block.where.empty()) return block.name;
  return std::ranges::count(words, "sft") > 0 ? "sft" : "grpo";
}

class NemoRlReader {
 public:
  NemoRlReader(Reader& reader, const Command& command)
      : reader_(reader),
        settings_(reader.settings),
        job_(reader.job),
        algorithm_(algorithm_of(command, reader.settings)),
        generates_(has_word("grpo ppo distillation", algorithm_)),
        is_colocated_(settings_.flag(nemo_rl_generation + "colocated.enabled").value_or(true)),
        cap_(settings_.named("policy.max_total_sequence_length")),
        length_(settings_.count(cap_.name, 2, most_tokens).value_or(generates_ ? 512 : 1024)) {}

  void read() {
    if (reader_.version("nemo-rl") < nemo_rl_followed) reader_.assume("This release of NeMo RL runs as 0.7 does.");
    if (generates_ && !is_colocated_) leave_cards_to_engine();
    reader_.read_model("policy.model_name", "policy.hf_config_overrides");
    reader_.stop_if_missing();
    // gpt-oss is unpacked as it loads, and the engine is told to ignore its packing.
    if (job_.architecture.type == "gpt_oss") {
      job_.architecture.packing.reset();
      settings_.skip("policy.dequantize_base_checkpoint");
    }
    note_packed_checkpoint(reader_);
    if (algorithm_ == "rm") job_.architecture = with_value_head(job_.architecture);
    const TokenScores scores = read_scores();
    if (algorithm_ == "ppo") add_other(Role::Kind::critic, "value.", {});
    if (algorithm_ == "distillation") add_other(Role::Kind::teacher, "teacher.", {.gathers_only = true});
    read_packing("policy.");
    read_nemo_rl_model(reader_, "policy.", scores);
    for (const Role& other : turns_.roles) require_same_stages(*other.model);
    generates_ ? read_online() : read_offline();
    use_turns(reader_, turns_);
  }

 private:
  // An engine with cards of its own takes them from the cluster.
  void leave_cards_to_engine() {
    Parallelism& parallelism = job_.parallelism;
    const int64_t nodes = parallelism.ranks / parallelism.ranks_on_node;
    const std::string key = nemo_rl_generation + "colocated.resources." + (nodes == 1 ? "gpus_per_node" : "num_nodes");
    const int64_t whole = nodes == 1 ? parallelism.ranks : nodes;
    const int64_t taken = settings_.count(key, 1, 1 << 20).value_or(1);
    if (taken >= whole) {
      reader_.refuse(settings_.named(key), "The engine takes all the cards, and leaves none to train on.",
                     text("Lower {}.", key));
    } else {
      parallelism.ranks = parallelism.ranks / whole * (whole - taken);
      parallelism.ranks_on_node = std::min(parallelism.ranks_on_node, parallelism.ranks);
    }
    reader_.assume("The engine runs on cards of its own, which are not judged here.");
  }

  bool has_kl_penalty() { return settings_.number("loss_fn.reference_policy_kl_penalty").value_or(0.01) > 0; }

  // Training filters the logits as sampling did.
  TokenScores read_scores() {
    TokenScores scores{.gathers_only = algorithm_ == "distillation"};
    const Named whole = settings_.named("loss_fn.zero_outside_topk");
    if (settings_.is_on(whole.name)) reader_.out.unmodelled.push_back(text("{} ({})", whole.name, whole.where));
    if (!generates_) return scores;
    if (settings_.number(nemo_rl_generation + "top_k") > 0) scores.filter = TokenScores::Filter::top_k;
    if (settings_.number(nemo_rl_generation + "top_p").value_or(1) < 1) scores.filter = TokenScores::Filter::top_p;
    scores.also_unfiltered = has_kl_penalty();
    return scores;
  }

  // Packing and dynamic batching both fill a budget of tokens. Gives where that lies, if anywhere.
  std::string read_packing(const std::string& root) {
    job_.rows.packed = settings_.flag(root + "sequence_packing.enabled").value_or(algorithm_ == "grpo");
    const Named dynamic = settings_.named(root + "dynamic_batching.enabled");
    const bool is_dynamic = settings_.flag(dynamic.name).value_or(false);
    if (job_.rows.packed) return root + "sequence_packing.";
    return is_dynamic ? root + "dynamic_batching." : "";
  }

  void check_packing(const std::string& root, const std::string& budgets) {
    const Named dynamic = settings_.named(root + "dynamic_batching.enabled");
    if (!budgets.empty() && algorithm_ == "dpo") {
      reader_.refuse(settings_.named(budgets + "enabled"), "NeMo RL's DPO refuses packing and dynamic batching.",
                     "Turn it off.");
    } else if (budgets.ends_with("packing.") && settings_.is_on(dynamic.name)) {
      reader_.refuse(dynamic, "NeMo RL refuses dynamic batching beside sequence packing.", "Turn one of them off.");
    }
  }

  MicroBatch read_size(const std::string& rows_key, const std::string& budget_key, int64_t usual, Named& setting) {
    const int64_t rows = settings_.count(rows_key, 1, most_rows).value_or(usual);
    setting = settings_.named(budget_key.empty() ? rows_key : budget_key);
    if (budget_key.empty()) return {.rows = rows};
    const int64_t budget = settings_.count(budget_key, 1, most_tokens).value_or(rows * length_);
    check_token_budget(reader_, setting, budget, length_, Severity::warning);
    return {.rows = rows, .token_budget = budget};
  }

  Role read_role(Role::Kind kind, const std::string& root, const std::string& budgets) {
    check_packing(root, budgets);
    const auto budget = [&](const char* name) { return budgets.empty() ? "" : budgets + name; };
    Reading::RoleNames& names = names_of(reader_, kind);
    Role role{.kind = kind};
    role.rows_in_update =
        settings_.count(root + "train_global_batch_size", 1, most_rows).value_or(generates_ ? 512 : 32);
    int64_t rows = generates_ ? 4 : 1;
    if (kind != Role::Kind::teacher) {
      const MicroBatch size =
          read_size(root + "train_micro_batch_size", budget("train_mb_tokens"), rows, names.training);
      role.training = size;
      rows = size.rows;
    }
    if (generates_)
      role.scoring = read_size(root + "logprob_batch_size", budget("logprob_mb_tokens"), rows, names.scoring);
    return role;
  }

  // A critic or a teacher has processes of its own on the policy's cards, and leaves them between its turns.
  void add_other(Role::Kind kind, const std::string& root, const TokenScores& scores) {
    Role role = read_role(kind, root, read_packing(root));
    role.model = read_other_nemo_rl_model(reader_, root, scores, kind == Role::Kind::critic);
    role.parks_weights = true;
    role.parks_optimizer = kind == Role::Kind::critic;
    turns_.roles.push_back(role);
    turns_.roles_are_processes = true;
  }

  void require_same_stages(const Job& other) const {
    const auto stages = [](const Job& model) { return model.megatron ? model.megatron->degrees.pipeline : 0; };
    if (stages(other) == stages(job_)) return;
    throw NotModelled("a teacher or critic with another backend or pipeline than the policy's is not modelled yet",
                      settings_.named("teacher.model_name value.model_name").where);
  }

  void read_offline() {
    turns_.method = algorithm_ == "sft" ? "SFT" : algorithm_ == "dpo" ? "DPO" : "a reward model";
    turns_.takes_pairs = algorithm_ != "sft";
    read_row_length(reader_, cap_, length_);
    Role actor = read_role(Role::Kind::actor, "policy.", read_packing("policy."));
    if (algorithm_ == "dpo") {
      actor.swaps_with_reference = true;
      actor.scoring = actor.training;
    }
    turns_.rows = actor.rows_in_update;
    turns_.roles = {actor};
    skip_below(settings_, "policy.", "generation.* logprob_batch_size");
  }

  void read_online() {
    const int64_t most_new =
        std::min(settings_.count(nemo_rl_generation + "max_new_tokens", 1, most_tokens).value_or(length_), length_ - 1);
    read_images(reader_);
    // One cap holds both, so it does not matter to memory where the prompt ends.
    read_prompt_length(reader_, cap_, std::max(length_ / 2, length_ - most_new));
    const bool distils = algorithm_ == "distillation";
    turns_.method = distils ? "distillation" : algorithm_ == "ppo" ? "PPO" : "GRPO";
    turns_.group = settings_.count(algorithm_ + ".num_generations_per_prompt", 1, 1 << 16).value_or(16);
    turns_.rows = settings_.count(algorithm_ + ".num_prompts_per_step", 1, most_rows).value_or(32) * turns_.group;
    turns_.new_tokens = std::min(most_new, length_ - job_.rows.tokens);
    turns_.empties_cache = true;
    if (settings_.flag("policy.router_replay.enabled").value_or(false)) turns_.route_bytes = 4 + 8;  // int32, and int64
    Role actor = read_role(Role::Kind::actor, "policy.", read_packing("policy."));
    actor.swaps_with_reference = !distils && has_kl_penalty();
    if (distils) actor.scoring.reset();
    actor.parks_weights = is_colocated_;
    actor.parks_optimizer = is_colocated_ || distils;
    turns_.roles.push_back(actor);
    if (settings_.number(nemo_rl_generation + "temperature").value_or(1) != 1 && job_.policy)
      job_.policy->division = PolicyHead::Division::in_place;
    const double buffer_gib = settings_.number("policy.refit_buffer_size_gb").value_or(0);
    if (!is_colocated_) {
      skip_below(settings_, nemo_rl_generation, "backend sglang_cfg.* vllm_cfg.* vllm_kwargs.*");
      return;
    }
    turns_.engine = read_nemo_rl_engine(reader_, length_);
    turns_.engines_are_processes = true;
    turns_.hand_over.bucket_bytes = from_gib(std::clamp(buffer_gib, 0.0, 1024.0));
  }

  Reader& reader_;
  Settings& settings_;
  Job& job_;
  std::string algorithm_;
  bool generates_;
  bool is_colocated_;
  Named cap_;
  int64_t length_;  // of a whole row
  Turns turns_;
};

// A recipe may do no more than name the file that it inherits. Hydra's defaults are always a list.
bool recognises(const Command& command, std::string_view script, const Settings& settings) {
  const Settings::Setting* parent = settings.peek("defaults");
  const auto* name = parent ? parent->value.get<std::string>() : nullptr;
  const auto is_own = [](const std::string& word) { return word.starts_with("policy.model_name="); };
  const Named own = settings.named(
      "policy.model_name policy.generation policy.megatron_cfg policy.dtensor_cfg policy.max_total_sequence_length");
  return !own.where.empty() || (name && name->ends_with(".yaml")) ||
         (script.starts_with("run_") && std::ranges::any_of(command.program, is_own));
}

void prepare(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  apply_overrides(reader, command);
  add_defaults_list(reader, "");
  interpolate(settings, "", [&](const std::string& variable) { return reader.variable(variable); });
  add_defaults(settings, "cluster.", "gpus_per_node=1 num_nodes=1");
  settings.translate("launcher.nproc_per_node", "cluster.gpus_per_node");
  settings.translate("cluster.tasks_per_node", "cluster.gpus_per_node");
  settings.translate("launcher.nnodes", "cluster.num_nodes");
}

void read(Reader& reader, const Command& command) { NemoRlReader(reader, command).read(); }

}  // namespace

const Framework nemo_rl{.name = "nemo-rl",
                        .commands = "python python3",
                        .harmless = harmless_in_nemo_rl,
                        .recognises = recognises,
                        .read = read,
                        .prepare = prepare};

}  // namespace willfit
