#include "exec/variable.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ops/evaluate.h"
#include "ops/leaves.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

/// Shares the elements if their order stays the same.
Tensor transposed(const Tensor& tensor, const Ints& permutation) {
  const Value result = transpose(constant(tensor), permutation);
  Ints moved = permutation;
  std::erase_if(moved, [&](int64_t axis) { return tensor.extents()[axis] == 1; });
  return std::ranges::is_sorted(moved) ? tensor.reshaped(evaluate(result.shape(), {}))
                                       : evaluate(Graph{{}, {result}}, {}, {})[0];
}

bool is_elsewhere(std::thread::id runner) {
  return runner != std::thread::id() && runner != std::this_thread::get_id();
}

}  // namespace

Shape Arrangement::kept_shape(const Extents& extents) const {
  Shape shape = split.empty() ? to_shape(extents) : Shape{};
  for (const int64_t axis : permutation) shape.emplace_back(split[axis]);
  return shape;
}

Tensor Arrangement::kept(const Tensor& tensor) const {
  return split.empty() ? tensor : transposed(tensor.reshaped(split), permutation);
}

Tensor Arrangement::as_in_model(const Tensor& kept, const Extents& extents) const {
  return split.empty() ? kept : transposed(kept, inverse_permutation(permutation)).reshaped(extents);
}

Value Arrangement::as_in_model(const Value& kept, const Extents& extents) const {
  return split.empty() ? kept : reshape(transpose(kept, inverse_permutation(permutation)), to_shape(extents));
}

const Tensor& DeviceVariable::host_value() {
  if (host_) return *host_;
  if (newest_ == nullptr) fail_device("a value was lost when the device that held it failed");
  const Buffer& buffer = *newest_->buffer;
  const Tensor kept(dtype_, evaluate(buffer.arrangement.kept_shape(extents_), {}));
  Stream& stream = *newest_->stream;
  stream.activate();
  stream.copy(kept.data(), buffer.memory.get(), kept.bytes());
  stream.synchronize();
  return host_.emplace(buffer.arrangement.as_in_model(kept, extents_));
}

Tensor DeviceVariable::read() {
  std::unique_lock lock(mutex_);
  released_.wait(lock, [&] {
    return host_ || std::ranges::none_of(users_, [](User* user) { return user->writes && is_elsewhere(user->runner); });
  });
  return host_value();
}

void DeviceVariable::write(const Tensor& value) {
  if (value.extents() != extents_)
    fail("expected the shape {}, found {}", to_string(extents_), to_string(value.extents()));
  Tensor converted = value.converted(dtype_);
  const std::scoped_lock lock(mutex_);
  host_ = std::move(converted);
  ++version_;
}

std::optional<Arrangement> DeviceVariable::arrangement_on(std::string_view device) {
  const std::scoped_lock lock(mutex_);
  for (const User* user : users_) {
    if (user->writes && user->buffer->device == device) return user->buffer->arrangement;
  }
  return std::nullopt;
}

void DeviceVariable::attach(User& user, const std::string& device, const Arrangement& arrangement) {
  const std::scoped_lock lock(mutex_);
  for (const User* other : users_) {
    if (other->buffer->device == device && other->buffer->arrangement == arrangement) user.buffer = other->buffer;
  }
  if (!user.buffer) {
    const size_t bytes = element_count(extents_) * size_of(dtype_);
    user.buffer = std::make_shared<Buffer>(device, arrangement, user.stream->allocate(bytes, Place::device));
  }
  users_.push_back(&user);
}

void DeviceVariable::detach(User& user, bool keeps_value) {
  const std::scoped_lock lock(mutex_);
  const auto shares_its_work = [&](const User* other) {
    return other != &user && other->writes && other->buffer == user.buffer;
  };
  if (newest_ == &user) {
    const auto heir = std::ranges::find_if(users_, shares_its_work);
    try {
      if (heir == users_.end() && keeps_value) host_value();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a later reader hears that the value is lost
    }
    newest_ = heir == users_.end() ? nullptr : *heir;
  }
  std::erase(users_, &user);
}

void DeviceVariable::acquire(User& user) {
  std::unique_lock lock(mutex_);
  Buffer& buffer = *user.buffer;
  const auto conflicts = [&](const User* other) {
    const bool overwrites_it = other->buffer == user.buffer && buffer.version != version_;
    return other != &user && (other->writes || user.writes || overwrites_it);
  };
  released_.wait(lock, [&] {
    return std::ranges::none_of(users_, [&](User* other) { return conflicts(other) && is_elsewhere(other->runner); });
  });
  for (User* other : users_) {
    if (conflicts(other) && std::exchange(other->is_queued, false)) other->stream->synchronize();
  }
  if (buffer.version != version_) {
    const Tensor kept = buffer.arrangement.kept(host_value());
    user.stream->activate();
    user.stream->copy(buffer.memory.get(), kept.data(), kept.bytes());
    user.stream->synchronize();
    buffer.version = version_;
  }
  user.runner = std::this_thread::get_id();
}

void DeviceVariable::release(User& user) {
  const std::scoped_lock lock(mutex_);
  user.runner = {};
  user.is_queued = true;
  // A write() during the run wins.
  if (user.writes && user.buffer->version == version_) {
    user.buffer->version = ++version_;
    host_.reset();
    newest_ = &user;
  }
  released_.notify_all();
}

bool DeviceVariable::is_shared_with_writers(const User& user) {
  const std::scoped_lock lock(mutex_);
  bool has_writer = false;
  for (const User* other : users_) {
    if (other->writes && other->buffer == user.buffer) return true;
    has_writer |= other->writes && other->buffer->device == user.buffer->device;
  }
  return !has_writer;
}

VariableBinding::VariableBinding(std::vector<Use> uses, const Device& device, Stream& stream)
    : uses_(std::move(uses)), users_(uses_.size()), order_(uses_.size()), stream_(stream) {
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::sort(order_, {}, [&](size_t use) { return uses_[use].variable.get(); });
  const std::string name = device.name();
  try {
    for (size_t i = 0; i < uses_.size(); ++i) {
      users_[i] = {.stream = &stream, .writes = uses_[i].writes};
      uses_[i].variable->attach(users_[i], name, uses_[i].arrangement);
    }
  } catch (...) {
    detach();
    throw;
  }
}

void VariableBinding::detach() {
  try {
    stream_.synchronize();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nobody wants the last run's results
  }
  for (size_t i = 0; i < uses_.size(); ++i) uses_[i].variable->detach(users_[i], uses_[i].variable.use_count() > 1);
}

bool VariableBinding::shares_with_writers() const {
  return std::ranges::all_of(order_, [&](size_t use) {
    return uses_[use].writes || uses_[use].variable->is_shared_with_writers(users_[use]);
  });
}

VariableBinding::Lease::Lease(VariableBinding& binding) : binding_(binding) {
  try {
    for (const size_t use : binding.order_) {
      binding.uses_[use].variable->acquire(binding.users_[use]);
      ++held_;
    }
  } catch (...) {
    release();
    throw;
  }
  binding.stream_.activate();
}

void VariableBinding::Lease::release() {
  for (const size_t use : std::span(binding_.order_).first(held_))
    binding_.uses_[use].variable->release(binding_.users_[use]);
}

}  // namespace cntk
