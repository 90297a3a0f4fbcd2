// Convolution by cuDNN, with an autotuner that chooses among its engines.

#include <algorithm>
#include <array>

#include "base/error.h"
#include "cuda/convolution_graph.h"
#include "cuda/engine_trial.h"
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
  bool needs_repair = false;
};

/// The graphs take turns, as either may be the faster.
std::vector<Algorithm> algorithms_of(const std::vector<ConvolutionGraph>& graphs) {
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

/// The ways to run one call with cuDNN.
class Engines {
 public:
  /// With `is_bare`, the epilogue is left out. `bias` has the type of the result, or is null if cuDNN can't fuse.
  Engines(const Gpu& gpu, CudaStream& stream, const Call& call, const WindowSizes& window, bool is_bare, void* bias)
      : gpu_(gpu), stream_(stream), call_(call), window_(window), is_bare_(is_bare), bias_(bias) {
    check_fits_in_32_bits(std::max({element_count(call.in[0]), element_count(call.in[1]), element_count(call.out[0])}),
                          "elements in a tensor");
    const bool in_tf32 = gpu.uses_tf32 && call.output_type() == DType::f32;
    graphs_.emplace_back(call, window, false, in_tf32, stream.cudnn());
    if (bias != nullptr) graphs_.emplace_back(call, window, true, in_tf32, stream.cudnn());
  }

  /// Empty if cuDNN has no engine that is right.
  Launch best() const {
    Ints signature;
    for (const ConvolutionGraph& graph : graphs_)
      signature.insert(signature.end(), graph.signature.begin(), graph.signature.end());
    const Launch launch = launch_of(gpu_.autotune(signature, [&](bool may_time) { return choose(may_time); }));
    // What was chosen for a similar size may not take this one.
    return launch.run ? launch : launch_of(choose(false));
  }

 private:
  Launch launch_of(const Algorithm& algorithm) const {
    Launch launch = engine_launch(call_, algorithm.engine, graphs_[algorithm.graph].ids, bias_, stream_);
    if (!launch.run || algorithm.graph == kFused) return launch;
    if (algorithm.needs_repair) launch = with_repair(gpu_, stream_, call_, window_, std::move(launch));
    return is_bare_ ? launch : with_epilogue(gpu_, stream_, call_, std::move(launch));
  }

  Launch launch_of(const Ints& choice) const {
    if (choice.empty()) return {};
    const auto graph = static_cast<size_t>(choice[0]);
    const std::optional<Descriptor> engine = graphs_[graph].engine(std::span(choice).subspan(2));
    return engine ? launch_of(Algorithm{graph, *engine, choice[1] != 0}) : Launch{};
  }

  /// The fastest that is right among the first few algorithms, or else the first that is right: its graph, whether it
  /// needs repair, and its recipe. Empty if none is right.
  Ints choose(bool may_time) const {
    const size_t most_tried = may_time ? 12 : 1;
    std::vector<Algorithm> algorithms = algorithms_of(graphs_);
    if (algorithms.empty()) return {};
    EngineTrial trial(gpu_, stream_, call_, window_);
    std::vector<std::pair<float, size_t>> times;
    for (size_t i = 0, tried = 0; i < algorithms.size() && (tried < most_tried || times.empty()); ++i) {
      Algorithm& algorithm = algorithms[i];
      const Launch engine = engine_launch(call_, algorithm.engine, graphs_[algorithm.graph].ids, nullptr, stream_);
      if (!engine.run) continue;
      ++tried;
      const bool is_fused = algorithm.graph == kFused;
      const EngineTrial::Verdict verdict = trial.judge(engine, is_fused);
      algorithm.needs_repair = verdict == EngineTrial::Verdict::spreads;
      // An activation would hide what needs repair.
      if (verdict == EngineTrial::Verdict::wrong || (algorithm.needs_repair && is_fused)) continue;
      times.emplace_back(may_time ? trial.milliseconds(launch_of(algorithm)) : 0, i);
    }
    if (times.empty()) return {};
    const Algorithm& best = algorithms[std::ranges::min(times).second];
    Ints choice{static_cast<int64_t>(best.graph), best.needs_repair ? 1 : 0};
    std::ranges::copy(ConvolutionGraph::recipe_of(best.engine), std::back_inserter(choice));
    return choice;
  }

  const Gpu& gpu_;
  CudaStream& stream_;
  const Call& call_;
  const WindowSizes& window_;
  bool is_bare_;
  void* bias_;
  std::vector<ConvolutionGraph> graphs_;
};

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
    if (element_count(call.in[0]) == 0 || element_count(call.in[1]) == 0) return {};
    const WindowSizes window = evened(WindowSizes(call));
    if (window.has_spare_room()) return {};
    const bool is_forward = call.node->is(op::conv_nhwc) && !call.attributes().flag("transposed");
    if (is_forward || window.before == window.after)
      return Engines(gpu_, stream, call, window, is_bare_, bias_.get()).best();
    Launch launch =
        with_padding_written_out(gpu_, stream, call, window, [&](const Call& padded, const WindowSizes& plain) {
          return Engines(gpu_, stream, padded, plain, true, nullptr).best();
        });
    return is_bare_ || !launch.run ? launch : with_epilogue(gpu_, stream, call, std::move(launch));
  }

  /// Each size needs a trial of cuDNN's engines.
  bool foresee(const Call& /*call*/, Stream& /*stream*/) const override { return true; }

 private:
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
