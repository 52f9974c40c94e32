// What `from_pretrained` does with a checkpoint that comes quantised: transformers' quantizers/.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/trainer/trainer.h"
#include "frameworks/version_rule.h"
#include "models/packing.h"

namespace willfit {
namespace {

struct QuantizerHabits {
  bool awq_needs_float16 = false;
  bool has_mxfp4 = false;
  bool has_triton_for_mxfp4 = false;
  bool brings_kernels = false;
  bool other_kernels_unpack_mxfp4 = true;
  bool unpacks_mxfp4_on_card = true;
  bool unpacks_float8 = false;
  bool trains_over_float8 = false;
  bool keeps_packed_copy = true;  // compressed-tensors before 0.15
  bool runs_compressed_float8 = false;
  bool refuses_second_method = false;
};

// 4.51, 4.55, 4.57, 5.0, 5.1, 5.3, 5.5 and 5.14 to 5.27 were compared, so a change may have come before its row.
// clang-format off
constexpr auto quantizer_rules = std::to_array<VersionRule<QuantizerHabits>>({
    {"transformers", {4, 55}, [](QuantizerHabits& h) { h.awq_needs_float16 = h.has_mxfp4 = true; }},
    {"transformers", {4, 57}, [](QuantizerHabits& h) { h.refuses_second_method = true; }},
    {"transformers", {5, 0},  [](QuantizerHabits& h) { h.unpacks_float8 = true; }},
    {"transformers", {5, 1},  [](QuantizerHabits& h) { h.unpacks_mxfp4_on_card = false; }},
    {"transformers", {5, 14}, [](QuantizerHabits& h) { h.keeps_packed_copy = false; }},
    {"transformers", {5, 15}, [](QuantizerHabits& h) { h.runs_compressed_float8 = true; }},
    {"transformers", {5, 22}, [](QuantizerHabits& h) { h.trains_over_float8 = true; }},
    {"transformers", {5, 25}, [](QuantizerHabits& h) { h.brings_kernels = true; h.other_kernels_unpack_mxfp4 = false; }},
    {"torch",        {2, 8},  [](QuantizerHabits& h) { h.has_triton_for_mxfp4 = true; }},
});
// clang-format on

class CheckpointReader {
 public:
  CheckpointReader(Reader& reader, const TrainerHabits& trainer)
      : reader_(reader),
        trainer_(trainer),
        job_(reader.job),
        packing_(*job_.architecture.packing),
        card_(reader.out.gpu.compute_capability),
        place_{"quantization_config", packing_.where},
        request_(reader.settings.named("dequantize model_quantization_config_kwargs.dequantize")) {
    apply_rules<QuantizerHabits>(quantizer_rules, reader.out.stack, "", habits_);
  }

  void read() {
    drop_second_method();
    const std::string& method = packing_.method;
    if (method == "bitsandbytes") {
      read_bitsandbytes();
      return;
    }
    job_.loading.packed = loading_ = {.unpacks_mxfp4_on_card = habits_.unpacks_mxfp4_on_card};
    if (method == "mxfp4") {
      read_mxfp4();
    } else if (method.ends_with("fp8")) {
      read_float8();
    } else if (method == "compressed-tensors") {
      read_compressed();
    } else if (method == "modelopt") {
      refuse(place_, "transformers cannot load a checkpoint of ModelOpt.",
             "Serve it with vLLM or SGLang, or name the model that it was made from.");
    } else {
      read_integers();
    }
    job_.loading.packed = loading_;
  }

 private:
  // The checkpoint's own settings win.
  void drop_second_method() {
    Named& setting = reader_.out.names.quantization;
    const bool is_same = packing_.method == "bitsandbytes";
    if (job_.loading.quantization && !is_same) {
      const std::string reason = text("{} comes in {}, so {}", reader_.out.model, packing_.description(), setting.name);
      if (habits_.refuses_second_method && !trainer_.drops_second_quantization) {
        reader_.refuse(setting, reason + " is refused.", "Remove it, or name the model in 16 bits.");
      } else {
        reader_.ignore(setting, reason + " does not quantise it.", "Remove it, or name the model in 16 bits.");
      }
    }
    if (!job_.loading.quantization || !is_same) setting = place_;
    job_.loading.quantization.reset();
  }

  void read_bitsandbytes() {
    job_.loading.quantization = stored_quantization(trainer_.quantization, job_.architecture.packing);
    job_.loading.place = Loading::Place::card;
  }

  void read_integers() {
    DType& dtype = job_.loading.dtype;
    if (packing_.method == "awq" && habits_.awq_needs_float16 && dtype == DType::bfloat16) dtype = DType::float16;
    reader_.assume(text("The kernels of {} unpack one layer's weight at a time. Marlin's need that much less.",
                        packing_.description()));
  }

  void read_mxfp4() {
    if (!habits_.has_mxfp4) {
      refuse(place_, "transformers loads MXFP4 from 4.55.", "Upgrade it.");
    } else if (is_asked_to_unpack()) {
      unpack(request_.where.empty() ? reader_.out.framework + " asks for that" : "");
    } else if (reader_.settings.flag("use_kernels").value_or(false) && habits_.other_kernels_unpack_mxfp4) {
      unpack("use_kernels is on", "Turn that off.");
    } else if (card_ < 75) {
      unpack("its kernels need compute capability 7.5");
    } else if (!habits_.has_triton_for_mxfp4) {
      unpack("its kernels need Triton 3.4", "Upgrade torch to 2.8, which brings it.");
    } else if (!has_kernels()) {
      unpack("its kernels need the package kernels", "Install it, and add --with kernels.");
    } else if (job_.trains) {
      refuse(place_, "Trainer refuses MXFP4 weights, whose kernels have no backward pass.",
             "Load the model with Mxfp4Config(dequantize=True).");
    }
  }

  void read_float8() {
    const bool is_fbgemm = packing_.method == "fbgemm_fp8";
    const bool can_unpack = habits_.unpacks_float8 && !is_fbgemm;
    const bool is_asked = is_asked_to_unpack();
    const int least = is_fbgemm ? 90 : 89;
    const char* way_out = is_fbgemm ? "Name the model in 16 bits."
                                    : "Load it with FineGrainedFP8Config(dequantize=True), from transformers 5.";
    if (can_unpack && is_asked) {
      unpack(request_.where.empty() ? reader_.out.framework + " asks for that" : "");
    } else if (can_unpack && card_ < least) {
      unpack("its kernels need compute capability 8.9");
    } else if (card_ < least) {
      refuse(place_,
             text("This release of transformers refuses FP8 below compute capability {}.{}.", least / 10, least % 10),
             way_out);
    } else if (job_.trains && (is_fbgemm || !habits_.trains_over_float8)) {
      refuse(place_, "This release of transformers refuses to train over FP8 weights.", way_out);
    }
  }

  void read_compressed() {
    const bool is_asked = is_asked_to_unpack() || reader_.settings.flag("run_compressed") == false;
    const bool may_keep = reader_.settings.flag("use_optimized_inference").value_or(false) && card_ >= 89 &&
                          habits_.runs_compressed_float8 && packing_.usual_format().kind == WeightFormat::Kind::float8;
    if (is_asked) {
      unpack("");
    } else if (!may_keep) {
      unpack("compressed-tensors does that at the first forward pass", "Use vLLM or SGLang, which keep them packed.");
      loading_.weights = PackedLoading::Weights::unpacked_on_first_use;
      loading_.keeps_packed_copy = habits_.keeps_packed_copy;
      if (packing_.usual_format().activation_bits < 16) {
        reader_.out.unmodelled.emplace_back("the copies through which compressed-tensors rounds each linear's input");
      }
    } else if (job_.trains) {
      refuse(reader_.settings.named("use_optimized_inference"), "Trainer refuses use_optimized_inference.",
             "Load the model with CompressedTensorsConfig(dequantize=True).");
    }
  }

  bool is_asked_to_unpack() const {
    const bool is_left_to_it = !reader_.settings.has("quantization_config") && packing_.method != "compressed-tensors";
    return reader_.settings.flag(request_.name).value_or(trainer_.unpacks_checkpoints && is_left_to_it);
  }

  bool has_kernels() const {
    return habits_.brings_kernels || reader_.out.framework == "axolotl" || reader_.has_kernels("kernels");
  }

  // With no reason where the user asked for it. Training has the same fix for any reason.
  void unpack(const std::string& reason, std::string fix = "Use a newer card, or check a GGUF of it under llama.cpp.") {
    loading_.weights = PackedLoading::Weights::unpacked;
    if (reason.empty()) return;
    reader_.report(
        {.code = "unpacked-checkpoint",
         .severity = job_.trains ? Severity::note : Severity::warning,
         .settings = {place_},
         .message = text("The {} weights become {}: {}.", packing_.description(), name_of(job_.loading.dtype), reason),
         .fix = job_.trains ? "To train over 4 bits, use Unsloth, or bitsandbytes on the model in 16 bits."
                            : std::move(fix)});
  }

  void refuse(const Named& setting, const std::string& reason, std::string fix) {
    loading_.weights = PackedLoading::Weights::unpacked;
    reader_.refuse(setting, reason + " The figures are for the weights unpacked.", std::move(fix));
  }

  Reader& reader_;
  const TrainerHabits& trainer_;
  Job& job_;
  const Packing& packing_;
  int card_;
  Named place_;
  Named request_;
  QuantizerHabits habits_;
  PackedLoading loading_;
};

}  // namespace

Quantization stored_quantization(Quantization usual, const std::shared_ptr<const Packing>& checkpoint) {
  const WeightFormat& format = checkpoint->usual_format();
  usual.bits = format.bits;
  usual.double_quantization = format.double_quantization;
  usual.compute_dtype = format.compute_dtype;
  usual.storage = format.storage;
  usual.comes_packed = true;
  usual.checkpoint = checkpoint;
  return usual;
}

void read_checkpoint(Reader& reader, const TrainerHabits& habits) {
  Settings& settings = reader.settings;
  const Named asked = settings.named("quantization_config model_quantization_config");
  const auto method = settings.word(asked.name);
  if (reader.job.architecture.packing) {
    CheckpointReader(reader, habits).read();
    return;
  }
  const bool unpacks =
      settings.flag(settings.named("dequantize model_quantization_config_kwargs.dequantize").name).value_or(false);
  if (method && !unpacks && !reader.out.model.empty()) {
    throw NotModelled(
        text("quantising with {} while loading is not modelled yet. Name a checkpoint that comes quantised", *method),
        asked.where);
  }
}

// Only bitsandbytes' modules have their unpacked shapes when transformers sizes the block.
std::optional<Loading::WarmUp> warm_up_for(const Job& job, const TrainerHabits& habits) {
  const Loading& loading = job.loading;
  const bool has_quantizer = loading.quantization || loading.packed;
  if (!habits.warm_up || (has_quantizer && !habits.warms_up_for_quantizers)) return std::nullopt;
  Loading::WarmUp rule = *habits.warm_up;
  if (loading.packed) rule.sized_as_packed = true;
  if (!has_quantizer || (loading.packed && job.architecture.packing->method == "fp8")) rule.divisor = 1;
  return rule;
}

void check_packed_job(Reader& reader) {
  Job& job = reader.job;
  if (!job.loading.keeps_packed()) return;
  const Packing& packing = *job.architecture.packing;
  const Named& place = reader.out.names.quantization;
  // PEFT's prepare_model_for_kbit_training leaves a GPTQ model's dtypes alone.
  if (packing.method == "gptq" && job.loading.upcast == Upcast::all_unquantized) job.loading.upcast = Upcast::none;
  if (job.lora && job.lora->decomposes) {
    reader.refuse(reader.settings.named("use_dora peft_use_dora"),
                  text("PEFT has no DoRA over {} weights.", packing.description()), "Use plain LoRA, or bitsandbytes.");
  }
  const bool merges_through_peft = job.merges_adapters && !has_word("llamafactory unsloth", reader.out.framework);
  if (merges_through_peft && has_word("gptq awq", packing.method)) {
    reader.refuse(place, text("PEFT cannot merge an adapter into {} weights.", packing.description()),
                  "Merge it into the model in 16 bits.");
  }
  if (job.lora && job.grpo && job.grpo->generator != Grpo::Generator::transformers &&
      !job.grpo->engine_shares_weights) {
    reader.out.unmodelled.push_back(text("the merging of adapters into {} weights for vLLM", packing.description()));
  }
  if (job.lora && !job.lora->target_parameters.empty()) {
    throw NotModelled(text("LoRA on experts in {} is not modelled", packing.description()), place.where);
  }
  const auto* zero = job.parallelism.as<Zero>();
  const bool is_sharded = job.parallelism.as<Fsdp>() || (zero && zero->stage == 3);
  if (!is_sharded) return;
  if (reader.out.framework != "llamafactory") {
    throw NotModelled(
        text("sharding {} weights is not modelled. Use DDP, ZeRO-2 or a device map", packing.description()),
        place.where);
  }
  reader.refuse(reader.out.names.sharding,
                "LLaMA-Factory refuses ZeRO-3 and FSDP for a checkpoint that comes quantised.",
                "Use ZeRO-2, or name the model in 16 bits.");
}

}  // namespace willfit
