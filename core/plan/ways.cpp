// `plan --model X`: the ways to run and to train a model on the given cards.
#include <algorithm>
#include <bit>

#include "base/bytes.h"
#include "base/text.h"
#include "frameworks/frameworks.h"
#include "frameworks/model_names.h"
#include "plan/parts.h"

namespace willfit {
namespace {

constexpr int64_t usual_row = 2048;
constexpr int64_t usual_context = 8192;
constexpr int64_t shortest_row = 512;

struct Way {
  std::string title;
  std::vector<std::string> command;
  std::string framework;  // for a way that is a script, whose keywords are in `set`
  Value::Map set;
  std::string gives_up;
  std::string note;
  bool trains = false;
};

// The model's name is one word, whatever it holds.
std::vector<std::string> command_of(std::string_view start, const std::string& model, const std::string& flags) {
  std::vector<std::string> words = split(start, " ");
  words.push_back(model);
  for (std::string& word : split(flags, " ")) words.push_back(std::move(word));
  return words;
}

std::vector<Way> ways_to_run(const Reading& reading, const std::string& model, const std::string& half) {
  const int64_t context = std::min(usual_context, reading.job.architecture.positions);
  const std::string few_bits = "precision: weights have about 4 bits";
  std::vector<Way> ways;
  if (const auto name = library_name_of(model)) {
    ways.push_back({.title = "Run it with Ollama", .command = {"ollama", "run", *name}, .gives_up = few_bits});
  }
  ways.push_back(
      {.title = "Run it with llama.cpp",
       .command = command_of("llama-server -m", file_name(model) + "-Q4_K_M.gguf", text("-c {} -ngl 99", context)),
       .gives_up = few_bits});
  ways.push_back(
      {.title = "Serve it with vLLM", .command = command_of("vllm serve", model, text("--max-model-len {}", context))});
  ways.push_back({.title = "Run it in transformers", .note = R"(Load it with dtype="auto" and device_map="auto".)"});
  ways.push_back(
      {.title = "Run it in transformers, in 4 bits",
       .set = {{"load_in_4bit", true}, {"bnb_4bit_compute_dtype", half}, {"bnb_4bit_use_double_quant", true}},
       .gives_up = few_bits,
       .note = "Load it with a BitsAndBytesConfig of these settings."});
  return ways;
}

std::vector<Way> ways_to_train(const Reading& reading, const std::string& model, const std::string& half) {
  const int64_t row = std::min(usual_row, reading.job.architecture.positions);
  const bool has_bfloat16 = half == "bfloat16";
  const auto sft = [&](const std::string& dtype, std::string_view flags) {
    return command_of("trl sft --model_name_or_path", model,
                      text("--dataset_name DATA --output_dir out --max_length {} --per_device_train_batch_size 1 "
                           "--gradient_accumulation_steps 8 --dtype {} {} {}",
                           row, dtype, has_bfloat16 ? "" : "--fp16", flags));
  };
  const std::string lora = "--use_peft --lora_target_modules all-linear";
  const std::string adapters = "full fine-tuning: only LoRA adapters train";
  const std::string packed = "full fine-tuning and precision: LoRA adapters train over 4-bit weights";
  std::vector<Way> ways{{.title = "Train all of it with TRL", .command = sft("float32", "")},
                        {.title = "Train LoRA adapters with TRL", .command = sft(half, lora), .gives_up = adapters},
                        {.title = "Train with QLoRA in TRL",
                         .command = sft(half, lora + " --load_in_4bit --use_bnb_nested_quant"),
                         .gives_up = packed},
                        {.title = "Train with QLoRA in Unsloth",
                         .framework = "unsloth",
                         .set = {{"load_in_4bit", true},
                                 {"max_seq_length", row},
                                 {"per_device_train_batch_size", 1},
                                 {"use_exact_model_name", true}},
                         .gives_up = packed,
                         .note = "These are keywords of an Unsloth script. To check one, give it as FILE."}};
  for (Way& way : ways) way.trains = true;
  return ways;
}

Request request_of(Request request, const Way& way, const std::string& model) {
  request.model = model;
  request.command = way.command;
  request.framework = way.framework;
  request.set = way.set;
  return request;
}

// A way's own sacrifice is in its title. Past that, it may only take shorter rows, down to a length of some use.
std::vector<Dial> mild_dials(std::vector<Dial> dials) {
  for (Dial& dial : dials) {
    std::erase_if(dial.moves, [](const Move& move) {
      const auto* length = move.changes.front().value.get<int64_t>();
      const bool is_mild = move.sacrifice == Sacrifice::data && length && *length >= shortest_row;
      return move.sacrifice != Sacrifice::nothing && !is_mild;
    });
  }
  std::erase_if(dials, [](const Dial& dial) { return dial.moves.empty(); });
  return dials;
}

struct Tried {
  std::optional<Plan> plan;
  std::string miss;
};

Tried try_way(Workshop& workshop, const Request& request, const Way& way) {
  const std::optional<Estimate> start = Trials(workshop, request, {}).probe({}).estimate;
  if (!start) return {};
  Space space(workshop, request, *start);
  space.narrow(mild_dials(space.moves().savings));
  const bool fits = space.trials().fits(space.changes_of({}));
  const Effort effort{.plans = 1, .others = 0, .layouts = 2, .retries = 0, .unloads_host = false};
  const std::vector<Point> points =
      fits ? std::vector<Point>(1) : find_plans(space.moves().savings, space, workshop.crew, effort);
  std::optional<Plan> found = points.empty() ? std::nullopt : space.plan_of(space.moves_at(points.front()));
  if (!found) return {.miss = text("{} -> {}", way.title, describe_need(*start))};

  found->title = way.title + (spills_to_cpu(found->check) ? ", partly on the CPU" : "");
  found->changes = joined(way.set, found->changes);
  found->relative_step_time.reset();
  if (!way.gives_up.empty()) found->gives_up.insert(found->gives_up.begin(), way.gives_up);
  if (!way.note.empty()) found->notes.push_back(way.note);
  found->keeps_math = found->gives_up.empty();
  if (way.command.empty()) found->edits = {};
  return {found};
}

const char* half_dtype(const Reading& reading) { return reading.gpu.compute_capability >= 80 ? "bfloat16" : "float16"; }

std::string largest_that_trains(Workshop& workshop, const Request& request, const Reading& reading) {
  for (const std::string& model : smaller_siblings(reading.model, workshop.sources)) {
    const Way way = ways_to_train(reading, model, half_dtype(reading))[2];
    Trials trials(workshop, request_of(request, way, model), {});
    const std::optional<Estimate>& then = trials.probe({}).estimate;
    if (!then || !trials.fits({})) continue;
    const std::optional<Estimate>& confirmed = trials.confirm({}).estimate;
    if (!confirmed) continue;
    return text(
        "The largest model of the family that trains here with QLoRA in TRL, on rows of {} tokens, is {}: it "
        "needs {}.",
        with_commas(then->reading.job.rows.tokens), model, describe_need(*confirmed));
  }
  return {};
}

}  // namespace

void find_ways(Workshop& workshop, Request request, Advice& advice) {
  const Reading& reading = advice.given.reading;
  // Without a limit, offload would let any model train on any card.
  const auto card_gib = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(ceil_div(reading.gpu.capacity, GiB))));
  const int64_t usual_ram = std::max<int64_t>(2 * card_gib * std::ssize(reading.cards), 32);
  if (reading.host_ram == 0) request.host_ram = text("{}GiB", usual_ram);
  std::vector<Way> ways = ways_to_run(reading, reading.model, half_dtype(reading));
  for (Way& way : ways_to_train(reading, reading.model, half_dtype(reading))) ways.push_back(std::move(way));
  std::vector<Tried> tried(ways.size());
  workshop.crew.run(ways.size(), [&](size_t i) {
    tried[i] = try_way(workshop, request_of(request, ways[i], request.model), ways[i]);
  });

  bool trains_plainly = false;
  for (size_t i = 0; i < ways.size(); ++i) {
    if (!tried[i].miss.empty()) advice.not_enough.push_back(tried[i].miss);
    std::optional<Plan>& found = tried[i].plan;
    if (!found) continue;
    trains_plainly = trains_plainly || (ways[i].trains && !ways[i].command.empty() && found->changes.empty());
    advice.plans.push_back(std::move(*found));
  }
  if (!trains_plainly) advice.otherwise.push_back(largest_that_trains(workshop, request, reading));
  if (reading.host_ram == 0) {
    advice.otherwise.push_back(
        text("Host RAM was taken as {} GiB. With more, offload can fit more: give --host-ram.", usual_ram));
  }
  std::erase(advice.otherwise, "");
}

}  // namespace willfit
