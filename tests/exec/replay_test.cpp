#include "exec/executor.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "support/checks.h"
#include "support/late_device.h"

namespace cntk::test {
namespace {

const Operation kCounted{.name = "Counted",
                         .summary = "A copy",
                         .attributes = "unrecorded",
                         .infer = [](const Attributes&, const Types& inputs) { return inputs; }};

class CountedKernel final : public Kernel {
 public:
  explicit CountedKernel(int& count) : count_(count) {}

  Launch bind(const Call& call, Stream& stream) const override {
    return {[this, &stream, bytes = call.in[0][0] * sizeof(float)](const Buffers& buffers) {
      ++count_;
      stream.copy(buffers.out(), buffers.in(0), bytes);
    }};
  }

 private:
  int& count_;
};

TEST(Replay, StepsThatCannotBeRecordedRunBetweenRecordings) {
  const Value x = input({DType::f32, {Dim::symbol("n")}});
  Value y = x;
  for (const bool unrecorded : {false, true, true, false, true})
    y = apply(kCounted, {y * 2}, {{"unrecorded", unrecorded}});
  const std::unique_ptr<Device> device = open_late_device();
  Program program(Graph{{x}, {y + x}}, *device);
  std::array<int, 2> queued{};
  for (Program::Step& step : program.segments.at(0).steps) {
    if (step.node->is(kCounted))
      step.kernel = std::make_unique<CountedKernel>(queued[step.node->attributes().flag("unrecorded") ? 1 : 0]);
  }

  const std::unique_ptr<Stream> stream = device->open_stream(1);
  const std::shared_ptr<std::byte> memory = stream->allocate(3 * sizeof(float), Place::device);
  Executor executor(program, *stream);
  executor.set_input(0, memory.get());
  constexpr int kRuns = 20;
  for (int run = 0; run < kRuns; ++run) {
    std::vector<float> numbers(3 - run % 2, static_cast<float>(run));
    stream->copy(memory.get(), numbers.data(), numbers.size() * sizeof(float));
    Sizes sizes;
    sizes.set("n", std::ssize(numbers));
    executor.run(sizes);
    stream->copy(numbers.data(), executor.output(0), numbers.size() * sizeof(float));
    stream->synchronize();
    EXPECT_EQ(numbers.back(), 33 * run);
  }
  EXPECT_LT(queued[0], kRuns);
  EXPECT_EQ(queued[1], 3 * kRuns);
}

}  // namespace
}  // namespace cntk::test
