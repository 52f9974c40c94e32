#include <gmock/gmock.h>

#include "testing/fake_sources.h"

namespace willfit {
namespace {

using testing::allocated_in;
using testing::conflicts;
using ::testing::Contains;
using ::testing::ElementsAre;
using testing::gib;
using ::testing::IsEmpty;

std::string command(std::string_view flags) {
  return text("python train_grpo.py --model_name_or_path 8b --dtype bfloat16 --num_generations 4 {}", flags);
}

Reading reading(std::string_view flags, std::string_view versions = "trl==0.23.1") {
  return testing::read(command(flags), versions, "H200");
}

Outcome run_grpo(std::string_view flags, std::string_view versions = "trl==0.23.1") {
  return testing::simulate(command(flags), versions, "H200");
}

TEST(Grpo, WhatTheBatchCountsDependsOnTheRelease) {
  const auto rows = [](std::string_view version) {
    const Job job = reading("--per_device_train_batch_size 4 --gradient_accumulation_steps 3", version).job;
    return std::pair(job.grpo.value().rollout.rows, job.batch_size);
  };
  EXPECT_EQ(rows("trl==0.14.0"), std::pair(int64_t{16}, int64_t{16}));
  EXPECT_EQ(rows("trl==0.16.1"), std::pair(int64_t{4}, int64_t{4}));
  EXPECT_EQ(rows("trl==0.17.0"), std::pair(int64_t{12}, int64_t{4}));
}

TEST(Grpo, TheGroupMustDivideWhatIsGenerated) {
  const std::string_view flags = "--per_device_train_batch_size 2 --gradient_accumulation_steps 2";
  EXPECT_THAT(conflicts(reading(flags, "trl==0.16.1")), Contains("broken-groups:error"));
  EXPECT_THAT(conflicts(reading(flags)), IsEmpty());
  EXPECT_THAT(conflicts(reading("--generation_batch_size 12")), Contains("refused-setting:error"));
}

TEST(Grpo, AReferenceNeedsBetaAndNoAdapters) {
  EXPECT_NEAR(gib(run_grpo("--torch_dtype bfloat16", "trl==0.18.2").resident), 2 * 14.96, 0.05);
  EXPECT_NEAR(gib(run_grpo("").resident), 14.96, 0.05);
  EXPECT_NEAR(gib(run_grpo("--beta 0.04 --use_peft").resident), 14.96, 0.05);
}

TEST(Grpo, AccumulationCostsCache) {
  const auto in_rollout = [](int steps) {
    return gib(allocated_in(run_grpo(text("--use_peft --gradient_accumulation_steps {}", steps)), Phase::rollout));
  };
  EXPECT_GT(in_rollout(4) - in_rollout(1), 24 * 512 * 131072.0 / GiB);
}

TEST(Grpo, LigersLossMakesNoWholeLogits) {
  const auto peak = [](std::string_view flags) {
    return gib(run_grpo(text("--use_peft --max_completion_length 2048 {}", flags)).peaks.allocated);
  };
  EXPECT_GT(peak("") - peak("--use_liger_loss"), 8 * 2048 * 128256 * 4.0 / GiB);
}

TEST(Grpo, DividingAViewInPlaceCostsACopyOfTheLogits) {
  const auto peak = [](std::string_view versions) {
    return gib(run_grpo("--use_peft --max_completion_length 2048", versions).peaks.allocated);
  };
  EXPECT_NEAR(peak("trl==1.9.2") - peak("trl==1.10.0"), 8 * 2048 * 128256 * 4.0 / GiB, 0.1);
}

TEST(Grpo, Zero3GathersTheWholePolicyToGenerate) {
  const auto in_rollout = [](std::string_view flags) {
    const std::string line = text("accelerate launch --use_deepspeed --zero_stage 3 {}", command(flags).substr(7));
    return gib(allocated_in(testing::simulate(line, "trl==0.23.1", "8xH200"), Phase::rollout));
  };
  EXPECT_GT(in_rollout("") - in_rollout("--ds3_gather_for_generation false"), 11);
}

TEST(Grpo, AColocatedEngineHoldsItsShareUnlessItSleeps) {
  const std::string_view versions = "trl==0.23.1 vllm==0.10.2";
  const auto in_backward = [&](std::string_view flags) {
    return gib(allocated_in(run_grpo(text("--use_peft --use_vllm {}", flags), versions), Phase::backward));
  };
  const double with_server = in_backward("");
  EXPECT_NEAR(in_backward("--vllm_mode colocate") - with_server, 0.3 * 140, 3);
  EXPECT_NEAR(in_backward("--vllm_mode colocate --vllm_enable_sleep_mode") - with_server, 0, 2);
}

TEST(Grpo, AShareThatCannotHoldTheModelDoesNotFit) {
  const Estimate estimate =
      testing::check(command("--use_peft --use_vllm --vllm_mode colocate --vllm_gpu_memory_utilization 0.1"),
                     "trl==0.23.1 vllm==0.10.2");
  EXPECT_EQ(estimate.verdict(), Verdict::oom);
  EXPECT_EQ(estimate.findings.front().code, "engine-share");
  EXPECT_THAT(estimate.findings.front().fix, ::testing::HasSubstr("and fits"));
}

TEST(Grpo, TheBatchThatAFindingNamesFitsAndKeepsWholeGroups) {
  const auto check_with = [](std::string_view rows) {
    return testing::check(
        text("trl grpo --model_name_or_path small/llama --num_generations 6 --per_device_train_batch_size {}", rows),
        "trl==0.23.1", "2GiB");
  };
  const Finding finding = check_with("96").findings.back();
  ASSERT_EQ(finding.code, "large-grpo-batch");
  const Estimate then = check_with(split(finding.fix, " ,")[3]);
  EXPECT_EQ(then.verdict(), Verdict::fits);
  EXPECT_THAT(conflicts(then.reading), IsEmpty());
}

TEST(Grpo, TheOldScriptLoadsItsModelByNameAlone) {
  const Reading old = testing::read("trl grpo --model_name_or_path 8b --dtype bfloat16");
  EXPECT_EQ(old.job.loading.dtype, DType::float32);
  EXPECT_THAT(conflicts(old), ElementsAre("ignored-setting:warning"));
}

TEST(VlmR1, KeepsTheLogitsOfThePromptAndIgnoresItsCap) {
  const Estimate estimate = testing::check(
      "python grpo_jsonl.py --model_name_or_path small/qwen2_5_vl --bf16 --max_prompt_length 64 --max_pixels 78400 "
      "--gradient_checkpointing --attn_implementation flash_attention_2",
      "trl==0.17.0 transformers==4.49.0");
  EXPECT_EQ(estimate.reading.job.rows.tokens, 512 + 100);
  EXPECT_THAT(conflicts(estimate.reading), ElementsAre("ignored-setting:warning"));
  EXPECT_GT(estimate.peak[Part::logits], int64_t{8} * (612 + 255) * 8000 * 8);
}

}  // namespace
}  // namespace willfit
