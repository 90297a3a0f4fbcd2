#include "functions/variable.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "exec/variable.h"
#include "functions/function.h"

namespace cntk::functions {
namespace {

std::atomic<uint64_t> uids_given = 0;
std::atomic<uint64_t> current_seed = 0;
std::atomic<bool> seed_is_fixed = false;

void check_sizes(const Ints& shape, int64_t lowest) {
  const auto is_valid = [&](int64_t size) {
    return size >= lowest && (size > 0 || size == kInferred || size == kFree);
  };
  if (!std::ranges::all_of(shape, is_valid)) fail("a variable can't have the shape {}", to_string(shape));
}

}  // namespace

Variable::Variable(Kind of_kind, VariableType of_type, std::string called, std::string identifier)
    : kind(of_kind), type(std::move(of_type)), name(std::move(called)), uid(std::move(identifier)) {
  constexpr std::array kPrefixes{"Input", "Output", "Parameter", "Constant", "Placeholder"};
  if (uid.empty()) uid = new_uid(kPrefixes.at(static_cast<size_t>(kind)));
  if (!has_value()) return;
  type.axes = DynamicAxes{};
  type.needs_gradient = kind == Kind::parameter;
}

Tensor Variable::value() const { return storage()->read(); }

std::shared_ptr<DeviceVariable> Variable::storage() const {
  if (!has_value()) fail("{} is neither a parameter nor a constant", shown());
  const std::scoped_lock lock(mutex_);
  const DType dtype = computed_as(type.dtype.value_or(DType::f32));
  if (initializer_) {
    Ints shape = type.shape.value_or(Ints{kInferred});
    if (std::ranges::count(shape, kInferred) != 0)
      fail("{} has no value yet: nothing has settled its shape {}", shown(), to_string(shape));
    std::ranges::reverse(shape);
    const Tensor drawn = with_context(shown(), [&] {
      return initial_value(*initializer_, shape, dtype, random_stream(initializer_->seed.value_or(0), 0));
    });
    storage_ = std::make_shared<DeviceVariable>(drawn.converted(type.dtype.value_or(dtype)).converted(dtype));
    initializer_.reset();
  }
  if (!storage_) fail("{} has no value yet", shown());
  // It may have been read before its first use settled its type.
  if (storage_->dtype() != dtype) storage_ = std::make_shared<DeviceVariable>(storage_->read().converted(dtype));
  return storage_;
}

void Variable::set_value(const Tensor& value) {
  if (!has_value()) fail("{} is neither a parameter nor a constant", shown());
  const Ints shape = type.shape.value_or(value.extents());
  if (!std::ranges::equal(shape, value.extents(), [](int64_t own, int64_t given) { return own < 0 || own == given; }))
    fail("{} has the shape {}, but the value has {}", shown(), to_string(shape), to_string(value.extents()));
  const std::scoped_lock lock(mutex_);
  if (type.shape != value.extents()) type.shape = value.extents();
  if (!type.dtype) type.dtype = value.dtype();
  initializer_.reset();
  if (storage_) return storage_->write(value);
  storage_ = std::make_shared<DeviceVariable>(value.converted(computed_as(type.dtype.value_or(DType::f32))));
}

void Variable::initialize(const Initializer& initializer) {
  check_initializer(initializer.kind);
  const std::scoped_lock lock(mutex_);
  initializer_ = initializer;
  if (initializer.is_random() && !initializer.seed) initializer_->seed = next_seed();
}

VariablePtr Variable::copy_as(Kind new_kind) const {
  auto copy = std::make_shared<Variable>(new_kind, type, name);
  copy->rate = rate;
  copy->named_sizes = named_sizes;
  if (!has_value()) return copy;
  {
    const std::scoped_lock lock(mutex_);
    copy->initializer_ = initializer_;
  }
  if (!copy->initializer_) copy->storage_ = std::make_shared<DeviceVariable>(value());
  return copy;
}

VariablePtr Variable::actual() const {
  const FunctionPtr holder = block.lock();
  return holder && position < holder->operands.size() ? holder->operands[position] : nullptr;
}

std::string Variable::shown() const { return quote(name.empty() ? uid : name); }

VariablePtr make_input(const VariableType& type, const std::string& name) {
  if (!type.shape || !type.axes) fail("an input needs a shape and dynamic axes");
  check_sizes(*type.shape, kFree);
  return std::make_shared<Variable>(Variable::Kind::input, type, name);
}

VariablePtr make_placeholder(const VariableType& type, const std::string& name) {
  if (type.shape) check_sizes(*type.shape, kFree);
  return std::make_shared<Variable>(Variable::Kind::placeholder, type, name);
}

VariablePtr make_leaf(Variable::Kind kind, const Tensor& value, const std::string& name) {
  auto leaf = std::make_shared<Variable>(kind, VariableType{}, name);
  leaf->set_value(value);
  return leaf;
}

VariablePtr make_leaf(Variable::Kind kind, const Ints& shape, std::optional<DType> dtype,
                      const Initializer& initializer, const std::string& name) {
  check_sizes(shape, kInferred);
  auto leaf = std::make_shared<Variable>(kind, VariableType{shape, dtype}, name);
  leaf->initialize(initializer);
  return leaf;
}

std::string new_uid(std::string_view prefix) { return format("{}{}", prefix, uids_given++); }

uint64_t next_seed() { return seed_is_fixed ? current_seed.load() : current_seed++; }

void reset_seeds(uint64_t seed, bool fixed) {
  current_seed = seed;
  seed_is_fixed = fixed;
}

}  // namespace cntk::functions
