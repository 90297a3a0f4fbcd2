// CNTK's V2 library, release 2.7, as C++11 headers over libcntktrain. docs/cntk-interfaces.md says what differs.
#pragma once

// NOLINTBEGIN(modernize-*,readability-identifier-naming,readability-container-contains,google-explicit-constructor)
// Programs count on CNTK's header to bring these in.
#include <array>
#include <cassert>
#include <cmath>
#include <cstdio>
#include <future>
#include <sstream>

#include "detail/free_functions.h"

#define CNTK_COMPONENT_VERSION "2.7"
#define NOT_IMPLEMENTED ::CNTK::LogicError("%s is not implemented", __func__)

namespace CNTK {

inline FunctionPtr operator+(const Variable& a, const Variable& b) { return Plus(a, b); }
inline FunctionPtr operator-(const Variable& a, const Variable& b) { return Minus(a, b); }
inline FunctionPtr operator-(const Variable& x) { return Negate(x); }

inline FunctionPtr PerDimMeanVarianceNormalize(const Variable& x, const NDArrayViewPtr& mean,
                                               const NDArrayViewPtr& inverse_deviation,
                                               const std::wstring& name = L"") {
  return PerDimMeanVarianceNormalize(x, Constant(mean), Constant(inverse_deviation), name);
}

inline double MomentumFromTimeConstant(double samples) { return MomentumAsTimeConstantSchedule(samples)[0]; }
template <typename Stage>
MomentumSchedule MomentumAsTimeConstantSchedule(const std::vector<Stage>& stages,
                                                size_t epoch_size = MomentumSchedule::FullDataSweep) {
  return MomentumAsTimeConstantSchedule(MomentumSchedule(stages, epoch_size));
}

using ParameterUpdateFunctor = std::function<FunctionPtr(Parameter, Variable)>;

/// `update` is called once for each parameter, with a stand-in for its gradient, and makes the change with Assign().
inline LearnerPtr UniversalLearner(const std::vector<Parameter>& parameters, const ParameterUpdateFunctor& update) {
  std::vector<Variable> gradients;
  std::vector<Variable> updates;
  for (const Parameter& parameter : parameters) {
    gradients.push_back(Constant(parameter.Shape(), parameter.GetDataType(), 0.0));
    for (const Variable& output : update(parameter, gradients.back())->Outputs()) updates.push_back(output);
  }
  return UniversalLearner(parameters, gradients, Combine(updates));
}

namespace detail {

template <typename Exception, typename... Arguments>
[[noreturn]] void throw_formatted(const char* pattern, Arguments... arguments) {
  // The last argument keeps compilers from warning of a pattern that has none.
  std::vector<char> text(std::max(std::snprintf(nullptr, 0, pattern, arguments..., 0), 0) + 1);
  std::snprintf(text.data(), text.size(), pattern, arguments..., 0);
  throw Exception(text.data());
}

}  // namespace detail

template <typename... Arguments>
[[noreturn]] void RuntimeError(const char* pattern, Arguments... arguments) {
  detail::throw_formatted<std::runtime_error>(pattern, arguments...);
}
template <typename... Arguments>
[[noreturn]] void LogicError(const char* pattern, Arguments... arguments) {
  detail::throw_formatted<std::logic_error>(pattern, arguments...);
}
template <typename... Arguments>
[[noreturn]] void InvalidArgument(const char* pattern, Arguments... arguments) {
  detail::throw_formatted<std::invalid_argument>(pattern, arguments...);
}

}  // namespace CNTK
// NOLINTEND(modernize-*,readability-identifier-naming,readability-container-contains,google-explicit-constructor)
