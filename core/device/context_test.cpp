#include "device/context.h"

#include <gtest/gtest.h>

namespace willfit {
namespace {

Context::Allocation take(Context& context, int64_t bytes) { return context.allocate(bytes, {}, {bytes}, DType::uint8); }

TEST(Device, NotesItsFirstFailureAndCarriesOn) {
  Device device(GiB);
  Context context(device, {.context_bytes = 500 * MiB}, nullptr);
  take(context, 400 * MiB);
  context.enter(Phase::forward);
  take(context, 199 * MiB + 1);
  context.enter(Phase::backward);
  take(context, GiB);
  const Failure failure = device.failure().value_or(Failure{});
  EXPECT_EQ(failure.phase, Phase::forward);
  EXPECT_EQ(failure.tried_bytes, 200 * MiB);
  EXPECT_EQ(device.peak(), 1100 * MiB + GiB);
}

TEST(Device, IsSharedByItsProcesses) {
  Device device(GiB);
  Context first(device, {}, nullptr);
  Context second(device, {}, nullptr);
  first.free(take(first, 600 * MiB));
  EXPECT_EQ(device.free_bytes(), 424 * MiB);
  take(second, 600 * MiB);  // it cannot release another process's cache
  EXPECT_TRUE(device.failure());
}

TEST(Context, RecordsWhatItReservesAndItsFirstRefusal) {
  for (const bool expandable : {false, true}) {
    Device device(GiB);
    Trace trace;
    Context context(device, {.allocator = {.expandable_segments = expandable}}, &trace);
    context.free(take(context, 600 * MiB));
    context.empty_cache();
    take(context, 400 * MiB);
    take(context, 800 * MiB);
    const auto& reservations = trace.reservations();
    ASSERT_EQ(reservations.size(), 4U);
    EXPECT_EQ(reservations[1].bytes, -600 * MiB);
    EXPECT_EQ(reservations[1].address, trace[0].address);
    EXPECT_EQ(reservations[3].address, trace[2].address);
    EXPECT_EQ(trace.refusal().value_or(Trace::Refusal{}).count, 2);
    EXPECT_EQ(trace.refusal().value_or(Trace::Refusal{}).free_bytes, 624 * MiB);
  }
}

TEST(Context, TakesOneWorkspaceForEachThread) {
  for (const bool keeps : {true, false}) {
    Device device(GiB);
    Context context(device, {.blas_workspace = 32 * MiB, .keeps_blas_workspace = keeps}, nullptr);
    for (const bool backward : {false, false, true, true}) context.use_blas(backward);
    EXPECT_EQ(context.requested(), keeps ? 64 * MiB : 0);
  }
}

TEST(Trace, KnowsWhatWasAliveAtThePeak) {
  Device device(GiB);
  Trace trace;
  Context context(device, {}, &trace);
  context.free(take(context, 512));
  take(context, 1024);
  context.free(take(context, 2048));
  take(context, 512);
  const auto alive = trace.alive_at(context.peaks().trace_index);
  ASSERT_EQ(alive.size(), 2);
  EXPECT_EQ(alive[0].bytes + alive[1].bytes, 3072);
}

}  // namespace
}  // namespace willfit
