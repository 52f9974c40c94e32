#include <gmock/gmock.h>

#include "diagnose/card_state.h"
#include "diagnose/dimensions.h"
#include "testing/logs.h"

namespace willfit {
namespace {

std::string clean_log() {
  return "Traceback (most recent call last):\n" + frame("a/model.py", "forward", "out = logits.float()") +
         refusal(2, 22);
}

std::string each_line(std::string_view before, std::string_view after) {
  std::string log;
  for (const std::string& line : split(clean_log(), "\n")) log += text("{}{}{}", before, line, after);
  return log;
}

void expect_as_clean(const std::string& log) {
  const Diagnosis found = diagnose_text(log);
  EXPECT_EQ(found.cause, Cause::logits) << log.substr(0, 999);
  EXPECT_EQ(found.failed_bytes, 2 * GiB) << log.substr(0, 999);
}

TEST(Log, IsReadThroughPrefixesAndColours) {
  for (const char* prefix : {"", "[rank3]: ", "\x1b[36m(Worker pid=7)\x1b[0m ", "2025-01-02T03:04:05.678Z ",
                             "10.0.0.6: ", " 3: ", "(EngineCore_0 pid=7) ERROR 01-02 03:04:05 [core.py:9] ",
                             "train-1  | ", "[default2]:", "E   "}) {
    expect_as_clean(each_line(prefix, "\n"));
  }
  expect_as_clean(each_line("", "\r\n"));
  expect_as_clean(each_line("", " "));
  expect_as_clean(" 10%|#  | 1/9 [00:01<00:09, 1.0s/it]\r" + clean_log());
}

TEST(Log, IsReadThroughWrappedLinesAndMissingEnds) {
  const std::string stack = frame("a/model.py", "forward", "out = logits.float()");
  for (size_t width = 20; width < 90; ++width) {
    std::string message = refusal(2, 22);
    for (size_t at = width; at < message.size(); at += width + 1) message.insert(at, "\n");
    expect_as_clean(stack + message);
  }
  expect_as_clean(stack + refusal(2, 22).substr(0, 75));
}

TEST(Log, HasTheTracebacksOfNotebooksAndRich) {
  expect_as_clean("File /a/model.py:9, in Model.forward(self)\n      8 x = 1\n----> 9 out = logits.float()\n" +
                  refusal(2, 22));
  expect_as_clean(
      "File ~/a/model.py:9, in forward(self)\n--> [9](vscode-notebook-cell:/a.py:9) out = logits.float()\n" +
      refusal(2, 22));
  expect_as_clean("│ /a/model.py:9 in forward │\n│   8 │ x = 1 │\n│ ❱ 9 │ out = logits.float() │\n╰───╯\n" +
                  refusal(2, 22));
}

TEST(Log, KeepsOneRanksFramesApartFromAnothers) {
  expect_as_clean(
      "[rank0]: File \"m.py\", line 1, in forward\n[rank1]: File \"torch/optim/adam.py\", line 2, in step\n"
      "[rank0]:   out = logits.float()\n[rank0]: " +
      refusal(2, 22));
}

TEST(Log, OfAnyLengthKeepsAFailureAtAnyPlace) {
  const std::string filler(MiB + MiB / 4, '.');
  for (size_t shift = 0; shift < 220; shift += 37) {
    expect_as_clean(text("{}\n{}{}", filler.substr(shift), clean_log(), filler));
  }
  const std::string lines(MiB + MiB / 4, '\n');
  EXPECT_EQ(diagnose_text(lines + clean_log() + lines).where, text("run.log:{}", lines.size() + 4));
}

TEST(Sieve, KeepsLittleOfALogThatFailsAllTheTime) {
  Sieve sieve;
  const std::string failure = clean_log();
  for (int i = 0; i < 20'000; ++i) sieve.feed(failure);
  size_t kept = 0;
  for (const Excerpt& excerpt : sieve.finish()) kept += excerpt.bytes.size();
  EXPECT_LT(kept, 4 * MiB);
}

TEST(CardState, IsReadFromEachWording) {
  for (const char* message : {"CUDA out of memory. Tried to allocate 2.00 GiB (GPU 0; 24.00 GiB total capacity; 21.00 "
                              "GiB already allocated; 1.00 GiB free; 1.50 GiB cached)",
                              "HIP out of memory. Tried to allocate 2.00 GiB (GPU 0; 24.00 GiB total capacity; 21.00 "
                              "GiB already allocated; 1.00 GiB free; 22.50 GiB reserved in total by PyTorch)",
                              "MPS backend out of memory (MPS allocated: 21.00 GB, other allocations: 1.00 GB, max "
                              "allowed: 24.00 GB). Tried to allocate 2.00 GB on private pool.",
                              "Allocation on device 0 would exceed allowed memory. (out of memory)\nCurrently "
                              "allocated : 21.00 GiB\nRequested : 2.00 GiB\nDevice limit : 24.00 GiB"}) {
    const CardState card = read_card_state(log_of(message), 0);
    EXPECT_EQ(card.request.value_or(PrintedSize{}).bytes, 2 * GiB) << message;
    EXPECT_EQ(card.capacity, 24 * GiB) << message;
    EXPECT_EQ(card.allocated, 21 * GiB) << message;
  }
}

TEST(PrintedSize, HoldsEveryRequestThatPrintsSo) {
  for (int64_t segment = 22 * MiB; segment < 9 * GiB; segment += 2 * MiB) {
    const RequestRange range =
        requests_behind(leading_size(squeeze(format_like_torch(segment))).value_or(PrintedSize{}));
    ASSERT_TRUE(range.holds(segment) && range.holds(segment - 2 * MiB + 512)) << segment;
  }
}

}  // namespace
}  // namespace willfit
