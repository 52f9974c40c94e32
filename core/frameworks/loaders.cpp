#include "frameworks/loaders.h"

#include "base/text.h"
#include "frameworks/data_size.h"
#include "loops/forward.h"
#include "models/blocks/vision.h"

namespace willfit {
namespace {

constexpr int64_t most_prefetched = int64_t{1} << 20;

// Ids, labels, a mask or positions, and pixels. GRPO's loader hands on plain lists of prompts.
std::vector<int64_t> batch_tensors(const Job& job, int64_t batch_size, DType pixel_dtype) {
  if (job.new_tokens() > 0) return {0};
  const int64_t rows = job.rows_of(batch_size);
  const int64_t ids = Layout(batch_shape(job.rows, rows), DType::int64).bytes();
  const auto& vision = job.architecture.vision;
  const int64_t pixels =
      vision && job.rows.image_tokens > 0 ? pixel_layout(*vision, rows, job.rows.image_tokens).elements : 0;
  return {ids, ids, ids, pixels * size_of(pixel_dtype)};
}

// torch's DataLoader and TrainingArguments raise a ValueError for each.
void refuse_without_workers(Reader& reader, const Named& setting) {
  reader.refuse(setting, text("{} needs workers, and the job has none.", setting.name),
                text("Remove it, or set {} to 1 or more.", reader.out.names.workers.name));
}

// Data that is not Megatron's has no indices, so its size matters only to caches.
void read_plain_data(Reader& reader, const StatedSize& stated) {
  Loaders& loaders = reader.job.loaders;
  if (stated.tokens) reader.assume("--dataset-tokens changes nothing here: only Megatron's indices grow with it.");
  if (stated.bytes) {
    Corpus corpus;
    for (Corpus::Sizes& sizes : corpus.sizes) sizes.data_files = *stated.bytes;
    loaders.corpus = std::make_shared<const Corpus>(corpus);
  } else if (loaders.file_cache) {
    reader.assume(loaders.file_cache->most_bytes < largest_size
                      ? "The data fills the bucket's file cache. If it is smaller, give --dataset-size."
                      : "The bucket's file cache is empty. It lies in RAM and has no limit, so give --dataset-size.");
  }
}

}  // namespace

bool is_knowable(Settings& settings, std::string_view key) {
  const Settings::Setting* setting = settings.peek(key);
  if (!setting || setting->known) return true;
  settings.skip(key);
  return false;
}

int64_t read_workers(Reader& reader, std::string_view key, int64_t usual) {
  if (is_knowable(reader.settings, key)) return reader.settings.count(key, 0, most_workers).value_or(usual);
  reader.assume(
      text("Only running the script would tell {0}, so it is taken as {1}. Give it with --set {0}=N.", key, usual));
  return usual;
}

Start read_start(Reader& reader, std::string_view keys) {
  const Named setting = reader.settings.named(keys);
  const std::string method = is_knowable(reader.settings, setting.name)
                                 ? reader.settings.choice(setting.name, "fork spawn forkserver").value_or("fork")
                                 : "fork";
  if (reader.out.gpu.system == System::windows) return {StartMethod::spawn, "Windows cannot fork, and WSL2 can."};
  if (method == "fork") return {};
  return {method == "spawn" ? StartMethod::spawn : StartMethod::forkserver,
          setting.name == "start_method" ? "Start the workers with multiprocessing.set_start_method('fork')."
                                         : text("Set {} to fork.", setting.name)};
}

void read_trainer_loaders(Reader& reader, DType pixels) {
  Settings& settings = reader.settings;
  Reading::Names& names = reader.out.names;
  Job& job = reader.job;
  Loaders& loaders = job.loaders;
  names.workers = settings.named("dataloader_num_workers");
  names.prefetch = settings.named("dataloader_prefetch_factor");
  const Named persistence = settings.named("dataloader_persistent_workers");
  const auto flag = [&](std::string_view key, bool usual) {
    return is_knowable(settings, key) ? settings.flag(key).value_or(usual) : usual;
  };
  const auto prefetch = is_knowable(settings, names.prefetch.name)
                            ? settings.count(names.prefetch.name, 1, most_prefetched)
                            : std::nullopt;
  loaders.ranks = job.parallelism.ranks_on_node;
  loaders.workers = read_workers(reader, names.workers.name, 0);
  loaders.prefetch = prefetch.value_or(2);
  loaders.persistent = flag(persistence.name, false);
  loaders.pins = flag("dataloader_pin_memory", true);
  loaders.batch = batch_tensors(job, job.batch_size, pixels);
  if (job.evaluation) loaders.evaluation_batch = batch_tensors(job, job.evaluation->batch_size, pixels);
  const Start start = read_start(reader, "dataloader_multiprocessing_context start_method");
  loaders.start = start.method;
  reader.out.way_to_fork = start.way_to_fork;
  if (loaders.workers > 0 || !is_knowable(settings, names.workers.name)) return;
  if (prefetch) refuse_without_workers(reader, names.prefetch);
  if (loaders.persistent) refuse_without_workers(reader, persistence);
}

void complete_loaders(Reader& reader) {
  const Job& job = reader.job;
  const StatedSize stated = stated_size(reader.request);
  const bool uses_trainer = job.trains && !job.megatron && !reader.out.server;
  if (uses_trainer && job.loaders.ranks == 0) read_trainer_loaders(reader, DType::float32);
  if (uses_trainer && job.loaders.copies_data_set()) {
    reader.assume("The data set is mapped from Arrow files. One that is held in RAM is copied into every worker.");
  }
  if (!job.loaders.corpus) read_plain_data(reader, stated);
}

}  // namespace willfit
