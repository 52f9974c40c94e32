#include "frameworks/ollama/habits.h"

#include <array>

#include "frameworks/version_rule.h"

namespace willfit {
namespace {

using Habits = OllamaHabits;
using Rule = VersionRule<Habits>;
constexpr std::string_view package = "ollama";

// From envconfig/config.go, server/sched.go, server/routes.go and fs/ggml/ggml.go at each tag.
constexpr auto rules = std::to_array<Rule>({
    {package, {0, 5, 0}, [](Habits& h) { h.quantizes_cache = true; }},
    {package, {0, 5, 13}, [](Habits& h) { h.reads_context_variable = true; }},
    {package, {0, 6, 0}, [](Habits& h) { h.uses_own_engine = true; }, "gemma3 gemma3n mistral3 llama4 gptoss gpt-oss"},
    {package, {0, 6, 7}, [](Habits& h) { h.context = 4096; }},
    {package, {0, 6, 7}, [](Habits& h) { h.parallel = 2; }},
    {package, {0, 10, 0}, [](Habits& h) { h.parallel = 1; }},
    {package, {0, 11, 5}, [](Habits& h) { h.build = {6100}; }},
    {package, {0, 11, 11}, [](Habits& h) { h.own_engine_measures = true; }},
    {package, {0, 11, 8}, [](Habits& h) { h.flash_attention = true; }, "gptoss gpt-oss"},
    {package,
     {0, 12, 2},
     [](Habits& h) { h.uses_own_engine = true; },
     "qwen3 qwen3moe qwen3vl qwen3vlmoe qwen35 qwen35moe qwen3next gemma4"},
    {package,
     {0, 12, 4},
     [](Habits& h) { h.flash_attention = true; },
     "qwen3 qwen3moe qwen3vl qwen3vlmoe qwen35 qwen35moe qwen3next gemma4"},
    {package, {0, 12, 6}, [](Habits& h) { h.flash_attention = true; }, "gemma3"},
    {package, {0, 13, 2}, [](Habits& h) { h.flash_attention = true; }, "mistral3"},
    {package, {0, 13, 3}, [](Habits& h) { h.build = {7300}; }},
    {package, {0, 15, 5}, [](Habits& h) { h.sizes_context_by_cards = true; }},
    {package, {0, 30, 0}, [](Habits& h) { h.runs_llama_server = h.flash_attention = true; }},
    {package, {0, 30, 0}, [](Habits& h) { h.uses_own_engine = false; }},
    {package, {0, 30, 0}, [](Habits& h) { h.build = {9452}; }},
    {package, {0, 32, 15}, [](Habits& h) { h.build = {10488}; }},
});

}  // namespace

OllamaHabits ollama_habits(Version release, std::string_view architecture) {
  Habits habits;
  apply_rules<Habits>(rules, {.packages = {{package, release}}}, architecture, habits);
  return habits;
}

}  // namespace willfit
