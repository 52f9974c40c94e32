// Megatron-LM's data flags: pretrain_gpt.py, and get_train_valid_test_num_samples in megatron/training/training.py.
#include "frameworks/megatron/megatron_lm_data.h"

#include "base/text.h"
#include "frameworks/loaders.h"
#include "frameworks/megatron/data.h"

namespace willfit {
namespace {

constexpr int64_t most_samples = int64_t{1} << 48;
constexpr std::array split_names{"train", "valid", "test"};

// They change how the data is read, and not what is kept of it.
constexpr std::string_view harmless_flags =
    "allow_ambiguous_pad_tokens data_impl data_sharding dataloader_fast_cache_load mid_level_dataset_surplus "
    "mmap_bin_files num_dataset_builder_threads object_storage_cache_path per_dataset_sequences_path s3_cache_path";

MegatronBlend blend_in(Settings& settings, const std::string& key) {
  if (!is_knowable(settings, key)) return {.setting = settings.named(key)};
  return parse_blend(split(join(settings.words(key), " "), " \t\r\n"), settings.named(key));
}

std::string word_in(Settings& settings, std::string_view key) {
  return is_knowable(settings, key) ? settings.spelling(key) : "";
}

void assume_one_file(Reader& reader, const std::string& list) {
  reader.assume(text("{} is not here, so the data is taken as one pair of files.", list));
}

std::optional<std::vector<std::string>> listed_in_file(Reader& reader, std::string_view key) {
  const std::string path = word_in(reader.settings, key);
  if (path.empty()) return std::nullopt;
  for (const std::string& place : reader.files.places_of(path)) {
    if (const auto list = reader.sources.script_text(place)) return split(*list, " \t\r\n");
  }
  assume_one_file(reader, path);
  return std::nullopt;
}

void read_blends(Reader& reader, MegatronData& data) {
  Settings& settings = reader.settings;
  data.blend = blend_in(settings, "data_path");
  if (const auto words = listed_in_file(reader, "data_args_path")) {
    data.blend = parse_blend(*words, settings.named("data_args_path"));
  }
  const std::string path = word_in(settings, "per_split_data_args_path");
  const auto listed = path.empty() ? std::nullopt : reader.files.document(path);
  Settings lists;
  if (listed) lists.add(*listed);
  if (!listed && !path.empty()) assume_one_file(reader, path);
  for (size_t i = 0; i < split_names.size(); ++i) {
    data.blend_per_split.at(i) =
        listed ? blend_in(lists, split_names.at(i)) : blend_in(settings, text("{}_data_path", split_names.at(i)));
  }
  data.split_setting = settings.named("split");
  data.split = word_in(settings, "split");
  data.mock = settings.flag("mock_data").value_or(false);
  if (data.mock && data.blend.prefixes.empty()) data.split.clear();
}

void read_samples(Reader& reader, MegatronData& data, int64_t global_batch) {
  Settings& settings = reader.settings;
  const auto count = [&](std::string_view key, int64_t least) {
    return is_knowable(settings, key) ? settings.count(key, least, most_samples) : std::nullopt;
  };
  const auto iterations = count("train_iters", 0);
  data.samples[0] = count("train_samples", 0);
  if (!data.samples[0] && iterations) data.samples[0] = checked_product(*iterations, global_batch);
  const int64_t evaluations = data.samples[0].value_or(0) / global_batch / count("eval_interval", 1).value_or(1000) + 1;
  const int64_t each = checked_product(count("eval_iters", 0).value_or(100), global_batch);
  if (!settings.flag("full_validation").value_or(false)) data.samples[1] = checked_product(evaluations, each);
  data.samples[2] = each;
}

// The first tensor rank of the first and the last stage. Stages vary slowest, so the first node is the fullest.
int64_t ranks_with_loader(const megatron::Degrees& degrees, int64_t ranks_on_node) {
  const int64_t in_stage = std::max<int64_t>(degrees.ranks() / degrees.pipeline, 1);
  int64_t count = 0;
  for (int64_t rank = 0; rank < ranks_on_node; rank += degrees.tensor) {
    if (rank / in_stage == 0 || rank / in_stage == degrees.pipeline - 1) ++count;
  }
  return count;
}

}  // namespace

void read_megatron_lm_data(Reader& reader, const megatron::Options& options) {
  Settings& settings = reader.settings;
  const Job& job = reader.job;
  const auto is_set = [&](std::string_view key) { return settings.flag(key).value_or(false); };
  MegatronData data{.core = reader.version("megatron-core"),
                    .sequence_length = job.rows.tokens,
                    .micro_batch_size = job.batch_size,
                    .vocabulary = job.architecture.vocabulary,
                    .creates_attention_mask = options.batch_has_mask,
                    .defers_mapping = is_set("dataloader_defer_npy_index_mmap"),
                    .ranks_with_loader = ranks_with_loader(options.degrees, job.parallelism.ranks_on_node),
                    .workers = read_workers(reader, "num_workers", 2),
                    .workers_setting = settings.named("num_workers")};
  read_blends(reader, data);
  read_samples(reader, data, checked_product(job.batch_size * job.accumulation, options.degrees.data));
  // Only that there is one matters.
  if (settings.peek("data_cache_path")) data.cache_folder = "data_cache_path";
  settings.skip("data_cache_path");
  for (const char* key : {"reset_position_ids", "reset_attention_mask", "eod_mask_loss"}) {
    if (is_set(key)) data.resets_masks = true;
  }
  const Start start = read_start(reader, "start_method");
  data.start = start.method;
  data.way_to_fork = start.way_to_fork;
  data.persistent = data.workers > 0;
  data.starts_test_loader = word_in(settings, "dataloader_type") != "cyclic";
  for (const std::string& key : split(harmless_flags, " ")) settings.skip(key);
  read_megatron_data(reader, data);
}

}  // namespace willfit
