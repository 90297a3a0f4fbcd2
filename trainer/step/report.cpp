#include "step/report.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <thread>

namespace cntk {
namespace {

/// A NaN that no arithmetic makes.
constexpr uint64_t kAbsent = UINT64_MAX;

const Operation kReport{.name = "Report",
                        .summary = "Sends numbers to the host",
                        .attributes = "",
                        .infer = [](const Attributes&, const Types&) { return Types{{DType::i64, {}}}; }};

class ReportKernel final : public Kernel {
 public:
  explicit ReportKernel(std::span<uint64_t> words) : words_(words) {}

  Launch bind(const Call& /*call*/, Stream& stream) const override {
    return {
        [this, &stream](const Buffers& buffers) { stream.copy(words_.data(), buffers.in(0), words_.size_bytes()); }};
  }

 private:
  std::span<uint64_t> words_;
};

}  // namespace

Report::Report(size_t count, Stream& stream) {
  memory_.reserve(count * sizeof(uint64_t), Place::host, stream);
  words_ = {reinterpret_cast<uint64_t*>(memory_.data()), count};
  std::ranges::fill(words_, 0);
}

Value Report::sending(const Value& numbers) {
  const Value sent = apply(kReport, {numbers});
  label_new_nodes({sent}, "report");
  return sent;
}

std::unique_ptr<Kernel> Report::compile(const Node& node) const {
  return node.is(kReport) ? std::make_unique<ReportKernel>(words_) : nullptr;
}

void Report::expect() { std::ranges::fill(words_, kAbsent); }

bool Report::arrives() const {
  // A device that has failed sends nothing. And a step that takes longer loses little by a pause before the next.
  constexpr std::chrono::milliseconds kPatience{100};
  const auto end = std::chrono::steady_clock::now() + kPatience;
  for (uint64_t& word : words_) {
    while (std::atomic_ref(word).load(std::memory_order_acquire) == kAbsent) {
      if (std::chrono::steady_clock::now() > end) return false;
      std::this_thread::yield();
    }
  }
  return true;
}

double Report::operator[](size_t position) const { return std::bit_cast<double>(words_[position]); }

}  // namespace cntk
