#include <gtest/gtest.h>

#include "methods/checkpointing.h"
#include "models/blocks/decoder.h"
#include "models/families.h"
#include "tensor/ops.h"
#include "testing/bench.h"
#include "testing/fake_sources.h"

namespace willfit {
namespace {

Architecture architecture_of(const Value& config) { return read_architecture(ModelConfig(config, "config.json")); }

// What FSDP does: a layer's weights are on the card only while it runs, in forward, recomputation and backward.
class Sharded {
 public:
  Sharded(Module& layer, int& gathered_layers, int& most_gathered) : weights_(parameters_of(layer)) {
    const auto gather = [&] {
      if (!on_card()) most_gathered = std::max(most_gathered, ++gathered_layers);
      for (const Parameter* weight : weights_) weight->tensor.restore_memory();
      ++gathers;
    };
    const auto release = [&] {
      if (on_card()) --gathered_layers;
      for (const Parameter* weight : weights_) weight->tensor.release_memory();
    };
    // After a recomputation the layer's backward is still to come.
    const auto release_after_forward = [this, release] {
      if (!weights_.front()->tensor.runtime().in_backward) release();
    };
    const auto gather_for = [gather](const Tensor& /*input*/) { gather(); };
    layer.hooks = std::make_unique<ModuleHooks>(ModuleHooks{gather_for, release_after_forward, gather, release});
    for (const Parameter* weight : weights_) {
      weight->tensor.release_memory();
      weight->tensor->on_gradient = &reduce_;
    }
  }

  Sharded(const Sharded&) = delete;
  Sharded& operator=(const Sharded&) = delete;

  bool on_card() const { return weights_.front()->tensor->storage->allocation.block != nullptr; }
  int64_t weight_count() const { return std::ssize(weights_); }

  int gathers = 0;
  int reductions_while_gathered = 0;

 private:
  std::vector<Parameter*> weights_;
  std::function<void()> reduce_ = [this] {
    reductions_while_gathered += on_card() ? 1 : 0;
    for (const Parameter* weight : weights_) weight->tensor->grad.reset();
  };
};

TEST(Hooks, GatherAndFreeParametersInForwardRecomputationAndBackward) {
  for (const Checkpointing kind : {Checkpointing::off, Checkpointing::reentrant, Checkpointing::non_reentrant}) {
    testing::Bench bench;
    const Architecture architecture = architecture_of(testing::small_model("llama"));
    const ModelCode code{.stores_rope_tables = false};
    const Blueprint plan{architecture, code, DType::bfloat16, bench.runtime};
    CausalLm model(plan);
    place_on_card(model, bench.runtime);
    int gathered = 0;
    int most_gathered = 0;
    std::list<Sharded> layers;
    for_each_slot(model, [&](std::string_view, Slot& slot) {
      if (dynamic_cast<DecoderLayer*>(slot.get())) layers.emplace_back(*slot, gathered, most_gathered);
    });
    enable_checkpointing(model, kind);

    Pass pass{.batch = {.ids = bench.tensor({2, 64}, DType::int64)}};
    const Tensor logits = model(pass.batch.ids, pass);
    EXPECT_EQ(gathered, 0);
    backward(logits);
    EXPECT_EQ(gathered, 0);
    EXPECT_EQ(most_gathered, 1);
    ASSERT_EQ(layers.size(), 3);
    for (const Sharded& layer : layers) {
      EXPECT_EQ(layer.gathers, kind == Checkpointing::off ? 2 : 3);
      EXPECT_EQ(layer.reductions_while_gathered, layer.weight_count());
    }
  }
}

TEST(Config, NamesTheKeyThatIsWrong) {
  const auto refusal = [](const char* key, const Value& value) -> std::string {
    Value::Map config = testing::llama_8b();
    config.push_back({key, value, 7});
    try {
      architecture_of(config);
    } catch (const BadInput& error) {
      return error.where() + ": " + error.what();
    }
    return "accepted";
  };
  EXPECT_EQ(refusal("hidden_size", "wide"),
            "config.json:7: hidden_size must be a whole number from 1 to 67,108,864, not 'wide'");
  EXPECT_EQ(refusal("num_hidden_layers", 0),
            "config.json:7: num_hidden_layers must be a whole number from 1 to 2,048, not 0");
  EXPECT_EQ(refusal("num_key_value_heads", 5),
            "config.json:7: the model's shapes disagree: the key-value heads must divide the heads");
}

TEST(Config, RefusesWhatIsNotModelled) {
  EXPECT_THROW(architecture_of(Value::Map{{"model_type", "mamba"}}), NotModelled);
  EXPECT_THROW(architecture_of(
                   Value::Map{{"model_type", "llama"}, {"quantization_config", Value::Map{{"quant_method", "aqlm"}}}}),
               NotModelled);
}

TEST(Config, ReadsWindowsAsEachFamilyDoes) {
  const auto windows = [](const char* type, Value::Map keys) {
    keys.push_back({"model_type", type});
    keys.push_back({"num_hidden_layers", 2});
    return architecture_of(keys).window_in_layer;
  };
  EXPECT_EQ(windows("mistral", {}), (std::vector{true, true}));
  EXPECT_EQ(windows("mistral", {{"sliding_window", {}}}), (std::vector{false, false}));
  EXPECT_EQ(windows("qwen2", {{"sliding_window", 128}, {"max_window_layers", 1}}), (std::vector{false, false}));
  EXPECT_EQ(windows("qwen2", {{"use_sliding_window", true}, {"max_window_layers", 1}}), (std::vector{false, true}));
  EXPECT_EQ(windows("gemma2", {}), (std::vector{true, false}));
}

}  // namespace
}  // namespace willfit
