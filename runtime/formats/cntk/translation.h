#pragma once

#include <span>

#include "formats/cntk/network.h"
#include "formats/cntk/variable.h"

namespace cntk {

namespace onnx {
class ImportContext;
class Model;
}  // namespace onnx

struct Scan;
struct TranslateContext;

/// What the translations of one network share.
struct Translator {
  Translator(const Network& source, bool narrow)
      : network(source), narrow_doubles(narrow), variables(source.nodes.size()) {}

  /// One node in terms of our operations. Errors name the node.
  Variable translate(const NetworkNode& node, Variables operands);

  /// The type in which a type of the file is computed.
  DType working_type(DType stored) const;
  /// A name for a size that is measured at run time; the same for the same `source`.
  std::string symbol_for(const Value& source);
  std::string new_symbol();
  /// The node that a node stands for, past aliases.
  const NetworkNode& behind(int node) const;

  const Network& network;
  bool narrow_doubles;
  Variables variables;  ///< of the nodes translated so far
  bool mixes_sequences = false;
  Value call_counter;
  /// Nodes that measure sizes which others mention without reading them, so that only an output can keep them.
  Values measurements;
  /// The symbols for the sizes that a custom operation chooses, which all its results share.
  std::map<const CustomOperation*, Shape> chosen_sizes;
  /// Is asked first for every node, so that training can give some another meaning.
  std::function<std::optional<Variable>(const TranslateContext&)> intercept;
  /// The same for ONNX's nodes; no values leave one as it is.
  std::function<Values(const onnx::ImportContext&)> intercept_onnx;
  int64_t onnx_seed = 0;
  struct OnnxReading;
  std::shared_ptr<OnnxReading> onnx;
  int64_t symbol_count = 0;
  /// The recurrence whose body is being translated, if any.
  Scan* loop = nullptr;

 private:
  ValueMap<std::string> symbols_;
};

/// A node with its operands, all of one real type.
struct TranslateContext {
  /// Fails if there is no such operand.
  const Variable& operator[](size_t position) const;
  const Attributes& attributes() const { return node.attributes; }
  /// An operand that must be a fixed number.
  int64_t fixed_integer(size_t position) const;

  Translator& translator;
  const NetworkNode& node;
  Variables operands;
};

struct Translation {
  std::string_view operation;
  Variable (*translate)(const TranslateContext& context);
  /// Positions and rows stay integers, where other operations get them as reals.
  bool takes_indices = false;
};

std::span<const Translation> arithmetic_translations();
std::span<const Translation> shape_translations();
std::span<const Translation> window_translations();
std::span<const Translation> sequence_translations();
std::span<const Translation> criterion_translations();
std::span<const Translation> random_translations();

/// Every CNTK operation that can be computed, sorted.
std::vector<std::string_view> translated_operations();

/// The scalar function, if the operation is no more than one.
std::optional<Fn> scalar_function_of(std::string_view operation);

/// A sum over the samples of all sequences in the call.
Variable sum_over_batch(const TranslateContext& context, const Variable& x);

/// A seed that depends only on the uid, and is the same in every release.
int64_t seed_of(std::string_view uid);

/// Numbers in (0, 1), one for each element of `like`, that are new in every call.
Value random_like(Translator& translator, const Variable& like, int64_t seed);

/// What stands beyond the edge of each sequence for a PastValue or FutureValue: [batch, delay, sample...].
Value initial_rows(const NetworkNode& delay, const Variable& initial, const Dim& batch, const Shape& sample);

/// If this ToSequence ends the chain of nodes that CNTK writes for a convolution along time, that convolution.
std::optional<Variable> sequential_convolution(const TranslateContext& context);

}  // namespace cntk
