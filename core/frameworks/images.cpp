// How many tokens an image becomes: --image-size, and the limits of the model's processor.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/trainer/trainer.h"

namespace willfit {
namespace {

constexpr int64_t most_pixels = int64_t{1} << 32;

struct Size {
  double width = 0;
  double height = 0;
};

Size parse_size(const std::string& written) {
  std::string plain = lower(written);
  if (const size_t sign = plain.find("×"); sign != std::string::npos)
    plain.replace(sign, std::string_view("×").size(), "x");
  const auto sides = split(plain, "x*,");
  const auto side = [&](const std::string& number) {
    const double pixels = parse_number(number).value_or(0);
    return pixels >= 1 && pixels <= 1 << 16 ? pixels : 0;
  };
  const Size size = sides.empty() || sides.size() > 2 ? Size{} : Size{side(sides.front()), side(sides.back())};
  if (size.width * size.height > 0) return size;
  throw BadInput(text("'{}' is not a size such as 1024x768, with sides of up to 65,536 pixels, or none", written),
                 "--image-size");
}

// image_processing_qwen2_vl.py: smart_resize. `step` is the side of a token in pixels.
int64_t resized_tokens(Size size, double step, double least, double most) {
  Size tokens{std::max(std::nearbyint(size.width / step), 1.0), std::max(std::nearbyint(size.height / step), 1.0)};
  const double pixels = tokens.width * tokens.height * step * step;
  if (pixels > most) {
    const double unit = step * std::sqrt(size.width * size.height / most);
    tokens = {std::max(std::floor(size.width / unit), 1.0), std::max(std::floor(size.height / unit), 1.0)};
  } else if (pixels < least) {
    const double unit = step * std::sqrt(size.width * size.height / least);
    tokens = {std::ceil(size.width / unit), std::ceil(size.height / unit)};
  }
  return static_cast<int64_t>(tokens.width * tokens.height);
}

int64_t read_qwen_image(Reader& reader, const Architecture::Vision& vision) {
  Settings& settings = reader.settings;
  const Named cap = reader.out.names.image_cap = settings.named("max_pixels");
  const int64_t most = settings.count(cap.name, 1, most_pixels).value_or(vision.most_pixels);
  const int64_t least = settings.count("min_pixels", 1, most_pixels).value_or(vision.least_pixels);
  const int64_t step = vision.patch * vision.merge;
  // Axolotl makes every image a square of this side.
  const auto side = static_cast<double>(settings.count("image_size", 1, 1 << 16).value_or(0));
  if (side == 0 && reader.request.image_size.empty()) return std::max<int64_t>(most / (step * step), 1);
  return resized_tokens(side > 0 ? Size{side, side} : parse_size(reader.request.image_size), static_cast<double>(step),
                        static_cast<double>(least), static_cast<double>(most));
}

}  // namespace

void read_images(Reader& reader) {
  const std::string& given = reader.request.image_size;
  const auto& vision = reader.job.architecture.vision;
  if (has_word("none 0", lower(given))) {
    for (const char* key : {"max_pixels", "min_pixels"}) reader.settings.skip(key);
    return;
  }
  if (!given.empty()) parse_size(given);
  if (!vision) {
    if (!given.empty() && !reader.out.model.empty())
      throw BadInput(text("{} takes no images", reader.out.model), "--image-size");
    return;
  }
  if (vision->tokens == 0) {
    reader.job.rows.image_tokens = read_qwen_image(reader, *vision);
  } else if (!given.empty() || reader.settings.is_on(reader.settings.named("vision_collator processor_type").name)) {
    reader.job.rows.image_tokens = vision->tokens;
    if (vision->tokens_see_each_other && reader.job.code.flash_refuses_image_masks &&
        reader.job.code.attention == AttentionKind::flash) {
      reader.refuse(
          reader.out.names.attention,
          "An image's tokens see each other, and this release of transformers refuses FlashAttention for such a mask.",
          "Use sdpa.");
    }
  }
}

void fit_image_in_row(Reader& reader, const Named& length) {
  Rows& rows = reader.job.rows;
  if (rows.image_tokens == 0) return;
  const bool is_given = !reader.request.image_size.empty();
  if (is_given && rows.image_tokens > rows.tokens) {
    reader.report({.code = "image-cut-off",
                   .severity = Severity::warning,
                   .settings = {length, reader.out.names.image_cap},
                   .message = text("Such an image takes {} tokens, and a row has only {}. If the row is cut, the model "
                                   "stops: its image features and image tokens do not match.",
                                   with_commas(rows.image_tokens), with_commas(rows.tokens)),
                   .fix = "Allow longer rows, or make the images smaller."});
  }
  const bool fills_row = rows.image_tokens >= rows.tokens;
  rows.image_tokens = std::min(rows.image_tokens, rows.tokens);
  reader.assume(text("Each row has one image of {} tokens{}", with_commas(rows.image_tokens),
                     is_given ? "."
                              : text(", the most that {}. Give --image-size WxH, or none.",
                                     fills_row ? "it holds" : "the job allows")));
}

}  // namespace willfit
