// The frozen models beside a policy: `_setup_teacher` of rollout_mixin.py, and GRPO's reward models.
#include "base/text.h"
#include "frameworks/megatron/megatron.h"
#include "frameworks/roles.h"
#include "frameworks/swift/swift.h"

namespace willfit {
namespace {

// It is prepared as a reference is, unless `teacher_deepspeed` names a config for it.
void shard_teacher(Reader& reader) {
  const Named setting = reader.settings.named("teacher_deepspeed");
  const std::string name = reader.settings.spelling(setting.name);
  auto* zero = std::get_if<Zero>(&reader.job.parallelism.kind);
  if (name.empty() || !zero) return;
  if (!has_word(swift_zero_presets, name)) {
    reader.leave_out(setting);
    return;
  }
  zero->stage = name.starts_with("zero3") ? 3 : 2;
  zero->offloads_parameters = zero->pins_parameters = name == "zero3_offload";
  reader.job.loading.place = zero->stage == 3 ? Loading::Place::shards : Loading::Place::card;
}

// It is converted with the policy's own arguments, so it has the same degrees.
std::shared_ptr<const Job> read_megatron_teacher(Reader& reader) {
  const megatron::Options policy = *reader.job.megatron;
  if (policy.degrees.chunks > 1) {
    reader.refuse(reader.settings.named("teacher_model"), "ms-swift refuses a teacher with virtual pipeline stages.",
                  "Remove those.");
  }
  return read_other_model(reader, [&] {
    reader.job.architecture = read_other_architecture(reader, "teacher_model", "model");
    auto refused = reader.out.refused;  // the policy's arguments have been checked once
    megatron::Options options = read_megatron_from_hub(reader);
    reader.out.refused = std::move(refused);
    options.scoring = policy.scoring;
    options.waits_on_host = reader.settings.flag("offload_teacher_model").value_or(false);
    reader.job.megatron = std::make_shared<megatron::Options>(options);
    note_packed_checkpoint(reader);
  });
}

std::shared_ptr<const Job> read_judge(Reader& reader, const std::string& key) {
  return read_other_model(reader, [&] {
    Job& job = reader.job;
    const bool is_teacher = key == "teacher_model";
    const Architecture model = read_other_architecture(reader, key, "model");
    job.architecture = is_teacher ? model : with_value_head(model);
    const AttentionKind attention = job.code.attention;
    job.code = trainer_habits(reader.out.stack, model.type).code;
    job.code.attention = attention;
    job.lora.reset();
    job.trained_paths.reset();
    job.grpo = Grpo{};
    job.loading.quantization.reset();
    if (is_teacher) shard_teacher(reader);
    note_packed_checkpoint(reader);
  });
}

}  // namespace

void read_swift_judges(Reader& reader, const SwiftJob& swift, Grpo& grpo) {
  Settings& settings = reader.settings;
  if (settings.peek("teacher_model")) {
    // With adapters, the policy's own base can teach it.
    const bool is_own_base = swift.has_adapters && settings.spelling("teacher_model") == settings.spelling("model");
    if (is_own_base) {
      settings.skip("teacher_model");
      settings.skip("offload_teacher_model");
    } else {
      grpo.judges.push_back(reader.job.megatron ? read_megatron_teacher(reader) : read_judge(reader, "teacher_model"));
    }
  }
  if (reader.job.megatron) return;
  const size_t rewards = swift.task == SwiftTask::grpo ? settings.words("reward_model").size() : 0;
  if (rewards > 1 || (rewards == 1 && settings.has("reward_model_plugin"))) {
    reader.leave_out(settings.named("reward_model"));  // a plugin may make it generate
  } else if (rewards == 1) {
    grpo.judges.push_back(read_judge(reader, "reward_model"));
  }
}

Distillation read_swift_distillation(Reader& reader) {
  Settings& settings = reader.settings;
  const double beta = settings.number("beta").value_or(0.5);
  const double own_share = settings.number("lmbda").value_or(0.5);
  Distillation result{.top_words = settings.count("gkd_logits_topk", 1, 1 << 20).value_or(0),
                      .generates = own_share > 0,
                      .reads_data = own_share < 1,
                      .asks_server = settings.is_on("teacher_model_server"),
                      .adds_language_loss = settings.number("sft_alpha").value_or(0) > 0 && own_share < 1};
  if (beta == 0) result.divergence = Distillation::Divergence::from_teacher;
  if (beta == 1) result.divergence = Distillation::Divergence::from_student;
  if (result.asks_server && result.top_words == 0) {
    reader.refuse(settings.named("teacher_model_server"), "A server gives only the teacher's top words.",
                  "Set gkd_logits_topk.");
  }
  if (settings.is_on("use_liger_kernel")) reader.leave_out(settings.named("use_liger_kernel"));
  if (reader.version("ms-swift") < Version{4, 6}) reader.assume("The distillation loss is that of ms-swift 4.6.");
  reader.out.untraced_paths.emplace_back("distillation");
  return result;
}

}  // namespace willfit
