#include "base/process.h"

#include <pthread.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>

#include "base/platform.h"
#include "base/program.h"

namespace cntk {

int64_t process_id() { return getpid(); }

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::bitset<1024> allowed_cores() {
  cpu_set_t own;
  CPU_ZERO(&own);
  sched_getaffinity(0, sizeof own, &own);
  std::bitset<1024> cores;
  for (size_t core = 0; core < cores.size(); ++core) cores[core] = CPU_ISSET(core, &own);
  return cores;
}

void take_cores_of_parent() {
  cpu_set_t cores;
  if (sched_getaffinity(getppid(), sizeof cores, &cores) == 0) sched_setaffinity(0, sizeof cores, &cores);
}

// getrusage() would count the peak of whatever program started this one.
int64_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  int64_t kilobytes = 0;
  status >> kilobytes;
  return kilobytes << 10;
}

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

size_t terminal_width(std::FILE* stream) {
  winsize size{};
  return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}

std::tm local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return local;
}

void handle_interrupts(void (*handler)(int)) {
  for (const int signal : {SIGINT, SIGTERM}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;
    action.sa_handler = handler;
    action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    sigaction(signal, &action, nullptr);
  }
}

void end_by_interrupt(int signal) {
  std::raise(signal);
  std::exit(kFailed);  // NOLINT(concurrency-mt-unsafe): the program was started to ignore the signal
}

namespace platform {

OpenFile start_command(const std::string& command) {
  // NOLINTNEXTLINE(bugprone-command-processor): the user has asked for a shell
  return {popen(command.c_str(), "re"), pclose};
}

void prepare_program() {
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
}

bool run_thread(size_t stack_bytes, void (*work)(void*), void* argument) {
  std::pair job(work, argument);
  const auto run = [](void* pointer) -> void* {
    const auto& [own_work, own_argument] = *static_cast<decltype(job)*>(pointer);
    own_work(own_argument);
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  pthread_t thread{};
  const int status = pthread_create(&thread, &attributes, run, &job);
  pthread_attr_destroy(&attributes);
  return status == 0 && pthread_join(thread, nullptr) == 0;
}

}  // namespace platform
}  // namespace cntk
