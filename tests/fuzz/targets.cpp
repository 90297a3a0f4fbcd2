#include "fuzz/targets.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>

#include "base/budget.h"
#include "base/error.h"
#include "base/process.h"

namespace cntk::fuzz {
namespace {

namespace fs = std::filesystem;

class OwnFolder {
 public:
  OwnFolder() { fs::create_directories(path_); }
  OwnFolder(const OwnFolder&) = delete;
  OwnFolder& operator=(const OwnFolder&) = delete;
  ~OwnFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  void enter_empty() const {
    for (const fs::directory_entry& file : fs::directory_iterator(path_)) fs::remove(file);
    fs::current_path(path_);
  }

 private:
  fs::path path_ = fs::temp_directory_path() / format("cntk-fuzz-{}", process_id());
};

bool is_plain_name(std::string_view name) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '.' || letter == '_';
  };
  return !name.empty() && name[0] != '.' && std::ranges::all_of(name, is_plain);
}

}  // namespace

std::string unpack(std::string_view bundle) {
  constexpr std::string_view kMark = "\n=== ";
  const std::string_view config = bundle.substr(0, bundle.find(kMark));
  for (std::string_view rest = bundle.substr(config.size()); !rest.empty();) {
    rest.remove_prefix(kMark.size());
    const std::string_view part = rest.substr(0, rest.find(kMark));
    const std::string_view name = part.substr(0, part.find('\n'));
    if (is_plain_name(name) && name.size() < part.size())
      std::ofstream(fs::path(name), std::ios::binary) << part.substr(name.size() + 1);
    rest.remove_prefix(part.size());
  }
  return std::string(config);
}

void try_input(std::string_view target, std::string_view bytes) {
  static const std::map<std::string_view, void (*)(std::string_view)> targets{{"v1", try_model},
                                                                              {"v2", try_model},
                                                                              {"onnx", try_model},
                                                                              {"plan", try_model},
                                                                              {"checkpoint", try_checkpoint},
                                                                              {"dictionary", try_dictionary},
                                                                              {"ctf", try_readers},
                                                                              {"readers", try_readers},
                                                                              {"config", try_config},
                                                                              {"brainscript", try_networks},
                                                                              {"ndl", try_networks}};
  static const OwnFolder folder;
  const fs::path before = fs::current_path();
  folder.enter_empty();
  try {
    const Budget budget({32 << 20, 4 << 20, 20'000, 200, 20'000'000});
    targets.at(target)(bytes);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): that is the right answer to bad input
  }
  fs::current_path(before);
}

}  // namespace cntk::fuzz
