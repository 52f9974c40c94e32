#include "engines/vllm.h"

#include <gtest/gtest.h>

#include "engines/vllm_graphs.h"
#include "models/families.h"

namespace willfit {
namespace {

Architecture llama_8b() {
  const Value config(Value::Map{{"model_type", "llama"},
                                {"vocab_size", 128256},
                                {"intermediate_size", 14336},
                                {"num_key_value_heads", 8},
                                {"max_position_embeddings", 131072}});
  return read_architecture(ModelConfig(config, "config.json"));
}

struct Rig {
  explicit Rig(const Vllm& given, int64_t capacity = 0)
      : options(given), device(capacity > 0 ? capacity : given.card_capacity) {}

  Vllm options;
  Architecture model = llama_8b();
  Device device;
  Process process{device, {}, {}, nullptr};
  VllmEngine engine{options, model, process};
};

Vllm on_80_gib() {
  return {.max_model_len = 8192,
          .max_batched_tokens = 8192,
          .max_sequences = 1024,
          .chunks_prompts = true,
          .card_capacity = 80 * GiB,
          .habits = {.accounting = Vllm::Accounting::own_peak, .runner = Vllm::Runner::v1}};
}

double in_gib(int64_t bytes) { return static_cast<double>(bytes) / GiB; }

TEST(VllmEngine, SizesItsPoolFromTheGivenCardAndNotFromTheDevice) {
  Rig given(on_80_gib());
  Rig small(on_80_gib(), 20 * GiB);
  given.engine.start();
  small.engine.start();
  EXPECT_EQ(given.engine.kv_tokens(), small.engine.kv_tokens());
  EXPECT_EQ(given.engine.pool_bytes(), given.engine.kv_tokens() * 128 * KiB);
  EXPECT_FALSE(given.device.failure());
  EXPECT_TRUE(small.device.failure());
}

// github.com/vllm-project/vllm/issues/10517 has 14.99 GiB of weights, and peaks of 17.06 and 17.98.
TEST(VllmEngine, ProfilesAWholeContextWherePromptsAreNotChunked) {
  for (const auto& [length, peak] : {std::pair{20000, 17.06}, std::pair{29000, 17.98}}) {
    Rig rig({.max_model_len = length, .card_capacity = 24 * GiB, .habits = {Vllm::Accounting::whole_card}});
    rig.engine.start();
    EXPECT_NEAR(in_gib(rig.engine.accounts().weights), 14.99, 0.01);
    EXPECT_NEAR(in_gib(rig.engine.accounts().weights + rig.engine.accounts().profile_peak), peak, 0.02);
  }
}

TEST(VllmEngine, GivesBackItsPoolAndWeightsInSleep) {
  Vllm options = on_80_gib();
  options.sleep_mode = true;
  Rig rig(options);
  rig.engine.start();
  const Context& card = rig.process.watched();
  const int64_t awake = card.allocated();
  rig.engine.sleep(VllmEngine::Sleep::cache_only);
  EXPECT_EQ(card.allocated(), awake - rig.engine.pool_bytes());
  rig.engine.sleep(VllmEngine::Sleep::weights_to_host);
  EXPECT_LT(card.allocated(), GiB);
  EXPECT_GE(rig.process.host.peaks().pinned, rig.engine.accounts().weights);
  rig.engine.wake();
  EXPECT_EQ(card.allocated(), awake);
}

TEST(VllmEngine, CannotWakeIntoWhatTheAllocatorHasCached) {
  Vllm options = on_80_gib();
  options.sleep_mode = true;
  Rig rig(options);
  rig.engine.start();
  rig.engine.sleep(VllmEngine::Sleep::everything);
  rig.process.runtime.scratch(30 * GiB, "training");
  EXPECT_FALSE(rig.device.failure());
  rig.engine.wake();
  EXPECT_EQ(rig.device.failure().value_or(Failure{}).phase, Phase::wake);
}

TEST(VllmEngine, CountsSharedWeightsOnce) {
  Rig own(on_80_gib());
  own.engine.start();
  Rig sharing(on_80_gib());
  const int64_t bytes = 8'030'261'248 * 2;
  const Tensor weights = sharing.process.runtime.empty({{bytes}, DType::uint8}, "the trainer's");
  sharing.engine.start(bytes);
  EXPECT_EQ(sharing.engine.kv_tokens(), own.engine.kv_tokens());
  EXPECT_EQ(sharing.process.watched().requested(), own.process.watched().requested());
}

TEST(VllmEngine, FailsAtTheStartUnlessItsShareIsFree) {
  Vllm options = on_80_gib();
  options.habits.wants_share_free = true;
  Rig rig(options);
  const Tensor held = rig.process.runtime.empty({{10 * GiB}, DType::uint8}, "the trainer's");
  rig.engine.start();
  EXPECT_FALSE(rig.engine.found_share_free());
  EXPECT_EQ(rig.device.failure().value_or(Failure{.phase = Phase::serve}).phase, Phase::load);
}

// The counts are those of the progress bars in public logs.
TEST(VllmGraphs, AreAsManyAsTheEngineCaptures) {
  Vllm options = on_80_gib();
  options.max_sequences = 256;
  EXPECT_EQ(count_graphs(options), 35);
  options.habits.graphs.piecewise = true;
  EXPECT_EQ(count_graphs(options), 67 + 35);
  options.habits.graphs.thin_out = true;
  EXPECT_EQ(count_graphs(options), 51 + 35);
  options.graphs = false;
  EXPECT_EQ(graph_bytes(options, llama_8b(), Luck::high), 0);
}

}  // namespace
}  // namespace willfit
