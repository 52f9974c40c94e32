#include <gmock/gmock.h>

#include "base/error.h"
#include "models/causal_lm.h"
#include "plan/plan.h"
#include "plan/trials.h"
#include "testing/fake_sources.h"

namespace willfit {
namespace {

using testing::allocated_in;
using testing::conflicts;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

// On four cards. `command` has no model, and a later flag replaces an earlier one.
Reading read_swift_job(std::string_view command, std::string_view flags, std::string_view release = "4.6.0") {
  return testing::read(text("NPROC_PER_NODE=4 {} --model small/llama --max_length 2048 {}", command, flags),
                       text("ms-swift=={}", release), "4xA100-80GB");
}

Outcome run_swift(std::string_view command, std::string_view flags) {
  const Reading reading = read_swift_job(command, flags);
  EXPECT_THAT(reading.unmodelled, IsEmpty());
  return run_on(reading.job, reading.gpu);
}

TEST(Swift, HasDefaultsOfItsOwn) {
  const Job job = read_swift_job("swift sft", "").job;
  EXPECT_EQ(job.lora.value_or(Lora{}).rank, 8);
  EXPECT_EQ(job.batch_size * job.accumulation * job.parallelism.ranks, 16);
  EXPECT_EQ(job.autocast, DType::bfloat16);
  EXPECT_EQ(job.checkpointing, Checkpointing::non_reentrant);
  EXPECT_FALSE(job.evaluation);
  const Job older = read_swift_job("swift sft", "", "3.3.0").job;
  EXPECT_EQ(older.checkpointing, Checkpointing::reentrant);
  EXPECT_TRUE(older.evaluation);
}

TEST(Swift, StartsOneProcessUnlessTheEnvironmentAsksForMore) {
  const auto read = [](std::string_view flags) {
    return testing::read(text("swift sft --model small/llama {}", flags), "ms-swift==4.6.0", "2xA100-80GB");
  };
  EXPECT_TRUE(read("").job.parallelism.as<DeviceMap>());
  EXPECT_THAT(conflicts(read("")), ElementsAre("one-process:note"));
  EXPECT_THAT(conflicts(read("--deepspeed zero2")), ::testing::Contains("refused-setting:error"));
}

TEST(Swift, PlansStartTheProcessesThatDeepSpeedNeeds) {
  testing::FakeSources sources;
  const Request request = testing::request_for("swift sft --model small/llama --max_length 64 --deepspeed zero2",
                                               "ms-swift==4.6.0", "2xA100-80GB");
  const Advice advice = plan(request, sources, {});
  ASSERT_FALSE(advice.plans.empty());
  const Estimate mended = check(with_changes(request, advice.plans.front().changes), sources);
  EXPECT_EQ(mended.reading.job.parallelism.ranks, 2);
  EXPECT_THAT(mended.reading.refused, IsEmpty());
}

TEST(Swift, KnowsItsShardingConfigsByName) {
  const Job job = read_swift_job("swift sft", "--deepspeed zero3_offload").job;
  const Zero* zero = job.parallelism.as<Zero>();
  ASSERT_TRUE(zero);
  EXPECT_TRUE(zero->stage == 3 && zero->offloads_parameters && !zero->overlaps);
  const Reading sharded = read_swift_job("swift sft", "--fsdp fsdp2");
  EXPECT_TRUE(sharded.job.parallelism.as<Fsdp>());
  EXPECT_THAT(conflicts(sharded), IsEmpty());
  EXPECT_THAT(sharded.unmodelled, IsEmpty());
}

TEST(Swift, ReportsWhatItRefuses) {
  for (const auto& [command, flags] :
       {std::pair{"swift sft", "--packing true"},
        {"swift sft", "--sequence_parallel_size 4"},
        {"swift rlhf", "--ref_model other"},
        {"swift rlhf", "--rlhf_type grpo --num_generations 4 --use_vllm true"},
        {"swift rlhf", "--rlhf_type orpo --packing true --attn_impl flash_attn"},
        {"swift rlhf", "--rlhf_type rm --sequence_parallel_size 2"},
        {"swift rlhf", "--rlhf_type grpo --num_generations 4 --use_liger_kernel true --log_entropy true"},
        {"swift sft", "--fsdp fsdp2 --save_only_model true"},
        {"megatron sft", "--group_by_length true"},
        {"megatron sft", "--recompute_method uniform"}}) {
    EXPECT_THAT(conflicts(read_swift_job(command, flags)), ElementsAre("refused-setting:error")) << flags;
  }
  EXPECT_THROW(read_swift_job("swift infer", ""), NotModelled);
  EXPECT_THROW(read_swift_job("swift sft", "--tuner_type boft"), NotModelled);
  EXPECT_THROW(read_swift_job("swift sft", "--tuner_type lorra"), BadInput);
  EXPECT_THAT(conflicts(read_swift_job("swift sft", "--tuner_type full", "3.12.0")),
              ElementsAre("ignored-setting:warning"));
  EXPECT_THROW(read_swift_job("swift sft", "--sequence_parallel_size 3"), BadInput);
  EXPECT_THROW(read_swift_job("megatron sft", "--tuner_type lora --target_modules q_proj"), BadInput);
}

TEST(Swift, WeightsOnTokensUndoLigersFusedLoss) {
  const Reading reading = read_swift_job("swift sft", "--use_liger_kernel true --loss_scale hermes");
  EXPECT_EQ(reading.job.loss.kind, Loss::Kind::whole_logits);
  EXPECT_THAT(conflicts(reading), ElementsAre("ignored-setting:warning"));
}

TEST(Swift, ARerankerTakesEightRowsOfEachExample) {
  const Reading reading = read_swift_job("swift sft", "--task_type generative_reranker");
  EXPECT_EQ(reading.job.rows_of(2), 16);
  const int64_t whole_logits = int64_t{8} * 2048 * 8000 * 2;
  EXPECT_LT(run_on(reading.job, reading.gpu).peaks.allocated, 2 * whole_logits);
}

TEST(Swift, ATeacherIsLoadedBesideTheStudent) {
  const std::string_view flags = "--rlhf_type gkd --lmbda 0 --tuner_type full";
  const int64_t alone = run_swift("swift rlhf", flags).resident;
  const Outcome taught = run_swift("swift rlhf", text("{} --teacher_model 8b", flags));
  EXPECT_NEAR(testing::gib(taught.resident - alone), testing::gib(2 * int64_t{8'030'261'248}), 0.05);
}

TEST(Swift, OffloadMakesRoomForTheEngine) {
  const std::string_view flags =
      "--rlhf_type grpo --model 8b --num_generations 4 --use_vllm true --vllm_mode colocate --sleep_level 1 "
      "--vllm_gpu_memory_utilization 0.6 --vllm_max_model_len 1024";
  for (const char* command : {"swift rlhf --tuner_type lora", "megatron rlhf --tuner_type lora"}) {
    const int64_t kept = allocated_in(run_swift(command, flags), Phase::rollout);
    const int64_t moved = allocated_in(run_swift(command, text("{} --offload_model true", flags)), Phase::rollout);
    EXPECT_NEAR(testing::gib(kept - moved), 15, 0.5) << command;
  }
}

TEST(Swift, OlderNamesOfTheCompletionLengthWin) {
  const std::string_view flags = "--rlhf_type grpo --num_generations 4 --max_completion_length 64 --max_new_tokens 96";
  EXPECT_EQ(read_swift_job("swift rlhf", flags).job.new_tokens(), 96);
}

TEST(SequenceSplit, FourRanksHoldAQuarterOfWhatARowTakes) {
  const auto above_state = [](std::string_view flags) {
    const Outcome outcome = run_swift(
        "swift sft",
        text("--attn_impl flash_attn --padding_free true --gradient_checkpointing false --loss_scale react {}", flags));
    return static_cast<double>(allocated_in(outcome, Phase::forward) - outcome.resident);
  };
  const double whole = above_state("--max_length 65536");
  EXPECT_NEAR(above_state("--max_length 65536 --sequence_parallel_size 2") / whole, 0.5, 0.02);
  EXPECT_NEAR(above_state("--max_length 65536 --sequence_parallel_size 4") / whole, 0.25, 0.02);
  const SequenceSplit split = read_swift_job("swift sft", "--sequence_parallel_size 4").job.sequence;
  EXPECT_TRUE(split.ulysses == 2 && split.ring == 2);  // the model has two key heads
}

TEST(SequenceSplit, AxolotlChangedItsWayIn020) {
  const auto split = [](std::string_view release) {
    return testing::read(
               "axolotl train --base_model small/llama --flash_attention --sample_packing --context_parallel_size 4",
               release, "4xA100-80GB")
        .job.sequence;
  };
  EXPECT_EQ(split("axolotl==0.12.2").ring, 4);
  EXPECT_EQ(split("axolotl==0.12.2").kind, SequenceSplit::Ring::gathered_by_head);
  EXPECT_EQ(split("axolotl==0.21.0").ulysses, 2);
}

TEST(SequenceSplit, AcceleratesNeedsTheRightSharding) {
  const auto read = [](std::string_view flags) {
    return testing::read(text("accelerate launch {} train.py --model_name_or_path small/llama --max_length 64", flags),
                         "transformers==5.0.0", "4xA100-80GB");
  };
  const Reading ulysses = read("--use_deepspeed --parallelism_config_sp_size 2");
  EXPECT_EQ(ulysses.job.sequence.ulysses, 2);
  EXPECT_THAT(ulysses.refused, IsEmpty());
  EXPECT_EQ(read("--use_fsdp --fsdp_version 2 --parallelism_config_cp_size 4").job.sequence.ring, 4);
  EXPECT_THAT(conflicts(read("--parallelism_config_cp_size 4")), ElementsAre("refused-setting:error"));
}

TEST(HubMegatron, HasTheParametersOfTransformersModel) {
  for (const char* type :
       {"llama", "qwen2", "qwen3", "qwen2_moe", "qwen3_moe", "mixtral", "gemma2", "glm4", "qwen3_next"}) {
    const Reading reading = read_swift_job("megatron sft", text("--model small/{}", type));
    EXPECT_EQ(run_on(reading.job, reading.gpu).model.parameters, count_parameters(reading.job.architecture)) << type;
  }
  EXPECT_THROW(read_swift_job("megatron sft", "--model small/granitemoehybrid"), NotModelled);
}

TEST(HubMegatron, OnlyAdaptersHaveGradientsAndState) {
  const Outcome outcome = run_swift("megatron sft", "--model 8b --tuner_type lora --max_length 64");
  // Of each layer: linear_qkv, linear_proj, linear_fc1 and linear_fc2.
  const int64_t adapters = int64_t{32} * 8 * ((4096 + 6144) + (4096 + 4096) + (4096 + 28672) + (14336 + 4096));
  EXPECT_EQ(outcome.model.trained_parameters, adapters);
  const int64_t expected = 2 * outcome.model.parameters + (2 + 4 + 12 / 4) * adapters;
  EXPECT_NEAR(testing::gib(outcome.resident), testing::gib(expected), 0.08);
}

TEST(HubMegatron, OffloadLeavesMasterWeightsUnlessTheOptimizerIsPrecisionAware) {
  const auto bytes_each = [](std::string_view flags) {
    const Outcome outcome = run_swift("megatron sft", text("--model 8b --max_length 64 {}", flags));
    return static_cast<double>(outcome.resident) / static_cast<double>(outcome.model.parameters);
  };
  const double whole = bytes_each("");
  EXPECT_NEAR(whole - bytes_each("--optimizer_cpu_offload true"), 8.0 / 4, 0.02);
  EXPECT_NEAR(whole - bytes_each("--optimizer_cpu_offload true --use_precision_aware_optimizer true"), 12.0 / 4, 0.02);
}

TEST(HubMegatron, DpoInFullKeepsAReference) {
  const Outcome alone = run_swift("megatron sft", "--model 8b --max_length 64");
  const Outcome compared = run_swift("megatron rlhf", "--model 8b --max_length 64 --rlhf_type dpo");
  EXPECT_NEAR(testing::gib(compared.resident - alone.resident), testing::gib(alone.model.weight_bytes), 0.05);
}

TEST(HubMegatron, KeepsTheTeachersLogitsOfEveryMicroBatch) {
  const auto forward = [](std::string_view flags) {
    return allocated_in(
        run_swift("megatron rlhf", text("--rlhf_type gkd --lmbda 0 --teacher_model small/qwen3 {}", flags)),
        Phase::forward);
  };
  EXPECT_NEAR(testing::gib(forward("--global_batch_size 48") - forward("--global_batch_size 8")),
              testing::gib(int64_t{10} * 2048 * 8000 * 2), 0.005);
  EXPECT_EQ(forward("--global_batch_size 48 --gkd_logits_topk 8"),
            forward("--global_batch_size 8 --gkd_logits_topk 8"));
}

TEST(HubMegatron, ATeacherHasThePolicysDegreesAndCanWaitOnTheHost) {
  const std::string_view flags = "--rlhf_type gkd --lmbda 0 --teacher_model 8b --tensor_model_parallel_size 2";
  const int64_t kept = run_swift("megatron rlhf", flags).resident;
  const int64_t moved = run_swift("megatron rlhf", text("{} --offload_teacher_model true", flags)).resident;
  EXPECT_NEAR(testing::gib(kept - moved), testing::gib(8'030'261'248), 0.05);
}

TEST(HubMegatron, EmbeddingsAndRerankersMakeNoLogits) {
  for (const char* task : {"embedding", "generative_reranker"}) {
    const Reading reading = read_swift_job("megatron sft", text("--task_type {} --model 8b", task));
    const Outcome outcome = run_on(reading.job, reading.gpu);
    const int64_t head = std::string_view(task) == "embedding" ? int64_t{128256} * 4096 : 0;
    EXPECT_EQ(outcome.model.parameters, 8'030'261'248 - head);
    const auto forward = [](std::string_view flags) {
      const Outcome small = run_swift("megatron sft", flags);
      return allocated_in(small, Phase::forward) - small.resident;
    };
    const int64_t rows = reading.job.rows_of(1);
    EXPECT_GT(
        forward(text("--micro_batch_size {} --global_batch_size 32", rows)) - forward(text("--task_type {}", task)),
        rows * 2048 * 8000 * 4);
  }
}

TEST(HubMegatron, RunsAFrozenTowerOverTheImages) {
  Reading reading = read_swift_job("megatron sft", "--model small/qwen2_5_vl --max_pixels 802816");
  EXPECT_THAT(reading.unmodelled, IsEmpty());
  const double with_images = run_on(reading.job, reading.gpu).micro_batch.flops;
  reading.job.rows.image_tokens = 0;
  EXPECT_GT(with_images, run_on(reading.job, reading.gpu).micro_batch.flops);
}

TEST(HubMegatron, ADraftLayerScoresTheVocabularyAgain) {
  const auto forward = [](std::string_view flags) {
    const Outcome outcome = run_swift("megatron sft", flags);
    return allocated_in(outcome, Phase::forward) - outcome.resident;
  };
  EXPECT_GT(forward("--mtp_num_layers 1") - forward(""), int64_t{2048} * 8000 * 4);
}

}  // namespace
}  // namespace willfit
