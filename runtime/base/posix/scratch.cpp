#include "base/scratch.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "base/error.h"
#include "base/text.h"

namespace cntk {

ScratchFile scratch_file_beside(const std::string& path) {
  std::string name = std::filesystem::path(path).replace_filename(".cntk-XXXXXX");
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor >= 0) unlink(name.c_str());
  return {descriptor < 0 ? nullptr : fdopen(descriptor, "w+b"), std::fclose};
}

MappedFile output_of(const std::string& command) {
  const std::string folder = std::filesystem::temp_directory_path() / "";
  const ScratchFile kept = scratch_file_beside(folder);
  const auto check = [&](bool has_worked) {
    if (!has_worked) fail("the output of {} can't be kept in {}: {}", quote(command), folder, last_system_error());
  };
  check(kept != nullptr);
  // NOLINTNEXTLINE(bugprone-command-processor): the user has asked for a shell
  std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen(command.c_str(), "re"), pclose);
  if (!pipe) fail("{} can't be run: {}", quote(command), last_system_error());
  std::array<char, BUFSIZ> block;
  while (const size_t count = std::fread(block.data(), 1, block.size(), pipe.get()))
    check(std::fwrite(block.data(), 1, count, kept.get()) == count);
  if (const int status = pclose(pipe.release()); !WIFEXITED(status) || WEXITSTATUS(status) != 0)
    fail("the command {} has failed", quote(command));
  check(std::fflush(kept.get()) == 0);
  return MappedFile(format("/dev/fd/{}", fileno(kept.get())));
}

}  // namespace cntk
