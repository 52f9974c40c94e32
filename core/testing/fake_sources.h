#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "estimate/estimate.h"
#include "settings/syntax.h"

namespace willfit::testing {

// Llama-3.1-8B's shapes.
inline Value::Map llama_8b() {
  return {{"model_type", "llama"},      {"vocab_size", 128256},     {"hidden_size", 4096},
          {"intermediate_size", 14336}, {"num_hidden_layers", 32},  {"num_attention_heads", 32},
          {"num_key_value_heads", 8},   {"torch_dtype", "bfloat16"}};
}

// A small model of any family, with the keys of them all.
inline Value::Map small_model(std::string_view type) {
  if (type == "gemma3") {
    const Value::Map vision{
        {"hidden_size", 64}, {"intermediate_size", 128}, {"num_hidden_layers", 2}, {"num_attention_heads", 4}};
    return {{"model_type", type}, {"text_config", small_model("gemma3_text")}, {"vision_config", vision}};
  }
  const Value::Map tower{
      {"depth", 2}, {"embed_dim", 64}, {"hidden_size", 64}, {"intermediate_size", 128}, {"num_heads", 4}};
  return {{"model_type", type},
          {"vision_config", type.ends_with("_vl") ? Value(tower) : Value()},
          {"vocab_size", 8000},
          {"hidden_size", 256},
          {"intermediate_size", 704},
          {"num_hidden_layers", 3},
          {"num_attention_heads", 4},
          {"num_key_value_heads", 2},
          {"head_dim", 64},
          {"n_embd", 256},
          {"n_layer", 3},
          {"n_head", 4},
          {"num_local_experts", 4},
          {"num_experts_per_tok", 2},
          {"moe_intermediate_size", 128},
          {"torch_dtype", "bfloat16"}};
}

// A world in memory. It holds the models "8b" and "gpt2", and "small/TYPE" for each family.
class FakeSources : public Sources {
 public:
  std::optional<Document> document(const std::string& path) override { return named(documents, path); }
  Value parse_json(const std::string& written, const std::string& where) override {
    throw BadInput("these tests parse no JSON: " + written, where);
  }
  Value parse_document(const std::string& written, const std::string& /*path*/, const std::string& name) override {
    return parse_json(written, name);
  }
  // A script's text is its key in `trees`.
  std::optional<std::string> script_text(const std::string& path) override {
    return trees.contains(path) ? std::optional(path) : std::nullopt;
  }
  Syntax parse_script(const std::string& written, Language /*language*/, const std::string& /*name*/) override {
    return trees.at(written);
  }
  std::optional<std::vector<std::string>> requirements(const std::string& path) override { return lookup(files, path); }
  std::optional<Document> local_model(const std::string& name) override {
    if (name.starts_with("small/")) return Document{name, small_model(name.substr(6))};
    return named(models, name);
  }
  std::vector<std::string> known_models() override {
    std::vector<std::string> names;
    names.reserve(known.size());
    for (const auto& entry : known) names.push_back(entry.first);
    return names;
  }
  std::optional<Document> known_model(const std::string& name) override { return named(known, name); }
  std::optional<Document> model_file(const std::string& name, const std::string& file, bool on_hub) override {
    return on_hub ? std::nullopt : named(documents, name + "/" + file);
  }
  Document hub_model(const std::string& name) override {
    return named(hub, name).value_or(Document{name, "Not on the hub."});
  }
  std::optional<std::string> installed_version(const std::string& package) override {
    return lookup(installed, package);
  }
  std::optional<std::string> variable(const std::string& name) override { return lookup(variables, name); }
  std::vector<ProbedCard> cards() override { return probed; }
  int64_t host_ram() override { return 0; }
  int64_t shm() override { return 0; }
  std::string system() override { return system_name; }
  std::optional<FilePart> file_part(const FilePlace& file, int64_t offset, int64_t size) override {
    const auto found = large_files.find(file.repository + ":" + file.path);
    if (found == large_files.end()) return std::nullopt;
    const FilePart& whole = found->second;
    const auto from = std::min(offset, std::ssize(whole.bytes));
    return FilePart{whole.bytes.substr(from, size), whole.file_size};
  }
  std::vector<std::string> file_names(const FilePlace& folder) override {
    const std::string start = folder.repository + ":" + folder.path + (folder.path.empty() ? "" : "/");
    std::vector<std::string> names;
    for (const auto& entry : large_files) {
      if (entry.first.starts_with(start)) names.push_back(entry.first.substr(start.size()));
    }
    return names;
  }

  std::shared_ptr<const DataSurvey> survey(const DataQuestion& /*question*/) override { return surveyed; }

  std::shared_ptr<const DataSurvey> surveyed;
  std::map<std::string, Value> documents;
  std::map<std::string, Value> models{{"8b", llama_8b()}, {"gpt2", Value::Map{{"model_type", "gpt2"}}}};
  std::map<std::string, Syntax> trees;
  std::map<std::string, Value> known;
  std::map<std::string, Value> hub;
  std::map<std::string, std::vector<std::string>> files;
  std::map<std::string, std::string> installed;
  std::map<std::string, std::string> variables;
  std::vector<ProbedCard> probed;
  std::map<std::string, FilePart> large_files;  // by "REPOSITORY:PATH": the first bytes, and the size
  std::string system_name = "linux";

 private:
  template <typename T>
  static std::optional<T> lookup(const std::map<std::string, T>& entries, const std::string& key) {
    const auto found = entries.find(key);
    return found == entries.end() ? std::nullopt : std::optional(found->second);
  }
  static std::optional<Document> named(const std::map<std::string, Value>& entries, const std::string& name) {
    const auto content = lookup(entries, name);
    return content ? std::optional(Document{name, *content}) : std::nullopt;
  }
};

// `versions` and `command` are words with spaces between them.
inline Request request_for(std::string_view command, std::string_view versions = "trl==0.23.1",
                           std::string_view gpus = "A100-80GB") {
  return {.command = split(command, " "), .with = split(versions, " "), .gpus = std::string(gpus)};
}

inline Reading read(std::string_view command, std::string_view versions = "trl==0.23.1",
                    std::string_view gpus = "A100-80GB") {
  FakeSources sources;
  return read_job(request_for(command, versions, gpus), sources);
}

inline Estimate check(std::string_view command, std::string_view versions = "trl==0.23.1",
                      std::string_view gpus = "A100-80GB") {
  FakeSources sources;
  return willfit::check(request_for(command, versions, gpus), sources);
}

// The job alone, on its card.
inline Outcome simulate(std::string_view command, std::string_view versions = "trl==0.23.1",
                        std::string_view gpus = "A100-80GB", Trace* trace = nullptr) {
  const Reading reading = read(command, versions, gpus);
  return run_on(reading.job, reading.gpu, trace);
}

// Those of its reader's findings, as "code:severity".
inline std::vector<std::string> conflicts(const Reading& reading) {
  std::vector<std::string> found(reading.refused.size(), "refused-setting:error");
  found.insert(found.end(), reading.ignored.size(), "ignored-setting:warning");
  for (const Finding& finding : reading.findings) {
    found.push_back(
        text("{}:{}", finding.code, std::array{"error", "warning", "note"}[static_cast<size_t>(finding.severity)]));
  }
  return found;
}

inline double gib(int64_t bytes) { return static_cast<double>(bytes) / GiB; }

inline int64_t allocated_in(const Outcome& outcome, Phase phase) {
  return outcome.peaks.phases[static_cast<size_t>(phase)].value_or(Peaks::InPhase{}).allocated;
}

}  // namespace willfit::testing
