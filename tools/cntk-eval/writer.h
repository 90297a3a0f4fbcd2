#pragma once

#include <memory>

#include "base/file.h"
#include "scores.h"

namespace cntk::scoring {

/// Writes results as they come. A file appears, whole, only on finish().
class Writer {
 public:
  virtual ~Writer() = default;
  virtual void write(const Scores& scores) = 0;
  /// If some of the input has been left out, a result's position no longer tells whose it is.
  virtual void finish(bool has_gaps) = 0;
};

struct OutputNames {
  std::vector<std::string> nodes;
  /// For each node: the names of its classes, or none.
  std::vector<std::vector<std::string>> classes;
  /// For each node, whether the model declares float16, which is then what an array holds.
  std::vector<bool> are_half;
};

// An empty path, or "-", is standard output.
std::unique_ptr<Writer> open_jsonl(const std::string& path, OutputNames names);
std::unique_ptr<Writer> open_csv(const std::string& path, OutputNames names);
std::unique_ptr<Writer> open_npz(const std::string& path, OutputNames names);

/// Text on its way to a file or to standard output.
class TextSink {
 public:
  explicit TextSink(const std::string& path);

  /// In the fewest digits that read back exactly. What is not finite is NaN, Infinity or -Infinity.
  void add_number(const Tensor& values, int64_t index);
  void flush();
  void finish();

  std::string text;

 private:
  std::unique_ptr<AtomicFile> file_;
};

}  // namespace cntk::scoring
