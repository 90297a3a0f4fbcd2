// Column reductions: launches device/columns.cuh.

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.h"
#include "cuda/codegen.h"
#include "cuda/embedded.h"
#include "cuda/kernels.h"
#include "ops/checks.h"
#include "ops/reductions.h"
#include "ops/training.h"

namespace cntk::cuda {
namespace {

using Columns = ColumnArguments<void, void, void, void>;
constexpr int kThreads = kColumnThreads;
constexpr int kBlocksPerProcessor = 2;

/// The positions of a node's inputs. Where it has no y or centres, its first stands in.
struct Roles {
  explicit Roles(const Node& node)
      : centers(node.inputs().size() - 1), y(std::max<size_t>(centers, 1) - 1), operands(std::max<size_t>(y, 1)) {}

  size_t centers, y;
  size_t operands;  ///< how many the term has
};

/// The axis whose entries are the rows, with all before it unless the node is a Reduce.
int64_t row_axis(const Node& node) {
  return node.is(op::reduce) ? normalized_axis(node.attributes().integer("axis"), node.input(0).rank())
                             : node.input(0).rank() - 2;
}

Dim columns_of(const Node& node) { return product(axes_of(node.input(0).shape(), row_axis(node) + 1)); }

/// How many neighbouring columns a thread takes.
int64_t run_of(const Node& node) {
  const Dim columns = columns_of(node);
  return columns.is_constant() ? std::gcd<int64_t>(columns.constant(), 16 / size_of(node.input(0).dtype())) : 1;
}

std::string operands_code(const Node& node) {
  std::string members;
  std::string loads;
  for (size_t i = 0; i < Roles(node).operands; ++i) {
    const std::string_view type = name_of(node.input(i).dtype());
    members += format("  Pack<{}, kRun> run{};\n", type, i);
    loads += format(
        "    run{0} = *reinterpret_cast<const Pack<{1}, kRun>*>(static_cast<const {1}*>(from[{0}]) + at);\n", i, type);
  }
  const Expression code =
      node.is(op::summed_map) ? node.attributes().expression("code") : Expression::copy(node.types()[0].dtype);
  const auto element = [](int operand) { return format("widen(run{}.at[k])", operand); };
  return format(R"(struct Operands {{
{}  CNTK_FN void load(const void* const* from, int64 at) {{
{}  }}
  CNTK_FN Real term(int k) const {{
{}    return t{};
  }}
}};
)",
                members, loads, expression_code(code, element, node.types().back().dtype), code.results[0]);
}

class ColumnKernel final : public Kernel {
 public:
  explicit ColumnKernel(const Gpu& gpu) : gpu_(gpu) {}

  Launch bind(const Call& call, Stream& any_stream) const override {
    // A second kernel costs as much as a thread takes for this many rows.
    constexpr int64_t kRowsWorthSplitting = 16;
    constexpr int64_t kFewestRows = 4;
    constexpr int64_t kWidestBlock = 32;
    CudaStream& stream = CudaStream::of(any_stream);
    const int64_t results = element_count(call.out[0]);
    const int64_t columns = columns_of(*call.node).evaluate(call.sizes);
    const int64_t matrices = results / columns;
    const int64_t rows = element_count(call.in[0]) / results;
    // Short or narrow matrices are better left to a thread for each result.
    const bool is_small = rows < 32 || rows * columns < 2048;
    if (call.node->is(op::reduce) && (is_small || results > INT32_MAX / kThreads)) return {};
    if (results > INT32_MAX / kThreads) refuse("a tensor is too wide for one GPU kernel");
    const int64_t runs = columns / run_of(*call.node);
    const auto across = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(runs, kWidestBlock)));
    const int64_t blocks = matrices * ceil_div(runs, across);
    const int64_t rows_each = rows * across / kThreads;
    // A longer sum in one thread would lose too much to rounding.
    constexpr int64_t kMostRowsEach = 512;
    const int64_t room =
        std::max(gpu_.chip.processors * kBlocksPerProcessor / blocks, ceil_div(rows_each, kMostRowsEach));
    const int64_t stripes = rows_each <= kRowsWorthSplitting ? 1 : std::min(rows_each / kFewestRows, room);
    const Columns sizes{.rows = rows,
                        .matrices = static_cast<int>(matrices),
                        .columns = static_cast<int>(columns),
                        .stripes = static_cast<int>(stripes),
                        .across = static_cast<int>(across)};
    const std::array<std::string, 2> sources = column_sources(*call.node);
    const Function add_up_stripe = gpu_.function(sources[0]);
    const Function add_up_stripes = stripes > 1 ? gpu_.function(sources[1]) : Function{};
    return {[=, &stream, roles = Roles(*call.node), last_output = call.out.size() - 1](const Buffers& buffers) {
              Columns given = sizes;
              std::copy_n(buffers.pointers, roles.operands, std::begin(given.operands));
              given.y = buffers.in(roles.y);
              given.centers = buffers.in(roles.centers);
              given.first = buffers.out(0);
              given.second = buffers.out(std::min<size_t>(last_output, 1));
              given.mapped = buffers.out(last_output);
              given.partial = buffers.scratch;
              stream.launch_with(add_up_stripe, {blocks * stripes, kThreads}, given);
              if (stripes > 1) stream.launch_with(add_up_stripes, {ceil_div(results * 32, kThreads), kThreads}, given);
            },
            2 * results * stripes * size_of(call.output_type())};
  }

 private:
  const Gpu& gpu_;
};

}  // namespace

std::array<std::string, 2> column_sources(const Node& node) {
  const Roles roles(node);
  const std::string kind = node.attributes().text_or("kind", "");
  const auto source = [&](std::string_view function) {
    return format(R"(using Mapped = {};
using Y = {};
using Center = {};
using Real = {};
constexpr bool kMoments = {}, kProducts = {}, kMaps = {}, kMeans = {}, kMaxima = {};
constexpr int kRun = {};
{}{}
extern "C" __global__ void __launch_bounds__(kThreads, {}) run(const Columns columns) {{ await_turn(); {}(columns); }}
)",
                  name_of(node.types().back().dtype), name_of(node.input(roles.y).dtype()),
                  name_of(node.input(roles.centers).dtype()), name_of(node.types()[0].dtype), node.is(op::moments),
                  node.types().size() > 1, node.is(op::summed_map), kind == "mean", kind == "max", run_of(node),
                  operands_code(node), columns_text, kBlocksPerProcessor, function);
  };
  return {source("add_up_stripe"), source("add_up_stripes")};
}

bool accepts_columns(const Node& node) {
  if (node.is(op::reduce)) {
    const std::string& kind = node.attributes().text("kind");
    return is_real(node.input(0).dtype()) && columns_of(node) != 1 &&
           (kind == "sum" || kind == "mean" || kind == "max");
  }
  return node.is(op::moments) || node.is(op::column_sums) ||
         (node.is(op::summed_map) && Roles(node).operands <= kMostColumnOperands);
}

std::unique_ptr<Kernel> compile_columns(const Gpu& gpu) { return std::make_unique<ColumnKernel>(gpu); }

}  // namespace cntk::cuda
