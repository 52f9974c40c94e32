#include "clusters/gcsfuse.h"

#include "base/text.h"
#include "clusters/options.h"
#include "clusters/sizes.h"

namespace willfit {
namespace {

bool gcsfuse_takes_value(std::string_view name) { return has_word("--cache-dir --file-cache-max-size-mb -o", name); }

int64_t parse_megabytes(const std::string& written, const std::string& where) {
  return written == "-1" ? largest_size : parse_size(written, MiB, where);
}

// On GKE the cache is off until it is given a size.
FileCache cache_of_volume(const Located& volume) {
  const Located attributes = volume["csi"]["volumeAttributes"];
  FileCache cache{.most_bytes = 0, .takes_random_reads = attributes["fileCacheForRangeRead"].text() == "true"};
  if (const Located size = attributes["fileCacheCapacity"]) {
    cache.most_bytes = size.text().starts_with('-') ? largest_size : parse_quantity(size.text(), size.where());
    cache.setting = size.key();
    cache.where = size.where();
  }
  std::vector<Located> lists = volume["mountOptions"].items();
  lists.push_back(attributes["mountOptions"]);
  for (const Located& list : lists) {
    for (const std::string& option : split(list.text(), ",")) {
      if (option == "file-cache:cache-file-for-range-read:true") cache.takes_random_reads = true;
      if (!option.starts_with("file-cache:max-size-mb:")) continue;
      cache.setting = option.substr(0, option.rfind(':'));
      cache.where = list.at_text().where();
      cache.most_bytes = parse_megabytes(option.substr(cache.setting.size() + 1), cache.where);
    }
  }
  return cache;
}

}  // namespace

std::optional<FileCache> cache_of_command(std::span<const Word> arguments) {
  ToolOptions options;
  for (size_t next = 0; next < arguments.size(); ++next) {  // its flags may stand among its operands
    const ToolOptions more(arguments.subspan(next), gcsfuse_takes_value);
    options.all.insert(options.all.end(), more.all.begin(), more.all.end());
    next += more.length;
  }
  const Word* folder = options.last("--cache-dir");
  if (!folder || !folder->text.starts_with("/dev/shm")) return std::nullopt;
  FileCache cache{.setting = "--file-cache-max-size-mb", .where = folder->provenance.where};
  if (const Word* size = options.last(cache.setting)) cache.most_bytes = parse_megabytes(size->text, cache.where);
  const Word* random = options.last("--file-cache-cache-file-for-range-read");
  cache.takes_random_reads = random && random->text != "false";
  return cache;
}

std::optional<FileCache> cache_of_pod(const Located& pod, const std::vector<Located>& claimed) {
  std::vector<Located> volumes = pod["volumes"].items();
  bool is_in_ram = false;
  for (const Located& volume : volumes) {
    if (volume["name"].text() == "gke-gcsfuse-cache") is_in_ram = volume["emptyDir"]["medium"].text() == "Memory";
  }
  if (!is_in_ram) return std::nullopt;
  volumes.insert(volumes.end(), claimed.begin(), claimed.end());
  std::optional<FileCache> largest;
  for (const Located& volume : volumes) {
    const FileCache cache = cache_of_volume(volume);
    if (cache.most_bytes > (largest ? largest->most_bytes : 0)) largest = cache;
  }
  return largest;
}

}  // namespace willfit
