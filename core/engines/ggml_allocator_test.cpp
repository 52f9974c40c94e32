#include "engines/ggml_allocator.h"

#include <gtest/gtest.h>

namespace willfit {
namespace {

using Kind = GgmlGraph::Kind;

// An input of 1024 bytes, a matmul to 4096, and an op on its result.
GgmlGraph matmul_then(Kind kind, Backend weights, bool through_view = false) {
  GgmlGraph graph;
  const auto input = graph.add(Kind::input, 1024);
  const auto product = graph.add(Kind::fresh, 4096, {graph.add(Kind::weight, 8192, {}, weights), input});
  graph[product].is_batched = true;
  graph.expand(graph.add(kind, 4096, {through_view ? graph.view(product) : product}));
  return graph;
}

TEST(GgmlAllocator, AnOpTakesOverItsSourceButNotThroughAView) {
  EXPECT_EQ(reserve_buffers(matmul_then(Kind::in_place, 0), {.cards = 1})[0].bytes, 1024 + 4096);
  // The hole that the input's copy leaves is too small.
  EXPECT_EQ(reserve_buffers(matmul_then(Kind::in_place, 0, true), {.cards = 1})[0].bytes, 1024 + 2 * 4096);
}

TEST(GgmlAllocator, ABatchSendsTheHostsWeightsToTheFirstCard) {
  const GgmlGraph graph = matmul_then(Kind::in_place, on_host);
  EXPECT_EQ(reserve_buffers(graph, {.cards = 1})[0].bytes, 8192 + 1024 + 4096);
  EXPECT_EQ(reserve_buffers(graph, {.cards = 1, .offloads_ops = false})[0].bytes, 0);
}

TEST(GgmlAllocator, APipelineKeepsItsCopies) {
  const auto buffers = reserve_buffers(matmul_then(Kind::fresh, 1), {.cards = 2, .copies = 4});
  EXPECT_EQ(buffers[0].bytes, 0);
  EXPECT_EQ(buffers[1].bytes, 4 * 1024 + 2 * 4096);
  EXPECT_EQ(buffers[2].bytes, 4 * 1024);
}

}  // namespace
}  // namespace willfit
