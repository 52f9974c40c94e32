#include "base/text.h"

#include <gtest/gtest.h>

#include "base/bytes.h"
#include "base/error.h"

namespace willfit {
namespace {

TEST(Text, SuggestsOnlyNearNames) {
  EXPECT_EQ(did_you_mean("A10O", {"T4", "A100", "H200"}), " Did you mean A100?");
  EXPECT_EQ(did_you_mean("zebra", {"T4", "A100"}), "");
}

TEST(Text, MatchesWholeWords) {
  EXPECT_TRUE(has_word("gpt2 gpt_bigcode", "gpt_bigcode"));
  EXPECT_FALSE(has_word("qwen3_moe", "qwen3"));
}

TEST(Bytes, ReadsDecimalAndBinaryUnits) {
  EXPECT_EQ(parse_bytes("1.5GiB", ""), 3 * GiB / 2);
  EXPECT_EQ(parse_bytes("64 mib", ""), 64 * MiB);
  EXPECT_EQ(parse_bytes("20TB", ""), 20'000'000'000'000);
  EXPECT_EQ(parse_bytes("0", ""), 0);
  for (const char* bad : {"24", "GiB", "-1GiB", "1e30GiB", "nanGiB", ""}) {
    EXPECT_THROW(parse_bytes(bad, ""), BadInput) << bad;
  }
}

TEST(Bytes, RefusesAProductThatOverflows) {
  EXPECT_THROW(checked_product(int64_t{1} << 40, int64_t{1} << 40), BadInput);
  EXPECT_THROW(checked_sum(largest_size, 1), BadInput);
}

}  // namespace
}  // namespace willfit
