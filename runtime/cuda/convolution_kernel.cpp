// Convolution by cuDNN, with an autotuner that chooses among its engines.

#include <algorithm>
#include <array>

#include "base/error.h"
#include "cuda/convolution_graph.h"
#include "cuda/generic_kernel.h"
#include "cuda/kernels.h"
#include "cuda/uneven_padding.h"
#include "ops/conv_pool.h"
#include "ops/leaves.h"
#include "ops/matmul.h"
#include "ops/training.h"

namespace cntk::cuda {
namespace {

/// The position, after the plain one, of the graph that has the epilogue too.
constexpr size_t kFused = 1;

/// Empty if the engine turns out not to suit, or wants far more memory than the tensors take.
Launch engine_launch(const Call& call, const Descriptor& engine, const Ints& ids, void* bias, CudaStream& stream) {
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  if (!plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, stream.cudnn())
           .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine)
           .try_finalize())
    return {};
  const size_t workspace = workspace_bytes(plan);
  constexpr size_t kAlwaysAllowed = 64 << 20;
  if (workspace >
      kAlwaysAllowed + 4 * (element_count(call.in[0]) + element_count(call.out[0])) * size_of(call.output_type()))
    return {};
  return {[&stream, plan, ids, bias](const Buffers& buffers) {
            std::array<const void*, kResidual + 2> addresses{};
            std::ranges::transform(ids, addresses.begin(), [&](int64_t id) {
              return id == kBias && bias != nullptr ? bias : buffers.pointers[id];
            });
            execute(stream.cudnn(), plan, ids, addresses, buffers.scratch);
          },
          workspace};
}

/// An engine of one of a call's graphs.
struct Algorithm {
  size_t graph;
  Descriptor engine;
};

/// The graphs take turns, as either may be the faster.
std::vector<Algorithm> ways_of(const std::vector<ConvolutionGraph>& graphs) {
  std::vector<std::pair<size_t, Algorithm>> ranked;
  for (size_t graph = graphs.size(); graph-- > 0;) {
    size_t rank = 0;
    for (const Descriptor& engine : graphs[graph].engines())
      ranked.emplace_back(rank += graph == kFused ? 1 : 2, Algorithm{graph, engine});
  }
  std::ranges::stable_sort(ranked, {}, &std::pair<size_t, Algorithm>::first);
  std::vector<Algorithm> algorithms;
  for (auto& [rank, algorithm] : ranked) algorithms.push_back(std::move(algorithm));
  return algorithms;
}

/// Times the first few algorithms that work, on buffers of their own. Gives the best one's recipe and then its graph,
/// or nothing.
Ints find_fastest(const Gpu& gpu, CudaStream& stream, const Call& call, const std::vector<Algorithm>& algorithms,
                  const std::function<Launch(const Algorithm&)>& launch_of) {
  std::vector<std::shared_ptr<std::byte>> memory;
  std::vector<void*> pointers;
  for (size_t i = 0; i <= call.in.size(); ++i) {
    const size_t bytes = i < call.in.size() ? element_count(call.in[i]) * size_of(call.input_type(i))
                                            : element_count(call.out[0]) * size_of(call.output_type());
    pointers.push_back(memory.emplace_back(gpu.allocate(bytes)).get());
    // A byte that makes a small number in every type.
    constexpr int kFiller = 0x2c;
    stream.fill(pointers.back(), kFiller, bytes);
  }
  constexpr size_t kMostTimed = 12;
  std::vector<std::pair<float, size_t>> times;
  for (size_t i = 0; i < algorithms.size() && times.size() < kMostTimed; ++i) {
    const Launch launch = launch_of(algorithms[i]);
    if (!launch.run) continue;
    const std::shared_ptr<std::byte> scratch = gpu.allocate(launch.scratch_bytes);
    times.emplace_back(stream.time([&] { launch.run({pointers.data(), call.in.size(), scratch.get()}); }), i);
  }
  if (times.empty()) return {};
  const Algorithm& best = algorithms[std::ranges::min(times).second];
  Ints recipe = ConvolutionGraph::recipe_of(best.engine);
  recipe.push_back(static_cast<int64_t>(best.graph));
  return recipe;
}

class ConvolutionKernel final : public Kernel {
 public:
  ConvolutionKernel(const Gpu& gpu, const Node& node)
      : gpu_(gpu),
        is_bare_(!node.is(op::conv_nhwc) || (!has_epilogue(node) && uniform_number(node.input(kBias)) == 0)) {
    const bool fuses = !is_bare_ && node.input(kBias).is(op::constant) && !node.attributes().flag("transposed") &&
                       activation_of(node).value_or(Fn::relu) == Fn::relu;
    if (fuses) bias_ = gpu.upload(constant_of(node.input(kBias))->converted(node.types()[0].dtype));
  }

  Launch bind(const Call& call, Stream& any_stream) const override {
    CudaStream& stream = CudaStream::of(any_stream);
    if (element_count(call.in[0]) == 0) return portable_launch(call, stream);
    const WindowSizes window = evened(WindowSizes(call));
    const bool is_forward = call.node->is(op::conv_nhwc) && !call.attributes().flag("transposed");
    if (is_forward || window.before == window.after) {
      Launch launch = library_launch(call, window, is_bare_, stream);
      return launch.run ? launch : portable_launch(call, stream);
    }
    Launch launch = with_padding_written_out(
        gpu_, stream, call, window,
        [&](const Call& padded, const WindowSizes& plain) { return library_launch(padded, plain, true, stream); });
    if (!launch.run) return portable_launch(call, stream);
    return is_bare_ ? launch : with_epilogue(gpu_, stream, call, std::move(launch));
  }

 private:
  /// Empty if cuDNN declines.
  Launch library_launch(const Call& call, const WindowSizes& window, bool is_bare, CudaStream& stream) const {
    check_fits_in_32_bits(std::max({element_count(call.in[0]), element_count(call.in[1]), element_count(call.out[0])}),
                          "elements in a tensor");
    std::vector<ConvolutionGraph> graphs{{call, window, false, stream.cudnn()}};
    Ints signature = graphs[0].signature;
    if (bias_) {
      const Ints& more = graphs.emplace_back(call, window, true, stream.cudnn()).signature;
      signature.insert(signature.end(), more.begin(), more.end());
    }
    const auto launch_of = [&](const Algorithm& algorithm) {
      Launch launch = engine_launch(call, algorithm.engine, graphs[algorithm.graph].ids, bias_.get(), stream);
      return algorithm.graph == kFused || is_bare || !launch.run ? launch
                                                                 : with_epilogue(gpu_, stream, call, std::move(launch));
    };

    const Ints fastest =
        gpu_.autotune(signature, [&] { return find_fastest(gpu_, stream, call, ways_of(graphs), launch_of); });
    if (!fastest.empty()) {
      const auto graph = static_cast<size_t>(fastest.back());
      const std::optional<Descriptor> engine = graphs[graph].engine(std::span(fastest).first(fastest.size() - 1));
      if (Launch launch = engine ? launch_of({graph, *engine}) : Launch{}; launch.run) return launch;
    }
    for (const Algorithm& algorithm : ways_of(graphs)) {
      if (Launch launch = launch_of(algorithm); launch.run) return launch;
    }
    return {};
  }

  /// For the shapes that cuDNN declines. The portable kernel adds a bias itself, so it is given zeros.
  Launch portable_launch(const Call& call, CudaStream& stream) const {
    if (is_bare_) return generic_kernel(gpu_, stream, call);
    Call plain = call;
    plain.in.resize(kResidual);
    const auto zeros = gpu_.upload(Tensor::filled(call.input_type(kBias), call.in[kBias], 0));
    return with_epilogue(gpu_, stream, call,
                         {[zeros, run = generic_kernel(gpu_, stream, plain).run](const Buffers& buffers) {
                           const std::array<void*, 4> pointers{buffers.pointers[0], buffers.pointers[kWeights],
                                                               zeros.get(), buffers.out()};
                           run({pointers.data(), kResidual});
                         }});
  }

  const Gpu& gpu_;
  bool is_bare_;  // nothing follows the convolution itself
  std::shared_ptr<std::byte> bias_;
};

}  // namespace

bool accepts_convolution(const Node& node) {
  constexpr size_t kMostSpatialAxes = 3;
  if (!node.is(op::conv_nhwc) && !node.is(op::conv_weight_gradient)) return false;
  const Shape& pads = node.attributes().shape("pads");
  return pads.size() <= kMostSpatialAxes && std::ranges::all_of(pads, [](const Dim& pad) { return min(pad, 0) == 0; });
}

std::unique_ptr<Kernel> compile_convolution(const Gpu& gpu, const Node& node) {
  return std::make_unique<ConvolutionKernel>(gpu, node);
}

}  // namespace cntk::cuda
