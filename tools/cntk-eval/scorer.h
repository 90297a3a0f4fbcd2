#pragma once

#include "classes.h"
#include "error_count.h"
#include "options.h"

namespace cntk::scoring {

/// The public types are the library's own, counted from 1.
inline DType dtype_of(cntk_type type) { return static_cast<DType>(type - 1); }

/// Runs batches through a model, in as few calls as give each sequence the result that it would get alone.
class Scorer {
 public:
  Scorer(const eval::Model& model, const Options& options, std::vector<Classes> classes, const input::Input& input);

  Scores score(const data::Batch& batch);
  /// Rows are numbered from `first`.
  Scores score(const std::vector<Tensor>& whole, int64_t first = 0);

  bool keeps_samples_apart() const { return batching_ == CNTK_BATCHING_ANY; }

  // The steps of one call.
  void feed(const data::Batch& batch);
  void feed(const std::vector<Tensor>& whole);
  eval::Session& session() { return session_; }

  /// Against the labels so far.
  const ErrorCount& errors() const { return errors_; }

 private:
  std::vector<std::vector<size_t>> groups_of(const data::Batch& batch) const;
  std::vector<Output> call(const data::Batch& batch);
  std::vector<Output> collect(bool has_sequences);
  void keep_best(std::vector<Output>& outputs) const;

  eval::Session session_;
  std::vector<cntk_port> inputs_, outputs_;
  cntk_batching batching_;
  std::string input_name_;
  std::vector<Classes> classes_;  // of each output
  int64_t top_;
  ErrorCount errors_;
};

}  // namespace cntk::scoring
