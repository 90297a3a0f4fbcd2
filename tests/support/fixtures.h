// Inputs for the fixtures, through the public headers only.
#pragma once

#include <cntk/eval.hpp>

namespace cntk::test {

using Floats = std::vector<float>;

inline std::string fixture(const std::string& name) { return CNTK_FIXTURES "/cases/" + name + "/model.cntk"; }

inline Floats output_of(eval::Session& session) {
  const std::span<const float> values = session.output().values();
  return {values.begin(), values.end()};
}

inline Floats ramp(int64_t count) {
  Floats values;
  for (int64_t i = 0; i < count; ++i) values.push_back(static_cast<float>(i * 5 % 11) / 8 - 0.5F);
  return values;
}

/// For "image-network".
inline Floats run_images(eval::Session& session, int64_t batch) {
  const Floats pixels = ramp(batch * 3 * 8 * 6);
  session.set_input(0, eval::Tensor::dense(pixels, {batch, 3, 8, 6}));
  session.run();
  return output_of(session);
}

}  // namespace cntk::test
