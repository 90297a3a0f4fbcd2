#pragma once

#include <map>
#include <mutex>

#include "exec/program.h"
#include "graph/model_graph.h"

namespace cntk {

/// A model, compiled for a device. Sessions on any threads share it.
class Model {
 public:
  /// The model with some of its inputs taken as compressed rows.
  struct Variant {
    Variant(ModelGraph optimised, const Device& device)
        : description(std::move(optimised)), program(description.graph, device) {}
    ModelGraph description;
    Program program;
  };

  /// `precision` is that of products; a device without half precision keeps float32.
  Model(ModelGraph source, std::unique_ptr<Device> device, DType precision);

  /// The ports, which are the same in every variant.
  const ModelGraph& description() const { return first_->description; }
  const Device& device() const { return *device_; }
  DType precision() const { return precision_; }
  size_t find_input(std::string_view name) const;

  /// Whether the graph should take an input as compressed rows, given the form in which it is fed.
  bool takes_sparse(size_t input, bool fed_sparse) const {
    return forms_[input] == Form::sparse || (forms_[input] == Form::either && fed_sparse);
  }
  /// Compiled when first needed.
  const Variant& variant(const std::vector<bool>& sparse) const;

 private:
  enum class Form : uint8_t { dense, sparse, either };

  std::unique_ptr<Device> device_;
  DType precision_;
  std::vector<Form> forms_;
  ModelGraph source_;  // kept only if another variant may be needed
  mutable std::mutex mutex_;
  mutable std::map<std::vector<bool>, Variant> variants_;
  const Variant* first_;
};

}  // namespace cntk
