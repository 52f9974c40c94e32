#pragma once

#include "frameworks/trainer/trainer.h"

namespace willfit {

// How Axolotl behaves at some version. The defaults are those of 0.8.
struct AxolotlHabits {
  bool evaluates_rl_in_eights = true;
  bool quantizes_plain_lora = true;  // `adapter: lora` with load_in_4bit
  bool widens_when_it_will_narrow = true;
  bool rounds_allocations = true;
  bool reentrant = true;                         // for SFT; otherwise only under ZeRO-3
  bool offloads_saved_tensors = false;           // otherwise `offload` moves the checkpoints' inputs
  bool offloading_replaces_checkpoints = false;  // under LoRA
  bool empties_cache_in_dpo = true;
  bool loads_to_card_under_fsdp = true;
  bool merges_file_by_file = false;
  bool prefetches_far = false;  // unless a setting of the loaders is given

  bool enables_kernels = false;  // the LoRA kernels, unasked
  bool kernels_take_dropout = false;
  bool kernels_break_dpo = true;
  bool kernels_refuse_rl = false;
  bool kernels_take_fsdp2 = false;
  bool offload_breaks = true;
  bool cut_loss_breaks_gemma3 = true;
  bool refuses_quantized_fsdp2_rl = false;
};

AxolotlHabits axolotl_habits(const Stack& stack);

// The base model's dtype, quantisation, attention and adapter.
void read_axolotl_model(Reader& reader, const AxolotlHabits& habits, const TrainerHabits& trainer);
// The plugins' kernels and the LoRA kernels, once the rest of the job is known.
void read_axolotl_kernels(Reader& reader, const AxolotlHabits& habits);
// Findings for settings that crash together or do nothing, and the changes that people try next.
void check_axolotl(Reader& reader, const AxolotlHabits& habits);

// QAT, fp8, tiled MLPs, LISA, EAFT and process rewards. Call it after `read_axolotl_kernels`.
void read_axolotl_extras(Reader& reader);

}  // namespace willfit
