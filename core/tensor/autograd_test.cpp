#include "tensor/autograd.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "tensor/autocast.h"
#include "tensor/ops.h"
#include "testing/bench.h"

namespace willfit {
namespace {

constexpr Shape one_mib{512, 512};

Tensor two_activations(const Tensor& x) { return silu(silu(mul_scalar(x))); }

TEST(Autograd, KeepsOnlyWhatBackwardNeeds) {
  testing::Bench bench;
  const Tensor x = bench.leaf(one_mib);
  Tensor y = mul_scalar(x);
  y = mul_scalar(y);  // saves nothing
  EXPECT_EQ(bench.bytes(), 2 * MiB);
  y = silu(y);  // saves its input
  EXPECT_EQ(bench.bytes(), 3 * MiB);
  backward(y);
  y.reset();
  EXPECT_EQ(bench.bytes(), 2 * MiB);
  EXPECT_TRUE(x->grad);
}

TEST(Autograd, RecordsNothingWithoutGrad) {
  testing::Bench bench;
  const Tensor x = bench.leaf(one_mib);
  const auto mode = no_grad(bench.runtime);
  const Tensor y = two_activations(x);
  EXPECT_FALSE(y.requires_grad());
  EXPECT_EQ(bench.bytes(), 2 * MiB);
}

TEST(Autograd, AFrozenLinearDoesNotSaveItsInput) {
  for (const bool frozen : {true, false}) {
    testing::Bench bench;
    const Tensor weight = frozen ? bench.tensor(one_mib) : bench.leaf(one_mib);
    const Tensor y = linear(mul_scalar(bench.leaf(one_mib)), weight, {});
    EXPECT_EQ(bench.bytes(), (frozen ? 3 : 4) * MiB);
  }
}

TEST(Autograd, RunsTheNewestReadyNodeFirst) {
  testing::Bench bench;
  std::string order;
  const std::function<void()> first = [&] { order += 'a'; };
  const std::function<void()> second = [&] { order += 'b'; };
  const Tensor x = bench.leaf(one_mib);
  const Tensor a = on_backward(x, first);
  const Tensor b = on_backward(x, second);
  backward(add(b, a));
  EXPECT_EQ(order, "ba");
}

TEST(Autograd, AddsIntoAnExistingGradientInPlace) {
  testing::Bench bench;
  const Tensor x = bench.leaf(one_mib);
  int calls = 0;
  const std::function<void()> count = [&] { ++calls; };
  x->on_gradient = &count;
  for (int i = 0; i < 2; ++i) backward(add(mul_scalar(x), mul_scalar(x)));
  EXPECT_EQ(bench.bytes(), 2 * MiB);
  EXPECT_EQ(calls, 2);
}

TEST(Autograd, DropsAGraphDeeperThanTheStack) {
  testing::Bench bench;
  Tensor y = bench.leaf({1});
  for (int i = 0; i < 300'000; ++i) y = add_scalar(y);
  y.reset();
  EXPECT_EQ(bench.bytes(), 0);
}

TEST(Autocast, CachesCastsOfTrainedWeightsUntilItEnds) {
  testing::Bench bench;
  const Tensor trained = bench.leaf(one_mib);
  const Tensor frozen = bench.tensor(one_mib);
  const auto mode = no_grad(bench.runtime);
  {
    const Autocast autocast(bench.runtime, DType::bfloat16);
    EXPECT_EQ(linear(frozen, trained, {}).dtype(), DType::bfloat16);
    linear(frozen, trained, {});
    EXPECT_EQ(bench.bytes(), 2 * MiB + MiB / 2);
    EXPECT_EQ(pow(to(frozen, DType::bfloat16)).dtype(), DType::float32);
  }
  EXPECT_EQ(bench.bytes(), 2 * MiB);
}

TEST(Checkpoint, KeepsOnlyTheInputAndRunsAgain) {
  for (const Checkpointing kind : {Checkpointing::reentrant, Checkpointing::non_reentrant}) {
    testing::Bench bench;
    int runs = 0;
    const Tensor x = bench.leaf(one_mib);
    const Tensor y = checkpoint(
        kind,
        [&](const Tensor& input) {
          ++runs;
          return two_activations(input);
        },
        x);
    EXPECT_EQ(bench.bytes(), 2 * MiB);
    backward(y);
    EXPECT_EQ(runs, 2);
    EXPECT_EQ(bench.bytes(), 3 * MiB);
  }
}

TEST(Checkpoint, OnlyTheNonReentrantKindStopsEarly) {
  for (const auto& [kind, copies] : {std::pair{Checkpointing::reentrant, 2}, {Checkpointing::non_reentrant, 1}}) {
    testing::Bench bench;
    backward(checkpoint(kind, [](const Tensor& x) { return clone(silu(x)); }, bench.leaf(one_mib)));
    const auto is_copy = [](const Trace::Allocation& tensor) { return std::string_view(tensor.label.op) == "copy"; };
    EXPECT_EQ(std::ranges::count_if(bench.trace.allocations(), is_copy), copies);
  }
}

TEST(Checkpoint, TheReentrantKindNeedsAnInputWithAGradient) {
  testing::Bench bench;
  const Tensor weight = bench.leaf(one_mib);
  const auto layer = [&](const Tensor& x) { return linear(x, weight, {}); };
  EXPECT_FALSE(checkpoint(Checkpointing::reentrant, layer, bench.tensor(one_mib)).requires_grad());
  EXPECT_TRUE(checkpoint(Checkpointing::non_reentrant, layer, bench.tensor(one_mib)).requires_grad());
}

}  // namespace
}  // namespace willfit
