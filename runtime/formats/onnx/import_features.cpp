// The operators of ai.onnx.ml that prepare features.
#include <array>
#include <bit>
#include <cmath>

#include "formats/onnx/classifiers.h"
#include "formats/onnx/domains.h"
#include "ops/indexing.h"
#include "ops/reductions.h"

namespace cntk::onnx {
namespace {

/// The first of these attributes that the node has. Null if it has none.
Value first_given(const ImportContext& context, std::initializer_list<std::string> names) {
  for (const std::string& name : names) {
    if (context.has(name)) return context.operand_or(SIZE_MAX, name);
  }
  return {};
}

Value required(const ImportContext& context, std::initializer_list<std::string> names) {
  const Value found = first_given(context, names);
  if (!found) fail("the attribute '{}' is missing", *names.begin());
  return found;
}

Values scaler(const ImportContext& context) {
  const Value x = context[0].dtype() == DType::f64 ? context[0] : cast(context[0], DType::f32);
  const auto setting = [&](const std::string& name, double absent) {
    return context.reals(name).empty() ? number(x, absent) : vector_of(context.reals(name), x.dtype());
  };
  return {cast((x - setting("offset", 0)) * setting("scale", 1), DType::f32)};
}

Values imputer(const ImportContext& context) {
  const Value& x = context[0];
  const Value fills = cast(required(context, {"imputed_value_floats", "imputed_value_int64s"}), x.dtype());
  const double missing = context.real(is_real(x.dtype()) ? "replaced_value_float" : "replaced_value_int64", 0);
  return {select(std::isnan(missing) ? call(Fn::not_equal, {x, x}) : equal(x, missing), fills, x)};
}

Values normalizer(const ImportContext& context) {
  const Value x = cast(context[0], DType::f32);
  const std::string kind = context.choice("norm", {"MAX", "L1", "L2"});
  const Value norm = kind == "MAX"  ? reduce(x, "max", {-1})
                     : kind == "L1" ? reduce(call(Fn::abs, {x}), "sum", {-1})
                                    : call(Fn::sqrt, {reduce(x * x, "sum", {-1})});
  return {select(norm, x / norm, x)};
}

Values extracted_features(const ImportContext& context) {
  const Value& x = context[0];
  const Value picked = gather(x, checked_index(flatten_from(context[1], 0), x.dim(-1), false), -1);
  return {x.rank() == 1 ? unsqueeze(picked, 0) : picked};
}

/// Each operand is cut, or filled up with zeros, to its stated width.
Values joined_features(const ImportContext& context) {
  Values parts;
  for (const int64_t width : context.attributes.ints("inputdimensions")) {
    const Value x = cast(context[parts.size()], DType::f32);
    const Value rows = x.rank() == 1 ? unsqueeze(x, 0) : flatten_from(x, 1);
    parts.push_back(rows.dim(1) == width ? rows : gather(rows, iota(width), 1));
  }
  return {concat(parts, 1)};
}

/// Where each element lies among the keys, by bisection; -1 if it is none of them. NaN matches NaN.
Value positions_among(const Value& keys, const Value& x) {
  const int64_t count = keys.dim(0).constant();
  const Value order = squeeze(sort_order(reshape(keys, {1, count, 1}), count, false), 0);
  const Value sorted = gather(keys, order);
  const auto is_nan = [](const Value& value) { return call(Fn::not_equal, {value, value}); };
  Value place = expand(size_value(0), x.shape());
  for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(count)); step > 0; step /= 2) {
    const Value next = minimum(place + size_value(step), size_value(count - 1));
    place = select(maximum(call(Fn::less_equal, {gather(sorted, next), x}), is_nan(x)), next, place);
  }
  const Value nearest = gather(sorted, place);
  return select(maximum(equal(nearest, x), is_nan(nearest) * is_nan(x)), gather(order, place), -1);
}

Values one_hot_features(const ImportContext& context) {
  const Value categories = required(context, {"cats_int64s"});
  Value places = positions_among(categories, as_index(context[0]));
  if (!context.flag("zeros", true)) places = checked_index(places, categories.dim(0), false);
  return {one_hot(places, categories.dim(0).constant(), DType::f32)};
}

Values label_encoder(const ImportContext& context) {
  const Value keys = required(context, {"keys_int64s", "keys_floats", "keys_tensor"});
  const Value values = required(context, {"values_int64s", "values_floats", "values_tensor"});
  const bool gives_reals = is_real(values.dtype());
  const Value stated = first_given(context, {"default_tensor", gives_reals ? "default_float" : "default_int64"});
  const Value otherwise = stated ? reshape(cast(stated, values.dtype()), {}) : number(values, gives_reals ? -0.0 : -1);
  const Value places = positions_among(flatten_from(keys, 0), cast(context[0], keys.dtype()));
  return {select(less(places, 0), otherwise, gather(flatten_from(values, 0), places))};
}

constexpr auto kImports = std::to_array<Import>({
    {"ai.onnx.ml.ArrayFeatureExtractor", extracted_features},
    {"ai.onnx.ml.Binarizer",
     [](const ImportContext& s) { return Values{less(number(s[0], s.real("threshold", 0)), s[0])}; }, "threshold"},
    {"ai.onnx.ml.FeatureVectorizer", joined_features, "inputdimensions"},
    {"ai.onnx.ml.Imputer", imputer,
     "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"},
    {"ai.onnx.ml.LabelEncoder", label_encoder,
     "default_float default_int64 default_string default_tensor keys_floats keys_int64s keys_tensor values_floats "
     "values_int64s values_tensor"},
    {"ai.onnx.ml.Normalizer", normalizer, "norm"},
    {"ai.onnx.ml.OneHotEncoder", one_hot_features, "cats_int64s zeros"},
    {"ai.onnx.ml.Scaler", scaler, "offset scale"},
    // The scores stay a matrix, with a column for each label.
    {"ai.onnx.ml.ZipMap", [](const ImportContext& s) { return Values{feature_rows(s)}; },
     "classlabels_int64s classlabels_strings"},
});

}  // namespace

std::span<const Import> feature_imports() { return kImports; }

}  // namespace cntk::onnx
