#include <array>

#include "frameworks/torchtitan/torchtitan.h"
#include "frameworks/version_rule.h"

namespace willfit {
namespace {

constexpr auto titan_rules = std::to_array<VersionRule<TitanHabits>>({
    {"torch", {2, 8}, [](TitanHabits& h) { h.reshards_root = true; }},  // before, FSDP2 overruled the option
    {"torch", {2, 9}, [](TitanHabits& h) { h.fuses_builtin_norm = true; }},
    {"torchtitan",
     {0, 1},
     [](TitanHabits& h) {
       h.autocasts_without_fsdp = true;
       h.has_parallelism_section = h.fuses_optimizer = h.accumulates = h.compiles_loss = h.has_builtin_norm = true;
     }},
    {"torchtitan",
     {0, 2},
     [](TitanHabits& h) {
       h.has_compile_section = h.insists_on_float8 = h.wraps_ends = h.has_small_debug_vocabulary = true;
     }},
    {"torchtitan", {0, 2, 2}, [](TitanHabits& h) { h.passes_grouped_heads = true; }},
    {"torchtitan",
     {0, 3},
     [](TitanHabits& h) {
       h.has_config_functions = h.always_shards = h.joins_qkv = h.has_rope_in_each_layer = true;
       h.captures_graphs = h.keeps_gradients_for_graphs = h.holds_chunk_logits = true;
     }},
    {"torchtitan",
     {0, 4},
     [](TitanHabits& h) {
       h.counts_tokens = h.uses_remat = h.compiles_regions = true;
       h.takes_flags = h.keeps_gradients_for_graphs = h.holds_chunk_logits = false;
     }},
});

}  // namespace

TitanHabits titan_habits(const Stack& stack) {
  TitanHabits habits;
  apply_rules<TitanHabits>(titan_rules, stack, {}, habits);
  return habits;
}

}  // namespace willfit
