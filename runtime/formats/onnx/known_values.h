#pragma once

#include <map>
#include <optional>
#include <set>

#include "graph/graph.h"

namespace cntk::onnx {

/// Works out the small tensors that are computed from constants and sizes alone. This is how ONNX's arithmetic on
/// shapes leaves no trace in the graph.
class KnownValues {
 public:
  /// A size over a positive number: exporters scale sizes as reals.
  struct Ratio {
    Dim count;
    int64_t per = 1;
  };
  using Elements = std::vector<std::optional<Ratio>>;

  /// The elements, as far as they are known, of a tensor whose shape is fixed.
  Elements elements(const Value& value);
  /// An element, if it is a known integer.
  std::optional<Dim> integer(const Value& value, size_t position = 0);
  /// Null unless the value is a constant, or is small and computed from constants.
  const Tensor* constant(const Value& value);
  /// The same value, made afresh from constants and sizes, if all its elements are known.
  std::optional<Value> rebuilt(const Value& value);

  /// Until the result is dropped, what is learnt is about a body that may not run. Then it is forgotten.
  [[nodiscard]] std::shared_ptr<void> enter_body();
  /// Learns that these sizes are not negative.
  void learn(const Shape& shape);
  /// Whether it follows from what has been learnt that a number is not negative.
  bool is_natural(const Dim& number) const;
  Dim smaller(const Dim& a, const Dim& b) const;
  Dim larger(const Dim& a, const Dim& b) const;
  /// 1 if a is less than b, and otherwise 0.
  Dim is_less(const Dim& a, const Dim& b) const;

 private:
  struct Knowledge {
    std::optional<Tensor> constant;
    Elements elements;  ///< if it is small, and not constant
  };

  const Knowledge& knowledge_of(const Value& value);
  bool fold(const NodePtr& node);
  Elements derive(const Value& value);
  Elements moved(const Value& value, const Values& sources, const Values& settings);
  Elements computed(const Value& value, Fn fn);
  Elements reduced(const Value& value);
  std::optional<Ratio> result_of(Fn fn, DType type, const std::vector<Ratio>& operands) const;
  Ratio converted(const Ratio& x, DType type) const;

  ValueMap<Knowledge> known_;
  Values derived_;  // in order: those whose knowledge may rest on what had been learnt
  std::set<std::string> learnt_;
  std::map<std::string, int64_t> least_;  // of each symbol, where that is over 0
  int depth_ = 0;                         // of knowledge_of()
};

}  // namespace cntk::onnx
