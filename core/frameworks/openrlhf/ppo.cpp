// OpenRLHF's cli/train_ppo_ray.py. Each role is a process of Ray's, on cards of its own unless it is colocated.
#include <algorithm>

#include "base/text.h"
#include "engines/rank_weights.h"
#include "frameworks/nemo/nemo.h"
#include "frameworks/openrlhf/openrlhf.h"
#include "frameworks/trainer/trainer.h"
#include "frameworks/trl/grpo.h"
#include "frameworks/vllm/habits.h"

namespace willfit {
namespace {

class PpoReader {
 public:
  PpoReader(Reader& reader, const OpenrlhfHabits& habits)
      : reader_(reader), settings_(reader.settings), job_(reader.job), habits_(habits) {}

  void read() {
    read_openrlhf_model(reader_, habits_, "actor.");
    PolicyHead head{.trains_entropy = settings_.number("actor.entropy_coef").value_or(0) != 0, .widens = true};
    if (settings_.number("rollout.temperature").value_or(1) != 1) head.division = PolicyHead::Division::in_place;
    job_.policy = head;
    job_.freezes_vision = is_on("actor.freeze_visual_encoder");
    read_rows();
    const Role actor = read_actor();
    turns_.roles = {actor};
    const bool all_together = is_on("train.colocate_all");
    const bool has_critic = settings_.word("algo.advantage.estimator").value_or("gae") == "gae";
    add_other_roles(actor, all_together, has_critic);
    read_engine(all_together && !is_on("train.async_enable"));
    settings_.skip("train.async_enable");
    turns_.method = has_critic ? "PPO" : "policy gradients";
    turns_.empties_cache = turns_.roles_are_processes = turns_.engines_are_processes = true;
    use_turns(reader_, turns_);
  }

 private:
  bool is_on(std::string_view key) { return settings_.flag(key).value_or(false); }

  // Where one cap holds both, it does not matter to memory where the prompt ends.
  void read_rows() {
    const auto whole = settings_.count("data.max_len", 1, most_tokens);
    const auto prompt = settings_.count("prompt_max_len", 1, most_tokens);
    const auto completion =
        settings_.count(settings_.named("rollout.max_new_tokens generate_max_len").name, 1, most_tokens);
    read_images(reader_);
    if (!whole && (prompt || settings_.has("generate_max_len") || !habits_.caps_whole_row)) {
      reader_.out.names.completion_length = settings_.named("generate_max_len");
      turns_.new_tokens = completion.value_or(1024);
      cap_ = prompt.value_or(1024) + turns_.new_tokens;
      read_prompt_length(reader_, settings_.named("prompt_max_len"), prompt.value_or(1024));
    } else {
      cap_ = std::max<int64_t>(whole.value_or(2048), 2);
      const int64_t room = cap_ - std::min(completion.value_or(cap_ / 2), cap_ - 1);
      read_prompt_length(reader_, settings_.named("data.max_len"), std::min(prompt.value_or(room), cap_ - 1));
      turns_.new_tokens = std::min(completion.value_or(cap_), cap_ - job_.rows.tokens);
    }
    turns_.group = settings_.count("rollout.n_samples_per_prompt", 1, 1 << 16).value_or(1);
    turns_.rows = settings_.count("rollout.batch_size", 1, most_rows).value_or(1024) * turns_.group;
  }

  Role read_actor() {
    const bool is_dynamic = is_on("train.dynamic_batch_enable");
    const int64_t budget = settings_.count("train.max_tokens_per_gpu", 1, most_tokens).value_or(16192);
    const int64_t to_score = settings_.count("rollout.max_tokens_per_gpu", 1, most_tokens).value_or(budget);
    Role actor{
        .scoring =
            MicroBatch{.rows = settings_.count("rollout.micro_batch_size", 1, most_rows).value_or(habits_.scoring_rows),
                       .token_budget = is_dynamic ? to_score : 0},
        .training =
            MicroBatch{.rows = settings_.count("train.micro_batch_size", 1, most_rows).value_or(habits_.training_rows),
                       .token_budget = is_dynamic ? budget : 0},
        .rows_in_update = settings_.count("train.batch_size", 1, most_rows).value_or(128),
        .parks_optimizer = is_on("ds.enable_sleep")};
    turns_.overshoots_budget = true;
    Reading::RoleNames& names = names_of(reader_, actor.kind);
    names.scoring = settings_.named(is_dynamic ? "rollout.max_tokens_per_gpu" : "rollout.micro_batch_size");
    names.training = settings_.named(is_dynamic ? "train.max_tokens_per_gpu" : "train.micro_batch_size");
    if (!settings_.is_on("ds.adam_offload") && settings_.is_on("train.colocate_all"))
      names.parks_optimizer = settings_.named("ds.enable_sleep");
    return actor;
  }

  void add_other_roles(const Role& actor, bool all_together, bool has_critic) {
    const bool reference_with_actor = is_on("train.colocate_actor_ref") || all_together;
    const bool reward_with_critic = is_on("train.colocate_critic_reward");
    const bool has_remote = settings_.has("reward.remote_url") || settings_.has("train.agent_func_path");
    if (settings_.number("algo.kl.init_coef").value_or(0.01) > 0) {
      add_role(actor, Role::Kind::reference, "ref.", "actor.", reference_with_actor ? 0 : 1);
    }
    if (!has_remote) add_role(actor, Role::Kind::reward, "reward.", "reward.", all_together ? 0 : 2);
    if (has_critic) {
      const bool is_named = settings_.has("critic.model_name_or_path");
      add_role(actor, Role::Kind::critic, "critic.",
               is_named     ? "critic."
               : has_remote ? "actor."
                            : "reward.",
               all_together         ? 0
               : reward_with_critic ? 2
                                    : 3);
    }
    if (has_critic && all_together && !settings_.is_on("ds.enable_sleep")) {
      reader_.out.unmodelled.emplace_back(
          "the actor and the critic training at the same time, as they do without DeepSpeed's sleep");
    }
    for (const std::string role : {"ref.", "reward.", "critic."}) {
      for (const char* name : {"num_nodes", "num_gpus_per_node", "model_name_or_path", "offload"})
        settings_.skip(role + name);
    }
    settings_.skip("reward.remote_url");
    settings_.skip("train.agent_func_path");
  }

  void add_role(const Role& actor, Role::Kind kind, const std::string& own, const std::string& named_by, int cards) {
    Role role = actor;
    role.kind = kind;
    role.cards = cards;
    Reading::RoleNames& names = names_of(reader_, kind) = names_of(reader_, Role::Kind::actor);
    const bool trains = kind == Role::Kind::critic;
    if (!trains) {
      role.training.reset();
      role.parks_optimizer = false;
      names.training = names.parks_optimizer = {};
    }
    role.model = read_other_model(reader_, [&] {
      if (kind != Role::Kind::reference) {
        const std::string key = settings_.named(named_by + "model_name_or_path").name;
        job_.architecture =
            with_value_head(read_other_architecture(reader_, key, settings_.named("actor.model_name_or_path").name));
        job_.rows.image_tokens = 0;
      }
      if (!trains) job_.lora.reset();
      read_place(own, trains, cards == 0);
    });
    turns_.roles.push_back(role);
  }

  void read_place(const std::string& own, bool trains, bool is_with_actor) {
    Parallelism& parallelism = job_.parallelism;
    const int64_t on_node = settings_.count(own + "num_gpus_per_node", 1, 1 << 10).value_or(8);
    const int64_t ranks = on_node * settings_.count(own + "num_nodes", 1, 1 << 16).value_or(1);
    if (is_with_actor && own == "ref." && ranks != parallelism.ranks && !reader_.request.nodes) {
      reader_.refuse(settings_.named(own + "num_gpus_per_node"),
                     text("A colocated reference needs the actor's {} GPUs, and has {}.", parallelism.ranks, ranks),
                     "Give it the same nodes and GPUs as the actor.");
    }
    if (!is_with_actor) {
      parallelism.ranks = round_up(ranks, job_.sequence.ranks());
      parallelism.ranks_on_node = on_node;
    }
    auto* zero = std::get_if<Zero>(&parallelism.kind);
    if (!zero || trains) return;
    zero->offloads_optimizer = false;
    zero->offloads_parameters = zero->pins_parameters = is_on(own + "offload") && zero->stage == 3;
  }

  void read_engine(bool shares_cards) {
    const int64_t engines = settings_.count("vllm.num_engines", 0, 1 << 16).value_or(0);
    const int64_t degree = settings_.count("vllm.tensor_parallel_size", 1, 1 << 10).value_or(1);
    const Named share = reader_.out.names.utilization = settings_.named("vllm.gpu_memory_utilization");
    Vllm vllm = vllm_defaults(reader_.out.stack, reader_.out.gpu, job_.architecture,
                              {.max_model_len = cap_,
                               .eager = is_on("vllm.enforce_eager"),
                               .caches_prefixes = is_on("vllm.enable_prefix_caching")});
    vllm.utilization = read_share(reader_, share, 0.95);
    vllm.sleep_mode = is_on("vllm.enable_sleep");
    const bool filters = settings_.number("rollout.top_p").value_or(1) < 1;
    if (!shares_cards) {
      reader_.assume(
          "vLLM runs on cards of its own, which are not judged here. Check its command as a job of its own.");
      return;
    }
    if (engines * degree != job_.parallelism.ranks || !splits_evenly(job_.architecture, degree)) {
      reader_.refuse(
          settings_.named("vllm.num_engines"),
          text("Colocated engines must cover the actor's {} GPUs and split the heads evenly. There are {} of {}.",
               job_.parallelism.ranks, engines, degree),
          "Change their count or their size.");
    } else {
      vllm.tensor_parallel = degree;
    }
    const TurnEngine engine{.vllm = std::make_shared<Vllm>(vllm),
                            .sleep = vllm.sleep_mode ? TurnEngine::Sleep::offloads_weights : TurnEngine::Sleep::never,
                            .starts_first = true,
                            .filters = filters};
    check_engine_sleep(reader_, engine);
    turns_.engine = engine;
    // Each weight is cloned for the engine's process.
    turns_.hand_over.bucket_bytes =
        job_.architecture.vocabulary * job_.architecture.hidden * size_of(job_.loading.dtype);
  }

  Reader& reader_;
  Settings& settings_;
  Job& job_;
  const OpenrlhfHabits& habits_;
  Turns turns_;
  int64_t cap_ = 0;  // of a whole row
};

}  // namespace

void read_openrlhf_ppo(Reader& reader, const OpenrlhfHabits& habits) { PpoReader(reader, habits).read(); }

}  // namespace willfit
