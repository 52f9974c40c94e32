#include "frameworks/with_data.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "data/data_use.h"
#include "frameworks/trainer/trainer.h"

namespace willfit {
namespace {

std::string peeked_word(const Settings& settings, std::string_view keys) {
  const Settings::Setting* setting = settings.peek(settings.named(keys).name);
  const auto* word = setting && setting->known ? setting->value.get<std::string>() : nullptr;
  return word ? *word : "";
}

// Axolotl names the column in each entry of `datasets`.
std::string named_column(const Settings& settings) {
  const Settings::Setting* sets = settings.peek("datasets");
  const auto* entries = sets ? sets->value.get<Value::List>() : nullptr;
  for (const std::string_view key : {"field_messages", "field"}) {
    const Value* field = entries && !entries->empty() ? entries->front().find(key) : nullptr;
    if (field && field->get<std::string>()) return *field->get<std::string>();
  }
  return peeked_word(settings, "dataset_text_field");
}

DataQuestion question_of(const Reader& reader) {
  std::string tokenizer = reader.request.tokenizer;
  if (tokenizer.empty()) tokenizer = peeked_word(reader.settings, "tokenizer_name tokenizer_config tokenizer");
  return {.path = reader.request.data,
          .tokenizer = tokenizer.empty() ? reader.out.model : tokenizer,
          .chat_template = peeked_word(reader.settings, "chat_template_path chat_template_jinja"),
          .column = named_column(reader.settings),
          .prompts_only = reader.out.server || reader.job.grpo || reader.job.generation};
}

// As --image-size takes it. An image that was not seen is as large as the job allows.
std::string size_option(const ImageSize& size, const Architecture::Vision& tower) {
  constexpr int64_t longest_side = 1 << 16;
  if (size.width == 0) return tower.tokens > 0 ? "4096x4096" : "";
  return text("{}x{}", std::min(size.width, longest_side), std::min(size.height, longest_side));
}

// Each of the data's sizes goes the way of --image-size. Gives back that option for the largest.
std::string size_images(const Reader& reader, const std::string& given, DataUse& use) {
  const auto& tower = reader.job.architecture.vision;
  if (!tower || has_word("none 0", lower(given))) return given;
  Request request = reader.request;
  Reading reading = reader.out;
  Reader trial(request, reader.sources, reader.files, reader.settings, reading);
  const auto option = [&](const ImageSize& size) { return given.empty() ? size_option(size, *tower) : given; };
  for (const ImageSize& size : use.survey->sizes) {
    request.image_size = option(size);
    read_images(trial);
    use.image_tokens.push_back(reading.job.rows.image_tokens);
  }
  if (const auto largest = use.largest_image()) return option(use.survey->sizes[*largest]);
  return given.empty() ? "none" : given;
}

bool drops_long_rows(const Reader& reader) {
  if (reader.out.framework != "axolotl") return false;
  return peeked_word(reader.settings, "excess_length_strategy") != "truncate";
}

void note_counting(const DataQuestion& question, const DataSurvey& survey, Reading& reading) {
  auto& assumptions = reading.assumptions;
  if (survey.form == "joined") {
    assumptions.push_back(
        text("No column of {} is a known one, so {} were joined. Name yours with --set "
             "dataset_text_field=NAME.",
             question.path, join(survey.columns, ", ")));
  }
  if (!survey.needs_tokenizer) return;
  if (!survey.tokenizer.absence.empty()) {
    assumptions.push_back(text("The data has a token for every {} bytes, which can be a third off. {}", bytes_in_token,
                               survey.tokenizer.absence));
  } else if (survey.has_chats && !survey.tokenizer.has_template) {
    assumptions.push_back(text("{} has no chat template, so a message takes {} tokens beside its text.",
                               question.tokenizer, tokens_around_message));
  } else {
    const bool is_own = survey.has_chats && question.chat_template.empty();
    assumptions.push_back(text("Rows go as they are through the tokenizer{} of {}.", is_own ? " and chat template" : "",
                               question.tokenizer));
  }
}

void note_images(const DataUse& use, Reading& reading) {
  const DataSurvey& survey = *use.survey;
  if (survey.images.empty()) return;
  if (use.image_tokens.empty()) {
    reading.assumptions.emplace_back("The data's images take no tokens in this job.");
    return;
  }
  if (const auto unseen = std::ranges::find(survey.sizes, ImageSize{}); unseen != survey.sizes.end()) {
    const auto index = unseen - survey.sizes.begin();
    reading.assumptions.push_back(text("Images that could not be opened, {} of them, take {} tokens each.",
                                       with_commas(std::ranges::count(survey.images, index)),
                                       with_commas(use.image_tokens[index])));
  }
  if (survey.images.size() > survey.image_rows.size()) {
    reading.unmodelled.emplace_back("several images in a row: all count in its length, and one in the vision tower");
  }
}

void report_bad_rows(const DataUse& use, Reading& reading) {
  const DataSurvey& survey = *use.survey;
  if (survey.bad.empty()) return;
  std::vector<std::string> examples;
  for (const DataSurvey::BadRow& row : survey.bad) {
    if (examples.size() < 3) examples.push_back(text("{}: {}", survey.name_of(row.place), row.problem));
  }
  const int64_t line = survey.bad.front().place.line;
  reading.findings.push_back(
      {.code = "bad-rows",
       .severity = Severity::warning,
       .settings = {{"--data", line > 0 ? text("{}:{}", use.file, line) : use.file}},
       .message = text("{} {} left out ({}{}).", with_commas(survey.bad_count),
                       survey.bad_count == 1 ? "bad row was" : "bad rows were", join(examples, "; "),
                       survey.bad_count > std::ssize(examples) ? "; --json lists more" : ""),
       .fix = "Mend or remove them: the job may stop there."});
}

}  // namespace

Reading read_with_data(const Request& request, Sources& sources, const ReadOnce& read, const AfterReading& then) {
  Request sized = request;
  sized.longest_row = 1;
  sized.image_size = "none";
  DataQuestion question;
  DataUse use{.file = request.data};
  std::string image_size;
  read(sized, [&](Reader& reader, const Command& /*command*/) {
    question = question_of(reader);
    use.survey = sources.survey(question);
    use.drops_long_rows = drops_long_rows(reader);
    image_size = size_images(reader, request.image_size, use);
  });

  sized.image_size = image_size;
  const auto take_longest = [&] {
    sized.longest_row = request.longest_row.value_or(std::clamp<int64_t>(use.longest_row(), 1, most_tokens));
  };
  take_longest();
  Reading reading = read(sized, use.drops_long_rows ? AfterReading() : then);
  if (!reading.server && reading.job.rows.tokens < sized.longest_row) use.cap = reading.job.rows.tokens;
  if (use.drops_long_rows) {
    take_longest();
    reading = read(sized, then);
  }

  const Job& job = reading.job;
  use.joins_rows = job.rows.fill_cap;
  if (!reading.server && job.trains && !job.grpo)
    use.rows_in_step = job.batch_size * job.accumulation * job.parallelism.ranks;
  note_counting(question, *use.survey, reading);
  note_images(use, reading);
  report_bad_rows(use, reading);
  reading.data = std::make_shared<const DataUse>(std::move(use));
  return reading;
}

}  // namespace willfit
