#pragma once

#include "cuda/stream.h"

namespace cntk::cuda {

/// Times ways to run a call with one result, on buffers of its own.
class Trials {
 public:
  Trials(const Gpu& gpu, CudaStream& stream, const Call& call);

  float milliseconds(const Launch& launch) const;

 private:
  const Gpu& gpu_;
  CudaStream& stream_;
  std::vector<std::shared_ptr<std::byte>> memory_;
  std::vector<void*> pointers_;
};

}  // namespace cntk::cuda
