#include "builder/initializer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "base/text.h"
#include "data/formats/lines.h"

namespace cntk {
namespace {

enum class Law { uniform, normal, truncated_normal };
enum class Fan { none, in, both };

/// The half-width or standard deviation is sqrt(numerator / fan).
struct Distribution {
  std::string_view name;
  Law law;
  double numerator;
  Fan fan;
};

constexpr auto kDistributions = std::to_array<Distribution>({
    {"uniform", Law::uniform, 0.05 * 0.05, Fan::none},
    {"uniform1", Law::uniform, 1, Fan::none},
    {"gaussian", Law::normal, 0.2 * 0.2, Fan::in},
    {"normal", Law::normal, 1, Fan::none},
    {"TruncNormal", Law::truncated_normal, 1, Fan::none},
    {"xavier", Law::uniform, 3, Fan::in},
    {"glorotUniform", Law::uniform, 6, Fan::both},
    {"glorotNormal", Law::normal, 2, Fan::both},
    {"heUniform", Law::uniform, 6, Fan::in},
    {"heNormal", Law::normal, 2, Fan::in},
});

/// SplitMix64. The standard library's distributions differ from one implementation to the next.
class Generator {
 public:
  explicit Generator(uint64_t state) : state_(state) {}

  uint64_t bits() {
    uint64_t x = state_ += 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  double draw(Law law) {
    if (law == Law::uniform) return 2 * fraction() - 1;
    double x = normal();
    while (law == Law::truncated_normal && std::abs(x) > 2) x = normal();
    return x;
  }

 private:
  /// Neither 0 nor 1.
  double fraction() { return (static_cast<double>(bits() >> 12) + 0.5) * 0x1p-52; }

  double normal() {
    if (std::exchange(has_spare_, !has_spare_)) return spare_;
    const double radius = std::sqrt(-2 * std::log(fraction()));
    const double angle = 2 * std::numbers::pi * fraction();
    spare_ = radius * std::sin(angle);
    return radius * std::cos(angle);
  }

  uint64_t state_;
  double spare_ = 0;
  bool has_spare_ = false;
};

double width_of(const Distribution& distribution, const Initializer& initializer, const Ints& shape) {
  if (distribution.fan == Fan::none) return std::sqrt(distribution.numerator);
  const int64_t filter_rank = initializer.filter_rank;
  const int64_t output_rank = std::abs(initializer.output_rank);
  if (filter_rank < 0 || filter_rank + output_rank > std::ssize(shape))
    fail("{} filter axes and {} output axes don't fit in {}", filter_rank, output_rank, to_string(shape));
  const std::span<const int64_t> axes(shape);
  const int64_t outputs =
      element_count(initializer.output_rank < 0 ? axes.last(output_rank) : axes.subspan(filter_rank, output_rank));
  const int64_t fan_in = element_count(axes) / outputs;
  const int64_t fan_out = outputs * element_count(axes.first(filter_rank));
  return std::sqrt(distribution.numerator /
                   static_cast<double>(fan_in + (distribution.fan == Fan::both ? fan_out : 0)));
}

/// Each channel is interpolated from itself alone.
Tensor bilinear_kernel(const Ints& shape) {
  if (shape.size() != 4 || shape[0] != shape[1] || shape[2] != shape[3])
    fail("a bilinear kernel is square, with as many inputs as outputs, unlike {}", to_string(shape));
  const int64_t size = shape[0];
  const int64_t channels = shape[2];
  const auto reach = static_cast<double>(ceil_div(size, 2));
  const auto tent = [&](int64_t i) { return 1 - std::abs(static_cast<double>(2 * i - size + 1)) / 2 / reach; };
  Tensor kernel = Tensor::filled(DType::f64, {channels, channels, size, size}, 0);
  for (int64_t channel = 0; channel < channels; ++channel) {
    double* plane = kernel.data<double>() + channel * (channels + 1) * size * size;
    for (int64_t i = 0; i < size * size; ++i) plane[i] = tent(i / size) * tent(i % size);
  }
  return kernel;
}

/// Appends the numbers of a line.
void parse_row(std::string_view line, std::vector<double>& numbers) {
  for (const std::string_view word : data::words_of(line, " \t\r")) {
    const std::optional<double> number = data::parse_number(word);
    if (!number)
      fail("expected a number, found {}; values are separated by spaces, and decimals use a point", quote(word));
    numbers.push_back(*number);
  }
}

}  // namespace

void check_initializer(std::string_view kind) {
  std::vector<std::string> names{"fixedValue", "bilinear"};
  for (const Distribution& distribution : kDistributions) names.emplace_back(distribution.name);
  if (std::ranges::count(names, kind) == 0)
    fail("there is no initialization {}; the nearest are {}", quote(kind), nearest_names(kind, names));
}

uint64_t random_stream(uint64_t seed, uint64_t index) { return Generator(Generator(seed).bits() + index).bits(); }

Tensor initial_value(const Initializer& initializer, const Ints& shape, DType dtype, uint64_t stream) {
  check_initializer(initializer.kind);
  const Extents extents(shape.rbegin(), shape.rend());
  if (initializer.kind == "fixedValue") return Tensor::filled(dtype, extents, initializer.value);
  if (initializer.kind == "bilinear") return bilinear_kernel(shape).converted(dtype);

  const Distribution& distribution = *std::ranges::find(kDistributions, initializer.kind, &Distribution::name);
  const double width = width_of(distribution, initializer, shape) * initializer.value;
  Generator generator(stream);
  const auto next = [&] { return generator.draw(distribution.law) * width; };
  Tensor value(dtype, extents);
  if (dtype == DType::f64) {
    std::generate_n(value.data<double>(), value.size(), next);
  } else {
    std::generate_n(value.data<float>(), value.size(), next);
  }
  return value;
}

Tensor parse_matrix(std::string_view text, const std::string& source, Ints shape) {
  std::vector<double> numbers;
  int64_t rows = 0;
  int64_t columns = 0;
  for (size_t begin = 0, line = 1; begin < text.size(); ++line) {
    const size_t end = std::min(text.find('\n', begin), text.size());
    with_context(format("{}:{}", source, line), [&] { parse_row(text.substr(begin, end - begin), numbers); });
    begin = end + 1;
    const int64_t count = std::ssize(numbers) - rows * columns;
    if (count == 0) continue;
    if (rows++ == 0) columns = count;
    if (count != columns) fail("{}:{}: expected {} numbers, found {}", source, line, columns, count);
  }
  if (rows == 0) fail("{} holds no numbers", source);

  const Ints declared = shape;
  if (shape == Ints{0} && columns > 1) shape.push_back(0);
  if (shape[0] == 0) shape[0] = rows;
  if (const auto open = std::ranges::find(shape, 0); open != shape.end() && std::ranges::count(shape, 0) == 1) {
    *open = 1;
    *open = rows * columns / element_count(shape);
  }
  const bool is_vector = rows == 1 || columns == 1;
  if (element_count(shape) != rows * columns || (shape.size() == 2 && shape[0] != rows && !is_vector))
    fail("{} holds {} rows of {} numbers, which don't fit the shape {}", source, rows, columns, to_string(declared));

  Tensor value(DType::f64, {shape.rbegin(), shape.rend()});
  for (int64_t i = 0; i < value.size(); ++i) value.data<double>()[i % columns * rows + i / columns] = numbers[i];
  return value;
}

}  // namespace cntk
