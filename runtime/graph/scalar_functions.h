#pragma once

// Every scalar function, defined once. The host compiles these formulas, and device code is generated from their text.
// X(name, operands, also defined for integers, formula in a, b and c of type T)
// The guarded forms are CNTK's: they stay finite where the plain ones do not.
// The binade of a number is the power of two at or below its magnitude. The bitwise functions are only for integers.
// clang-format off
#define CNTK_SCALAR_FUNCTIONS(X)                                                                         \
  X(neg,                1, true,  T(0) - a)                                                              \
  X(abs,                1, true,  a < T(0) ? T(0) - a : a)                                               \
  X(sign,               1, true,  a > T(0) ? T(1) : a < T(0) ? T(-1) : a)                                \
  X(relu,               1, true,  a < T(0) ? T(0) : a)                                                   \
  X(floor,              1, false, floor(a))                                                              \
  X(ceil,               1, false, ceil(a))                                                               \
  X(round,              1, false, rint(a))                                                               \
  X(exp,                1, false, exp(a))                                                                \
  X(log,                1, false, log(a))                                                                \
  X(sqrt,               1, false, sqrt(a))                                                               \
  X(erf,                1, false, erf(a))                                                                \
  X(sigmoid,            1, false, T(1) / (T(1) + exp(-a)))                                               \
  X(tanh,               1, false, tanh(a))                                                               \
  X(elu,                1, false, a >= T(0) ? a : expm1(a))                                              \
  X(sin,                1, false, sin(a))                                                                \
  X(cos,                1, false, cos(a))                                                                \
  X(tan,                1, false, tan(a))                                                                \
  X(asin,               1, false, asin(a))                                                               \
  X(acos,               1, false, acos(a))                                                               \
  X(atan,               1, false, atan(a))                                                               \
  X(sinh,               1, false, sinh(a))                                                               \
  X(cosh,               1, false, cosh(a))                                                               \
  X(asinh,              1, false, asinh(a))                                                              \
  X(acosh,              1, false, acosh(a))                                                              \
  X(atanh,              1, false, atanh(a))                                                              \
  X(guarded_log,        1, false, a < T(1e-37F) ? T(-85.1F) : log(a))                                    \
  X(guarded_sqrt,       1, false, a < T(0) ? T(0) : sqrt(a))                                             \
  X(guarded_reciprocal, 1, false, a == T(0) ? T(0) : T(1) / a)                                           \
  X(gelu,               1, false, T(0.5) * a * (T(1) + erf(a * T(0.7071067811865476))))                  \
  X(gelu_tanh,          1, false, T(0.5) * a * (T(1) + tanh(T(0.7978845608028654) *                      \
                                                            (a + T(0.044715) * a * a * a))))             \
  X(silu,               1, false, a / (T(1) + exp(-a)))                                                  \
  X(hard_swish,         1, false, a <= T(-3) ? T(0) : a >= T(3) ? a : a * (a + T(3)) / T(6))             \
  X(relu6,              1, false, a < T(0) ? T(0) : a > T(6) ? T(6) : a)                                 \
  X(binade,             1, false, ldexp(T(1), ilogb(a)))                                                 \
  X(add,                2, true,  a + b)                                                                 \
  X(sub,                2, true,  a - b)                                                                 \
  X(mul,                2, true,  a * b)                                                                 \
  X(div,                2, true,  T(0.5) == T(0) && (b == T(0) || (b == T(-1) && b < T(1))) ? a * b      \
                                                                                          : a / b)       \
  X(min,                2, true,  a < b || a != a ? a : b)                                               \
  X(max,                2, true,  a > b || a != a ? a : b)                                               \
  X(pow,                2, false, pow(a, b))                                                             \
  X(guarded_pow,        2, false, a == T(0) && b != T(0) ? T(0) : pow(a, b))                             \
  X(log_add_exp,        2, false, a == b ? a + T(0.6931471805599453)                                     \
                                         : (a > b ? a : b) + log1p(exp(a > b ? b - a : a - b)))          \
  X(fmod,               2, false, fmod(a, b))                                                            \
  X(bit_and,            2, true,  T((long long)a & (long long)b))                                        \
  X(bit_or,             2, true,  T((long long)a | (long long)b))                                        \
  X(bit_xor,            2, true,  T((long long)a ^ (long long)b))                                        \
  X(shift_left,         2, true,  b < T(1) ? a : b > T(63) ? T(0) : T((unsigned long long)a << int(b)))  \
  X(shift_right,        2, true,  b < T(1) ? a : b > T(63) ? T(0) : T((unsigned long long)a >> int(b)))  \
  X(equal,              2, true,  T(a == b))                                                             \
  X(not_equal,          2, true,  T(a != b))                                                             \
  X(less,               2, true,  T(a < b))                                                              \
  X(less_equal,         2, true,  T(a <= b))                                                             \
  X(greater,            2, true,  T(a > b))                                                              \
  X(greater_equal,      2, true,  T(a >= b))                                                             \
  X(select,             3, true,  a != T(0) ? b : c)                                                     \
  X(clip,               3, true,  a < b ? b : a > c ? c : a)
// clang-format on
