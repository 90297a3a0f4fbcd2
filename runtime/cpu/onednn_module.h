// What passes between the CPU's back end and libcntkeval_onednn, which alone links oneDNN.
#pragma once

#include "exec/device.h"

namespace cntk::cpu {

/// The module keeps no state, starts no thread and allocates no tensor: it borrows all that.
struct OneDnnHost {
  int threads;
  std::function<bool()> is_in_parallel;
  /// Calls job(i, count) for each i below count.
  std::function<void(int count, const std::function<void(int, int)>& job)> parallel_for;
  /// The node's weights in the layout with this signature. The first call for a layout has `pack` fill them.
  std::function<void*(const Ints& signature, size_t bytes, const std::function<void(void*)>& pack)> packed_weights;
};

struct OneDnnModule {
  /// Leaves out the activation. Empty where oneDNN declines.
  Launch (*bind)(const Call& call, const OneDnnHost& host);
  std::string (*version)();
};

/// C++ objects cross this boundary, so the module returns null unless `build` is the build that it belongs to.
using OneDnnEntry = const OneDnnModule* (*)(const char* build);
constexpr const char* kOneDnnEntry = "cntk_onednn_module";

}  // namespace cntk::cpu
