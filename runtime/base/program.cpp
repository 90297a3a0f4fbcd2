#include "base/program.h"

#include "base/exhaustion.h"
#include "base/inputs.h"
#include "base/platform.h"

namespace cntk {

int run_program(const std::function<int()>& work, const std::function<void(const std::string&)>& report,
                std::string_view memory_advice) {
  platform::prepare_program();
  protect_inputs();
  try {
    return work();
  } catch (const std::exception& error) {
    const char* exhaustion = exhaustion_message(error);
    report(exhaustion != nullptr ? std::string(exhaustion).append(memory_advice) : error.what());
  }
  return kFailed;
}

}  // namespace cntk
