#include "scripts/keywords.h"

#include <algorithm>

#include "base/text.h"

namespace willfit {
namespace {

using python::Datum;
using python::Object;

constexpr int64_t deepest_key = 6;

// Keywords of the libraries' calls that leave memory as it is. They are kept, and not listed as left over.
constexpr std::string_view harmless =
    "add_eos_token base_model_name_or_path bos_token_id cache_dir dataset_kwargs dataset_num_proc dataset_text_field "
    "do_sample early_stopping eos_token_id fan_in_fan_out force_download inference_mode init_lora_weights "
    "llm_int8_threshold local_files_only loftq_config lora_alpha low_cpu_mem_usage min_new_tokens min_p "
    "no_repeat_ngram_size pad_token_id random_state repetition_penalty return_full_text revision subfolder task "
    "task_type temperature token top_k top_p trust_remote_code use_auth_token use_rslora use_safetensors verbose";

Provenance provenance_of(const Syntax* written) {
  if (!written) return {.where = "the command"};
  const auto is_literal = [](const Syntax& node) { return node.kind == "Constant"; };
  Provenance provenance{.where = written->where(), .span = written->span, .origin = Provenance::Origin::expression};
  const bool is_list = has_word("List Tuple Set", written->kind) && std::ranges::all_of(written->children, is_literal);
  if (has_word("Name Attribute", written->kind)) provenance.origin = Provenance::Origin::variable;
  if (is_literal(*written) || is_list || (*written)["value"].text() == "torch")
    provenance.origin = Provenance::Origin::literal;
  return provenance;
}

}  // namespace

void Keywords::put(const std::string& key, const Datum& value, const Syntax* written) {
  surroundings.spend(1 + (std::ssize(settings.all()) / 16));
  const Object* dict = as(Object::Kind::dict, value);
  if (dict && key.ends_with("device_map") && dict->field("")) {  // {"": 0} is all on one card
    put(key, Datum("cuda"), written);
    return;
  }
  if (dict && !dict->is_open && std::ranges::count(key, '.') < deepest_key) {
    settings.remove(key);
    for (const python::Field& field : dict->fields)
      put(key + "." + field.name, field.value, field.written ? field.written : written);
    return;
  }
  const auto plain = value_of(value);
  Provenance provenance = provenance_of(written);
  provenance.known = plain.has_value();
  settings.add_written(key, plain.value_or(Value()), provenance);
  if (has_word(harmless, key.substr(key.rfind('.') + 1)) || (key == "bias" && spelling_of(value) == "none"))
    settings.skip(key);
}

void Keywords::put_all(const python::Contents& call, std::string_view left_out, const std::string& prefix) {
  for (const python::Field& field : call.fields) {
    // One with no expression came from the command, and is a setting already.
    if (field.written && !has_word(left_out, field.name)) put(prefix + field.name, field.value, field.written);
    if (field.is_declared) settings.skip(prefix + field.name);
  }
}

void Keywords::put_argument(const std::string& key, const Call& call, size_t position, std::string_view keyword) {
  const auto given = call.node ? call.node->all("args") : std::vector<const Syntax*>();
  if (position < call.items.size()) {
    put(key, call.items[position], position < given.size() ? given[position] : call.node);
  } else if (const python::Field* field = call.field(keyword)) {
    put(key, field->value, field->written);
  } else if (call.is_open) {
    put(key, {}, call.node);
  }
}

void Keywords::put_presence(const std::string& key, const Call& call) {
  put(key, calls.is_certain(call) ? Datum(true) : Datum(), call.node);
}

void Keywords::put_default(const std::string& key, const Value& value) {
  if (const Settings::Setting* given = settings.peek(key); given && !(given->known && given->value.is_null())) return;
  settings.add_written(key, value, {.origin = Provenance::Origin::library_default});
  settings.skip(key);
}

void Keywords::put_unknown(std::string_view keys, const Syntax* written) {
  for (const std::string& key : split(keys, " ")) {
    if (!settings.peek(key)) put(key, {}, written);
  }
  if (!written) return;
  surroundings.assume(
      text("Not all keywords at {} can be seen. Those that are not given with --set keep their defaults.",
           written->where()));
}

void Keywords::translate(std::string_view inner, std::string_view own) {
  if (std::ranges::count(surroundings.request.set, inner, &Value::Entry::key) > 0) {
    settings.remove(own);
  } else {
    settings.remove(inner);
    settings.translate(inner, own);
  }
}

void put_start_method(Keywords& keywords) {
  for (const Keywords::Call* call : keywords.calls.named("set_start_method")) {
    keywords.put_argument("start_method", *call, 0, "method");
  }
}

}  // namespace willfit
