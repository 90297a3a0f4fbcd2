#include "data/loader/kaldi_objects.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "data/formats/lines.h"
#include "data/loader/bytes.h"

namespace cntk::loader::kaldi {
namespace {

constexpr std::string_view kBinary{"\0B", 2};
constexpr std::string_view kSpace = " \t\r\n";

std::string_view take_until(std::string_view& bytes, std::string_view ends) {
  const std::string_view taken = bytes.substr(0, bytes.find_first_of(ends));
  bytes.remove_prefix(std::min(taken.size() + 1, bytes.size()));
  return taken;
}

/// Runs `take` on a binary object, and moves past what it has taken.
template <class Take>
auto take_binary(std::string_view& bytes, const Take& take) {
  Bytes rest(bytes, kBinary.size());
  auto object = take(rest);
  bytes.remove_prefix(bytes.size() - rest.left());
  return object;
}

/// A single number comes after its size.
int32_t take_integer(Bytes& bytes) {
  if (bytes.number<uint8_t>() != sizeof(int32_t)) fail("the archive is damaged: expected an integer");
  return bytes.number<int32_t>();
}

double take_real(Bytes& bytes) {
  return bytes.number<uint8_t>() == sizeof(double) ? bytes.number<double>() : bytes.number<float>();
}

double number_in(std::string_view word) {
  if (const std::optional<double> number = data::parse_number(word)) return *number;
  fail("expected a number, found {}", quote(word));
}

int64_t value_count(const Matrix& matrix) {
  if (matrix.rows < 0 || matrix.columns < 0)
    fail("the archive is damaged: a matrix is {} by {}", matrix.rows, matrix.columns);
  return matrix.rows * matrix.columns;
}

template <class T>
Matrix take_plain(Bytes& bytes, bool is_vector, bool decodes) {
  Matrix matrix{is_vector ? 1 : take_integer(bytes), take_integer(bytes)};
  Bytes stored(bytes.take(value_count(matrix), sizeof(T)), 0);
  while (decodes && stored.left() > 0) matrix.values.push_back(static_cast<float>(stored.number<T>()));
  return matrix;
}

/// CM2 and CM3 hold shares of the whole range. CM holds a column after another, as bytes between its own quartiles.
Matrix take_compressed(Bytes& bytes, std::string_view type, bool decodes) {
  const auto least = bytes.number<float>();
  const auto range = bytes.number<float>();
  Matrix matrix{bytes.number<int32_t>(), bytes.number<int32_t>()};
  const int64_t count = value_count(matrix);
  Bytes quartiles(bytes.take(type == "CM" ? 4 * matrix.columns : 0, sizeof(uint16_t)), 0);
  Bytes stored(bytes.take(count, type == "CM2" ? sizeof(uint16_t) : 1), 0);
  if (!decodes) return matrix;
  matrix.values.resize(count);
  const auto share = [&]<class T>(T number) {
    return least + range * (static_cast<float>(number) / std::numeric_limits<T>::max());
  };
  if (type != "CM") {
    for (float& value : matrix.values)
      value = type == "CM2" ? share(stored.number<uint16_t>()) : share(stored.number<uint8_t>());
    return matrix;
  }
  constexpr std::array<float, 4> kEdges{0, 64, 192, 255};
  for (int64_t column = 0; column < matrix.columns; ++column) {
    std::array<float, 4> edges{};
    for (float& edge : edges) edge = share(quartiles.number<uint16_t>());
    for (int64_t row = 0; row < matrix.rows; ++row) {
      const float byte = stored.number<uint8_t>();
      const size_t i = byte <= kEdges[1] ? 0 : byte <= kEdges[2] ? 1 : 2;
      matrix.values[row * matrix.columns + column] =
          std::lerp(edges[i], edges[i + 1], (byte - kEdges[i]) / (kEdges[i + 1] - kEdges[i]));
    }
  }
  return matrix;
}

Matrix take_binary_matrix(Bytes& bytes, bool decodes) {
  std::string type;
  for (char letter = 0; type.size() < 4 && (letter = bytes.number<char>()) != ' ';) type += letter;
  if (type == "FM" || type == "FV") return take_plain<float>(bytes, type == "FV", decodes);
  if (type == "DM" || type == "DV") return take_plain<double>(bytes, type == "DV", decodes);
  if (type == "CM" || type == "CM2" || type == "CM3") return take_compressed(bytes, type, decodes);
  fail("expected a matrix, found {}", quote(type));
}

Matrix take_text_matrix(std::string_view& bytes) {
  const std::string_view before = take_until(bytes, "[");
  if (!data::words_of(before, kSpace).empty() || bytes.find(']') == std::string_view::npos)
    fail("expected a matrix in [ ], found {}", quote(before));
  Matrix matrix;
  for (const std::string_view line : data::words_of(take_until(bytes, "]"), "\r\n")) {
    const std::vector<std::string_view> words = data::words_of(line);
    if (words.empty()) continue;
    if (matrix.rows++ == 0) matrix.columns = std::ssize(words);
    if (std::ssize(words) != matrix.columns)
      fail("row {} has {} values, but the first has {}", matrix.rows, words.size(), matrix.columns);
    for (const std::string_view word : words) matrix.values.push_back(static_cast<float>(number_in(word)));
  }
  return matrix;
}

void check_is_sure(bool is_sure, size_t frame) {
  if (!is_sure) refuse("frame {} does not have one state with the weight 1", frame);
}

Ints take_binary_states(Bytes& bytes) {
  const int64_t frames = take_integer(bytes);
  // Both begin alike, but after so many numbers a posterior has more, where an alignment has the next key.
  Bytes ahead = bytes;
  ahead.take(frames, 1 + sizeof(int32_t));
  const bool is_posterior = ahead.left() > 0 && ahead.number<uint8_t>() <= sizeof(double);
  Ints states;
  while (std::ssize(states) < frames) {
    if (is_posterior) check_is_sure(take_integer(bytes) == 1, states.size());
    states.push_back(take_integer(bytes));
    if (is_posterior) check_is_sure(take_real(bytes) == 1, states.size() - 1);
  }
  return states;
}

int64_t state_in(std::string_view word) {
  const double number = number_in(word);
  if (!(std::abs(number) < INT32_MAX) || number != std::floor(number)) fail("expected a state, found {}", quote(word));
  return static_cast<int64_t>(number);
}

}  // namespace

std::string_view take_key(std::string_view& bytes) {
  bytes.remove_prefix(std::min(bytes.find_first_not_of(kSpace), bytes.size()));
  const std::string_view key = bytes.substr(0, bytes.find_first_of(kSpace));
  bytes.remove_prefix(key.size());
  if (bytes.starts_with(' ')) bytes.remove_prefix(1);
  return key;
}

Matrix take_matrix(std::string_view& bytes, bool decodes) {
  if (!bytes.starts_with(kBinary)) return take_text_matrix(bytes);
  return take_binary(bytes, [&](Bytes& rest) { return take_binary_matrix(rest, decodes); });
}

Ints take_states(std::string_view& bytes) {
  if (bytes.starts_with(kBinary)) return take_binary(bytes, take_binary_states);
  const std::string_view line = data::trimmed(take_until(bytes, "\r\n"));
  Ints states;
  // Some programs put an alignment in brackets. With one pair, only `[ state 1 ]` is a posterior.
  const std::vector<std::string_view> all = data::words_of(line, " \t[]");
  const int64_t brackets = std::ranges::count(line, '[');
  if (brackets == 0 || (brackets == 1 && (all.size() != 2 || all[1] != "1"))) {
    std::ranges::transform(all, std::back_inserter(states), state_in);
    return states;
  }
  for (const std::string_view frame : data::words_of(line, "]")) {
    const std::vector<std::string_view> words = data::words_of(frame, " \t[");
    check_is_sure(words.size() == 2 && number_in(words[1]) == 1, states.size());
    states.push_back(state_in(words[0]));
  }
  return states;
}

std::string matrix_entry(const std::string& key, std::span<const float> values, int64_t columns, bool is_text) {
  if (key.empty() || key.find_first_of(kSpace) != std::string::npos)
    fail("an archive can't have the key {}", quote(key));
  std::string entry = key + ' ';
  if (is_text) {
    entry += " [";
    for (size_t i = 0; i < values.size(); ++i) entry += format("{}{} ", i % columns == 0 ? "\n  " : "", values[i]);
    return entry + "]\n";
  }
  entry.append(kBinary).append("FM ");
  for (const auto size : {static_cast<int32_t>(std::ssize(values) / columns), static_cast<int32_t>(columns)})
    entry.append(1, sizeof size).append(reinterpret_cast<const char*>(&size), sizeof size);
  return entry.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

}  // namespace cntk::loader::kaldi
