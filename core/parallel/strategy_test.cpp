#include <gmock/gmock.h>

#include "testing/fake_sources.h"

namespace willfit {
namespace {

using testing::allocated_in;
using testing::gib;

constexpr double parameters = 8.03e9 / GiB;
constexpr std::string_view job = "run_clm.py --model_name_or_path 8b --block_size 64 --per_device_train_batch_size 1";

Outcome launch(std::string_view launcher, std::string_view flags, std::string_view versions = "transformers==4.57.6") {
  return testing::simulate(text("{} {} {}", launcher, job, flags), versions, "8xH200");
}

Outcome fsdp(std::string_view options, std::string_view flags = "--dtype bfloat16", int nodes = 1) {
  return launch(text("accelerate launch --num_machines {} --use_fsdp --fsdp_auto_wrap_policy TRANSFORMER_BASED_WRAP {}",
                     nodes, options),
                flags);
}

TEST(Ddp, BucketsAreASecondCopyOfTheGradients) {
  const Outcome one = launch("torchrun", "--dtype bfloat16");
  const Outcome eight = launch("torchrun --nproc-per-node=gpu", "--dtype bfloat16");
  EXPECT_NEAR(gib(eight.peaks.allocated - one.peaks.allocated), 2 * parameters, 0.1);
  EXPECT_NEAR(eight.update.bytes_sent / GiB, 2 * 2 * parameters * 7 / 8, 0.1);
  EXPECT_EQ(one.update.bytes_sent, 0);
}

TEST(Ddp, EveryRankLoadsTheModelUnlessItsFileCanBeMapped) {
  const auto loading = [](std::string_view flags, std::string_view versions) {
    return gib(launch("torchrun --nproc_per_node 8", flags, versions).host.phases.front().value_or(0));
  };
  EXPECT_NEAR(loading("--dtype bfloat16", "transformers==4.49.0"), 8 * 2 * parameters, 0.1);
  EXPECT_EQ(loading("--dtype bfloat16", "transformers==4.51.3"), 0);
  EXPECT_NEAR(loading("", "transformers==4.51.3"), 8 * 4 * parameters, 0.1);
}

TEST(Fsdp, MixedPrecisionKeepsTrainedShardsInFloat) {
  EXPECT_NEAR(gib(fsdp("").resident), 2 * parameters / 8, 0.05);
  EXPECT_NEAR(gib(fsdp("--mixed_precision bf16").resident), 4 * parameters / 8, 0.05);
}

TEST(Fsdp, StrategiesDecideWhatIsWhole) {
  const double full = gib(allocated_in(fsdp(""), Phase::forward));
  EXPECT_NEAR(gib(allocated_in(fsdp("--fsdp_sharding_strategy SHARD_GRAD_OP"), Phase::forward)),
              full + 2 * 6.98e9 / GiB, 0.5);
  EXPECT_EQ(fsdp("--fsdp_sharding_strategy HYBRID_SHARD", "--dtype bfloat16", 4).resident, fsdp("").resident);
  EXPECT_LT(fsdp("", "--dtype bfloat16", 4).resident, fsdp("").resident / 3);
}

TEST(Fsdp, AccumulationKeepsWholeGradients) {
  for (const char* version : {"--fsdp_version 1", "--fsdp_version 2"}) {
    const Outcome twice = fsdp(version, "--dtype bfloat16 --gradient_accumulation_steps 2");
    EXPECT_GT(gib(twice.peaks.allocated - fsdp(version).peaks.allocated), parameters) << version;
  }
}

TEST(Fsdp, OffloadMovesShardsAndStateToTheHost) {
  for (const char* version : {"1", "2"}) {
    const Outcome outcome = fsdp(text("--fsdp_version {} --fsdp_offload_params true", version));
    EXPECT_LT(gib(outcome.resident), 0.01) << version;
    EXPECT_GT(gib(outcome.host.bytes), 8 * parameters) << version;
  }
}

TEST(DeviceMap, UnlikeCardsAreFilledInTurnAndTheFullestIsJudged) {
  const std::string command = text("python {} --dtype bfloat16 --use_peft --device_map auto", job);
  const Outcome even = testing::simulate(command, "", "2xRTX4090");
  ASSERT_EQ(even.card_peaks.size(), 2);
  EXPECT_NEAR(gib(even.card_peaks[0] + even.card_peaks[1]), 2 * parameters + 2 * 0.47, 0.7);
  EXPECT_EQ(testing::check(command, "", "RTX3060,RTX3060").verdict(), Verdict::fits);
  const Estimate unlike = testing::check(command, "", "RTX4090,6GiB");
  EXPECT_EQ(unlike.reading.gpu.name, "6GiB");
  EXPECT_EQ(unlike.verdict(), Verdict::oom);
}

TEST(Phases, ResumingReadsTheStateIntoRamOnOneCard) {
  const Outcome outcome = launch("torchrun", "--dtype bfloat16 --resume_from_checkpoint out/checkpoint-5");
  EXPECT_NEAR(gib(outcome.host.bytes), 4 * parameters, 0.1);
  EXPECT_EQ(outcome.host.phase, Phase::resume);
  EXPECT_NEAR(gib(allocated_in(outcome, Phase::resume)), 6 * parameters, 0.1);
}

TEST(Phases, MergingBuildsOneUpdateAtATime) {
  const std::string command = "llamafactory-cli export --model_name_or_path 8b --export_dir out --export_device ";
  constexpr double updates = 2.0 * 14336 * 4096 * 4 / GiB;
  const Outcome on_card = testing::simulate(command + "auto", "");
  EXPECT_NEAR(gib(allocated_in(on_card, Phase::merge)), 2 * parameters + updates, 0.15);
  const Outcome on_host = testing::simulate(command + "cpu", "");
  EXPECT_EQ(on_host.peaks.allocated, 0);
  EXPECT_EQ(on_host.host.phase, Phase::merge);
  EXPECT_NEAR(gib(on_host.host.bytes), 2 * 6.98e9 / GiB + updates, 0.3);
}

}  // namespace
}  // namespace willfit
