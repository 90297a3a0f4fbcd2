// Needs no GPU.
#include "cuda/disk_cache.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace cntk::test {
namespace {

namespace fs = std::filesystem;

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs
class DiskCache : public testing::Test {
 protected:
  void SetUp() override {
    if (const char* before = std::getenv("CNTK_CACHE")) before_ = before;
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
    setenv("CNTK_CACHE", folder.c_str(), 1);
  }
  void TearDown() override {
    before_ ? setenv("CNTK_CACHE", before_->c_str(), 1) : unsetenv("CNTK_CACHE");
    fs::remove_all(folder);
  }

  static std::string get(const std::string& key, const std::string& made) {
    return cuda::cached_on_disk(key, [&] { return made; });
  }

  std::string folder = testing::TempDir() + "cntk-cache-XXXXXX";

 private:
  std::optional<std::string> before_;
};
// NOLINTEND(concurrency-mt-unsafe)

TEST_F(DiskCache, KeepsResultsButNotFailures) {
  EXPECT_EQ(get("key", ""), "");
  EXPECT_EQ(get("key", "first"), "first");
  EXPECT_EQ(get("key", "second"), "first");
  EXPECT_EQ(get("other key", "third"), "third");
}

TEST_F(DiskCache, MakesADamagedFileAnew) {
  get("key", "result");
  const fs::path file = fs::directory_iterator(folder)->path();
  for (size_t place = 0; place < fs::file_size(file); ++place) {
    fs::resize_file(file, place);
    EXPECT_EQ(get("key", "result"), "result") << "cut at " << place;
    std::fstream(file).seekp(static_cast<std::streamoff>(place)).put('?');
    EXPECT_EQ(get("key", "result"), "result") << "changed at " << place;
  }
  EXPECT_EQ(get("key", "another"), "result");
}

TEST_F(DiskCache, WorksWithoutItsFolder) {
  fs::remove(folder);
  std::ofstream(folder) << "a file in its place";
  EXPECT_EQ(get("key", "first"), "first");
  EXPECT_EQ(get("key", "second"), "second");
}

}  // namespace
}  // namespace cntk::test
