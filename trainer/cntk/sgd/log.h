#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "base/stopwatch.h"

namespace cntk::sgd {

/// Standard error, or the file that stands in for it; and a progress bar, if standard error is a terminal.
/// Any thread may write. A line that can't be written is an Error, so that no run goes on unrecorded.
class Log {
 public:
  Log();
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log();

  /// Keeps what is written from now on for the file of the next redirect().
  void hold() { held_.emplace(); }
  /// The path "-" is standard output.
  void redirect(const std::string& path, bool appends);
  /// From now on, only errors are written.
  void silence() { is_silent_ = true; }
  /// From now on, each line begins with the time.
  void add_timestamps() { has_timestamps_ = true; }

  void line(std::string_view text = {});
  /// As it stands.
  void write(std::string_view text);
  void warn(const std::string& message) { line("WARNING: " + message); }
  std::function<void(const std::string&)> warner();
  std::function<void(const std::string&)> teller();
  /// Goes to standard error as well as to the file, and to each as far as it can.
  void error(std::string_view message);

  /// Cheap enough for every minibatch. The bar lasts until the next line.
  void show_progress(std::string_view label, double fraction);

 private:
  void erase_bar();

  std::mutex mutex_;
  FILE* file_ = stderr;
  std::string file_name_ = "standard error";
  std::optional<std::string> held_;
  bool is_terminal_;
  bool is_silent_ = false;
  bool has_timestamps_ = false;
  bool shows_bar_ = false;
  Stopwatch since_bar_;
  std::string bar_label_;
  Stopwatch since_label_;
  double first_fraction_ = 0;
};

}  // namespace cntk::sgd
