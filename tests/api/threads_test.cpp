// `make sanitize` runs this file alone under ThreadSanitizer, so it uses nothing but libcntkeval.
#include <gtest/gtest.h>

#include <latch>
#include <thread>

#include "support/fixtures.h"

namespace cntk::test {
namespace {

constexpr int kThreads = 8;

/// One-hot words in two sequences, fed sparse or dense: a V1 model compiles its sparse variant when first asked.
Floats run_words(eval::Session& session, int64_t frames) {
  std::vector<int64_t> words;
  std::vector<int64_t> rows{0};
  Floats one_hot(frames * 40);
  for (int64_t row = 0; row < frames; ++row) {
    words.push_back(row * 7 % 40);
    rows.push_back(row + 1);
    one_hot[row * 40 + words.back()] = 1;
  }
  const Floats ones(frames, 1);
  const std::vector<int64_t> starts{0, frames / 3, frames};
  session.set_input(0, frames % 2 == 0 ? eval::Tensor::dense(one_hot, {frames, 40}, starts)
                                       : eval::Tensor::sparse(ones, words, rows, 40, starts));
  session.run();
  return output_of(session);
}

void expect_serial_results(const std::string& name, Floats (*run)(eval::Session&, int64_t)) {
  const std::vector<int64_t> sizes{3, 4, 17, 600, 601};
  eval::Session serial(eval::Model(fixture(name)), {.threads = 2});
  std::vector<Floats> expected;
  for (const int64_t size : sizes) expected.push_back(run(serial, size));

  const eval::Network network(fixture(name));
  std::latch ready(kThreads);
  std::vector<std::jthread> threads;
  for (size_t thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      eval::Session session(eval::Model(network), {.threads = 2});
      ready.arrive_and_wait();
      for (size_t call = thread; call < thread + 20; ++call) {
        EXPECT_EQ(run(session, sizes[call % sizes.size()]), expected[call % sizes.size()]) << name;
        if (call % 7 == 0) session.trim();
      }
    });
  }
}

TEST(Threads, EightOnOneModelGetTheSerialResults) {
  expect_serial_results("image-network", run_images);
  expect_serial_results("tagger", run_words);
  expect_serial_results("v1-tagger", run_words);
}

}  // namespace
}  // namespace cntk::test
