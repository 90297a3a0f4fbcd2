#include "cuda/cudnn_descriptor.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace cntk::cuda {
namespace {

std::vector<cudnnBackendDescriptor_t> handles_of(const std::vector<Descriptor>& descriptors) {
  std::vector<cudnnBackendDescriptor_t> handles(descriptors.size());
  std::ranges::transform(descriptors, handles.begin(), &Descriptor::handle);
  return handles;
}

}  // namespace

void check_cudnn(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  fail_device("cuDNN {} failed: {} {}", cudnnGetVersion(), cudnnGetErrorString(status), detail.data());
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t created = nullptr;
  check_cudnn(cudnnBackendCreateDescriptor(type, &created));
  handle_ = {created, cudnnBackendDestroyDescriptor};
}

Descriptor& Descriptor::set_many(Name name, cudnnBackendAttributeType_t type, size_t count, const void* values) {
  check_cudnn(cudnnBackendSetAttribute(handle(), name, type, static_cast<int64_t>(count), values));
  return *this;
}

Descriptor& Descriptor::set(Name name, const std::vector<Descriptor>& others) {
  parts_.insert(parts_.end(), others.begin(), others.end());
  return set_many(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, others.size(),
                  static_cast<const void*>(handles_of(others).data()));
}

bool Descriptor::try_finalize() {
  const cudnnStatus_t status = cudnnBackendFinalize(handle());
  if (status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
      status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
    check_cudnn(status);
  return status == CUDNN_STATUS_SUCCESS;
}

Descriptor& Descriptor::finalize() {
  check_cudnn(cudnnBackendFinalize(handle()));
  return *this;
}

int64_t Descriptor::get_many(Name name, cudnnBackendAttributeType_t type, int64_t most, void* values) const {
  int64_t count = 0;
  check_cudnn(cudnnBackendGetAttribute(handle(), name, type, most, &count, values));
  return std::min(count, most);
}

std::vector<Descriptor> Descriptor::get(Name name, cudnnBackendDescriptorType_t type, int64_t most) const {
  std::vector<Descriptor> found;
  for (int64_t i = 0; i < most; ++i) found.emplace_back(type).parts_ = {*this};
  found.erase(
      found.begin() + get_many(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, static_cast<void*>(handles_of(found).data())),
      found.end());
  return found;
}

cudnnDataType_t cudnn_type(DType type) {
  return type == DType::f16    ? CUDNN_DATA_HALF
         : type == DType::bf16 ? CUDNN_DATA_BFLOAT16
         : type == DType::f64  ? CUDNN_DATA_DOUBLE
                               : CUDNN_DATA_FLOAT;
}

Descriptor pointwise(cudnnPointwiseMode_t mode, DType arithmetic, const std::vector<Descriptor>& operands,
                     const Descriptor& result) {
  const Descriptor settings = Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                                  .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
                                  .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, cudnn_type(arithmetic))
                                  .finalize();
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  if (operands.size() > 1) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, operands[1]);
  return operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, settings)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, operands[0])
      .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result)
      .finalize();
}

size_t workspace_bytes(const Descriptor& plan) {
  return plan.get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1).at(0);
}

void execute(cudnnHandle_t handle, const Descriptor& plan, const Ints& ids, std::span<const void* const> addresses,
             void* workspace) {
  Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
      .set_many(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, ids.size(),
                static_cast<const void*>(addresses.data()))
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
      .finalize();
  check_cudnn(cudnnBackendExecute(handle, plan.handle(), pack.handle()));
}

}  // namespace cntk::cuda
