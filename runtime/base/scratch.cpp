#include "base/scratch.h"

#include <array>

#include "base/error.h"
#include "base/platform.h"
#include "base/text.h"

namespace cntk {

OpenFile scratch_file_beside(const std::string& path) { return platform::open_scratch_file(parent_of(path)); }

FileBytes output_of(const std::string& command) {
  const std::string folder = platform::temporary_folder();
  const OpenFile kept = platform::open_scratch_file(folder);
  const auto check = [&](bool has_worked) {
    if (!has_worked) fail("the output of {} can't be kept in {}: {}", quote(command), folder, last_system_error());
  };
  check(kept != nullptr);
  OpenFile pipe = platform::start_command(command);
  if (!pipe) fail("{} can't be run: {}", quote(command), last_system_error());
  std::array<char, BUFSIZ> block;
  while (const size_t count = std::fread(block.data(), 1, block.size(), pipe.get()))
    check(std::fwrite(block.data(), 1, count, kept.get()) == count);
  if (pipe.get_deleter()(pipe.release()) != 0) fail("the command {} has failed", quote(command));
  check(std::fflush(kept.get()) == 0);
  const size_t size = status_of(kept.get()).size;
  if (size == 0) return {};
  void* address = platform::map_file(kept.get(), size);
  check(address != nullptr);
  return {{static_cast<const char*>(address), size},
          {address, [size](void* mapped) { platform::unmap_file(mapped, size); }}};
}

}  // namespace cntk
