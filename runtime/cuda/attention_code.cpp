// Chooses among our kernels for attention, in device/, and completes its code.

#include <algorithm>
#include <array>

#include "base/error.h"
#include "cuda/embedded.h"
#include "cuda/generic_kernel.h"
#include "ops/attention.h"

namespace cntk::cuda {
namespace {

constexpr int64_t kTile = 64;  // of queries and of keys, for long texts

bool has_runs_of(int64_t run, const AttentionSizes& sizes) {
  const auto is_aligned = [&](const AttentionSizes::Rows& rows) {
    return (rows.offset | rows.batch_stride | rows.head_stride | rows.row_stride) % run == 0;
  };
  return (sizes.key_width | sizes.value_width) % run == 0 &&
         std::ranges::all_of(std::array{sizes.query, sizes.key, sizes.value, sizes.result}, is_aligned);
}

bool has_half_runs(const Call& call) { return is_half(call.output_type()) && has_runs_of(8, AttentionSizes(call)); }

bool suits_tensor_cores(const Call& call, const AttentionSizes& sizes, const Chip& chip) {
  constexpr int64_t kWidestInRegisters = 128;
  return chip.has_wide_products() && has_half_runs(call) &&
         std::max(sizes.key_width, sizes.value_width) <= kWidestInRegisters &&
         std::max(sizes.queries, sizes.keys) < INT32_MAX / 2;
}

/// Two tiles of keys are enough if the blocks fill the card.
bool is_long(const Call& call, const AttentionSizes& sizes, const Chip& chip) {
  const int64_t blocks = sizes.batch * sizes.heads * ceil_div(sizes.queries, kTile);
  return suits_tensor_cores(call, sizes, chip) && (sizes.key_width | sizes.value_width) % 16 == 0 &&
         sizes.queries >= kTile &&
         (sizes.keys > 2 * kTile || (sizes.keys == 2 * kTile && blocks >= 4 * chip.processors));
}

}  // namespace

void ItemCode::set_attention(const Call& call, const Chip& chip, Purpose purpose) {
  const AttentionSizes sizes(call);
  const Attributes& attributes = call.attributes();
  const auto rows_of = [](const AttentionSizes::Rows& rows) {
    return AttentionArguments::Rows{rows.offset, rows.batch_stride, rows.head_stride, rows.row_stride};
  };
  const int64_t key_tiles = ceil_div(sizes.keys, kTile);
  settings = bytes_of(AttentionArguments{.batch = sizes.batch,
                                         .heads = sizes.heads,
                                         .key_heads = sizes.key_heads,
                                         .queries = sizes.queries,
                                         .keys = sizes.keys,
                                         .query = rows_of(sizes.query),
                                         .key = rows_of(sizes.key),
                                         .value = rows_of(sizes.value),
                                         .mask = rows_of(sizes.mask),
                                         .result = rows_of(sizes.result),
                                         .scale = static_cast<float>(attributes.real("scale")),
                                         .tanh_scale = static_cast<float>(attributes.real_or("tanh_scale", 0)),
                                         .hidden = kHidden,
                                         .zero_if_masked = attributes.flag("zero_if_masked") ? 1 : 0,
                                         .zero_if_nan = attributes.flag("zero_if_nan") ? 1 : 0,
                                         .key_tiles = static_cast<unsigned>(key_tiles)});
  const bool is_cached = attributes.has("cached");
  const std::string definitions = format("constexpr bool kCaps = {}, kHides = {};\n{}{}", attributes.has("tanh_scale"),
                                         attributes.flag("hides"), flash_attention_text,
                                         is_cached ? format("using Index = int;\nusing Long = long long;\n{}{}",
                                                            portable_kernels_text, cached_attention_text)
                                                   : "");
  const bool has_mask = call.in.size() > kMask;
  const std::string mask = format("mask_of({}, {})", has_mask ? "buffer3" : "Absent{}",
                                  attributes.flag("has_factors") ? "buffer4" : "Absent{}");
  const auto calling = [&](const std::string& kernel, std::string_view more = "") {
    const std::string rest = format("{}, buffer{}{}", mask, call.in.size(), more);
    if (!is_cached) return format("  {}(settings, buffer0, buffer1, buffer2, {});", kernel, rest);
    return format(
        "  const Cached<{}> own(settings, buffer1, buffer2);\n  {}(own.settings, buffer0, own.keys, own.values, {});",
        name_of(call.input_type(0)), kernel, rest);
  };
  const int64_t matrices = sizes.batch * sizes.heads;

  if (is_long(call, sizes, chip)) {
    // A mask that is read only once is not worth reading ahead.
    const Extents scores = has_mask && call.in[kMask][1] == 1 ? call.in[kMask] : Extents(4, 0);
    const int64_t tiles = scores[0] * ceil_div(scores[2], kTile) * key_tiles;
    scratch_bytes = tiles;
    const std::string all = format("{}{}", definitions, flash_attention_long_text);
    if (purpose == Purpose::survey) {
      grid = {tiles, 256};
      return set_source(call, all, format("  survey_mask(settings, {}, scratch);", mask));
    }
    const int64_t key_width = round_up(sizes.key_width, 64);
    const int64_t widths = key_width + round_up(sizes.value_width, 64);
    grid = {matrices * ceil_div(sizes.queries, kTile), 128, 2 * static_cast<size_t>(kTile * (2 * widths + key_width))};
    grid.needs_even_spread = grid.blocks < 4 * chip.processors;
    const std::string_view kinds = tiles > 0 ? ", scratch" : has_mask ? ", kMaskedTile" : ", kPlainTile";
    return set_source(call, all, calling(format("attend_to_long<{}, {}>", sizes.key_width, sizes.value_width), kinds),
                      widths <= 128 ? "128, 4" : "128, 2");
  }

  constexpr int64_t kMostTakenSingly = 4;
  const bool in_tiles = sizes.queries > kMostTakenSingly;
  if (in_tiles && suits_tensor_cores(call, sizes, chip)) {
    // While there are processors to spare, each warp has one to itself.
    const int64_t warps = matrices * ceil_div(sizes.queries, 16);
    const int together = warps <= 2 * chip.processors ? 1 : 4;
    grid = {matrices * ceil_div(sizes.queries, 16 * together), 32 * together};
    return set_source(call, format("{}{}", definitions, flash_attention_mma_text),
                      calling(format("attend_in_half<{}, {}>", sizes.key_width, sizes.value_width)), "128");
  }

  if (!in_tiles) {
    const int warps = matrices * sizes.queries <= chip.processors ? 16 : 8;
    grid = {matrices * sizes.queries, 32 * warps};
    const int run = has_half_runs(call) ? 8 : has_runs_of(4, sizes) ? 4 : 1;
    return set_source(
        call, definitions,
        calling(format("attend_by_query<{}, {}, {}, {}>", warps, run, sizes.key_width, sizes.value_width)));
  }
  // Tall tiles reuse more of what they load, once there are enough of them to fill a card.
  constexpr int64_t kEnoughBlocks = 128;
  const int64_t own = sizes.queries > 32 && matrices * ceil_div(sizes.queries, 64) >= kEnoughBlocks ? 4 : 1;
  grid = {matrices * ceil_div(sizes.queries, 16 * own), 256};
  set_source(call, definitions,
             calling(format("attend_in_tiles<{}, {}, {}>", own, sizes.key_width, sizes.value_width)));
}

}  // namespace cntk::cuda
