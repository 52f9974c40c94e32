#include "frameworks/ggml_server.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/text.h"
#include "engines/ggml_placement.h"
#include "frameworks/engine_options.h"

namespace willfit {
namespace {

// The program, its tokenizer and CUDA's libraries, in GiB of RAM. A judgement: they were not measured with a card.
constexpr ContextSize process{0.1, 0.4, 1};

class GgmlServer final : public Server {
 public:
  explicit GgmlServer(GgmlJob job) : job_(std::move(job)) {}

  Serving serve(Reading& reading, Trace& trace, double doubt) const override {
    const GgmlLoad load = load_model(job_.model, job_.run, job_.placement);
    Serving serving{.summary = summary()};
    serving.outcome.model.parameters = job_.model.parameters;
    serving.outcome.engine = {job_.run.cells() * job_.run.streams(), job_.placement.offloaded()};
    reading.job.cuda.context_bytes = 0;
    if (!load.cards.empty()) judge_fullest_card(load, reading, trace, doubt, serving);
    judge_host(load, serving);
    explain_ggml(job_, load, reading, serving);
    return serving;
  }

  std::vector<std::string> paths() const override {
    std::vector<std::string> paths{"ggml buffers",
                                   job_.run.flash_attention ? "ggml flash attention" : "ggml attention"};
    if (job_.package == "ollama") paths.emplace_back("Ollama's scheduler");
    if (job_.is_stand_in) paths.emplace_back("ggml stand-in graph");
    if (!job_.placement.is_whole()) paths.emplace_back("ggml layers on the host");
    if (!job_.budgets.empty()) paths.emplace_back("ggml choice of layers");
    if (job_.run.draft) paths.emplace_back("ggml draft");
    if (job_.model.experts_chosen > 0) paths.emplace_back("ggml experts");
    if (job_.run.code.reserves_unpacked_cache) paths.emplace_back("ggml's newest graph");
    return paths;
  }

  std::string_view packages() const override { return job_.package; }

  const GgmlJob& job() const { return job_; }

 private:
  Need need_of(const GgmlBuffers& buffers, const Gpu& gpu, double doubt) const {
    const int64_t known = gpu.in_use + buffers.total();
    const auto share = [&](double of) { return static_cast<int64_t>(of * static_cast<double>(buffers.compute)); };
    return {.low = known + from_gib(gpu.context.low) - share(job_.is_stand_in ? 0.5 : doubt),
            .best = known + from_gib(gpu.context.usual),
            .high = known + from_gib(gpu.context.high) + share(job_.is_stand_in ? 1 : doubt) +
                    (gpu.has_metal ? 0 : buffers.scratch)};
  }

  void judge_fullest_card(const GgmlLoad& load, Reading& reading, Trace& trace, double doubt, Serving& serving) const {
    const auto gpu_of = [&](size_t card) -> const Gpu& { return reading.cards[job_.card_indices[card]]; };
    const auto room = [&](size_t card) { return free_for_buffers(gpu_of(card)) - load.cards[card].total(); };
    size_t fullest = 0;
    for (size_t card = 1; card < load.cards.size(); ++card) {
      if (room(card) < room(fullest)) fullest = card;
    }
    const Gpu& gpu = reading.gpu = gpu_of(fullest);
    const GgmlBuffers& buffers = load.cards[fullest];
    reading.job.cuda.context_bytes = from_gib(gpu.context.usual);
    if (reading.cards.size() > 1) serving.card_index = static_cast<int64_t>(job_.card_indices[fullest]);
    serving.need = need_of(buffers, gpu, doubt);
    // A program that measures the card gives up a layer where the guesses here are too low.
    if (!job_.budgets.empty() && serving.need.best <= gpu.capacity) {
      serving.need.high = std::min(serving.need.high, gpu.capacity);
    }

    record(static_cast<Backend>(fullest), buffers, trace, serving);
    Peaks& peaks = serving.outcome.peaks;
    peaks.requested = peaks.allocated = peaks.reserved = buffers.total();
    peaks.trace_index = trace.count() - 1;
    peaks.phases[static_cast<size_t>(Phase::load)] = {buffers.total(), buffers.total()};
    serving.outcome.device_peak = buffers.total() + reading.job.cuda.context_bytes;
    if (serving.need.best > gpu.capacity) serving.outcome.failure = {.phase = Phase::load};
    if (serving.need.on(gpu) == Verdict::fits) return;
    serving.fits_up_to_tokens = 256 * largest_that_fits(0, job_.run.context / 256, [&](int64_t blocks) {
                                  GgmlRun shorter = job_.run;
                                  shorter.context = 256 * blocks;
                                  const GgmlLoad then = load_model(job_.model, shorter, job_.placement);
                                  size_t card = 0;
                                  return std::ranges::all_of(then.cards, [&](const GgmlBuffers& each) {
                                    const Gpu& its = gpu_of(card++);
                                    return need_of(each, its, doubt).on(its) == Verdict::fits;
                                  });
                                });
  }

  void record(Backend card, const GgmlBuffers& buffers, Trace& trace, Serving& serving) const {
    const auto add = [&](std::string name, Part part, const Shape& shape, int64_t bytes) {
      if (bytes == 0) return;
      trace.add({.label = {.owner = trace.add_name(std::move(name)), .part = part},
                 .shape = shape,
                 .requested = bytes,
                 .bytes = bytes,
                 .dtype = DType::uint8});
    };
    const GgmlModel& model = job_.model;
    for (size_t i = 0; i < job_.placement.layers.size(); ++i) {
      for (const GgufTensor& tensor : (i < model.layers.size() ? model.layers[i] : model.head).tensors) {
        if (job_.placement.of(tensor, job_.placement.layers[i]) != card) continue;
        add(text("{} in {}", tensor.name, tensor.type->name), Part::weights, tensor.shape, bytes_on(card, tensor));
      }
    }
    if (card == 0) add("vision tower", Part::weights, {model.projector_bytes}, model.projector_bytes);
    add("draft", Part::weights, {buffers.draft_weights}, buffers.draft_weights);
    add("cache", Part::kv_cache, {buffers.cache}, buffers.cache);
    add("compute buffer", Part::activations, {buffers.compute}, buffers.compute);

    const auto note = [&](Part part) -> std::string& { return serving.part_notes[static_cast<size_t>(part)]; };
    note(Part::weights) = text("{} of {} layers{}", std::ranges::count(job_.placement.layers, card),
                               job_.placement.layers.size(), buffers.draft_weights > 0 ? ", and the draft" : "");
    note(Part::kv_cache) =
        text("{} tokens in {}", with_commas(job_.run.cells() * job_.run.streams()), job_.run.key_type->name);
    note(Part::activations) = text("the compute buffer, for {} tokens at a time", with_commas(job_.run.tokens()));
  }

  // Mapped weights are pages that the kernel can drop. Without room for them it runs, but from the disk.
  void judge_host(const GgmlLoad& load, Serving& serving) const {
    HostPeaks& host = serving.outcome.host;
    host.parts[static_cast<size_t>(Part::weights)] = job_.maps_weights ? 0 : load.host.weights;
    host.parts[static_cast<size_t>(Part::kv_cache)] = load.host.cache;
    host.parts[static_cast<size_t>(Part::activations)] = load.host.compute;
    host.bytes = load.host.total() - (job_.maps_weights ? load.host.weights : 0);
    host.phases[static_cast<size_t>(Phase::load)] = host.bytes;
    serving.host_need = {.low = host.bytes + from_gib(process.low),
                         .best = host.bytes + from_gib(process.usual),
                         .high = load.host.total() + from_gib(process.high)};
  }

  std::string summary() const {
    const GgmlRun& run = job_.run;
    return text("{}, {} of {} layers on the GPU, a context of {} tokens{}, flash attention {}{}", job_.program,
                job_.placement.offloaded(), job_.placement.layers.size(), with_commas(run.cells() * run.streams()),
                run.sequences > 1 ? text(" for {} sequences", run.sequences) : "", run.flash_attention ? "on" : "off",
                run.draft ? ", with a draft" : "");
  }

  GgmlJob job_;
};

}  // namespace

int64_t free_for_buffers(const Gpu& gpu) {
  return std::max<int64_t>(gpu.capacity - gpu.in_use - from_gib(gpu.context.usual), 1);
}

const GgmlJob* ggml_job_of(const Reading& reading) {
  const auto* server = dynamic_cast<const GgmlServer*>(reading.server.get());
  return server ? &server->job() : nullptr;
}

void serve_with_ggml(Reader& reader, GgmlJob job) {
  run_as_one_process(reader.out);
  job.is_stand_in = job.is_stand_in || !job.model.has_known_graph();
  if (job.model.projector_bytes > 0) reader.out.unmodelled.emplace_back("the vision tower's compute buffer");
  reader.out.server = std::make_shared<GgmlServer>(std::move(job));
}

}  // namespace willfit
