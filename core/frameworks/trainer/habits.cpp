// The rows for transformers and PEFT come from comparing the named files across all minor releases. Those for torch
// and bitsandbytes come from a few releases, so a change may have come a little before its row.
#include "frameworks/trainer/habits.h"

#include "frameworks/version_rule.h"

namespace willfit {
namespace {

using H = TrainerHabits;
using Experts = ModelCode::Experts;
using StoredMask = ModelCode::StoredMask;
using Widening = Loss::Widening;
constexpr auto warm_up_margin = from_gib(1.2);

// clang-format off
constexpr auto rules = std::to_array<VersionRule<H>>({
    // The loss: models/*/modeling_*.py, loss/loss_utils.py.
    {"transformers", {},      [](H& h) { h.loss.widening = Widening::never; }, "gpt2 gpt_bigcode"},
    {"transformers", {4, 46}, [](H& h) { h.loss.widening = Widening::in_loss; },
                              "llama mistral mixtral qwen2 gemma2 phi3"},
    {"transformers", {4, 48}, [](H& h) { h.loss.widening = Widening::in_loss; }},
    {"transformers", {4, 49}, [](H& h) { h.loss.shifts_logits = false; }},
    {"transformers", {},      [](H& h) { h.loss.widening = Widening::in_model; h.loss.masks_logits = true; }, "gemma3"},
    {"transformers", {5, 17}, [](H& h) { h.loss.widening = Widening::in_loss; h.loss.masks_logits = false; }, "gemma3"},
    {"transformers", {5, 16}, [](H& h) { h.balancing = Loss::Balancing::layer_by_layer; }},

    // Attention: the same, integrations/sdpa_attention.py and masking_utils.py.
    {"transformers", {},      [](H& h) { h.attention = "eager"; }, "gpt2 phi3"},
    {"transformers", {4, 42}, [](H& h) { h.attention = "sdpa"; }, "gpt2"},
    {"transformers", {4, 45}, [](H& h) { h.attention = "sdpa"; }, "phi3"},
    {"transformers", {4, 45}, [](H& h) { h.attention = "eager"; }, "gemma2"},
    {"transformers", {4, 48}, [](H& h) { h.attention = "sdpa"; }},
    {"transformers", {5, 21}, [](H& h) { h.attention = "eager"; h.has_sdpa = false; }, "gemma2"},
    {"transformers", {},      [](H& h) { h.code.flash_repeats_heads = false; }, "llama gemma2 gpt_bigcode"},
    {"transformers", {4, 48}, [](H& h) { h.code.flash_repeats_heads = false; }},
    {"transformers", {4, 48}, [](H& h) { h.code.sdpa_makes_contiguous = true; }},
    {"transformers", {4, 56}, [](H& h) { h.code.sdpa_makes_contiguous = false; }},
    {"transformers", {4, 54}, [](H& h) { h.code.sdpa_takes_grouped_heads = true; }},
    {"transformers", {5, 13}, [](H& h) { h.code.sdpa_groups_wide_heads = false; }},
    {"transformers", {},      [](H& h) { h.code.masks_in_every_layer = true; }, "gemma2 gemma3 gemma3_text"},
    {"transformers", {4, 53}, [](H& h) { h.code.masks_in_every_layer = false; h.code.boolean_masks = true; }},
    {"transformers", {},      [](H& h) { h.code.stored_mask = StoredMask::once; }, "gpt_bigcode"},
    {"transformers", {4, 45}, [](H& h) { h.code.stored_mask = StoredMask::none; }, "gptj"},
    {"transformers", {5, 2},  [](H& h) { h.code.stored_mask = StoredMask::none; }, "gpt2"},

    // Positions and embeddings.
    {"transformers", {},      [](H& h) { h.code.stores_rope_tables = false; }, "gemma2 phi3"},
    {"transformers", {4, 41}, [](H& h) { h.code.stores_rope_tables = false; }, "llama"},
    {"transformers", {4, 42}, [](H& h) { h.code.stores_rope_tables = false; }, "mistral"},
    {"transformers", {4, 45}, [](H& h) { h.code.stores_rope_tables = false; }, "qwen2"},
    {"transformers", {4, 48}, [](H& h) { h.code.stores_rope_tables = false; }},
    {"transformers", {4, 49}, [](H& h) { h.code.rope_rejoins_rest = true; }, "phi3"},
    {"transformers", {},      [](H& h) { h.code.scales_inside_embedding = true; }, "gemma3 gemma3_text"},
    {"transformers", {5, 4},  [](H& h) { h.code.scales_inside_embedding = true; }},

    // The cache of keys and values: the models, cache_utils.py and trainer.py.
    {"transformers", {4, 45}, [](H& h) { h.caches_in_training = false; }, "gemma2 gemma3 gemma3_text"},
    {"transformers", {},      [](H& h) { h.caches_under_checkpointing = true; }, "gpt_bigcode"},
    {"transformers", {4, 53}, [](H& h) { h.caches_under_checkpointing = false; }},
    {"transformers", {4, 48}, [](H& h) { h.cache_is_an_output = false; }, "llama mistral mixtral qwen2 phi3"},
    {"transformers", {},      [](H& h) { h.cache_is_an_output = false; }, "gemma2 gemma3 gemma3_text qwen3 qwen3_moe"},
    {"transformers", {4, 52}, [](H& h) { h.cache_is_an_output = false; }, "gpt2"},
    {"transformers", {4, 54}, [](H& h) { h.cache_is_an_output = false; }},
    {"transformers", {4, 56}, [](H& h) { h.code.cache_copies = true; }},
    {"transformers", {5, 27}, [](H& h) { h.code.cache_widens_values = false; }},
    {"transformers", {5, 0},  [](H& h) { h.caches_in_training = true; h.config_sets_cache = false; }},
    {"transformers", {5, 0},  [](H& h) { h.config_sets_cache = true; }, "gemma3"},  // Trainer misses its text_config

    // Generation: the models and cache_utils.py.
    {"transformers", {4, 45}, [](H& h) { h.code.trims_logits = true; }},
    {"transformers", {},      [](H& h) { h.code.trims_logits = false; }, "gpt2 gpt_bigcode qwen2_vl qwen2_5_vl"},
    {"transformers", {4, 54}, [](H& h) { h.code.trims_logits = true; }, "qwen2_5_vl"},
    {"transformers", {4, 53}, [](H& h) { h.code.trims_logits = true; }, "gpt2"},
    {"transformers", {5, 0},  [](H& h) { h.code.trims_logits = true; }},
    {"transformers", {},      [](H& h) { h.generates_with_fixed_cache = true; }, "gemma2 gemma3 gemma3_text"},
    {"transformers", {4, 56}, [](H& h) { h.generates_with_fixed_cache = false; h.code.cache_trims_windows = true; }},
    {"transformers", {5, 17}, [](H& h) { h.code.masks_fixed_cache_in_prefill = false; }},
    {"transformers", {5, 27}, [](H& h) { h.code.sdpa_packs_heads_to_decode = true; }},

    // Images. Of transformers 5, only 5.0, 5.17 and 5.27 were compared.
    {"transformers", {},      [](H& h) { h.loss.widening = Widening::in_model; h.loss.shifts_logits = true; }, "qwen2_vl qwen2_5_vl"},
    {"transformers", {4, 52}, [](H& h) { h.loss.widening = Widening::in_loss; h.loss.shifts_logits = false; }, "qwen2_vl qwen2_5_vl"},
    {"transformers", {},      [](H& h) { h.cache_is_an_output = false; h.code.stores_rope_tables = false; }, "qwen2_vl qwen2_5_vl"},
    {"transformers", {4, 51}, [](H& h) { h.code.images = ModelCode::Images::masked; }},
    {"transformers", {4, 54}, [](H& h) { h.code.images = ModelCode::Images::apart; }},
    {"transformers", {5, 0},  [](H& h) { h.config_sets_cache = true; }, "qwen2_vl qwen2_5_vl"},
    {"transformers", {5, 17}, [](H& h) { h.code.rotates_axes_once = true; }},
    {"transformers", {},      [](H& h) { h.code.counts_image_features = true; }, "gemma3"},
    {"transformers", {4, 55}, [](H& h) { h.code.counts_image_features = true; }},
    {"transformers", {5, 17}, [](H& h) { h.code.counts_image_features = false; }},
    {"transformers", {},      [](H& h) { h.code.returns_image_features = true; }, "gemma3 llava mistral3"},
    {"transformers", {5, 18}, [](H& h) { h.code.keeps_tower_outputs = true; }},
    {"transformers", {5, 23}, [](H& h) { h.code.towers_keep_every_state = false; h.code.trims_shared_layers = true; }},
    {"transformers", {5, 24}, [](H& h) { h.code.returns_tower_outputs = true; h.code.returns_image_features = false; }},
    {"transformers", {5, 27}, [](H& h) { h.code.flash_refuses_image_masks = true; }},
    {"transformers", {5, 0},  [](H& h) { h.code.towers_take_input_gradients = true; }},
    {"transformers", {},      [](H& h) { h.code.towers_take_input_gradients = false; }, "gemma4 qwen3_5 qwen3_5_moe qwen3_vl qwen3_vl_moe"},
    {"transformers", {},      [](H& h) { h.code.rotates_axes_once = true; }, "qwen3_5 qwen3_5_moe qwen3_vl qwen3_vl_moe qwen3_vl_moe_text qwen3_vl_text"},
    {"transformers", {5, 0},  [](H& h) { h.config_sets_cache = true; }, "gemma4 llava mistral3 mllama mllama_text_model qwen3_vl qwen3_vl_moe qwen3_vl_moe_text qwen3_vl_text"},
    {"transformers", {},      [](H& h) { h.code.has_flash = false; }, "gemma4 gemma4_text mllama mllama_text_model"},
    {"transformers", {},      [](H& h) { h.code.stores_rope_tables = h.cache_is_an_output = false; }, "llava mistral3 mllama mllama_text_model"},
    {"transformers", {5, 20}, [](H& h) { h.audio_tower_has_sdpa = false; }, "gemma4"},
    {"transformers", {},      [](H& h) { h.code.counts_image_features = true; }, "gemma4"},
    {"transformers", {},      [](H& h) { h.loss.widening = Widening::in_model; h.loss.masks_logits = true; }, "gemma4"},
    {"transformers", {5, 6},  [](H& h) { h.loss.widening = Widening::in_loss; h.loss.masks_logits = false; }, "gemma4"},
    {"transformers", {5, 10}, [](H& h) { h.code.finds_places_by_one_hot = false; }},
    {"transformers", {},      [](H& h) { h.code.keeps_tower_outputs = false; }, "mllama"},
    {"transformers", {4, 55}, [](H& h) { h.code.image_bypasses_checkpoints = true; }, "mllama"},
    {"transformers", {5, 17}, [](H& h) { h.code.tower_stores_rope_table = false; }},

    // Experts: integrations/moe.py.
    {"transformers", {},      [](H& h) { h.code.loop_copies_experts = true; }, "qwen3_vl_moe qwen3_vl_moe_text"},
    {"transformers", {5, 0},  [](H& h) { h.code.experts = Experts::grouped; }},
    {"transformers", {5, 17}, [](H& h) { h.code.experts = Experts::grouped_with_copies; }},
    {"transformers", {5, 18}, [](H& h) { h.code.experts = Experts::grouped; }},
    {"transformers", {5, 26}, [](H& h) { h.code.experts = Experts::grouped_weighted_last; }},
    {"transformers", {5, 0},  [](H& h) { h.code.batches_experts = ModelCode::Batching::to_decode; }},  // generation/utils.py
    {"transformers", {5, 26}, [](H& h) { h.code.batches_experts = ModelCode::Batching::where_faster; }},

    // Models whose files took up those changes at other times. Of the releases before 4.44, only 4.40 was compared.
    {"transformers", {},      [](H& h) { h.loss.widening = Widening::never; }, "gpt_neox opt"},
    {"transformers", {4, 46}, [](H& h) { h.loss.widening = Widening::in_loss; }, "gemma olmo2 olmoe phi qwen2_moe"},
    {"transformers", {4, 48}, [](H& h) { h.loss.widening = Widening::in_loss; }, "opt"},
    {"transformers", {4, 49}, [](H& h) { h.loss.widening = Widening::in_loss; }, "gpt_neox"},
    {"transformers", {},      [](H& h) { h.loss.widening = Widening::in_model; h.attention = "eager"; h.has_sdpa = false; }, "gptj"},
    {"transformers", {5, 0},  [](H& h) { h.loss.widening = Widening::in_loss; }, "gptj"},
    {"transformers", {5, 24}, [](H& h) { h.attention = "sdpa"; h.has_sdpa = true; }, "gptj"},
    {"transformers", {},      [](H& h) { h.attention = "eager"; h.has_sdpa = false; }, "gpt_neox opt"},
    {"transformers", {4, 42}, [](H& h) { h.attention = "sdpa"; h.has_sdpa = true; }, "gpt_neox"},
    {"transformers", {4, 46}, [](H& h) { h.attention = "sdpa"; h.has_sdpa = true; }, "opt"},
    {"transformers", {},      [](H& h) { h.code.clamps_scores = true; }, "opt"},
    {"transformers", {4, 52}, [](H& h) { h.code.clamps_scores = false; }, "opt"},
    {"transformers", {},      [](H& h) { h.code.boolean_masks = h.code.sdpa_takes_grouped_heads = false; }, "gptj olmoe opt qwen2_moe"},
    {"transformers", {5, 0},  [](H& h) { h.code.boolean_masks = h.code.sdpa_takes_grouped_heads = true; }, "olmoe qwen2_moe"},
    {"transformers", {5, 2},  [](H& h) { h.code.boolean_masks = true; }, "gptj opt"},
    {"transformers", {},      [](H& h) { h.code.stores_rope_tables = false; }, "gemma granite olmo2 olmoe"},
    {"transformers", {4, 45}, [](H& h) { h.code.stores_rope_tables = false; }, "gpt_neox phi qwen2_moe starcoder2"},
    {"transformers", {},      [](H& h) { h.code.stores_rope_tables = h.code.stores_one_rope_table = true; }, "gptj"},
    {"transformers", {5, 24}, [](H& h) { h.code.stores_rope_tables = false; h.code.narrows_softmax_at_once = true; }, "gptj"},
    {"transformers", {},      [](H& h) { h.code.holds_rope_pieces = true; }, "gptj phi"},
    {"transformers", {4, 52}, [](H& h) { h.code.rotates_in_float = true; }, "olmo2 olmo3"},
    {"transformers", {5, 0},  [](H& h) { h.code.rotates_in_float = false; }, "olmo3"},
    {"transformers", {5, 14}, [](H& h) { h.code.rotates_in_float = true; }, "olmo3"},
    {"transformers", {},      [](H& h) { h.code.rope_rejoins_rest = true; }, "glm4 gpt_neox gptj phi"},
    {"transformers", {4, 48}, [](H& h) { h.cache_is_an_output = false; }, "gemma glm4 granite olmo2 phi smollm3 starcoder2"},
    {"transformers", {4, 49}, [](H& h) { h.cache_is_an_output = false; }, "gpt_neox"},
    {"transformers", {},      [](H& h) { h.code.trims_logits = false; }, "gpt_neox gptj granite opt"},
    {"transformers", {4, 48}, [](H& h) { h.code.trims_logits = true; }, "granite"},
    {"transformers", {4, 49}, [](H& h) { h.code.trims_logits = true; }, "gpt_neox"},
    {"transformers", {5, 0},  [](H& h) { h.code.trims_logits = true; }, "gptj opt"},
    {"transformers", {},      [](H& h) { h.code.head_name = "embed_out"; }, "gpt_neox"},
    {"transformers", {5, 14}, [](H& h) { h.code.head_name = "lm_head"; }, "gpt_neox"},

    // Linear attention and Mamba: the models.
    {"transformers", {5, 15}, [](H& h) { h.code.recurrence.binds_kernels = false; }},
    {"transformers", {5, 17}, [](H& h) { h.code.recurrence.solves_chunks = true; }},
    {"transformers", {5, 18}, [](H& h) { h.code.recurrence.contracts = true; }},
    {"transformers", {5, 23}, [](H& h) { h.code.recurrence.scan_repeats_heads = true; }},
    {"transformers", {5, 25}, [](H& h) { h.code.recurrence.joins_outputs = true; }},
    {"transformers", {},      [](H& h) { h.code.rotates_axes_once = true; }, "qwen3_5_text qwen3_5_moe_text"},
    {"transformers", {5, 0},  [](H& h) { h.config_sets_cache = true; }, "qwen3_5 qwen3_5_moe"},
    {"transformers", {},      [](H& h) { h.loss.widening = Widening::in_model; h.code.routers_stay_in_float = true; }, "nemotron_h"},
    {"transformers", {},      [](H& h) { h.caches_in_training = false; }, "granitemoehybrid"},
    {"transformers", {5, 5},  [](H& h) { h.caches_in_training = true; }, "granitemoehybrid"},

    // gpt-oss, DeepSeek, GLM and Llama 4. The change in rotation came with 5.10 or 5.11.
    {"transformers", {5, 11}, [](H& h) { h.code.rotates_pairs_apart = true; }},
    {"transformers", {5, 15}, [](H& h) { h.code.caches_latents = true; }},
    {"transformers", {5, 24}, [](H& h) { h.code.routers_stay_in_float = true; }},
    {"transformers", {},      [](H& h) { h.attention = "eager"; h.has_sdpa = false; }, "gpt_oss deepseek_v4"},
    {"transformers", {4, 57}, [](H& h) { h.odd_linear = "router"; }, "llama4 llama4_text"},
    {"transformers", {},      [](H& h) { h.odd_linear = "o_a_proj"; }, "deepseek_v4"},
    {"transformers", {},      [](H& h) { h.flash_needs_sinks = true; }, "gpt_oss"},
    {"transformers", {},      [](H& h) { h.code.has_flash = false; }, "deepseek_v4 glm_moe_dsa llama4 llama4_text"},
    {"transformers", {},      [](H& h) { h.code.head_name = "language_model.lm_head"; h.config_sets_cache = true; }, "llama4"},
    {"transformers", {},      [](H& h) { h.loss.widening = Widening::never; h.loss.masks_logits = true; }, "llama4"},
    {"transformers", {5, 17}, [](H& h) { h.loss.widening = Widening::in_loss; h.loss.masks_logits = false; }, "llama4"},

    // Loading and checkpointing: modeling_utils.py.
    {"transformers", {4, 50}, [](H& h) { h.warm_up = {.share_of_free = 0.95}; }},
    {"transformers", {4, 51}, [](H& h) { h.warm_up = {.divisor = 2, .share_of_free = 0.95}; }},
    {"transformers", {4, 51}, [](H& h) { h.warms_up_for_quantizers = true; }},
    {"transformers", {4, 52}, [](H& h) { h.warm_up = {.divisor = 2, .margin = warm_up_margin}; }},
    {"transformers", {5, 0},  [](H& h) { h.warm_up = {.sized_as_packed = true, .margin = warm_up_margin}; }},
    {"transformers", {4, 56}, [](H& h) { h.dtype_key = "dtype"; }},
    {"transformers", {5, 0},  [](H& h) { h.dtype = h.quantized_dtype = "auto"; }},
    {"transformers", {5, 0},  [](H& h) { h.reentrant = false; h.checkpointing_enables_input_gradients = true; }},

    // For these releases its block is no GradientCheckpointingLayer.
    {"transformers", {4, 54}, [](H& h) { h.checkpointing_works = false; h.caches_under_checkpointing = true; }, "gpt_bigcode"},
    {"transformers", {5, 0},  [](H& h) { h.checkpointing_works = true; h.caches_under_checkpointing = false; }},

    // The loop: trainer.py and training_args.py.
    {"transformers", {4, 46}, [](H& h) { h.fetches_whole_step = true; }},
    {"transformers", {4, 52}, [](H& h) { h.embeddings_keep_32_bit_state = true; }},
    {"transformers", {5, 0},  [](H& h) { h.block_of_4_bit_state = 256; }},
    {"torch",        {2, 8},  [](H& h) { h.has_fused_default = true; }},
    {"transformers", {4, 54}, [](H& h) { if (h.has_fused_default) h.optimizer = "adamw_torch_fused"; }},

    {"transformers", {4, 51}, [](H& h) { h.maps_checkpoint = true; }},
    {"transformers", {5, 0},  [](H& h) { h.file_bytes = 50'000'000'000; }},

    // FSDP: training_args.py, modeling_layers.py, and Accelerate's accelerator.py and utils/fsdp_utils.py.
    {"transformers", {4, 52}, [](H& h) { h.fsdp.wraps_checkpoints = true; }},
    {"transformers", {5, 10}, [](H& h) { h.fsdp_version = 2; h.fsdp_wraps_by_default = true; }},
    {"accelerate",   {0, 30}, [](H& h) { h.fsdp_widens[0] = true; }},
    {"accelerate",   {1, 11}, [](H& h) { h.fsdp2_has_no_sync = true; }},
    {"accelerate",   {1, 14}, [](H& h) { h.fsdp_widens[1] = true; }},
    {"torch",        {2, 8},  [](H& h) { h.fsdp2_reshards_root = true; }},
    {"accelerate",   {1, 15}, [](H& h) { h.fsdp2_wraps_embeddings = h.fsdp2_checkpoints_whole_layers = true; }},
    {"accelerate",   {1, 15}, [](H& h) { h.fsdp2_reshards_root = false; }},

    // runtime/engine.py, zero/stage_1_and_2.py and offload_config.py. The last change came after 0.19.0.
    {"deepspeed", {0, 17, 6}, [](H& h) { h.zero.has_bfloat16_wrapper = false; }},
    {"deepspeed", {0, 18},    [](H& h) { h.zero.suspends_autocast = true; }},
    {"deepspeed", {0, 18, 3}, [](H& h) { h.zero.clones_partition_on_card = h.zero.buckets_wait_for_gradient = true; }},
    {"deepspeed", {0, 19, 5}, [](H& h) { h.zero.pins_optimizer = h.zero.pins_parameters = true; }},

    // tuners/lora/layer.py, utils/constants.py, utils/other.py and utils/transformers_weight_conversion.py.
    {"peft", {0, 12}, [](H& h) { h.lora.adapters_in_float = true; }},
    {"peft", {},      [](H& h) { h.has_default_lora_targets = false; }, "qwen2 gemma2 gemma3 gemma3_text qwen3"},
    {"peft", {0, 12}, [](H& h) { h.has_default_lora_targets = true; }, "qwen2"},
    {"peft", {0, 13}, [](H& h) { h.has_default_lora_targets = true; }, "gemma2"},
    {"peft", {0, 16}, [](H& h) { h.has_default_lora_targets = true; }},
    {"peft", {},      [](H& h) { h.has_default_lora_targets = false; }, "gemma4 gemma4_text"},
    {"peft", {0, 19}, [](H& h) { h.has_default_lora_targets = true; }, "gemma4"},
    {"peft", {},      [](H& h) { h.has_default_lora_targets = false; }, "nemotron_h"},
    {"peft", {0, 20}, [](H& h) { h.has_default_lora_targets = true; }, "nemotron_h"},
    {"peft", {0, 14}, [](H& h) { h.lora.reuses_base_result = true; }},
    {"peft", {0, 19}, [](H& h) { h.lora.fused_experts = Lora::FusedExperts::delta_then_sum; }},
    {"peft", {0, 19}, [](H& h) { h.lora.knows_old_expert_names = true; },
                      "mixtral qwen2_moe qwen3_moe qwen3_next olmoe deepseek_v2 deepseek_v3 glm4_moe glm4_moe_lite glm_moe_dsa"},
    {"peft", {0, 20}, [](H& h) { h.lora.all_linear_covers_fused_experts = true; }},
    {"peft", {0, 21}, [](H& h) { h.lora.fused_experts = Lora::FusedExperts::one_product; }},
    {"peft", {0, 20}, [](H& h) { h.upcast_empties_cache = true; }},

    // nn/modules.py and backends/cuda/ops.py.
    {"bitsandbytes", {0, 47}, [](H& h) { h.quantization.input_sets_compute_dtype = false; }},
    {"bitsandbytes", {0, 50}, [](H& h) { h.quantization.unpacks_to_input_dtype = true; }},

    // SDPA's enable_gqa, CublasHandlePool.cpp and CUDACachingAllocator.cpp.
    {"torch", {2, 5},  [](H& h) { h.has_grouped_sdpa = true; }},
    {"torch", {2, 8},  [](H& h) { h.blas_lt_workspace = 0; }},
    {"torch", {2, 13}, [](H& h) { h.prefers_oldest_segment = true; }},
    {"torch", {2, 15}, [](H& h) { h.keeps_blas_workspace = false; }},
    // Traced so on 2.16 and not on 2.13. The releases between were not tried, and keep the larger figure.
    {"torch", {2, 16}, [](H& h) { h.mean_backward_is_a_view = h.fsdp.frees_last_gather_first = true; }},
});
// clang-format on

}  // namespace

TrainerHabits trainer_habits(const Stack& stack, std::string_view model_type) {
  TrainerHabits habits;
  apply_rules<H>(rules, stack, model_type, habits);
  if (!habits.has_grouped_sdpa) habits.code.sdpa_takes_grouped_heads = false;
  return habits;
}

}  // namespace willfit
