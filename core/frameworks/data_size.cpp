#include "frameworks/data_size.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/text.h"

namespace willfit {
namespace {

// Fewer and longer documents take less. The range is a judgement, from web pages to mixes with books and papers.
constexpr std::array tokens_a_document{2000.0, 1000.0, 500.0};
constexpr int64_t text_bytes_a_token = 4;
constexpr double most_dataset_tokens = 1e16;

// "5e12", "5T", "300B" or "1,000,000".
int64_t parse_tokens(const std::string& written) {
  std::string plain = lower(trim(written));
  if (plain.ends_with("tokens")) plain = trim(plain.substr(0, plain.size() - std::string_view("tokens").size()));
  std::erase(plain, '_');
  for (size_t comma = 0; (comma = plain.find(',')) != std::string::npos; plain.erase(comma, 1)) {
    const size_t end = std::min(plain.find_first_not_of("0123456789", comma + 1), plain.size());
    if (end - comma != 4) break;  // a decimal comma
  }
  const size_t power = plain.empty() ? std::string_view::npos : std::string_view("kmbt").find(plain.back());
  if (power != std::string_view::npos) plain.pop_back();
  const double unit = power == std::string_view::npos ? 1 : std::pow(1000, power + 1);
  const double tokens = parse_number(trim(plain)).value_or(0) * unit;
  if (tokens >= 1 && tokens <= most_dataset_tokens) return static_cast<int64_t>(tokens);
  throw BadInput(
      text("'{}' is not a count of tokens from 1 to 1e16, such as 5e12 or 300B. For bytes, use --dataset-size",
           written),
      "--dataset-tokens");
}

std::string in_words(double tokens) {
  if (tokens >= 1e12) return text("{:.5g} trillion", tokens / 1e12);
  if (tokens >= 1e9) return text("{:.4g} billion", tokens / 1e9);
  return with_commas(std::llround(tokens));
}

std::optional<IndexFile> find_index(Reader& reader, const std::string& prefix, const Named& setting) {
  for (const std::string& place : reader.files.places_of(prefix)) {
    if (const auto found = read_index_file(reader.sources, place)) return found;
  }
  if (!prefix.ends_with(".bin") && !prefix.ends_with(".idx")) return std::nullopt;
  const std::string bare = prefix.substr(0, prefix.size() - 4);
  const auto found = find_index(reader, bare, setting);
  if (found) {
    reader.refuse(setting, text("Megatron adds .idx to {}, and finds no such file.", prefix), text("Write {}.", bare));
  }
  return found;
}

// What is known of a blend before anything is assumed.
struct Survey {
  std::vector<std::optional<IndexFile>> files;
  std::vector<double> weights;  // that add up to 1
  int64_t found = 0;
  double tokens = 0;  // in those found
  double documents = 0;
  double missing_weight = 0;

  Survey(Reader& reader, const MegatronBlend& blend) : weights(blend.weights) {
    weights.resize(std::max<size_t>(blend.prefixes.size(), 1), 1);
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (size_t i = 0; i < weights.size(); ++i) {
      weights[i] /= sum;
      const auto file = blend.prefixes.empty() ? std::nullopt : find_index(reader, blend.prefixes[i], blend.setting);
      files.push_back(file);
      if (!file) {
        missing_weight += weights[i];
        continue;
      }
      ++found;
      tokens += static_cast<double>(file->shard.tokens);
      documents += static_cast<double>(file->shard.documents);
    }
  }
  int64_t missing() const { return std::ssize(files) - found; }
};

// The tokens in all files that are not here, for each guess, and the sentence that says so.
struct Remainder {
  std::array<double, guesses.size()> tokens;
  std::string reason;
};

Remainder find_remainder(const Survey& survey, const StatedSize& stated, const Demand& demand, int64_t width) {
  const auto less_found = [&](int64_t tokens) { return std::max(static_cast<double>(tokens) - survey.tokens, 1.0); };
  if (stated.tokens) {
    const double rest = less_found(*stated.tokens);
    return {{rest, rest, rest}, text("The data has {} tokens", in_words(static_cast<double>(*stated.tokens)))};
  }
  if (stated.bytes) {
    const double rest = less_found(*stated.bytes / width);
    std::string reason =
        text("The size is that of the .bin files, {} tokens of {} bytes", in_words(rest + survey.tokens), width);
    if (width < text_bytes_a_token) reason += " (as text it would be half as many, and the range allows for that)";
    return {{less_found(*stated.bytes / text_bytes_a_token), rest, rest}, reason};
  }
  if (survey.found > 0) {
    const double rest = survey.tokens / static_cast<double>(survey.found) * static_cast<double>(survey.missing());
    return {{rest, rest, rest}, "Files that are not here are as large as those that are"};
  }
  // A hundredth more, so that the blend's margin starts no second epoch.
  const double read = static_cast<double>(demand.samples.value_or(0)) * static_cast<double>(demand.sequence_length);
  const double rest = std::clamp(demand.share > 0 ? 1.01 * read / demand.share : 0, 1e6, most_dataset_tokens);
  const std::string size = read > 0 ? text("no larger than the {} tokens that the run reads", in_words(read)) : "small";
  return {{rest, rest, rest},
          text("The data is {}. More takes more RAM: give --dataset-tokens or --dataset-size. It is", size)};
}

void state(Reader& reader, const Survey& survey, const Remainder& remainder, const StatedSize& stated) {
  if (survey.missing() == 0) {
    if (!stated.tokens && !stated.bytes) return;
    reader.assume(text("The .idx files hold {} tokens, and count in place of {}.", in_words(survey.tokens),
                       stated.tokens ? "--dataset-tokens" : "--dataset-size"));
  } else if (survey.found > 0) {
    reader.assume(text("{}, in documents of the same length: {} of the {} .idx files were not found.", remainder.reason,
                       survey.missing(), survey.files.size()));
  } else {
    reader.assume(
        text("{}{} in documents of about {:.0f} tokens ({:.0f} to {:.0f}){}. Run willfit beside the .idx "
             "files for the real counts.",
             remainder.reason, stated.tokens || stated.bytes ? "," : "", tokens_a_document[1], tokens_a_document[2],
             tokens_a_document[0], survey.files.size() > 1 ? ", spread over the files as they are weighted" : ""));
  }
}

}  // namespace

StatedSize stated_size(const Request& request) {
  StatedSize stated;
  if (!request.dataset_tokens.empty()) stated.tokens = parse_tokens(request.dataset_tokens);
  if (!request.dataset_size.empty()) stated.bytes = parse_bytes(request.dataset_size, "--dataset-size");
  if (stated.bytes == 0) throw BadInput("a data set cannot be empty", "--dataset-size");
  return stated;
}

BlendFiles size_blend(Reader& reader, const MegatronBlend& blend, const Demand& demand, int64_t vocabulary,
                      bool is_for_training) {
  const Survey survey(reader, blend);
  const StatedSize stated = is_for_training ? stated_size(reader.request) : StatedSize{};
  const int64_t width = vocabulary < 65500 ? 2 : 4;  // indexed_dataset.py: DType.optimal_dtype
  const Remainder remainder = find_remainder(survey, stated, demand, width);
  if (is_for_training) state(reader, survey, remainder, stated);

  BlendFiles sized;
  for (size_t guess = 0; guess < guesses.size(); ++guess) {
    const double length = survey.found > 0 ? survey.tokens / survey.documents : tokens_a_document.at(guess);
    for (size_t i = 0; i < survey.files.size(); ++i) {
      const double share = survey.missing_weight > 0 ? survey.weights[i] / survey.missing_weight : 0;
      const double tokens = std::clamp(remainder.tokens.at(guess) * share, 1.0, most_dataset_tokens);
      const Shard assumed{.documents = std::llround(std::clamp(tokens / length, 1.0, tokens)),
                          .tokens = std::llround(tokens)};
      IndexFile file = survey.files[i].value_or(IndexFile{assumed, 20 * assumed.documents, width * assumed.tokens});
      if (!blend.weights.empty()) file.shard.weight = survey.weights[i];
      sized.at(guess).push_back(file);
    }
  }
  return sized;
}

}  // namespace willfit
