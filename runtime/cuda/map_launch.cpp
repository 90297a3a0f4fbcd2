#include "cuda/map_launch.h"

#include <algorithm>

#include "base/error.h"
#include "cuda/codegen.h"

namespace cntk::cuda {
namespace {

bool fits_in_32_bits(const StridedMap& map) {
  return std::ranges::all_of(map.views, [&](const View& view) {
    int64_t reach = 0;
    for (size_t axis = 0; axis < map.extents.size(); ++axis) reach += map.extents[axis] * std::abs(view.strides[axis]);
    return std::max(reach, map.size) < INT32_MAX / 2;
  });
}

/// One map, with a kernel for aligned buffers, and another for the rows of a loop's operands, which may not be.
class MapRunner {
 public:
  MapRunner(const Gpu& gpu, StridedMap map, bool fixed_rows)
      : gpu_(&gpu), map_(std::move(map)), fixed_rows_(fixed_rows), run_(MapCode::widest_run(map_, fixed_rows)) {
    compile();
  }

  void operator()(CudaStream& stream, const Buffers& buffers) {
    for (size_t i = 0; i < map_.views.size(); ++i) {
      const View& view = map_.views[i];
      const auto step = static_cast<int64_t>(size_of(view.dtype));
      const int64_t address = reinterpret_cast<int64_t>(buffers.pointers[view.buffer]) + view.offset * step;
      if (view.strides.back() == 1 && address % std::min<int64_t>(run_ * step, 16) != 0) {
        run_ = 1;
        compile();
        return (*this)(stream, buffers);
      }
      arguments_[i] = address;
    }
    void* all = arguments_.data();
    stream.launch(function_, Grid::covering(map_.size / run_), &all);
  }

 private:
  void compile() {
    const MapCode code(map_, fixed_rows_, run_);
    function_ = gpu_->function(code.source);
    arguments_.assign(map_.views.size(), 0);
    arguments_.insert(arguments_.end(), code.numbers.begin(), code.numbers.end());
  }

  const Gpu* gpu_;
  StridedMap map_;
  bool fixed_rows_;
  int run_;
  Function function_;
  Ints arguments_;
};

}  // namespace

int MapCode::widest_run(const StridedMap& map, bool has_fixed_rows) {
  const auto suits = [&](int run) {
    return map.extents.back() % run == 0 && std::ranges::all_of(map.views, [&](const View& view) {
             return view.strides.back() != 1 ||
                    (view.offset % run == 0 && std::all_of(view.strides.begin(), view.strides.end() - 1,
                                                           [&](int64_t stride) { return stride % run == 0; }));
           });
  };
  const bool streams_halves =
      std::ranges::any_of(map.views, is_half, &View::dtype) &&
      std::ranges::all_of(map.views, [](const View& view) { return std::abs(view.strides.back()) <= 1; });
  // Few elements are better spread over more threads.
  if (map.size >= 1 << 20 && streams_halves && suits(8)) return 8;
  // Where sizes vary, each choice is one more kernel to compile, and arithmetic on indices is seldom large.
  const bool is_large = has_fixed_rows ? map.size >= 1 << 14 : std::ranges::any_of(map.views, is_real, &View::dtype);
  return is_large && suits(4) ? 4 : 1;
}

MapCode::MapCode(const StridedMap& map, bool has_fixed_rows, int run) : numbers{map.size} {
  const auto number = [&](int64_t value) {
    if (has_fixed_rows) return std::to_string(value);
    numbers.push_back(value);
    return format("Index(given.numbers[{}])", numbers.size() - 1);
  };
  // Axes merge as the sizes allow. Unless those are fixed, axes of size 1 make up for it, and the code stays the same.
  constexpr int64_t kUsualRank = 4;
  const int64_t rank = std::ssize(map.extents);
  const int64_t first_axis = has_fixed_rows ? int64_t{map.extents[0] == 1} : std::min<int64_t>(rank - kUsualRank, 0);
  std::string body =
      "  Index rest = (Index(blockIdx.x) * blockDim.x + threadIdx.x) * kRun;\n  if (rest >= given.numbers[0]) "
      "return;\n";
  for (int64_t axis = rank - 1; axis > first_axis; --axis) {
    // 0 stands for the outermost axis, which needs no division.
    const bool is_inner = has_fixed_rows || axis > int64_t{map.extents[0] == 1};
    body += format("  const Index at{} = split<Unsigned>(rest, {});\n", axis - first_axis,
                   number(is_inner ? map.extents[axis] : 0));
  }
  body += "  const Index at0 = rest;\n";

  // A large operand that is only converted should leave the cache to its copy, which a product is about to read.
  const bool narrows_much = run == 8 && map.code.is_copy() && map.views[0].dtype == DType::f32;
  std::string results;
  std::string stores;
  std::vector<std::string> elements;
  for (size_t i = 0; i < map.views.size(); ++i) {
    const View& view = map.views[i];
    const bool is_input = i < map.input_count();
    body += format("  auto* view{0} = static_cast<{1}*>(given.views[{0}])", i, name_of(view.dtype));
    const int64_t step = view.strides.back();
    // A run is read at once only if its elements are neighbours, or one and the same.
    const std::string last = run > 1 && (step == 0 || step == 1) ? std::to_string(step) : number(step);
    for (int64_t axis = first_axis; axis < rank; ++axis)
      body += format(" + at{} * {}", axis - first_axis,
                     axis == rank - 1 ? last : number(axis < 0 ? 0 : view.strides[axis]));
    body += ";\n";
    if (last == "1") {
      const std::string memory = format("*reinterpret_cast<decltype(pack{0})*>(view{0})", i);
      body += format("  Pack<{}, kRun> pack{};\n", name_of(view.dtype), i);
      if (!is_input) stores += format("  {} = pack{};\n", memory, i);
      if (is_input) body += format("  pack{} = {}({});\n", i, narrows_much ? "read_once" : "", memory);
      elements.push_back(format("pack{}.at[k]", i));
    } else {
      elements.push_back(format("view{}[k * {}]", i, last));
    }
    if (!is_input) results += format("    store(&{}, t{});\n", elements[i], map.code.results[i - map.input_count()]);
  }
  const bool stores_half = std::ranges::all_of(std::span(map.views).subspan(map.input_count()), is_half, &View::dtype);
  const std::string scalar = expression_code(
      map.code, [&](int operand) { return format("widen({})", elements[operand]); },
      stores_half ? DType::f16 : DType::f32);
  source = format(R"(using Index = {0};
using Unsigned = unsigned {0};
constexpr int kRun = {1};
struct Arguments {{ void* views[{2}]; int64 numbers[{3}]; }};
extern "C" __global__ void run(const Arguments given) {{
  await_turn();
{4}#pragma unroll
  for (int k = 0; k < kRun; ++k) {{
{5}{6}  }}
{7}}}
)",
                  fits_in_32_bits(map) ? "int" : "long long", run, map.views.size(), numbers.size(), body, scalar,
                  results, stores);
}

bool has_fixed_rows(const Node& node) {
  const auto is_fixed = [](const Type& type) { return type.shape.empty() || is_static(axes_of(type.shape, 1)); };
  return std::ranges::all_of(node.types(), is_fixed) && std::ranges::all_of(node.inputs(), is_fixed, &Value::type);
}

Launch map_launch(const Gpu& gpu, CudaStream& stream, const Node& node, std::vector<StridedMap> maps) {
  std::vector<MapRunner> runners;
  for (StridedMap& map : maps) {
    if (map.size > 0) runners.emplace_back(gpu, std::move(map), has_fixed_rows(node));
  }
  return {[&stream, runners = std::move(runners)](const Buffers& buffers) mutable {
            for (MapRunner& runner : runners) runner(stream, buffers);
          },
          0, true};
}

}  // namespace cntk::cuda
