#include "loops/pretrain.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "testing/fake_sources.h"
#include "testing/property.h"

namespace willfit {
namespace {

using testing::any_from;
using testing::conflicts;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr int64_t tokens = 2048;
constexpr int64_t hidden = 1024;
constexpr int64_t one_input = tokens * hidden * 2;
constexpr std::string_view experts = "--num-experts 8 --moe-grouped-gemm --moe-token-dispatcher-type alltoall ";

// A later flag replaces an earlier one.
std::string pretraining(std::string_view flags) {
  return text(
      "torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 16 --hidden-size {} --ffn-hidden-size 4096 --swiglu "
      "--num-attention-heads 16 --vocab-size 1024 --normalization RMSNorm --position-embedding-type rope "
      "--disable-bias-linear --untie-embeddings-and-output-weights --attention-dropout 0 --hidden-dropout 0 "
      "--seq-length {} --micro-batch-size 1 --global-batch-size 256 --bf16 --no-create-attention-mask-in-dataloader "
      "--mock-data {}",
      hidden, tokens, flags);
}

Reading read(std::string_view flags) {
  return testing::read(pretraining(flags), "megatron-core==0.15.0", "8xH100-80GB");
}
Estimate check(std::string_view flags, std::string_view gpus = "8xH100-80GB") {
  return testing::check(pretraining(flags), "megatron-core==0.15.0", gpus);
}

int64_t above_state(std::string_view flags, int64_t stage = 0) {
  Reading reading = read(flags);
  reading.job.stage = stage;
  const Outcome outcome = run_on(reading.job, reading.gpu);
  return testing::allocated_in(outcome, Phase::forward) - outcome.resident;
}

double state_per_parameter(std::string_view flags) {
  const Reading reading = read(text("--num-layers 64 {}", flags));
  const Outcome outcome = run_on(reading.job, reading.gpu);
  return static_cast<double>(outcome.resident) / static_cast<double>(outcome.model.parameters);
}

// What 16 more layers add to the peak, for each of them, in layer inputs.
double kept_by_layer(std::string_view flags) {
  const int64_t more = above_state(text("{} --num-layers 32", flags)) - above_state(flags);
  return static_cast<double>(more) / 16 / one_input;
}

std::string error_of(std::string_view flags) {
  try {
    read(flags);
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

TEST(Megatron, CountsLlama2sParameters) {
  const Reading reading = read(
      "--num-layers 80 --hidden-size 8192 --ffn-hidden-size 28672 --num-attention-heads 64 "
      "--group-query-attention --num-query-groups 8 --vocab-size 32000");
  EXPECT_EQ(run_on(reading.job, reading.gpu).model.parameters, 68'976'648'192);
}

TEST(Megatron, StateTakesTheBytesThatItsGuideGives) {
  EXPECT_NEAR(state_per_parameter(""), 18, 0.25);
  EXPECT_NEAR(state_per_parameter("--use-distributed-optimizer"), 6 + 12.0 / 8, 0.25);
  EXPECT_NEAR(state_per_parameter("--use-distributed-optimizer --num-distributed-optimizer-instances 2"), 9, 0.25);
  EXPECT_NEAR(state_per_parameter("--use-distributed-optimizer --grad-reduce-in-bf16"), 4 + 12.0 / 8, 0.25);
  EXPECT_NEAR(state_per_parameter("--use-distributed-optimizer --use-precision-aware-optimizer --exp-avg-dtype bf16 "
                                  "--exp-avg-sq-dtype bf16"),
              6 + 6.0 / 8, 0.25);
  EXPECT_NEAR(
      state_per_parameter("--use-distributed-optimizer --use-precision-aware-optimizer --optimizer-cpu-offload"), 6,
      0.25);
  EXPECT_NEAR(state_per_parameter("--fp8-format hybrid"), 20, 0.25);
  EXPECT_NEAR(state_per_parameter("--tensor-model-parallel-size 2"), 9, 0.25);
}

// Two inputs and two norms, the query, key, value and output, and 12 in the MLP.
TEST(Megatron, ALayerKeepsWhatItsKernelsSave) {
  EXPECT_NEAR(kept_by_layer(""), 20, 0.1);
  EXPECT_NEAR(kept_by_layer("--no-bias-swiglu-fusion"), 24, 0.1);
  EXPECT_NEAR(kept_by_layer("--fp8-format hybrid"), 20 - 1 - 2 + 0.5, 0.1);
  EXPECT_NEAR(kept_by_layer("--tensor-model-parallel-size 2"), 4 + 8, 0.1);
  EXPECT_NEAR(kept_by_layer("--tensor-model-parallel-size 2 --sequence-parallel"), 10, 0.1);
  EXPECT_NEAR(kept_by_layer("--context-parallel-size 2"), 10, 0.1);
  EXPECT_NEAR(kept_by_layer("--context-parallel-size 2 --cp-comm-type all_gather"), 10.5, 0.1);
  EXPECT_NEAR(kept_by_layer("--attention-backend unfused"), 20 + 1 + 1 + 32, 0.1);
}

TEST(Megatron, RecomputationDropsWhatItNames) {
  const std::string full = "--recompute-granularity full --recompute-method ";
  EXPECT_NEAR(kept_by_layer(full + "uniform --recompute-num-layers 1"), 1, 0.1);
  EXPECT_NEAR(kept_by_layer(full + "uniform --recompute-num-layers 4"), 0.25, 0.1);
  EXPECT_NEAR(kept_by_layer(full + "block --recompute-num-layers 8"), 20, 0.1);
  EXPECT_NEAR(kept_by_layer(full + "uniform --recompute-num-layers 1 --tensor-model-parallel-size 2 "
                                   "--distribute-saved-activations"),
              0.5, 0.1);
  EXPECT_NEAR(kept_by_layer("--attention-backend unfused --recompute-activations"), 22, 0.1);
  EXPECT_NEAR(kept_by_layer("--recompute-granularity selective --recompute-modules mlp"), 7, 0.1);
  const std::string selective = text("{} --recompute-granularity selective --recompute-modules ", experts);
  EXPECT_NEAR(kept_by_layer(experts) - kept_by_layer(selective + "moe_act layernorm"), 2 * 4 + 1, 0.1);
  EXPECT_NEAR(kept_by_layer(selective + "moe"), 8, 0.1);
}

TEST(Megatron, TheFirstStageHoldsAWholeModelsActivations) {
  const auto layers_held = [](std::string_view flags, int64_t stage) {
    return static_cast<double>(above_state(text("--pipeline-model-parallel-size 4 {}", flags), stage)) / 20 / one_input;
  };
  EXPECT_NEAR(layers_held("", 0), 16, 0.5);
  EXPECT_NEAR(layers_held("", 2), 8, 0.5);
  EXPECT_NEAR(layers_held("--global-batch-size 4", 0), 8, 0.5);
  EXPECT_NEAR(layers_held("--num-layers-per-virtual-pipeline-stage 2", 0), 16 * (1 + 3.0 / 8), 0.5);
}

TEST(Megatron, StagesGetTheirLayers) {
  const auto layers = [](std::string_view flags) {
    std::vector<std::array<int64_t, 2>> runs;
    for (const auto& run : megatron::distinct_stages(read(text("--pipeline-model-parallel-size 4 {}", flags)).job)) {
      runs.push_back({run.last, run.layers});
    }
    return runs;
  };
  using Run = std::array<int64_t, 2>;
  EXPECT_THAT(layers(""), ElementsAre(Run{0, 4}, Run{2, 4}, Run{3, 4}));
  EXPECT_THAT(layers("--decoder-first-pipeline-num-layers 5 --decoder-last-pipeline-num-layers 1"),
              ElementsAre(Run{0, 5}, Run{2, 5}, Run{3, 1}));
  EXPECT_THAT(layers("--num-layers 14 --account-for-embedding-in-pipeline-split --account-for-loss-in-pipeline-split"),
              ElementsAre(Run{0, 3}, Run{2, 4}, Run{3, 3}));
  EXPECT_THAT(layers("--pipeline-model-parallel-layout Et*4|(tt|)*6,L"), ElementsAre(Run{0, 6}, Run{2, 4}, Run{3, 2}));
}

TEST(Megatron, AnswersForTheFullestStage) {
  EXPECT_EQ(check("--pipeline-model-parallel-size 4").reading.job.stage, 0);
  EXPECT_EQ(check("--pipeline-model-parallel-size 4 --vocab-size 256000").reading.job.stage, 3);
}

TEST(Megatron, UnevenRoutingWidensTheRangeUnlessExpertsArePadded) {
  const auto width = [](std::string_view flags) {
    const Need need = check(text("{} --expert-model-parallel-size 4 {}", experts, flags)).need;
    return need.high - need.best;
  };
  // Half as many tokens again, twice routed, through 16 layers that keep 13 inputs' worth.
  EXPECT_GT(width("") - width("--moe-expert-capacity-factor 1 --moe-pad-expert-input-to-capacity"),
            one_input * 16 * 12);
}

TEST(Megatron, NamesTheLeverThatWouldHelp) {
  const auto first_code = [](const Estimate& estimate) { return estimate.findings.at(0).code; };
  EXPECT_EQ(first_code(check("--num-layers 64", "8x20GiB")), "unsharded-optimizer");
  const Estimate estimate = check("--use-distributed-optimizer --micro-batch-size 16", "8xA100-40GB");
  EXPECT_THAT(estimate.findings, IsEmpty());
  EXPECT_EQ(first_code(check("--use-distributed-optimizer --micro-batch-size 32", "8xA100-40GB")), "recomputation-off");
}

TEST(Megatron, DegreesThatDoNotDivideAreErrors) {
  EXPECT_THAT(conflicts(read("")), IsEmpty());
  for (const auto* flags :
       {"--tensor-model-parallel-size 4 --group-query-attention --num-query-groups 2", "--global-batch-size 12",
        "--pipeline-model-parallel-size 4 --num-layers 18", "--context-parallel-size 8 --seq-length 2056",
        "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 3",
        "--num-experts 6 --expert-model-parallel-size 4"}) {
    EXPECT_THAT(conflicts(read(flags)), ElementsAre("uneven-degrees:error")) << flags;
  }
  EXPECT_THAT(conflicts(read("--num-query-groups 2")), ElementsAre("ignored-setting:warning"));
  EXPECT_THAT(conflicts(read("--recompute-granularity full")), ElementsAre("refused-setting:error"));
}

TEST(Megatron, BadInputIsNamed) {
  EXPECT_THAT(error_of("--tensor-model-parallel-size 4 --pipeline-model-parallel-size 4"),
              HasSubstr("tensor_model_parallel_size 4 x pipeline_model_parallel_size 4 needs a multiple of 16 GPUs"));
  EXPECT_THAT(error_of("--num-experts 16 --expert-model-parallel-size 16"), HasSubstr("expert_model_parallel_size 16"));
  EXPECT_THAT(error_of("--num-experts 8 --moe-layer-freq [0]*1+[1]*3"), HasSubstr("each of the 16 layers"));
  EXPECT_THAT(error_of("--num-experts 8 --moe-layer-freq (([1]*9999)*9999)"), HasSubstr("is too long"));
  EXPECT_THAT(error_of("--pipeline-model-parallel-layout E(t*16L"), HasSubstr("leaves a bracket open"));
  EXPECT_THAT(error_of("--use-megatron-fsdp"), HasSubstr("not modelled"));
}

std::string any_flags() {
  constexpr std::array choices{"--sequence-parallel",
                               "--use-distributed-optimizer --overlap-grad-reduce",
                               "--transformer-impl local",
                               "--attention-backend flash",
                               "--attention-backend unfused --attention-dropout 0.1",
                               "--fp8-format hybrid",
                               "--fp8-format hybrid --fp8-param-gather",
                               "--qk-layernorm",
                               "--cp-comm-type a2a",
                               "--group-query-attention --num-query-groups 4",
                               "--multi-latent-attention --q-lora-rank 96",
                               "--num-experts 4 --expert-model-parallel-size 2",
                               "--moe-token-dispatcher-type alltoall",
                               "--no-rope-fusion",
                               "--no-gradient-accumulation-fusion",
                               "--recompute-granularity selective --recompute-modules core_attn layernorm",
                               "--recompute-granularity selective --recompute-modules mlp moe_act mla_up_proj",
                               "--tp-comm-overlap",
                               "--recompute-granularity full --recompute-method block --recompute-num-layers 1",
                               "--seq-length 250",
                               "--num-virtual-stages-per-pipeline-rank 2",
                               "--num-layers 7",
                               "--micro-batch-size 2",
                               "--no-bias-swiglu-fusion"};
  std::string flags = text(
      "--num-layers 8 --global-batch-size 64 --tensor-model-parallel-size {} "
      "--pipeline-model-parallel-size {}",
      any_from(1, 2), any_from(1, 2));
  flags += text(" --context-parallel-size {}", any_from(1, 2));
  for (const auto* choice : choices) flags += any_from(0, 3) == 0 ? text(" {}", choice) : "";
  return flags;
}

TEST(Megatron, FoldedMicroBatchesReachTheSamePeak) {
  testing::for_all(60, [] {
    Reading reading = read(any_flags());
    reading.job.stage = any_from(0, megatron::distinct_stages(reading.job).back().last);
    Device folded(80 * GiB);
    Device whole(80 * GiB);
    RC_ASSERT(train(reading.job, folded).peaks.requested ==
              train(reading.job, whole, {.folds = false, .steps = 3}).peaks.requested);
  });
}

}  // namespace
}  // namespace willfit
