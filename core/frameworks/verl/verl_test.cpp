#include <gmock/gmock.h>

#include "testing/fake_sources.h"

namespace willfit {
namespace {

using testing::allocated_in;
using testing::conflicts;
using ::testing::Contains;
using ::testing::ElementsAre;
using testing::gib;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;

// A. stands for actor_rollout_ref.
std::string verl_command(std::string_view overrides) {
  std::string line = text(
      "python3 -m verl.trainer.main_ppo algorithm.adv_estimator=grpo A.model.path=8b A.actor.use_dynamic_bsz=True "
      "A.model.use_remove_padding=True A.rollout.max_model_len=1024 {}",
      overrides);
  for (size_t at = line.find("A."); at != std::string::npos; at = line.find("A."))
    line.replace(at, 1, "actor_rollout_ref");
  return line;
}

Reading read_verl(std::string_view overrides, std::string_view version = "verl==0.9.1") {
  return testing::read(verl_command(overrides), version, "8xH100");
}

Outcome run_verl(std::string_view overrides, std::string_view version = "verl==0.9.1") {
  return testing::simulate(verl_command(overrides), version, "8xH100");
}

double gib_in(std::string_view overrides, Phase phase, std::string_view version = "verl==0.9.1") {
  return gib(allocated_in(run_verl(overrides, version), phase));
}

Turns turns_of(const Reading& reading) { return reading.job.turns.value_or(Turns()); }

std::vector<std::string_view> roles_of(const Reading& reading) {
  std::vector<std::string_view> names;
  for (const Role& role : turns_of(reading).roles) names.push_back(name_of(role.kind));
  return names;
}

constexpr double shard_gib = 8.03e9 * 4 / 8 / GiB;         // of fp32 weights
constexpr double logits_gib = 16384.0 * 128256 * 2 / GiB;  // of the default budget

TEST(Verl, TheAlgorithmDecidesTheRoles) {
  EXPECT_THAT(roles_of(read_verl("")), ElementsAre("actor"));
  EXPECT_THAT(roles_of(read_verl("A.actor.use_kl_loss=True algorithm.adv_estimator=gae critic.model.path=8b")),
              ElementsAre("critic", "reference", "actor"));
  const std::string reward = "reward_model.enable=True reward_model.model.path=8b";
  EXPECT_THAT(roles_of(read_verl(reward, "verl==0.6.1")), ElementsAre("reward model", "actor"));
  EXPECT_TRUE(turns_of(read_verl(reward)).reward_engine);
  EXPECT_EQ(turns_of(read_verl("A.actor.use_kl_loss=True A.model.lora_rank=8")).count_roles(), 1);
}

TEST(Verl, TheEngineWakesBesideWhatIsNotOffloaded) {
  const double whole = gib_in("", Phase::rollout);
  const std::string optimizer = "A.actor.fsdp_config.optimizer_offload=True";
  EXPECT_NEAR(whole - gib_in(optimizer, Phase::rollout), 2 * shard_gib, 0.05);
  const Outcome parked = run_verl(optimizer + " A.actor.fsdp_config.param_offload=True");
  EXPECT_NEAR(whole - gib(allocated_in(parked, Phase::rollout)), 3 * shard_gib, 0.05);
  EXPECT_GT(gib(parked.host.pinned), 8 * 3 * shard_gib);
}

TEST(Verl, AnEngineThatNeverSleepsStaysThroughTraining) {
  EXPECT_NEAR(gib_in("A.rollout.free_cache_engine=False", Phase::optimizer) - gib_in("", Phase::optimizer), 36, 3);
}

TEST(Verl, DividingAViewInPlaceMakesFourCopiesOfTheLogits) {
  const std::string fused = "A.model.use_fused_kernels=True A.model.fused_kernel_options.impl_backend=triton";
  const auto at_peak = [](std::string_view overrides, std::string_view version) {
    return gib(testing::check(verl_command(text(
                                  "A.rollout.gpu_memory_utilization=0.2 A.actor.fsdp_config.optimizer_offload=True {}",
                                  overrides)),
                              version, "8xH100")
                   .peak[Part::logits]);
  };
  EXPECT_NEAR(at_peak("", "verl==0.6.1"), 4 * logits_gib, 0.05);
  EXPECT_LT(at_peak(fused, "verl==0.6.1"), 0.5);
}

TEST(Verl, ABudgetIsReachedHoweverShortTheRows) {
  EXPECT_NEAR(gib_in("data.max_response_length=64", Phase::backward), gib_in("", Phase::backward), 0.1);
  EXPECT_GT(gib_in("A.actor.ppo_max_token_len_per_gpu=32768", Phase::backward) - gib_in("", Phase::backward),
            logits_gib);
}

TEST(Verl, SettingsThatStopIt) {
  EXPECT_THAT(conflicts(read_verl("")), IsEmpty());
  for (const char* overrides :
       {"A.actor.use_dynamic_bsz=False", "A.rollout.tensor_model_parallel_size=3", "data.train_batch_size=8",
        "A.actor.ulysses_sequence_parallel_size=2 A.model.use_remove_padding=False", "A.actor.model_engine=megatron"}) {
    EXPECT_THAT(conflicts(read_verl(overrides)), Contains("refused-setting:error")) << overrides;
  }
  const std::string small = "A.actor.ppo_max_token_len_per_gpu=512";
  EXPECT_THAT(conflicts(read_verl(small, "verl==0.6.1")), Contains("short-token-budget:error"));
  EXPECT_THAT(conflicts(read_verl(small)), Contains("short-token-budget:warning"));
  EXPECT_THAT(conflicts(read_verl(small + " A.actor.ulysses_sequence_parallel_size=2")), IsEmpty());
}

TEST(Verl, WhatIsNotModelledIsSaid) {
  EXPECT_THAT(read_verl("A.actor.optim.lr=1e-6 trainer.logger=[console]").unmodelled, IsEmpty());
  EXPECT_THAT(read_verl("A.model.tiled_mlp.enabled=True").unmodelled, ElementsAre(HasSubstr("tiled_mlp")));
  EXPECT_THROW(read_verl("A.rollout.name=trtllm"), NotModelled);
  EXPECT_THROW(read_verl("model_engine=torchtitan"), NotModelled);
  EXPECT_THAT([] { read_verl("algorithm.adv_estimator=gae"); },
              ThrowsMessage<BadInput>(HasSubstr("--set critic.model.path=")));
}

TEST(Verl, MegatronOffloadsItsBuffersBetweenTurns) {
  const std::string megatron =
      "model_engine=megatron A.actor.megatron.tensor_model_parallel_size=4 A.actor.ppo_max_token_len_per_gpu=4096 "
      "A.actor.use_kl_loss=True A.rollout.gpu_memory_utilization=0.3 ";
  const Reading reading = read_verl(megatron);
  EXPECT_EQ(reading.job.megatron->degrees.data, 2);
  EXPECT_THAT(reading.unmodelled, IsEmpty());
  const auto saved_by = [&](const std::string& setting) {
    return gib_in(megatron, Phase::rollout) - gib_in(megatron + setting + "=True", Phase::rollout);
  };
  constexpr double share = 8.03e9 / 4 / GiB;
  EXPECT_NEAR(saved_by("A.actor.megatron.param_offload"), 6 * share, 0.1);  // with the fp32 gradients
  EXPECT_NEAR(saved_by("A.actor.megatron.optimizer_offload"), 12 * share / 2, 0.1);
  EXPECT_NEAR(saved_by("A.ref.megatron.param_offload"), 2 * share, 0.1);
  EXPECT_LT(gib_in(megatron + "A.model.use_fused_kernels=True", Phase::score), gib_in(megatron, Phase::score) - 1);
}

TEST(Verl, OneReleaseKeepsWholeGradientsUntilTheLastMicroBatch) {
  const auto added_by_release = [](const char* backend) {
    const std::string line = text("A.actor.strategy={} A.actor.ppo_max_token_len_per_gpu=4096", backend);
    return gib_in(line, Phase::forward, "verl==0.9.0") - gib_in(line, Phase::forward, "verl==0.8.0");
  };
  constexpr double whole_gib = 8 * shard_gib;
  EXPECT_NEAR(added_by_release("fsdp"), whole_gib / 2 - shard_gib, 1.5);
  EXPECT_NEAR(added_by_release("fsdp2"), whole_gib - shard_gib, 1.5);
}

TEST(Verl, VeOmniKeepsItsReferenceOnTheCard) {
  const std::string veomni = "model_engine=veomni ";
  const std::string both = veomni + "A.actor.use_kl_loss=True ";
  EXPECT_THAT(read_verl(both + "A.actor.veomni.ulysses_parallel_size=2").unmodelled, IsEmpty());
  EXPECT_NEAR(gib_in(both, Phase::rollout) - gib_in(veomni, Phase::rollout), shard_gib, 0.05);
  EXPECT_NEAR(gib_in(both, Phase::rollout) - gib_in(both + "A.actor.veomni.param_offload=True", Phase::rollout),
              2 * shard_gib, 0.05);
}

TEST(Verl, MergedAdaptersLetTheEngineDropItsWeights) {
  const auto engine = [](const char* merges) {
    const Reading reading = read_verl(text("A.model.lora_rank=8 +A.model.lora.merge={}", merges));
    return turns_of(reading).engine.value_or(TurnEngine()).sleep;
  };
  EXPECT_EQ(engine("False"), TurnEngine::Sleep::offloads_weights);
  EXPECT_EQ(engine("True"), TurnEngine::Sleep::drops_weights);
}

TEST(Verl, ATeachersTopWordsTakeFourCopiesOfMegatronsLogits) {
  const std::string megatron =
      "model_engine=megatron A.actor.megatron.tensor_model_parallel_size=4 distillation.enabled=True ";
  const std::string top = megatron + "distillation.distillation_loss.loss_mode=forward_kl_topk";
  EXPECT_THAT(read_verl(top).unmodelled, IsEmpty());
  EXPECT_NEAR(gib_in(top, Phase::forward) - gib_in(megatron, Phase::forward), 2.5 * logits_gib / 2, 0.1);
}

TEST(Verl, FoldingLeavesThePeakAsItIs) {
  for (const char* backend : {"fsdp", "fsdp2"}) {
    const Reading reading =
        read_verl(text("A.model.path=small/llama A.actor.strategy={} A.actor.ppo_max_token_len_per_gpu=4096 "
                       "A.actor.use_kl_loss=True A.rollout.name=sglang A.rollout.gpu_memory_utilization=0.01",
                       backend));
    Device folded(reading.gpu.capacity);
    Device whole(reading.gpu.capacity);
    EXPECT_EQ(train(reading.job, folded).peaks.requested,
              train(reading.job, whole, {.folds = false, .steps = 4}).peaks.requested);
  }
}

}  // namespace
}  // namespace willfit
