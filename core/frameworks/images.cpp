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

// image_processing_gemma4.py: get_aspect_ratio_preserving_size
int64_t padded_tokens(Size size, int64_t most) {
  const auto along = [&](double side, double other) {
    return std::floor(std::sqrt(static_cast<double>(most) * side / other));
  };
  const double tokens = std::max(along(size.width, size.height), 1.0) * std::max(along(size.height, size.width), 1.0);
  return std::min(static_cast<int64_t>(tokens), most);
}

// image_processing_pixtral.py: get_resize_output_image_size
int64_t tokens_within_square(Size size, double step, double side) {
  const double ratio = std::max({size.width / side, size.height / side, 1.0});
  const auto along = [&](double length) { return std::max(std::ceil(std::floor(length / ratio) / step), 1.0); };
  return static_cast<int64_t>(along(size.width) * along(size.height));
}

std::optional<Size> read_size(Reader& reader) {
  // Axolotl makes every image a square of this side.
  if (const auto side = reader.settings.count("image_size", 1, 1 << 16))
    return Size{static_cast<double>(*side), static_cast<double>(*side)};
  return reader.request.image_size.empty() ? std::nullopt : std::optional(parse_size(reader.request.image_size));
}

int64_t read_tokens_by_area(Reader& reader, const Architecture::Vision& vision) {
  Settings& settings = reader.settings;
  const Named cap = reader.out.names.image_cap = settings.named("max_pixels");
  const int64_t most = settings.count(cap.name, 1, most_pixels).value_or(vision.most_pixels);
  const int64_t least = settings.count("min_pixels", 1, most_pixels).value_or(vision.least_pixels);
  const int64_t step = vision.patch * vision.merge;
  const std::optional<Size> size = read_size(reader);
  if (!size) return std::max<int64_t>(most / (step * step), 1);
  return resized_tokens(*size, static_cast<double>(step), static_cast<double>(least), static_cast<double>(most));
}

int64_t read_tokens_by_long_side(Reader& reader, const Architecture::Vision& vision) {
  const double side = std::sqrt(static_cast<double>(vision.most_pixels));
  Size size = read_size(reader).value_or(Size{side, side});
  // The processor has no max_pixels, but a framework may shrink images first, by a setting of its own.
  if (const Named cap = reader.settings.named("max_pixels"); cap.name != "max_pixels") {
    reader.out.names.image_cap = cap;
    const auto most = static_cast<double>(reader.settings.count(cap.name, 1, most_pixels).value_or(most_pixels));
    const double scale = std::min(std::sqrt(most / (size.width * size.height)), 1.0);
    size = {size.width * scale, size.height * scale};
  }
  return tokens_within_square(size, static_cast<double>(vision.patch * vision.merge), side);
}

int64_t read_image_tokens(Reader& reader, const Architecture::Vision& vision) {
  using Sizing = Architecture::Vision::Sizing;
  switch (vision.sizing) {
    case Sizing::by_area: return read_tokens_by_area(reader, vision);
    case Sizing::by_long_side: return read_tokens_by_long_side(reader, vision);
    case Sizing::fixed: return vision.tokens;
    case Sizing::padded: break;
  }
  const std::optional<Size> size = read_size(reader);
  return size ? padded_tokens(*size, vision.tokens) : vision.tokens;
}

bool shows_images(const Reader& reader) {
  const Settings& settings = reader.settings;
  return !reader.request.image_size.empty() || settings.is_on(settings.named("vision_collator processor_type").name) ||
         !settings.named("max_pixels").where.empty();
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
  if (!vision->usually_sees_images && !shows_images(reader)) {
    reader.assume("The rows hold no images. If they do, give --image-size WxH.");
    return;
  }
  reader.job.rows.image_tokens = read_image_tokens(reader, *vision);
  const ModelCode& code = reader.job.code;
  if (vision->tokens_see_each_other && code.flash_refuses_image_masks && code.attention == AttentionKind::flash) {
    reader.refuse(
        reader.out.names.attention,
        "An image's tokens see each other, and this release of transformers refuses FlashAttention for such a mask.",
        "Use sdpa.");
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
