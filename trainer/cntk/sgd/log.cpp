#include "sgd/log.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <utility>

#include "base/error.h"
#include "base/file_system.h"
#include "base/output.h"
#include "base/process.h"

namespace cntk::sgd {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

/// For what is not worth a failure.
void put(FILE* file, std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), file);
  std::fflush(file);
}

std::string timestamp() {
  const std::tm local = local_time();
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%m/%d/%Y %H:%M:%S: ", &local)};
}

size_t line_width() {
  constexpr size_t kUsual = 80;
  const size_t width = terminal_width(stderr);
  return width > 0 ? width : kUsual;
}

}  // namespace

Log::Log() : is_terminal_(cntk::is_terminal(stderr)) {}

Log::~Log() {
  erase_bar();
  if (file_ != stderr && file_ != stdout) std::fclose(file_);
}

void Log::redirect(const std::string& path, bool appends) {
  if (is_silent_) return;
  const std::string held = std::exchange(held_, std::nullopt).value_or("");
  if (path == "-") {
    file_ = stdout;
    file_name_ = "standard output";
  } else {
    make_folders_for(path);
    write("Redirecting stderr to file " + path + "\n");
    FILE* file = open_file(path, appends ? Access::append : Access::write).release();
    write_and_flush(file, path, "");
    file_ = file;
    file_name_ = path;
  }
  write(held);
}

void Log::line(std::string_view text) {
  write(cntk::format("{}{}\n", has_timestamps_ && !text.empty() ? timestamp() : "", text));
}

void Log::write(std::string_view text) {
  if (is_silent_) return;
  const std::scoped_lock lock(mutex_);
  if (held_) {
    *held_ += text;
    return;
  }
  erase_bar();
  write_and_flush(file_, file_name_, text);
}

std::function<void(const std::string&)> Log::teller() {
  return [this](const std::string& message) { line(message); };
}

std::function<void(const std::string&)> Log::warner() {
  return [this](const std::string& message) { warn(message); };
}

void Log::error(std::string_view message) {
  const std::string text = cntk::format("cntk-train: {}\n", message);
  const std::scoped_lock lock(mutex_);
  erase_bar();
  if (file_ != stderr) put(file_, text);
  put(stderr, text);
}

void Log::erase_bar() {
  if (std::exchange(shows_bar_, false)) put(stderr, kEraseLine);
}

void Log::show_progress(std::string_view label, double fraction) {
  constexpr double kSecondsBetweenBars = 0.1;
  constexpr int kCells = 30;
  if (!is_terminal_ || is_silent_) return;
  const std::scoped_lock lock(mutex_);
  fraction = std::clamp(fraction, 0.0, 1.0);
  if (label != bar_label_ || fraction < first_fraction_) {
    bar_label_ = label;
    since_label_ = {};
    first_fraction_ = fraction;
  }
  if (since_bar_.seconds() < kSecondsBetweenBars) return;
  since_bar_ = {};
  std::string bar = cntk::format("{} [{:<{}}] {:3.0f}%", label,
                                 std::string(static_cast<size_t>(fraction * kCells), '='), kCells, 100 * fraction);
  if (fraction > first_fraction_) {
    const auto left = static_cast<int64_t>(since_label_.seconds() * (1 - fraction) / (fraction - first_fraction_));
    bar += cntk::format("  {}:{:02} left", left / 60, left % 60);
  }
  put(stderr, cntk::format("{}{}", kEraseLine, bar.substr(0, line_width() - 1)));
  shows_bar_ = true;
}

}  // namespace cntk::sgd
