#pragma once

#include "ops/leaves.h"

namespace cntk {

namespace op {
/// Evaluates "code" at each position of "shape", to which its inputs broadcast. Where "columns" has an entry of 0 or
/// more for an input, that input is wider than the result, and is read from that column on.
extern const Operation elementwise;
}  // namespace op

Shape broadcast_shapes(const Shape& a, const Shape& b);

/// A scalar function of operands that broadcast as NumPy's do. Comparisons give 1 or 0 in their operands' type.
Value call(Fn fn, Values operands);
Value cast(const Value& x, DType dtype);
Value expand(const Value& x, const Shape& shape);
/// A number, in the type of `like`.
inline Value number(const Value& like, double value) { return scalar(like.dtype(), value); }

inline Value operator+(const Value& a, const Value& b) { return call(Fn::add, {a, b}); }
inline Value operator-(const Value& a, const Value& b) { return call(Fn::sub, {a, b}); }
inline Value operator*(const Value& a, const Value& b) { return call(Fn::mul, {a, b}); }
inline Value operator/(const Value& a, const Value& b) { return call(Fn::div, {a, b}); }
inline Value operator-(const Value& a) { return call(Fn::neg, {a}); }
inline Value operator+(const Value& a, double b) { return a + number(a, b); }
inline Value operator*(const Value& a, double b) { return a * number(a, b); }
inline Value operator-(double a, const Value& b) { return number(b, a) - b; }

/// The function, if the node is just what call() makes: one function of its inputs, in order.
std::optional<Fn> function_of(const Node& node);
/// Whether the node only copies, broadcasts or converts its one input.
bool is_copy(const Node& node);
/// Where an Elementwise node starts to read an input's last axis; -1 if it reads all of it.
int64_t first_column(const Node& node, size_t input);

/// Inference-time batch normalisation. The statistics must broadcast to x.
Value batch_normalize(const Value& x, const Value& scale, const Value& bias, const Value& mean, const Value& variance,
                      double epsilon);

}  // namespace cntk
