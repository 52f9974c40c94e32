#include <gmock/gmock.h>

#include "frameworks/nemo/stock.h"
#include "megatron/options.h"
#include "testing/fake_sources.h"

namespace willfit {
namespace {

using ::testing::Contains;
using ::testing::IsEmpty;
using ::testing::Not;

Reading read_nemo(std::string_view overrides, std::string_view container = "nemo==24.07") {
  return testing::read(text("python megatron_gpt_pretraining.py trainer.devices=8 trainer.precision=bf16 "
                            "model.global_batch_size=64 model.megatron_amp_O2=true model.mcore_gpt=true "
                            "model.transformer_engine=true {}",
                            overrides),
                       container, "8xH100");
}

TEST(Nemo, EveryRecipeIsReadWhole) {
  for (const std::string& name : nemo_recipe_names()) {
    if (name == "deepseek_v3") continue;  // its multi-token prediction is not modelled
    SCOPED_TRACE(name);
    const Reading reading =
        testing::read(text("nemo llm pretrain --factory {} num_nodes=384 data.global_batch_size=24576", name),
                      "nemo==26.02", "8xH100");
    EXPECT_THAT(reading.unmodelled, IsEmpty());
    EXPECT_THAT(testing::conflicts(reading), IsEmpty());
  }
}

TEST(Nemo, TheOptimizersNameDecidesWhatIsShared) {
  using Kind = megatron::Update::Kind;
  EXPECT_EQ(read_nemo("").job.megatron->update.kind, Kind::whole);
  const Reading apex = read_nemo("model.optim.name=distributed_fused_adam +model.optim.grad_sync_dtype=bf16");
  EXPECT_EQ(apex.job.megatron->update.kind, Kind::apex);
  EXPECT_EQ(apex.job.megatron->update.gradients, DType::bfloat16);
  EXPECT_TRUE(apex.job.megatron->update.keeps_remainders);
  EXPECT_THROW(read_nemo("model.optim.name=adafactor"), NotModelled);
}

TEST(Nemo, AReleaseWithoutTheOldInterfaceIsAnError) {
  EXPECT_THAT(testing::conflicts(read_nemo("", "nemo==25.07")), Not(Contains("refused-setting:error")));
  EXPECT_THAT(testing::conflicts(read_nemo("", "nemo==25.11")), Contains("refused-setting:error"));
}

TEST(Nemo, AMisspeltOverrideIsListed) {
  EXPECT_THAT(read_nemo("").unmodelled, IsEmpty());
  EXPECT_THAT(read_nemo("+model.sequence_paralel=true").unmodelled, Contains(::testing::HasSubstr("sequence_paralel")));
}

}  // namespace
}  // namespace willfit
