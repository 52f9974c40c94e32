#include "frameworks/ollama/models.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/gguf_lookup.h"
#include "frameworks/model_names.h"
#include "models/causal_lm.h"

namespace willfit {
namespace {

std::string word_in(const Value& entry, std::string_view key) {
  const Value* value = entry.find(key);
  return value && value->get<std::string>() ? *value->get<std::string>() : "";
}

Value read_json(Sources& sources, const std::string& path) {
  const auto part = sources.file_part({"", path}, 0, MiB);
  return part ? sources.parse_json(part->bytes, path) : Value();
}

void add_parameters(Reader& reader, const std::string& path) {
  const Value parameters = read_json(reader.sources, path);
  for (const char* key : {"num_ctx", "num_gpu", "num_batch"}) {
    const Value* value = parameters.find(key);
    if (value && !reader.settings.has(key)) reader.settings.add(key, *value, "the model's parameters");
  }
}

// The path of its GGUF, or nothing.
std::string find_in_store(Reader& reader, const std::string& store, const std::string& name) {
  std::string ending = "/" + (name.find('/') == std::string::npos ? "library/" + name : name);
  if (name.find(':') == std::string::npos) ending += ":latest";
  std::ranges::replace(ending, ':', '/');
  std::string weights;
  for (const std::string& file : reader.sources.file_names({"", store + "/manifests"})) {
    if (!lower("/" + file).ends_with(lower(ending))) continue;
    const Value manifest = read_json(reader.sources, text("{}/manifests/{}", store, file));
    const Value* layers = manifest.find("layers");
    if (!layers || !layers->get<Value::List>()) continue;
    for (const Value& layer : *layers->get<Value::List>()) {
      std::string blob = word_in(layer, "digest");
      std::ranges::replace(blob, ':', '-');
      const std::string path = text("{}/blobs/{}", store, blob);
      if (word_in(layer, "mediaType").ends_with(".model")) weights = path;
      if (word_in(layer, "mediaType").ends_with(".params")) add_parameters(reader, path);
    }
  }
  return weights;
}

std::string find_pulled(Reader& reader, const std::string& name) {
  if (const auto store = reader.variable("OLLAMA_MODELS")) return find_in_store(reader, *store, name);
  if (!reader.request.use_environment) return {};
  const std::string own = find_in_store(reader, "~/.ollama/models", name);
  return own.empty() ? find_in_store(reader, "/usr/share/ollama/.ollama/models", name) : own;
}

// Ollama's files hold the towers too, in 16 bits.
int64_t tower_bytes(Architecture model) {
  if (!model.vision) return 0;
  const int64_t whole = count_parameters(model);
  model.vision.reset();
  return 2 * (whole - count_parameters(model));
}

}  // namespace

GgmlModel read_ollama_model(Reader& reader, const Command& command) {
  Named setting = reader.settings.named("model FROM");
  std::string written = reader.settings.word(setting.name).value_or("");
  reader.settings.skip("FROM");
  if (written.empty() && command.program.size() > 2 && command.program[1] != "serve") {
    setting = {"model", "the command"};
    written = command.program[2];
  }
  if (written.empty() && reader.request.model.empty()) {
    reader.need("model", "NAME:TAG");
    reader.stop_if_missing();
  }
  GgufName name = parse_gguf_name(written, setting, reader.sources);
  const std::string pulled = written.empty() || !reader.request.model.empty() ? "" : find_pulled(reader, written);
  if (!pulled.empty()) {
    name = {.setting = setting, .path = pulled};
  } else if (const auto known = library_model(written)) {
    name.base_model = known->model;
    name.mix = known->mix;
  }
  GgmlModel model = read_gguf_model(reader, name);
  if (!pulled.empty()) reader.out.model = written;
  if (!name.base_model.empty() && model.projector_bytes == 0)
    model.projector_bytes = tower_bytes(reader.job.architecture);
  return model;
}

}  // namespace willfit
