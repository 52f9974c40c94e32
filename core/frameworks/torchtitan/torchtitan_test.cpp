#include <gmock/gmock.h>

#include "testing/fake_sources.h"

namespace willfit {
namespace {

using testing::conflicts;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

Reading titan(std::string_view flags, int ranks = 8, std::string_view versions = "torchtitan==0.2.2") {
  return testing::read(
      text("CUBLAS_WORKSPACE_CONFIG=:1:1 torchrun --nproc_per_node {} -m torchtitan.train {}", ranks, flags), versions,
      "8xH100");
}

Outcome outcome_of(const Reading& reading) { return run_on(reading.job, reading.gpu); }

// The figures are those that `python -m validation recipes` traces.
TEST(Torchtitan, MatchesTracesOfEachKindOfCheckpointing) {
  const auto expect = [](std::string_view mode, double traced) {
    const Reading reading =
        titan(text("--training.local_batch_size 2 --training.seq_len 1024 --training.dtype bfloat16 "
                   "--training.mixed_precision_param float32 --optimizer.implementation foreach "
                   "--activation_checkpoint.mode {}",
                   mode),
              1, "torchtitan==0.2.2 torch==2.8.0");
    EXPECT_NEAR(static_cast<double>(outcome_of(reading).peaks.requested) / traced, 1, 0.01) << mode;
    EXPECT_THAT(reading.unmodelled, IsEmpty());
  };
  expect("none", 257'116'672);
  expect("full", 98'939'392);
  expect("selective", 178'028'032);
  expect("selective --activation_checkpoint.selective_ac_option op", 143'772'160);
}

TEST(Torchtitan, TensorParallelismSplitsActivationsAndKeepsTheShards) {
  const Outcome plain = outcome_of(titan(""));
  const Outcome split = outcome_of(titan("--parallelism.tensor_parallel_degree 4"));
  EXPECT_EQ(split.model.parameters, plain.model.parameters);
  EXPECT_NEAR(static_cast<double>(split.resident) / static_cast<double>(plain.resident), 1, 0.02);
  EXPECT_LT(split.peaks.allocated, plain.peaks.allocated / 2);
  EXPECT_GT(
      outcome_of(titan("--parallelism.tensor_parallel_degree 4 --parallelism.disable_loss_parallel")).peaks.allocated,
      split.peaks.allocated);
  EXPECT_LT(outcome_of(titan("--parallelism.context_parallel_degree 4")).peaks.allocated, plain.peaks.allocated / 2);
}

TEST(Torchtitan, ExpertParallelismGathersLess) {
  const std::string job = "--model.name qwen3 --model.flavor debugmodel_moe --training.seq_len 16";
  const Outcome plain = outcome_of(titan(job));
  const Outcome dealt = outcome_of(titan(job + " --parallelism.expert_parallel_degree 4"));
  EXPECT_EQ(dealt.model.parameters, plain.model.parameters);
  EXPECT_EQ(dealt.resident, plain.resident);
  EXPECT_LT(dealt.peaks.allocated, plain.peaks.allocated);
}

TEST(Torchtitan, FlavorsHaveTheirPublishedSizes) {
  const auto billions = [](std::string_view model, std::string_view flavor) {
    const Reading reading = titan(text("--model.name {} --model.flavor {}", model, flavor));
    return static_cast<double>(summarize_model(reading.job).parameters) / 1e9;
  };
  EXPECT_NEAR(billions("llama3", "8B"), 8.03, 0.01);
  EXPECT_NEAR(billions("qwen3", "30B-A3B"), 30.53, 0.01);
  EXPECT_NEAR(billions("deepseek_v3", "16B"), 15.71, 0.01);
  EXPECT_NEAR(billions("llama4", "17bx16e"), 107.8, 0.1);
}

TEST(Torchtitan, NamesFollowTheRelease) {
  const std::string old_names = "--training.batch_size 2 --training.tensor_parallel_degree 2";
  EXPECT_THAT(conflicts(titan(old_names, 8, "torchtitan==0.0.2")), IsEmpty());
  EXPECT_THAT(conflicts(titan(old_names)), ElementsAre("refused-setting:error", "refused-setting:error"));
  EXPECT_EQ(titan(old_names, 8, "").job.parallelism.tensor.ranks, 2);
  EXPECT_THROW(titan("--model.flavor 8B", 8, "torchtitan==0.3.0"), BadInput);
}

TEST(Torchtitan, ChecksItsDegreesAndItsBatch) {
  for (const char* flags : {"--parallelism.data_parallel_shard_degree 4", "--training.global_batch_size 100",
                            "--parallelism.context_parallel_degree 4 --training.seq_len 1028"}) {
    EXPECT_THAT(conflicts(titan(flags)), ElementsAre("refused-setting:error")) << flags;
  }
  EXPECT_EQ(titan("--training.global_batch_size 128 --parallelism.tensor_parallel_degree 2").job.accumulation, 4);
  EXPECT_THROW(titan("--parallelism.pipeline_parallel_degree 2"), NotModelled);
}

TEST(Torchtitan, KnowsItsLaunchScriptAndNegatedSwitches) {
  testing::FakeSources sources;
  sources.documents["job.toml"] = Value::Map{{"compile", Value::Map{{"enable", true}}}};
  const auto read = [&](std::string_view flags) {
    return read_job(testing::request_for(text("NGPU=4 CONFIG_FILE=job.toml ./run_train.sh {}", flags), "", "8xH100"),
                    sources);
  };
  const Job job = read("").job;
  EXPECT_EQ(job.parallelism.ranks, 4);
  EXPECT_TRUE(job.cuda.allocator.expandable_segments);
  EXPECT_TRUE(job.compilation.is_on());
  EXPECT_FALSE(read("--compile.no-enable").job.compilation.is_on());
}

constexpr const char* debug_of_0_3 = "--module llama3 --config llama3_debugmodel ";
constexpr const char* debug_of_0_4 = "--module torchtitan_recipes.tests.models.llama3 --config llama3_debugmodel ";

Reading function(const std::string& config, std::string_view flags = "", int ranks = 8) {
  return titan(config + std::string(flags), ranks, "");
}

TEST(Torchtitan, TheKindOfConfigTellsTheRelease) {
  EXPECT_EQ(function("").stack["torchtitan"].version.str(), "0.2.2");
  EXPECT_EQ(function(debug_of_0_3).stack["torchtitan"].version.str(), "0.3.0");
  EXPECT_EQ(function(debug_of_0_4).stack["torchtitan"].version.str(), "0.4.0");
  EXPECT_THROW(titan(debug_of_0_3, 8, "torchtitan==0.4.0"), BadInput);
  EXPECT_THROW(titan(debug_of_0_4, 8, "torchtitan==0.2.2"), BadInput);
  EXPECT_THROW(function("--module gpt_oss --config gpt_oss_20b"), NotModelled);
}

TEST(Torchtitan, FlagsAndSubcommandsOverrideAStockFunction) {
  const Reading reading = testing::read(
      "MODULE=llama3 CONFIG=llama3_70b ./run_train.sh --training.local_batch_size 2 --compile.enable "
      "activation-checkpoint:none",
      "", "8xH100");
  EXPECT_EQ(reading.job.batch_size, 2);
  EXPECT_EQ(reading.job.rows.tokens, 8192);
  EXPECT_EQ(reading.job.parallelism.tensor.ranks, 8);
  EXPECT_EQ(reading.job.checkpointing, Checkpointing::off);
  EXPECT_TRUE(reading.job.compilation.is_on());
  EXPECT_THAT(reading.unmodelled, IsEmpty());
  EXPECT_EQ(function(debug_of_0_3, "--training.seq_len 64 activation-checkpoint:full").job.rows.tokens, 64);
}

TEST(Torchtitan, RefusesWhatTheReleasesWithFunctionsRefuse) {
  for (const Reading& reading :
       {function(debug_of_0_4, "--parallelism.tensor_parallel_degree 2"),
        function(debug_of_0_3, "--training.seq_len 1001"),
        function("--module qwen3 --config qwen3_moe_debug --parallelism.expert_parallel_degree 2")}) {
    EXPECT_THAT(conflicts(reading), ElementsAre("refused-setting:error"));
  }
}

TEST(Torchtitan, OneChunkOfLogitsIsAliveAtATime) {
  const auto peak = [](std::string_view flags) {
    return outcome_of(function(debug_of_0_3, text("{} activation-checkpoint:full", flags), 1)).peaks.allocated;
  };
  const int64_t logits = int64_t{8} * 2048 * 2048;
  // Whole, they take 2 bytes each and their loss's backward 12. In chunks, a layer's backward sets the peak.
  EXPECT_GT(peak("--loss.num_chunks 1"), 14 * logits);
  EXPECT_LT(peak("--loss.num_chunks 8"), 14 * logits);
}

TEST(Torchtitan, GraphsKeepTheGradientsOnlyIn03) {
  const auto forward = [](const std::string& config, std::string_view flags) {
    return testing::allocated_in(outcome_of(function(config, flags, 1)), Phase::forward);
  };
  const int64_t gradients = 4 * summarize_model(function(debug_of_0_3, "", 1).job).parameters;
  const int64_t kept = forward(debug_of_0_3, "") - forward(debug_of_0_3, "--training.disable_cuda_graphs");
  EXPECT_NEAR(static_cast<double>(kept) / static_cast<double>(gradients), 1, 0.15);
  EXPECT_EQ(forward(debug_of_0_4, ""), forward(debug_of_0_4, "--training.disable_cuda_graphs"));
}

TEST(Torchtitan, RematKeepsEveryMatmulButTheLast) {
  Reading reading = function(debug_of_0_4);
  const int64_t kept = testing::allocated_in(outcome_of(reading), Phase::forward);
  reading.job.selection = {};
  const int64_t full = testing::allocated_in(outcome_of(reading), Phase::forward);
  // Queries, keys, values, attention and its projection, then both halves of the MLP.
  const double expected = 6.0 * 16384 * (5 * 256 + 2 * 768) * 2;
  EXPECT_NEAR(static_cast<double>(kept - full) / expected, 1, 0.15);
}

}  // namespace
}  // namespace willfit
