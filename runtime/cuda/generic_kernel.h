#pragma once

#include "cuda/stream.h"

namespace cntk::cuda {

/// A generated kernel that takes some settings, and then the call's buffers.
struct ItemCode {
  enum class Purpose : uint8_t {
    compute,
    check,   ///< It runs once, so it is not worth compiling for its sizes.
    repair,  ///< It computes only what a library has left wrong: above all, results that are not finite.
    survey,  ///< It goes ahead of a kernel that has scratch memory, and fills that.
  };

  /// For a node that has a portable kernel and no decomposition, or that has_row_kernel().
  ItemCode(const Call& call, const Chip& chip, Purpose purpose = Purpose::compute);

  std::string source;
  std::vector<std::byte> settings;
  Grid grid{};
  size_t scratch_bytes = 0;

 private:
  static std::vector<std::byte> bytes_of(const auto& settings) {
    const std::span<const std::byte> bytes = std::as_bytes(std::span(&settings, 1));
    return {bytes.begin(), bytes.end()};
  }

  void set_portable(const Call& call, Purpose purpose);
  void set_rows(const Call& call);
  void set_normalize(const Call& call);
  void set_attention(const Call& call, const Chip& chip, Purpose purpose);
  void set_check_index(const Call& call);
  void set_source(const Call& call, std::string_view definitions, std::string_view body,
                  std::string_view launch_bounds = "512");
};

/// Softmax, Normalize, Attention, and the sum, mean or extremes of long rows, for which threads work together.
bool has_row_kernel(const Node& node);

Launch generic_kernel(const Gpu& gpu, CudaStream& stream, const Call& call,
                      ItemCode::Purpose purpose = ItemCode::Purpose::compute);

}  // namespace cntk::cuda
