#pragma once

#include "graph/model_graph.h"

/// A model with the results of compiling it. schema/plan.fbs defines the format.
namespace cntk::plan {

constexpr int64_t kVersion = 1;
constexpr int64_t kAlignment = 64;

/// A model after its passes, for one choice of which inputs are sparse.
struct Variant {
  ModelGraph model;
  PackedWeights packed;
};

struct Compiled {
  DType precision;
  /// The first takes inputs as the model declares them; a second takes one more as sparse.
  std::vector<Variant> variants;
};

bool recognises(std::string_view bytes);

/// What must be the same for a compiled section to be used.
std::string maker_of(std::string_view device_name);
uint64_t hash_of(std::string_view bytes);

/// A verified plan file.
class File {
 public:
  /// Weights stay where they are, and keep `owner` alive. Without one, they are copied.
  File(std::string_view bytes, std::shared_ptr<void> owner);

  int64_t version() const { return version_; }
  std::string_view source() const { return source_; }
  bool was_made_for(std::string_view device_name) const { return made_by_ == maker_of(device_name); }
  Compiled compiled() const;

 private:
  std::shared_ptr<void> owner_;
  int64_t version_;
  std::string_view segments_, source_, compiled_;
  std::string made_by_;
  uint64_t compiled_hash_;
};

}  // namespace cntk::plan
