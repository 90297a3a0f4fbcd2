#include "base/budget.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"

namespace cntk {
namespace {

constexpr int64_t kMebibyte = int64_t{1} << 20;
constexpr int64_t kLoopSteps = 10'000'000;

/// `base`, and `rate` more for each byte.
int64_t scaled(int64_t base, int64_t rate, int64_t bytes) {
  return bytes >= (Budget::kAny - base) / rate ? Budget::kAny : base + rate * bytes;
}

std::string amount_of(Resource resource, int64_t amount) {
  switch (resource) {
    case Resource::tensor_bytes:
      return format("{} MiB to load, which is the limit for a file of its size", amount / kMebibyte);
    case Resource::arena_bytes:
      return format("{} MiB to run, which is the limit for a file and inputs of their size", amount / kMebibyte);
    case Resource::nodes:
      return format("{} nodes to load, which is the limit for a file of its size", amount);
    case Resource::loop_steps:
      return format("{} steps of its loops, which is the limit", amount);
    case Resource::arithmetic:
      break;
  }
  return format("{} operations on its constants, which is the limit for a file of its size", amount);
}

}  // namespace

Budget::Amounts Budget::for_loading(int64_t file_bytes) {
  return {scaled(1024 * kMebibyte, 64, file_bytes), kAny, scaled(500'000, 32, file_bytes), kLoopSteps,
          scaled(int64_t{1} << 33, 4096, file_bytes)};
}

Budget::Amounts Budget::for_call(int64_t model_bytes, int64_t input_bytes) {
  return {kAny, scaled(scaled(2048 * kMebibyte, 64, model_bytes), 16384, input_bytes), kAny,
          scaled(kLoopSteps, 1, input_bytes), kAny};
}

Budget*& Budget::current() {
  thread_local Budget* innermost = nullptr;
  return innermost;
}

Budget::Budget(const Amounts& amounts) : limits_(amounts), outer_(std::exchange(current(), this)) {}

Budget::~Budget() { current() = outer_; }

void Budget::spend(Resource resource, int64_t amount) {
  const auto index = static_cast<size_t>(resource);
  for (Budget* budget = current(); budget != nullptr; budget = budget->outer_) {
    const int64_t limit = budget->limits_[index];
    int64_t& spent = budget->spent_[index];
    if (limit == kAny) continue;
    if (amount <= limit - spent) {
      spent += amount;
    } else if (std::getenv("CNTK_UNLIMITED") == nullptr) {  // NOLINT(concurrency-mt-unsafe): we never set any
      refuse("the model needs more than {}; if you trust it, set CNTK_UNLIMITED=1", amount_of(resource, limit));
    }
  }
}

void Budget::count_side_file(std::string_view file) {
  const int64_t bytes = std::ssize(file);
  const Amounts with = for_loading(bytes);
  const Amounts without = for_loading(0);
  for (Budget* budget = current(); budget != nullptr; budget = budget->outer_) {
    if (std::ranges::count(budget->side_files_, file.data()) != 0) continue;
    budget->side_files_.push_back(file.data());
    budget->side_file_bytes_ += bytes;
    for (size_t i = 0; i < with.size(); ++i)
      budget->limits_[i] = std::min(budget->limits_[i] + (with[i] - without[i]), kAny);
  }
}

}  // namespace cntk
