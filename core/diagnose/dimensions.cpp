#include "diagnose/dimensions.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace willfit {
namespace {

using enum Cause;

constexpr double widest = 1 << 22;
constexpr int64_t most_tokens = 1 << 20;  // in a batch that is not known

struct Key {
  int64_t Dimensions::* field;
  std::string_view names;
};

constexpr auto keys = std::to_array<Key>({
    {&Dimensions::vocabulary, "vocab_size padded_vocab_size"},
    {&Dimensions::hidden, "hidden_size n_embd d_model"},
    {&Dimensions::intermediate, "intermediate_size ffn_hidden_size ffn_dim n_inner d_ff"},
    {&Dimensions::heads, "num_attention_heads n_head n_heads num_heads"},
    {&Dimensions::layers, "num_hidden_layers n_layer n_layers num_layers"},
});

int64_t size_in(const Value& config, std::string_view names) {
  for (const std::string& name : split(names, " ")) {
    const Value* value = config.find(name);
    const auto* size = value ? value->get<int64_t>() : nullptr;
    if (size && *size > 0 && static_cast<double>(*size) <= widest) return *size;
  }
  return 0;
}

struct Count {
  int64_t value = 0;
  double chance = 1;
};

// The count between two bounds that has the most factors of two. Batches are padded to such, up to 1,024.
std::optional<Count> roundest(double low, double high) {
  if (high > 1e9) return std::nullopt;
  for (int64_t step = 1024; step >= 1; step /= 2) {
    const int64_t value = round_up(std::max<int64_t>(static_cast<int64_t>(std::ceil(low)), 1), step);
    const double chance = std::min((high - low) / static_cast<double>(step), 1.0);
    if (static_cast<double>(value) <= high) return Count{value, step >= 128 ? chance : 1};
  }
  return std::nullopt;
}

class Factorer {
 public:
  Factorer(RequestRange request, DType dtype, std::vector<Factoring>& found)
      : low_(static_cast<double>(request.least) / static_cast<double>(size_of(dtype))),
        high_(static_cast<double>(request.most) / static_cast<double>(size_of(dtype))),
        dtype_(name_of(dtype)),
        found_(found) {}

  void weight(const char* name, int64_t out, int64_t in) {
    const auto elements = static_cast<double>(out * in);
    // A dozen shapes are tried, and sizes spread over a few octaves.
    if (elements >= low_ && elements <= high_) {
      found_.push_back({.tensor = {name, {out, in}, dtype_}, .cause = weights, .chance = (high_ - low_) / high_});
    }
  }

  void per_token(const char* name, Cause cause, int64_t width, int64_t rows) {
    if (width == 0) return;
    const auto unit = static_cast<double>(width * std::max<int64_t>(rows, 1));
    const auto count = roundest(low_ / unit, high_ / unit);
    if (!count || (rows == 0 && count->value > most_tokens / (cause == logits ? 1 : 4))) return;
    NamedTensor tensor{name, {count->value, width}, dtype_};
    if (rows > 0) tensor.shape.insert(tensor.shape.begin(), rows);
    found_.push_back({tensor, cause, rows, count->value, false, count->chance});
  }

  void scores(int64_t heads, int64_t rows, int64_t patches_in_token) {
    if (heads == 0) return;
    const auto unit = static_cast<double>(heads * rows);
    const auto each = static_cast<double>(std::max<int64_t>(patches_in_token, 1));
    const auto count = roundest(std::sqrt(low_ / unit) / each, std::sqrt(high_ / unit) / each);
    if (!count) return;
    const int64_t side = count->value * static_cast<int64_t>(each);
    const bool of_image = patches_in_token > 0;
    const NamedTensor tensor{
        of_image ? "attention scores of the vision tower" : "attention scores", {rows, heads, side, side}, dtype_};
    // A large square is seldom met by chance, round or not.
    const double any = (std::sqrt(high_ / unit) - std::sqrt(low_ / unit)) / each;
    found_.push_back({tensor, attention, rows, count->value, of_image, std::min(count->chance, any)});
  }

 private:
  double low_;
  double high_;
  std::string dtype_;
  std::vector<Factoring>& found_;
};

void name(const Factoring& reading, Diagnosis& diagnosis) {
  diagnosis.tensor = reading.tensor;
  std::string words = text("By the model's dimensions the size is that of {}.", reading.tensor.describe());
  if (reading.length > 0) {
    words += text(" That is {}{} tokens {}.", reading.chance < 0.1 ? "" : "about ", with_commas(reading.length),
                  reading.of_image ? "of images"
                                   : (reading.cause == attention ? "in a row, if the batch is that" : "in the batch"));
  }
  diagnosis.evidence.push_back(words + " Another dtype would go with another count.");
}

void name_of_known_cause(const std::vector<Factoring>& readings, Diagnosis& diagnosis) {
  const bool per_weight = diagnosis.cause == weights || diagnosis.cause == optimizer || diagnosis.cause == gather;
  const Cause wanted = diagnosis.cause == eval_accumulation ? logits : (per_weight ? weights : diagnosis.cause);
  const auto reading = std::ranges::find(readings, wanted, &Factoring::cause);
  if (reading != readings.end()) name(*reading, diagnosis);
}

// A weight's shape is also that of its gradient, its optimizer state and its unpacked copy.
void blame_weight(const Factoring& reading, const Dimensions& model, const CardState& card, Diagnosis& diagnosis) {
  const auto hidden = static_cast<double>(model.hidden);
  const double parameters =
      hidden * static_cast<double>(model.layers * (3 * model.hidden + 3 * model.intermediate) + model.vocabulary);
  const double whole = parameters * (reading.tensor.dtype == "float32" ? 4 : 2);
  if (diagnosis.cause != unknown) return;
  if (card.allocated && static_cast<double>(*card.allocated) < whole &&
      1.1 * whole > static_cast<double>(card.capacity.value_or(0))) {
    diagnosis.evidence.push_back(
        text("In that dtype the model takes about {}, more than the card held.",
             format_bytes(static_cast<int64_t>(std::min(whole, static_cast<double>(largest_size))))));
    diagnosis.suspect(weights);
  }
  diagnosis.allow({optimizer, weights});
}

// Naming the tensor is not yet naming the culprit: that takes a tensor that is a good part of the card.
void blame_batch(const Factoring& reading, RequestRange request, const CardState& card, Diagnosis& diagnosis) {
  constexpr int64_t most_in_a_batch = 40'000;  // tokens
  // A layer's tensors come in dozens, scores in several, and logits in three.
  const int64_t copies = reading.cause == logits ? 8 : (reading.cause == attention ? 25 : 50);
  const bool is_large = request.most >= card.capacity.value_or(16 * GiB) / copies;
  const bool may_be_collected =
      reading.cause == logits && reading.length > most_in_a_batch && diagnosis.cause == unknown;
  if (may_be_collected) {
    diagnosis.evidence.emplace_back("So many tokens are a very large batch, or what evaluation has collected.");
    diagnosis.allow({eval_accumulation, logits});
  } else if (is_large && (diagnosis.cause != fragmentation || reading.cause != activations)) {
    diagnosis.suspect(reading.cause);
  } else {
    diagnosis.allow({reading.cause});
  }
}

}  // namespace

Dimensions dimensions_in(const Value& config) {
  Dimensions model;
  for (const Value* section : {config.find("llm_config"), config.find("text_config"), &config}) {
    for (const Key& key : keys) {
      if (section && model.*key.field == 0) model.*key.field = size_in(*section, key.names);
    }
  }
  if (const Value* vision = config.find("vision_config")) {
    model.vision_heads = size_in(*vision, "num_heads num_attention_heads");
    const int64_t merge = std::clamp<int64_t>(size_in(*vision, "spatial_merge_size"), 1, 8);
    model.patches_in_token = merge * merge;
  }
  return model;
}

Dimensions dimensions_in(const Log& log) {
  Dimensions model;
  for (const Key& key : keys) {
    for (const std::string& name : split(key.names, " ")) {
      const double size = log.whole().number_after(text("\"{0}\":|'{0}':", name)).value_or(0);
      if (model.*key.field == 0 && size <= widest) model.*key.field = static_cast<int64_t>(size);
    }
  }
  return model;
}

RequestRange requests_behind(PrintedSize printed) {
  constexpr int64_t step = 2 * MiB;
  if (printed.bytes == step) return {1, MiB};
  if (printed.bytes == 20 * MiB) return {MiB + 1, 20 * MiB};
  const int64_t least = round_up(std::max<int64_t>(printed.bytes - printed.slack, 1), step);
  const int64_t most = (printed.bytes + printed.slack) / step * step;
  // No segment has this size, so another allocator printed the request itself.
  if (least > most) return {printed.bytes - printed.slack, printed.bytes + printed.slack};
  return {least - step + 1, most};
}

std::vector<Factoring> factor(RequestRange request, const Dimensions& model, int64_t rows) {
  std::vector<Factoring> found;
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    Factorer factorer(request, dtype, found);
    factorer.weight("the embedding or the head", model.vocabulary, model.hidden);
    factorer.weight("a weight of an MLP", model.intermediate, model.hidden);
    factorer.weight("the joined weights of an MLP", 2 * model.intermediate, model.hidden);
    factorer.weight("a weight of attention", model.hidden, model.hidden);
    factorer.weight("the joined weights of attention", 3 * model.hidden, model.hidden);
    factorer.per_token("logits", logits, model.vocabulary, rows);
    factorer.scores(model.vision_heads, 1, model.patches_in_token);
    for (const int64_t count : rows > 0 ? std::vector{rows} : std::vector<int64_t>{1, 2, 3, 4, 6, 8, 16, 32}) {
      factorer.scores(model.heads, count, 0);
    }
  }
  for (const DType dtype : {DType::bfloat16, DType::float32}) {
    Factorer factorer(request, dtype, found);
    factorer.per_token("the inner activations of an MLP", activations, model.intermediate, rows);
    factorer.per_token("hidden states", activations, model.hidden, rows);
  }
  std::ranges::stable_sort(found, {}, &Factoring::chance);
  return found;
}

void name_by_dimensions(const Dimensions& model, const CardState& card, Diagnosis& diagnosis) {
  constexpr double convincing = 0.08;
  if (!card.request) return;
  const RequestRange request = requests_behind(*card.request);
  if (request.most <= 20 * MiB || diagnosis.tensor) return;
  std::vector<Factoring> readings = factor(request, model, 0);
  if (diagnosis.settled && is_tensors(diagnosis.cause)) {
    name_of_known_cause(readings, diagnosis);
    return;
  }
  if (readings.empty() ||
      (diagnosis.cause != unknown && diagnosis.cause != fragmentation && !is_tensors(diagnosis.cause)))
    return;

  // Where only a square can be so large, it needs no roundness.
  const bool only_scores =
      std::ranges::all_of(readings, [](const Factoring& reading) { return reading.cause == attention; });
  // A few hundred rows of a vocabulary's width, or a small square, are met at nearly every size.
  std::erase_if(readings, [&](const Factoring& reading) {
    return (reading.cause == logits || reading.cause == attention) &&
           reading.length < (reading.cause == logits ? 512 : 1024);
  });
  if (!only_scores) std::erase_if(readings, [&](const Factoring& reading) { return reading.chance > convincing; });
  if (readings.empty()) return;
  // A vocabulary and an MLP's width have odd factors that mark a size. A power of two could be anything.
  const auto is_marked = [](const Factoring& reading) {
    const int64_t width = reading.cause == weights ? reading.tensor.shape.front() : reading.tensor.shape.back();
    return reading.cause != attention && (width & (width - 1)) != 0;
  };
  const auto marked = std::ranges::find_if(readings, is_marked);
  const Factoring& best = marked != readings.end() ? *marked : readings.front();
  const bool has_rival = std::ranges::any_of(readings, [&](const Factoring& other) {
    return other.cause != best.cause &&
           (marked == readings.end() || (is_marked(other) && other.chance < 4 * best.chance));
  });
  if (has_rival) {
    diagnosis.evidence.emplace_back("The size fits several kinds of tensor of this model.");
    return;
  }
  name(best, diagnosis);
  if (best.cause == weights) {
    blame_weight(best, model, card, diagnosis);
  } else {
    blame_batch(best, request, card, diagnosis);
  }
}

}  // namespace willfit
