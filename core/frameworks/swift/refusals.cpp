// The checks of arguments/sft_args.py and rlhf_args.py.
#include "base/text.h"
#include "frameworks/swift/swift.h"

namespace willfit {
namespace {

void check_joined_rows(Reader& reader, const SwiftJob& swift) {
  Settings& settings = reader.settings;
  const Named joins = settings.named(settings.is_on("packing") ? "packing" : "padding_free");
  if (!settings.is_on(joins.name)) return;
  const bool needs_padding = swift.task == SwiftTask::orpo || swift.task == SwiftTask::reward ||
                             (swift.task == SwiftTask::kto && !swift.habits.kto_is_its_own);
  if (swift.habits.checks_rlhf_options && needs_padding) {
    reader.refuse(joins, text("ms-swift refuses {} for {}.", joins.name, settings.spelling("rlhf_type")), "Remove it.");
  } else if (swift.habits.packing_needs_flash && reader.job.code.attention != AttentionKind::flash) {
    reader.refuse(joins, text("ms-swift refuses {} without FlashAttention.", joins.name),
                  "Set attn_impl to flash_attn.");
  }
}

void check_rlhf_options(Reader& reader, const SwiftJob& swift) {
  Settings& settings = reader.settings;
  const bool is_split = reader.job.sequence.ranks() > 1;
  if (is_split && swift.task > SwiftTask::dpo && swift.task != SwiftTask::grpo) {
    reader.refuse(settings.named("sequence_parallel_size"), "Of the methods of swift rlhf, only dpo and grpo take it.",
                  "Remove it.");
  }
  if (swift.task != SwiftTask::grpo || !settings.is_on("use_liger_kernel")) return;
  if (is_split || settings.is_on("padding_free") || swift_needs_entropy(settings) || settings.peek("teacher_model")) {
    reader.refuse(settings.named("use_liger_kernel"),
                  "ms-swift refuses Liger's GRPO loss with padding_free, sequence parallelism, entropy or a teacher.",
                  "Remove it.");
  }
}

void check_sharded_save(Reader& reader) {
  Settings& settings = reader.settings;
  if (!reader.job.parallelism.as<Fsdp>() || !settings.is_on("save_only_model")) return;
  if (settings.spelling("fsdp_config.state_dict_type") == "FULL_STATE_DICT") return;
  reader.refuse(settings.named("save_only_model"), "ms-swift refuses it with FSDP's sharded state dict.", "Remove it.");
}

void check_reference(Reader& reader, const SwiftJob& swift) {
  if (!reader.settings.word("ref_model")) return;
  if (reader.job.has_second_model()) {
    reader.assume("The reference model has the shapes and the dtype of the trained one.");
  } else if (swift.task != SwiftTask::grpo || swift.has_adapters) {
    reader.refuse(reader.settings.named("ref_model"), "ms-swift refuses a reference model with LoRA, ORPO and CPO.",
                  "Remove it.");
  }
}

}  // namespace

void check_swift_trainer(Reader& reader, const SwiftJob& swift) {
  check_joined_rows(reader, swift);
  if (swift.habits.checks_rlhf_options) check_rlhf_options(reader, swift);
  if (swift.habits.checks_sharded_save) check_sharded_save(reader);
  check_reference(reader, swift);
}

}  // namespace willfit
