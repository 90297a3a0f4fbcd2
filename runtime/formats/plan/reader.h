#pragma once

#include "formats/plan/seal.h"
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
  /// Whether any input has a default. Only then need the model be read to list them.
  bool has_optional_inputs = true;
};

bool recognises(std::string_view bytes);

/// What must be the same for a compiled section to be used.
std::string maker_of(std::string_view device_name);
uint64_t hash_of(std::string_view bytes);
AesBlock checksum_of(std::string_view source);
/// What the seal covers of the header.
std::string summary_of(std::string_view made_by, size_t compiled_offset, size_t compiled_size,
                       const AesBlock& source_checksum);

/// A verified plan file.
class File {
 public:
  File(std::string_view bytes, std::shared_ptr<void> owner);

  int64_t version() const { return version_; }
  /// Fails if it is damaged.
  std::string_view source() const;
  bool was_made_for(std::string_view device_name) const { return made_by_ == maker_of(device_name); }
  /// In memory of its own. Empty unless it is just as this user made it.
  std::optional<Compiled> sealed() const;
  /// Whoever made it, and with its weights unchecked. They stay where they are and keep the owner alive, if there is
  /// one.
  Compiled trusted() const;

 private:
  Compiled decode(const FileBytes& segments) const;

  std::shared_ptr<void> owner_;
  int64_t version_;
  std::string_view segments_, source_, compiled_;
  std::string made_by_;
  uint64_t compiled_hash_;
  std::optional<AesBlock> source_checksum_, seal_;
};

}  // namespace cntk::plan
