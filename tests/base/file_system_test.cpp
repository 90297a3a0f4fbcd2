#include "base/file_system.h"

#include <gtest/gtest.h>

#include "base/file.h"
#include "base/file_lock.h"
#include "base/output.h"
#include "base/scratch.h"

namespace cntk {
namespace {

TEST(Paths, AreTakenApartAndJoined) {
  EXPECT_EQ(parent_of("a/b//c.txt"), "a/b");
  EXPECT_EQ(parent_of("/c.txt"), "/");
  EXPECT_EQ(parent_of("/"), "/");
  EXPECT_EQ(parent_of("c.txt"), "");
  EXPECT_EQ(file_name_of("a/b/"), "");
  EXPECT_EQ(file_extension_of("a.b/c.model.3"), ".3");
  EXPECT_EQ(file_extension_of("a.b/.hidden"), "");
  EXPECT_EQ(join_paths("a/", "b"), "a/b");
  EXPECT_EQ(join_paths("a", "/b"), "/b");
  EXPECT_EQ(join_paths("", "b"), "b");
  EXPECT_TRUE(is_below("/a/b/../c", "/a"));
  EXPECT_FALSE(is_below("/a/../ab", "/a"));
  EXPECT_FALSE(is_below("", ""));
}

/// A folder that is beyond Windows' old limit of 260 characters, and has letters of several scripts.
class FarFolder : public testing::Test {
 protected:
  FarFolder() {
    for (int i = 0; i < 10; ++i) folder_ += "/données-модель-模型-🙂-0123456789";
  }
  ~FarFolder() override {
    for (const FolderEntry& entry : list_folder(folder_).value_or(std::vector<FolderEntry>{}))
      remove_file(file(entry.name));
    for (; is_below(folder_, top_); folder_ = parent_of(folder_)) remove_file(folder_);
  }

  std::string file(const std::string& name) const { return join_paths(folder_, name); }

  const std::string top_ =
      join_paths(testing::TempDir(), testing::UnitTest::GetInstance()->current_test_info()->name());
  std::string folder_ = top_;
};

TEST_F(FarFolder, FilesAreWrittenListedAndRead) {
  write_file(file("β.txt"), "one\r\n\x1a two\n");
  write_file(file("a.txt"), "");
  const auto entries = list_folder(folder_).value_or(std::vector<FolderEntry>{});
  ASSERT_EQ(entries.size(), 2U);
  EXPECT_EQ(entries[1].name, "β.txt");
  EXPECT_EQ(entries[1].kind, FileKind::regular);
  EXPECT_EQ(status_of(file("β.txt")).size, 11);
  EXPECT_TRUE(is_same_file(file("β.txt"), resolved_path(file("./β.txt"))));
  EXPECT_FALSE(is_same_file(file("β.txt"), file("a.txt")));
  EXPECT_EQ(resolved_path(file("new/name")), resolved_path(folder_) + "/new/name");

  const OpenFile opened = open_file(file("β.txt"));
  std::array<char, 16> room{};
  ASSERT_TRUE(seek(opened.get(), 1));
  EXPECT_EQ(std::string_view(room.data(), read_line(opened.get(), room)), "ne\r\n");
  EXPECT_EQ(read_line(opened.get(), room), 6U);

  EXPECT_FALSE(open_file(file("none")));
  EXPECT_EQ(last_system_error(), "No such file or directory");
}

TEST_F(FarFolder, AReplacedFileKeepsItsBytesForThoseWhoHaveItMapped) {
  write_file(file("model"), "old");
  {
    const MappedFile old(file("model"));
    AtomicFile(file("model")).write("never committed");
    EXPECT_EQ(MappedFile(file("model")).bytes(), "old");
    write_file(file("model"), "newer");
    EXPECT_EQ(old.bytes(), "old");
    EXPECT_EQ(MappedFile(file("model")).bytes(), "newer");
  }
  EXPECT_EQ(list_folder(folder_).value_or(std::vector<FolderEntry>{}).size(), 1U);
}

TEST_F(FarFolder, ALockHasOneHolderAndLeavesNothing) {
  {
    const FileLock first(file("lock"));
    EXPECT_TRUE(first.is_held());
    EXPECT_FALSE(FileLock(file("lock")).is_held());
  }
  EXPECT_FALSE(file_exists(top_));
  EXPECT_TRUE(FileLock(file("lock")).is_held());
}

TEST(Scratch, KeepsWhatACommandPrintsAndTellsOfItsFailure) {
  EXPECT_TRUE(output_of("echo hello").bytes.starts_with("hello"));
  EXPECT_ANY_THROW(output_of("exit 3"));
}

}  // namespace
}  // namespace cntk
