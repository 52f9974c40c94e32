#include "data/row_forms.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/text.h"
#include "data/messages.h"

namespace willfit {
namespace {

constexpr std::string_view joined_form = "joined";

// The most particular first: TRL's, ShareGPT's and Alpaca's columns, and then those of well-known data sets.
std::vector<RowForm> known_forms(const DataQuestion& question) {
  std::vector<RowForm> forms{
      {.name = "tokens", .prompt = "input_ids"},
      {.name = "preference",
       .prompt = "prompt conversations instruction question",
       .answer = "chosen chosen_response response_j",
       .other_answer = "rejected rejected_response response_k",
       .may_lack_prompt = true},
      {.name = "completion", .prompt = "prompt", .answer = "completion"},
      {.name = "chat", .prompt = "messages conversations conversation"},
      {.name = "plain", .prompt = "text"},
      {.name = "instruction", .prompt = "instruction", .answer = "output response", .is_dialogue = true},
      {.name = "instruction",
       .prompt = "prompt question query problem input",
       .answer = "response solution answer output",
       .is_dialogue = true},
      {.name = "plain", .prompt = "content document"},
      {.name = "prompt", .prompt = "prompt question query problem instruction"}};
  if (question.prompts_only) forms.insert(forms.begin(), {.name = "prompt", .prompt = "prompt"});
  if (const std::string own = lower(question.column); !own.empty() && own != "text") {
    forms.insert(forms.begin(), {.name = "column", .prompt = own});
  }
  return forms;
}

bool is_spelt(std::string_view key, std::string_view name) {
  if (key.size() > name.size()) key = trim(key);
  return std::ranges::equal(key, name, [](unsigned char own, char wanted) { return std::tolower(own) == wanted; });
}

// The first of these columns that is not null. A name may itself hold spaces.
const Value::Entry* column_entry(const Value& row, std::string_view names) {
  const auto named = [&](std::string_view name) -> const Value::Entry* {
    for (const Value::Entry& entry : *row.get<Value::Map>()) {
      if (is_spelt(entry.key, name) && !entry.value.is_null()) return &entry;
    }
    return nullptr;
  };
  if (const Value::Entry* whole = named(names)) return whole;
  for (size_t start = 0; start < names.size();) {
    const size_t end = std::min(names.find(' ', start), names.size());
    if (const Value::Entry* found = named(names.substr(start, end - start))) return found;
    start = end + 1;
  }
  return nullptr;
}

const Value* column_value(const Value& row, std::string_view names) {
  const Value::Entry* entry = column_entry(row, names);
  return entry ? &entry->value : nullptr;
}

// The names of a column that the form needs and the row lacks, or nothing.
std::string_view lacking(const RowForm& form, const Value& row) {
  if (!form.may_lack_prompt && !column_entry(row, form.prompt)) return form.prompt;
  for (const std::string* names : {&form.answer, &form.other_answer}) {
    if (!names->empty() && !column_entry(row, *names)) return *names;
  }
  return {};
}

std::string cell_text(const Value::Entry& cell) {
  if (const auto* string = cell.value.get<std::string>()) return std::string(checked_text(*string));
  if (cell.value.get<int64_t>() || cell.value.get<double>()) return cell.value.quoted();
  throw BadInput(text("{} must be text or a list of messages", cell.key));
}

bool holds_messages(const Value::Entry* cell) {
  return cell && (cell->value.get<Value::List>() || cell->value.get<Value::Map>());
}

// LLaMA-Factory's Alpaca rows may have earlier turns, as pairs.
void add_history(Conversation& chat, const Value& row) {
  const Value* history = column_value(row, "history");
  if (!history || !history->get<Value::List>()) return;
  for (const Value& turn : *history->get<Value::List>()) {
    const auto* pair = turn.get<Value::List>();
    if (!pair || pair->size() != 2) throw BadInput("history must be a list of pairs");
    chat.add("user", cell_text({"history", pair->front()}));
    chat.add("assistant", cell_text({"history", pair->back()}));
  }
}

Conversation opening_of(const Value& row, const Value::Entry* prompt) {
  Conversation chat;
  if (const Value::Entry* system = column_entry(row, "system system_prompt")) {
    if (std::string words = cell_text(*system); !words.empty()) chat.add("system", std::move(words));
  }
  add_history(chat, row);
  if (holds_messages(prompt)) {
    chat.add_all(prompt->value);
  } else if (prompt) {
    std::string words = cell_text(*prompt);
    for (const std::string_view name : {"input", "context"}) {
      const Value::Entry* more = column_entry(row, name);
      if (more && more != prompt && more->value.get<std::string>() && !cell_text(*more).empty()) {
        words += "\n" + cell_text(*more);
      }
    }
    chat.add("user", std::move(words));
  }
  return chat;
}

Value template_variables(const Value& row, bool asks_for_answer) {
  Value::Map variables;
  if (const Value* given = column_value(row, "chat_template_kwargs"); given && given->get<Value::Map>()) {
    variables = *given->get<Value::Map>();
  }
  if (const Value* tools = column_value(row, "tools")) variables.push_back({"tools", *tools});
  if (asks_for_answer) variables.push_back({"add_generation_prompt", true});
  return variables.empty() ? Value() : Value(std::move(variables));
}

// Answers may be whole conversations, beside a prompt that only repeats their start.
bool repeats_prompt(const Value::Entry* prompt, const Value::Entry* answer) {
  const auto* messages = answer ? answer->value.get<Value::List>() : nullptr;
  return messages && messages->size() > 1 && !holds_messages(prompt);
}

void add_chat(RowMeaning& meaning, const Value& row, const Value::Entry* prompt, const Value::Entry* answer,
              bool prompts_only) {
  Conversation chat = opening_of(row, repeats_prompt(prompt, answer) ? nullptr : prompt);
  if (holds_messages(answer)) {
    chat.add_all(answer->value);
  } else if (answer) {
    chat.add("assistant", cell_text(*answer));
  }
  if (prompts_only) chat.drop_answer();
  if (chat.messages.empty()) throw BadInput("it has no messages");
  if (meaning.samples.empty()) meaning.images = std::move(chat.images);
  meaning.samples.push_back({std::move(chat.messages), template_variables(row, prompts_only)});
}

// A column of images stands for those that the messages only mark.
void add_image_column(RowMeaning& meaning, const Value& row) {
  const Value* given = column_value(row, "images image image_path");
  if (!given || (given->get<std::string>() && given->get<std::string>()->empty())) return;
  const auto* several = given->get<Value::List>();
  if (!several || !several->empty()) meaning.images = several ? *several : Value::List{*given};
}

RowMeaning join_columns(const Value& row) {
  std::string words;
  for (const Value::Entry& cell : *row.get<Value::Map>()) {
    if (cell.value.get<std::string>()) words += cell_text(cell) + "\n";
  }
  if (words.empty()) throw BadInput("none of its columns holds text");
  return {.samples = {{std::move(words)}}};
}

}  // namespace

RowInterpreter::RowInterpreter(const DataQuestion& question, std::string end_of_text,
                               const std::vector<FileRow>& first_rows)
    : forms_(known_forms(question)), end_of_text_(std::move(end_of_text)), prompts_only_(question.prompts_only) {
  forms_.push_back({.name = std::string(joined_form), .may_lack_prompt = true});
  std::vector<std::vector<const Value*>> rows_of(forms_.size());
  for (const FileRow& row : first_rows) {
    if (!row.content.get<Value::Map>()) continue;
    const auto form =
        std::ranges::find_if(forms_, [&](const RowForm& each) { return lacking(each, row.content).empty(); });
    rows_of[form - forms_.begin()].push_back(&row.content);
  }
  auto commonest = std::max_element(rows_of.begin(), rows_of.end() - 1,
                                    [](const auto& one, const auto& other) { return one.size() < other.size(); });
  if (commonest->empty() && !rows_of.back().empty()) commonest = rows_of.end() - 1;
  const RowForm own = forms_[commonest - rows_of.begin()];
  // A row that lacks a column must not pass for a form that needs less.
  std::erase_if(forms_, [](const RowForm& form) { return form.name == "prompt" || form.name == joined_form; });
  forms_.insert(forms_.begin(), own);
  if (commonest->empty()) return;

  const Value& example = *commonest->front();
  for (const Value::Entry& cell : *example.get<Value::Map>()) {
    const auto is_it = [&](const std::string& names) {
      return !names.empty() && column_entry(example, names) == &cell;
    };
    const bool is_joined = own.name == joined_form && cell.value.get<std::string>();
    if (is_joined || is_it(own.prompt) || is_it(own.answer) || is_it(own.other_answer)) columns_.push_back(cell.key);
  }
}

RowMeaning RowInterpreter::read(const Value& row) const {
  if (!row.get<Value::Map>()) return {.problem = "it is not an object with columns"};
  const auto form = std::ranges::find_if(forms_, [&](const RowForm& each) { return lacking(each, row).empty(); });
  if (form == forms_.end()) {
    const std::string_view names = lacking(forms_.front(), row);
    const auto known =
        std::ranges::find_if(columns_, [&](const std::string& key) { return has_word(names, lower(key)); });
    return {.problem = text("it has no {}", known == columns_.end() ? "known column" : *known)};
  }
  try {
    RowMeaning meaning = form->name == joined_form ? join_columns(row) : read_as(*form, row);
    add_image_column(meaning, row);
    return meaning;
  } catch (const BadInput& error) {
    return {.problem = error.what()};
  }
}

RowMeaning RowInterpreter::read_as(const RowForm& form, const Value& row) const {
  const Value::Entry* prompt = column_entry(row, form.prompt);
  if (form.name == "tokens") {
    const auto* ids = prompt->value.get<Value::List>();
    if (!ids || ids->empty()) throw BadInput("input_ids must be a list of tokens");
    return {.given_tokens = std::ssize(*ids)};
  }
  if (form.name == "chat" && !holds_messages(prompt))
    throw BadInput(text("{} must be a list of messages", prompt->key));

  RowMeaning meaning;
  for (const std::string* names : {&form.answer, &form.other_answer}) {
    if (names->empty() && !meaning.samples.empty()) break;
    const Value::Entry* answer = names->empty() ? nullptr : column_entry(row, *names);
    if (form.is_dialogue || holds_messages(prompt) || holds_messages(answer)) {
      add_chat(meaning, row, prompt, answer, prompts_only_);
      continue;
    }
    std::string words = prompt ? cell_text(*prompt) : "";
    if (answer && !(prompts_only_ && prompt)) words += cell_text(*answer);
    if (!prompts_only_ && !words.ends_with(end_of_text_)) words += end_of_text_;
    meaning.samples.push_back({std::move(words)});
  }
  return meaning;
}

}  // namespace willfit
