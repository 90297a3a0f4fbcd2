#include "exec/foresight.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "base/error.h"
#include "ops/measuring.h"

namespace cntk {
namespace {

/// Kernels differ by how large a size is, whether it is 1, and what divides it.
int64_t another_size(int64_t given, std::minstd_rand& random) {
  constexpr int64_t kCommonDivisor = 8;
  constexpr int64_t kLeastRange = 64;
  const auto kind = random() % 8;
  if (kind < 2) return given;
  if (kind < 4) return 1;
  const auto largest = static_cast<double>(std::max(given * 16, kLeastRange));
  const auto size = static_cast<int64_t>(2 * std::pow(largest / 2, static_cast<double>(random() % 1024) / 1024));
  return kind < 6 ? round_up(size, kCommonDivisor) : size;
}

/// Sizes that were equal in the first call may have to be, so they stay so in every other sample.
std::set<Ints> samples_of(const Ints& given) {
  constexpr int kSamples = 96;
  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed,cert-*): every run should compile the same
  std::set<Ints> samples{given};
  for (int number = 0; number < kSamples; ++number) {
    Ints sample;
    for (const int64_t size : given) {
      const size_t first = std::ranges::find(given, size) - given.begin();
      sample.push_back(number % 2 == 0 && first < sample.size() ? sample[first] : another_size(size, random));
    }
    samples.insert(std::move(sample));
  }
  return samples;
}

void foresee(std::span<const Program::Step* const> twins, Sizes sizes, Stream& stream) {
  constexpr int64_t kUnmeasured = 100;
  std::vector<std::string> symbols;
  collect_symbols(*twins[0]->node, symbols);
  Ints given;
  for (const std::string& symbol : symbols) given.push_back(sizes.has(symbol) ? sizes.get(symbol) : kUnmeasured);
  for (const Ints& sample : samples_of(given)) {
    for (size_t i = 0; i < symbols.size(); ++i) sizes.set(symbols[i], sample[i]);
    try {
      Call call(*twins[0]->node, sizes);
      if (std::ranges::any_of(call.out, [](const Extents& extents) { return element_count(extents) == 0; })) continue;
      for (const Program::Step* step : twins) {
        call.node = step->node.get();
        if (step->kernel->foresee(call, stream)) break;
      }
    } catch (const Error& error) {
      // Many samples are sizes that the node does not take.
      if (error.kind() == Error::Kind::device) throw;
    }
  }
}

void foresee(const Program& program, const Sizes& first, Stream& stream) {
  for (const Program::Segment& segment : program.segments) {
    std::vector<std::vector<const Program::Step*>> twins(segment.steps.size());
    for (const Program::Step& step : segment.steps) {
      if (step.kernel) twins[step.twin].push_back(&step);
      for (const Program* body : {step.body.get(), step.otherwise.get()}) {
        if (body != nullptr) foresee(*body, first, stream);
      }
    }
    for (const auto& group : twins) {
      if (!group.empty()) foresee(group, first, stream);
    }
  }
}

}  // namespace

void compile_for_any_sizes(const Program& program, const Sizes& first, Stream& stream) {
  stream.compile_ahead([&] { foresee(program, first, stream); });
}

}  // namespace cntk
