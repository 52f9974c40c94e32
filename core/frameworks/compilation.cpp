// transformers' training_args.py, and Accelerate's TorchDynamoPlugin and prepare_model.
#include "frameworks/compilation.h"

#include "base/text.h"

namespace willfit {
namespace {

// Accelerate's config has them in a block, its launcher as flags, and its plugin as variables.
Named dynamo_setting(const Settings& settings, std::string_view name, std::string_view variable) {
  return settings.named(
      text("accelerate.dynamo_{0} accelerate.dynamo_config.dynamo_{0} env.ACCELERATE_DYNAMO_{1}", name, variable));
}

bool is_disabled(Reader& reader) {
  return reader.variable("TORCHDYNAMO_DISABLE") == "1" || reader.variable("TORCH_COMPILE_DISABLE") == "1";
}

}  // namespace

void read_compilation(Reader& reader) {
  Settings& settings = reader.settings;
  const auto own_or_launchers = [&](const std::string& name, std::string_view variable) {
    const Named launchers = dynamo_setting(settings, name, variable);
    settings.skip(launchers.name);
    return settings.has("torch_compile_" + name) ? settings.named("torch_compile_" + name) : launchers;
  };
  const Named backend = own_or_launchers("backend", "BACKEND");
  const std::string mode = settings.loose_choice(
      own_or_launchers("mode", "MODE").name, "default lite reduce-overhead max-autotune max-autotune-no-cudagraphs");
  const bool is_regional =
      settings.flag(dynamo_setting(settings, "use_regional_compilation", "USE_REGIONAL_COMPILATION").name) == true;
  settings.skip(dynamo_setting(settings, "use_fullgraph", "USE_FULLGRAPH").name);
  settings.skip(dynamo_setting(settings, "use_dynamic", "USE_DYNAMIC").name);

  std::string name = lower(settings.spelling(backend.name));
  const bool is_asked = settings.flag("torch_compile").value_or(false) || settings.has("torch_compile_mode");
  if (has_word("no false", name)) name.clear();
  if (is_asked && (name.empty() || !settings.has("torch_compile_backend"))) name = "inductor";
  if (name.empty() || name == "eager" || is_disabled(reader)) return;
  if (name != "inductor" || mode == "lite") {
    reader.leave_out(name == "inductor" ? own_or_launchers("mode", "MODE") : backend);
    return;
  }
  reader.job.compilation = {.extent = is_regional ? Compilation::Extent::layers : Compilation::Extent::model,
                            .uses_cuda_graphs = has_word("reduce-overhead max-autotune", mode),
                            .holds_zero_gradients = reader.version("torch") < Version{2, 12}};
}

void note_compilation(Reader& reader) {
  const Job& job = reader.job;
  if (!job.compilation.is_on() && !job.loss.compiled) return;
  reader.assume(
      "torch.compile saves what its partitioner would. Inductor's own temporaries and its autotuning are not known, "
      "so the range is wider.");
  if (job.may_break_graphs()) {
    reader.assume("Dynamo may leave parts of this model uncompiled, so the range also covers a run without it.");
  }
  if (job.compilation.uses_cuda_graphs) {
    reader.assume("CUDA graphs keep a pool of their own. The top of the range has the optimizer's step beside it.");
  }
}

}  // namespace willfit
