// `model.generate` in transformers: of a script, or of a model alone.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/frameworks.h"
#include "frameworks/trainer/trainer.h"

namespace willfit {
namespace {

constexpr int64_t usual_row = 2048;
constexpr int64_t usual_new_tokens = 20;  // transformers' own

void read_cache(Reader& reader, const TrainerHabits& habits, Generation& generation) {
  Settings& settings = reader.settings;
  generation.uses_cache = settings.flag("use_cache").value_or(reader.job.architecture.uses_cache);
  const Named setting = settings.named("cache_implementation");
  const std::string kind =
      settings.word(setting.name).value_or(habits.generates_with_fixed_cache ? "static" : "dynamic");
  if (has_word("offloaded offloaded_static offloaded_hybrid quantized paged", kind)) {
    throw NotModelled(text("the {} cache is not modelled yet", kind), setting.where);
  }
  settings.choice(setting.name, "dynamic dynamic_full static hybrid sliding_window");
  generation.cache_is_fixed = generation.uses_cache && !kind.starts_with("dynamic");
  if (kind == "dynamic_full") reader.job.code.cache_trims_windows = false;
}

void read_lengths(Reader& reader, Generation& generation, bool has_script) {
  Settings& settings = reader.settings;
  const Named setting = reader.out.names.completion_length = settings.named("max_new_tokens max_length");
  const auto limit = settings.count(setting.name, 1, most_tokens);
  settings.skip("max_length");
  if (!limit && !has_script) {  // a prompt that fills the row is the worst case
    const Architecture& model = reader.job.architecture;
    const int64_t row = model.rotary_width > 0 ? usual_row : std::clamp<int64_t>(model.positions - 1, 1, usual_row);
    reader.job.rows.tokens = reader.request.longest_row.value_or(row + reader.job.rows.image_tokens);
    reader.out.names.length = {"--longest-row", ""};
    reader.assume(
        text("A prompt of {} tokens. For another length, give --longest-row.", with_commas(reader.job.rows.tokens)));
    fit_image_in_row(reader, setting);
  } else {
    const bool counts_prompt = limit && setting.name == "max_length";
    read_prompt_length(reader, setting, counts_prompt ? std::optional(std::max<int64_t>(*limit - 1, 1)) : std::nullopt);
    generation.new_tokens =
        std::max<int64_t>(limit.value_or(usual_new_tokens) - (counts_prompt ? reader.job.rows.tokens : 0), 1);
  }
  limit_tokens(generation.rows, reader.job.rows.tokens + generation.new_tokens, setting);
}

void note_offloading(Reader& reader) {
  const Named setting = reader.settings.named("device_map");
  if (!has_word("auto balanced", reader.settings.spelling(setting.name))) return;
  reader.assume(reader.job.loading.quantization
                    ? "The device map keeps all weights on the cards, as bitsandbytes demands."
                    : "All weights stay on the cards. What does not fit there, the device map would leave in host RAM, "
                      "which runs many times slower.");
}

void read(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const bool has_script = !command.entry.empty();
  reader.read_model("model_name_or_path");
  TrainerHabits habits = trainer_habits(reader.out.stack, job.architecture.type);
  if (!has_script) {
    habits.dtype = habits.quantized_dtype = "auto";
    if (reader.out.cards.size() > 1 && !settings.has("device_map")) settings.add("device_map", "auto", "");
    reader.assume(
        "No job was given, so this is plain generation in transformers. To train or serve, add that file or command.");
  }
  job.trains = false;
  read_model_flags(reader, habits);
  read_cuda_setup(reader, habits);
  job.loading.maps_checkpoint = habits.maps_checkpoint;
  if (!has_script) job.loading.place = Loading::Place::card;
  if (!read_device_map(reader)) job.parallelism.kind = Replicas{};
  job.loading.warm_up = warm_up_for(job, habits);
  job.loss = habits.loss;
  note_offloading(reader);

  Generation generation;
  read_sampling(reader, generation, {.samples = settings.flag("do_sample").value_or(false), .top_k = true});
  const int64_t beams = settings.count("num_beams", 1, 1 << 10).value_or(1);
  const int64_t returned = settings.count("num_return_sequences", 1, 1 << 10).value_or(1);
  reader.out.names.batch_size = settings.named("batch_size");
  job.batch_size = settings.count("batch_size", 1, most_rows).value_or(1);
  if (!settings.has("batch_size")) reader.assume("One prompt at a time. For more, add --set batch_size=N.");
  generation.has_beams = beams > 1;
  generation.rows = job.batch_size * std::max(beams, returned);
  generation.keeps_scores =
      settings.flag("output_scores").value_or(false) || settings.flag("output_logits").value_or(false);
  read_cache(reader, habits, generation);
  if (has_script || !reader.request.image_size.empty()) read_images(reader);
  read_lengths(reader, generation, has_script);
  job.generation = generation;
}

bool recognises(const Command& command, std::string_view /*script*/, const Settings& /*settings*/) {
  return command.entry == "generate";
}

}  // namespace

void read_sampling(Reader& reader, Generation& generation, const Generation& usual) {
  Settings& settings = reader.settings;
  const auto top_k = settings.count("top_k", -1, INT32_MAX);
  const bool top_p = settings.number("top_p").value_or(1) < 1;
  generation.samples = usual.samples;
  generation.top_k = usual.samples && (top_k ? *top_k > 0 : usual.top_k);
  generation.top_p = usual.samples && top_p;
}

const Framework transformers_generate{.name = "transformers",
                                      .harmless =
                                          "bos_token_id early_stopping eos_token_id length_penalty min_length "
                                          "min_new_tokens min_p no_repeat_ngram_size pad_token_id "
                                          "repetition_penalty return_dict_in_generate stop_strings temperature",
                                      .recognises = recognises,
                                      .read = read};

}  // namespace willfit
