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

}  // namespace cntk::cuda
