#pragma once

#include "config/source.h"

/// The surface of the config language: comments, includes, brackets and separators.
namespace cntk::config {

/// `key = value`. A bare key has the value true; a value keeps its brackets and loses its quotes.
struct Assignment {
  SourceText key;
  SourceText value;
  bool bare = false;
};

struct Element {
  SourceText value;
  /// What follows `*`; empty if nothing does.
  std::string repeats;
};

/// The text without comments, and with each `include=A+B` line replaced. `files` lists those read already, which are
/// not read again.
SourceText preprocessed(const SourceText& text, std::vector<std::string>& files);
/// Reads and preprocesses a file; nothing if `files` has it.
SourceText read_once(const std::string& path, std::vector<std::string>& files);

std::vector<Assignment> split_assignments(const SourceText& text);
std::vector<Element> split_elements(const SourceText& text);
/// The parts of A+B.
std::vector<std::string> split_paths(std::string_view paths);

constexpr bool is_opening(char letter) { return letter == '[' || letter == '{' || letter == '('; }

/// The first $name$ at or after `from`, dollars included; empty if there is none.
std::string_view next_variable(std::string_view text, size_t from);

}  // namespace cntk::config
