#include "base/process.h"

#include "base/windows/win32.h"
// These need windows.h.
#include <fcntl.h>
#include <io.h>
#include <process.h>
#include <psapi.h>

#include <array>
#include <climits>
#include <csignal>

#include "base/fork.h"
#include "base/platform.h"
#include "base/system.h"

namespace cntk {

int64_t process_id() { return GetCurrentProcessId(); }

int fork_depth() { return 0; }

std::string host_name() {
  std::array<wchar_t, 256> name{};
  DWORD size = name.size();
  GetComputerNameExW(ComputerNameDnsHostname, name.data(), &size);
  return win32::narrow(name.data());
}

// Those of one processor group, which is where threads start: 64 at most.
std::bitset<1024> allowed_cores() {
  DWORD_PTR own = 0;
  DWORD_PTR all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &own, &all);
  if (own != 0) return own;
  GROUP_AFFINITY group{};
  GetThreadGroupAffinity(GetCurrentThread(), &group);
  return group.Mask;
}

// It undoes what Open MPI's launcher does, and there is none here.
void take_cores_of_parent() {}

// A container's limit is that of its job, in ten-thousandths of the whole machine.
int cpu_quota(const std::string& /*root*/) {
  JOBOBJECT_CPU_RATE_CONTROL_INFORMATION job{};
  constexpr DWORD kCapped = JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
  if (!QueryInformationJobObject(nullptr, JobObjectCpuRateControlInformation, &job, sizeof job, nullptr) ||
      (job.ControlFlags & kCapped) != kCapped)
    return INT_MAX;
  return static_cast<int>((job.CpuRate * GetActiveProcessorCount(ALL_PROCESSOR_GROUPS) + 9'999) / 10'000);
}

int64_t peak_resident_bytes() {
  PROCESS_MEMORY_COUNTERS memory{};
  K32GetProcessMemoryInfo(GetCurrentProcess(), &memory, sizeof memory);
  return static_cast<int64_t>(memory.PeakWorkingSetSize);
}

// _isatty() would say yes to NUL.
bool is_terminal(std::FILE* stream) {
  DWORD mode = 0;
  return GetConsoleMode(win32::handle_of(_fileno(stream)), &mode) != 0;
}

size_t terminal_width(std::FILE* stream) {
  CONSOLE_SCREEN_BUFFER_INFO screen{};
  if (!GetConsoleScreenBufferInfo(win32::handle_of(_fileno(stream)), &screen)) return 0;
  return screen.srWindow.Right - screen.srWindow.Left + 1;
}

std::tm local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_s(&local, &now);
  return local;
}

// The C library passes on Ctrl-C and Ctrl-Break, on a thread of their own, and then forgets the handler.
void handle_interrupts(void (*handler)(int)) {
  for (const int signal : {SIGINT, SIGBREAK}) std::signal(signal, handler);
}

void end_by_interrupt(int /*signal*/) { std::exit(static_cast<int>(STATUS_CONTROL_C_EXIT)); }

namespace platform {

OpenFile start_command(const std::string& command) { return {_wpopen(win32::widen(command).c_str(), L"rb"), _pclose}; }

void prepare_program() {
  for (std::FILE* stream : {stdin, stdout, stderr})
    if (_fileno(stream) >= 0) _setmode(_fileno(stream), _O_BINARY);
  // Readers keep many files open, and the default is 512.
  constexpr int kMostStreams = 8192;
  _setmaxstdio(kMostStreams);

  // The console outlives us.
  static const UINT kCodePage = GetConsoleOutputCP();
  if (SetConsoleOutputCP(CP_UTF8)) std::atexit([] { SetConsoleOutputCP(kCodePage); });
  HANDLE log = GetStdHandle(STD_ERROR_HANDLE);
  if (DWORD mode = 0; GetConsoleMode(log, &mode)) SetConsoleMode(log, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}

bool run_thread(size_t stack_bytes, void (*work)(void*), void* argument) {
  std::pair job(work, argument);
  const auto run = [](void* pointer) {
    const auto& [own_work, own_argument] = *static_cast<decltype(job)*>(pointer);
    own_work(own_argument);
    return 0U;
  };
  const auto thread = reinterpret_cast<HANDLE>(
      _beginthreadex(nullptr, stack_bytes, run, &job, STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr));
  if (thread == nullptr) return false;
  WaitForSingleObject(thread, INFINITE);
  CloseHandle(thread);
  return true;
}

}  // namespace platform
}  // namespace cntk
