// CNTK's two V1 evaluators, as a C++11 header over libcntkeval. An evaluator serves one thread at a time.
#pragma once

// NOLINTBEGIN(modernize-*,readability-identifier-naming,readability-container-contains): C++11, with CNTK's names
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "detail/configured_model.h"

namespace Microsoft {
namespace MSR {
namespace CNTK {

template <typename ElemType>
class IEvaluateModelBase {
 public:
  virtual ~IEvaluateModelBase() = default;
  /// Both take a list of key=value, of which modelPath, deviceId, outputNodeNames and numCPUThreads have an effect.
  virtual void Init(const std::string& config) = 0;
  virtual void CreateNetwork(const std::string& description) = 0;
  /// Deletes the evaluator.
  virtual void Destroy() = 0;
};

enum NodeGroup { nodeInput, nodeOutput, nodeSpecified };

/// Dense data by name. All calls make up one sequence, until ResetState().
template <typename ElemType>
class IEvaluateModel : public IEvaluateModelBase<ElemType> {
 public:
  /// The number of values in a sample: of each node of the group, or of the nodes that are already in the map.
  virtual void GetNodeDimensions(std::map<std::wstring, size_t>& dimensions, NodeGroup group) = 0;
  virtual void StartEvaluateMinibatchLoop(const std::wstring& output) = 0;
  /// An input holds any number of samples. The outputs are resized.
  virtual void Evaluate(std::map<std::wstring, std::vector<ElemType>*>& inputs,
                        std::map<std::wstring, std::vector<ElemType>*>& outputs) = 0;
  /// For nodes that need no input, such as weights.
  virtual void Evaluate(std::map<std::wstring, std::vector<ElemType>*>& outputs) = 0;
  virtual void ResetState() = 0;
};

template <typename ElemType>
using Vector = std::vector<ElemType>;

/// Stands in for a vector whose memory is the caller's.
template <typename ElemType>
struct VectorRef {
  ElemType* m_vector = nullptr;
  size_t m_capacity = 0;
  size_t m_size = 0;

  void InitFrom(ElemType* elements, size_t room, size_t used) {
    m_vector = elements;
    m_capacity = room;
    m_size = used;
  }
  void InitFrom(std::vector<ElemType>& owner) { InitFrom(owner.data(), owner.capacity(), owner.size()); }

  size_t size() const { return m_size; }
  size_t capacity() const { return m_capacity; }
  void resize(size_t count) {
    if (count > m_capacity)
      throw std::runtime_error("a buffer has room for " + std::to_string(m_capacity) + " values, but needs " +
                               std::to_string(count));
    m_size = count;
  }
  ElemType* data() const { return m_vector; }
  ElemType* begin() const { return m_vector; }
  ElemType* end() const { return m_vector + m_size; }
  ElemType& operator[](size_t index) const { return m_vector[index]; }
};

/// One sequence. If it is sparse, frame t has the entries from m_colIndices[t] to m_colIndices[t + 1], and m_indices
/// holds the position of each within its sample.
template <typename ElemType, template <typename> class Container = Vector>
struct ValueBuffer {
  Container<ElemType> m_buffer;
  Container<int> m_indices;
  Container<int> m_colIndices;
};

template <typename ElemType>
using Values = std::vector<ValueBuffer<ElemType, Vector>>;
template <typename ElemType>
using ValueRefs = std::vector<ValueBuffer<ElemType, VectorRef>>;

struct VariableLayout {
  enum DataType { Float32, Float64 };
  enum StorageType { Undetermined, Dense, Sparse };

  std::wstring m_name;
  DataType m_dataType;
  StorageType m_storageType;
  size_t m_numElements;  ///< in a sample
};

class VariableSchema : public std::vector<VariableLayout> {
 public:
  /// Empty buffers, with room for sequences of these lengths.
  template <typename ElemType>
  Values<ElemType> CreateBuffers(const std::vector<size_t>& lengths) const {
    if (lengths.size() != size()) throw std::runtime_error("CreateBuffers() needs one length for each variable");
    Values<ElemType> made;
    for (const VariableLayout& layout : *this) {
      made.emplace_back();
      made.back().m_buffer.reserve(layout.m_numElements * lengths[made.size() - 1]);
    }
    return made;
  }
};

/// Dense or sparse data, in the order of the schemas. A call is a new sequence unless `reset` is false.
template <typename ElemType>
class IEvaluateModelExtended : public IEvaluateModelBase<ElemType> {
 public:
  virtual VariableSchema GetOutputSchema() const = 0;
  /// Chooses the outputs, and with them the inputs.
  virtual void StartForwardEvaluation(const std::vector<std::wstring>& outputs) = 0;
  virtual VariableSchema GetInputSchema() const = 0;
  virtual void ForwardPass(const Values<ElemType>& inputs, Values<ElemType>& outputs) = 0;
  virtual void ForwardPass(const Values<ElemType>& inputs, Values<ElemType>& outputs, bool reset) = 0;
  virtual void ForwardPass(const ValueRefs<ElemType>& inputs, ValueRefs<ElemType>& outputs) = 0;
  virtual void ForwardPass(const ValueRefs<ElemType>& inputs, ValueRefs<ElemType>& outputs, bool reset) = 0;
};

template <typename ElemType>
class Eval : public IEvaluateModel<ElemType> {
  using Layers = std::map<std::wstring, std::vector<ElemType>*>;

 public:
  explicit Eval(const std::string& config = "") {
    model_.configure(config);
    if (model_.has_path()) model_.load();
  }

  void Init(const std::string& config) override { model_.configure(config); }
  void CreateNetwork(const std::string& description) override {
    model_.configure(description);
    model_.load();
  }

  void GetNodeDimensions(std::map<std::wstring, size_t>& dimensions, NodeGroup group) override {
    if (group == nodeSpecified) {
      for (auto& entry : dimensions) entry.second = model_.width(model_.find(entry.first));
      return;
    }
    for (const size_t node : group == nodeInput ? model_.inputs() : model_.outputs())
      dimensions[model_.name(node)] = model_.width(node);
  }

  void StartEvaluateMinibatchLoop(const std::wstring& output) override { model_.evaluator({model_.find(output)}); }

  void Evaluate(Layers& inputs, Layers& outputs) override {
    cntk::compat::Feeds feeds;
    for (const auto& input : inputs) {
      const size_t node = model_.find(input.first);
      feeds[node] = model_.dense(node, input.second->data(), input.second->size(), begins_);
    }
    cntk::compat::Nodes nodes;
    for (const auto& output : outputs) nodes.push_back(model_.find(output.first));
    auto output = outputs.begin();
    for (const cntk::compat::Sequences& result : model_.evaluator(nodes).run(feeds)) {
      std::vector<ElemType>& values = *(output++)->second;
      values.resize(result.size());
      result.copy_to(values.data());
    }
    if (!inputs.empty()) begins_ = false;
  }
  void Evaluate(Layers& outputs) override {
    Layers none;
    Evaluate(none, outputs);
  }

  void ResetState() override { begins_ = true; }

 private:
  void Destroy() override { delete this; }

  cntk::compat::ConfiguredModel model_;
  bool begins_ = true;
};

namespace detail {

template <typename ElemType>
class ExtendedEval : public IEvaluateModelExtended<ElemType> {
 public:
  void Init(const std::string& config) override { model_.configure(config); }
  void CreateNetwork(const std::string& description) override {
    model_.configure(description);
    model_.load();
    evaluator_ = nullptr;
  }
  void Destroy() override { delete this; }

  VariableSchema GetOutputSchema() const override { return schema_of(model_.outputs()); }
  VariableSchema GetInputSchema() const override { return schema_of(model_.inputs()); }
  void StartForwardEvaluation(const std::vector<std::wstring>& outputs) override {
    evaluator_ = nullptr;
    model_.choose_outputs(outputs);
    evaluator_ = &model_.evaluator(model_.outputs());
  }

  void ForwardPass(const Values<ElemType>& in, Values<ElemType>& out) override { pass(in, out, true); }
  void ForwardPass(const Values<ElemType>& in, Values<ElemType>& out, bool reset) override { pass(in, out, reset); }
  void ForwardPass(const ValueRefs<ElemType>& in, ValueRefs<ElemType>& out) override { pass(in, out, true); }
  void ForwardPass(const ValueRefs<ElemType>& in, ValueRefs<ElemType>& out, bool reset) override {
    pass(in, out, reset);
  }

 private:
  VariableSchema schema_of(const cntk::compat::Nodes& nodes) const {
    VariableSchema schema;
    for (const size_t node : nodes) {
      schema.push_back({model_.name(node),
                        sizeof(ElemType) == sizeof(float) ? VariableLayout::Float32 : VariableLayout::Float64,
                        model_.is_sparse(node) ? VariableLayout::Sparse : VariableLayout::Dense, model_.width(node)});
    }
    return schema;
  }

  template <class Buffers>
  void pass(const Buffers& inputs, Buffers& outputs, bool reset) {
    if (evaluator_ == nullptr) throw std::runtime_error("ForwardPass() needs StartForwardEvaluation() first");
    if (inputs.size() != model_.inputs().size() || outputs.size() != model_.outputs().size())
      throw std::runtime_error("ForwardPass() needs one buffer for each variable of the input and output schemas");
    cntk::compat::Feeds feeds;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const size_t node = model_.inputs()[i];
      const auto& given = inputs[i];
      feeds[node] = model_.is_sparse(node)
                        ? model_.sparse(node, given.m_buffer, given.m_indices, given.m_colIndices, reset)
                        : model_.dense(node, given.m_buffer.data(), given.m_buffer.size(), reset);
    }
    auto output = outputs.begin();
    for (const cntk::compat::Sequences& result : evaluator_->run(feeds)) {
      output->m_buffer.resize(result.size());
      result.copy_to((output++)->m_buffer.data());
    }
  }

  cntk::compat::ConfiguredModel model_;
  cntk::compat::Evaluator* evaluator_ = nullptr;
};

}  // namespace detail

template <typename ElemType>
void GetEval(IEvaluateModel<ElemType>** made) {
  *made = new Eval<ElemType>();
}
inline void GetEvalF(IEvaluateModel<float>** made) { GetEval(made); }
inline void GetEvalD(IEvaluateModel<double>** made) { GetEval(made); }

template <typename ElemType>
void GetEvalExtended(IEvaluateModelExtended<ElemType>** made) {
  *made = new detail::ExtendedEval<ElemType>();
}
inline void GetEvalExtendedF(IEvaluateModelExtended<float>** made) { GetEvalExtended(made); }
inline void GetEvalExtendedD(IEvaluateModelExtended<double>** made) { GetEvalExtended(made); }

}  // namespace CNTK
}  // namespace MSR
}  // namespace Microsoft
// NOLINTEND(modernize-*,readability-identifier-naming,readability-container-contains)
