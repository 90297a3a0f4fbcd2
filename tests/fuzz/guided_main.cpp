// libFuzzer's entry points. CNTK_FUZZ_TARGET names the target.
#include <cstdlib>

#include "fuzz/mutation.h"
#include "fuzz/targets.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

size_t LLVMFuzzerMutate(char* data, size_t size, size_t most);

int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const std::string_view target = std::getenv("CNTK_FUZZ_TARGET");  // NOLINT(concurrency-mt-unsafe)
  cntk::fuzz::try_input(target, {data, size});
  return 0;
}

size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed) {
  std::mt19937_64 random(seed);
  if (random() % 3 == 0) return LLVMFuzzerMutate(data, size, most);
  return cntk::fuzz::mutated({data, size}, random).copy(data, most);
}
}
// NOLINTEND(readability-identifier-naming)
