#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/trainer/trainer.h"

namespace willfit {
namespace {

constexpr int64_t usual_prompt = 512;

}  // namespace

void limit_tokens(int64_t rows, int64_t tokens, const Named& setting) {
  if (checked_product(rows, tokens) <= most_tokens) return;
  throw BadInput(text("{} rows of {} tokens are over the limit of {} tokens in a micro batch", with_commas(rows),
                      with_commas(tokens), with_commas(most_tokens)),
                 setting.where);
}

void read_prompt_length(Reader& reader, const Named& setting, std::optional<int64_t> cap) {
  Rows& rows = reader.job.rows;
  reader.out.names.length = setting;
  if (const auto longest = reader.request.longest_row) {
    rows.tokens = std::min(*longest, cap.value_or(*longest));
    reader.assume(text("Prompts reach {} tokens.", with_commas(rows.tokens)));
  } else if (cap) {
    rows.tokens = *cap;
    reader.assume(
        text("Prompts reach the job's cap of {} tokens. If yours are shorter, give --longest-row.", with_commas(*cap)));
  } else {
    rows.tokens = usual_prompt + rows.image_tokens;
    reader.assume(
        text("Nothing caps a prompt, so it has {} tokens of text. Give yours with --longest-row.", usual_prompt));
  }
  fit_image_in_row(reader, setting);
}

void read_row_length(Reader& reader, const Named& setting, std::optional<int64_t> cap) {
  Job& job = reader.job;
  reader.out.names.length = setting;
  const std::optional<int64_t> longest = reader.request.longest_row;
  if (longest && (*longest < 1 || *longest > most_tokens)) {
    throw BadInput(text("the longest row must have from 1 to {} tokens", with_commas(most_tokens)), "--longest-row");
  }
  if (!cap && !longest) {
    reader.need(setting.name, "TOKENS");
    return;
  }

  if (cap && job.rows.fill_cap) {
    job.rows.tokens = *cap;
    if (longest) {
      reader.assume(text("Rows are joined up to {} {} tokens, whatever the longest is.", setting.name, *cap));
    }
  } else if (longest) {
    job.rows.tokens = std::min(*longest, cap.value_or(*longest));
    reader.assume(text("Rows reach {} tokens.", with_commas(job.rows.tokens)));
  } else {
    job.rows.tokens = *cap;
    reader.assume(
        text("Rows reach the job's cap of {} tokens. If yours are shorter, give --longest-row.", with_commas(*cap)));
  }

  const int64_t rows = job.rows_of(std::max(job.batch_size, job.evaluation ? job.evaluation->batch_size : 0));
  limit_tokens(rows, job.rows.tokens, setting.where.empty() ? reader.out.names.batch_size : setting);
  read_images(reader);
  fit_image_in_row(reader, setting);
}

}  // namespace willfit
