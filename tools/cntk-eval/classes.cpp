#include "classes.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "data/formats/class_names.h"
#include "input/messages.h"

namespace cntk::scoring {
namespace {

/// The axes of a sample that may count classes. A model knows how many classes it has, so an open size is one only if
/// there is no other.
std::vector<size_t> candidates_in(const Ints& sample, int64_t names) {
  const auto where = [&](const auto& suits) {
    std::vector<size_t> axes;
    for (size_t axis = 0; axis < sample.size(); ++axis) {
      if (suits(sample[axis])) axes.push_back(axis);
    }
    return axes;
  };
  if (auto named = where([&](int64_t size) { return names > 1 && size == names; }); !named.empty()) return named;
  if (auto fixed = where([](int64_t size) { return size > 1; }); !fixed.empty()) return fixed;
  return where([](int64_t size) { return size < 0; });
}

std::optional<size_t> class_axis(const input::Port& output, const Options& options, int64_t names) {
  const Ints sample = output.sample();
  const int64_t rank = std::ssize(sample);
  if (options.class_axis == -1 && rank == 0) return std::nullopt;
  if (options.class_axis) {
    if (*options.class_axis < -rank || *options.class_axis >= rank)
      fail("--class-axis {}: a sample of {} is {}", *options.class_axis, quote(output.name), to_string(sample));
    return (*options.class_axis + rank) % rank;
  }
  const std::vector<size_t> axes = candidates_in(sample, names);
  if (axes.empty()) return std::nullopt;
  if (axes.size() == 1 || (options.top == 0 && !options.softmax)) return axes.back();
  const std::string doubt = format("a sample of {} is {}", quote(output.name), to_string(sample));
  // A row of scores for each token is the rule, but a map of pixels may have its classes first or last.
  if (rank - std::ranges::count(sample, 1) > 2) fail("{}; say which axis counts the classes with --class-axis", doubt);
  input::warn(doubt + ", so its last axis is taken to count the classes; --class-axis names another");
  return axes.back();
}

}  // namespace

Classes::Classes(const input::Port& output, const Options& options,
                 const std::shared_ptr<const data::ClassNames>& names)
    : node_(output.name),
      sample_(output.sample()),
      rank_(output.shape.size()),
      takes_softmax_(options.softmax),
      is_last_(options.class_axis == -1) {
  const int64_t name_count = names ? std::ssize(names->all()) : 0;
  const std::optional<size_t> axis = class_axis(output, options, name_count);
  if (axis) axis_ = *axis + rank_ - sample_.size();
  // A tensor's first axis may be its only one.
  if (!axis && output.layout == input::Port::Layout::tensor && rank_ == 1 && output.shape[0] < 0) axis_ = 0;
  count_ = axis ? sample_[*axis] : axis_ ? -1 : 1;
  if (count_ < 0 || std::max<int64_t>(count_, 2) == name_count) names_ = names;
  if (takes_softmax_ && (count_ == 1 || !is_real(output.dtype)))
    fail("--softmax needs a score for each class, which {} does not have; choose outputs with --node", quote(node_));
}

void Classes::check_fit(const data::ClassNames& names) const {
  if (count_ >= 0) names.check_count(count_);
}

std::vector<std::string> Classes::names() const {
  return names_ && count_ != 1 ? names_->all() : std::vector<std::string>{};
}

data::StreamRequest Classes::labels_called(const std::string& name) const {
  data::StreamRequest request{.names = {name}, .sample = sample_, .is_label = true, .class_names = names_};
  if (request.size() < 1) fail("--labels needs an output of a fixed size, and {} has none", quote(node_));
  return request;
}

Classes::Split Classes::split(const Tensor& values) const {
  const Extents& extents = values.extents();
  std::optional<size_t> axis = axis_;
  // What a file says of an output's shape is only a hint.
  if (extents.size() != rank_ || (!axis && rank_ > 0 && values.size() > extents[0])) {
    if (extents.size() > 2 && !is_last_)
      fail("{} is {}, which its model does not declare; if the last axis counts classes, give --class-axis -1",
           quote(node_), to_string(extents));
    axis = extents.empty() ? std::nullopt : std::optional(extents.size() - 1);
  }
  if (!axis) return {axis, 1, 1};
  const std::span rest = std::span(extents).subspan(*axis);
  if (names_) names_->check_count(rest[0]);
  return {axis, rest[0], element_count(rest.subspan(1))};
}

void Classes::normalize(Tensor& values) const {
  if (!takes_softmax_ || values.size() == 0) return;
  const auto [axis, classes, inner] = split(values);
  std::vector<double> row(classes);
  for (int64_t i = 0; i < values.size() / classes; ++i) {
    std::byte* first = values.data<std::byte>() + (i / inner * classes * inner + i % inner) * size_of(values.dtype());
    convert(first, values.dtype(), inner, row.data(), DType::f64, 1, classes);
    const double largest = std::ranges::max(row);
    for (double& score : row) score = std::exp(score - largest);
    const double total = std::reduce(row.begin(), row.end());
    for (double& score : row) score /= total;
    convert(row.data(), DType::f64, 1, first, values.dtype(), inner, classes);
  }
}

void Classes::keep_best(Output& output, int64_t count) const {
  const Tensor all = output.values;
  const auto [axis, classes, inner] = split(all);
  count = std::min(count, classes);
  Extents extents = all.extents();
  if (axis) extents.erase(extents.begin() + static_cast<ptrdiff_t>(*axis));
  // V1 models often add axes of size 1.
  extents.erase(std::remove(extents.begin() + (output.starts.empty() ? 0 : 1), extents.end(), 1), extents.end());
  extents.push_back(count);

  output.values = Tensor(all.dtype(), extents);
  const size_t step = size_of(all.dtype());
  std::vector<double> row(classes);
  Ints order(classes);
  for (int64_t i = 0; i * classes < all.size(); ++i) {
    const std::byte* first = all.data<std::byte>() + (i / inner * classes * inner + i % inner) * step;
    convert(first, all.dtype(), inner, row.data(), DType::f64, 1, classes);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + count, {},
                              [&](int64_t k) { return std::pair(std::isnan(row[k]) ? HUGE_VAL : -row[k], k); });
    for (const int64_t best : std::span(order).first(count)) {
      std::memcpy(output.values.data<std::byte>() + output.classes.size() * step, first + best * inner * step, step);
      output.classes.push_back(best);
    }
  }
}

std::vector<Classes> classes_of(const std::vector<input::Port>& outputs, const Options& options) {
  const auto names =
      options.class_names.empty() ? nullptr : std::make_shared<const data::ClassNames>(options.class_names);
  std::vector<Classes> all;
  all.reserve(outputs.size());
  for (const input::Port& output : outputs) all.emplace_back(output, options, names);
  if (names &&
      (!options.labels.empty() || std::ranges::all_of(all, [](const Classes& each) { return each.names().empty(); })))
    all[0].check_fit(*names);
  return all;
}

}  // namespace cntk::scoring
