#include "writer.h"

#include <array>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/output.h"

namespace cntk::scoring {

TextSink::TextSink(const std::string& path)
    : file_(path.empty() || path == "-" ? nullptr : std::make_unique<AtomicFile>(path)) {}

void TextSink::add_number(const Tensor& values, int64_t index) {
  const auto add = [&](auto number) {
    std::array<char, 32> digits;
    if (std::isfinite(number)) {
      text.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
    } else {
      text += std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
    }
  };
  if (values.dtype() == DType::f32) return add(values.data<float>()[index]);
  if (values.dtype() == DType::i64) return add(values.data<int64_t>()[index]);
  if (values.dtype() == DType::u64) return add(values.data<uint64_t>()[index]);
  if (is_half(values.dtype())) return add(static_cast<float>(values.at(index)));
  if (is_real(values.dtype())) return add(values.at(index));
  add(static_cast<int64_t>(values.at(index)));
}

void TextSink::flush() {
  file_ ? file_->write(text) : write_standard_output(text);
  text.clear();
}

void TextSink::finish() {
  flush();
  if (file_) file_->commit();
}

}  // namespace cntk::scoring
