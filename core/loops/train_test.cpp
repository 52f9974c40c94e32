#include "loops/train.h"

#include "models/families.h"
#include "testing/fake_sources.h"
#include "testing/property.h"

namespace willfit {
namespace {

constexpr int64_t parameters_8b = 8'030'261'248;
constexpr std::string_view script =
    "python train.py --model_name_or_path 8b --dtype bfloat16 --max_length 16 --per_device_train_batch_size 1 ";

Outcome run(const Job& job, const RunOptions& options = {}) {
  Device device(largest_size);
  return train(job, device, options);
}

Outcome run(std::string_view flags, std::string_view versions = "transformers==4.57.6") {
  return run(testing::read(std::string(script).append(flags), versions).job);
}

int64_t highest(const Outcome& outcome, Phase phase) {
  return outcome.peaks.phases[static_cast<size_t>(phase)].value_or(Peaks::InPhase{}).requested;
}

double bytes_a_parameter(int64_t bytes) { return static_cast<double>(bytes) / parameters_8b; }

TEST(Optimizers, HoldTheirKnownBytesAParameter) {
  constexpr double embedding_share = 128256.0 * 4096 / parameters_8b;  // Trainer keeps its state in 32 bits
  struct Case {
    const char* name;
    double resident;
    double in_step;
  };
  for (const Case& optimizer :
       {Case{"sgd", 2, 4}, Case{"adamw_torch_fused", 6, 8}, Case{"adamw_torch", 6, 10},
        Case{"adamw_8bit", 4.03 + 6 * embedding_share, 6.03 + 6 * embedding_share}, Case{"paged_adamw_32bit", 2, 4}}) {
    const Outcome outcome = run(text("--optim {}", optimizer.name));
    EXPECT_NEAR(bytes_a_parameter(highest(outcome, Phase::save)), optimizer.resident, 0.01) << optimizer.name;
    EXPECT_NEAR(bytes_a_parameter(highest(outcome, Phase::optimizer)), optimizer.in_step, 0.01) << optimizer.name;
  }
  EXPECT_NEAR(bytes_a_parameter(run("--optim paged_adamw_32bit").peaks.paged), 8, 0.01);
}

TEST(Optimizers, TheLoopHoldsTwoDenominatorsAtMost) {
  const int64_t extra =
      highest(run("--optim adamw_hf"), Phase::optimizer) - highest(run("--optim adamw_torch_fused"), Phase::optimizer);
  EXPECT_NEAR(static_cast<double>(extra), 2.0 * 4096 * (128256 + 14336), MiB);
}

TEST(Quantization, PacksEveryLinearButTheHead) {
  constexpr double rest = 2.0 * 128256 * 4096 + 65 * 4096;
  const auto bytes_a_weight = [](std::string_view flags) {
    const Outcome outcome = run(text("--prepare_model_for_kbit_training false {}", flags));
    EXPECT_EQ(outcome.model.parameters, parameters_8b);
    return (static_cast<double>(outcome.model.weight_bytes) - 2 * rest) / (parameters_8b - rest);
  };
  EXPECT_NEAR(bytes_a_weight("--load_in_4bit"), 0.5625, 1e-4);
  EXPECT_NEAR(bytes_a_weight("--load_in_4bit --use_bnb_nested_quant"), 0.516, 1e-3);
  EXPECT_NEAR(bytes_a_weight("--load_in_8bit"), 1, 1e-3);
}

TEST(Quantization, LeavesFusedExpertsAlone) {
  const auto weight_bytes = [](std::string_view versions) {
    const char* command = "trl sft --model_name_or_path small/mixtral --dtype bfloat16 --load_in_4bit --use_peft";
    return static_cast<double>(summarize_model(testing::read(command, versions).job).weight_bytes);
  };
  const double experts = 3 * 4 * 3 * 256 * 704;
  EXPECT_NEAR(weight_bytes("trl==1.0.0 transformers==5.0.0") - weight_bytes("trl==1.0.0 transformers==4.57.6"),
              experts * (2 - 0.5625), 1e4);
}

TEST(Lora, TrainsItsAdaptersAndSavedModules) {
  const int64_t adapters = int64_t{32} * 8 * (4096 + 4096 + 4096 + 1024);
  EXPECT_EQ(run("--use_peft --lora_r 8").model.trained_parameters, adapters);
  const ModelSummary saving = run("--use_peft --lora_r 8 --lora_modules_to_save lm_head").model;
  EXPECT_EQ(saving.trained_parameters, adapters + int64_t{128256} * 4096);
  EXPECT_EQ(saving.parameters, parameters_8b);
}

TEST(Evaluation, CollectedLogitsAreHeldTwiceAtTheEnd) {
  const std::string flags =
      "--use_peft --do_eval --per_device_eval_batch_size 1 --max_eval_samples 1000 --compute_metrics ";
  const Outcome kept = run(flags + "true");
  EXPECT_NEAR(static_cast<double>(highest(kept, Phase::eval) - highest(kept, Phase::save)),
              2 * 1000.0 * 16 * 128256 * 2, MiB);
  EXPECT_LT(highest(run(flags + "false"), Phase::eval), highest(kept, Phase::save) + 100 * MiB);
}

TEST(Work, ATrainingStepIsSixOperationsAParameterAndToken) {
  const double matmul_parameters = parameters_8b - 128256.0 * 4096;
  EXPECT_NEAR(run("").micro_batch.flops / (16 * matmul_parameters), 6, 0.1);
  EXPECT_NEAR(run("--gradient_checkpointing").micro_batch.flops / (16 * matmul_parameters), 7.9, 0.1);
}

Job any_job() {
  const auto pick = [](std::vector<std::string> options) { return *rc::gen::elementOf(std::move(options)) + " "; };
  std::string command = pick({"trl sft", "trl sft --packing", "trl sft --eval_strategy epoch", "python train.py",
                              "python train.py --do_eval --compute_metrics --max_eval_samples 50"});
  command += text("--model_name_or_path small/{} ", families()[testing::any_from(0, std::ssize(families()) - 1)].type);
  command += text("--max_length {} ", testing::any_from(1, 600));
  command += text("--per_device_train_batch_size {} ", testing::any_from(1, 3));
  command += text("--gradient_accumulation_steps {} ", testing::any_from(1, 7));
  command += pick({"--dtype bfloat16", "--dtype float32 --bf16 false", "--dtype float32 --fp16"});
  command += "--attn_implementation " + pick({"eager", "sdpa", "flash_attention_2"});
  command += "--gradient_checkpointing " + pick({"true", "false"});
  command += "--optim " + pick({"adamw_torch", "adafactor", "paged_adamw_8bit"});
  const std::string lora = "--use_peft --lora_target_modules all-linear";
  command += pick({"", lora, lora + " --load_in_4bit", lora + " --load_in_8bit --lora_modules_to_save lm_head norm"});
  Job job = testing::read(command, pick({"trl==0.8.6", "trl==0.16.1", "trl==0.23.1", "trl==1.9.0", "trl==1.20.0"}),
                          pick({"T4", "H100"}))
                .job;
  job.rows.uneven = *rc::gen::arbitrary<bool>();
  return job;
}

TEST(Training, FoldingLosesNoTensor) {
  testing::for_all(300, [] {
    const Job job = any_job();
    const Outcome folded = run(job);
    const Outcome whole = run(job, {.folds = false, .steps = 5});
    for (size_t i = 0; i < phase_names.size(); ++i) {
      RC_ASSERT(highest(folded, static_cast<Phase>(i)) == highest(whole, static_cast<Phase>(i)));
    }
  });
}

TEST(Training, EveryTensorIsFreedAndThePeakIsAccountedFor) {
  testing::for_all(300, [] {
    Trace trace;
    const Peaks peaks = run(any_job(), {.trace = &trace}).peaks;
    int64_t at_peak = 0;
    for (const Trace::Allocation& tensor : trace.alive_at(peaks.trace_index)) at_peak += tensor.bytes;
    RC_ASSERT(at_peak == peaks.allocated);
    RC_ASSERT(peaks.requested <= peaks.allocated && peaks.allocated <= peaks.reserved);
    for (const Trace::Allocation& tensor : trace.allocations()) {
      RC_ASSERT(tensor.freed_before != Trace::never || tensor.label.part == Part::workspace);
    }
  });
}

}  // namespace
}  // namespace willfit
