#include <gmock/gmock.h>

#include "testing/fake_sources.h"

namespace willfit {
namespace {

using testing::conflicts;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr std::string_view small_shapes =
    "model.vocab_size=4096 model.num_layers=3 model.num_heads=4 model.num_kv_heads=2 model.embed_dim=256 "
    "model.intermediate_dim=768 model.max_seq_len=1024 batch_size=2 tokenizer.max_seq_len=1024 dtype=bf16 "
    "optimizer=torch.optim.AdamW loss=torchtune.modules.loss.CEWithChunkedOutputLoss";
constexpr std::string_view small_lora =
    "model=torchtune.models.llama3.lora_llama3 model.lora_attn_modules=[q_proj,v_proj,output_proj] "
    "model.apply_lora_to_mlp=True";

Reading tune(std::string_view words, std::string_view release = "0.6.1", std::string_view gpus = "A100-80GB") {
  return testing::read(text("CUBLAS_WORKSPACE_CONFIG=:1:1 tune run {}", words), text("torchtune=={}", release), gpus);
}

Reading small_tune(std::string_view recipe, std::string_view model, std::string_view changes = "") {
  return tune(text("{} {} {} {}", recipe, model, small_shapes, changes));
}

double peak_of(const Reading& reading) { return static_cast<double>(run_on(reading.job, reading.gpu).peaks.requested); }

// The figures are those that `python -m validation recipes` traces.
TEST(Torchtune, MatchesTracesOfItsOwnModelCode) {
  const auto expect = [](const Reading& reading, double traced) {
    EXPECT_NEAR(peak_of(reading) / traced, 1, 0.01) << traced;
    EXPECT_THAT(reading.unmodelled, IsEmpty());
    EXPECT_THAT(conflicts(reading), IsEmpty());
  };
  const auto full = [](std::string_view builder, std::string_view changes) {
    return small_tune("full_finetune_single_device", text("model=torchtune.models.{0}.{0}", builder), changes);
  };
  const auto lora = [](std::string_view changes) {
    return small_tune("lora_finetune_single_device", small_lora, changes);
  };
  expect(full("llama3", "loss=torch.nn.CrossEntropyLoss"), 214'883'328);
  expect(full("llama3", ""), 168'767'488);
  expect(full("llama3_2", "enable_activation_checkpointing=True optimizer_in_bwd=True"), 83'682'304);
  expect(full("llama3_1", "optimizer_in_bwd=True tokenizer.max_seq_len=32"), 36'427'776);
  expect(lora("model.use_dora=True"), 194'720'768);
  expect(lora("model.quantize_base=True enable_activation_checkpointing=True"), 66'695'680);
  expect(small_tune("lora_dpo_single_device", small_lora,
                    "loss=torchtune.rlhf.loss.DPOLoss enable_activation_checkpointing=True"),
         356'233'216);
}

TEST(Torchtune, KnowsAStockConfigByName) {
  const Reading reading = tune("lora_finetune_single_device --config llama3_2/1B_qlora_single_device batch_size=3");
  EXPECT_EQ(reading.job.batch_size, 3);
  EXPECT_TRUE(reading.job.loading.quantization);
  EXPECT_EQ(summarize_model(reading.job).parameters, 1'235'814'400);
  EXPECT_THAT(reading.unmodelled, IsEmpty());
  EXPECT_THAT(reading.assumptions, ::testing::Each(::testing::Not(::testing::HasSubstr("set nothing"))));
  EXPECT_THROW(tune("lora_finetune_single_device --config llama3_2/2B_lora"), BadInput);
  EXPECT_THROW(tune("generate --config llama3_2/1B_lora"), NotModelled);
}

TEST(Torchtune, SavesNf4WeightsUnpacked) {
  const Reading reading = tune("lora_finetune_single_device --config llama3_2/1B_qlora_single_device");
  const std::string plain = "lora_finetune_single_device --config llama3_2/1B_lora_single_device";
  const auto host_bytes = [](const Reading& one) { return static_cast<double>(run_on(one.job, one.gpu).host.bytes); };
  EXPECT_NEAR(host_bytes(reading) / host_bytes(tune(plain)), 1, 0.02);
}

TEST(Torchtune, AnOverrideOfAComponentKeepsItsArguments) {
  const Reading reading = tune(
      "lora_finetune_single_device --config llama3_2/1B_lora_single_device optimizer=bitsandbytes.optim.AdamW8bit");
  EXPECT_EQ(reading.job.optimizer.kind, OptimizerKind::adam_8bit);
  EXPECT_THAT(conflicts(reading), ElementsAre("refused-setting:error"));  // its `fused` stays
}

TEST(Torchtune, SetWinsOverAnOverrideOfItsComponent) {
  Request request = testing::request_for(
      "tune run lora_finetune_single_device --config llama3_2/1B_lora_single_device optimizer=torch.optim.Adam", "");
  request.set = {{"optimizer._component_", "bitsandbytes.optim.AdamW8bit"}, {"optimizer.fused", Value()}};
  testing::FakeSources sources;
  const Reading reading = read_job(request, sources);
  EXPECT_EQ(reading.job.optimizer.kind, OptimizerKind::adam_8bit);
  EXPECT_THAT(conflicts(reading), IsEmpty());
}

TEST(Torchtune, RefusesWhatItsRecipesRefuse) {
  for (const char* changes :
       {"optimizer_in_bwd=True gradient_accumulation_steps=2", "optimizer_in_bwd=True clip_grad_norm=1",
        "enable_activation_offloading=True", "dtype=fp16", "tokenizer.max_seq_len=2048"}) {
    EXPECT_THAT(conflicts(small_tune("full_finetune_single_device", "model=llama3", changes)),
                ElementsAre("refused-setting:error"))
        << changes;
  }
  EXPECT_THAT(conflicts(small_tune("full_finetune_distributed", "model=llama3")), ElementsAre("refused-setting:error"));
  EXPECT_THAT(conflicts(small_tune("lora_finetune_single_device", "model=llama3")),
              ElementsAre("refused-setting:error"));
}

TEST(Torchtune, EachSavingSaves) {
  const auto spread = [](std::string_view changes) {
    return peak_of(tune(text("--nproc_per_node 2 full_finetune_distributed model=llama3 {} {}", small_shapes, changes),
                        "0.6.1", "2xA100-80GB"));
  };
  const double plain = spread("");
  const double checkpointed = spread("enable_activation_checkpointing=True");
  EXPECT_LT(checkpointed, spread("ac_mode=selective ac_option=2"));
  EXPECT_LT(spread("ac_mode=selective ac_option=2"), plain);
  EXPECT_LT(spread("enable_activation_checkpointing=True enable_activation_offloading=True"), checkpointed);
  EXPECT_LT(spread("compile=True"), plain);
  EXPECT_LT(spread("tensor_parallel_dim=2 tensor_parallel_plan._component_=base_llama_tp_plan"), plain);
  EXPECT_LT(spread("tokenizer.max_seq_len=8 optimizer_in_bwd=True"), spread("tokenizer.max_seq_len=8"));
}

TEST(Torchtune, ATeacherAndFakeQuantisationCost) {
  const Reading taught = tune("knowledge_distillation_single_device --config qwen2/1.5_to_0.5B_KD_lora_single_device");
  ASSERT_TRUE(taught.job.teacher);
  EXPECT_EQ(taught.job.teacher->architecture.hidden, 1536);
  EXPECT_GT(run_on(taught.job, taught.gpu).resident, int64_t{2} * (1'543'714'304 + 494'032'768));
  EXPECT_GT(
      peak_of(small_tune("qat_distributed", "model=llama3", "quantizer._component_=Int8DynActInt4WeightQATQuantizer")),
      peak_of(small_tune("full_finetune_distributed", "model=llama3")));
}

TEST(Torchtune, EachLayerHadItsOwnRotationsBefore031) {
  const std::string job = "full_finetune_single_device --config llama3_1/8B_full_single_device";
  EXPECT_EQ(tune(job, "0.3.0").job.code.rope_tables, 32);
  EXPECT_EQ(tune(job, "0.3.1").job.code.rope_tables, 1);
}

}  // namespace
}  // namespace willfit
