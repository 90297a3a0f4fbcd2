#include "base/program.h"

#include <csignal>
#include <filesystem>

#include "base/exhaustion.h"
#include "base/inputs.h"

namespace cntk {

int run_program(const std::function<int()>& work, const std::function<void(const std::string&)>& report,
                std::string_view memory_advice) {
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  protect_inputs();
  try {
    return work();
  } catch (const std::filesystem::filesystem_error& error) {
    report(error.path1().empty() ? error.what()
                                 : error.path1().string() + ": can't be used: " + error.code().message());
  } catch (const std::exception& error) {
    const char* exhaustion = exhaustion_message(error);
    report(exhaustion != nullptr ? std::string(exhaustion).append(memory_advice) : error.what());
  }
  return kFailed;
}

}  // namespace cntk
