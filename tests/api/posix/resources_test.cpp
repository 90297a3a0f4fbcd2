// What the library takes of its host's memory, threads and time.
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "support/checks.h"
#include "support/fixtures.h"

namespace cntk::test {
namespace {

struct Memory {
  size_t mapped = 0;
  size_t resident = 0;
};

Memory process_memory() {
  malloc_trim(0);
  Memory pages;
  std::ifstream("/proc/self/statm") >> pages.mapped >> pages.resident;
  const size_t page = sysconf(_SC_PAGESIZE);
  return {pages.mapped * page, pages.resident * page};
}

size_t resident_bytes() { return process_memory().resident; }

int64_t thread_count() { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); }

TEST(Resources, MemoryLevelsOff) {
  const auto load_and_run = [](int times) {
    for (int i = 0; i < times; ++i) {
      eval::Session session{eval::Model(fixture("image-network"))};
      run_images(session, 2);
    }
    return resident_bytes();
  };
  const size_t settled = load_and_run(20);
  EXPECT_LT(load_and_run(1000), settled + (2 << 20));
}

/// Sentences of any lengths, and now and then images of one of 10,000 sizes, which is far more work to prepare for.
class Caller {
 public:
  Caller(const eval::Model& tagger, const eval::Model& convolution, unsigned seed)
      : words_(tagger), images_(convolution), random_(seed) {}

  void call(int64_t times) {
    constexpr int64_t kCallsForAnImage = 20;
    for (int64_t i = 0; i < times; ++i) i % kCallsForAnImage == 0 ? score_image() : score_sentences();
  }

 private:
  int64_t up_to(int64_t most) { return std::uniform_int_distribution<int64_t>(1, most)(random_); }

  void score_sentences() {
    Ints starts{0};
    for (int64_t left = up_to(6); left > 0; --left) starts.push_back(starts.back() + up_to(12));
    words_.set_input(0,
                     eval::Tensor::dense(std::span(numbers_).first(starts.back() * 40), {starts.back(), 40}, starts));
    words_.run();
    ASSERT_EQ(words_.output().shape[0], starts.back());
  }

  void score_image() {
    const Ints shape{up_to(16), 2, 3 + up_to(640), 5};
    images_.set_input(0, eval::Tensor::dense(std::span(numbers_).first(element_count(shape)), shape));
    images_.run();
  }

  eval::Session words_, images_;
  std::mt19937 random_;
  Floats numbers_ = ramp(int64_t{16} * 2 * 643 * 5);
};

/// CNTK_TEST_CALLS makes it a long run.
TEST(Resources, MemoryLevelsOffWhileThreadsCallWithChangingSizes) {
  constexpr int kThreads = 4;
  constexpr int kRounds = 4;
  const char* asked = std::getenv("CNTK_TEST_CALLS");  // NOLINT(concurrency-mt-unsafe)
  const int64_t calls = asked != nullptr ? std::stoll(asked) : 48'000;
  const eval::Model tagger(fixture("tagger"));
  const eval::Model convolution(fixture("free-image-size"));
  std::vector<Caller> callers;
  for (int i = 0; i < kThreads; ++i) callers.emplace_back(tagger, convolution, i);
  std::vector<size_t> resident;
  for (int round = 0; round < kRounds; ++round) {
    std::vector<std::jthread> threads;
    for (Caller& caller : callers) threads.emplace_back(&Caller::call, &caller, calls / kThreads / kRounds);
    threads.clear();
    resident.push_back(resident_bytes());
  }
  RecordProperty("resident_bytes", testing::PrintToString(resident));
  EXPECT_LT(resident.back(), resident[kRounds / 2 - 1] + (4 << 20)) << testing::PrintToString(resident);
}

TEST(Resources, TrimmingGivesMemoryBack) {
  eval::Session session{eval::Model(fixture("image-network"))};
  const Floats expected = run_images(session, 2);
  const size_t before = resident_bytes();
  run_images(session, 40000);
  const size_t grown = resident_bytes() - before;
  ASSERT_GT(grown, 8 << 20);
  session.trim();
  EXPECT_LT(resident_bytes(), before + grown / 4);
  EXPECT_TRUE(fails_with("has not been set", [&] { session.run(); }));
  EXPECT_EQ(run_images(session, 2), expected);
}

TEST(Resources, EachSessionHasItsOwnLimitOnThreadsAndTheySleep) {
  const eval::Model model(fixture("image-network"));
  const int64_t before = thread_count();
  eval::Session alone(model, {.threads = 1});
  run_images(alone, 2000);
  EXPECT_EQ(thread_count(), before);

  eval::Session pair(model, {.threads = 2});
  run_images(pair, 2000);
  EXPECT_LE(thread_count(), before + 1);
  const std::clock_t start = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  EXPECT_LT(std::clock() - start, CLOCKS_PER_SEC / 10);
}

TEST(Resources, ASmallModelStartsNoThreadAndCostsNothingBetweenCalls) {
  const int64_t before = thread_count();
  eval::Session session{eval::Model(fixture("image-network"))};
  run_images(session, 1);
  const std::clock_t start = std::clock();
  for (int call = 0; call < 6; ++call) {
    run_images(session, 1);
    std::this_thread::sleep_for(std::chrono::milliseconds(1000 / 6));
  }
  EXPECT_LT(std::clock() - start, CLOCKS_PER_SEC / 10);
  EXPECT_EQ(thread_count(), before);
}

TEST(Resources, TwoModelsKeepToAThreadEach) {
  const int64_t before = thread_count();
  eval::Session first(eval::Model(fixture("image-network")), {.threads = 1});
  eval::Session second(eval::Model(fixture("v1-image-network")), {.threads = 1});
  run_images(first, 2000);
  run_images(second, 2000);
  EXPECT_EQ(thread_count(), before);
}

/// Whether a run that finds no memory says so, and the session then works as before.
bool outlives_a_lack_of_memory() {
  constexpr int64_t kImages = 100'000;
  eval::Session session(eval::Model(fixture("image-network")), {.threads = 1});
  const Floats expected = run_images(session, 2);
  const Floats pixels(kImages * 3 * 8 * 6);
  session.set_input(0, eval::Tensor::dense(pixels, {kImages, 3, 8, 6}));
  const rlimit limit{process_memory().mapped + (4 << 20), RLIM_INFINITY};
  setrlimit(RLIMIT_AS, &limit);
  try {
    session.run();
    return false;
  } catch (const eval::Error& error) {
    return error.status() == CNTK_STATUS_OUT_OF_MEMORY && run_images(session, 2) == expected;
  }
}

TEST(Resources, ASessionOutlivesALackOfMemory) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(std::_Exit(outlives_a_lack_of_memory() ? 0 : 1), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace cntk::test
