#pragma once

#include <initializer_list>

#include "graph/attributes.h"

namespace cntk {

/// Fails on an integer beyond 32 bits, so that a reader may add and multiply a file's attributes without checks.
void expect_modest_integers(const Attributes& attributes, std::initializer_list<std::string_view> exempt = {});

}  // namespace cntk
