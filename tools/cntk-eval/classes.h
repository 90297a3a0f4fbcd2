#pragma once

#include "input/input.h"
#include "options.h"
#include "scores.h"

namespace cntk::scoring {

/// The classes of one output: the axis that counts them, and their names.
class Classes {
 public:
  /// Fails if the options need the axis, and it is in doubt. The output takes the names only if they fit it.
  Classes(const input::Port& output, const Options& options, const std::shared_ptr<const data::ClassNames>& names);

  void check_fit(const data::ClassNames& names) const;
  /// One for each score, or none.
  std::vector<std::string> names() const;
  /// The stream that holds the right class for each sample.
  data::StreamRequest labels_called(const std::string& name) const;

  /// Turns scores into probabilities, if --softmax asks for that.
  void normalize(Tensor& values) const;
  /// Keeps the `count` largest scores, best first, along a new last axis.
  void keep_best(Output& output, int64_t count) const;

 private:
  /// A tensor as [..., classes, inner].
  struct Split {
    std::optional<size_t> axis;
    int64_t classes;
    int64_t inner;
  };
  Split split(const Tensor& values) const;

  std::string node_;
  Ints sample_;
  size_t rank_;
  std::optional<size_t> axis_;  // of the whole tensor; none for a single score
  int64_t count_;               // -1 if the model leaves it open
  std::shared_ptr<const data::ClassNames> names_;
  bool takes_softmax_;
  bool is_last_;  // the user has said so of the axis
};

/// For each output. Fails if there are names, and they fit none.
std::vector<Classes> classes_of(const std::vector<input::Port>& outputs, const Options& options);

}  // namespace cntk::scoring
