// `ollama run`, and the choices that its scheduler makes before llama.cpp loads the model.
#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "engines/ggml_placement.h"
#include "engines/ollama_estimate.h"
#include "frameworks/engine_options.h"
#include "frameworks/frameworks.h"
#include "frameworks/ggml_server.h"
#include "frameworks/llama_cpp/habits.h"
#include "frameworks/ollama/habits.h"
#include "frameworks/ollama/models.h"

namespace willfit {
namespace {

int64_t held_back(const Gpu& gpu) { return (gpu.has_metal ? 512 : 457) * MiB; }

class OllamaReader {
 public:
  OllamaReader(Reader& reader, GgmlJob& job, const OllamaHabits& habits)
      : reader_(reader), settings_(reader.settings), cards_(reader.out.cards), job_(job), habits_(habits) {}

  void read() {
    job_.run.code = llama_cpp_habits(habits_.build).code;
    job_.run.code.has_window_cache = habits_.uses_own_engine || habits_.runs_llama_server;
    job_.run.may_pipeline = !habits_.uses_own_engine;
    job_.run.shares_cache = !habits_.runs_llama_server;
    job_.run.limits_outputs = habits_.runs_llama_server || habits_.uses_own_engine;
    job_.is_stand_in = habits_.uses_own_engine;
    if (habits_.uses_own_engine) reader_.assume("This release has its own graph for the model. llama.cpp's stands in.");
    overhead_ = count({"gpu_overhead", "OLLAMA_GPU_OVERHEAD"}, 0, largest_size / 1024).value_or(0);
    margin_ = MiB * count({"fit_target", "LLAMA_ARG_FIT_TARGET"}, 0, 1 << 20).value_or(1024);
    spreads_ = flag({"sched_spread", "OLLAMA_SCHED_SPREAD"}).value_or(false);
    batch_ = count({"num_batch"}, 1, 1 << 20);
    job_.layers = find_option(reader_, {"num_gpu"});
    layers_ = settings_.count(job_.layers.name, -1, 1 << 30).value_or(-1);
    read_cache();

    const int64_t context = read_context();
    const int64_t parallel = count({"num_parallel", "OLLAMA_NUM_PARALLEL"}, 0, 256).value_or(0);
    place(context, parallel > 0 ? parallel : habits_.parallel);
    if (parallel == 0 && job_.run.sequences > 1 && !job_.placement.is_whole()) place(context, 1);

    // Before llama-server, it refuses a model whose part on the CPU is larger than the free RAM.
    const bool by_default = habits_.runs_llama_server && layers_ != 0 && cards_.front().system != System::windows;
    job_.maps_weights = flag({"use_mmap"}).value_or(by_default) && habits_.runs_llama_server;
  }

 private:
  std::optional<int64_t> count(const EngineOption& option, int64_t least, int64_t most) {
    return settings_.count(find_option(reader_, option).name, least, most);
  }
  std::optional<bool> flag(const EngineOption& option) { return settings_.flag(find_option(reader_, option).name); }

  void read_cache() {
    job_.run.flash_attention = flag({"flash_attention", "OLLAMA_FLASH_ATTENTION"}).value_or(habits_.flash_attention);
    const Named type = find_option(reader_, {"kv_cache_type", "OLLAMA_KV_CACHE_TYPE"});
    const std::string name = settings_.loose_choice(type.name, "f16 q8_0 q4_0");
    if (name.empty() || name == "f16") return;
    if (habits_.runs_llama_server && !job_.run.flash_attention) {
      reader_.refuse(type, "The cache cannot be quantised with flash attention off.", "Unset OLLAMA_FLASH_ATTENTION.");
    } else if (!habits_.quantizes_cache || !job_.run.flash_attention) {
      reader_.ignore(type, "Ollama quantises the cache only with flash attention, and from 0.5. It stays in 16 bits.",
                     "Set OLLAMA_FLASH_ATTENTION=1 as well.");
      return;
    }
    job_.run.key_type = job_.run.value_type = &ggml_type(name);
  }

  int64_t usual_context() const {
    if (!habits_.sizes_context_by_cards) return habits_.context;
    int64_t memory = 0;
    for (const Gpu& gpu : cards_) memory += gpu.capacity - overhead_;
    if (memory >= 47 * GiB) return 262144;
    return memory >= 23 * GiB ? 32768 : 4096;
  }

  int64_t read_context() {
    job_.context = find_option(reader_, {"num_ctx", habits_.reads_context_variable ? "OLLAMA_CONTEXT_LENGTH" : ""});
    const int64_t asked = settings_.count(job_.context.name, 0, 1 << 24).value_or(0);
    const int64_t context = std::min(asked > 0 ? std::max<int64_t>(asked, 4) : usual_context(), job_.model.positions);
    if (asked > context) {
      reader_.ignore(job_.context,
                     text("Ollama cuts the context from {} to the {} tokens that the model was trained for.",
                          with_commas(asked), with_commas(context)),
                     "Take a model with a longer one.");
    } else if (asked == 0 && context < job_.model.positions) {
      reader_.assume(
          text("The context is Ollama's default of {} tokens, and longer prompts are cut. The model takes "
               "{}: try --set num_ctx={}.",
               with_commas(context), with_commas(job_.model.positions), std::min(4 * context, job_.model.positions)));
    }
    return context;
  }

  // The driver's figure, before any context is made.
  int64_t free_on(size_t card) const { return cards_[card].capacity - cards_[card].in_use; }

  // automaticGenerationBatch in server/sched.go.
  int64_t usual_batch() const {
    if (!habits_.runs_llama_server) return 512;
    int64_t free = 0;
    for (const size_t card : job_.card_indices) free += free_on(card);
    const int64_t context = job_.run.context;
    if (!job_.run.flash_attention) {
      const auto is_small = [&](size_t card) { return free_on(card) <= 8 * GiB; };
      return context > 4096 && std::ranges::any_of(job_.card_indices, is_small) ? 256 : 512;
    }
    const int64_t size = rough_size(job_.model, context);
    if (context > 32768 && size <= free / 100 * 60 && size + 2 * GiB <= free / 100 * 80) return 2048;
    return context > 4096 && size <= free / 100 * 75 && size + 768 * MiB <= free / 100 * 80 ? 1024 : 512;
  }

  void place_on(std::vector<size_t> indices) {
    job_.card_indices = std::move(indices);
    job_.run.micro_batch = batch_.value_or(usual_batch());
    std::vector<double> shares;
    job_.budgets.clear();
    for (const size_t card : job_.card_indices) {
      shares.push_back(static_cast<double>(free_for_buffers(cards_[card])));
      const int64_t vision_margin = job_.model.projector_bytes > 0 ? GiB : 0;
      job_.budgets.push_back(habits_.runs_llama_server ? free_for_buffers(cards_[card]) - margin_ - vision_margin
                                                       : free_on(card) - held_back(cards_[card]) - overhead_);
    }
    job_.placement = place_layers(job_.model, job_.run.code, layers_ < 0 ? 1 << 30 : layers_, shares);
    if (layers_ >= 0) {
      job_.budgets.clear();
    } else if (!habits_.runs_llama_server && !(habits_.uses_own_engine && habits_.own_engine_measures)) {
      job_.placement = place_by_formula(job_.model, job_.run, job_.budgets);
      job_.places_by_formula = true;
    } else if (!is_within(load_model(job_.model, job_.run, job_.placement), job_.budgets)) {
      job_.placement = fit_layers(job_.model, job_.run, job_.budgets, habits_.runs_llama_server);
    }
  }

  // One card is preferred, where the model fits on it.
  void place(int64_t context, int64_t parallel) {
    job_.run.context = context * parallel;
    job_.context_copies = job_.run.sequences = parallel;
    std::vector<size_t> all(cards_.size());
    std::iota(all.begin(), all.end(), 0);
    if (all.size() > 1 && !spreads_) {
      const size_t roomiest = std::ranges::max(all, {}, [&](size_t card) { return free_on(card); });
      place_on({roomiest});
      const bool is_enough = habits_.runs_llama_server || layers_ >= 0
                                 ? rough_size(job_.model, job_.run.context) <= free_on(roomiest) / 100 * 80
                                 : job_.placement.is_whole();
      if (is_enough) return;
    }
    place_on(all);
  }

  Reader& reader_;
  Settings& settings_;
  const std::vector<Gpu>& cards_;
  GgmlJob& job_;
  const OllamaHabits& habits_;
  int64_t overhead_ = 0;
  int64_t margin_ = 0;
  int64_t layers_ = -1;
  std::optional<int64_t> batch_;
  bool spreads_ = false;
};

void read(Reader& reader, const Command& command) {
  const Version release = settle_version(reader, "ollama", oldest_ollama, newest_ollama);
  GgmlJob job{.program = "Ollama",
              .package = "ollama",
              .model = read_ollama_model(reader, command),
              .layers_flag = "num_gpu ",
              .context_flag = "num_ctx ",
              .smaller_cache = "OLLAMA_FLASH_ATTENTION=1 OLLAMA_KV_CACHE_TYPE=q8_0"};
  const OllamaHabits habits = ollama_habits(release, job.model.architecture);
  OllamaReader(reader, job, habits).read();
  const auto is_for_server = [&](const Value::Entry& variable) {
    const std::string where = provenance_of(command, variable.key).where;
    const auto is_service = [&](const std::string& file) { return !language_of(file) && where.starts_with(file); };
    return variable.key.starts_with("OLLAMA_") && std::ranges::none_of(reader.request.files, is_service);
  };
  if (command.program.size() > 1 && command.program[1] == "run" &&
      std::ranges::any_of(command.variables, is_for_server)) {
    reader.assume("Ollama's server has the variables too. Set only before `ollama run`, they do nothing.");
  }
  serve_with_ggml(reader, std::move(job));
}

bool recognises(const Command& command, std::string_view /*script*/, const Settings& settings) {
  if (command.program.empty()) return settings.has("FROM");
  return has_word("ollama ollama.exe", lower(file_name(command.program.front())));
}

}  // namespace

const Framework ollama{
    .name = "ollama",
    .harmless =
        "f file format hidethinking insecure keepalive min_p mirostat* nowordwrap num_keep num_predict num_thread "
        "presence_penalty frequency_penalty repeat_* stop temperature think top_* verbose",
    .recognises = recognises,
    .read = read};

}  // namespace willfit
