#include "api/state.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace cntk {
namespace {

constexpr std::string_view kMagic = "CNTKSTATE";
constexpr char kVersion = 1;

}  // namespace

State::State(std::shared_ptr<const Model> model) : model_(std::move(model)) {
  const ModelGraph& description = model_->description();
  if (!model_->obstacle_to_streaming.empty()) fail("{}", model_->obstacle_to_streaming);
  for (const CarriedState& carried : description.carried) {
    parts.emplace_back(product(axes_of(description.graph.inputs[carried.input].shape(), 1)).constant());
  }
}

void State::reset() {
  has_begun = false;
  for (std::vector<double>& part : parts) std::ranges::fill(part, 0);
}

std::string State::save() const {
  std::string bytes(kMagic);
  bytes += {kVersion, static_cast<char>(has_begun)};
  for (const std::vector<double>& part : parts) {
    const int64_t count = std::ssize(part);
    bytes.append(reinterpret_cast<const char*>(&count), sizeof count);
    bytes.append(reinterpret_cast<const char*>(part.data()), count * sizeof(double));
  }
  return bytes;
}

void State::restore(std::string_view bytes) {
  if (!bytes.starts_with(kMagic) || bytes.size() < kMagic.size() + 2) fail("this is not a saved state");
  bytes.remove_prefix(kMagic.size());
  if (bytes[0] != kVersion)
    refuse("the state has format {}; this release reads {}", static_cast<int>(bytes[0]), static_cast<int>(kVersion));
  State restored = *this;
  restored.has_begun = bytes[1] != 0;
  bytes.remove_prefix(2);

  constexpr const char* kMismatch = "the state is damaged, or belongs to another model or other outputs";
  const auto take = [&](void* to, size_t size) {
    if (size > bytes.size()) fail(kMismatch);
    std::memcpy(to, bytes.data(), size);
    bytes.remove_prefix(size);
  };
  for (std::vector<double>& part : restored.parts) {
    int64_t count = 0;
    take(&count, sizeof count);
    if (count != std::ssize(part)) fail(kMismatch);
    take(part.data(), count * sizeof(double));
  }
  if (!bytes.empty()) fail(kMismatch);
  *this = std::move(restored);
}

}  // namespace cntk
