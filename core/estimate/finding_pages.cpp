#include "estimate/finding_pages.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

// The findings that readers raise. A rule in findings/ carries its own pages.
constexpr auto reader_pages = std::to_array<FindingPage>({
    {.code = "bad-rows",
     .severities = "warning",
     .what = "Some rows of the file that --data names cannot be read.",
     .why = "Their syntax is broken, they lack a column that the other rows have, or the chat template refuses them. "
            "They count in no length, and a trainer usually stops at the first one.",
     .fix = "Mend or remove them."},
    {.code = "broken-groups",
     .severities = "error",
     .what = "num_generations does not divide the completions that GRPO makes at a time.",
     .why = "The completions of one prompt are compared with each other, so they must come together. TRL 0.15, 0.16 "
            "and VLM-R1 count the batch size times the GPUs. From 0.17 accumulation counts too.",
     .fix = "Change the batch size or num_generations."},
    {.code = "buffers-too-large",
     .severities = "warning",
     .what = "The weights, cache and buffers of llama.cpp, Ollama or ExLlamaV2 may not fit on the card.",
     .why = "They take the cache for the whole context at the start, however short the prompts are. A full context "
            "also needs some scratch memory that the start does not show.",
     .fix = "Shorten the context, quantise the cache, offload fewer layers or take a smaller quantisation."},
    {.code = "context-fitted",
     .severities = "note",
     .what = "llama.cpp chose a shorter context than the model takes.",
     .why = "With no -c, --fit cuts the context until 1 GiB stays free on each card, down to 4096 tokens. Only then "
            "does it leave layers on the CPU.",
     .fix = "Give -c."},
    {.code = "deepspeed-mismatch",
     .severities = "error",
     .what = "A batch size, the accumulation or the clipping in the DeepSpeed file disagrees with the job.",
     .why = "transformers compares the two before training, and raises a ValueError.",
     .fix = "Write auto in the DeepSpeed file."},
    {.code = "deepspeed-unknown-key",
     .severities = "error",
     .what = "zero_optimization has a key that DeepSpeed does not know, such as offload_parameters for offload_param.",
     .why = "DeepSpeed validates that block and its two offload blocks, and refuses extra keys.",
     .fix = "Correct the name, or remove it."},
    {.code = "fsdp-packed-weights",
     .severities = "error",
     .what = "FSDP1 meets quantised weights that it cannot flatten.",
     .why = "A flat parameter has one floating dtype, so packed weights must pass for the dtype of the rest.",
     .fix = "Use 4 bits, with bnb_4bit_quant_storage equal to the model's dtype."},
    {.code = "fused-loss-without-labels",
     .severities = "error, warning",
     .what = "Cut Cross Entropy is on in preference training.",
     .why = "The model gets no labels there, so it makes whole logits all the same. Before Axolotl 0.11, multimodal "
            "Gemma 3 returns its hidden states in their place, and the loss stops at a device-side assert.",
     .fix = "Remove cut_cross_entropy and its plugin."},
    {.code = "gguf-incomplete",
     .severities = "warning",
     .what = "A GGUF file is shorter than its header says.",
     .why = "The download has not finished, or only the header was fetched. That is enough to size it, but not to load "
            "it.",
     .fix = "Finish the download."},
    {.code = "image-cut-off",
     .severities = "warning",
     .what = "An image takes more tokens than a row may have.",
     .why = "The model checks that a row has one token for each of its image's features, and raises an error if the "
            "row was cut.",
     .fix = "Allow longer rows, or make the images smaller."},
    {.code = "layers-on-cpu",
     .severities = "warning",
     .what = "llama.cpp or Ollama runs part of the model on the CPU.",
     .why = "Each token reads those weights from RAM, which is several times slower than a card's memory. Older builds "
            "of llama.cpp, and llama-cpp-python, offload nothing unless told to.",
     .fix = "Offload all layers if they fit. Else shorten the context, quantise the cache or take a smaller "
            "quantisation."},
    {.code = "lora-kernels-refused",
     .severities = "error",
     .what = "Axolotl stops at its LoRA kernels in this job.",
     .why = "Before 0.21 they are patched in before DPO, IPO or KTO has added the adapters, which is a TypeError. They "
            "are also refused over 8-bit weights and under FSDP1.",
     .fix = "Turn lora_mlp_kernel, lora_qkv_kernel and lora_o_kernel off."},
    {.code = "lora-kernels-skipped",
     .severities = "warning",
     .what = "Axolotl leaves out the LoRA kernels that were asked for.",
     .why = "Before 0.16 they cannot do dropout.",
     .fix = "Set lora_dropout to 0."},
    {.code = "lora-not-qlora",
     .severities = "warning",
     .what = "Axolotl has adapter: lora together with load_in_4bit.",
     .why = "Only adapter: qlora sets up NF4. Up to 0.12 this gives plain FP4, and from 0.13 it gives 16-bit weights "
            "with no message.",
     .fix = "Write adapter: qlora."},
    {.code = "misspelt-setting",
     .severities = "warning",
     .what = "An unknown setting is a few letters away from one that bears on memory.",
     .why = "Some frameworks stop at an unknown name, and others ignore it and run with the default. The answer is for "
            "the job without it.",
     .fix = "Correct the name."},
    {.code = "nothing-to-shard",
     .severities = "warning",
     .what = "ZeRO runs on one GPU, and offloads nothing.",
     .why = "A single rank's shard is the whole. An offload block whose device is none does nothing.",
     .fix = "Offload the optimizer to the cpu, or leave DeepSpeed out."},
    {.code = "offload-checkpointing-crash",
     .severities = "error",
     .what = "gradient_checkpointing: offload stops at an AttributeError.",
     .why = "transformers 4.51 hands the checkpoint a functools.partial, where Axolotl before 0.9.0 expects a bound "
            "method.",
     .fix = "Set it to true, or upgrade Axolotl."},
    {.code = "offload-replaces-optimizer",
     .severities = "warning",
     .what = "An 8-bit optimizer is asked for, and the optimizer is offloaded.",
     .why = "Accelerate puts DeepSpeed's fp32 Adam in its place, which takes 8 bytes of host RAM for each trained "
            "parameter.",
     .fix = "Choose one of the two."},
    {.code = "one-process",
     .severities = "note",
     .what = "An ms-swift job sees several cards, and NPROC_PER_NODE is not set.",
     .why = "ms-swift starts torchrun only if that variable is set. One process deals the layers out over all cards "
            "with a device map, so only one card works at a time.",
     .fix = "Set NPROC_PER_NODE to the number of cards, or hide the others with CUDA_VISIBLE_DEVICES."},
    {.code = "qlora-zero3-checkpointing",
     .severities = "warning",
     .what = "4-bit weights, ZeRO-3 and non-reentrant checkpointing come together.",
     .why = "Axolotl warns of a CheckpointError, but only if use_reentrant is written out. It is the default with rl.",
     .fix = "Use ZeRO-2 or no DeepSpeed where the weights fit."},
    {.code = "repeated-key",
     .severities = "error, warning, note",
     .what = "A YAML or JSON file sets one key twice.",
     .why = "PyYAML and Python's json keep the last value without a word, and a repeated block replaces all of the "
            "first. OmegaConf, which reads the YAML of NeMo and of LLaMA-Factory from 0.9.4, raises an error.",
     .fix = "Remove one of them."},
    {.code = "rewritten-setting",
     .severities = "warning",
     .what = "The framework runs with another value than the one in your script.",
     .why = "Unsloth changes batch sizes, lengths, the engine's share and the model's id, with at most a printed line. "
            "The answer is for the values that run.",
     .fix = "As the message says."},
    {.code = "rope-scaling",
     .severities = "note",
     .what = "rope_scaling is set, and saves no memory.",
     .why = "It changes the frequencies of the rotary embedding. The rows keep their length.",
     .fix = "Lower the cap on rows instead."},
    {.code = "sglang-heavy-request",
     .severities = "warning",
     .what = "SGLang starts, and a request that it admits can stop it.",
     .why = "It runs no trial before it fills its fraction, so nothing reserves room for a large image, a large "
            "batch or the log-probabilities of a prompt.",
     .fix = "Lower mem_fraction_static, or keep such requests away."},
    {.code = "sglang-no-room-beside-pool",
     .severities = "warning",
     .what = "What SGLang does not count does not fit beside its fraction of the card.",
     .why = "Weights and pools fill the fraction. Its table of requests, CUDA graphs and every step come on top "
            "of it.",
     .fix = "Lower mem_fraction_static, chunked_prefill_size or max_running_requests."},
    {.code = "sglang-pool-too-small",
     .severities = "warning",
     .what = "SGLang's fraction of the card leaves too little KV cache for one request.",
     .why = "The cache gets what the weights leave of the fraction. The default sets memory aside for steps and "
            "graphs, which on a small card is up to a third of it.",
     .fix = "Raise mem_fraction_static, use an fp8 cache, or spread the model over more cards."},
    {.code = "sglang-short-pool",
     .severities = "note",
     .what = "SGLang's pool holds fewer tokens than the context allows.",
     .why = "Unlike vLLM it starts all the same, and turns away a request that its pool cannot hold.",
     .fix = "Give the longest request with --longest-row, to see what it takes."},
    {.code = "short-token-budget",
     .severities = "error, warning",
     .what = "A token budget for micro batches is smaller than one row.",
     .why =
         "verl never cuts a row to fit. Before 0.8 it compares the budget with the padded length, and stops at once. "
         "Later releases stop at the first row that is too long.",
     .fix = "Raise the budget to the prompt's and the completion's caps together, or split rows over more cards."},
    {.code = "standby-never-sleeps",
     .severities = "warning",
     .what = "Unsloth's standby is on, and the engine never sleeps.",
     .why = "From 2025.10.9 to 2025.11.1 Unsloth leaves sleeping to TRL 0.23 without turning it on there, and still "
            "raises the engine's share.",
     .fix = "Use unsloth 2025.11.2 or later, or set vllm_enable_sleep_mode."},
    {.code = "too-many-ranks",
     .severities = "error",
     .what = "The launcher starts more processes than a node has cards.",
     .why = "Each rank takes the card of its own number, and the last ones stop at an invalid device ordinal.",
     .fix = "Lower the count, or name all the cards with --gpus."},
    {.code = "uneven-degrees",
     .severities = "error",
     .what =
         "A degree of parallelism does not divide the heads, widths, layers, experts, tokens or batch that it splits.",
     .why = "Every rank gets an equal share, so Megatron-Core checks this as it starts.",
     .fix = "Change the degree, or the size that the message names."},
    {.code = "unpacked-checkpoint",
     .severities = "warning, note",
     .what = "transformers turns a quantised checkpoint's weights into 16 bits.",
     .why = "FP8 and MXFP4 stay packed only where their kernels can run, and compressed-tensors unpacks its weights at "
            "the first forward pass. The model then needs as much as one that was never quantised.",
     .fix =
         "Use a card and packages that run the format, an engine such as vLLM, or bitsandbytes on the 16-bit model."},
    {.code = "unsloth-kernels-off",
     .severities = "note",
     .what = "Unsloth leaves its LoRA kernels out.",
     .why = "They have no dropout, so PEFT's own layers run, which save more for backward.",
     .fix = "Set lora_dropout to 0."},
    {.code = "vllm-heavy-request",
     .severities = "warning",
     .what = "The server starts, and a request that it admits can stop it.",
     .why = "vLLM sizes its pool by a pass that asks for no log-probabilities. Those of a prompt are as wide as the "
            "vocabulary for every token of a step.",
     .fix = "Lower gpu_memory_utilization or max_num_batched_tokens, or keep such requests away."},
    {.code = "vllm-no-room-beside-pool",
     .severities = "warning",
     .what = "What vLLM does not count does not fit in the rest of the card.",
     .why = "The pool fills the share. The CUDA context, other programs, and in most releases the CUDA graphs come on "
            "top of it.",
     .fix = "Lower gpu_memory_utilization, or set enforce_eager."},
    {.code = "vllm-pool-too-small",
     .severities = "warning",
     .what = "vLLM's share of the card leaves too little KV cache for one request of full length.",
     .why = "The cache gets what the weights and a profiling pass leave. Unless it is set, the length is the longest "
            "that the model allows.",
     .fix =
         "Lower max_model_len, raise gpu_memory_utilization, use an fp8 cache, or spread the model over more cards."},
    {.code = "vllm-share-not-free",
     .severities = "warning",
     .what = "Less of the card is free than vLLM's share of it.",
     .why =
         "The share is one of the whole card, and from 0.9.1 to 0.33 vLLM refuses to start unless all of it is free.",
     .fix = "Lower gpu_memory_utilization, or stop the other programs."},
});

}  // namespace

std::vector<FindingPage> finding_pages() {
  std::vector<FindingPage> pages(reader_pages.begin(), reader_pages.end());
#define WILLFIT_RULE(rule, jobs) pages.insert(pages.end(), (rule).pages);
#include "estimate/findings.def"
#undef WILLFIT_RULE
  std::ranges::sort(pages, {}, &FindingPage::code);
  return pages;
}

FindingPage finding_page(std::string_view code) {
  std::vector<std::string> codes;
  for (const FindingPage& page : finding_pages()) {
    if (page.code == lower(code)) return page;
    codes.emplace_back(page.code);
  }
  throw BadInput(
      text("no finding has the code '{}'.{} willfit explain lists them all.", code, did_you_mean(code, codes)));
}

}  // namespace willfit
