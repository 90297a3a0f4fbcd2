#include "presents.h"

#include <nanobind/ndarray.h>

#include <algorithm>

#include "bindings.h"

namespace cntk::python {

Presents::Presents(const Model& model) : pool_(model.caches()) {
  if (pool_ == nullptr) return;
  const std::vector<CacheLayout::Part>& parts = pool_->layout().parts;
  const auto is_half = [&](const CacheLayout::Part& part) { return model.description().outputs[part.present].is_half; };
  for (size_t i = 0; i < parts.size(); ++i) {
    if (is_half(parts[i]) != is_half(parts[0])) continue;
    parts_of_inputs_[parts[i].past] = i;
    parts_of_outputs_[parts[i].present] = i;
  }
}

Presents::Past Presents::find(size_t input, nb::handle array) const {
  const auto part = parts_of_inputs_.find(input);
  if (part == parts_of_inputs_.end()) return {};
  HostBuffer buffer;
  std::span<const int64_t> strides;
  const std::optional<TensorView> view = buffer.open_strided(array, strides);
  if (!view) return {};
  Past past{pool_->find(part->second, view->values, view->dtype, view->shape, strides)};
  if (past.block) std::ranges::copy(view->shape, past.shape.begin());
  return past;
}

nb::object Presents::Arrays::of(size_t output) {
  const size_t part = presents_.parts_of_outputs_.at(output);
  if (part < first_ || part >= end_) {
    const std::vector<CacheLayout::Part>& all = presents_.pool_->layout().parts;
    const CacheLayout::Part& own = all[part];
    first_ = end_ = part;
    while (end_ < all.size() && all[end_].heads == own.heads && all[end_].width == own.width) ++end_;
    using Block = std::shared_ptr<const CacheBlock>;
    const nb::capsule owner(new Block(block_), [](void* held) noexcept { delete static_cast<Block*>(held); });
    const CacheLines lines = presents_.pool_->shown_lines_of(*block_, part);
    const auto count = [](int64_t size) { return static_cast<size_t>(size); };
    const nb::dlpack::dtype type{static_cast<uint8_t>(nb::dlpack::dtype_code::Float),
                                 static_cast<uint8_t>(8 * size_of(lines.dtype)), 1};
    parts_ = nb::ndarray<nb::numpy, nb::ro>(
                 lines.first,
                 {end_ - first_, count(block_->sequences), count(own.heads), count(block_->length), count(own.width)},
                 owner, {lines.count * lines.stride, own.heads * lines.stride, lines.stride, own.width, 1}, type)
                 .cast();
  }
  return parts_[part - first_];
}

}  // namespace cntk::python
