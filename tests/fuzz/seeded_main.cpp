// cntk-fuzz-seeded TARGET COUNT FILE... tries each file, and COUNT changed copies of it. They are the same in every
// run.
#include <fmt/base.h>

#include <filesystem>
#include <fstream>
#include <span>

#include "base/file.h"
#include "fuzz/mutation.h"
#include "fuzz/targets.h"

int main(int count, char** arguments) {  // NOLINT(bugprone-exception-escape): that is how a fault shows
  const std::span words(arguments, count);
  const std::filesystem::path last = std::filesystem::absolute("last-input");
  int64_t tried = 0;
  for (const char* path : words.subspan(3)) {
    const std::string seed(cntk::MappedFile(path).bytes());
    std::mt19937_64 random(seed.size());
    std::string bytes = seed;
    for (int left = std::stoi(words[2]); left >= 0; --left, ++tried) {
      std::ofstream(last, std::ios::binary) << bytes;
      cntk::fuzz::try_input(words[1], bytes);
      bytes = cntk::fuzz::mutated(random() % 3 == 0 ? bytes : seed, random);
    }
  }
  fmt::print("{} inputs\n", tried);
}
