#include "formats/onnx/assumptions.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "base/error.h"
#include "ops/assumption.h"

namespace cntk::onnx {
namespace {

thread_local Assumptions* innermost = nullptr;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

std::vector<std::string> symbols_of(const Dim& size) {
  std::vector<std::string> symbols;
  size.collect_symbols(symbols);
  return symbols;
}

/// Whether a size is one that a caller chooses freely, rather than a sum of sizes or the result of a window.
bool is_likely_broadcast(const Dim& dim) {
  Sizes ones;
  for (const std::string& symbol : symbols_of(dim)) ones.set(symbol, 1);
  return std::ranges::count(dim.steps(), DimStep::Kind::floor_div, &DimStep::kind) == 0 && dim.evaluate(ones) == 1;
}

}  // namespace

bool Assumptions::Trial::revise() {
  if (const size_t before = fixed.size(); call != nullptr) {
    fixed.merge(wanted);
    if (fixed.size() > before) {
      guesses.clear();
      return true;
    }
  }
  while (!guesses.empty() && ++guesses.back().option == guesses.back().count) guesses.pop_back();
  return !guesses.empty();
}

Assumptions::Assumptions(Trial& trial, const KnownValues& known) : trial_(trial), known_(known) {
  if (trial.call != nullptr) hints_ = trial.call->measured;
}

std::shared_ptr<void> Assumptions::make_current() {
  return {nullptr, [outer = std::exchange(innermost, this)](void*) { innermost = outer; }};
}

Assumptions& Assumptions::current() {
  if (innermost == nullptr) throw std::logic_error("no ONNX graph is being read");
  return *innermost;
}

Dim Assumptions::input_size(const std::string& name, std::optional<int64_t> in_call) {
  std::string symbol = name;
  if (in_call) {
    while (hints_.has(symbol) && hints_.get(symbol) != *in_call) symbol += '\'';
    hints_.set(symbol, *in_call);
    if (trial_.call->is_exact || trial_.fixed.contains(symbol)) return *in_call;
  }
  input_symbols_.insert(symbol);
  return Dim::symbol(symbol);
}

bool Assumptions::is_of_inputs(const Dim& size) const {
  return std::ranges::all_of(symbols_of(size), [&](const std::string& name) { return input_symbols_.contains(name); });
}

void Assumptions::want(const Dim& size) {
  if (!is_of_inputs(size)) return;
  trial_.needs_a_call = true;
  for (const std::string& symbol : symbols_of(size)) trial_.wanted.insert(symbol);
}

std::optional<int64_t> Assumptions::in_call(const Dim& size) const {
  const bool is_known =
      std::ranges::all_of(symbols_of(size), [&](const std::string& name) { return hints_.has(name); });
  return is_known ? std::optional(size.evaluate(hints_)) : std::nullopt;
}

std::optional<bool> Assumptions::proven_zero(const Dim& size) const {
  if (size.is_constant()) return size == 0;
  if (const auto found = answers.find(size.to_string()); found != answers.end()) return found->second;
  return known_.is_natural(size - 1) ? std::optional(false) : std::nullopt;
}

int Assumptions::guess(const Dim& size, int options) {
  trial_.needs_a_call |= is_of_inputs(size);
  if (guessed_ >= trial_.guesses.size()) trial_.guesses.resize(guessed_ + 1, {0, options});
  return trial_.guesses[guessed_++].option;
}

bool Assumptions::guard(const Dim& size, bool is_zero, const std::string& claim) {
  guards_.push_back(assume({size, is_zero, is_zero ? claim : "it is not so that " + claim, guarded_++}));
  return answers[size.to_string()] = is_zero;
}

bool Assumptions::is_zero(const Dim& size, bool usually, const std::string& claim) {
  if (const std::optional<bool> proven = proven_zero(size)) return *proven;
  const std::optional<int64_t> value = in_call(size);
  return guard(size, value ? *value == 0 : usually == (guess(size, 2) == 0), claim);
}

bool Assumptions::may_count_on(const Dim& size, bool is_zero, const std::string& claim) {
  if (const std::optional<bool> proven = proven_zero(size)) return *proven == is_zero;
  const std::optional<int64_t> value = in_call(size);
  if (trial_.avoids_guards || (value && (*value == 0) != is_zero)) return false;
  guard(size, is_zero, claim);
  return true;
}

int64_t Assumptions::length(const Dim& size) {
  constexpr std::array kLikeliest{1, 2, 3, 4, 5, 6, 0};
  if (is_of_inputs(size)) return size.constant();
  const std::optional<int64_t> value = in_call(size);
  const int64_t length = value ? *value : kLikeliest.at(guess(size, kLikeliest.size()));
  guard(size - length, true, format("a list has {} numbers", length));
  return length;
}

Dim Assumptions::broadcast(const Dim& a, const Dim& b) {
  const auto sources_of = [&](const Dim& size) {
    const auto found = broadcast_from_.find(size.to_string());
    return found != broadcast_from_.end() ? found->second : std::set{size.to_string()};
  };
  std::set<std::string> sources = sources_of(a);
  const std::set<std::string> others = sources_of(b);
  if (std::ranges::includes(sources, others)) return a;
  if (std::ranges::includes(others, sources)) return b;

  // The simpler the size, the more patterns the passes find.
  const std::string both = format("the sizes {} and {}", a.to_string(), b.to_string());
  const bool is_first = !is_likely_broadcast(a);
  if (is_first || !is_likely_broadcast(b)) {
    const Dim& other = is_first ? b : a;
    if (may_count_on((a - b) * (other - 1), true, both + " broadcast as usual")) return is_first ? a : b;
  } else if (may_count_on(a + b - 1, false, both + " are 0 and 1")) {
    return max(a, b);
  }
  Dim joint = min(a * b, max(a, b));
  sources.insert(others.begin(), others.end());
  broadcast_from_.emplace(joint.to_string(), std::move(sources));
  return joint;
}

}  // namespace cntk::onnx
