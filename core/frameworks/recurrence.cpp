#include "frameworks/recurrence.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "frameworks/version_rule.h"

namespace willfit {
namespace {

constexpr std::string_view convolution_package = "causal-conv1d";

struct RecurrenceHabits {
  bool marks_documents = false;  // of packed rows, for the kernels
  bool fallback_refuses_marks = false;
  bool refuses_adapted_output = false;
};

// clang-format off
constexpr auto recurrence_rules = std::to_array<VersionRule<RecurrenceHabits>>({
    {"trl",          {1, 16}, [](RecurrenceHabits& h) { h.marks_documents = true; }},         // sft_trainer.py
    {"transformers", {5, 20}, [](RecurrenceHabits& h) { h.fallback_refuses_marks = true; }},  // hub_kernels.py
    {"peft",         {0, 20}, [](RecurrenceHabits& h) { h.refuses_adapted_output = true; }, "nemotron_h"},
});
// clang-format on

bool has_kernels(const Reader& reader, std::string_view package) {
  const bool axolotl_requires_it = package == "flash-linear-attention" && reader.out.framework == "axolotl" &&
                                   reader.version("axolotl") >= Version{0, 15};
  return axolotl_requires_it || reader.has_kernels(package);
}

std::string with_options(const std::vector<std::string>& packages) { return "--with " + join(packages, " --with "); }

// Gives the packages that are missing.
std::vector<std::string> choose_kernels(Reader& reader, std::string_view scan_package) {
  ModelCode::Recurrence& code = reader.job.code.recurrence;
  // A reader may know that its framework brings them.
  code.fuses_scan = code.fuses_scan || has_kernels(reader, scan_package);
  code.fuses_convolution = code.fuses_convolution || has_kernels(reader, convolution_package);
  std::vector<std::string> missing;
  if (!code.fuses_scan) missing.emplace_back(scan_package);
  if (!code.fuses_convolution) missing.emplace_back(convolution_package);
  if (code.binds_kernels && scan_package == "mamba-ssm" && !missing.empty()) {
    code.fuses_scan = code.fuses_convolution = false;
  }

  if (missing.empty()) {
    reader.assume(text("The recurrent layers run the kernels of {} and {}.", scan_package, convolution_package));
  } else if (code.fuses_scan) {
    reader.assume(
        text("The recurrent layers run the kernels of {}, and PyTorch's convolution. If {} is installed, add {}.",
             scan_package, convolution_package, with_options(missing)));
  } else {
    reader.assume(
        text("The recurrent layers run in plain PyTorch, without {}. The kernels take less memory: if "
             "they are installed, add {}.",
             join(missing, " and "), with_options(missing)));
  }
  return missing;
}

bool adapts_output(const Lora& lora) {
  const auto is_output = [](const std::string& name) { return name.ends_with("out_proj"); };
  return lora.all_linear || std::ranges::any_of(lora.targets, is_output) || std::ranges::any_of(lora.paths, is_output);
}

}  // namespace

void read_recurrence(Reader& reader) {
  const Job& job = reader.job;
  const std::string_view scan_package = job.architecture.scan_package;
  if (scan_package.empty() || job.megatron) return;
  RecurrenceHabits habits;
  apply_rules<RecurrenceHabits>(recurrence_rules, reader.out.stack, job.architecture.type, habits);

  const std::vector<std::string> missing = choose_kernels(reader, scan_package);
  const bool is_marked = job.rows.packed && reader.out.framework == "trl" && habits.marks_documents;
  if (is_marked && habits.fallback_refuses_marks && !missing.empty()) {
    reader.refuse(
        reader.settings.named("packing padding_free"),
        text("Without {}, transformers cannot keep a row's documents apart, and stops.", join(missing, " and ")),
        text("Install {} and add {}, or turn that off.", join(missing, " and "), with_options(missing)));
  }
  if (habits.refuses_adapted_output && job.lora && adapts_output(*job.lora)) {
    reader.refuse(reader.out.names.lora_targets,
                  "PEFT refuses an adapter on Mamba's out_proj, and the targets cover it.",
                  "List the others: q_proj k_proj v_proj o_proj in_proj up_proj down_proj.");
  }
}

}  // namespace willfit
