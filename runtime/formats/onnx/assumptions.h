#pragma once

#include <map>
#include <optional>
#include <set>

#include "formats/onnx/call_sizes.h"
#include "formats/onnx/known_values.h"

namespace cntk::onnx {

/// What ONNX computes can turn on a size: whether it is 1, or 0. A translation takes the answer from the call that it
/// is for, or else guesses it, and leaves a guard in the graph.
class Assumptions {
 public:
  /// What outlasts one translation of a model, and steers the next if that fails.
  struct Trial {
    /// Moves on to other sizes or guesses. Returns false if there are none left to try.
    bool revise();

    struct Guess {
      int option, count;
    };
    const CallSizes* call = nullptr;
    bool avoids_guards = false;    ///< only those are made that decide a rank
    std::set<std::string> fixed;   ///< the inputs' symbols that give way to the call's sizes
    std::set<std::string> wanted;  ///< those that should have
    std::vector<Guess> guesses;
    bool needs_a_call = false;  ///< its sizes might have saved the translation
  };

  Assumptions(Trial& trial, const KnownValues& known);

  /// Until the result is dropped, these are the current ones of this thread. Every operator that broadcasts needs them.
  [[nodiscard]] std::shared_ptr<void> make_current();
  static Assumptions& current();

  /// The size of an input's axis. Axes share a symbol if they have the same name, unless they differ in the call.
  Dim input_size(const std::string& name, std::optional<int64_t> in_call);
  /// Notes that a node was refused for want of a size.
  void want(const Dim& size);

  // `claim` says what a size of zero means, as in "the size n is 1".

  /// Whether the size is zero. The graph is good only for calls with the same answer.
  bool is_zero(const Dim& size, bool usually, const std::string& claim);
  /// Whether the graph may count on the size being zero, or not. If it may not, it must be right in either case.
  bool may_count_on(const Dim& size, bool is_zero, const std::string& claim);
  /// The length of a list of sizes or axes, which decides a rank.
  int64_t length(const Dim& size);
  bool avoids_guards() const { return trial_.avoids_guards; }

  /// What two open sizes broadcast to.
  Dim broadcast(const Dim& a, const Dim& b);

  /// The guards that have been made since the last call.
  Values take_guards() { return std::exchange(guards_, {}); }

  /// What has been answered so far, by the size's text. An answer in a body does not hold outside it.
  std::map<std::string, bool> answers;

 private:
  bool is_of_inputs(const Dim& size) const;
  std::optional<int64_t> in_call(const Dim& size) const;
  std::optional<bool> proven_zero(const Dim& size) const;
  int guess(const Dim& size, int options);
  bool guard(const Dim& size, bool is_zero, const std::string& claim);

  Trial& trial_;
  const KnownValues& known_;
  Sizes hints_;
  std::set<std::string> input_symbols_;
  std::map<std::string, std::set<std::string>> broadcast_from_;
  Values guards_;
  size_t guessed_ = 0;
  int64_t guarded_ = 0;
};

}  // namespace cntk::onnx
