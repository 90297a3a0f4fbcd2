// GEMM in int8 or bfloat16 on AMX.

#include "cpu/gemm_amx.h"

#include <cstring>
#include <utility>

#include "cpu/indirect_conv.h"
#include "cpu/stream.h"
#include "ops/matmul.h"

namespace cntk::cpu {
namespace {

constexpr int64_t kLines = AmxUnit::kLines;
constexpr int64_t kLineBytes = AmxUnit::kLineBytes;
constexpr int64_t kMostBlockRows = 256;
/// The bytes of one column that lie side by side in a tile of weights.
constexpr int64_t kWord = 4;

/// A tile's lines lie at equal distances, so it takes the rows whose windows do. Lines between them are wasted.
struct Strip {
  /// Rows on lines that follow each other.
  struct Run {
    int16_t line, first_row, rows;
  };

  const std::byte* first_line;
  int run_count;
  std::array<Run, kLines> runs;
};

/// Takes rows from `row` on, and returns the next. No line begins after `latest`, if that is given.
int64_t fill_strip(Strip& strip, std::span<const std::byte* const> origins, int64_t row, int64_t stride,
                   const std::byte* latest) {
  strip.first_line = latest == nullptr ? origins[row] : std::min(origins[row], latest - (kLines - 1) * stride);
  strip.run_count = 0;
  const std::byte* place = strip.first_line;
  for (int64_t line = 0; line < kLines && row < std::ssize(origins); ++line, place += stride) {
    const int64_t most = std::min(kLines - line, std::ssize(origins) - row);
    int64_t rows = 0;
    for (; rows < most && origins[row + rows] == place; ++rows) place += stride;
    if (rows == 0) continue;
    strip.runs[strip.run_count++] = {static_cast<int16_t>(line), static_cast<int16_t>(row), static_cast<int16_t>(rows)};
    row += rows;
    line += rows;
  }
  return row;
}

/// A product that has been started.
struct Pending {
  std::span<const Strip> strips;
  int64_t first_column, columns;
  float* sums;

  void finish(const Epilogue& epilogue, int64_t first_row) const {
    static const auto finish_sums = epilogue_ops().finish;
    constexpr int64_t kPitch = AmxGemm::kPanel;
    Sums joined{.stride = kPitch, .rows = 0, .first_column = first_column, .columns = columns};
    for (int64_t half = 0; half < std::ssize(strips); ++half) {
      for (const auto& [line, row, rows] : std::span(strips[half].runs).first(strips[half].run_count)) {
        float* values = sums + (half * kLines + line) * kPitch;
        if (joined.rows > 0 && values != static_cast<float*>(joined.values) + joined.rows * kPitch) {
          finish_sums(epilogue, joined);
          joined.rows = 0;
        }
        if (joined.rows == 0) {
          joined.values = values;
          joined.first_row = first_row + row;
        }
        joined.rows += rows;
      }
    }
    if (joined.rows > 0) finish_sums(epilogue, joined);
  }
};

}  // namespace

struct AmxGemm::Work {
  const GemmGrid::Block& block;
  std::span<const Strip> strips;
  int64_t line_stride;
  std::span<const int64_t> steps;
  const std::byte* weights;
  const Epilogue& epilogue;
};

AmxGemm::AmxGemm(const AmxUnit& unit, const Node& layer)
    : unit_(unit),
      is_convolution_(layer.attributes().has("kernel")),
      element_(static_cast<int64_t>(size_of(layer.input(kWeights).dtype()))),
      columns_(layer.input(kBias).dim(0).constant()),
      channels_(layer.input(kWeights).dim(is_convolution_ ? -1 : 0).constant()),
      taps_(is_convolution_ ? element_count(layer.attributes().ints("kernel")) : 1),
      taps_in_a_run_(taps_in_a_run(layer.attributes())),
      pitch_(round_up(channels_ * element_, channels_ * element_ > kLineBytes ? kLineBytes : kWord)) {
  // No step reads beyond its run: even with weights of zero, what it found there might be NaN.
  while (taps_in_a_run_ * pitch_ % step_bytes_ != 0) step_bytes_ -= kWord;
}

Tensor AmxGemm::packed(const Tensor& weights) const {
  const Tensor panels(DType::u8, {static_cast<int64_t>(packed_bytes())});
  std::memset(panels.data(), 0, panels.bytes());
  const auto fill = [&]<class T>(T flipped) {
    const int64_t column_stride = is_convolution_ ? taps_ * channels_ : 1;
    for (int64_t first = 0; first < columns_; first += kLines) {
      std::byte* tile = panels.data<std::byte>() + first / kPanel * panel_bytes() + first % kPanel * step_bytes_;
      for (int64_t input = 0; input < taps_ * channels_; ++input) {
        const int64_t byte = input / channels_ * pitch_ + input % channels_ * element_;
        const int64_t within = byte % step_bytes_;
        auto* to = reinterpret_cast<T*>(tile + (byte - within) * kPanel + within / kWord * kLineBytes + within % kWord);
        const T* from = weights.data<T>() + first * column_stride + input * (is_convolution_ ? 1 : columns_);
        for (int64_t i = 0; i < std::min(kLines, columns_ - first); ++i)
          to[i * kWord / sizeof(T)] = from[i * column_stride] ^ flipped;
      }
    }
  };
  element_ == 1 ? fill(static_cast<uint8_t>(weights.dtype() == DType::u8 ? 128 : 0)) : fill(uint16_t{0});
  return panels;
}

void AmxGemm::multiply(const Work& work) const {
  const GemmGrid::Block& block = work.block;
  const int64_t pairs = ceil_div(std::ssize(work.strips), 2);
  const int64_t panels = block.last_panel - block.first_panel;
  // Few weights stay in the cache, and results are then best written row by row. Many are read once, ahead of their
  // use.
  constexpr int64_t kFewBytes = 128 << 10;
  const bool goes_by_rows = panels * panel_bytes() <= kFewBytes;
  const int64_t lines_ahead = goes_by_rows || pairs == 1 ? 0 : ceil_div(step_bytes_ * kPanel / kLineBytes, pairs);
  // Each product is finished after the next has begun, so that the two kinds of unit work at the same time.
  alignas(kLineBytes) std::array<std::array<float, kPanel * kPanel>, 2>
      sums;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  Pending pending{};
  for (int64_t i = 0, outer = 0, inner = 0; i < pairs * panels; ++i) {
    const int64_t pair = goes_by_rows ? outer : inner;
    const int64_t panel = block.first_panel + (goes_by_rows ? inner : outer);
    if (++inner == (goes_by_rows ? panels : pairs)) {
      inner = 0;
      ++outer;
    }
    const int64_t next_panel = panel + 1 < block.last_panel ? panel + 1 : block.first_panel;
    const std::span strips = work.strips.subspan(2 * pair, std::min<size_t>(2, work.strips.size() - 2 * pair));
    const int64_t columns = std::min(kPanel, columns_ - panel * kPanel);
    unit_.multiply(
        {.is_bytes = element_ == 1,
         .step_bytes = step_bytes_,
         .upper = strips[0].first_line,
         .lower = strips.size() > 1 ? strips[1].first_line : nullptr,
         .line_stride = work.line_stride,
         .steps = work.steps,
         .weights = work.weights + panel * panel_bytes(),
         .has_right_tile = columns > kLines,
         .ahead = work.weights + next_panel * panel_bytes() + pair * lines_ahead * std::ssize(work.steps) * kLineBytes,
         .lines_ahead = lines_ahead,
         .sums = sums[i % 2].data()});
    std::exchange(pending, {strips, panel * kPanel, columns, sums[i % 2].data()})
        .finish(work.epilogue, block.first_row);
  }
  pending.finish(work.epilogue, block.first_row);
}

Launch AmxGemm::bind(const Call& call, Stream& stream, const Tensor& packed,
                     std::function<Epilogue(const Buffers&)> epilogue_of) const {
  ThreadPool& pool = CpuStream::pool_of(stream);
  const SlidingWindow window(call);
  const int64_t rows = element_count(call.out[0]) / columns_;
  constexpr int64_t kOperandInCache = 768 << 10;
  const int64_t block_rows = std::clamp(kOperandInCache / pitch_ / kPanel * kPanel, kPanel, kMostBlockRows);
  constexpr int64_t kRowsThatHideReading = 48;
  const int64_t work = (rows + kRowsThatHideReading) * columns_ * (taps_ * pitch_ / 256 + 1);
  const GemmGrid grid(pool.members_for(work), rows, ceil_div(columns_, kPanel), block_rows,
                      {.rows_to_read_panel = kRowsThatHideReading, .row_multiple = kPanel, .prepares_rows = true});

  const int64_t line_stride = window.strides.back() * pitch_;
  const bool narrows = call.input_type(0) == DType::f32;
  const IndirectConv reader(window, block_rows,
                            {.overread = kLines * line_stride, .pitch = pitch_, .narrows = narrows});
  const bool is_ready = window.is_pointwise() && !narrows && pitch_ == channels_ * element_ && rows >= kLines;
  Ints steps;
  for (const int64_t run : reader.byte_offsets(taps_in_a_run_)) {
    for (int64_t byte = 0; byte < taps_in_a_run_ * pitch_; byte += step_bytes_) steps.push_back(run + byte);
  }
  if (!is_ready) pool.reserve_scratch(grid.members(), reader.scratch_bytes());
  return {[=, this, &pool, weights = packed.data<std::byte>(),
           epilogue_of = std::move(epilogue_of)](const Buffers& buffers) {
    const Epilogue epilogue = epilogue_of(buffers);
    const auto* x = buffers.in<std::byte>(0);
    grid.run(pool, [&](const GemmGrid::Block& block) {
      // NOLINTBEGIN(cppcoreguidelines-pro-type-member-init): only those in use are set
      std::array<const std::byte*, kMostBlockRows> in_place;
      std::array<Strip, kMostBlockRows> strips;
      // NOLINTEND(cppcoreguidelines-pro-type-member-init)
      for (int64_t row = 0; is_ready && row < block.rows; ++row) in_place[row] = x + (block.first_row + row) * pitch_;
      void* scratch = pool.scratch_of(block.member);
      const std::span origins(is_ready ? in_place.data() : reader.find(x, epilogue.operand_zero, block, scratch),
                              block.rows);
      size_t count = 0;
      for (int64_t row = 0; row < block.rows;)
        row = fill_strip(strips[count++], origins, row, line_stride, is_ready ? x + (rows - 1) * pitch_ : nullptr);
      unit_.begin(step_bytes_);
      multiply({block, std::span(strips).first(count), line_stride, steps, weights, epilogue});
      unit_.end();
    });
  }};
}

}  // namespace cntk::cpu
