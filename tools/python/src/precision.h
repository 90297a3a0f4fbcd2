#pragma once

#include "api/devices.h"
#include "api/load.h"

namespace cntk::python {

/// Opens a device for "fp32", "tf32", "fp16" or "bf16", or "" for the model's own, and sets that in the options.
inline std::unique_ptr<Device> open_for_precision(const std::string& name, const std::string& precision,
                                                  LoadOptions& options) {
  if (!precision.empty())
    options.precision = precision == "fp16" ? DType::f16 : precision == "bf16" ? DType::bf16 : DType::f32;
  std::unique_ptr<Device> device = open_device(name);
  if (precision == "tf32") device->allow_tf32();
  return device;
}

inline std::string precision_of(const Model& model) {
  return std::string(model.device().uses_tf32() ? "TF32" : name_of(model.precision()));
}

}  // namespace cntk::python
