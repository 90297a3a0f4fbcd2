#pragma once

#include "input.h"
#include "scores.h"

namespace cntk::scoring {

/// Runs batches through a model, in as few calls as give each sequence the result that it would get alone.
class Scorer {
 public:
  Scorer(const eval::Model& model, const Options& options, std::string input_name);

  Scores score(const data::Batch& batch);
  Scores score(const std::vector<Tensor>& whole);

  // The steps of one call.
  void feed(const data::Batch& batch);
  void feed(const std::vector<Tensor>& whole);
  eval::Session& session() { return session_; }

  /// Against the labels so far.
  int64_t errors() const { return errors_; }
  int64_t labelled() const { return labelled_; }

 private:
  std::vector<std::vector<size_t>> groups_of(const data::Batch& batch) const;
  std::vector<Output> call(const data::Batch& batch);
  std::vector<Output> collect(bool has_sequences);
  void count_errors(const data::Batch& batch, const Output& scores);

  eval::Session session_;
  std::vector<cntk_port> inputs_, outputs_;
  cntk_batching batching_;
  std::string input_name_;
  int64_t top_;
  int64_t errors_ = 0;
  int64_t labelled_ = 0;
};

}  // namespace cntk::scoring
