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
      : gpu_(&gpu), map_(std::move(map)), fixed_rows_(fixed_rows), run_(MapCode::widest_run(map_)) {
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

int MapCode::widest_run(const StridedMap& map) {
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
  return map.size >= 1 << 14 && suits(4) ? 4 : 1;
}

MapCode::MapCode(const StridedMap& map, bool has_fixed_rows, int run) : numbers{map.size} {
  const auto number = [&](int64_t value) {
    if (has_fixed_rows || value == 0 || value == 1) return std::to_string(value);
    numbers.push_back(value);
    return format("Index(given.numbers[{}])", numbers.size() - 1);
  };
  const size_t first_axis = map.extents[0] == 1 ? 1 : 0;
  std::string body =
      "  Index rest = (Index(blockIdx.x) * blockDim.x + threadIdx.x) * kRun;\n  if (rest >= given.numbers[0]) "
      "return;\n";
  for (size_t axis = map.extents.size() - 1; axis > first_axis; --axis) {
    body += format("  const Index at{0} = Unsigned(rest) % {1};\n  rest = Unsigned(rest) / {1};\n", axis,
                   number(map.extents[axis]));
  }
  body += format("  const Index at{} = rest;\n", first_axis);

  // A large operand that is only converted should leave the cache to its copy, which a product is about to read.
  const bool narrows_much = run == 8 && map.code.is_copy() && map.views[0].dtype == DType::f32;
  std::string results;
  std::string stores;
  std::vector<std::string> elements;
  for (size_t i = 0; i < map.views.size(); ++i) {
    const View& view = map.views[i];
    const bool is_input = i < map.input_count();
    body += format("  auto* view{0} = static_cast<{1}*>(given.views[{0}])", i, name_of(view.dtype));
    for (size_t axis = first_axis; axis < map.extents.size(); ++axis)
      body += format(" + at{} * {}", axis, number(view.strides[axis]));
    body += ";\n";
    if (view.strides.back() == 1) {
      const std::string memory = format("*reinterpret_cast<decltype(pack{0})*>(view{0})", i);
      body += format("  Pack<{}, kRun> pack{};\n", name_of(view.dtype), i);
      if (!is_input) stores += format("  {} = pack{};\n", memory, i);
      if (is_input) body += format("  pack{} = {}({});\n", i, narrows_much ? "read_once" : "", memory);
      elements.push_back(format("pack{}.at[k]", i));
    } else {
      elements.push_back(format("view{}[k * {}]", i, number(view.strides.back())));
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
  }};
}

}  // namespace cntk::cuda
