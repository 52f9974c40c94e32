// config/speculative.py, and the flags that came before it.
#include "base/error.h"
#include "base/text.h"
#include "frameworks/deployments.h"
#include "frameworks/vllm/settings.h"

namespace willfit {
namespace {

// Without a method, the draft's name tells it.
Draft::Kind kind_of_draft(const std::string& method, const std::string& draft, const Named& setting) {
  using enum Draft::Kind;
  if (has_word("ngram ngram_gpu suffix", method) || has_word("[ngram] ngram", draft)) return lookup;
  if (method.ends_with("mtp") || (method.empty() && draft.empty())) return own_layers;
  const auto is = [&](std::string_view name, std::string_view sign) {
    return method.empty() ? draft.find(sign) != std::string::npos : method == name;
  };
  if (is("eagle3", "eagle3")) return eagle3;
  if (is("eagle", "eagle")) return eagle;
  if (method.empty() || method == "draft_model") return model;
  throw NotModelled(
      text("speculation by '{}' is not modelled. These are: ngram, mtp, eagle, eagle3, draft_model", method),
      setting.where);
}

}  // namespace

void read_vllm_speculation(Reader& reader, VllmJob& job) {
  Settings& settings = reader.settings;
  const Named model = settings.named("speculative_config.model speculative_model spec_model");
  const Named method = settings.named("speculative_config.method spec_method");
  const Named tokens = settings.named("speculative_config.num_speculative_tokens num_speculative_tokens spec_tokens");
  if (!settings.has(model.name) && !settings.has(method.name) && !settings.has(tokens.name)) return;
  const Draft::Kind kind =
      kind_of_draft(lower(settings.word(method.name).value_or("")), lower(settings.spelling(model.name)), method);
  const int64_t guesses = settings.count(tokens.name, 1, most_guesses).value_or(1);
  job.draft = read_draft(reader, kind, kind > Draft::Kind::own_layers ? model.name : method.name, guesses);
}

}  // namespace willfit
