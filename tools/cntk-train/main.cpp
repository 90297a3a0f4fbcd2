#include <algorithm>
#include <thread>

#include "api/devices.h"
#include "base/error.h"
#include "base/output.h"
#include "base/process.h"
#include "base/program.h"
#include "base/text.h"
#include "base/version.h"
#include "commands.h"
#include "distributed/world.h"
#include "sgd/interrupt.h"

namespace cntk::sgd {
namespace {

constexpr const char* kHelp = R"(Trains and tests networks from CNTK's configs.

Usage: cntk-train configFile=FILE[+FILE]... [name=value]... [--check]

  name=value   Sets a key, as a line at the end of the config would
  --check      Read the config and build its networks, without opening the data
  --version    Print the release, libraries and devices
  -h, --help   Print this

Common keys:
  command=A:B           The sections to run
  deviceId=auto|cpu|N   auto takes the freest GPU, else the CPU
  precision=float|double|float16|bfloat16
  makeMode=false        Start afresh, rather than from the last checkpoint
  numCPUThreads=N
  traceLevel=1          Also log the minibatches
  plugins=A.so:B.so     Libraries with operations and deserializers
  stderr=FILE           Write the log there

Examples:
  cntk-train configFile=tagger.cntk
  cntk-train configFile=tagger.cntk command=test deviceId=cpu
  cntk-train configFile=tagger.cntk 'train=[SGD=[maxEpochs=20]]'
  cntk-train configFile=tagger.cntk --check
  mpirun -n 4 cntk-train configFile=tagger.cntk

Exit status: 0 done, 1 bad file or failed run, 2 bad usage.
)";

int run(std::vector<std::string> arguments, Log& log) {
  if (std::erase(arguments, "--help") + std::erase(arguments, "-h") > 0) {
    write_standard_output(kHelp);
    return 0;
  }
  if (std::erase(arguments, "--version") > 0) {
    write_standard_output(format("cntk-train {}\n{}", version(), describe_system()));
    return 0;
  }
  const bool only_checks = std::erase(arguments, "--check") > 0;
  const auto stray = std::ranges::find_if(arguments, [](const std::string& argument) {
    return argument.starts_with('-') || argument.find('=') == std::string::npos;
  });
  if (arguments.empty() || stray != arguments.end()) {
    log.error(format("expected configFile=FILE and name=value{}; see --help",
                     arguments.empty() ? "" : ", but found " + quote(*stray)));
    return kBadUsage;
  }
  run_commands(Config::from_arguments(arguments), only_checks, log);
  distributed::world().leave();
  return 0;
}

/// Stops the other ranks too. The leader gets a head start, so that a fault that all have is told once.
void report_failure(std::string_view message, Log& log) {
  constexpr std::chrono::seconds kHeadStart{2};
  distributed::World& world = distributed::world();
  if (!world.leads()) std::this_thread::sleep_for(kHeadStart);
  log.error(world.leads() ? std::string(message) : format("rank {}: {}", world.rank(), message));
  world.abort(kFailed);
}

}  // namespace
}  // namespace cntk::sgd

int main(int argc, char** argv) {
  cntk::sgd::Log log;
  try {
    return cntk::run_program([&] { return cntk::sgd::run({argv + 1, argv + argc}, log); },
                             [&](const std::string& message) { cntk::sgd::report_failure(message, log); },
                             "; try a smaller minibatchSize or randomizationWindow");
  } catch (const cntk::sgd::Interrupted& interrupted) {
    cntk::end_by_interrupt(interrupted.signal);
  }
}
