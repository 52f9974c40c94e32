// What the readers of Megatron-LM and NeMo share.
#pragma once

#include "frameworks/reader.h"
#include "megatron/options.h"

namespace willfit {

class Offer;
struct Move;

// Reads the fields of Megatron-Core's TransformerConfig, OptimizerConfig and DistributedDataParallelConfig, under their
// bare names and with its defaults. A reader first points them at its own with `Settings::translate`, and adds its own
// defaults. These are read too:
//
//   vocab_size, make_vocab_size_divisible_by, seq_length, max_position_embeddings, position_embedding_type,
//   rotary_percent, share_embeddings_and_output_weights, activation_func (gelu, silu, squared_relu),
//   transformer_impl, micro_batch_size, global_batch_size, create_attention_mask
//
// It fills the Job's architecture, rows, batch and accumulation, and the Reading's names. `Parallelism::ranks` must be
// known by then. Degrees that do not fit the GPUs or the model are bad input, at the place of the setting.
megatron::Options read_megatron(Reader& reader);

// The same for a framework that converts a model of the hub. Call `Reader::read_model` first: it gives the shapes, and
// the fields for them are not read. Rows and batches are left to the caller, but for `pad_to_multiple_of`.
megatron::Options read_megatron_from_hub(Reader& reader);

// `micro_batch_size` and `global_batch_size`, which `read_megatron` reads by itself.
void read_megatron_batch(Reader& reader, const megatron::Degrees& degrees);

// Makes it the job, once the reader has changed what its framework does differently.
void use_megatron(Reader& reader, const megatron::Options& options);

// For a framework that has its own moves for batches.
void offer_megatron_degrees(Offer& offer);
void offer_megatron_recomputation(Offer& offer);
// Those, the micro batch and the length. `narrow` makes gradients 16-bit.
void offer_megatron(Offer& offer, const Move& narrow);

}  // namespace willfit
