#include "input/messages.h"

#include <cstdio>
#include <mutex>
#include <set>

namespace cntk::input {
namespace {

void say_once(const std::string& line) {
  static std::mutex mutex;
  static std::set<std::string> said;
  const std::scoped_lock lock(mutex);
  if (said.insert(line).second) std::fprintf(stderr, "%s\n", line.c_str());
}

}  // namespace

void warn(const std::string& message) { say_once("warning: " + message); }

void tell(const std::string& message) { say_once("note: " + message); }

}  // namespace cntk::input
