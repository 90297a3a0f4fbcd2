#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "data/formats/codecs/decoders.h"

namespace cntk::data {
namespace {

enum Offset : int64_t {
  kPixels = 10,
  kHeader = 14,
  kWidth = 18,
  kHeight = 22,
  kDepth = 28,
  kCompression = 30,
  kMasks = 54
};
enum Compression : int64_t { kPlain = 0, kRuns8 = 1, kRuns4 = 2, kMasked = 3, kMaskedWithAlpha = 6 };

class Bmp {
 public:
  explicit Bmp(std::string_view bytes) : bytes_(bytes), is_os2_(number(kHeader) == kOs2Header) {
    const int64_t width = is_os2_ ? number(kWidth, 2) : number(kWidth);
    const int64_t height = is_os2_ ? number(kWidth + 2, 2) : number(kHeight);
    bits_ = number(is_os2_ ? kWidth + 6 : kDepth, 2);
    compression_ = is_os2_ ? kPlain : number(kCompression);
    const bool is_masked =
        (compression_ == kMasked || compression_ == kMaskedWithAlpha) && (bits_ == 16 || bits_ == 32);
    const bool is_plain = compression_ == kPlain && std::ranges::count(std::array{1, 2, 4, 8, 16, 24, 32}, bits_) != 0;
    if (!is_masked && !is_plain && !has_runs())
      refuse("a BMP of {} bits with the compression {} is not supported", bits_, compression_);
    if (bits_ == 16) masks_ = {0x7C00, 0x3E0, 0x1F};
    for (int64_t i = 0; is_masked && i < 3; ++i) masks_[i] = number(kMasks + 4 * i);
    is_bottom_up_ = height > 0;
    check_claimed_size(width, std::abs(height), bytes);
    image_ = blank_image(width, std::abs(height), 3);
  }

  Image decode() {
    has_runs() ? read_runs() : read_rows();
    return std::move(image_);
  }

 private:
  static constexpr int64_t kOs2Header = 12;

  bool has_runs() const { return (compression_ == kRuns8 && bits_ == 8) || (compression_ == kRuns4 && bits_ == 4); }

  const uint8_t* at(int64_t offset, int64_t size) const {
    if (offset < 0 || offset + size > std::ssize(bytes_)) fail("the BMP is cut short");
    return reinterpret_cast<const uint8_t*>(bytes_.data()) + offset;
  }

  int64_t number(int64_t offset, int64_t size = 4) const {
    int32_t value = 0;
    std::memcpy(&value, at(offset, size), size);
    return value;
  }

  /// The value of pixel `x` among those that begin at `row`.
  uint32_t value_at(const uint8_t* row, int64_t x) const {
    uint32_t value = 0;
    std::memcpy(&value, row + x * bits_ / 8, (bits_ + 7) / 8);
    return bits_ >= 8 ? value : value >> (8 - bits_ - x * bits_ % 8) & ((1U << bits_) - 1);
  }

  void paint(int64_t x, int64_t y, uint32_t value) {
    if (x >= image_.width || y >= image_.height) return;
    if (bits_ <= 8) value = number(kHeader + number(kHeader) + (is_os2_ ? 3 : 4) * int64_t{value}, 3);
    uint8_t* pixel = &image_.pixels[3 * ((is_bottom_up_ ? image_.height - 1 - y : y) * image_.width + x)];
    // The top of a colour's mask becomes the top of its byte.
    for (const uint32_t mask : masks_)
      *pixel++ = static_cast<uint8_t>(uint64_t{value & mask} << std::countl_zero(mask) >> 24U);
  }

  void read_rows() {
    const int64_t stride = (image_.width * bits_ + 31) / 32 * 4;
    for (int64_t y = 0; y < image_.height; ++y) {
      const uint8_t* row = at(number(kPixels) + y * stride, stride);
      for (int64_t x = 0; x < image_.width; ++x) paint(x, y, value_at(row, x));
    }
  }

  void read_runs() {
    enum Escape : uint8_t { kEndOfRow, kEnd, kMove };
    for (int64_t i = 0; i < image_.width * image_.height; ++i) paint(i % image_.width, i / image_.width, 0);
    for (int64_t next = number(kPixels), x = 0, y = 0; y < image_.height;) {
      const uint8_t* code = at(std::exchange(next, next + 2), 2);
      if (code[0] > 0) {
        for (int64_t i = 0; i < code[0]; ++i) paint(x++, y, value_at(code + 1, i % (8 / bits_)));
      } else if (code[1] == kEndOfRow) {
        x = 0;
        ++y;
      } else if (code[1] == kEnd) {
        return;
      } else if (code[1] == kMove) {
        x += number(next++, 1);
        y += number(next++, 1);
      } else {
        const int64_t size = (code[1] * bits_ + 15) / 16 * 2;
        const uint8_t* values = at(std::exchange(next, next + size), size);
        for (int64_t i = 0; i < code[1]; ++i) paint(x++, y, value_at(values, i));
      }
    }
  }

  std::string_view bytes_;
  bool is_os2_;
  int64_t bits_;
  int64_t compression_;
  bool is_bottom_up_;
  std::array<uint32_t, 3> masks_{0xFF0000, 0xFF00, 0xFF};
  Image image_;
};

}  // namespace

Decoded decode_bmp(std::string_view bytes) { return {Bmp(bytes).decode()}; }

}  // namespace cntk::data
