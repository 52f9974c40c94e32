#include "frameworks/reading.h"

#include <gmock/gmock.h>

#include "testing/fake_sources.h"

namespace willfit {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Reading sft(std::string_view flags, std::string_view versions = "trl==0.23.1") {
  return testing::read(text("trl sft --model_name_or_path 8b {}", flags), versions);
}

TEST(TrlSft, DefaultsFollowTheRelease) {
  EXPECT_FALSE(sft("", "trl==0.18.2").job.autocast);
  EXPECT_EQ(sft("", "trl==0.19.0").job.autocast, DType::bfloat16);
  EXPECT_EQ(sft("", "trl==0.21.0").job.checkpointing, Checkpointing::off);
  const std::string_view flags = "--gradient_checkpointing --gradient_checkpointing_use_reentrant false";
  EXPECT_EQ(sft(flags, "trl==0.8.6").job.checkpointing, Checkpointing::non_reentrant);
  EXPECT_EQ(sft(flags, "trl==0.9.6").job.checkpointing, Checkpointing::reentrant);
  EXPECT_EQ(sft("", "trl==0.22.0").job.checkpointing, Checkpointing::reentrant);
  EXPECT_EQ(sft("", "trl==0.28.0").job.checkpointing, Checkpointing::non_reentrant);
  EXPECT_EQ(sft("", "trl==0.26.0 transformers==5.0.0").job.loading.dtype, DType::bfloat16);
  EXPECT_EQ(sft("", "trl==0.27.0 transformers==5.0.0").job.loading.dtype, DType::float32);
  EXPECT_EQ(sft("", "trl==1.7.0").job.loss.kind, Loss::Kind::token_chunks);
  EXPECT_EQ(sft("--loss_type nll", "trl==1.7.0").job.loss.kind, Loss::Kind::whole_logits);
  EXPECT_EQ(sft("--loss_type nll", "trl==1.15.0").job.loss.kind, Loss::Kind::tiles);
  EXPECT_EQ(sft("--use_peft --load_in_4bit", "trl==0.24.0").job.loading.upcast, Upcast::all_unquantized);
  EXPECT_EQ(sft("--use_peft --load_in_4bit", "trl==0.26.0").job.loading.upcast, Upcast::none);
}

TEST(TrlSft, AnOutdatedNameCountsOnlyWhileTheReleaseIsAssumed) {
  const Reading named = sft("--max_seq_length 4096");
  EXPECT_EQ(named.job.rows.tokens, 1024);
  EXPECT_EQ(named.ignored.size(), 1);
  const Reading assumed = sft("--max_seq_length 4096", "");
  EXPECT_EQ(assumed.job.rows.tokens, 4096);
  EXPECT_EQ(assumed.ignored.size(), 1);
}

TEST(TrlSft, PackingDependsOnTheRelease) {
  EXPECT_FALSE(sft("--packing", "trl==0.18.0").job.rows.packed);
  EXPECT_TRUE(sft("--packing").job.rows.flattened);
  const Rows newest = sft("--packing", "trl==1.20.0").job.rows;
  EXPECT_TRUE(newest.packed && !newest.flattened);
}

TEST(Reading, LaterSourcesWin) {
  testing::FakeSources sources;
  sources.documents["job.yaml"] = Value::Map{
      {"max_length", 100}, {"per_device_train_batch_size", 1}, {"gradient_accumulation_steps", 1}, {"optim", "sgd"}};
  Request request = testing::request_for(
      "trl sft --config job.yaml --model_name_or_path 8b --per_device_train_batch_size 2 --max_length 200");
  request.set = {{"max_length", 300}, {"optim", {}}};
  const Job job = read_job(request, sources).job;
  EXPECT_EQ(job.batch_size, 2);
  EXPECT_EQ(job.rows.tokens, 300);
  EXPECT_EQ(job.optimizer.kind, OptimizerKind::adamw_fused);
}

TEST(Reading, TheLongestRowShortensOnlyRowsThatAreNotPacked) {
  const auto tokens = [](std::string_view flags, int64_t longest) {
    testing::FakeSources sources;
    Request request = testing::request_for(text("trl sft --model_name_or_path 8b {}", flags));
    request.longest_row = longest;
    return read_job(request, sources).job.rows.tokens;
  };
  EXPECT_EQ(tokens("", 300), 300);
  EXPECT_EQ(tokens("", 5000), 1024);
  EXPECT_EQ(tokens("--max_length None", 5000), 5000);
  EXPECT_EQ(tokens("--packing", 300), 1024);
}

TEST(Reading, TheFirstAllocatorVariableWinsAndTheMachinesCanBeIgnored) {
  testing::FakeSources sources;
  sources.variables = {{"PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:128"}};
  Request request = testing::request_for("PYTORCH_ALLOC_CONF=expandable_segments:True trl sft --model_name_or_path 8b");
  EXPECT_FALSE(read_job(request, sources).job.cuda.allocator.expandable_segments);
  request.use_environment = false;
  EXPECT_TRUE(read_job(request, sources).job.cuda.allocator.expandable_segments);
}

TEST(Reading, ListsWhatItDidNotUse) {
  EXPECT_THAT(sft("--learning_rate 1e-4 --logging_steps 5 --auto_find_batch_size --neftune_noise_alpha 0 "
                  "--gradient_checkpointin false")
                  .unmodelled,
              ElementsAre(HasSubstr("auto_find_batch_size"), HasSubstr("Did you mean gradient_checkpointing?")));
}

TEST(Reading, OneMessageAsksForAllThatIsMissing) {
  EXPECT_THAT([] { testing::read("python train.py"); },
              ThrowsMessage<BadInput>(HasSubstr("--set model_name_or_path=OWNER/MODEL --set max_length=TOKENS")));
}

TEST(Reading, NeverAnswersForAnotherKindOfJob) {
  for (const char* program :
       {"trl rloo", "python train_ppo.py", "axolotl train --rl grpo", "llamafactory-cli train --stage ppo",
        "mpirun python x.py", "trl sft --optim galore_adamw", "make train"}) {
    EXPECT_THROW(testing::read(text("{} --model_name_or_path 8b --max_length 8", program)), NotModelled) << program;
  }
  EXPECT_THROW(testing::read("python x.py --model_name_or_path 8b", "", "2xT4"), NotModelled);
  EXPECT_EQ(testing::read("CUDA_VISIBLE_DEVICES=1 trl sft --model_name_or_path 8b", "", "T4,L4").gpu.name, "L4");
}

TEST(ModelRelease, AnAssumedOneIsRaisedAndANamedOneIsRefused) {
  const std::string command = "trl sft --model_name_or_path small/qwen3_5_text";
  const Reading raised = testing::read(command, "trl==0.23.1");
  EXPECT_GE(raised.stack["transformers"].version, (Version{5, 2}));
  EXPECT_TRUE(raised.refused.empty());
  const Reading named = testing::read(command, "trl==0.23.1 transformers==4.57.6");
  ASSERT_EQ(named.refused.size(), 1);
  EXPECT_EQ(named.refused.front().fix, "Install transformers>=5.2.0.");
}

}  // namespace
}  // namespace willfit
