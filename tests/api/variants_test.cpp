// Calls for which an ONNX model is compiled again, through the public interface.
#include <gtest/gtest.h>

#include <cntk/eval.hpp>
#include <filesystem>
#include <fstream>

#include "converter/export/graph_builder.h"

namespace cntk {
namespace {

/// y = Squeeze(x * scale), where the scale is 2 unless it is fed.
std::string scaling_model() {
  converter::GraphBuilder out(17);
  converter::declare(*out.graph->add_inputs(), "x", {DType::f32, {Dim::symbol("n"), 2}});
  const std::string scale = out.constant(Tensor::filled(DType::f32, {1}, 2));
  converter::declare(*out.graph->add_inputs(), scale, {DType::f32, {1}});
  out.graph->add_outputs()->set_name(out.add("Squeeze", {out.add("Mul", {"x", scale})}));
  return out.finish().SerializeAsString();
}

const std::vector<float> kRows{1, 2, 3, 4};

TEST(Variants, AnOptionalInputOverridesItsDefaultUntilItIsUnset) {
  std::string bytes = scaling_model();
  const auto model = eval::Model::from_memory(std::as_bytes(std::span(bytes)));
  bytes.assign(bytes.size(), '\0');
  ASSERT_EQ(model.inputs().size(), 1);
  ASSERT_EQ(model.optional_inputs().size(), 1);
  const size_t scale = model.find_input(model.optional_inputs()[0].name);

  eval::Session session(model);
  const auto last_result = [&] {
    session.run();
    return session.output(0).values().back();
  };
  session.set_input(0, eval::Tensor::dense(kRows, {2, 2}));
  EXPECT_EQ(last_result(), 8);
  const std::vector<float> ten{10};
  session.set_input(scale, eval::Tensor::dense(ten, {1}));
  EXPECT_EQ(last_result(), 40);
  session.unset_input(scale);
  EXPECT_EQ(last_result(), 8);
}

TEST(Variants, AFileThatHasBeenWrittenOverIsNotReadAgain) {
  const std::filesystem::path path = std::filesystem::path(testing::TempDir()) / "variants.onnx";
  std::ofstream(path, std::ios::binary) << scaling_model();
  eval::Session session{eval::Model(path.string())};
  session.set_input(0, eval::Tensor::dense(kRows, {2, 2}));
  session.run();
  std::ofstream(path) << "something else";

  const std::vector<float> row{1, 2};
  session.set_input(0, eval::Tensor::dense(row, {1, 2}));
  EXPECT_THROW(session.run(), eval::Error);
  session.set_input(0, eval::Tensor::dense(kRows, {2, 2}));
  session.run();
  EXPECT_EQ(session.output(0).values().back(), 8);
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace cntk
