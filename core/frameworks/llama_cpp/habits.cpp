#include "frameworks/llama_cpp/habits.h"

#include <array>

#include "frameworks/version_rule.h"

namespace willfit {
namespace {

using Habits = LlamaCppHabits;
using Rule = VersionRule<Habits>;
constexpr std::string_view package = "llama.cpp";

// Only some builds were read or run (docs/llama-cpp.md). Between two of them, a row's number is an estimate.
constexpr auto rules = std::to_array<Rule>({
    {package, {3090}, [](Habits& h) { h.context = 0; }},
    {package, {3220}, [](Habits& h) { h.code.unpacks_weights = false; }},
    {package, {4020}, [](Habits& h) { h.context = 4096; }},
    {package, {5430}, [](Habits& h) { h.code.has_window_cache = true; }},
    {package, {5780}, [](Habits& h) { h.code.fuses_gate = true; }},
    {package, {6070}, [](Habits& h) { h.code.stores_by_rows = h.gives_sequences_own_caches = true; }},
    {package, {6090}, [](Habits& h) { h.has_experts_flag = true; }},
    {package, {6325}, [](Habits& h) { h.offloads_all = h.flash_attention = true; }},
    {package, {6730}, [](Habits& h) { h.server_caches_prompts = true; }},
    {package, {6870}, [](Habits& h) { h.code.cell_padding = 256; }},
    {package, {6930}, [](Habits& h) { h.server_shares_four_slots = true; }},
    {package, {7060}, [](Habits& h) { h.code.values_before_keys = true; }},
    {package, {7410}, [](Habits& h) { h.fits_itself = true; }},
    {package, {7410}, [](Habits& h) { h.context = 0; }},
    {package, {7470}, [](Habits& h) { h.code.head_goes_first = true; }},
    {package, {7820}, [](Habits& h) { h.code.takes_embeddings = true; }},
    {package, {8620}, [](Habits& h) { h.code.rotates_quantized_cache = true; }},
    {package, {9450}, [](Habits& h) { h.code.casts_mask = false; }},
    {package, {9450}, [](Habits& h) { h.code.reserves_unpacked_cache = h.server_limits_outputs = true; }},
    {package, {9450}, [](Habits& h) { h.drafts_in_one_context = true; }},
});

}  // namespace

LlamaCppHabits llama_cpp_habits(Version build) {
  Habits habits;
  apply_rules<Habits>(rules, {.packages = {{package, build}}}, "", habits);
  return habits;
}

}  // namespace willfit
