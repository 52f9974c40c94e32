#include "hardware/windows.h"

#include <algorithm>
#include <optional>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"

namespace willfit {
namespace {

// How much less a process finds free than under Linux. docs/hardware.md has the readings.
constexpr int64_t desktop_bytes = from_gib(0.6);

System choose_system(const Request& request, Sources& sources, const Hardware& hardware) {
  std::string name = lower(request.system);
  if (!name.empty() && !has_word("linux windows wsl wsl2", name)) {
    throw BadInput(text("'{}' is not a system: choose linux, windows or wsl", request.system), "--os");
  }
  if (!request.wslconfig.empty()) {
    if (has_word("linux windows", name))
      throw BadInput(text("{} is for WSL2, not {}", request.wslconfig, name), "--os");
    return System::wsl;
  }
  if (name.empty() && hardware.is_this_machine) name = sources.system();
  if (name == "windows") return System::windows;
  return name.starts_with("wsl") ? System::wsl : System::plain_linux;
}

// As WSL's ParseMemorySize: a whole number and a binary unit, with nothing between them.
int64_t parse_wsl_size(const std::string& written, const std::string& where) {
  const size_t digits = std::min(written.find_first_not_of("0123456789"), written.size());
  const std::string unit = written.substr(digits);
  if (digits == 0 || digits > 15 || !(unit.empty() || has_word("B K KB M MB G GB T TB", unit))) {
    throw BadInput(
        text("WSL takes a whole number and a unit in capitals, such as 24GB or 7680MB, and ignores memory={}", written),
        where);
  }
  const size_t power = unit.empty() ? 0 : std::string_view("BKMGT").find(unit.front());
  const int64_t bytes = checked_product(std::stoll(written.substr(0, digits)), int64_t{1} << (10 * power));
  if (bytes > 0 && bytes < MiB) throw BadInput(text("memory={} is {} bytes. Write it as 24GB", written, bytes), where);
  return bytes;
}

// 0 where the file leaves it at its default.
int64_t configured_memory(const std::string& path, Sources& sources, Hardware& hardware) {
  const auto document = sources.document(path);
  if (!document) throw BadInput("there is no such file", path);
  const auto* entries = document->content.get<Value::Map>();
  int64_t memory = 0;
  for (const Value::Entry& entry : entries ? *entries : Value::Map()) {
    const auto* written = entry.value.get<std::string>();
    if (!entry.key.ends_with(".memory") || !written) continue;
    const std::string where = text("{}:{}", document->name, entry.line);
    if (entry.key != "wsl2.memory") throw BadInput("WSL reads memory only under [wsl2], and ignores this line", where);
    memory = parse_wsl_size(*written, where);
    if (memory > 0) {
      hardware.assumptions.push_back(
          text("WSL2 has the {} of RAM that {} gives it. Swap is not counted.", format_bytes(memory), where));
    }
  }
  return memory;
}

// Inside WSL, this machine's RAM is already the virtual machine's. --host-ram is that of Windows.
void limit_ram(const Request& request, Sources& sources, Hardware& hardware) {
  const bool knows_windows_ram = !request.host_ram.empty();
  const int64_t memory = request.wslconfig.empty() ? 0 : configured_memory(request.wslconfig, sources, hardware);
  if (memory > 0) {
    if (knows_windows_ram && hardware.host_ram < memory) {
      hardware.assumptions.back() = text("WSL2 cannot have more than the machine's {} of RAM, whatever {} says.",
                                         format_bytes(hardware.host_ram), request.wslconfig);
    } else {
      hardware.host_ram = memory;
    }
  } else if (knows_windows_ram && !(hardware.is_this_machine && request.system.empty() && request.wslconfig.empty())) {
    hardware.assumptions.push_back(text("WSL2 gets half of Windows' {} of RAM, unless memory in .wslconfig says more.",
                                        format_bytes(hardware.host_ram)));
    hardware.host_ram /= 2;
  } else if (hardware.host_ram == 0) {
    hardware.assumptions.emplace_back("WSL2 gets half of Windows' RAM. Give that RAM with --host-ram.");
  }
}

}  // namespace

void apply_system(const Request& request, Sources& sources, Hardware& hardware) {
  const System system = choose_system(request, sources, hardware);
  for (Gpu& gpu : hardware.gpus) gpu.system = system;
  if (system == System::plain_linux) return;
  if (!hardware.is_this_machine && request.in_use.empty()) {
    hardware.gpus.front().in_use = desktop_bytes;
    hardware.assumptions.push_back(
        text("Windows and its desktop hold {} of the first card. A browser or a game takes more: use --in-use.",
             format_bytes(desktop_bytes)));
  }
  if (system == System::wsl) limit_ram(request, sources, hardware);
}

}  // namespace willfit
