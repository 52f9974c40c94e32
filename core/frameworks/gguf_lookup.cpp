#include "frameworks/gguf_lookup.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/text.h"
#include "engines/quant_mix.h"
#include "frameworks/frameworks.h"
#include "frameworks/model_names.h"
#include "scripts/shell/shell_text.h"

namespace willfit {
namespace {

constexpr std::string_view usual_mix = "q4_k_m";

// As llama.cpp chooses: the file of that mix, else of the usual one, else the first.
std::string choose_file(const std::string& repository, const std::string& tag, const std::string& pattern,
                        Sources& sources) {
  std::vector<std::string> files = sources.file_names({repository, ""});
  std::erase_if(files, [&](const std::string& file) {
    const bool is_later_part = file.find("-of-0") != std::string::npos && file.find("-00001-of-") == std::string::npos;
    return !lower(file).ends_with(".gguf") || lower(file).find("mmproj") != std::string::npos || is_later_part ||
           (!pattern.empty() && !matches_glob(pattern, file));
  });
  const std::string wanted = tag.empty() ? std::string(usual_mix) : lower(tag);
  for (const std::string& file : files) {
    if (lower(file).ends_with(wanted + ".gguf") || lower(file).find(wanted + "-00001-") != std::string::npos) {
      const size_t at = lower(file).rfind(wanted);
      if (at == 0 || !std::isalnum(static_cast<unsigned char>(file[at - 1]))) return file;
    }
  }
  if (files.empty() || tag.empty()) return files.empty() ? "" : files.front();
  throw BadInput(text("{} has no {} file. It has {}", repository, tag, join(files, ", ")));
}

std::optional<GgufHeader> find_header(const GgufName& name, Sources& sources) {
  const size_t colon = std::min(name.repository.find(':'), name.repository.size());
  FilePlace file{name.repository.substr(0, colon), name.path};
  if (!file.repository.empty() && (file.path.empty() || file.path.find('*') != std::string::npos)) {
    const std::string tag = name.repository.substr(std::min(colon + 1, name.repository.size()));
    file.path = choose_file(file.repository, tag == "latest" ? "" : tag, file.path, sources);
  }
  return file.path.empty() ? std::nullopt : read_gguf(sources, file);
}

// A sentence after a space, or nothing. Sources keeps a failure, so the hub is not asked twice.
std::string why_not_from_hub(const GgufName& name, Sources& sources) {
  if (name.repository.empty()) return {};
  const Document answer = sources.hub_model(name.repository.substr(0, name.repository.find(':')));
  const auto* failure = answer.content.get<std::string>();
  return " " + (failure ? *failure : "Its repository has no such GGUF file.");
}

std::string choose_mix(Reader& reader, const GgufName& name, const std::string& written) {
  std::string asked = reader.settings.loose_choice("quantization", join(quant_mix_names(), " "));
  if (!asked.empty()) return asked;
  if (!name.mix.empty()) return name.mix;
  const auto mix = mix_named_in(written);
  if (!mix) {
    reader.assume("The name gives no quantisation, so it was taken as Q4_K_M. For another: --set quantization=Q8_0.");
  } else if (!mix->is_exact) {
    reader.out.unmodelled.push_back(
        text("the tensors that this recipe keeps larger than {} does", capitals(mix->name)));
  }
  return mix ? mix->name : std::string(usual_mix);
}

std::string as_written(const GgufName& name) {
  return name.repository + (name.repository.empty() || name.path.empty() ? "" : "/") + name.path;
}

GgufHeader header_from_name(Reader& reader, const GgufName& name, bool has_shapes, const std::string& why) {
  const std::string written = as_written(name);
  std::optional<FoundModel> base;
  if (has_shapes) {
    base = find_model(reader.request.model, "--model", reader.sources);
  } else if (name.base_model.find('/') != std::string::npos) {
    base = find_model(name.base_model, name.setting.where, reader.sources);
  } else {
    base = model_named_in(name.base_model.empty() ? file_name(written) : name.base_model, reader.sources);
    if (!base && name.base_model.empty()) base = model_named_in(written, reader.sources);
  }
  if (!base) {
    throw BadInput(text("'{}' is not {}, and its name is not that of a known model.{} Give the GGUF file, or the model "
                        "that it was made from, with --model",
                        written, name.repository.empty() ? "here" : "to be had from the hub", why),
                   name.setting.where);
  }
  const std::string mix = choose_mix(reader, name, written);
  GgufHeader header;
  try {
    reader.job.architecture = architecture_of(*base);
    header = quantized_header(reader.job.architecture, mix);
  } catch (const NotModelled&) {
    throw NotModelled(text("{} has an architecture that cannot be sized from its name yet. Give its GGUF with --model: "
                           "a file, or OWNER/NAME-GGUF on the hub",
                           base->name),
                      name.setting.where);
  }
  header.name = text("{} in {}", base->name, capitals(mix));
  const std::string subject = written.empty() || has_shapes ? "The model was" : written + " is not here, so it was";
  reader.assume(
      text("{} sized as {}.{} For its exact size, give the GGUF file with --model.", subject, header.name, why));
  return header;
}

}  // namespace

bool names_gguf(const std::string& name) {
  const std::string lowered = lower(name);
  return lowered.ends_with("gguf") || lowered.find("gguf:") != std::string::npos ||
         lowered.find(".gguf?") != std::string::npos;
}

GgufName parse_gguf_name(const std::string& written, const Named& setting, Sources& sources) {
  if (sources.file_part({"", written}, 0, 1)) return {.setting = setting, .path = written};
  auto steps = split(written.substr(0, written.find('?')), "/");
  if (!steps.empty() && has_word("http: https:", steps.front())) steps.erase(steps.begin());
  const bool has_host = !steps.empty() && has_word("hf.co huggingface.co", steps.front());
  if (has_host) steps.erase(steps.begin());
  if (has_host && steps.size() > 4 && has_word("resolve blob", steps[2]))
    steps.erase(steps.begin() + 2, steps.begin() + 4);
  const bool is_repository = steps.size() >= 2 && written.find_first_of("./~") != 0 &&
                             !lower(steps[1]).ends_with(".gguf") && (has_host || names_gguf(steps[1]));
  if (!is_repository) return {.setting = setting, .path = written};
  return {
      .setting = setting, .repository = steps[0] + "/" + steps[1], .path = join({steps.begin() + 2, steps.end()}, "/")};
}

GgmlModel read_gguf_model(Reader& reader, GgufName name) {
  const std::string& option = reader.request.model;
  const bool has_shapes = !option.empty() && !names_gguf(option);
  if (names_gguf(option)) name = parse_gguf_name(option, {"--model", "--model"}, reader.sources);
  const bool is_looked_for = !has_shapes && !reader.settings.has("quantization");
  std::optional<GgufHeader> header = is_looked_for ? find_header(name, reader.sources) : std::nullopt;
  if (!header) {
    header = header_from_name(reader, name, has_shapes, is_looked_for ? why_not_from_hub(name, reader.sources) : "");
  }
  if (header->missing_bytes > 0) {
    reader.report({.code = "gguf-incomplete",
                   .severity = Severity::warning,
                   .settings = {name.setting},
                   .message = text("{} is {} bytes shorter than its header says. It was sized as if whole.",
                                   header->name, with_commas(header->missing_bytes)),
                   .fix = "Finish the download before you load it."});
  }
  GgmlModel model = describe_model(*header);
  reader.out.model = header->name;
  if (reader.job.architecture.type.empty()) reader.job.architecture.type = model.architecture;
  if (!model.has_known_graph()) {
    reader.assume(
        text("The graph of '{}' is not modelled. A plain decoder's stands in for it, and the range allows for "
             "twice its compute buffer.",
             model.architecture));
  }
  return model;
}

std::optional<GgmlModel> find_second_gguf_model(Reader& reader, const GgufName& name, bool trusts_name) {
  if (const auto header = find_header(name, reader.sources)) return describe_model(*header);
  if (!trusts_name) return std::nullopt;
  const std::string written = as_written(name);
  auto base = model_named_in(file_name(written), reader.sources);
  if (!base) base = model_named_in(written, reader.sources);
  if (!base) return std::nullopt;
  const auto named = mix_named_in(written);
  const std::string mix = named ? named->name : std::string(usual_mix);
  try {
    GgmlModel model = describe_model(quantized_header(architecture_of(*base), mix));
    reader.assume(text("{} is not here, so it was sized as {} in {}.", written, base->name, capitals(mix)));
    return model;
  } catch (const NotModelled&) {
    return std::nullopt;
  }
}

}  // namespace willfit
