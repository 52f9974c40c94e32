#include <gmock/gmock.h>

#include "base/error.h"
#include "testing/fake_sources.h"

namespace willfit {
namespace {

using testing::conflicts;
using ::testing::Contains;
using ::testing::ElementsAre;
using testing::gib;
using ::testing::IsEmpty;

std::string axolotl_command(std::string_view flags) {
  return text("axolotl train --base_model 8b --lora_r 16 --lora_target_linear {}", flags);
}

Reading axolotl_job(std::string_view flags, std::string_view version, std::string_view gpus = "2xH100") {
  return testing::read(axolotl_command(flags), text("axolotl=={}", version), gpus);
}

constexpr std::string_view cut = "--plugins axolotl.integrations.cut_cross_entropy.CutCrossEntropyPlugin";

TEST(Axolotl, AReleaseBringsItsOwnStack) {
  const Stack stack = axolotl_job("--adapter lora --rl dpo", "0.8.1").stack;
  EXPECT_EQ(stack["trl"].version.str(), "0.16.1");
  EXPECT_EQ(stack["transformers"].version.str(), "4.51.0");
  testing::FakeSources sources;
  sources.installed = {{"axolotl", "0.8.1"}};
  EXPECT_EQ(read_job(testing::request_for("trl sft --model_name_or_path 8b", ""), sources).stack["trl"].from,
            Stack::From::newest);
}

TEST(Axolotl, ConflictsDependOnTheRelease) {
  struct Row {
    std::string flags;
    const char* version;
    std::vector<std::string> found;
  };
  const std::string qlora = "--adapter qlora --load_in_4bit ";
  for (const Row& row : std::vector<Row>{
           {"--adapter lora --load_in_4bit", "0.12.0", {"lora-not-qlora:warning"}},
           {"--adapter qlora", "0.18.0", {"refused-setting:error"}},
           {qlora + "--rl dpo --lora_mlp_kernel", "0.8.1", {"lora-kernels-refused:error"}},
           {qlora + "--rl dpo --lora_mlp_kernel", "0.21.0", {}},
           {qlora + "--lora_o_kernel --lora_dropout 0.05", "0.8.1", {"lora-kernels-skipped:warning"}},
           {qlora + "--lora_o_kernel --lora_dropout 0.05", "0.18.0", {}},
           {qlora + "--lora_o_kernel --fsdp full_shard", "0.8.1", {"lora-kernels-refused:error"}},
           {"--adapter lora --load_in_8bit --lora_o_kernel", "0.18.0", {"lora-kernels-refused:error"}},
           {"--gradient_checkpointing offload", "0.8.1", {"offload-checkpointing-crash:error"}},
           {"--gradient_checkpointing offload", "0.9.0", {}},
           {text("--rl dpo {}", cut), "0.8.1", {"fused-loss-without-labels:warning"}},
           {text("--rl dpo --base_model small/gemma3 {}", cut), "0.8.1", {"fused-loss-without-labels:error"}},
           {qlora + "--rl dpo --gradient_checkpointing --deepspeed zero3.json",
            "0.8.1",
            {"qlora-zero3-checkpointing:warning"}},
           {qlora + "--rl dpo --gradient_checkpointing --gradient_checkpointing_kwargs.use_reentrant",
            "0.18.0",
            {"refused-setting:error"}},
           {qlora + "--rl kto --fsdp_version 2 --fsdp_config.reshard_after_forward",
            "0.18.0",
            {"refused-setting:error"}},
           {"--overrides_of_model_config.rope_scaling.factor 0.5", "0.8.1", {"rope-scaling:note"}},
           {"--rl dpo --pad_to_sequence_len", "0.18.0", {"ignored-setting:warning"}},
           {"--rl dpo --eval_batch_size 1", "0.9.2", {"ignored-setting:warning"}},
           {"--rl dpo --eval_batch_size 1", "0.10.0", {}},
           {"--liger_rope", "0.18.0", {"ignored-setting:warning"}}}) {
    EXPECT_EQ(conflicts(axolotl_job(row.flags, row.version)), row.found) << row.flags << " on " << row.version;
  }
}

TEST(Axolotl, PlainLoraStopsBeingQuantised) {
  EXPECT_TRUE(axolotl_job("--adapter lora --load_in_4bit", "0.12.2").job.loading.quantization);
  EXPECT_FALSE(axolotl_job("--adapter lora --load_in_4bit", "0.13.0").job.loading.quantization);
}

TEST(Axolotl, ItsStockZero2AlsoOffloads) {
  const Reading reading = axolotl_job("--deepspeed deepspeed_configs/zero2.json", "0.18.0");
  EXPECT_TRUE(reading.job.parallelism.as<Zero>()->offloads_optimizer);
  EXPECT_TRUE(reading.job.cuda.allocator.expandable_segments);
  EXPECT_THROW(axolotl_job("--deepspeed mine.json", "0.18.0"), BadInput);
}

TEST(Axolotl, FindingsUseItsOwnNames) {
  const Reading reading = axolotl_job("--micro_batch_size 3 --optimizer adamw_bnb_8bit --micro_batchsize 2", "0.18.0");
  EXPECT_EQ(reading.job.batch_size, 3);
  EXPECT_EQ(reading.names.batch_size.name, "micro_batch_size");
  EXPECT_EQ(reading.job.optimizer.kind, OptimizerKind::adam_8bit);
  EXPECT_THAT(reading.unmodelled, ElementsAre(::testing::HasSubstr("Did you mean micro_batch_size?")));
}

TEST(Axolotl, LoraKernelsAndCutLossSaveWhatTheyDoNotKeep) {
  const auto peak = [](std::string_view flags) {
    return gib(
        testing::simulate(axolotl_command(text("--adapter lora --sequence_len 4096 --flash_attention {}", flags)),
                          "axolotl==0.18.0", "H100")
            .peaks.allocated);
  };
  const double plain = peak("--lora_mlp_kernel false");
  // The activation's result, the down projection's input, and a copy of the input for each other projection but o_proj.
  EXPECT_NEAR(plain - peak(""), 32 * 4096.0 * 2 * (2 * 14336 + 4 * 4096) / GiB, 1);
  EXPECT_NEAR(plain - peak(text("--lora_mlp_kernel false {}", cut)), 3 * 4096.0 * 128256 * 4 / GiB, 0.6);
}

TEST(Axolotl, FusedExpertsCanBeQuantisedAndAdapted) {
  const auto summary = [](std::string_view flags) {
    return summarize_model(
        axolotl_job(text("--base_model small/mixtral --adapter qlora --load_in_4bit {}", flags), "0.18.0").job);
  };
  constexpr double experts = 3.0 * 4 * 3 * 256 * 704;
  EXPECT_NEAR(static_cast<double>(summary("").weight_bytes - summary("--quantize_moe_experts").weight_bytes),
              experts * 3.5, experts * 0.1);
  EXPECT_EQ(summary("").lora.fused_experts, 0);
  EXPECT_EQ(summary("--quantize_moe_experts --lora_target_parameters mlp.experts.down_proj").lora.fused_experts, 3);
}

TEST(Axolotl, PatternsChooseModules) {
  const Job some =
      testing::read(
          R"(axolotl train --base_model 8b --adapter lora --lora_r 8 --lora_target_modules model.layers.[\d].mlp.(up|down)_proj)",
          "")
          .job;
  EXPECT_EQ(summarize_model(some).lora.linears, 20);
  EXPECT_EQ(summarize_model(axolotl_job("--unfrozen_parameters ^lm_head.weight$", "0.18.0").job).trained_parameters,
            128256 * 4096);
  EXPECT_THROW(axolotl_job("--unfrozen_parameters (", "0.18.0"), BadInput);
}

Reading factory_job(std::string_view settings, std::string_view gpus = "H100") {
  return testing::read(text("llamafactory-cli train model_name_or_path=8b do_train=true bf16=true {}", settings),
                       "llamafactory==0.9.5", gpus);
}

TEST(LlamaFactory, DefaultsToCheckpointedLoraOnEveryLinear) {
  const Reading reading = factory_job("");
  EXPECT_EQ(summarize_model(reading.job).lora.linears, 7 * 32);
  EXPECT_EQ(reading.job.checkpointing, Checkpointing::reentrant);
  EXPECT_EQ(reading.job.rows.tokens, 2048);
  EXPECT_THAT(reading.unmodelled, IsEmpty());
  EXPECT_EQ(summarize_model(factory_job("lora_target=q_proj,v_proj").job).lora.linears, 2 * 32);
}

TEST(LlamaFactory, TrainedWeightsBecomeFloatUnlessZero3OrPureBf16) {
  const auto bytes_each = [](std::string_view settings) {
    const ModelSummary model = summarize_model(factory_job(text("finetuning_type=full {}", settings), "2xH100").job);
    return model.weight_bytes / model.parameters;
  };
  EXPECT_EQ(bytes_each(""), 4);
  EXPECT_EQ(bytes_each("pure_bf16=true"), 2);
  EXPECT_EQ(bytes_each("deepspeed=examples/deepspeed/ds_z3_config.json"), 2);
}

TEST(LlamaFactory, FreezeTrainsTheLastLayersAndTheTowerStaysFrozen) {
  EXPECT_EQ(summarize_model(factory_job("finetuning_type=freeze").job).trained_parameters, 2 * 218'112'000);
  const auto adapted = [](std::string_view settings) {
    return summarize_model(factory_job(text("model_name_or_path=small/gemma3 {}", settings)).job).lora.linears;
  };
  EXPECT_EQ(adapted(""), 3 * 7);
  EXPECT_EQ(adapted("freeze_vision_tower=false"), 3 * 7 + 2 * 6);
}

}  // namespace
}  // namespace willfit
