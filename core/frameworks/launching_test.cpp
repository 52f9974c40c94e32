#include <gmock/gmock.h>

#include "base/error.h"
#include "testing/fake_sources.h"

namespace willfit {
namespace {

using testing::conflicts;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

Reading launch(std::string_view launcher, std::string_view flags = "", std::string_view gpus = "8xH100") {
  return testing::read(text("{} train.py --model_name_or_path 8b --max_length 8 {}", launcher, flags),
                       "transformers==4.57.6", gpus);
}

TEST(Launchers, EachSaysHowManyRanksThereAre) {
  for (const auto& [launcher, ranks] : std::vector<std::pair<const char*, int>>{
           {"torchrun", 1},
           {"torchrun --standalone --nproc-per-node 4", 4},
           {"python -m torch.distributed.run --nnodes=2:4 --nproc_per_node=gpu", 16},
           {"deepspeed", 8},
           {"deepspeed --include localhost:0,3", 2},
           {"deepspeed --num_nodes 3 --num_gpus 2", 6},
           {"accelerate launch", 8},
           {"accelerate launch --multi_gpu --num_machines 2 --num_processes 8", 8},
           {"accelerate launch --gpu_ids 1,2,3", 3},
           {"CUDA_VISIBLE_DEVICES=4,5 nohup accelerate launch", 2},
           {"CUDA_VISIBLE_DEVICES=4 python", 1}}) {
    EXPECT_EQ(launch(launcher).job.parallelism.ranks, ranks) << launcher;
  }
}

TEST(Launchers, MoreRanksThanCardsIsAnError) {
  EXPECT_THAT(conflicts(launch("torchrun --nproc_per_node 9")), ElementsAre("too-many-ranks:error"));
  EXPECT_THAT(conflicts(launch("CUDA_VISIBLE_DEVICES=0 accelerate launch --num_processes 2")),
              ElementsAre("too-many-ranks:error"));
  EXPECT_THROW(launch("torchrun --nproc_per_node many"), BadInput);
  EXPECT_THROW(testing::read("torchrun --nproc_per_node"), BadInput);
}

TEST(Launchers, TheSmallestOfUnlikeCardsIsJudgedAndPeersCostNccl) {
  const Reading reading = launch("accelerate launch", "", "RTX4090,RTX3060");
  EXPECT_EQ(reading.gpu.name, "RTX3060");
  EXPECT_GT(reading.nccl_bytes, 0);
  EXPECT_GT(launch("accelerate launch").nccl_bytes, reading.nccl_bytes);
  EXPECT_EQ(launch("torchrun").nccl_bytes, 0);
}

Reading with_deepspeed(std::string_view settings, std::string_view flags = "", std::string_view gpus = "8xH100") {
  std::string all(flags);
  for (const std::string& setting : split(settings, " ")) all += " --deepspeed." + setting;
  return launch("deepspeed", all, gpus);
}

TEST(DeepSpeed, AutoFollowsTheHiddenSize) {
  const Reading reading = with_deepspeed(
      "zero_optimization.stage=3 zero_optimization.reduce_bucket_size=auto "
      "zero_optimization.stage3_prefetch_bucket_size=auto bf16.enabled=auto",
      "--bf16");
  const Zero& zero = *reading.job.parallelism.as<Zero>();
  EXPECT_EQ(zero.reduce_bucket, 4096 * 4096);
  EXPECT_EQ(zero.prefetch_bucket, 15'099'494);
  EXPECT_EQ(zero.dtype, DType::bfloat16);
  EXPECT_FALSE(reading.job.autocast);
  EXPECT_THAT(reading.unmodelled, IsEmpty());
}

TEST(DeepSpeed, WhatItWouldRefuseOrNotDoIsAFinding) {
  const std::string stage = "zero_optimization.stage=3 ";
  const Reading misspelt = with_deepspeed(
      stage + "zero_optimization.offload_parameters.device=cpu zero_optimization.offload_parameters.pin_memory=true");
  ASSERT_THAT(conflicts(misspelt), ElementsAre("deepspeed-unknown-key:error"));
  EXPECT_THAT(misspelt.findings.front().fix, HasSubstr("offload_param"));
  EXPECT_THAT(conflicts(with_deepspeed(stage + "train_batch_size=64")), IsEmpty());
  EXPECT_THAT(conflicts(with_deepspeed(stage + "train_batch_size=32")), ElementsAre("deepspeed-mismatch:error"));
  EXPECT_THAT(conflicts(with_deepspeed(stage + "zero_optimization.offload_optimizer.device=none", "", "H100")),
              ElementsAre("nothing-to-shard:warning"));
  EXPECT_THAT(conflicts(with_deepspeed(stage + "zero_optimization.offload_optimizer.device=cpu", "--optim adamw_8bit")),
              ElementsAre("offload-replaces-optimizer:warning"));
  EXPECT_THAT(with_deepspeed(stage + "zero_optimization.zero_hpz_partition_size=4").unmodelled,
              ElementsAre(HasSubstr("zero_hpz")));
}

TEST(DeepSpeed, SetWinsOverTheFileAndNullRemovesFromIt) {
  testing::FakeSources sources;
  const Value::Map offload{{"device", "cpu"}};
  sources.documents["ds.json"] =
      Value::Map{{"zero_optimization", Value::Map{{"stage", 2}, {"offload_optimizer", offload}}}};
  Request request = testing::request_for("trl sft --model_name_or_path 8b --deepspeed ds.json", "", "2xH100");
  EXPECT_TRUE(read_job(request, sources).job.parallelism.as<Zero>()->offloads_optimizer);
  request.set = {{"deepspeed.zero_optimization.stage", 3}, {"deepspeed.zero_optimization.offload_optimizer", {}}};
  const Zero zero = *read_job(request, sources).job.parallelism.as<Zero>();
  EXPECT_EQ(zero.stage, 3);
  EXPECT_FALSE(zero.offloads_optimizer);
  request.set = {{"deepspeed", {}}};
  EXPECT_TRUE(read_job(request, sources).job.parallelism.as<Replicas>());
}

TEST(DeepSpeed, AReleaseWithAKnownFaultNeverPlainlyFits) {
  const std::string command = "trl sft --model_name_or_path small/llama --accelerate_config zero3";
  EXPECT_EQ(testing::check(command, "deepspeed==0.16.3", "2xH100").verdict(), Verdict::fits);
  const Estimate faulty = testing::check(command, "deepspeed==0.16.4", "2xH100");
  EXPECT_EQ(faulty.verdict(), Verdict::tight);
  EXPECT_EQ(std::ranges::count(faulty.findings, "known-memory-fault", &Finding::code), 1);
}

TEST(Fsdp, AMisspeltChoiceIsNotTakenForTheDefault) {
  for (const char* flag :
       {"--fsdp_auto_wrap_policy TRANSFORMER_WRAP", "--fsdp_backward_prefetch PRE", "--fsdp_state_dict_type SHARDED",
        "--mixed_precision bfloat16", "--distributed_type FSDP2"}) {
    EXPECT_THROW(launch(text("accelerate launch --use_fsdp {}", flag)), BadInput) << flag;
  }
}

TEST(Fsdp, FourBitWeightsMustPassForTheModelsDtype) {
  const std::string_view launcher = "accelerate launch --use_fsdp";
  EXPECT_THAT(conflicts(launch(launcher, "--use_peft --load_in_4bit --dtype bfloat16")), IsEmpty());
  EXPECT_THAT(conflicts(launch(launcher, "--use_peft --load_in_4bit --dtype bfloat16 --bnb_4bit_quant_storage uint8")),
              ElementsAre("fsdp-packed-weights:error"));
}

}  // namespace
}  // namespace willfit
