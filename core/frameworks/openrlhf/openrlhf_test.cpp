#include <gmock/gmock.h>

#include "testing/fake_sources.h"

namespace willfit {
namespace {

using testing::allocated_in;
using testing::conflicts;
using ::testing::Contains;
using testing::gib;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr std::string_view flat_release = "openrlhf==0.9.10";

std::string offline(std::string_view program, std::string_view flags) {
  return text("deepspeed --module openrlhf.cli.{} {}", program, flags);
}

std::string on_ray(std::string_view flags) {
  return text(
      "python3 -m openrlhf.cli.train_ppo_ray --pretrain 8b --reward_pretrain 8b --zero_stage 3 "
      "--gradient_checkpointing "
      "--vllm_num_engines 8 --vllm_gpu_memory_utilization 0.5 {}",
      flags);
}

TEST(Openrlhf, BothSpellingsAreOneJob) {
  const Reading flat =
      testing::read(offline("train_sft", "--pretrain 8b --micro_train_batch_size 2 --zero_stage 3 --lora_rank 8"),
                    flat_release, "8xH100");
  const std::string dotted = offline(
      "train_sft", "--model.model_name_or_path 8b --train.micro_batch_size 2 --ds.zero_stage 3 --ds.lora.rank 8");
  const Reading newer = testing::read(dotted, "openrlhf==0.10.2", "8xH100");
  EXPECT_EQ(run_on(flat.job, flat.gpu).peaks.requested, run_on(newer.job, newer.gpu).peaks.requested);
  EXPECT_THAT(flat.unmodelled, IsEmpty());
  EXPECT_THAT(newer.unmodelled, IsEmpty());
  EXPECT_THAT(conflicts(testing::read(dotted, flat_release, "8xH100")), Contains("refused-setting:error"));
}

TEST(Openrlhf, OldReleasesAreEagerAndFloatUnlessAsked) {
  const Job job = testing::read(offline("train_sft", "--pretrain 8b"), "openrlhf==0.8.9", "8xH100").job;
  EXPECT_EQ(job.code.attention, AttentionKind::eager);
  EXPECT_EQ(job.loading.dtype, DType::float32);
}

TEST(Openrlhf, DpoHasAReferenceAndARewardModelNoLogits) {
  const auto run = [](std::string_view program) {
    return testing::check(offline(program, "--pretrain 8b --micro_train_batch_size 1 --gradient_checkpointing"),
                          flat_release, "8xH200");
  };
  const Estimate reward = run("train_rm");
  EXPECT_LT(reward.peak[Part::logits], MiB);
  EXPECT_NEAR(gib(run("train_dpo").peak[Part::weights] - reward.peak[Part::weights]), 14.96 + 0.98, 0.05);
}

TEST(Openrlhf, SleepTakesBothOptimizersOffTheCard) {
  const auto in_rollout = [](std::string_view flags) {
    return gib(allocated_in(
        testing::simulate(on_ray(text("--colocate_all_models --vllm_enable_sleep {}", flags)), flat_release, "8xH200"),
        Phase::rollout));
  };
  // Master weights, two moments and the gradients' shards, and a bucket for each of the two.
  EXPECT_NEAR(in_rollout("") - in_rollout("--deepspeed_enable_sleep"), ((8.03e9 + 7.50e9) * 14 / 8 + 2e9) / GiB, 0.1);
}

TEST(Openrlhf, RolesWithCardsOfTheirOwnAreJudgedApart) {
  const Estimate estimate = testing::check(on_ray("--critic_num_gpus_per_node 2"), flat_release, "8xH200");
  EXPECT_THAT(estimate.reading.assumptions, Contains(HasSubstr("which hold: critic.")));
  EXPECT_FALSE(estimate.outcome.engine);
  EXPECT_NEAR(gib(estimate.peak[Part::optimizer]), 7.50e9 * 12 / 2 / GiB, 0.1);
}

TEST(Openrlhf, WhatIsNotModelledIsSaid) {
  EXPECT_THROW(testing::read(offline("train_kd", "--pretrain 8b"), flat_release), NotModelled);
  EXPECT_THAT(
      testing::read(on_ray("--colocate_all_models --use_wandb {wandb_token}"), flat_release, "8xH100").unmodelled,
      Contains(HasSubstr("at the same time")));
}

}  // namespace
}  // namespace willfit
