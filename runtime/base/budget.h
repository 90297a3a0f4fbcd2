#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace cntk {

/// What a file can make us use up.
enum class Resource : uint8_t {
  tensor_bytes,  ///< all that are allocated, whether or not they have been freed
  arena_bytes,   ///< by which the memory of calls grows
  nodes,         ///< all that are made, by reading and by every pass
  loop_steps,
  arithmetic,  ///< of the reference interpreter, in simple operations
};

/// While a budget lives, it bounds the work of its thread, so that a small file can't demand much. Budgets nest, and
/// all of them count. Setting CNTK_UNLIMITED lifts them. docs/limits.md states the amounts.
class Budget {
 public:
  /// In the order of the resources.
  using Amounts = std::array<int64_t, 5>;
  static constexpr int64_t kAny = INT64_MAX / 2;

  static Amounts for_loading(int64_t file_bytes);
  static Amounts for_call(int64_t model_bytes, int64_t input_bytes);

  explicit Budget(const Amounts& amounts);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  /// Refuses if any of this thread's budgets has too little left.
  static void spend(Resource resource, int64_t amount);
  /// The model that is being loaded reads from this file too. Each counts once.
  static void count_side_file(std::string_view file);
  int64_t side_file_bytes() const { return side_file_bytes_; }

  /// The innermost budget of this thread, or null. A thread that works while another waits may take over that one's.
  static Budget*& current();

 private:
  Amounts limits_;
  Amounts spent_{};
  std::vector<const char*> side_files_;
  int64_t side_file_bytes_ = 0;
  Budget* outer_;
};

}  // namespace cntk
