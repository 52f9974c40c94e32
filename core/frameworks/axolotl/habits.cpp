#include <array>

#include "frameworks/axolotl/axolotl.h"
#include "frameworks/version_rule.h"

namespace willfit {
namespace {

using H = AxolotlHabits;

// From the loaders, the builders and utils/schemas of each minor release.
// clang-format off
constexpr auto rules = std::to_array<VersionRule<H>>({
    {"axolotl", {0, 9},    [](H& h) { h.offload_breaks = false; }},
    {"axolotl", {0, 9, 1}, [](H& h) { h.enables_kernels = true; }},
    {"axolotl", {0, 10},   [](H& h) { h.evaluates_rl_in_eights = false; h.kernels_refuse_rl = true; }},
    {"axolotl", {0, 11},   [](H& h) { h.cut_loss_breaks_gemma3 = false; }},
    {"axolotl", {0, 12},   [](H& h) { h.offloads_saved_tensors = h.kernels_take_fsdp2 = true; }},
    {"axolotl", {0, 11},   [](H& h) { h.prefetches_far = true; }},
    {"axolotl", {0, 12},   [](H& h) { h.refuses_quantized_fsdp2_rl = true; }},
    {"axolotl", {0, 13},   [](H& h) { h.quantizes_plain_lora = h.loads_to_card_under_fsdp = false; }},
    {"torch",   {2, 9},    [](H& h) { h.rounds_allocations = false; }},
    {"axolotl", {0, 16},   [](H& h) { h.kernels_take_dropout = h.merges_file_by_file = true; }},
    {"axolotl", {0, 16},   [](H& h) { h.kernels_refuse_rl = false; }},
    {"axolotl", {0, 18},   [](H& h) { h.offloading_replaces_checkpoints = true; }},
    {"axolotl", {0, 20},   [](H& h) { h.widens_when_it_will_narrow = false; }},
    {"axolotl", {0, 21},   [](H& h) { h.reentrant = h.empties_cache_in_dpo = h.kernels_break_dpo = false; }},
});
// clang-format on

}  // namespace

AxolotlHabits axolotl_habits(const Stack& stack) {
  AxolotlHabits habits;
  apply_rules<H>(rules, stack, {}, habits);
  return habits;
}

}  // namespace willfit
