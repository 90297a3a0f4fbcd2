#include <algorithm>
#include <mutex>
#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_threadpool.hpp>

#include "base/error.h"
#include "cpu/kernels.h"
#include "cpu/stream.h"
#include "exec/plain_launch.h"
#include "ops/leaves.h"
#include "ops/products.h"
#include "ops/windows.h"

namespace cntk::cpu {
namespace {

using Layout = dnnl::memory::desc;
constexpr auto kFloat = dnnl::memory::data_type::f32;
constexpr auto kInference = dnnl::prop_kind::forward_inference;
constexpr size_t kMaxSpatialAxes = 3;

/// Lends a session's threads to oneDNN.
class PoolAdapter final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit PoolAdapter(ThreadPool& pool) : pool_(pool) {}

  int get_num_threads() const override { return pool_.size(); }
  bool get_in_parallel() const override { return pool_.busy(); }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int count, const std::function<void(int, int)>& job) override {
    const int members = pool_.busy() ? 1 : std::min(count, pool_.size());
    pool_.run(members, [&](int member) {
      for (int i = member; i < count; i += members) job(i, count);
    });
  }

 private:
  ThreadPool& pool_;
};

/// A primitive with its arguments, each of which is one of the call's buffers or memory of our own.
class Primitive {
 public:
  Primitive(const dnnl::engine& engine, ThreadPool& pool)
      : engine_(engine), adapter_(pool), stream_(dnnl::threadpool_interop::make_stream(engine, &adapter_)) {
    // oneDNN divides the work when it makes a primitive. The setting belongs to the calling thread.
    dnnl_threadpool_interop_set_max_concurrency(pool.size());
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  }

  dnnl::stream& stream() { return stream_; }

  void add_memory(int role, const dnnl::memory& memory) {
    memories_.push_back(memory);
    arguments_.push_back({role, memory.get()});
  }

  void add_buffer(int role, const Layout& layout, size_t buffer) {
    add_memory(role, dnnl::memory(layout, engine_, DNNL_MEMORY_NONE));
    buffers_.emplace_back(memories_.back().get(), buffer);
  }

  static Launch launch(const std::shared_ptr<Primitive>& self, const dnnl::primitive_desc& description) {
    self->primitive_ = dnnl::primitive(description);
    self->add_buffer(DNNL_ARG_SCRATCHPAD, description.scratchpad_desc(), kScratch);
    return {[self](const Buffers& buffers) { self->run(buffers); }, description.scratchpad_desc().get_size()};
  }

  dnnl::primitive_attr attributes;

 private:
  static constexpr size_t kScratch = SIZE_MAX;

  void run(const Buffers& buffers) {
    for (const auto& [memory, buffer] : buffers_) {
      dnnl_memory_set_data_handle(memory, buffer == kScratch ? buffers.scratch : buffers.pointers[buffer]);
    }
    const dnnl_status_t status =
        dnnl_primitive_execute(primitive_.get(), stream_.get(), static_cast<int>(arguments_.size()), arguments_.data());
    if (status != dnnl_success) fail_device("oneDNN failed with status {}", static_cast<int>(status));
  }

  dnnl::engine engine_;
  PoolAdapter adapter_;
  dnnl::stream stream_;
  dnnl::primitive primitive_;
  std::vector<dnnl::memory> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
  std::vector<std::pair<dnnl_memory_t, size_t>> buffers_;
};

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
Layout weights_layout(const Node& node) {
  Extents extents = constant_of(node.input(kWeights))->extents();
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

dnnl::post_ops epilogue_of(const Node& node, const Layout& result) {
  using dnnl::algorithm;
  dnnl::post_ops steps;
  if (node.inputs().size() > kResidual) steps.append_binary(algorithm::binary_add, result);
  const std::optional<Fn> activation = activation_of(node);
  if (activation == Fn::relu) steps.append_eltwise(algorithm::eltwise_relu, 0, 0);
  if (activation == Fn::sigmoid) steps.append_eltwise(algorithm::eltwise_logistic, 0, 0);
  if (activation == Fn::tanh) steps.append_eltwise(algorithm::eltwise_tanh, 0, 0);
  if (activation == Fn::elu) steps.append_eltwise(algorithm::eltwise_elu, 1, 0);
  if (activation == Fn::relu6) steps.append_eltwise(algorithm::eltwise_clip_v2, 0, 6);
  if (activation == Fn::gelu) steps.append_eltwise(algorithm::eltwise_gelu_erf, 0, 0);
  if (activation == Fn::gelu_tanh) steps.append_eltwise(algorithm::eltwise_gelu_tanh, 0, 0);
  if (activation == Fn::silu) steps.append_eltwise(algorithm::eltwise_swish, 1, 0);
  if (activation == Fn::hard_swish) steps.append_eltwise(algorithm::eltwise_hardswish, 1.0F / 6, 0.5F);
  return steps;
}

class OneDnnKernel final : public Kernel {
 public:
  // Each packed copy is saved as its layout, and then its bytes.
  void prepare(std::span<const Tensor> saved) override {
    for (; saved.size() >= 2; saved = saved.subspan(2)) {
      const Layout layout(std::vector(saved[0].data<uint8_t>(), saved[0].data<uint8_t>() + saved[0].bytes()));
      if (layout.get_size() != saved[1].bytes()) fail("the packed weights are damaged");
      packed_.emplace_back(dnnl::memory(layout, engine_, saved[1].data()), saved[1]);
    }
  }

  std::vector<Tensor> packed() const override {
    const std::scoped_lock lock(mutex_);
    std::vector<Tensor> saved;
    for (const auto& [memory, bytes] : packed_) {
      const std::vector<uint8_t> layout = memory.get_desc().get_blob();
      saved.insert(saved.end(), {Tensor::copy_of(layout.data(), DType::u8, {std::ssize(layout)}, DType::u8), bytes});
    }
    return saved;
  }

  Launch bind(const Call& call, Stream& stream) const override try {
    ThreadPool& pool = CpuStream::pool_of(stream);
    const auto primitive = std::make_shared<Primitive>(engine_, pool);
    const dnnl::primitive_desc description = call.node->is(op::conv_last)   ? describe_conv(call, *primitive)
                                             : call.node->is(op::pool_last) ? describe_pool(call, *primitive)
                                                                            : describe_matmul(call, *primitive);
    return description ? Primitive::launch(primitive, description) : plain_launch(call, &pool);
  } catch (const dnnl::error& error) {
    fail_device("oneDNN: {}", error.what());
  }

 private:
  dnnl::primitive_desc describe_conv(const Call& call, Primitive& primitive) const {
    const WindowSizes window(call);
    const Layout x = channels_last(call.in[0]);
    const Layout bias = row_major(call.in[kBias]);
    const Layout result = channels_last(call.out[0]);
    const Layout given = weights_layout(*call.node);
    const Layout weights(given.get_dims(), kFloat, dnnl::memory::format_tag::any);
    const Ints gaps = gaps_of(window.dilations);
    primitive.attributes.set_post_ops(epilogue_of(*call.node, result));
    dnnl::primitive_desc description;
    if (call.attributes().flag("transposed")) {
      description = dnnl::deconvolution_forward::primitive_desc(
          engine_, kInference, dnnl::algorithm::deconvolution_direct, x, weights, bias, result, window.strides, gaps,
          window.before, window.after, primitive.attributes);
    } else {
      description = dnnl::convolution_forward::primitive_desc(engine_, kInference, dnnl::algorithm::convolution_direct,
                                                              x, weights, bias, result, window.strides, gaps,
                                                              window.before, window.after, primitive.attributes);
    }
    primitive.add_buffer(DNNL_ARG_SRC, x, 0);
    primitive.add_buffer(DNNL_ARG_BIAS, bias, kBias);
    primitive.add_buffer(DNNL_ARG_DST, result, call.in.size());
    if (call.in.size() > kResidual)
      primitive.add_buffer(DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1, result, kResidual);
    dnnl::memory original(given, engine_, constant_of(call.node->input(kWeights))->data());
    primitive.add_memory(DNNL_ARG_WEIGHTS, packed_as(original, description.weights_desc(), primitive.stream()));
    return description;
  }

  /// Empty where oneDNN declines, as for a window that lies wholly in the padding.
  dnnl::primitive_desc describe_pool(const Call& call, Primitive& primitive) const {
    using dnnl::algorithm;
    const WindowSizes window(call);
    const algorithm kind = !call.attributes().flag("average")        ? algorithm::pooling_max
                           : call.attributes().flag("count_padding") ? algorithm::pooling_avg_include_padding
                                                                     : algorithm::pooling_avg_exclude_padding;
    const Layout x = channels_last(call.in[0]);
    const Layout result = channels_last(call.out[0]);
    primitive.add_buffer(DNNL_ARG_SRC, x, 0);
    primitive.add_buffer(DNNL_ARG_DST, result, 1);
    for (size_t axis = 0; axis < window.kernel.size(); ++axis) {
      if (std::max(window.before[axis], window.after[axis]) >= window.kernel[axis]) return {};
    }
    return dnnl::pooling_forward::primitive_desc(engine_, kInference, kind, x, result, window.strides, window.kernel,
                                                 gaps_of(window.dilations), window.before, window.after,
                                                 primitive.attributes, true);
  }

  /// Empty for a product so small that making a primitive would cost more than it saves.
  dnnl::primitive_desc describe_matmul(const Call& call, Primitive& primitive) const {
    constexpr int64_t kSmallProduct = 1 << 14;
    const int64_t k = call.in[0].back();
    const int64_t n = call.out[0].back();
    if (element_count(call.out[0]) * k < kSmallProduct) return {};
    const int64_t batch = element_count(call.in[1]) / (k * n);
    const int64_t m = element_count(call.out[0]) / (batch * n);
    const std::array layouts{row_major({batch, m, k}), row_major({batch, k, n}), row_major({batch, m, n})};
    primitive.add_buffer(DNNL_ARG_SRC, layouts[0], 0);
    primitive.add_buffer(DNNL_ARG_WEIGHTS, layouts[1], 1);
    primitive.add_buffer(DNNL_ARG_DST, layouts[2], 2);
    return dnnl::matmul::primitive_desc(engine_, layouts[0], layouts[1], layouts[2], primitive.attributes);
  }

  /// The weights are packed once for each layout that oneDNN asks for; it has only a few.
  dnnl::memory packed_as(dnnl::memory& original, const Layout& layout, dnnl::stream& stream) const {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(packed_, layout, [](const auto& copy) { return copy.first.get_desc(); });
    if (found != packed_.end()) return found->first;
    const Tensor bytes(DType::u8, {static_cast<int64_t>(layout.get_size())});
    dnnl::memory memory(layout, engine_, bytes.data());
    dnnl::reorder(original, memory).execute(stream, original, memory);
    stream.wait();
    return packed_.emplace_back(memory, bytes).first;
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  mutable std::mutex mutex_;
  mutable std::vector<std::pair<dnnl::memory, Tensor>> packed_;
};

}  // namespace

bool accepts_onednn(const Node& node) {
  if (node.is(op::matmul)) return true;
  if (!node.is(op::pool_last) && !(node.is(op::conv_last) && node.input(kWeights).is(op::constant))) return false;
  const Shape& pads = node.attributes().shape("pads");
  return pads.size() <= kMaxSpatialAxes && std::ranges::all_of(pads, [](const Dim& pad) { return min(pad, 0) == 0; });
}

std::unique_ptr<Kernel> compile_onednn(const Node& /*node*/) { return std::make_unique<OneDnnKernel>(); }

std::string onednn_version() {
  const dnnl_version_t* version = dnnl_version();
  return format("{}.{}.{}", version->major, version->minor, version->patch);
}

}  // namespace cntk::cpu
