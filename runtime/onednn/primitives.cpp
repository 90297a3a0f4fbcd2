// Convolution, and the gradients of convolution and pooling, as oneDNN's primitives.

#include <algorithm>

#include "base/error.h"
#include "base/version.h"
#include "chain.h"
#include "cntk/eval.h"
#include "ops/conv_pool.h"
#include "ops/leaves.h"
#include "ops/matmul.h"
#include "ops/training.h"

namespace cntk::cpu {
namespace {

using Layout = dnnl::memory::desc;
using Memory = OneDnnChain::Memory;
constexpr auto kFloat = dnnl::memory::data_type::f32;
constexpr auto kInference = dnnl::prop_kind::forward_inference;
constexpr auto kTraining = dnnl::prop_kind::forward_training;
constexpr auto kDirect = dnnl::algorithm::convolution_direct;

Layout row_major(const Extents& extents) { return {extents, kFloat, row_major_strides(extents)}; }

/// oneDNN names the channel axis second, wherever it lies in memory.
void put_last_second(Ints& values) { std::rotate(values.begin() + 1, values.end() - 1, values.end()); }

Layout channels_last(Extents extents) {
  using Tag = dnnl::memory::format_tag;
  put_last_second(extents);
  return {extents, kFloat, std::array{Tag::nwc, Tag::nhwc, Tag::ndhwc}.at(extents.size() - 3)};
}

Ints gaps_of(Ints dilations) {
  for (int64_t& dilation : dilations) --dilation;
  return dilations;
}

/// Our weights, as oneDNN's [groups,] outputs, inputs, kernel.
Layout weights_layout(const Node& node, Extents extents) {
  Ints strides = row_major_strides(extents);
  put_last_second(extents);
  put_last_second(strides);
  const int64_t groups = node.attributes().integer("groups");
  extents[0] /= groups;
  const int64_t group_stride = extents[0] * strides[0];
  if (node.attributes().flag("transposed")) {
    std::swap(extents[0], extents[1]);
    std::swap(strides[0], strides[1]);
  }
  if (groups > 1) {
    extents.insert(extents.begin(), groups);
    strides.insert(strides.begin(), group_stride);
  }
  return {extents, kFloat, strides};
}

/// Lets oneDNN choose.
Layout any_like(const Layout& layout) { return {layout.get_dims(), kFloat, dnnl::memory::format_tag::any}; }

/// Numbers that tell layouts apart. oneDNN's own serialisation won't do for a file: it is read back without any check.
Ints signature_of(const Layout& layout) {
  Ints numbers;
  for (const Ints& part :
       {layout.get_padded_dims(), layout.get_strides(), layout.get_inner_blks(), layout.get_inner_idxs()})
    numbers.insert(numbers.end(), part.begin(), part.end());
  return numbers;
}

// These add nothing where oneDNN declines.

void add_convolution(const Call& call, const OneDnnHost& host, OneDnnChain& chain) {
  const Node& node = *call.node;
  const WindowSizes window(call);
  const Memory x = chain.buffer(0, channels_last(call.in[0]));
  const Memory result = chain.buffer(call.in.size(), channels_last(call.out[0]));
  const Layout given = weights_layout(node, call.in[kWeights]);
  const Layout bias = uniform_number(node.input(kBias)) == 0 ? Layout() : row_major(call.in[kBias]);
  const Ints gaps = gaps_of(window.dilations);
  dnnl::primitive_attr attributes = OneDnnChain::attributes();
  dnnl::post_ops sum;
  if (call.in.size() > kResidual) sum.append_binary(dnnl::algorithm::binary_add, result.get_desc());
  attributes.set_post_ops(sum);
  dnnl::primitive_desc description;
  if (node.attributes().flag("transposed")) {
    description = dnnl::deconvolution_forward::primitive_desc(
        chain.engine(), kInference, dnnl::algorithm::deconvolution_direct, x.get_desc(), any_like(given), bias,
        result.get_desc(), window.strides, gaps, window.before, window.after, attributes, true);
  } else {
    description = dnnl::convolution_forward::primitive_desc(chain.engine(), kInference, kDirect, x.get_desc(),
                                                            any_like(given), bias, result.get_desc(), window.strides,
                                                            gaps, window.before, window.after, attributes, true);
  }
  if (!description) return;
  Memory weights;
  if (const Tensor* known = constant_of(node.input(kWeights))) {
    Memory original(given, chain.engine(), known->data());
    const Layout layout = description.weights_desc();
    const auto pack = [&](void* to) {
      Memory packed(layout, chain.engine(), to);
      dnnl::reorder(original, packed).execute(chain.stream(), original, packed);
      chain.stream().wait();
    };
    weights = {layout, chain.engine(), host.packed_weights(signature_of(layout), layout.get_size(), pack)};
  } else {
    weights = chain.scratch(description.weights_desc());
    chain.add_reorder(chain.buffer(kWeights, given), weights);
  }
  OneDnnChain::Arguments arguments{{DNNL_ARG_SRC, x}, {DNNL_ARG_WEIGHTS, weights}, {DNNL_ARG_DST, result}};
  if (!bias.is_zero()) arguments.emplace_back(DNNL_ARG_BIAS, chain.buffer(kBias, bias));
  if (call.in.size() > kResidual) {
    arguments.emplace_back(DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1,
                           chain.buffer(kResidual, result.get_desc()));
  }
  chain.add(description, arguments);
}

void add_weight_gradient(const Call& call, OneDnnChain& chain) {
  const WindowSizes window(call);
  const Layout x = channels_last(call.in[0]);
  const Layout gradient = channels_last(call.in[1]);
  const Layout result = weights_layout(*call.node, call.out[0]);
  const Ints gaps = gaps_of(window.dilations);
  const dnnl::convolution_forward::primitive_desc forward(chain.engine(), kTraining, kDirect, x, any_like(result),
                                                          gradient, window.strides, gaps, window.before, window.after,
                                                          {}, true);
  if (!forward) return;
  const dnnl::convolution_backward_weights::primitive_desc description(
      chain.engine(), kDirect, x, any_like(result), gradient, window.strides, gaps, window.before, window.after,
      forward, OneDnnChain::attributes(), true);
  if (!description) return;
  const Memory packed = chain.scratch(description.diff_weights_desc());
  chain.add(description, {{DNNL_ARG_SRC, chain.buffer(0, x)},
                          {DNNL_ARG_DIFF_DST, chain.buffer(1, gradient)},
                          {DNNL_ARG_DIFF_WEIGHTS, packed}});
  chain.add_reorder(packed, chain.buffer(2, result));
}

void add_pooling_gradient(const Call& call, OneDnnChain& chain) {
  using dnnl::algorithm;
  const WindowSizes window(call);
  // It has no answer for a window that meets only padding.
  for (size_t axis = 0; axis < window.kernel.size(); ++axis) {
    if (std::max(window.before[axis], window.after[axis]) >= window.kernel[axis] ||
        window.dilations[axis] > window.wide[axis])
      return;
  }
  const algorithm kind = !call.attributes().flag("average")        ? algorithm::pooling_max
                         : call.attributes().flag("count_padding") ? algorithm::pooling_avg_include_padding
                                                                   : algorithm::pooling_avg_exclude_padding;
  const Layout x = channels_last(call.in[0]);
  const Layout pooled = channels_last(call.in[1]);
  const Ints gaps = gaps_of(window.dilations);
  const dnnl::pooling_forward::primitive_desc forward(chain.engine(), kTraining, kind, x, pooled, window.strides,
                                                      window.kernel, gaps, window.before, window.after,
                                                      OneDnnChain::attributes(), true);
  if (!forward) return;

  const dnnl::pooling_backward::primitive_desc backward(chain.engine(), kind, x, pooled, window.strides, window.kernel,
                                                        gaps, window.before, window.after, forward,
                                                        OneDnnChain::attributes(), true);
  if (!backward) return;
  OneDnnChain::Arguments arguments{{DNNL_ARG_DIFF_DST, chain.buffer(1, pooled)},
                                   {DNNL_ARG_DIFF_SRC, chain.buffer(call.in.size(), x)}};
  if (kind == algorithm::pooling_max) {
    // Pooling again finds where the maxima lie.
    arguments.emplace_back(DNNL_ARG_WORKSPACE, chain.scratch(forward.workspace_desc()));
    chain.add(forward, {{DNNL_ARG_SRC, chain.buffer(0, x)}, {DNNL_ARG_DST, chain.scratch(pooled)}, arguments.back()});
  }
  chain.add(backward, arguments);
}

Launch bind(const Call& call, const OneDnnHost& host) try {
  // It is never freed: a thread may still be scoring when the process ends.
  static const auto& engine = *new dnnl::engine(dnnl::engine::kind::cpu, 0);
  const auto chain = std::make_shared<OneDnnChain>(engine, host);
  if (call.node->is(op::conv_nhwc)) {
    add_convolution(call, host, *chain);
  } else if (call.node->is(op::conv_weight_gradient)) {
    add_weight_gradient(call, *chain);
  } else {
    add_pooling_gradient(call, *chain);
  }
  return chain->is_empty() ? Launch{} : OneDnnChain::launch(chain);
} catch (const dnnl::error& error) {
  if (error.status == dnnl_out_of_memory) throw std::bad_alloc();
  fail_device("oneDNN: {}", error.what());
}

std::string library_version() {
  const dnnl_version_t* version = dnnl_version();
  return format("{}.{}.{}", version->major, version->minor, version->patch);
}

}  // namespace
}  // namespace cntk::cpu

extern "C" CNTK_EVAL_API const cntk::cpu::OneDnnModule* cntk_onednn_module(const char* build) {
  static constexpr cntk::cpu::OneDnnModule kModule{cntk::cpu::bind, cntk::cpu::library_version};
  return std::string_view(build) == cntk::version() ? &kModule : nullptr;
}
