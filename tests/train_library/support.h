// These tests see only the public headers, whose names are also those of the runtime's own classes.
#pragma once

#include <gtest/gtest.h>

#include <cntk/train.hpp>

namespace train_test {

using namespace cntk::train;  // NOLINT(google-build-using-namespace): as a user would
using Floats = std::vector<float>;

inline Floats values_of(const Variable& variable, const Minibatch& minibatch = {}) {
  const std::span<const float> values = variable.evaluate(minibatch).values();
  return {values.begin(), values.end()};
}

inline void expect_near(const Floats& found, const Floats& expected) {
  ASSERT_EQ(found.size(), expected.size());
  for (size_t i = 0; i < found.size(); ++i) EXPECT_NEAR(found[i], expected[i], 1e-5) << "at " << i;
}

inline void expect_error(const std::string& message, const std::function<void()>& work) {
  try {
    work();
    ADD_FAILURE() << "expected: " << message;
  } catch (const Error& error) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, message, error.what());
  }
}

}  // namespace train_test
