// Batches in slices, which are made so small here that the small cases have them.
#include "exec/batch_tiling.h"

#include "cpu/device.h"
#include "exec/executor.h"
#include "ops/elementwise.h"
#include "ops/evaluate.h"
#include "ops/shape_ops.h"
#include "support/cases.h"
#include "support/checks.h"
#include "support/late_device.h"

namespace cntk::test {
namespace {

Value squashed(const Value& x) { return call(Fn::tanh, {x}); }

TEST(BatchTilings, GiveTheReferenceResults) {
  for (const Case& entry : all_cases()) {
    const ModelGraph model = entry.model();
    const Feeds feeds(model, Ints(23, 2), 5);
    const std::vector<Tensor> expected = evaluate(model.graph, feeds.tensors, feeds.sizes);
    for (const size_t slice_bytes : {1, 600, 30'000}) {
      Session session(std::make_shared<const Model>(model, open_late_device(slice_bytes), DType::f32), 1, false);
      const std::vector<Tensor> found = run(session, feeds);
      for (size_t i = 0; i < found.size(); ++i)
        EXPECT_TRUE(is_close(found[i], expected[i], 2e-5)) << entry.name << ", output " << i << ", " << slice_bytes;
    }
  }
}

TEST(BatchTilings, EndWhereSamplesMeet) {
  Builder b;
  const Value first = squashed(squashed(b.batch({25})));
  const Value second = squashed(squashed(concat({first, first}, 1)));
  const Value third = squashed(squashed(transpose(second, {1, 0})));
  const ModelGraph model = b.finish({third});
  const Program program(model.graph, *cpu::open_device());
  const auto tilings_of = [&](int64_t batch) {
    return find_batch_tilings(program.segments.at(0), Feeds(model, Ints(batch, 1)).sizes, 1000);
  };
  EXPECT_TRUE(tilings_of(20).empty());
  const std::vector<BatchTiling> tilings = tilings_of(101);
  ASSERT_EQ(tilings.size(), 1);
  EXPECT_EQ(tilings[0].begin, 0);
  EXPECT_EQ(tilings[0].end, 5);
  EXPECT_EQ(tilings[0].slice, 5);
  EXPECT_EQ(tilings[0].last_slice(), 1);
}

TEST(BatchTilings, NeedRoomOnlyForASliceOfWhatStaysInside) {
  Builder b;
  const ModelGraph model = b.finish({squashed(squashed(squashed(b.batch({256}))))});
  const auto arena_bytes = [&](size_t slice_bytes) {
    const std::unique_ptr<Device> device = open_late_device(slice_bytes);
    const Program program(model.graph, *device);
    const std::unique_ptr<Stream> stream = device->open_stream(1);
    Feeds feeds(model, Ints(1000, 1));
    Executor executor(program, *stream);
    executor.set_input(0, feeds.tensors[0].data());
    executor.run(feeds.sizes);
    stream->synchronize();
    return executor.arena_bytes();
  };
  EXPECT_EQ(arena_bytes(0), 2 << 20);
  EXPECT_EQ(arena_bytes(4096), 1 << 20);
}

}  // namespace
}  // namespace cntk::test
