#include "learners/cntk_state.h"

namespace cntk {
namespace {

using Kind = Learner::Kind;

std::vector<std::string> parts_of(Kind kind) {
  switch (kind) {
    case Kind::momentum:
    case Kind::nesterov:
      return {"velocity"};
    case Kind::adagrad:
      return {"squares"};
    case Kind::fs_adagrad:
    case Kind::adam:
      return {"squares", "velocity"};
    case Kind::adamax:
      return {"peaks", "velocity"};
    case Kind::rms_prop:
      return {"squares", "signs", "steps"};
    case Kind::ada_delta:
      return {"squares", "changes"};
    case Kind::sgd:
      break;
  }
  return {};
}

}  // namespace

// On a GPU, CNTK keeps scratch memory after the parts.
bool add_cntk_state(const Learner& learner, const Tensor& smoothed, const Extents& parameter, const std::string& prefix,
                    NamedState& state) {
  const std::vector<std::string> parts = parts_of(learner.kind);
  const int64_t count = element_count(parameter);
  if (parts.empty() || count == 0) return true;
  if (smoothed.size() % count != 0 || smoothed.size() / count < std::ssize(parts)) return false;
  for (size_t i = 0; i < parts.size(); ++i) {
    state[prefix + "/" + parts[i]] = Tensor::copy_of(smoothed.data<std::byte>() + i * count * size_of(smoothed.dtype()),
                                                     smoothed.dtype(), parameter, smoothed.dtype());
  }
  return true;
}

void add_cntk_count(const Learner& learner, double count, DType dtype, NamedState& state) {
  if (learner.kind == Kind::fs_adagrad) state["smoothed_samples"] = Tensor::filled(dtype, {}, count);
  if (learner.kind == Kind::adam || learner.kind == Kind::adamax || learner.kind == Kind::rms_prop)
    state["updates"] = Tensor::filled(dtype, {}, count);
}

}  // namespace cntk
