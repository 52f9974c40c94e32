// megatron/core/parallel_state.py, and `get_num_layers_to_build` of transformer_block.py.
#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/megatron/reading.h"

namespace willfit {
namespace {

using megatron::Degrees;

constexpr int64_t highest_degree = 1 << 16;
constexpr int64_t most_chunks = 4096;  // of all stages together
constexpr std::string_view pipeline_key = "pipeline_model_parallel_size";

struct Factor {
  std::string_view key;
  int64_t degree;
};

// How many copies of the model these degrees leave room for.
int64_t replicas(const Reader& reader, std::initializer_list<Factor> factors) {
  const int64_t ranks = reader.job.parallelism.ranks;
  int64_t product = 1;
  std::vector<std::string> words;
  std::string where;
  for (const Factor& factor : factors) {
    if (factor.degree == 1) continue;
    const Named setting = reader.settings.named(factor.key);
    product *= factor.degree;
    words.push_back(text("{} {}", setting.name, factor.degree));
    if (where.empty() && ranks % product != 0) where = setting.where;
  }
  if (ranks % product == 0) return ranks / product;
  throw BadInput(text("{} needs a multiple of {} GPUs, and the job has {}. Lower a degree, or give --gpus and --nodes",
                      join(words, " x "), with_commas(product), with_commas(ranks)),
                 where);
}

// "Et*3|(tt|)*29,m|L": a `t` is a layer, and `|` ends a chunk.
std::vector<int64_t> layers_by_layout(Reader& reader, Degrees& degrees) {
  const Named setting = reader.settings.named("pipeline_model_parallel_layout");
  std::vector<int64_t> layers{0};
  int64_t total = 0;
  for (const char mark : expand_repeats(reader.settings.spelling(setting.name), setting)) {
    if (mark == '|') layers.push_back(0);
    layers.back() += mark == 't' ? 1 : 0;
    total += mark == 't' ? 1 : 0;
  }
  if (total != reader.job.architecture.layers || std::ssize(layers) % degrees.pipeline != 0) {
    throw BadInput(text("{} has {} layers in {} chunks, for a model of {} layers on {} stages", setting.name, total,
                        layers.size(), reader.job.architecture.layers, degrees.pipeline),
                   setting.where);
  }
  degrees.chunks = std::ssize(layers) / degrees.pipeline;
  return layers;
}

// `counted` has the embedding and the loss, where they take a layer's place.
std::vector<int64_t> layers_by_stage(Reader& reader, int64_t counted, int64_t stages) {
  Settings& settings = reader.settings;
  if (stages == 1) return {counted};
  const auto first = settings.count("num_layers_in_first_pipeline_stage", 0, counted);
  const auto last = settings.count("num_layers_in_last_pipeline_stage", 0, counted - first.value_or(0));
  const int64_t others = stages - (first ? 1 : 0) - (last ? 1 : 0);
  int64_t rest = counted - first.value_or(0) - last.value_or(0);
  if (others > 0) {
    require_multiple(reader, "num_layers", rest, pipeline_key, others, first || last ? "the stages in between" : "");
  } else if (rest > 0) {
    throw BadInput(text("the first and the last stage leave {} layers without a stage", rest),
                   settings.named("num_layers_in_last_pipeline_stage").where);
  }
  std::vector<int64_t> layers;
  if (first) layers.push_back(*first);
  for (int64_t left = others; left > 0; --left) rest -= layers.emplace_back(ceil_div(rest, left));
  if (last) layers.push_back(*last);
  return layers;
}

std::vector<int64_t> layers_by_count(Reader& reader, Degrees& degrees) {
  Settings& settings = reader.settings;
  const int64_t embedding = settings.flag("account_for_embedding_in_pipeline_split").value_or(false) ? 1 : 0;
  const int64_t loss = settings.flag("account_for_loss_in_pipeline_split").value_or(false) ? 1 : 0;
  const int64_t counted = reader.job.architecture.layers + embedding + loss;
  if (degrees.pipeline > counted) {
    const Named setting = settings.named(pipeline_key);
    throw BadInput(text("{} {} is more than the model's {} layers", setting.name, degrees.pipeline, counted),
                   setting.where);
  }
  std::vector<int64_t> by_stage = layers_by_stage(reader, counted, degrees.pipeline);

  std::string_view key = "virtual_pipeline_model_parallel_size";
  const int64_t on_stage = ceil_div(counted, degrees.pipeline);
  int64_t chunks = settings.count(key, 1, most_chunks / degrees.pipeline).value_or(1);
  const auto in_chunk = settings.count("num_layers_per_virtual_pipeline_stage", 1, most_megatron_layers);
  if (in_chunk) {
    key = "num_layers_per_virtual_pipeline_stage";
    chunks = ceil_div(on_stage, *in_chunk);
  }
  degrees.chunks = degrees.pipeline > 1 ? chunks : 1;
  const int64_t divisor = in_chunk.value_or(degrees.chunks);
  if (const auto uneven = std::ranges::find_if(by_stage, [&](int64_t layers) { return layers % divisor != 0; });
      uneven != by_stage.end() && degrees.pipeline > 1) {
    require_multiple(reader, "", *uneven, key, divisor);
  }

  std::vector<int64_t> layers;
  for (int64_t left = degrees.chunks; left > 0; --left) {
    for (int64_t& rest : by_stage) rest -= layers.emplace_back(ceil_div(rest, left));
  }
  layers.front() = std::max<int64_t>(layers.front() - embedding, 0);
  layers.back() = std::max<int64_t>(layers.back() - loss, 0);
  // Where the counts were in error, no layer may be made up.
  for (int64_t left = reader.job.architecture.layers; int64_t& count : layers) left -= count = std::min(count, left);
  return layers;
}

}  // namespace

int64_t require_multiple(Reader& reader, std::string_view key, int64_t count, std::string_view divisor_key,
                         int64_t divisor, std::string_view divisor_in_words) {
  if (count % divisor == 0) return count;
  const Named degree = reader.settings.named(divisor_key);
  std::vector<Named> settings{degree};
  if (!key.empty()) settings.push_back(reader.settings.named(key));
  const std::string what = key.empty() ? "A stage's layers" : settings.back().name;
  reader.report({.code = "uneven-degrees",
                 .severity = Severity::error,
                 .settings = settings,
                 .message = text("{}, {}, must be a multiple of {}, {}. Megatron stops at that as it starts.", what,
                                 with_commas(count), divisor_in_words.empty() ? degree.name : divisor_in_words,
                                 with_commas(divisor)),
                 .fix = text("Change {}. These figures are for a share that is rounded up.", degree.name)});
  return round_up(count, divisor);
}

std::string expand_repeats(std::string_view pattern, const Named& setting) {
  const auto refuse = [&](std::string_view fault) {
    return BadInput(text("{} {}", setting.name, fault), setting.where);
  };
  std::string result;
  std::vector<size_t> opened;
  size_t item = 0;  // where what a `*` would repeat begins
  for (size_t i = 0; i < pattern.size(); ++i) {
    const char mark = pattern[i];
    if (mark == '(' || mark == '[') {
      opened.push_back(result.size());
    } else if (mark == ')' || mark == ']') {
      if (opened.empty()) throw refuse("closes a bracket that it did not open");
      item = opened.back();
      opened.pop_back();
    } else if (mark == '*') {
      const size_t end = std::min(pattern.find_first_not_of(" 0123456789", i + 1), pattern.size());
      const auto times = parse_number(trim(pattern.substr(i + 1, end - i - 1)));
      const std::string repeated = result.substr(item);
      if (!times || repeated.empty()) throw refuse("needs something before each *, and a count after it");
      if (*times * static_cast<double>(repeated.size()) > 4 * most_megatron_layers) throw refuse("is too long");
      result.resize(item);
      for (int64_t done = 0; done < static_cast<int64_t>(*times); ++done) result += repeated;
      i = end - 1;
    } else if (std::isalnum(static_cast<unsigned char>(mark)) || mark == '|') {
      item = result.size();
      result += mark;
    }
  }
  if (!opened.empty()) throw refuse("leaves a bracket open");
  return result;
}

void read_megatron_degrees(Reader& reader, megatron::Options& options) {
  Settings& settings = reader.settings;
  const auto factor = [&](std::string_view key, int64_t usual = 1) {
    return Factor{key, settings.count(key, 1, highest_degree).value_or(usual)};
  };
  const Factor tensor = factor("tensor_model_parallel_size");
  const Factor pipeline = factor(pipeline_key);
  const Factor context = factor("context_parallel_size");
  const Factor expert = factor("expert_model_parallel_size");
  const Factor expert_tensor = factor("expert_tensor_parallel_size", tensor.degree);
  const bool splits_sequence = settings.flag("sequence_parallel").value_or(false);
  options.degrees = {.tensor = tensor.degree,
                     .pipeline = pipeline.degree,
                     .context = context.degree,
                     .data = replicas(reader, {tensor, pipeline, context}),
                     .expert_tensor = tensor.degree,
                     .splits_sequence = splits_sequence && tensor.degree > 1};
  if (!settings.is_on("num_moe_experts") && reader.job.architecture.experts.count == 0) return;
  const bool has_own = settings.has(expert_tensor.key);
  replicas(reader, {has_own ? expert_tensor : tensor, pipeline, expert});
  options.degrees.expert = expert.degree;
  options.degrees.expert_tensor = expert_tensor.degree;
}

void read_megatron_stages(Reader& reader, megatron::Options& options) {
  Degrees& degrees = options.degrees;
  const bool has_layout = reader.settings.has("pipeline_model_parallel_layout");
  options.layers_in_chunk = (has_layout ? layers_by_layout : layers_by_count)(reader, degrees);
  const auto group = reader.settings.count("microbatch_group_size_per_vp_stage", degrees.pipeline, highest_degree);
  options.micro_batches_in_group = degrees.chunks > 1 ? group.value_or(degrees.pipeline) : 1;
}

}  // namespace willfit
