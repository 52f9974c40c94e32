#include <algorithm>

#include "base/text.h"
#include "engines/ggml_placement.h"
#include "engines/ollama_estimate.h"
#include "frameworks/ggml_server.h"

namespace willfit {
namespace {

constexpr int64_t shortest_useful_context = 2048;

// Tries changes to a job on its cards.
class Adviser {
 public:
  Adviser(const GgmlJob& job, const Reading& reading) : job_(job) {
    for (const size_t index : job.card_indices) {
      gpus_.push_back(reading.cards[index]);
      shares_.push_back(static_cast<double>(free_for_buffers(gpus_.back())));
    }
  }

  // What would put the whole model on the cards.
  std::vector<std::string> ways_to_hold_all() const {
    const Placement whole = with_layers(std::ssize(job_.placement.layers));
    if (fits(job_.run, whole)) {
      return {text("{}{} puts all on the GPU", job_.layers_flag, whole.layers.size())};
    }
    std::vector<std::string> ways;
    const int64_t context = 256 * largest_that_fits(0, job_.run.context / 256, [&](int64_t blocks) {
                              GgmlRun shorter = job_.run;
                              shorter.context = 256 * blocks;
                              return fits(shorter, whole);
                            });
    if (context >= shortest_useful_context) {
      ways.push_back(text("All layers fit with {}{}", job_.context_flag, context / job_.context_copies));
    }
    GgmlRun smaller = job_.run;
    smaller.flash_attention = true;
    smaller.key_type = smaller.value_type = &ggml_type("q8_0");
    if (!job_.run.key_type->is_quantized() && fits(smaller, whole)) {
      ways.push_back(text("{} {}", ways.empty() ? "All layers fit with" : "or with", job_.smaller_cache));
    }
    return ways;
  }

  int64_t most_layers_that_fit() const {
    return largest_that_fits(0, std::ssize(job_.model.layers), [&](int64_t count) {
      Placement placement = with_layers(count);
      placement.moved = job_.placement.moved;
      return fits(job_.run, placement);
    });
  }

  // The flags that keep the fewest layers' experts on the host, and all else on the cards. Empty if none would do.
  std::string experts_on_host() const {
    const auto layers = std::ssize(job_.model.layers);
    const auto holds_experts_of = [&](int64_t count) {
      Placement placement = with_layers(layers + 1);
      keep_experts_on_host(job_.model, 0, layers - count, placement);
      return fits(job_.run, placement);
    };
    if (job_.experts_flag.empty() || job_.model.experts_chosen == 0 || gpus_.empty() || !holds_experts_of(0)) return {};
    const int64_t left = layers - largest_that_fits(0, layers, holds_experts_of);
    return left == 0 ? "" : text("{}{} {}{}", job_.layers_flag, layers + 1, job_.experts_flag, left);
  }

 private:
  Placement with_layers(int64_t count) const { return place_layers(job_.model, job_.run.code, count, shares_); }

  bool fits(const GgmlRun& run, const Placement& placement) const {
    if (job_.places_by_formula) return place_by_formula(job_.model, run, job_.budgets).is_whole();
    const GgmlLoad load = load_model(job_.model, run, placement);
    if (!job_.budgets.empty()) return is_within(load, job_.budgets);
    return std::ranges::equal(load.cards, gpus_, [](const GgmlBuffers& card, const Gpu& gpu) {
      return card.total() + card.scratch + card.compute / 20 + gpu.in_use + from_gib(gpu.context.high) <= gpu.capacity;
    });
  }

  const GgmlJob& job_;
  std::vector<Gpu> gpus_;
  std::vector<double> shares_;
};

Finding too_large(const GgmlJob& job, const GgmlLoad& load, const Adviser& adviser) {
  GgmlBuffers all;
  for (const GgmlBuffers& card : load.cards) {
    all = {all.weights + card.weights, all.cache + card.cache, all.compute + card.compute};
  }
  const auto ways = adviser.ways_to_hold_all();
  const int64_t layers = adviser.most_layers_that_fit();
  std::string fix = ways.empty() ? "Take a smaller quantisation." : join(ways, ", ") + ".";
  if (const std::string flags = adviser.experts_on_host(); !flags.empty()) {
    fix += text(" Or {} fits, and leaves only experts to the CPU.", flags);
  } else if (layers > 0) {
    fix += text(" Or {}{} fits, and leaves the rest to the CPU.", job.layers_flag, layers);
  }
  return {.code = "buffers-too-large",
          .severity = Severity::warning,
          .settings = {job.layers, job.context},
          .message = text("{} layers take {}, and a context of {} tokens takes {} of cache and {} to compute, all at "
                          "the start.",
                          job.placement.offloaded(), format_bytes(all.weights), with_commas(job.run.context),
                          format_bytes(all.cache), format_bytes(all.compute)),
          .fix = fix};
}

Finding on_cpu(const GgmlJob& job, const GgmlLoad& load, const Adviser& adviser) {
  const auto layers = std::ssize(job.placement.layers);
  const int64_t left = layers - job.placement.offloaded();
  const std::string weights = format_bytes(load.host.weights - job.model.input.bytes());
  const auto ways = job.placement.cards > 0 ? adviser.ways_to_hold_all()
                                            : std::vector<std::string>{"To use a card, name it in --device"};
  return {.code = "layers-on-cpu",
          .severity = Severity::warning,
          .settings = {job.layers, job.context},
          .message = left > 0 ? text("{} of {} layers {} on the CPU, from {} of RAM, so it generates more slowly.",
                                     left, layers, left == 1 ? "runs" : "run", weights)
                              : text("{} of the layers' weights stay in RAM, so it generates more slowly.", weights),
          .fix = ways.empty() ? "To keep all on the GPU, take a smaller quantisation or a smaller model."
                              : join(ways, ", ") + "."};
}

Finding short_of_ram(const GgmlJob& job, const GgmlLoad& load) {
  return {.code = "host-ram",
          .severity = Severity::warning,
          .settings = {job.layers, job.context},
          .message = text("The CPU's part is {} of weights and {} of cache.{}", format_bytes(load.host.weights),
                          format_bytes(load.host.cache),
                          job.maps_weights ? " The weights are mapped from the file: without room for them, each token "
                                             "reads them from the disk."
                                           : ""),
          .fix = "Take a smaller quantisation or a shorter context."};
}

}  // namespace

void explain_ggml(const GgmlJob& job, const GgmlLoad& load, const Reading& reading, Serving& serving) {
  const Adviser adviser(job, reading);
  if (serving.need.on(reading.gpu) != Verdict::fits) {
    serving.findings.push_back(too_large(job, load, adviser));
  } else if (!job.placement.is_whole()) {
    serving.findings.push_back(on_cpu(job, load, adviser));
  }
  if (reading.host_ram > 0 && serving.host_need.value_or(Need{}).on(reading.host_ram) != Verdict::fits) {
    serving.findings.push_back(short_of_ram(job, load));
  }
}

}  // namespace willfit
