#include "frameworks/megatron_data.h"

#include "base/text.h"

namespace willfit {

MegatronBlend parse_blend(const std::vector<std::string>& words, const Named& setting) {
  MegatronBlend blend{.setting = setting};
  for (size_t i = 0; i + 1 < words.size() && words.size() % 2 == 0; i += 2) {
    const auto weight = parse_number(words[i]);
    if (!weight) break;
    blend.weights.push_back(*weight);
    blend.prefixes.emplace_back(trim(words[i + 1]));
  }
  if (2 * blend.weights.size() == words.size()) return blend;
  return {.prefixes = words, .setting = setting};
}

void read_megatron_data(Reader& reader, const MegatronData& data) {
  Loaders& loaders = reader.job.loaders;
  loaders.ranks = data.ranks_with_loader;
  loaders.workers = data.workers;
  loaders.start = data.start;
  loaders.persistent = data.persistent;
  loaders.pins = data.pins;
  reader.out.names.workers = data.workers_setting;
  reader.out.way_to_fork = data.way_to_fork;
}

}  // namespace willfit
