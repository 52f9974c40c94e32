#include "base/pattern.h"

#include <gmock/gmock.h>

#include "base/error.h"

namespace willfit {
namespace {

constexpr const char* module_path = "model.language_model.layers.10.self_attn.q_proj";

TEST(Pattern, OneWithSeveralStarsIsWithinTheLimitOnSteps) {
  const Pattern pattern(R"((?:.*?(?:language|text).*?(?:self_attn|mlp).*?(?:k_proj|v_proj).*?)|(?:.*\.\d{1,}\.up))");
  EXPECT_FALSE(pattern.matches(module_path));
  EXPECT_FALSE(Pattern(".*.*.*x").matches(module_path));
  EXPECT_TRUE(pattern.matches("model.language_model.layers.10.self_attn.k_proj"));
}

TEST(Pattern, OneThatWouldNeverEndIsRefused) {
  EXPECT_THROW(Pattern("(.*)*x").matches(module_path), BadInput);
  EXPECT_THROW(Pattern("((a?){200}){200}"), BadInput);
  EXPECT_THROW(Pattern("(a)\\44444444444444444444444"), BadInput);
}

TEST(Pattern, PythonsFlagsAreValidAndNotModelled) { EXPECT_THROW(Pattern("(?i).*Q_PROJ"), NotModelled); }

}  // namespace
}  // namespace willfit
