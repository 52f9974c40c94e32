// torch.compile, and the less usual methods of Axolotl and LLaMA-Factory.
#include <gmock/gmock.h>

#include "base/error.h"
#include "testing/fake_sources.h"

namespace willfit {
namespace {

using Extent = Compilation::Extent;

constexpr std::string_view plain_script =
    "train.py --model_name_or_path 8b --dtype bfloat16 --max_length 4096 --per_device_train_batch_size 1 ";
constexpr std::string_view factory_command =
    "llamafactory-cli train --model_name_or_path 8b --do_train --per_device_train_batch_size 1 ";

Reading read_whole(const std::string& command, std::string_view versions, std::string_view gpus = "H100") {
  Reading reading = testing::read(command, versions, gpus);
  EXPECT_THAT(reading.unmodelled, ::testing::IsEmpty()) << command;
  return reading;
}

Outcome run_whole(const std::string& command, std::string_view versions) {
  Device device(largest_size);
  return train(read_whole(command, versions).job, device);
}

Outcome in_factory(std::string_view flags) {
  return run_whole(text("{}{}", factory_command, flags), "llamafactory==0.9.5");
}

Outcome in_axolotl(std::string_view flags) {
  return run_whole(text("axolotl train --base_model 8b --sequence_len 2048 {}", flags), "axolotl==0.18.0");
}

double gib_in(const Outcome& outcome, Phase phase) { return testing::gib(testing::allocated_in(outcome, phase)); }

TEST(Compiling, EachSwitchIsRead) {
  const auto compilation = [](std::string_view launcher, std::string_view flags) {
    return read_whole(text("{} {}{}", launcher, plain_script, flags), "").job.compilation;
  };
  EXPECT_EQ(compilation("python", "--torch_compile").extent, Extent::model);
  EXPECT_TRUE(compilation("python", "--torch_compile_mode reduce-overhead").uses_cuda_graphs);
  EXPECT_FALSE(compilation("python", "--torch_compile_backend eager").is_on());
  EXPECT_FALSE(compilation("TORCHDYNAMO_DISABLE=1 python", "--torch_compile").is_on());
  EXPECT_EQ(compilation("accelerate launch --dynamo_backend inductor", "").extent, Extent::model);
  EXPECT_FALSE(compilation("accelerate launch --dynamo_backend no", "").is_on());
  const std::string axolotl = "axolotl train --base_model 8b --torch_compile_mode default ";
  EXPECT_FALSE(read_whole(axolotl, "axolotl==0.18.0").job.compilation.is_on());
  EXPECT_TRUE(read_whole(axolotl + "--torch_compile auto", "axolotl==0.18.0").job.compilation.is_on());
}

TEST(Compiling, SavesActivationsAndCostsGradientsThatAccumulate) {
  const auto run = [](std::string_view flags) { return run_whole(text("python {}{}", plain_script, flags), ""); };
  EXPECT_LT(gib_in(run("--use_peft --torch_compile"), Phase::backward), gib_in(run("--use_peft"), Phase::backward) - 5);
  const std::string full = "--gradient_checkpointing --gradient_accumulation_steps 2 --max_length 64 ";
  EXPECT_NEAR(gib_in(run(full + "--torch_compile"), Phase::backward) - gib_in(run(full), Phase::backward), 14, 1);
}

TEST(Extras, LeanOptimizersHoldTheirState) {
  const auto state = [](std::string_view flags) {
    return gib_in(in_factory(text("--finetuning_type full --pure_bf16 --cutoff_len 16 {}", flags)), Phase::save) -
           14.96;
  };
  EXPECT_NEAR(state("--use_adam_mini"), 14.96, 0.2);
  EXPECT_NEAR(state("--use_badam"), 12 * 218.1e6 / GiB, 0.2);
  // Two copies of the embedding and the head, and for each layer two of [long side, 128] and one of [128, short side].
  constexpr double projected = 2 * (4 * 4096 + 3 * 14336) + (5 * 4096) + (2 * 1024);
  EXPECT_NEAR(state("--use_galore --galore_rank 128"), 2 * ((4.0 * 128256 * 4096) + (32 * 128 * projected)) / GiB, 0.2);
}

TEST(Extras, LayerwiseStepsDropEachGradient) {
  const std::string flags = "--finetuning_type full --pure_bf16 --cutoff_len 16 --use_apollo ";
  EXPECT_LT(in_factory(flags + "--apollo_layerwise").peaks.allocated, in_factory(flags).peaks.allocated - 10 * GiB);
}

TEST(Extras, OftTrainsTheAnglesOfEachBlock) {
  EXPECT_EQ(in_factory("--finetuning_type oft --cutoff_len 16").model.trained_parameters,
            32 * ((6 * 4096 + 14336) / 32) * (32 * 31 / 2));
}

TEST(Extras, AnAnchoredLossHoldsASecondModel) {
  const std::string flags = "--finetuning_type full --pure_bf16 --cutoff_len 16 ";
  EXPECT_NEAR(gib_in(in_factory(flags + "--use_asft_loss"), Phase::save) -
                  gib_in(in_factory(flags + "--use_dft_loss"), Phase::save),
              14.96, 0.2);
}

TEST(Extras, TheFactoryHasMegatronAndASecondTrainer) {
  const std::string megatron = text("{}--finetuning_type full --bf16 --tensor_model_parallel_size 2", factory_command);
  EXPECT_TRUE(read_whole(megatron, "llamafactory==0.9.5", "8xH100").job.megatron);
  const Job job = read_whole(
                      "llamafactory-cli sft --model 8b --dist_config.name fsdp2 --micro_batch_size 2 "
                      "--global_batch_size 32",
                      "llamafactory==0.9.5", "8xH100")
                      .job;
  EXPECT_TRUE(job.parallelism.as<Fsdp>() && !job.lora);
  EXPECT_EQ(job.accumulation, 2);
}

TEST(Extras, LisaHasStateForAllLayersAndGradientsForFew) {
  const Outcome all = in_axolotl("--gradient_checkpointing");
  const Outcome few = in_axolotl("--gradient_checkpointing --lisa_n_layers 4");
  EXPECT_NEAR(gib_in(few, Phase::save), gib_in(all, Phase::save), 0.1);
  EXPECT_NEAR(gib_in(all, Phase::optimizer) - gib_in(few, Phase::optimizer), 28 * 2 * 218.1e6 / GiB, 0.2);
}

TEST(Extras, TilesDropTheMlpsActivationsAndQatAddsCopies) {
  const double plain = gib_in(in_axolotl(""), Phase::forward);
  const double tiled = gib_in(in_axolotl("--tiled_mlp --tiled_mlp_num_shards 4"), Phase::forward);
  EXPECT_NEAR(plain - tiled, 2.0 * 32 * 4 * 2048 * 14336 / GiB, 0.5);
  EXPECT_GT(gib_in(in_axolotl("--qat.weight_dtype int4 --qat.activation_dtype int8"), Phase::forward), plain + 100);
  EXPECT_GT(gib_in(in_axolotl("--qat.weight_dtype nvfp4"), Phase::forward), plain + 4);
  EXPECT_THROW(in_axolotl("--qat.weight_dtype int8"), NotModelled);
}

}  // namespace
}  // namespace willfit
