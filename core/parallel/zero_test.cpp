#include <gmock/gmock.h>

#include "testing/fake_sources.h"

namespace willfit {
namespace {

using testing::gib;

// What DeepSpeed prints at a point of its set-up, in GiB: MA, and Max_MA since the last print where the log has it.
struct Print {
  std::string_view point;
  double now;
  double peak = 0;
};

std::string zero_flags(std::string_view settings) {
  std::string flags;
  for (const std::string& setting : split(settings, " ")) flags += " --deepspeed.zero_optimization." + setting;
  return flags;
}

void expect_prints(const std::string& command, std::string_view versions, const std::vector<Print>& prints) {
  Trace trace;
  testing::simulate("torchrun --nproc_per_node 4 run_clm.py --block_size 8 " + command, versions, "4xA100-40GB",
                    &trace);
  int32_t since = 0;
  for (const Print& print : prints) {
    const auto mark = std::ranges::find(trace.marks(), print.point, &Trace::Mark::name);
    ASSERT_NE(mark, trace.marks().end()) << print.point;
    int64_t peak = mark->requested;
    for (int32_t i = std::exchange(since, mark->count); i < mark->count; ++i) {
      int64_t alive = 0;
      for (const Trace::Allocation& tensor : trace.alive_at(i)) alive += tensor.requested;
      peak = std::max(peak, alive);
    }
    EXPECT_NEAR(gib(mark->requested), print.now, 0.05) << print.point;
    if (print.peak > 0) {
      EXPECT_NEAR(gib(peak), print.peak, 0.05) << print.point;
    }
  }
}

TEST(Zero, StageZeroWrapsTheOptimizerByDtypeAndRelease) {
  const auto bytes_a_parameter = [](std::string_view flags, std::string_view deepspeed, Phase phase) {
    const Outcome outcome = testing::simulate(
        text("torchrun --nproc_per_node 4 run_clm.py --model_name_or_path 8b --block_size 8 --optim adamw_torch_fused "
             "{}{}",
             flags, zero_flags("stage=0")),
        text("transformers==4.57.6 deepspeed=={}", deepspeed), "4x1024GiB");
    const int64_t bytes = outcome.peaks.phases[static_cast<size_t>(phase)].value_or(Peaks::InPhase{}).requested;
    return static_cast<double>(bytes) / static_cast<double>(outcome.model.parameters);
  };
  EXPECT_NEAR(bytes_a_parameter("--fp16", "0.16.9", Phase::save), 2 + 12, 0.02);
  EXPECT_NEAR(bytes_a_parameter("--bf16", "0.18.4", Phase::optimizer), 2 + 12 + 2 + 4, 0.02);
  EXPECT_NEAR(bytes_a_parameter("--bf16", "0.16.9", Phase::save), 2 + 4 + (12 / 4.0), 0.02);
  EXPECT_NEAR(bytes_a_parameter("--bf16 false", "0.18.4", Phase::save), 4 + 8, 0.02);
  // The fp32 gradients are joined while their pieces live.
  EXPECT_NEAR(bytes_a_parameter("--fp16 --deepspeed.optimizer.type AdamW", "0.18.4", Phase::optimizer), 2 + 12 + 2 + 8,
              0.02);
}

constexpr std::string_view both_offloads = "offload_optimizer.device=cpu offload_param.device=cpu";

// github.com/hwang2006/large-scale-lm-tutorials, docs/07_zero_redundancy_optimization.md
TEST(Zero, SetUpOfGpt2MatchesItsLogs) {
  const std::string job = "--model_name_or_path gpt2 --fp16 --zero3_init_flag false";
  const std::string_view versions = "deepspeed==0.15.1 transformers==4.44.2";
  expect_prints(job + zero_flags("stage=1"), versions,
                {{"master", 0.36, 0.42}, {"states", 0.36, 0.48}, {"set-up", 0.36}});
  expect_prints(job + zero_flags("stage=3"), versions,
                {{"entry", 0.25}, {"sharded", 0.07}, {"master", 0.19}, {"states", 0.19, 0.30}, {"set-up", 1.18, 1.32}});
  expect_prints(job + zero_flags("stage=3") + zero_flags(both_offloads), versions,
                {{"entry", 0.25}, {"sharded", 0.01}, {"master", 0.01}, {"states", 0.01}, {"set-up", 0.94, 1.09}});
}

// github.com/gnosia93/training-on-eks, appendix/nccl-logs/p4d-24xlarge-1pod-4proc.log and appendix/a2-ec2-nvlink.md.
// The first log's peak of one embedding is that of a model that is built from its config, and not loaded.
TEST(Zero, SetUpOfLlamaMatchesItsLogsWithAndWithoutZeroInit) {
  const std::string job =
      " --dtype bfloat16 --bf16" + zero_flags("stage=3 reduce_bucket_size=5e7") + zero_flags(both_offloads);
  const std::string_view versions = "deepspeed==0.18.4 transformers==4.57.6";
  expect_prints("--config_name 8b" + job, versions,
                {{"entry", 0, 0.98}, {"sharded", 0}, {"master", 0}, {"states", 0}, {"set-up", 0.09, 2.05}});
  expect_prints("--model_name_or_path 8b --zero3_init_flag false" + job, versions,
                {{"entry", 14.96}, {"sharded", 0}, {"master", 0}, {"states", 0}, {"set-up", 0.09, 2.05}});
}

constexpr double gibi_parameters = 8.03e9 / GiB;

Outcome run_8b(std::string_view zero, std::string_view flags = "", int nodes = 1, Trace* trace = nullptr) {
  return testing::simulate(text("torchrun --nnodes {} --nproc_per_node 8 run_clm.py --model_name_or_path 8b "
                                "--block_size 64 --bf16 --dtype bfloat16 "
                                "--per_device_train_batch_size 1 {} {}",
                                nodes, flags, zero_flags(zero)),
                           "deepspeed==0.18.4 transformers==4.57.6", "8xH200", trace);
}

TEST(Zero, EachStageKeepsItsShareOfTheState) {
  EXPECT_NEAR(gib(run_8b("stage=2").resident), gibi_parameters * (2 + 4.0 / 8), 0.05);
  EXPECT_NEAR(gib(run_8b("stage=3 reduce_bucket_size=0").resident), gibi_parameters * (2 + 4 + 2) / 8, 0.2);
  const auto backward = [](const Outcome& outcome) { return gib(testing::allocated_in(outcome, Phase::backward)); };
  EXPECT_GT(backward(run_8b("stage=1")), backward(run_8b("stage=2")) + gibi_parameters);
}

TEST(Zero, OffloadPutsEighteenBytesAParameterOnTheHost) {
  const Outcome outcome = run_8b("stage=3 offload_optimizer.device=cpu");
  EXPECT_NEAR(gib(outcome.host.bytes), gibi_parameters * 18, 0.1);
  EXPECT_GT(outcome.micro_batch.bytes_offloaded, 0);
  EXPECT_GT(run_8b("stage=3 offload_optimizer.device=cpu offload_optimizer.pin_memory=true").host.bytes,
            outcome.host.bytes);
}

TEST(Zero, SavingGathersTheWholeModelOnTheFirstRanksHost) {
  const HostPeaks host = run_8b("stage=3 stage3_gather_16bit_weights_on_model_save=true").host;
  EXPECT_NEAR(gib(host.phases[static_cast<size_t>(Phase::save)].value_or(0)), gibi_parameters * 2, 0.05);
}

TEST(Zero, TheGraphHoldsGatheredFourBitWeightsUnlessCheckpointsAreReentrant) {
  const auto forward = [](std::string_view checkpointing) {
    const std::string flags = text("--use_peft --load_in_4bit --lora_target_modules all-linear {}", checkpointing);
    const Outcome outcome = run_8b("stage=3 stage3_max_reuse_distance=0", flags);
    return gib(testing::allocated_in(outcome, Phase::forward));
  };
  constexpr double packed = 6.98e9 / 2 / GiB;
  // Both have the prefetched layers on the card.
  EXPECT_GT(forward(""), forward("--gradient_checkpointing") + 0.8 * packed);
}

TEST(Zero, AThousandRanksTakeNoMoreWorkThanEight) {
  Trace few;
  Trace many;
  const Outcome eight = run_8b("stage=3", "", 1, &few);
  const Outcome thousand = run_8b("stage=3", "", 128, &many);
  EXPECT_LT(many.count(), few.count() * 11 / 10);
  EXPECT_LT(thousand.resident, eight.resident / 4);
  // Two gathers and one scatter, less what is kept from forward to backward.
  EXPECT_NEAR(thousand.micro_batch.bytes_sent / GiB, 3 * 2 * gibi_parameters, 3);
}

}  // namespace
}  // namespace willfit
