#include "cuda/kernels.h"
#include "cuda/map_launch.h"
#include "ops/matmul.h"

namespace cntk::cuda {

Launch with_epilogue(const Gpu& gpu, CudaStream& stream, const Call& layer, Launch first) {
  return {[before = std::move(first.run),
           after = map_launch(gpu, stream, *layer.node, {epilogue_map(layer)}).run](const Buffers& buffers) {
            before(buffers);
            after(buffers);
          },
          first.scratch_bytes, first.serves_twins};
}

}  // namespace cntk::cuda
