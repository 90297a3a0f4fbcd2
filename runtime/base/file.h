#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

namespace cntk {

/// The bytes of a whole file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  std::string_view bytes() const { return {static_cast<const char*>(mapping_.get()), size_}; }

  /// Keeps the bytes mapped.
  const std::shared_ptr<void>& owner() const { return mapping_; }

 private:
  std::shared_ptr<void> mapping_;
  size_t size_ = 0;
};

/// The bytes of a file, and what keeps them alive, if they may be kept.
struct FileBytes {
  // NOLINTNEXTLINE(google-explicit-constructor): any bytes will do
  FileBytes(std::string_view all = {}, std::shared_ptr<void> keeper = nullptr) : bytes(all), owner(std::move(keeper)) {}

  /// If the owner is a MappedFile's, lets a part leave memory until it is read again.
  void evict(std::string_view part) const;

  std::string_view bytes;
  std::shared_ptr<void> owner;
};

/// A file that appears under its name, whole, on commit(). Until then it has no name where the file system allows,
/// so even a killed process leaves nothing behind. A device or a pipe is written in place.
class AtomicFile {
 public:
  explicit AtomicFile(const std::string& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  void commit();

 private:
  [[noreturn]] void fail_to_write() const;

  std::string path_;
  std::string target_;     // path_ with links resolved; empty when writing in place
  std::string temporary_;  // the name under which the bytes wait
  bool named_ = false;
  int descriptor_ = -1;
};

/// What errno says, as a sentence fragment.
std::string last_system_error();

}  // namespace cntk
