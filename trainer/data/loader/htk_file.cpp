#include "data/loader/htk_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <tuple>

#include "base/error.h"

namespace cntk::loader {
namespace {

enum Offset : size_t { kFrames = 0, kPeriod = 4, kFrameBytes = 8, kKind = 10, kHeader = 12 };

template <class T>
T swapped(T number) {
  auto bytes = std::bit_cast<std::array<char, sizeof(T)>>(number);
  std::ranges::reverse(bytes);
  return std::bit_cast<T>(bytes);
}

template <class T>
void put(std::string& bytes, T number) {
  const auto own = std::bit_cast<std::array<char, sizeof(T)>>(number);
  bytes.append(own.rbegin(), own.rend());
}

}  // namespace

template <class T>
T HtkFile::number_at(size_t offset) const {
  T number;
  std::memcpy(&number, file_.bytes().data() + offset, sizeof number);
  return is_swapped_ ? swapped(number) : number;
}

HtkFile::HtkFile(std::string path) : path_(std::move(path)), file_(path_) {
  constexpr uint16_t kCompressed = 02000;
  // The scale and the offset of each value take the room of so many frames.
  constexpr int64_t kScaleFrames = 4;
  if (file_.bytes().size() < kHeader) fail("{}: this is not an HTK file: it is too short", path_);
  // Nothing marks the order of the bytes, but in the right one the frames fit the file, and their period is small.
  const auto doubts = [&](bool is_swapped) {
    is_swapped_ = is_swapped;
    const size_t needed = kHeader + size_t{number_at<uint32_t>(kFrames)} * number_at<uint16_t>(kFrameBytes);
    return std::tuple(needed > file_.bytes().size(), needed != file_.bytes().size(), number_at<uint32_t>(kPeriod),
                      number_at<uint16_t>(kKind));
  };
  const auto as_big_endian = doubts(true);
  is_swapped_ = as_big_endian <= doubts(false);
  is_compressed_ = (number_at<uint16_t>(kKind) & kCompressed) != 0;
  const int64_t stored = number_at<int32_t>(kFrames);
  const int64_t frame_bytes = number_at<uint16_t>(kFrameBytes);
  const int64_t value_bytes = is_compressed_ ? sizeof(int16_t) : sizeof(float);
  frames_ = stored - (is_compressed_ ? kScaleFrames : 0);
  width_ = frame_bytes / value_bytes;
  if (frames_ < 0 || width_ == 0 || frame_bytes % value_bytes != 0 ||
      kHeader + stored * frame_bytes > file_.bytes().size()) {
    fail("{}: this is not an HTK file, or it is cut short: its header promises {} frames of {} bytes", path_, stored,
         frame_bytes);
  }
}

std::vector<float> HtkFile::read(int64_t begin, int64_t end) const {
  if (end > frames_) fail("{}: there is no frame {}; it has {}", path_, end - 1, frames_);
  std::vector<float> values((end - begin) * width_);
  const auto real_at = [&](size_t index) {
    return std::bit_cast<float>(number_at<uint32_t>(kHeader + index * sizeof(float)));
  };
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (is_compressed_) {
      const auto stored =
          number_at<int16_t>(kHeader + 2 * width_ * sizeof(float) + (begin * width_ + i) * sizeof(int16_t));
      values[i] = (static_cast<float>(stored) + real_at(width_ + i % width_)) / real_at(i % width_);
    } else {
      values[i] = real_at(begin * width_ + i);
    }
  }
  return values;
}

std::string htk_bytes(std::span<const float> values, int64_t width) {
  constexpr int32_t kTenMilliseconds = 100'000;
  constexpr uint16_t kUser = 9;
  if (width * sizeof(float) > UINT16_MAX) fail("a frame of {} values is too large for HTK's format", width);
  std::string bytes;
  put(bytes, static_cast<int32_t>(std::ssize(values) / width));
  put(bytes, kTenMilliseconds);
  put(bytes, static_cast<uint16_t>(width * sizeof(float)));
  put(bytes, kUser);
  for (const float value : values) put(bytes, value);
  return bytes;
}

}  // namespace cntk::loader
