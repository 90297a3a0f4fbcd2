// What the programs and the trainer ask of the operating system, besides base/system.h.
#pragma once

#include <bitset>
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <functional>
#include <string>

namespace cntk {

int64_t process_id();
std::string host_name();
/// Those that the process may run on.
std::bitset<1024> allowed_cores();
/// Lets this thread, and those that it starts, run wherever the process that started ours may.
void take_cores_of_parent();
int64_t peak_resident_bytes();

bool is_terminal(std::FILE* stream);
/// In characters; 0 if it is not known.
size_t terminal_width(std::FILE* stream);
std::tm local_time();

/// `handler` hears of the next SIGINT or SIGTERM. A signal that the program was started to ignore stays ignored.
void handle_interrupts(void (*handler)(int));
/// Ends the program as that signal would have, which tells a shell to stop its script too.
[[noreturn]] void end_by_interrupt(int signal);

/// Does the work on a thread with a stack of this size, and passes on what it throws.
void run_on_stack(size_t bytes, const std::function<void()>& work);

}  // namespace cntk
