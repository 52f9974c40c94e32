// What NeMo's data and tokenizers come to, in both of its interfaces.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/nemo/nemo.h"
#include "settings/model_lookup.h"

namespace willfit {
namespace {

constexpr int64_t most_steps = 1LL << 40;
constexpr int64_t largest_tokenizer = 64 * MiB;

struct Family {
  std::string_view word;
  int64_t vocabulary;
};

// The most particular first.
constexpr std::array families{
    Family{"codellama", 32016},     Family{"llama3", 128256}, Family{"llama", 32000},     Family{"mistralnemo", 131072},
    Family{"mistralsmall", 131072}, Family{"mistral", 32000}, Family{"mixtral", 32000},   Family{"nemotron", 256000},
    Family{"gemma", 256000},        Family{"qwen", 151936},   Family{"starcoder", 49152}, Family{"falcon", 65024},
    Family{"baichuan2", 125696},    Family{"gpt", 50257},
};

// A SentencePiece model is a protobuf that starts with one field for each piece.
int64_t count_pieces(std::string_view bytes) {
  int64_t pieces = 0;
  while (bytes.size() > 1 && bytes.front() == '\n') {
    size_t length = 0;
    size_t next = 1;
    for (bool goes_on = true; goes_on && next < std::min<size_t>(bytes.size(), 5); ++next) {
      const auto byte = static_cast<unsigned char>(bytes[next]);
      length |= static_cast<size_t>(byte & 0x7FU) << (7 * (next - 1));
      goes_on = byte >= 0x80;
    }
    if (next + length >= bytes.size()) return 0;  // the trainer's own fields must follow
    bytes.remove_prefix(next + length);
    ++pieces;
  }
  return bytes.starts_with('\x12') ? pieces : 0;
}

std::optional<int64_t> vocabulary_of_model(const std::string& name, const std::string& where, Sources& sources) {
  const FoundModel found = find_model(name, where, sources);
  const Value* size = found.config.content.find("vocab_size");
  const auto* count = size ? size->get<int64_t>() : nullptr;
  return count ? std::optional(*count) : std::nullopt;
}

std::optional<int64_t> read_vocabulary(Reader& reader, const Tokenizer& tokenizer) {
  if (!reader.request.model.empty()) {
    reader.assume("The model's shapes are the job's own. --model gave only the size of the vocabulary.");
    return vocabulary_of_model(reader.request.model, "--model", reader.sources);
  }
  if (has_word("GPT2BPETokenizer megatron-gpt-345m", tokenizer.name)) return 50257;
  if (tokenizer.name.empty()) return std::nullopt;
  if (tokenizer.name.ends_with(".model")) {
    const auto file = reader.sources.file_part({.path = tokenizer.name}, 0, largest_tokenizer);
    if (!file) return std::nullopt;
    if (const int64_t pieces = count_pieces(file->bytes)) return pieces;
    throw BadInput(text("{} is cut short, or is no SentencePiece model", tokenizer.name), tokenizer.setting.where);
  }
  try {
    return vocabulary_of_model(tokenizer.name, tokenizer.setting.where, reader.sources);
  } catch (const Error&) {
    return std::nullopt;  // the job does not need the model itself, so its name may still tell
  }
}

MegatronBlend read_blend(Settings& settings, const std::string& key) {
  const Settings::Setting* given = settings.peek(key);
  if (!given || !given->known || given->value.is_null()) return {.setting = settings.named(key)};
  const auto* list = given->value.get<Value::List>();
  std::vector<std::string> words;
  for (const Value& item : list ? *list : Value::List{given->value}) {
    const auto* word = item.get<std::string>();
    words.push_back(word ? *word : item.quoted());
  }
  settings.skip(key);
  return parse_blend(words, settings.named(key));
}

// To Lightning, 1.0 is all of the data and 1 is one batch.
std::optional<int64_t> read_batches(Settings& settings, const std::string& key) {
  const double limit = settings.number(key).value_or(1);
  const Settings::Setting* given = settings.peek(key);
  const bool is_float =
      !settings.has(key) || given->value.get<double>() || settings.spelling(key).find('.') != std::string::npos;
  if (is_float && limit > 0 && limit <= 1) return std::nullopt;
  return settings.count(key, 0, most_steps);
}

}  // namespace

int64_t find_vocabulary(Reader& reader, const Tokenizer& tokenizer, const std::string& override_key) {
  if (const auto size = read_vocabulary(reader, tokenizer)) return *size;
  std::string words = lower(tokenizer.name + " " + tokenizer.hint);
  std::erase_if(words, [](char letter) { return letter == '-' || letter == '_'; });
  for (const Family& family : families) {
    if (words.find(family.word) == std::string::npos) continue;
    reader.assume(text("The tokenizer is not here. Going by the job's names, it has {} tokens. Otherwise: --set {}=N.",
                       with_commas(family.vocabulary), override_key));
    return family.vocabulary;
  }
  reader.need(override_key, "TOKENS_IN_THE_VOCABULARY");
  reader.stop_if_missing();
  return 0;
}

void read_start_method(Settings& settings, MegatronData& data, const std::string& usual) {
  const std::string start = settings.choice("start_method", "fork spawn forkserver").value_or(usual);
  if (start == "fork") return;
  data.start = start == "spawn" ? StartMethod::spawn : StartMethod::forkserver;
  const std::string where = settings.named("start_method").where;
  data.way_to_fork =
      text("Delete the call of set_start_method {}, so that workers are forked.",
           where.empty() || where == "--set" ? "at the top of megatron_gpt_pretraining.py" : "at " + where);
}

MegatronData describe_data(Reader& reader, const std::string& trainer, const std::string& data,
                           const std::string& paths) {
  Settings& settings = reader.settings;
  const Job& job = reader.job;
  const auto flag = [&](const std::string& name) { return settings.flag(data + name).value_or(false); };
  const Settings::Setting* folder = settings.peek(data + "index_mapping_dir");
  MegatronData result{.core = reader.version("megatron-core"),
                      .blend = read_blend(settings, paths),
                      .sequence_length = job.rows.tokens,
                      .micro_batch_size = job.batch_size,
                      .vocabulary = job.architecture.vocabulary,
                      .cache_folder = folder && !folder->known ? "?" : settings.spelling(data + "index_mapping_dir"),
                      .ranks_with_loader = job.parallelism.ranks_on_node,
                      .workers = settings.count(data + "num_workers", 0, 1024).value_or(0),
                      .workers_setting = settings.named(data + "num_workers")};
  for (const char* name : {"reset_position_ids", "reset_attention_mask", "eod_mask_loss"}) {
    result.resets_masks = flag(name) || result.resets_masks;
  }
  result.blend_per_split = {read_blend(settings, paths + ".train"), read_blend(settings, paths + ".validation"),
                            read_blend(settings, paths + ".test")};

  const int64_t steps = settings.count(trainer + "max_steps", -1, most_steps).value_or(-1);
  if (steps < 1) return result;
  const int64_t interval = std::max<int64_t>(read_batches(settings, trainer + "val_check_interval").value_or(steps), 1);
  const int64_t rows = job.batch_size * job.accumulation * (job.megatron ? job.megatron->degrees.data : 1);
  result.samples[0] = checked_product(steps, rows);
  if (const auto batches = read_batches(settings, trainer + "limit_val_batches")) {
    result.samples[1] = checked_product(checked_product((steps / interval) + 1, *batches), rows);
  }
  result.samples[2] = checked_product(read_batches(settings, trainer + "limit_test_batches").value_or(1), rows);
  return result;
}

}  // namespace willfit
