// DeepSpeed's `see_memory_usage`: a title, the card's figures and the host's, in three lines. Its GB are GiB.
#include "base/text.h"
#include "diagnose/rules.h"

namespace willfit {

void read_deepspeed_prints(const Clues& clues, Diagnosis& diagnosis) {
  const Passage earlier = clues.earlier();
  const size_t place = earlier.last("GB Max_MA");
  if (place == 0) return;
  const size_t line = clues.log.line_at(place - 1);
  const Passage figures = clues.log.from(clues.log.lines()[line].offset, 300);
  const std::string where = clues.log.where(line);
  if (diagnosis.limit == Limit::host) {
    const auto used = figures.size_after("Virtual Memory: used =");
    const auto percent = figures.number_after("percent =");
    if (!used || !percent) return;
    diagnosis.evidence.push_back(text("DeepSpeed last saw {} of the node's RAM in use, {:.0f}% ({}).",
                                      format_bytes(used->bytes), *percent, where));
    return;
  }
  const auto allocated = figures.size_before("Max_MA");
  if (!allocated) return;
  diagnosis.evidence.push_back(
      text("DeepSpeed last saw {} of tensors on the card ({}).", format_bytes(allocated->bytes), where));
  const Passage title = clues.log.from(clues.log.lines()[line == 0 ? 0 : line - 1].offset, 80);
  if (diagnosis.cause != Cause::unknown) return;
  // Set-up ends with "After initializing ZeRO optimizer".
  if (title.has("Before initializing optimizer|creating fp32 partitions|Before creating fp16 partitions")) {
    diagnosis.suspect(Cause::optimizer);
    diagnosis.phase = Phase::load;
    diagnosis.evidence.emplace_back("It was setting up the optimizer's state, and did not finish.");
  }
}

}  // namespace willfit
