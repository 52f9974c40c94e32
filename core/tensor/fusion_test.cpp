#include "tensor/fusion.h"

#include <gtest/gtest.h>

#include "tensor/autograd.h"
#include "tensor/ops.h"
#include "testing/bench.h"

namespace willfit {
namespace {

constexpr int64_t half_square = int64_t{2} * 1024 * 1024;

// NOLINTNEXTLINE(misc-multiple-inheritance): a fixture must be a Test
struct Fusion : ::testing::Test, testing::Bench {
  Tensor square() { return leaf({1024, 1024}, DType::bfloat16); }
  Tensor weight() {
    Tensor made = square();
    made->is_weight = true;
    made.relabel({.part = Part::weights});
    return made;
  }
  // In whole squares, so that the results of reductions do not count.
  int64_t squares_since(int64_t before) const { return (bytes() - before) / half_square; }
};

TEST_F(Fusion, AGateSavesItsTwoInputsAndNotItsActivation) {
  const Tensor x = square();
  const Tensor w = weight();
  for (const bool compiles : {false, true}) {
    const int64_t before = bytes();
    const Tensor y = compiled(compiles, runtime, [&] { return mul(silu(linear(x, w, {})), linear(x, w, {})); });
    EXPECT_EQ(squares_since(before), compiles ? 3 : 4);
  }
}

TEST_F(Fusion, ASumThatIsSavedTakesThePlaceOfItsTerms) {
  const Tensor x = square();
  const Tensor w = weight();
  const int64_t before = bytes();
  const Tensor y = compiled(true, runtime, [&] { return mean(silu(add(linear(x, w, {}), linear(x, w, {}))), -1); });
  EXPECT_EQ(squares_since(before), 1);
}

TEST_F(Fusion, CrossEntropyWritesItsGradientOverTheLogits) {
  const Tensor x = square();
  const Tensor w = weight();
  w->requires_grad = false;
  const Tensor labels = tensor({1024}, DType::int64);
  const int64_t before = bytes();
  backward(compiled(true, runtime, [&] { return cross_entropy(to(linear(x, w, {}), DType::float32), labels); }));
  EXPECT_EQ((context.peaks().requested - before) / half_square, 2);  // the logits, and the gradient of x
  EXPECT_TRUE(x->grad.has_memory());
}

TEST_F(Fusion, ACastIsMadeOnceAndOneThatUndoesAnotherNotAtAll) {
  const Tensor x = square();
  const CompiledGraph graph(runtime, true);
  const Tensor wide = to(x, DType::float32);
  EXPECT_EQ(to(wide, DType::bfloat16)->storage.get(), x->storage.get());
  write(wide);
  EXPECT_EQ(to(x, DType::float32)->storage.get(), wide->storage.get());
}

TEST_F(Fusion, GradientsThatAccumulateWaitForTheEndOfTheGraph) {
  const Tensor x = tensor({1, 1024}, DType::bfloat16);
  const std::array weights{weight(), weight(), weight()};
  const auto run = [&](bool compiles) {
    backward(compiled(compiles, runtime, [&] {
      Tensor y = x;
      for (const Tensor& w : weights) y = linear(y, w, {});
      return y;
    }));
    return (context.peaks().requested - bytes()) / half_square;
  };
  run(false);
  EXPECT_EQ(run(false), 1);
  EXPECT_EQ(run(true), 3);
}

TEST_F(Fusion, ALongChainIsWrittenAndLeavesNothingBehind) {
  const Tensor x = square();
  const int64_t before = bytes();
  backward(compiled(true, runtime, [&] {
    Tensor y = x;
    for (int i = 0; i < 500; ++i) y = add(y, tanh(y));
    return y;
  }));
  EXPECT_EQ(bytes() - before, half_square);
}

}  // namespace
}  // namespace willfit
