#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "api/session.h"
#include "support/builder.h"

namespace cntk::test {

/// Whether the shapes agree, and no element is further off than `tolerance` times the largest expected one.
testing::AssertionResult is_close(const Tensor& found, const Tensor& expected, double tolerance);

/// Whether `work` throws an exception whose message holds `text`.
testing::AssertionResult fails_with(std::string_view text, const std::function<void()>& work);

std::vector<Tensor> run(Session& session, const Feeds& feeds);

/// How many nodes of an operation there are, those in loops included.
int count_of(const Graph& graph, std::string_view operation);

/// Empty if a GPU can be used.
std::string why_no_gpu();

}  // namespace cntk::test
