#pragma once

#include <memory>

namespace cntk {
class Model;
}

namespace cntk::fuzz {

/// Runs a model on small made-up inputs, and reads all of every output.
void run(const std::shared_ptr<const Model>& model);

}  // namespace cntk::fuzz
