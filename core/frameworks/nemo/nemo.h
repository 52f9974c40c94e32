// What the readers of NeMo's two interfaces share: NeMo 1 is a Hydra YAML, and NeMo 2 a tree of Python calls.
#pragma once

#include <string>
#include <string_view>

#include "frameworks/megatron/data.h"
#include "frameworks/megatron/megatron.h"

namespace willfit {

bool is_nemo1(const Command& command, std::string_view script, const Settings& settings);
void prepare_nemo1(Reader& reader, const Command& command);
void read_nemo1(Reader& reader);

bool is_nemo2(const Command& command);
void prepare_nemo2(Reader& reader, const Command& command);
void read_nemo2(Reader& reader);

// "name=value name=value", with values as on Hydra's command line, for the keys below `prefix` that are not set.
void add_defaults(Settings& settings, const std::string& prefix, std::string_view defaults);
// A field of Megatron-Core that NeMo works out from another setting.
void derive(Settings& settings, const std::string& field, const Value& value, const std::string& from);
// Has these fields of Megatron-Core, and any other that is set there, read below `prefix`. The first call wins.
void read_below(Settings& settings, const std::string& prefix, std::string_view fields);
// Marks as used what these names match below `prefix`. A name may end in a star.
void skip_below(Settings& settings, const std::string& prefix, std::string_view names);
// `--set num_workers=2` stands for each setting of that last name.
void spread_short_names(Reader& reader);

// Lightning starts `devices` processes on each of `num_nodes`, unless a launcher or a cluster does.
void take_ranks_from(Settings& settings, const std::string& trainer);
// Once the job is known.
void check_nodes(Reader& reader, const std::string& trainer);

struct Tokenizer {
  Named setting;
  std::string name;  // a built-in one, a model of the hub, or a SentencePiece file
  std::string hint;  // any other words that may name the model's family
};
// The size of its vocabulary before padding. `override_key` is the setting that says so outright.
int64_t find_vocabulary(Reader& reader, const Tokenizer& tokenizer, const std::string& override_key);

// The data sets that Lightning's limits call for, with a loader on every rank. `paths` is a list, or a list for each
// split.
MegatronData describe_data(Reader& reader, const std::string& trainer, const std::string& data,
                           const std::string& paths);

// A script that was read says how it starts its workers.
void read_start_method(Settings& settings, MegatronData& data, const std::string& usual);
// A number or a list of numbers, as the text that Megatron-LM takes.
void spell_expert_layers(Settings& settings, const std::string& key);

// Of TransformerConfig and GPTModel: those that a message or a plan may name although they are not set.
inline constexpr std::string_view model_fields =
    "num_layers hidden_size ffn_hidden_size num_attention_heads num_query_groups kv_channels num_moe_experts "
    "moe_router_topk moe_grouped_gemm moe_expert_capacity_factor moe_token_dispatcher_type recompute_granularity "
    "recompute_method recompute_num_layers recompute_modules attention_backend cross_entropy_loss_fusion "
    "cross_entropy_fusion_impl distribute_saved_activations max_position_embeddings";
inline constexpr std::string_view parallel_fields =
    "tensor_model_parallel_size pipeline_model_parallel_size virtual_pipeline_model_parallel_size "
    "context_parallel_size expert_model_parallel_size expert_tensor_parallel_size sequence_parallel "
    "num_layers_in_first_pipeline_stage num_layers_in_last_pipeline_stage account_for_embedding_in_pipeline_split "
    "account_for_loss_in_pipeline_split microbatch_group_size_per_vp_stage pipeline_model_parallel_layout";

}  // namespace willfit
