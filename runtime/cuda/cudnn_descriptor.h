#pragma once

#include <cudnn_graph.h>

#include <memory>
#include <span>
#include <vector>

#include "base/tensor.h"

namespace cntk::cuda {

void check_cudnn(cudnnStatus_t status);

/// An object of cuDNN's graph interface. It keeps alive the others that it refers to.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type);

  template <class T>
  Descriptor& set(Name name, cudnnBackendAttributeType_t type, const T& value) {
    return set_many(name, type, 1, static_cast<const void*>(&value));
  }
  Descriptor& set_many(Name name, cudnnBackendAttributeType_t type, size_t count, const void* values);
  Descriptor& set(Name name, const Ints& values) {
    return set_many(name, CUDNN_TYPE_INT64, values.size(), values.data());
  }
  Descriptor& set(Name name, const std::vector<Descriptor>& others);
  Descriptor& set(Name name, const Descriptor& other) { return set(name, std::vector{other}); }

  /// False if cuDNN does not support what has been described. A lack of memory is an error.
  bool try_finalize();
  Descriptor& finalize();

  /// Up to `most` numbers or enumerators.
  template <class T>
  std::vector<T> get(Name name, cudnnBackendAttributeType_t type, int64_t most) const {
    std::vector<T> values(most);
    values.resize(get_many(name, type, most, values.data()));
    return values;
  }
  std::vector<Descriptor> get(Name name, cudnnBackendDescriptorType_t type, int64_t most) const;

  cudnnBackendDescriptor_t handle() const { return handle_.get(); }

 private:
  int64_t get_many(Name name, cudnnBackendAttributeType_t type, int64_t most, void* values) const;

  std::vector<Descriptor> parts_;
  std::shared_ptr<void> handle_;
};

cudnnDataType_t cudnn_type(DType type);

/// An operation on one or two tensors.
Descriptor pointwise(cudnnPointwiseMode_t mode, DType arithmetic, const std::vector<Descriptor>& operands,
                     const Descriptor& result);

size_t workspace_bytes(const Descriptor& plan);
/// Queues a plan's work. `addresses` begins with that of each tensor in `ids`.
void execute(cudnnHandle_t handle, const Descriptor& plan, const Ints& ids, std::span<const void* const> addresses,
             void* workspace);

}  // namespace cntk::cuda
