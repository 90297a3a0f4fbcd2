#include "cuda/convolution_graph.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "ops/conv_pool.h"
#include "ops/matmul.h"
#include "ops/training.h"

namespace cntk::cuda {
namespace {

/// cuDNN wants at least two spatial axes.
Ints at_least_planar(Ints values, int64_t filler) {
  if (values.size() == 1) values.insert(values.begin(), filler);
  return values;
}

/// cuDNN's names for the parts of a convolution or of one of its gradients. The operands are in the node's order.
struct Direction {
  cudnnBackendDescriptorType_t operation;
  Descriptor::Name alpha, beta, settings, first, second, result;
};

#define CNTK_DIRECTION(operation, prefix, first, second, result)                                                     \
  Direction {                                                                                                        \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##operation##_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_ALPHA, \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_BETA, CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_CONV_DESC,     \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##first, CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##second,   \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##result                                                         \
  }

Direction direction_of(const Node& node) {
  if (node.is(op::conv_weight_gradient)) return CNTK_DIRECTION(BACKWARD_FILTER, BWD_FILTER, X, DY, DW);
  if (node.attributes().flag("transposed")) return CNTK_DIRECTION(BACKWARD_DATA, BWD_DATA, DY, W, DX);
  return CNTK_DIRECTION(FORWARD, FORWARD, X, W, Y);
}

#undef CNTK_DIRECTION

}  // namespace

ConvolutionGraph::ConvolutionGraph(const Call& call, const WindowSizes& window, bool fused, bool in_tf32,
                                   cudnnHandle_t handle)
    : signature{in_tf32 ? -1 : static_cast<int64_t>(call.output_type())}, type_(call.output_type()), in_tf32_(in_tf32) {
  const bool adds_residual = fused && call.in.size() > kResidual;
  const bool activates = fused && activation_of(*call.node);
  int steps_left = (fused ? 1 : 0) + (adds_residual ? 1 : 0) + (activates ? 1 : 0);
  const auto next_result = [&] {
    const int64_t later = steps_left--;
    return tensor(std::ssize(call.in) + later, call.out[0], later > 0);
  };

  // The order is that of cuDNN's ready-made fused kernels.
  Descriptor result = next_result();
  std::vector<Descriptor> operations{convolution(call, window, result)};
  const auto append = [&](cudnnPointwiseMode_t mode, std::vector<Descriptor> operands) {
    operands.insert(operands.begin(), std::exchange(result, next_result()));
    operations.push_back(pointwise(mode, computed_as(type_), operands, result));
  };
  if (adds_residual) append(CUDNN_POINTWISE_ADD, {tensor(kResidual, call.out[0])});
  if (fused) {
    Extents channels(call.out[0].size(), 1);
    channels.back() = call.out[0].back();
    append(CUDNN_POINTWISE_ADD, {tensor(kBias, channels)});
  }
  if (activates) append(CUDNN_POINTWISE_RELU_FWD, {});
  is_supported_ = graph_.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
                      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
                      .try_finalize();
}

Descriptor ConvolutionGraph::tensor(int64_t id, Extents channels_last, bool is_virtual) {
  Extents sizes = std::move(channels_last);
  signature.push_back(id);
  // Batches and images of about one size share their trials: those cost as much as hundreds of calls.
  constexpr int64_t kWidestFilter = 16;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const bool is_exact = axis + 1 == sizes.size() || (axis > 0 && sizes[axis] <= kWidestFilter);
    signature.push_back(is_exact ? sizes[axis] : -std::bit_width(static_cast<uint64_t>(sizes[axis] - 1)));
  }
  if (!is_virtual) ids.push_back(id);
  if (sizes.size() == 3) sizes.insert(sizes.begin() + 1, 1);
  // In a loop, an operand may begin at any sample.
  const int64_t sample_bytes = element_count(std::span(sizes).subspan(1)) * static_cast<int64_t>(size_of(type_));
  const int64_t alignment = id == 0 || id == kResidual ? std::min<int64_t>(sample_bytes & -sample_bytes, 16) : 16;
  Ints strides = row_major_strides(sizes);
  for (Ints* values : {&sizes, &strides}) std::rotate(values->begin() + 1, values->end() - 1, values->end());
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn_type(is_virtual ? computed_as(type_) : type_))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, sizes)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, alignment)
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
      .finalize();
}

Descriptor ConvolutionGraph::convolution(const Call& call, const WindowSizes& window, const Descriptor& result) {
  const Direction direction = direction_of(*call.node);
  signature.push_back(direction.operation);
  for (const Ints* values : {&window.strides, &window.dilations, &window.before, &window.after})
    signature.insert(signature.end(), values->begin(), values->end());

  const Descriptor settings =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn_type(computed_as(type_)))
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, std::max<int64_t>(std::ssize(window.kernel), 2))
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, at_least_planar(window.strides, 1))
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, at_least_planar(window.dilations, 1))
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, at_least_planar(window.before, 0))
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, at_least_planar(window.after, 0))
          .finalize();
  Descriptor operation(direction.operation);
  // cuDNN reads a factor only if it is given in the type of the arithmetic.
  const auto set_factor = [&](Descriptor::Name name, float factor) {
    type_ == DType::f64 ? operation.set(name, CUDNN_TYPE_DOUBLE, double{factor})
                        : operation.set(name, CUDNN_TYPE_FLOAT, factor);
  };
  set_factor(direction.alpha, 1);
  set_factor(direction.beta, 0);
  return operation.set(direction.settings, settings)
      .set(direction.first, tensor(0, call.in[0]))
      .set(direction.second, tensor(1, call.in[1]))
      .set(direction.result, result)
      .finalize();
}

bool ConvolutionGraph::is_acceptable(const Descriptor& configuration) const {
  const Descriptor engine = configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  const auto numerics = engine.get<cudnnBackendNumericalNote_t>(
      CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  const auto behaviour = engine.get<cudnnBackendBehaviorNote_t>(
      CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  // Tensor cores would round float32 to TF32.
  const auto loses_precision = [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && type_ == DType::f32 && !in_tf32_);
  };
  return std::ranges::none_of(numerics, loses_precision) &&
         std::ranges::count(behaviour, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

std::vector<Descriptor> ConvolutionGraph::engines() const {
  constexpr int64_t kMostConsidered = 48;
  std::vector<Descriptor> all;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    if (!is_supported_ || !heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph_)
                               .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
                               .try_finalize())
      continue;
    std::ranges::copy_if(
        heuristics.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMostConsidered),
        std::back_inserter(all), [&](const Descriptor& engine) { return is_acceptable(engine); });
  }
  return all;
}

Ints ConvolutionGraph::recipe_of(const Descriptor& configuration) {
  Ints recipe = configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)
                    .at(0)
                    .get<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1);
  for (const Descriptor& knob : configuration.get(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                                                  CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS)) {
    recipe.push_back(knob.get<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1).at(0));
    recipe.push_back(knob.get<int64_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, 1).at(0));
  }
  return recipe;
}

std::optional<Descriptor> ConvolutionGraph::engine(std::span<const int64_t> recipe) const {
  Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  if (!is_supported_ || !engine.set(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph_)
                             .set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, recipe[0])
                             .try_finalize())
    return std::nullopt;
  std::vector<Descriptor> knobs;
  for (size_t i = 1; i < recipe.size(); i += 2) {
    knobs.emplace_back(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR)
        .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, static_cast<cudnnBackendKnobType_t>(recipe[i]))
        .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, recipe[i + 1])
        .finalize();
  }
  Descriptor configuration(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  configuration.set(CUDNN_ATTR_ENGINECFG_ENGINE, engine);
  if (!knobs.empty()) configuration.set(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, knobs);
  return configuration.try_finalize() && is_acceptable(configuration) ? std::optional(configuration) : std::nullopt;
}

}  // namespace cntk::cuda
