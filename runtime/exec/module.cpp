#include "exec/module.h"

#include "ops/leaves.h"

namespace cntk {

Value Module::add_variable(Variable variable) {
  const DeviceVariable& storage = *variable.storage;
  variable.input = add_input(input({storage.dtype(), variable.arrangement.kept_shape(storage.extents())}));
  return current(variables.emplace_back(std::move(variable)));
}

Module::Variable filled_variable(Module::Variable::Kind kind, std::string name, DType dtype, const Extents& extents,
                                 double initial) {
  return {kind, std::move(name), std::make_shared<DeviceVariable>(Tensor::filled(dtype, extents, initial)), initial};
}

}  // namespace cntk
