#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "support/fixtures.h"

namespace cntk::test {
namespace {

TEST(Fork, WaitsForTheCallsOfOtherThreads) {
  constexpr int64_t kFrames = 50;
  const eval::Network network(fixture("tagger"));
  const Floats words(kFrames * 40, 0.25F);
  const std::vector<int64_t> starts{0, kFrames};
  // Compiling holds the network's lock, which a child would find taken for ever.
  const auto compile_and_run = [&] {
    eval::Session session(eval::Model(network), {.threads = 1});
    session.set_input(0, eval::Tensor::dense(words, {kFrames, 40}, starts));
    session.run();
    return output_of(session);
  };
  const Floats expected = compile_and_run();
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_EQ(compile_and_run(), expected);
  });
  for (int turn = 0; turn < 10; ++turn) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      _exit(compile_and_run() == expected ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace cntk::test
