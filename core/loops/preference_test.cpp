#include <gmock/gmock.h>

#include "testing/fake_sources.h"

namespace willfit {
namespace {

using testing::allocated_in;
using testing::gib;

// One bf16 tensor of logits, for four rows.
constexpr double logits = 4.0 * 2048 * 128256 * 2 / GiB;

Outcome train_8b(std::string_view trainer, std::string_view flags, std::string_view versions = "trl==0.23.1",
                 Trace* trace = nullptr) {
  return testing::simulate(
      text("trl {} --model_name_or_path 8b --dtype bfloat16 --max_length 2048 --per_device_train_batch_size 2 {}",
           trainer, flags),
      versions, "H200", trace);
}

double logits_at_peak(std::string_view trainer, std::string_view flags, std::string_view versions = "trl==0.23.1") {
  Trace trace;
  const Outcome outcome = train_8b(trainer, text("--use_peft {}", flags), versions, &trace);
  return gib(break_down(trace, outcome.peaks.trace_index)[Part::logits]) / logits;
}

TEST(Preference, WithoutAdaptersTheReferenceIsASecondModel) {
  EXPECT_NEAR(gib(train_8b("dpo", "").resident), 2 * 14.96, 0.05);
  EXPECT_NEAR(gib(train_8b("dpo", "--use_peft").resident), 14.96, 0.05);
  EXPECT_NEAR(gib(train_8b("orpo", "").resident), 14.96, 0.05);
  EXPECT_NEAR(gib(train_8b("dpo", "--precompute_ref_log_probs", "trl==1.9.0").resident), 14.96, 0.05);
}

TEST(Preference, TheOldKtoScriptLoadsTwoModelsByNameAlone) {
  EXPECT_NEAR(gib(train_8b("kto", "--use_peft").resident), 4 * 14.96, 0.1);
  EXPECT_NEAR(gib(train_8b("kto", "--use_peft", "trl==1.8.0").resident), 14.96, 0.05);
  EXPECT_THAT(testing::conflicts(testing::read("trl kto --model_name_or_path 8b --use_peft --load_in_4bit")),
              ::testing::ElementsAre("ignored-setting:warning"));
}

TEST(Preference, PrecomputingTakesTheReferenceOutOfTheForwardPass) {
  const auto forward = [](std::string_view flags) { return gib(allocated_in(train_8b("dpo", flags), Phase::forward)); };
  EXPECT_GT(forward("--use_peft") - forward("--use_peft --precompute_ref_log_probs"), logits);
}

TEST(Preference, TheLossDecidesHowManyLogitsAreAlive) {
  EXPECT_NEAR(logits_at_peak("dpo", "--bf16 false"), 2.5, 0.01);
  EXPECT_NEAR(logits_at_peak("dpo", "--bf16", "trl==0.17.0"), 6, 0.3);
  EXPECT_LT(logits_at_peak("dpo", "", "trl==1.20.0"), 0.2);
  EXPECT_LT(logits_at_peak("reward", "", "trl==0.24.0"), 0.01);
}

TEST(Preference, FourBitDpoUnderOlderDeepSpeedRunsInMixedHalves) {
  const auto forward = [](std::string_view deepspeed) {
    const std::string flags =
        "--use_peft --load_in_4bit --lora_target_modules all-linear --gradient_checkpointing false "
        "--deepspeed.zero_optimization.stage 2";
    return gib(allocated_in(train_8b("dpo", flags, text("trl==0.23.1 deepspeed=={}", deepspeed)), Phase::forward));
  };
  // The gate, its activation and the up projection alone, in fp32 in place of bf16.
  EXPECT_GT(forward("0.15.4") - forward("0.18.4"), 32 * 3 * 4.0 * 2048 * 14336 * 2 / GiB);
}

TEST(Kernels, LigerLeavesOutLogitsAndTheNormsCopies) {
  EXPECT_LT(logits_at_peak("sft", "--use_liger_kernel"), 0.05);
  const auto with = [](std::string_view kernel) {
    std::string flags = "--use_peft --gradient_checkpointing false --use_liger_kernel";
    for (const char* name : {"rms_norm", "swiglu", "rope"})
      flags += text(" --liger_kernel_config.{} {}", name, name == kernel);
    return gib(train_8b("sft", flags).peaks.allocated);
  };
  constexpr double a_layer = 32 * 2.0 * 2048 / GiB;  // times the bytes that a token saves
  EXPECT_NEAR(with("") - with("swiglu"), a_layer * 14336 * 2, 0.3);
  EXPECT_NEAR(with("") - with("rms_norm"), a_layer * 2 * 4096 * 2, 0.2);
}

TEST(Kernels, OffloadingMovesSavedTensorsToPinnedRam) {
  const std::string flags = "--use_peft --gradient_checkpointing false --use_liger_kernel";
  const Outcome plain = train_8b("sft", flags);
  const Outcome offloaded = train_8b("sft", flags + " --activation_offloading");
  const int64_t saved = plain.peaks.allocated - plain.resident;
  EXPECT_LT(offloaded.peaks.allocated - offloaded.resident, saved / 8);
  EXPECT_GT(offloaded.host.pinned, saved * 9 / 10);
}

}  // namespace
}  // namespace willfit
