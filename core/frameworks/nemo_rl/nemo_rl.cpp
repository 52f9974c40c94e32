// NeMo RL's algorithms/grpo.py and sft.py, at 0.7. The defaults are those of its grpo_math_1B.yaml and sft.yaml.
#include "frameworks/nemo_rl/nemo_rl.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "engines/rank_weights.h"
#include "frameworks/frameworks.h"
#include "frameworks/megatron/megatron.h"
#include "frameworks/nemo/hydra.h"
#include "frameworks/nemo/nemo.h"
#include "frameworks/trainer/moves.h"
#include "frameworks/trainer/trainer.h"
#include "frameworks/trl/grpo.h"
#include "frameworks/vllm/habits.h"
#include "settings/interpolation.h"

namespace willfit {
namespace {

const std::string generation = "policy.generation.";

constexpr std::string_view harmless_in_nemo_rl =
    "checkpointing.* cluster.* data.* data_plane.* defaults env.* grpo.* logger.* loss_fn.* sft.* "
    "policy.draft.loss_weight "
    "policy.dynamic_batching.* policy.generation_batch_size policy.make_sequence_length_divisible_by "
    "policy.max_grad_norm "
    "policy.offload_optimizer_for_logprob policy.scheduler policy.sequence_packing.* policy.tokenizer.* "
    "policy.generation.colocated.* policy.generation.mcore_generation_config.* policy.generation.port_range_* "
    "policy.generation.stop_* policy.generation.vllm_cfg.async_engine "
    "policy.generation.vllm_cfg.enable_vllm_metrics_logger "
    "policy.generation.vllm_cfg.expose_http_server policy.generation.vllm_cfg.use_* "
    "policy.generation.vllm_cfg.vllm_metrics_logger_interval";

bool is_sft(const Command& command, const Settings& settings) {
  return !settings.named("sft").where.empty() || script_of(command).find("sft") != std::string::npos;
}

void refuse_other_algorithms(const Settings& settings) {
  for (const char* name : {"dpo", "rm", "ppo", "distillation", "eval"}) {
    const Named block = settings.named(name);
    if (!block.where.empty())
      throw NotModelled(text("NeMo RL's {} is not modelled yet. GRPO and SFT are", name), block.where);
  }
}

bool is_colocated(Settings& settings) { return settings.flag(generation + "colocated.enabled").value_or(true); }

// An engine with cards of its own takes them from the cluster.
void leave_cards_to_engine(Reader& reader) {
  Parallelism& parallelism = reader.job.parallelism;
  const int64_t nodes = parallelism.ranks / parallelism.ranks_on_node;
  const std::string key =
      generation + (nodes == 1 ? "colocated.resources.gpus_per_node" : "colocated.resources.num_nodes");
  const int64_t whole = nodes == 1 ? parallelism.ranks : nodes;
  const int64_t taken = reader.settings.count(key, 1, 1 << 20).value_or(1);
  if (taken >= whole) {
    reader.refuse(reader.settings.named(key), "The engine takes all the cards, and leaves none to train on.",
                  text("Lower {}.", key));
  } else {
    parallelism.ranks = parallelism.ranks / whole * (whole - taken);
    parallelism.ranks_on_node = std::min(parallelism.ranks_on_node, parallelism.ranks);
  }
  reader.assume("The engine runs on cards of its own, which are not judged here.");
}

// Packing and dynamic batching both fill a budget of tokens.
MicroBatch read_micro_batch(Reader& reader, const std::string& mode, const std::string& rows_key,
                            const std::string& budget_name, int64_t usual_rows, Named& setting) {
  const int64_t rows = reader.settings.count(rows_key, 1, most_rows).value_or(usual_rows);
  setting = reader.settings.named(mode.empty() ? rows_key : mode + budget_name);
  if (mode.empty()) return {.rows = rows};
  const int64_t row =
      reader.settings.count(reader.out.names.length.name, 1, most_tokens).value_or(reader.job.rows.tokens);
  return {.rows = rows, .token_budget = reader.settings.count(setting.name, 1, most_tokens).value_or(rows * row)};
}

Role read_actor(Reader& reader, bool generates) {
  Settings& settings = reader.settings;
  const bool packs = settings.flag("policy.sequence_packing.enabled").value_or(generates);
  const bool is_dynamic = settings.flag("policy.dynamic_batching.enabled").value_or(false);
  if (packs && is_dynamic) {
    reader.refuse(settings.named("policy.dynamic_batching.enabled"),
                  "NeMo RL refuses dynamic batching beside sequence packing.", "Turn one of them off.");
  }
  reader.job.rows.packed = packs;
  const std::string mode = packs ? "policy.sequence_packing." : is_dynamic ? "policy.dynamic_batching." : "";
  Reading::RoleNames& names = names_of(reader, Role::Kind::actor);
  const MicroBatch training = read_micro_batch(reader, mode, "policy.train_micro_batch_size", "train_mb_tokens",
                                               generates ? 4 : 1, names.training);
  Role actor{
      .training = training,
      .rows_in_update = settings.count("policy.train_global_batch_size", 1, most_rows).value_or(generates ? 512 : 32)};
  if (generates)
    actor.scoring =
        read_micro_batch(reader, mode, "policy.logprob_batch_size", "logprob_mb_tokens", training.rows, names.scoring);
  return actor;
}

TurnEngine read_engine(Reader& reader, int64_t length) {
  Settings& settings = reader.settings;
  const std::string own = generation + "vllm_cfg.";
  const Named backend = settings.named(generation + "backend");
  if (const std::string name = settings.word(backend.name).value_or("vllm"); name != "vllm") {
    throw NotModelled(text("NeMo RL's generation with {} is not modelled yet", name), backend.where);
  }
  const Architecture& model = reader.job.architecture;
  Vllm vllm = vllm_defaults(reader.out.stack, reader.out.gpu, model,
                            {.max_model_len = settings.count(own + "max_model_len", 1, most_tokens).value_or(length),
                             .fp8_cache = settings.spelling(own + "kv_cache_dtype").starts_with("fp8"),
                             .eager = settings.flag(own + "enforce_eager").value_or(false)});
  reader.out.names.utilization = settings.named(own + "gpu_memory_utilization");
  vllm.utilization = read_share(reader, reader.out.names.utilization, 0.6);
  vllm.sleep_mode = true;
  const int64_t degree = settings.count(own + "tensor_parallel_size", 1, 1 << 10).value_or(1);
  if (splits_evenly(model, degree)) {
    vllm.tensor_parallel = degree;
  } else {
    reader.refuse(settings.named(own + "tensor_parallel_size"),
                  text("The model's {} heads cannot be split over {} cards.", model.heads, degree), "Lower it.");
  }
  vllm.pipeline_parallel = settings.count(own + "pipeline_parallel_size", 1, 1 << 10).value_or(1);
  const int64_t experts = settings.count(own + "expert_parallel_size", 1, 1 << 10).value_or(1);
  vllm.keeps_experts_whole = experts > 1 && model.experts.count > 0;
  if (vllm.keeps_experts_whole) vllm.expert_replicas = ceil_div(experts, vllm.tensor_parallel);
  if (settings.spelling(own + "precision") == "fp8")
    reader.out.unmodelled.emplace_back("the engine's FP8 weights, which are counted in 16 bits");
  return {.vllm = std::make_shared<Vllm>(vllm), .sleep = TurnEngine::Sleep::offloads_weights, .starts_first = true};
}

void read_grpo(Reader& reader, const Named& setting, int64_t length) {
  Settings& settings = reader.settings;
  const int64_t most_new =
      std::min(settings.count(generation + "max_new_tokens", 1, most_tokens).value_or(length), length - 1);
  read_images(reader);
  // One cap holds both, so it does not matter to memory where the prompt ends.
  read_prompt_length(reader, setting, std::max(length / 2, length - most_new));
  Turns turns{.method = "GRPO",
              .group = settings.count("grpo.num_generations_per_prompt", 1, 1 << 16).value_or(16),
              .new_tokens = std::min(most_new, length - reader.job.rows.tokens),
              .empties_cache = true};
  turns.rows = settings.count("grpo.num_prompts_per_step", 1, most_rows).value_or(32) * turns.group;
  Role actor = read_actor(reader, true);
  actor.swaps_with_reference = settings.number("loss_fn.reference_policy_kl_penalty").value_or(0.01) > 0;
  if (is_colocated(settings)) {
    actor.parks_weights = actor.parks_optimizer = turns.engines_are_processes = true;
    turns.engine = read_engine(reader, length);
  } else {
    skip_below(settings, generation, "backend vllm_cfg.* vllm_kwargs.*");
  }
  if (settings.number(generation + "temperature").value_or(1) != 1 && reader.job.policy)
    reader.job.policy->division = PolicyHead::Division::in_place;
  if (settings.number(generation + "top_p").value_or(1) < 1 || settings.number(generation + "top_k") > 0) {
    reader.out.unmodelled.emplace_back("top-k and top-p, which training applies to the logits too");
  }
  settings.skip(generation + "top_k");
  turns.roles = {actor};
  use_turns(reader, turns);
}

bool recognises(const Command& /*command*/, std::string_view /*script*/, const Settings& settings) {
  return !settings
              .named(
                  "policy.model_name policy.generation policy.megatron_cfg policy.dtensor_cfg "
                  "policy.max_total_sequence_length")
              .where.empty();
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

void read(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  refuse_other_algorithms(settings);
  const bool generates = !is_sft(command, settings);
  if (generates && !is_colocated(settings)) leave_cards_to_engine(reader);
  read_nemo_rl_policy(reader);
  const Named setting = settings.named("policy.max_total_sequence_length");
  const int64_t length = settings.count(setting.name, 2, most_tokens).value_or(generates ? 512 : 1024);
  if (generates) {
    read_grpo(reader, setting, length);
    return;
  }
  read_row_length(reader, setting, length);
  use_turns(reader, {.roles = {read_actor(reader, false)}, .method = "SFT"});
}

}  // namespace

const Framework nemo_rl{.name = "nemo-rl",
                        .commands = "python python3",
                        .harmless = harmless_in_nemo_rl,
                        .recognises = recognises,
                        .read = read,
                        .prepare = prepare};

void offer_nemo_rl(Offer& offer) {
  offer.moves.flags = {.has_dotted_overrides = true, .adding_mark = "++"};
  const Job& job = offer.job;
  offer_turns(offer);
  offer_engine_share(offer);
  if (!offer.reader.out.asks_for_checkpointing) offer.save(move_to(offer.names.checkpointing.name, true));
  if (job.megatron) {
    offer_megatron_degrees(offer);
  } else if (!job.parallelism.as<Fsdp>()->offloads) {
    offer.save(slowing(move_to("policy.dtensor_cfg.cpu_offload", true), "Weights and Adam then lie on the host."));
  }
  offer_length(offer, offer.names.length, job.rows.tokens + job.new_tokens(), 256, "rows");
}

}  // namespace willfit
