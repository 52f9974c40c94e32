#include "frameworks/exllama/server.h"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "base/text.h"
#include "engines/ggml_placement.h"

namespace willfit {
namespace {

class ExllamaServer final : public Server {
 public:
  explicit ExllamaServer(ExllamaJob job) : job_(std::move(job)) {}

  Serving serve(Reading& reading, Trace& trace, double doubt) const override {
    const Architecture& model = reading.job.architecture;
    const Judged fullest = judge(reading, job_.run, doubt);
    reading.gpu = reading.cards[fullest.index];
    reading.job.cuda.context_bytes = from_gib(reading.gpu.context.usual);
    Serving serving{.need = fullest.need,
                    .summary = text("ExLlamaV2, {:.3g} bits a weight, a cache of {} tokens", job_.run.bits,
                                    with_commas(job_.run.cache_tokens))};
    if (reading.cards.size() > 1) serving.card_index = static_cast<int64_t>(fullest.index);
    record(fullest.card, model, trace, serving);
    Outcome& outcome = serving.outcome;
    outcome.model.parameters = exllama_parameters(model);
    outcome.engine = {.kv_tokens = job_.run.cache_tokens};
    outcome.device_peak = fullest.card.total() + reading.job.cuda.context_bytes;
    // The embedding stays on the CPU.
    outcome.host.bytes = outcome.host.parts[static_cast<size_t>(Part::weights)] = 2 * model.hidden * model.vocabulary;
    if (fullest.need.best > reading.gpu.capacity) outcome.failure = {.phase = Phase::load};
    if (fullest.need.on(reading.gpu) != Verdict::fits) explain(reading, fullest.card, doubt, serving);
    return serving;
  }

  std::vector<std::string> paths() const override { return {"framework exllamav2"}; }
  std::string_view packages() const override { return "exllamav2"; }

 private:
  struct Judged {
    size_t index = 0;
    ExllamaCard card;
    Need need;
  };

  Judged judge(const Reading& reading, const ExllamaRun& run, double doubt) const {
    const auto cards = load_exllama(reading.job.architecture, run, job_.budgets);
    const auto room = [&](size_t i) { return reading.cards[i].capacity - reading.cards[i].in_use - cards[i].total(); };
    // An automatic split fills every card but its last, and can only fail there.
    size_t index = cards.size() - 1;
    for (size_t i = 0; i < cards.size() && !run.splits_itself; ++i) {
      if (room(i) < room(index)) index = i;
    }
    const Gpu& gpu = reading.cards[index];
    const int64_t known = gpu.in_use + cards[index].total();
    // The converter gives layers unequal bits, and the allocator rounds each tensor.
    const auto margin = static_cast<int64_t>(doubt * static_cast<double>(cards[index].total() - cards[index].weights)) +
                        cards[index].weights / 100;
    return {index,
            cards[index],
            {known + from_gib(gpu.context.low) - margin, known + from_gib(gpu.context.usual),
             known + from_gib(gpu.context.high) + margin}};
  }

  void record(const ExllamaCard& card, const Architecture& model, Trace& trace, Serving& serving) const {
    const std::array<std::tuple<Part, int64_t, std::string>, 5> parts{{
        {Part::weights, card.weights, text("{} of {} layers", card.layers, model.layers)},
        {Part::kv_cache, card.cache, text("{} tokens", with_commas(job_.run.cache_tokens))},
        {Part::workspace, card.scratch, "room to unpack the largest matrix"},
        {Part::activations, card.temporary, job_.run.splits_itself ? "the trial pass and its reserve" : "one chunk"},
        {Part::logits, card.logits, "of the trial pass"},
    }};
    for (const auto& [part, bytes, note] : parts) {
      trace.add({.label = {.owner = trace.add_name(std::string(name_of(part))), .part = part},
                 .shape = {bytes},
                 .requested = bytes,
                 .bytes = bytes,
                 .dtype = DType::uint8});
      serving.part_notes[static_cast<size_t>(part)] = note;
    }
    Peaks& peaks = serving.outcome.peaks;
    peaks.requested = peaks.allocated = peaks.reserved = card.total();
    peaks.trace_index = trace.count() - 1;
    peaks.phases[static_cast<size_t>(Phase::load)] = {card.total(), card.total()};
  }

  void explain(const Reading& reading, const ExllamaCard& card, double doubt, Serving& serving) const {
    const auto fits = [&](const ExllamaRun& run) {
      const Judged then = judge(reading, run, doubt);
      return then.need.on(reading.cards[then.index]) == Verdict::fits;
    };
    const int64_t tokens = 256 * largest_that_fits(0, job_.run.cache_tokens / job_.run.batch / 256, [&](int64_t pages) {
                             ExllamaRun shorter = job_.run;
                             shorter.length = std::min(shorter.length, 256 * pages);
                             shorter.cache_tokens = 256 * pages * shorter.batch;
                             return fits(shorter);
                           });
    serving.fits_up_to_tokens = tokens;
    ExllamaRun packed = job_.run;
    packed.key_bits = packed.value_bits = 4;
    packed.cache_has_scales = true;
    std::string fix = tokens > 0 ? text("Set {} to {}.", job_.length.name, tokens) : "Take fewer bits a weight.";
    if (fits(packed)) fix += " Or use the Q4 cache, which fits as it is.";
    serving.findings.push_back(
        {.code = "buffers-too-large",
         .severity = Severity::warning,
         .settings = {job_.length},
         .message = text("The weights take {}, and a cache of {} tokens takes {}, all at the start.",
                         format_bytes(card.weights), with_commas(job_.run.cache_tokens), format_bytes(card.cache)),
         .fix = fix});
  }

  ExllamaJob job_;
};

}  // namespace

std::shared_ptr<const Server> make_exllama_server(ExllamaJob job) {
  return std::make_shared<ExllamaServer>(std::move(job));
}

}  // namespace willfit
