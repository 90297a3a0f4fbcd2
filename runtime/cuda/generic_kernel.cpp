// Generic kernels: portable functors and row reductions, compiled by NVRTC.

#include "cuda/generic_kernel.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "cuda/embedded.h"
#include "ops/attention.h"
#include "ops/checks.h"
#include "ops/conv_pool.h"
#include "ops/normalization.h"
#include "ops/portable.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"
#include "ops/training.h"

namespace cntk::cuda {
namespace {

/// The neighbouring results that a thread of a portable kernel takes. See device/runs.cuh.
int64_t run_of(const Call& call) {
  // Few elements are better spread over more threads.
  constexpr int64_t kFewest = 1 << 12;
  const Node& node = *call.node;
  const bool pools = node.is(op::pool_nhwc) || node.is(op::pool_maxima) || node.is(op::pool_gradient);
  if ((!pools && !node.is(op::gather)) || element_count(call.out[0]) < kFewest) return 1;
  const Shape& shape = node.input(0).shape();
  const Dim inner = pools ? shape.back() : product(axes_of(shape, node.attributes().integer("axis") + 1));
  // In a loop an operand may begin at any row, and only a fixed size is sure to divide a row.
  if (!inner.is_constant()) return 1;
  return std::gcd(inner.constant(), is_half(call.input_type(0)) || is_half(call.output_type()) ? 8 : 4);
}

}  // namespace

bool has_row_kernel(const Node& node) {
  // These two keep a row in registers.
  constexpr int64_t kWidestNormalized = 1 << 14;
  constexpr int64_t kWidestHead = 256;
  if (node.is(op::normalize)) {
    const Dim& width = node.input(0).dim(-1);
    return !node.attributes().has("groups") && width.is_constant() && width != 0 &&
           width.constant() <= kWidestNormalized;
  }
  if (node.is(op::attention))
    return node.types()[0].dtype != DType::f64 && std::ranges::max(node.attributes().ints("widths")) <= kWidestHead;
  if (!node.is(op::reduce) && !node.is(op::top_k)) return node.is(op::softmax);
  constexpr int64_t kShortest = 16;
  const Value& x = node.input(0);
  const int64_t axis = node.attributes().integer("axis");
  const Dim& width = x.shape()[axis];
  if (!is_real(x.dtype()) || product(axes_of(x.shape(), axis + 1)) != 1 ||
      (width.is_constant() && width.constant() < kShortest))
    return false;
  if (node.is(op::top_k)) return node.attributes().integer("k") == 1 && node.attributes().flag("largest");
  const std::string& kind = node.attributes().text("kind");
  return kind == "sum" || kind == "mean" || (width.is_constant() && (kind == "max" || kind == "min"));
}

ItemCode::ItemCode(const Call& call, const Chip& chip, Purpose purpose) {
  if (call.node->is(op::check_index)) {
    set_check_index(call);
  } else if (call.node->is(op::normalize)) {
    set_normalize(call);
  } else if (call.node->is(op::attention)) {
    set_attention(call, chip, purpose);
  } else if (has_row_kernel(*call.node)) {
    set_rows(call);
  } else {
    set_portable(call, purpose);
  }
}

void ItemCode::set_source(const Call& call, std::string_view definitions, std::string_view body,
                          std::string_view launch_bounds) {
  std::string parameters;
  std::string names;
  for (size_t i = 0; i < call.in.size() + call.out.size(); ++i) {
    const bool is_input = i < call.in.size();
    parameters += format(", {}{}* buffer{}", is_input ? "const " : "",
                         name_of(is_input ? call.input_type(i) : call.output_type(i - call.in.size())), i);
    names += format("{}buffer{}", i == 0 ? "" : ", ", i);
  }
  source = format(
      "{}\n#define BUFFERS {}\nextern \"C\" __global__ void __launch_bounds__({}) run(const Settings settings, Fault* "
      "fault, uint8* scratch{}) {{\n  await_turn();\n{}\n}}\n",
      definitions, names, launch_bounds, parameters, body);
}

void ItemCode::set_portable(const Call& call, Purpose purpose) {
  const PortableKernel kernel = call.node->operation().portable(call);
  int64_t largest = kernel.items;
  for (const auto* all : {&call.in, &call.out}) {
    for (const Extents& extents : *all) largest = std::max(largest, element_count(extents));
  }
  const int64_t run = run_of(call);
  settings = bytes_of(kernel.items);
  settings.insert(settings.end(), kernel.settings.begin(), kernel.settings.end());
  settings.resize(round_up(std::ssize(settings), sizeof(int64_t)));
  grid = Grid::covering(kernel.items / run);

  // As constants, the settings let the compiler unroll loops and drop divisions.
  std::string setup = "  const Kernel& kernel = settings.kernel;";
  if (kernel.fixed_settings && purpose == Purpose::compute) {
    std::string bytes;
    for (const std::byte byte : kernel.settings) bytes += format("{},", static_cast<int>(byte));
    setup =
        format("  alignas(8) const uint8 bytes[] = {{{}}};\n  Kernel kernel;\n  memcpy(&kernel, bytes, sizeof kernel);",
               bytes);
  }
  const std::string definitions =
      format(R"(using Index = {};
using Long = long long;
{}{}
using Kernel = cntk::portable::{};
struct Settings {{ int64 items; Kernel kernel; }};)",
             largest < INT32_MAX / 2 ? "int" : "int64", portable_kernels_text, run > 1 ? runs_text : "", kernel.name);
  const std::string_view thread = "Index(blockIdx.x) * blockDim.x + threadIdx.x";
  const std::string is_wrong =
      purpose == Purpose::repair ? format(" && !isfinite(widen(buffer{}[i]))", call.in.size()) : "";
  set_source(call, definitions,
             format("{}\n  const Index i = {};\n  if (i < settings.items{}) {}i, BUFFERS);", setup,
                    run > 1 ? format("({}) * {}", thread, run) : thread, is_wrong,
                    run > 1 ? format("in_runs<{}>(kernel, ", run) : "kernel("));
}

void ItemCode::set_rows(const Call& call) {
  constexpr int64_t kWidestForAWarp = 1024;
  const Node& node = *call.node;
  const AxisSplit x(call.in[0], node.attributes().integer_or("axis", std::ssize(call.in[0]) - 1));
  const int threads = x.extent <= kWidestForAWarp ? 32 : 512;
  const int block = std::max(threads, 128);
  settings = bytes_of(RowSizes{x.outer, x.extent});
  grid = {ceil_div(x.outer * threads, block), block};
  const std::string kind = node.attributes().text_or("kind", "");
  std::string kernel = format("sum<{}, {}>", threads, kind == "mean");
  if (kind == "max" || kind == "min") kernel = format("extreme<{}, {}>", threads, kind == "max" ? "Larger" : "Smaller");
  if (node.is(op::softmax)) kernel = format("softmax<{}, {}>", threads, node.attributes().flag("log"));
  if (node.is(op::top_k)) kernel = format("largest<{}>", threads);
  set_source(call, format("{}\nusing Settings = RowSizes;", rows_text),
             format("  {}(settings.rows, settings.width, BUFFERS);", kernel));
}

void ItemCode::set_normalize(const Call& call) {
  const AxisSplit x(call.in[0], std::ssize(call.in[0]) - 1);
  const int64_t run = std::gcd(x.extent, 4);
  const int threads = x.extent <= 32 * run ? 8 : x.extent <= 256 * run ? 32 : x.extent <= 1024 * run ? 128 : 512;
  const int block = std::max(threads, 128);
  settings = bytes_of(RowSizes{x.outer, x.extent, call.attributes().real("epsilon")});
  grid = {ceil_div(x.outer * threads, block), block};
  set_source(call, format("{}\nusing Settings = RowSizes;", rows_text),
             format("  normalize<{}, {}, {}, {}>(settings.rows, settings.epsilon, BUFFERS);", threads, x.extent, run,
                    call.attributes().flag("centered")));
}

void ItemCode::set_check_index(const Call& call) {
  const int64_t count = element_count(call.out[0]);
  const int64_t extent = call.attributes().shape("extent")[0].evaluate(call.sizes);
  settings =
      bytes_of(IndexCheck{count, extent, call.attributes().flag("wrap") ? extent : 0, call.node->label().c_str()});
  grid = Grid::covering(count);
  set_source(call, "using Settings = IndexCheck;", R"(
  const int64 i = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= settings.count) return;
  const int64 index = buffer1[i] = buffer0[i] + (buffer0[i] < 0 ? settings.wrap : 0);
  if (index < 0 || index >= settings.extent) *fault = {settings.node, buffer0[i], settings.extent};)");
}

Launch generic_kernel(const Gpu& gpu, CudaStream& stream, const Call& call, ItemCode::Purpose purpose) {
  constexpr size_t kAhead = 3;
  ItemCode code(call, gpu.chip, purpose);
  const bool is_surveyed = code.scratch_bytes > 0 && purpose == ItemCode::Purpose::compute;
  return {[&stream, function = gpu.function(code.source), grid = code.grid, settings = std::move(code.settings),
           survey = is_surveyed ? generic_kernel(gpu, stream, call, ItemCode::Purpose::survey).run : nullptr,
           arguments = std::vector<void*>(kAhead + call.in.size() + call.out.size())](const Buffers& buffers) mutable {
            if (survey) survey(buffers);
            Fault* fault = stream.fault();
            void* scratch = buffers.scratch;
            arguments[0] = settings.data();
            arguments[1] = static_cast<void*>(&fault);
            arguments[2] = static_cast<void*>(&scratch);
            for (size_t i = kAhead; i < arguments.size(); ++i)
              arguments[i] = const_cast<void*>(static_cast<const void*>(&buffers.pointers[i - kAhead]));
            stream.launch(function, grid, arguments.data());
          },
          code.scratch_bytes, !call.node->is(op::check_index)};
}

}  // namespace cntk::cuda
