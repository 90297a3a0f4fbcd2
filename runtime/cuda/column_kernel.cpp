#include <algorithm>
#include <bit>

#include "base/error.h"
#include "cuda/embedded.h"
#include "cuda/kernels.h"
#include "ops/training.h"

namespace cntk::cuda {
namespace {

/// As in device/columns.cuh.
struct Columns {
  const void* x;
  const void* y;
  const void* centers;
  void* first;
  void* second;
  void* partial;
  int64_t rows;
  int columns, stripes, across;
};
constexpr int kThreads = 256;

/// How many neighbouring columns a thread takes.
int run_of(const Node& node) {
  constexpr int kRun = 4;
  const Dim& columns = node.types()[0].shape[0];
  return columns.is_constant() && columns.constant() % kRun == 0 ? kRun : 1;
}

class ColumnKernel final : public Kernel {
 public:
  ColumnKernel(const Gpu& gpu, const Node& node) : processors_(gpu.properties.multiProcessorCount) {
    const std::array<std::string, 2> sources = column_sources(node);
    add_up_stripe_ = gpu.function(sources[0]);
    add_up_stripes_ = gpu.function(sources[1]);
  }

  Launch bind(const Call& call, Stream& any_stream) const override {
    // A second kernel costs as much as a thread takes for this many rows.
    constexpr int64_t kRowsWorthSplitting = 16;
    constexpr int64_t kWidestBlock = 32;
    constexpr int64_t kBlocksPerProcessor = 4;
    const int64_t columns = call.out[0][0];
    if (columns > INT32_MAX / kThreads) refuse("a tensor is too wide for one GPU kernel");
    const int64_t rows = element_count(call.in[0]) / columns;
    const int64_t runs = columns / run_of(*call.node);
    const auto across = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(runs, kWidestBlock)));
    const int64_t blocks = ceil_div(runs, across);
    const int64_t stripes = std::clamp<int64_t>(rows * across / kThreads / kRowsWorthSplitting, 1,
                                                ceil_div(processors_ * kBlocksPerProcessor, blocks));
    const size_t last_input = call.in.size() - 1;
    const size_t last_output = call.out.size() - 1;
    return {[=, this, &stream = CudaStream::of(any_stream)](const Buffers& buffers) {
              const Columns given{buffers.in(0),
                                  buffers.in(last_input / 2),
                                  buffers.in(last_input),
                                  buffers.out(0),
                                  buffers.out(last_output),
                                  buffers.scratch,
                                  rows,
                                  static_cast<int>(columns),
                                  static_cast<int>(stripes),
                                  static_cast<int>(across)};
              stream.launch_with(add_up_stripe_, {blocks * stripes, kThreads}, given);
              if (stripes > 1) stream.launch_with(add_up_stripes_, {ceil_div(columns * 32, kThreads), kThreads}, given);
            },
            2 * columns * stripes * size_of(call.output_type())};
  }

 private:
  int64_t processors_;
  Function add_up_stripe_, add_up_stripes_;
};

}  // namespace

std::array<std::string, 2> column_sources(const Node& node) {
  const size_t last = node.inputs().size() - 1;
  const auto source = [&](std::string_view function) {
    return format(R"(using X = {};
using Y = {};
using Center = {};
using Real = {};
constexpr bool kMoments = {}, kProducts = {};
constexpr int kRun = {};
{}
extern "C" __global__ void run(const Columns columns) {{ await_turn(); {}(columns); }}
)",
                  name_of(node.input(0).dtype()), name_of(node.input(last / 2).dtype()),
                  name_of(node.input(last).dtype()), name_of(node.types()[0].dtype), node.is(op::moments),
                  node.types().size() > 1, run_of(node), columns_text, function);
  };
  return {source("add_up_stripe"), source("add_up_stripes")};
}

bool accepts_columns(const Node& node) { return node.is(op::moments) || node.is(op::column_sums); }

std::unique_ptr<Kernel> compile_columns(const Gpu& gpu, const Node& node) {
  return std::make_unique<ColumnKernel>(gpu, node);
}

}  // namespace cntk::cuda
