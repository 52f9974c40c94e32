// What goes otherwise under Windows and WSL2, for any job.
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

void find_windows_limits(const Estimate& estimate, std::vector<Finding>& found) {
  const Gpu& gpu = estimate.reading.gpu;
  if (gpu.system != System::plain_linux && estimate.gpu_verdict != Verdict::fits) {
    const bool is_over = estimate.gpu_verdict == Verdict::oom;
    const std::string excess =
        is_over ? "the " + format_bytes(estimate.need.best - gpu.capacity) + " that does" : "what does";
    found.push_back({.code = "windows-spill",
                     .severity = Severity::warning,
                     .message = text("Windows' driver can put {} not fit into system RAM, so the job may crawl "
                                     "instead of failing.",
                                     excess),
                     .fix = "Watch shared GPU memory in Task Manager. For an error instead, choose Prefer No Sysmem "
                            "Fallback in NVIDIA's control panel."});
  }
  if (gpu.system != System::wsl) return;
  if (estimate.host_verdict != Verdict::fits) {
    found.push_back({.code = "wsl-memory",
                     .severity = Severity::warning,
                     .settings = {{"memory", ""}},
                     .message = text("The limit is the {} that WSL2 gets, which may be less than the machine has.",
                                     format_bytes(estimate.reading.host_ram)),
                     .fix = text("If Windows can spare it, write memory={}GB under [wsl2] in .wslconfig, and run wsl "
                                 "--shutdown.",
                                 ceil_div(estimate.host_need.high, GiB))});
  } else if (estimate.outcome.host.pinned > 0) {
    found.push_back({.code = "wsl-memory",
                     .severity = Severity::note,
                     .message = text("The job pins {} of RAM, and WSL2 limits that by an amount that is not published.",
                                     format_bytes(estimate.outcome.host.pinned)),
                     .fix = "If CUDA reports out of memory while the card has room, offload less."});
  }
}

}  // namespace

const Rule windows_limits_rule{
    .find = find_windows_limits,
    .pages =
        {{.code = "windows-spill",
          .severities = "warning",
          .what = "Under Windows and WSL2, a job that is too large for the card may crawl instead of failing.",
          .why =
              "NVIDIA's driver puts what does not fit into system RAM, which Task Manager shows as shared GPU memory. "
              "The card then reads it over PCIe.",
          .fix = "Make the job fit. To get an error instead, set CUDA - Sysmem Fallback Policy to Prefer No Sysmem "
                 "Fallback "
                 "in NVIDIA's control panel."},
         {.code = "wsl-memory",
          .severities = "warning, note",
          .what = "WSL2 gives Linux only part of the RAM, and limits how much of it can be pinned.",
          .why =
              "Its virtual machine gets half of Windows' RAM unless .wslconfig says otherwise. Pinned memory that runs "
              "out shows as CUDA error: out of memory, with the card half empty.",
          .fix = "Raise memory in .wslconfig and run wsl --shutdown. For pinned memory, offload less."}},
};

}  // namespace willfit
