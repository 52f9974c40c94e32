#include "diagnose/stack_rules.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "base/text.h"

namespace willfit {
namespace {

using enum Cause;

// A rule looks for its words in "file <function> source", in lower case. So "<step>" is a whole function's name,
// "<load_" the start of one, and ".step(" a call.
struct Task {
  std::string_view words;
  std::optional<Phase> phase;
  Cause cause;  // unknown: the failing op decides
  std::string_view doing;
};

constexpr auto tasks = std::to_array<Task>({
    {"<torch_pad_and_concatenate>|<nested_concat>|nested_concat(|all_preds.add(|all_logits.add(|<evalloopcontainer",
     Phase::eval, eval_accumulation, "joins the predictions of evaluation's batches"},
    {"<wake_up>|.wake_up(|<resume_memory_occupation>", Phase::wake, kv_cache, "maps a sleeping engine's memory again"},
    {"<_allocate_kv_cache|<allocate_kv_cache|<initialize_kv_cache|<_init_cache_engine>|<initialize_cache>|"
     "<init_memory_pool>|<_create_buffers>|mem_cache/memory_pool|exllamav2/cache.py",
     Phase::load, kv_cache, "allocates the KV cache"},
    {"<capture_model>|<init_cuda_graphs>|<init_device_graphs>|<capture_one_batch_size>|<_capture_cudagraphs>|<capture>",
     Phase::capture, kv_cache, "captures CUDA graphs in what the KV cache left"},
    {"<profile_run>|<determine_num_available_blocks>|<determine_available_memory>", Phase::profile, unknown,
     "runs the engine's largest batch, before there is a KV cache"},
    {"<compile_or_warm_up_model>", Phase::capture, kv_cache, "warms the engine up in what the KV cache left"},
    {"<_load_optimizer|<load_optimizer|<load_fsdp_optimizer>|optimizer.load_state_dict(|<_load_zero_checkpoint>|"
     "optim/optimizer.py <load_state_dict>|optim/optimizer.py <_cast>|<_process_value_according_to_param_policy>",
     Phase::resume, optimizer, "loads the optimizer's state"},
    {"<_setup_for_real_optimizer>|<initialize_optimizer_states>|<_configure_zero_optimizer>|<_create_fp32_partitions>|"
     "<_configure_optimizer>|<_configure_bf16_optimizer>|<_configure_fp16_optimizer>|<get_megatron_optimizer|"
     "stage_1_and_2.py <__init__>|param_and_grad_buffer.py <__init__>|grad_buffer.py <__init__>|dist.reducer(|"
     "<_ddp_init_helper>|_rebuild_buckets(|distrib_optimizer.py",
     Phase::load, optimizer, "sets up gradient buffers and optimizer state"},
    {"<merge_and_unload>|<_unload_and_optionally_merge>|<get_delta_weight>|<_merge_lora>|<unsloth_save_model>",
     Phase::merge, weights, "merges an adapter into the weights"},
    {"<_zero3_consolidated|<_full_post_state_dict_hook>|<_full_pre_state_dict_hook>|<get_state_dict>|"
     "optim_state_dict>|<get_model_state_dict>|<gather_cpu_state_dict>|<save_fsdp_|_state_dict_utils.py",
     Phase::save, gather, "gathers a sharded state to save it"},
    {"<save_model>|<save_pretrained|<_save_checkpoint>|<save_checkpoint>|<_save>|<state_dict>|.state_dict()",
     Phase::save, gather, "saves the model"},
    {"<prepare_model_for_kbit_training>|<cast_adapter_dtype>", Phase::load, weights, "widens weights to float32"},
    {"<from_pretrained>|.from_pretrained(|<_load_pretrained_model>|<_load_state_dict|<load_state_dict|<load_model>|"
     "<set_module_tensor_to_device>|<caching_allocator_warmup>|<load_checkpoint|<dispatch_model>|<create_weights>|"
     "<load_weights>|<process_weights_after_loading>|<_initialize_model>|<initialize_model>|<_move_model_to_device>|"
     "module.py <_apply>|module.py <convert>|module.py <to>|module.py <cuda>|module.py <half>|<get_peft_model>|"
     "<load_file>|serialization.py <load>|<default_restore_location>|<_cuda_deserialize>|model.to(|model.cuda(|"
     "return t.to(|<_materialize|<_init_param_handle|<flatten_tensors|<model_provider|<_sync_module_states>|"
     "linear.py <__init__>|sparse.py <__init__>|parameter(torch.empty|<__deepcopy__>|<create_quantized_param>|"
     "<create_reference_model>|nn/modules.py <_quantize>|nn/modules.py "
     "<cuda>|transformers/quantizers/|<convert_moe_packed|"
     "fsdp/_init_utils.py|<_move_states_to_device>|model_loader/|partition_parameters.py <_post_init_method>",
     Phase::load, weights, "puts the weights on the card"},
    {"torch/optim/|bitsandbytes/optim/|apex/optimizers/|deepspeed/ops/adam/|optimization.py <step>|optimizer.step(|"
     "optim.step(|scaler.step(|<clip_grad_norm|<_optimizer_step>|stage3.py <step>|stage_1_and_2.py <step>|"
     "optimizer.py <step>|<_take_model_step>|<unscale_|exp_avg|_foreach_",
     Phase::optimizer, optimizer, "updates the weights"},
    {"<backward>|.backward(|<_engine_run_backward>|run_backward(|<backward_step>", Phase::backward, unknown,
     "runs the backward pass"},
    {"<evaluate>|<evaluation_loop>|<prediction_step>|<prediction_loop>|<_evaluate>|<validation_step>|<predict>|"
     "<validate>|.evaluate(",
     Phase::eval, unknown, "evaluates"},
    {"<_generate_and_score_completions>|<generate_sequences>|<_generate_single_turn>|<make_experience", Phase::rollout,
     unknown, "generates and scores completions"},
    {"<execute_model>|<forward_batch_generation>|<run_batch>|<sample_tokens>", Phase::serve, unknown, "serves a batch"},
    {"<training_step>|<closure>|<_training_step>|<train_step>|<forward_step>", Phase::forward, unknown,
     "runs the forward pass"},
});

struct Op {
  std::string_view words;
  Cause cause;
  std::string_view making;
};

// The first that fits a frame counts, and the innermost frame that any fits.
constexpr auto ops = std::to_array<Op>({
    {"all_gather|allgather|<_alloc_padded_unsharded|<alloc_storage>|<_alloc_storage>|<unshard>|<_unshard|<full_tensor>|"
     "fetch_sub_module|reduce_scatter|<summon_full_params>|gatheredparameters|<redistribute|<foreach_reduce>|"
     "<allreduce_bucket>|<allreduce_and_scatter>|<broadcast_coalesced>|_broadcast_coalesced(|all_to_all",
     gather, "gathers sharded tensors or fills a collective's buffer"},
    {"parallel/scatter_gather.py|parallel/comm.py <gather>|torch._c._gather(", placement,
     "is nn.DataParallel bringing every card's outputs to the first"},
    {"ipg_bucket|ipg_buffer|<copy_grads_in_partition>|<partition_grads>|grad_accum|main_grad|<_post_backward_hook>",
     optimizer, "makes room for gradients"},
    {"dequantize|<dequant|weight.to(|weight.float(|.weight.data.to(", activations,
     "unpacks or casts one layer's weights for a moment"},
    {"cache_utils.py|key_cache|value_cache|past_key_value.update(|past_key_values.update(|cat([past_key|cat((past_key|"
     "cat([past_value|cat((past_value|cat((layer_past|_reorder_cache|cat((cache_k|cat((cache_v",
     kv_cache, "extends the KV cache"},
    {"attn_logits|attention_logits", attention, "works on attention's scores"},
    {"cross_entropy|crossentropy|logits|lm_head|log_softmax|logsumexp|logprobs|log_probs|per_token_logps|causallmloss|"
     "loss_fct(|nll_loss|kl_div|<convert_to_fp32>|<_convert_to_fp32>|output_layer(|embed_out(|sample/sampler.py|"
     "topk_topp|top_k_top_p|<_dummy_sampler_run>|chunked_output(|self.output(h)",
     logits, "works on the logits"},
    {"flash_attn|flash_attention|flashinfer|memory_efficient_attention|rotary|rotate_half|<repeat_kv>", activations,
     "makes a tensor that grows only with the length"},
    {"scaled_dot_product_attention|attn_weights|attention_scores|attention_probs|attn_scores|attn_probs|"
     "eager_attention_forward|causal_mask|_attention_mask>|attn_mask_utils|masking_utils.py|expanded_mask|inverted_"
     "mask|"
     "attention_mask = torch.|attn_bias|position_bias|k.transpose(|key.transpose(|key_states.transpose(|baddbmm|"
     "<_attn>|<sdpa_|attn = attn|attn.softmax|softmax(scores|softmax(attn|scores = |q @ k|sim = |matmul_result|"
     "<multi_head_attention_forward>|<math_attention>|torch.tril(|torch.triu(|attention_mask[",
     attention, "works on attention's scores or mask"},
});

// They pass a call on, and say nothing of what it is for.
constexpr std::string_view plumbing =
    "_call_impl>|<new_forward>|<decorate_|<wrapper>|<wrapped|<inner>|<_fn>|<__call__>|<apply>|<recursively_apply>|"
    "<<genexpr>>|<<dictcomp>>|<<listcomp>>|<honor_type>|torch/_dynamo/|torch/_functorch/|torch/_inductor/|torch/"
    "_ops.py|"
    "torch/nn/functional.py|torch/nn/modules/|torch/functional.py|torch/_tensor.py|einops/|bitsandbytes/|peft/tuners/|"
    "<__torch_function__>|torchinductor_";

std::string searchable(const Frame& frame) {
  // IPython names the class too.
  const std::string name = frame.function.substr(frame.function.rfind('.') + 1);
  return lower(text("{} <{}> {}", frame.file, name, frame.source));
}

std::string quote(const Frame& frame) {
  constexpr size_t longest = 100;
  const bool shows_source = !frame.source.empty() && frame.source.size() <= longest;
  if (frame.file.empty()) return text("`{}`", frame.source.empty() ? frame.function : frame.source.substr(0, longest));
  return shows_source ? text("{} (`{}`)", frame.place(), frame.source) : frame.place();
}

template <typename Rules>
const Rules::value_type* rule_for(const Rules& rules, const std::string& words) {
  const auto found = std::ranges::find_if(rules, [&](const auto& rule) { return holds_any(words, rule.words); });
  return found == rules.end() ? nullptr : &*found;
}

void read_task(const Traceback& frames, StackReading& reading) {
  const Task* chosen = nullptr;
  for (const Frame& frame : std::views::reverse(frames)) {
    const Task* task = rule_for(tasks, searchable(frame));
    if (!task) continue;
    // Moving weights is also how a state is saved, merged or resumed.
    const bool is_purpose = chosen && chosen->cause == weights && task < chosen && task->phase != Phase::profile;
    if (chosen && !is_purpose) continue;
    chosen = task;
    reading.phase = task->phase;
    reading.cause = task->cause;
    reading.by_task = task->cause != unknown;
    reading.evidence = text("The stack passes through {}, which {}.", quote(frame), task->doing);
  }
}

void read_op(const Traceback& frames, StackReading& reading) {
  for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
    const std::string words = searchable(*frame);
    // A call of the whole model is often assigned to `logits`, and passes masks and caches by name.
    const bool calls_model = holds_any(words, "model(|self.forward(|transformer(") && !holds_any(words, ".float()");
    if (const Op* op = calls_model ? nullptr : rule_for(ops, words)) {
      reading.cause = op->cause;
      reading.by_op = op->cause != activations;
      reading.evidence = text("{} The request came from {}, which {}.", reading.evidence, quote(*frame), op->making);
      return;
    }
    if (!holds_any(words, plumbing) || frame + 1 == frames.rend()) {
      if (reading.phase != Phase::backward || mentions(frames, "<forward>")) {
        reading.evidence = text("{} The request came from {}.", reading.evidence, quote(*frame));
      }
      return;
    }
  }
}

}  // namespace

bool mentions(const Traceback& frames, std::string_view words, size_t innermost) {
  const auto count = static_cast<ptrdiff_t>(std::min(innermost, frames.size()));
  return std::any_of(frames.end() - count, frames.end(),
                     [&](const Frame& frame) { return holds_any(searchable(frame), words); });
}

StackReading read_stack(const Traceback& frames) {
  StackReading reading;
  read_task(frames, reading);
  if (reading.phase == Phase::save && !mentions(frames, "fsdp|deepspeed|zero|distributed|gather|megatron|shard")) {
    reading.cause = weights;
  }
  if (reading.by_task) return reading;

  read_op(frames, reading);
  reading.evidence = trim(reading.evidence);
  const bool generates = mentions(frames, "<generate>|.generate(|<_sample>|<greedy_search>|<_beam_search>");
  if (!reading.phase && !generates && mentions(frames, "forward>|<forward|forward(|forward_call|<compute_loss>"))
    reading.phase = Phase::forward;
  if (!reading.phase && mentions(frames, "<_prefill>")) reading.phase = Phase::prefill;
  if (reading.phase == Phase::eval &&
      mentions(frames, "<pad_across_processes>|<gather_for_metrics>|gather_function(")) {
    reading.cause = eval_accumulation;
    reading.by_task = true;
  }
  const bool runs_layers =
      reading.phase || generates || mentions(frames, "f.linear(|self.act|_proj(|hidden_states|f.conv");
  reading.generates = generates;
  // In generation that is a copy of a layer's whole cache.
  if (generates && mentions(frames, "<repeat_kv>", 1)) reading.cause = kv_cache;
  if (reading.cause == unknown && runs_layers) reading.cause = activations;
  return reading;
}

}  // namespace willfit
