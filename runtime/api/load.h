#pragma once

#include "api/model.h"
#include "formats/read.h"

namespace cntk {

/// The fields are those of cntk_model_options.
struct LoadOptions {
  std::vector<std::string> outputs;
  std::optional<DType> precision;
  bool streaming = false;
  bool streaming_is_optional = false;  ///< a model that can't stream is loaded without
  std::vector<std::string> plugins;
  bool trusts_plan = false;

  friend bool operator==(const LoadOptions&, const LoadOptions&) = default;
};

struct ModelBytes {
  std::string_view bytes;
  /// If given, keeps the bytes alive, and lets a trusted plan use its weights in place.
  std::shared_ptr<void> owner;
  SideFiles side_files;
  /// If given, hears why a plan that would have served has been compiled again.
  std::function<void(const std::string&)> warn;
};

/// The model, with the code of these plug-ins in the nodes that they have operations for.
ModelSource with_plugins(ModelSource source, const std::vector<std::string>& paths);

/// Reads a model of any format, and compiles it unless it is a plan that this user has made for just this.
std::shared_ptr<const Model> load_model(const ModelBytes& file, std::unique_ptr<Device> device,
                                        const LoadOptions& options);

/// The source has been given its plug-ins.
std::shared_ptr<const Model> compile_model(const ModelSource& source, std::unique_ptr<Device> device,
                                           const LoadOptions& options);

}  // namespace cntk
