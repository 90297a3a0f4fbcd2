#pragma once

#include <fmt/base.h>

#include <exception>
#include <string>
#include <utility>

namespace cntk {

/// The one error type. Its message grows a prefix (file, line, node) at each level that knows one.
class Error : public std::exception {
 public:
  enum class Kind { invalid, unsupported, device };

  Error(Kind kind, std::string message) : kind_(kind), message_(std::move(message)) {}

  Kind kind() const { return kind_; }
  const char* what() const noexcept override { return message_.c_str(); }
  void add_context(const std::string& context) { message_ = context + ": " + message_; }

 private:
  Kind kind_;
  std::string message_;
};

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

/// fmt::format without its heavy header.
template <class... Args>
std::string format(fmt::format_string<Args...> pattern, Args&&... args) {
  return format_arguments(pattern.get(), fmt::make_format_args(args...));
}

/// The file, data or call is wrong.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> pattern, Args&&... args) {
  throw Error(Error::Kind::invalid, cntk::format(pattern, std::forward<Args>(args)...));
}

/// The input is valid, but this release can't run it.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> pattern, Args&&... args) {
  throw Error(Error::Kind::unsupported, cntk::format(pattern, std::forward<Args>(args)...));
}

/// A device, or its software, is missing or has failed.
template <class... Args>
[[noreturn]] void fail_device(fmt::format_string<Args...> pattern, Args&&... args) {
  throw Error(Error::Kind::device, cntk::format(pattern, std::forward<Args>(args)...));
}

/// Runs `work`, and puts `context` in front of the message of any Error that it throws.
template <class Work>
decltype(auto) with_context(const std::string& context, const Work& work) {
  try {
    return work();
  } catch (Error& error) {
    error.add_context(context);
    throw;
  }
}

}  // namespace cntk
