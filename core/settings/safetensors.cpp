#include "settings/safetensors.h"

#include "base/bytes.h"
#include "base/error.h"

namespace willfit {
namespace {

constexpr int64_t largest_header = 64 * MiB;

struct StoredSize {
  double values = 0;
  double bytes = 0;
};

double number_in(const Value* value) {
  const auto* integer = value ? value->get<int64_t>() : nullptr;
  return integer ? static_cast<double>(*integer) : 0;
}

class Checkpoint {
 public:
  Checkpoint(const FoundModel& model, Sources& sources) : sources_(sources) {
    const std::string& path = model.config.name;
    const bool is_on_disk = sources.file_part({"", path}, 0, 1).has_value();
    folder_ = is_on_disk ? FilePlace{"", path.substr(0, path.find_last_of("/\\") + 1)} : FilePlace{model.name, ""};
  }

  // The other files are taken to hold the same dtypes as the first, which spares a request for each.
  double values() const {
    const auto written = part("model.safetensors.index.json", 0, largest_header);
    if (!written) return size_of("model.safetensors").values;
    const Value index = sources_.parse_json(written->bytes, folder_.path);
    const Value* files = index.find("weight_map");
    const Value* metadata = index.find("metadata");
    const auto* entries = files ? files->get<Value::Map>() : nullptr;
    const auto* file = entries && !entries->empty() ? entries->front().value.get<std::string>() : nullptr;
    if (!file || !metadata || file->find_first_of("/\\") != std::string::npos) return 0;
    const StoredSize first = size_of(*file);
    return first.bytes > 0 ? number_in(metadata->find("total_size")) * (first.values / first.bytes) : 0;
  }

 private:
  std::optional<FilePart> part(const std::string& file, int64_t offset, int64_t size) const {
    return sources_.file_part({folder_.repository, folder_.path + file}, offset, size);
  }

  // A file starts with the length of its header, in eight bytes with the lowest first.
  StoredSize size_of(const std::string& file) const {
    const auto start = part(file, 0, 8);
    if (!start || start->bytes.size() < 8) return {};
    uint64_t length = 0;
    for (size_t i = 8; i-- > 0;) length = length << 8U | static_cast<uint8_t>(start->bytes[i]);
    const bool is_sane = length > 0 && length <= static_cast<uint64_t>(largest_header);
    const auto written = is_sane ? part(file, 8, static_cast<int64_t>(length)) : std::nullopt;
    if (!written) return {};
    const Value header = sources_.parse_json(written->bytes, file);
    StoredSize size;
    if (const auto* tensors = header.get<Value::Map>()) {
      for (const Value::Entry& tensor : *tensors) add_tensor(tensor.value, size);
    }
    return size;
  }

  static void add_tensor(const Value& tensor, StoredSize& size) {
    const auto list = [&](const char* key) {
      return tensor.find(key) ? tensor.find(key)->get<Value::List>() : nullptr;
    };
    const Value::List* shape = list("shape");
    const Value::List* offsets = list("data_offsets");
    if (!shape || !offsets || offsets->size() != 2) return;
    double values = 1;
    for (const Value& length : *shape) values *= number_in(&length);
    size.values += values;
    size.bytes += number_in(&offsets->back()) - number_in(&offsets->front());
  }

  Sources& sources_;
  FilePlace folder_;
};

}  // namespace

std::optional<int64_t> stored_parameters(const FoundModel& model, Sources& sources) {
  try {
    const double values = Checkpoint(model, sources).values();
    if (values >= 1 && values < static_cast<double>(largest_size)) return static_cast<int64_t>(values);
  } catch (const BadInput&) {
    return std::nullopt;  // the job may well load another file, and the answer says that none was read
  }
  return std::nullopt;
}

}  // namespace willfit
