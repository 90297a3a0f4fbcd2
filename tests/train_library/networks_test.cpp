// What libcntktrain's operations and layers compute.
#include <gtest/gtest.h>

#include <cmath>

#include "support/fixtures.h"
#include "train_library/support.h"

namespace train_test {
namespace {

Floats of_matrix(const std::string& operation, const Settings& settings, const Shape& shape) {
  const Variable y = make(operation, {input("x", {2, 3})}, settings);
  EXPECT_EQ(y.shape(), shape) << operation;
  return values_of(y, {{"x", Tensor::dense(Floats{1, 2, 3, 4, 6, 5}, {1, 2, 3})}});
}

Floats of_sequences(const std::function<Variable(const Variable&)>& build) {
  return values_of(build(input("x", {1}, {{"sequence", true}})),
                   {{"x", Tensor::dense(Floats{1, 3, 2, 7}, {4, 1}, Shape{0, 3, 4})}});
}

TEST(TrainLibrary, AxesAreRowMajor) {
  EXPECT_EQ(of_matrix("transpose", {{"axes", {1, 0}}}, {3, 2}), (Floats{1, 4, 2, 6, 3, 5}));
  EXPECT_EQ(of_matrix("reshape", {{"shape", {-1, 2}}}, {3, 2}), (Floats{1, 2, 3, 4, 6, 5}));
  EXPECT_EQ(of_matrix("slice", {{"begin", 1}}, {2, 2}), (Floats{2, 3, 6, 5}));
  EXPECT_EQ(of_matrix("slice", {{"axis", 0}, {"end", -1}}, {1, 3}), (Floats{1, 2, 3}));
  EXPECT_EQ(of_matrix("reduce_sum", {{"axes", 0}}, {3}), (Floats{5, 8, 8}));
  EXPECT_EQ(of_matrix("reduce_mean", {{"axes", -1}, {"keep_axes", true}}, {2, 1}), (Floats{2, 5}));
  EXPECT_EQ(of_matrix("reduce_max", {}, {}), Floats{6});
  EXPECT_EQ(of_matrix("argmax", {{"axes", 1}}, {2}), (Floats{2, 1}));
  const Variable x = input("x", {2, 3, 4});
  EXPECT_EQ(make("transpose", {x}, {{"axes", {1, 2, 0}}}).shape(), (Shape{3, 4, 2}));
  EXPECT_EQ(make("concatenate", {x, x}, {{"axis", 1}}).shape(), (Shape{2, 6, 4}));
  EXPECT_EQ(times(x, parameter({4, 5})).shape(), (Shape{2, 3, 5}));
}

TEST(TrainLibrary, ElementwiseOperationsAreWhatTheyAreCalled) {
  const Variable x = constant(0.5);
  for (const auto& [name, expected] : std::map<std::string, double>{{"abs", 0.5},
                                                                    {"cos", std::cos(0.5)},
                                                                    {"elu", 0.5},
                                                                    {"exp", std::exp(0.5)},
                                                                    {"identity", 0.5},
                                                                    {"log", std::log(0.5)},
                                                                    {"log_softmax", 0},
                                                                    {"negate", -0.5},
                                                                    {"relu", 0.5},
                                                                    {"sigmoid", 1 / (1 + std::exp(-0.5))},
                                                                    {"sin", std::sin(0.5)},
                                                                    {"softmax", 1},
                                                                    {"sqrt", std::sqrt(0.5)},
                                                                    {"stop_gradient", 0.5},
                                                                    {"tanh", std::tanh(0.5)}})
    EXPECT_NEAR(values_of(make(name, {x})).at(0), expected, 1e-6) << name;
  for (const auto& [name, expected] : std::map<std::string, double>{{"plus", 2.5},
                                                                    {"minus", -1.5},
                                                                    {"multiply", 1},
                                                                    {"divide", 0.25},
                                                                    {"pow", 0.25},
                                                                    {"less", 1},
                                                                    {"greater", 0},
                                                                    {"equal", 0}})
    EXPECT_NEAR(values_of(make(name, {x, constant(2)})).at(0), expected, 1e-6) << name;
  EXPECT_EQ(values_of(make("select", {constant(0), x, constant(2)})), Floats{2});
}

TEST(TrainLibrary, SequencesStayApart) {
  const auto of = [](const std::string& operation, const Settings& settings = {}) {
    return of_sequences([&](const Variable& x) { return make(operation, {x}, settings); });
  };
  EXPECT_EQ(of("sequence_first"), (Floats{1, 7}));
  EXPECT_EQ(of("sequence_last"), (Floats{2, 7}));
  EXPECT_EQ(of("sequence_sum"), (Floats{6, 7}));
  EXPECT_EQ(of("sequence_mean"), (Floats{2, 7}));
  EXPECT_EQ(of("sequence_max"), (Floats{3, 7}));
  EXPECT_EQ(of("past_value", {{"initial", 9}}), (Floats{9, 1, 3, 9}));
  EXPECT_EQ(of("future_value", {{"steps", 2}}), (Floats{2, 0, 0, 0}));
  EXPECT_EQ(of_sequences([](const Variable& x) { return make("sequence_broadcast", {make("sequence_max", {x}), x}); }),
            (Floats{3, 3, 3, 7}));
  EXPECT_EQ(
      of_sequences([](const Variable& x) { return recurrence(x, {1}, [&](const Variable& sum) { return sum + x; }); }),
      (Floats{1, 4, 6, 7}));
}

TEST(TrainLibrary, WindowsSlideOverTheAxesAfterTheChannels) {
  const Variable x = input("x", {2, 2, 3});
  const Minibatch data{{"x", Tensor::dense(Floats{1, 2, 3, 4, 5, 6, 10, 20, 30, 40, 50, 60}, {1, 2, 2, 3})}};
  EXPECT_EQ(values_of(max_pooling(x, {2, 1}), data), (Floats{4, 5, 6, 40, 50, 60}));
  EXPECT_EQ(values_of(make("average_pooling", {x}, {{"window", {2, 2}}, {"strides", 1}}), data),
            (Floats{3, 4, 30, 40}));

  const Variable y = convolution(x, 1, {1, 2}, {{"name", "c"}});
  y.find("c.W").assign(Tensor::dense(Floats{1, 0, 0, 1}, {1, 2, 1, 2}));
  y.find("c.b").assign(Tensor::dense(Floats{100}, {1, 1, 1}));
  EXPECT_EQ(values_of(y, data), (Floats{121, 132, 154, 165}));
  EXPECT_EQ(convolution(input("x", {3, 9, 8}), 4, {3, 3}, {{"pad", true}, {"strides", {1, 2}}}).shape(),
            (Shape{4, 9, 4}));
  EXPECT_EQ(convolution(input("x", {3, 9}), 4, {3}).shape(), (Shape{4, 7}));
}

TEST(TrainLibrary, CriteriaAndNormalisationGiveANumberForEachSample) {
  const Variable a = input("a", {2});
  const Variable b = input("b", {2});
  const Minibatch data{{"a", Tensor::dense(Floats{0.25, 0.5, 0.75, 0.25}, {2, 2})},
                       {"b", Tensor::sparse(Floats{1, 1}, Shape{1, 1}, Shape{0, 1, 2}, 2)}};
  expect_near(values_of(squared_error(a, b), data), {0.3125, 1.125});
  expect_near(values_of(classification_error(a, b), data), {0, 1});
  expect_near(values_of(cross_entropy_with_softmax(a, b), data),
              {std::log1p(std::exp(-0.25F)), std::log1p(std::exp(0.5F))});
  expect_near(values_of(make("binary_cross_entropy", {a, b}), data), {-std::log(0.375F), -std::log(0.0625F)});
  expect_near(values_of(make("layer_normalization", {a}, {{"epsilon", 0}}), data), {-1, 1, 1, -1});
}

TEST(TrainLibrary, TheSeedDecidesTheInitialValues) {
  const auto drawn = [](uint64_t seed) {
    set_seed(seed);
    return std::array{values_of(parameter({3})), values_of(parameter({3}))};
  };
  EXPECT_EQ(drawn(1), drawn(1));
  EXPECT_NE(drawn(1)[0], drawn(1)[1]);
  EXPECT_NE(drawn(1)[1], drawn(2)[0]);
}

TEST(TrainLibrary, ALoadedModelComputesAsInLibcntkeval) {
  for (const char* name : {"image-network", "v1-image-network"}) {
    cntk::eval::Session session{cntk::eval::Model(cntk::test::fixture(name))};
    const Variable model = Variable::load(cntk::test::fixture(name));
    const Floats pixels = cntk::test::ramp(int64_t{2} * 3 * 8 * 6);
    expect_near(values_of(model, {{model.inputs().at(0).port().name, Tensor::dense(pixels, {2, 3, 8, 6})}}),
                cntk::test::run_images(session, 2));
  }
  EXPECT_EQ(Variable::load(CNTK_FIXTURES "/with-loss.cntk", "z").inputs().size(), 1);
}

TEST(TrainLibrary, MistakesInBuildingSayWhy) {
  const Variable x = input("x", {4});
  expect_error("relo: there is no such operation; the nearest are 'relu'", [&] { make("relo", {x}); });
  expect_error("dense: there is no setting 'bais'", [&] { dense(x, 2, {{"bais", false}}); });
  expect_error("it needs the setting 'outputs'", [&] { make("dense", {x}); });
  expect_error("takes numbers above 0", [&] { dense(x, 0); });
  expect_error("takes whole numbers", [&] { make("dense", {x}, {{"outputs", 1.5}}); });
  expect_error("'outputs' is given twice", [&] { dense(x, 2, {{"outputs", 2}}); });
  expect_error("it can't have 1 operands", [&] { make("plus", {x}); });
  expect_error("'x' is not a sequence", [&] { lstm(x, 2); });
  expect_error("has no axis 1", [&] { make("slice", {x}, {{"axis", 1}}); });
  expect_error("needs samples with channels", [&] { convolution(x, 2, {3, 3}); });
  expect_error("a size that varies", [&] { dense(input("x", {-1}), 2); });
  expect_error("compares samples of the shapes", [&] { squared_error(x, input("y", {1})); });
  expect_error("there is no variable 'w'", [&] { x.find("w"); });
  expect_error("no data for the input 'x'; the minibatch has 'y'",
               [&] { relu(x).evaluate({{"y", Tensor::dense(Floats(4), {1, 4})}}); });
  expect_error("but the data has the shape", [&] { relu(x).evaluate({{"x", Tensor::dense(Floats(3), {1, 3})}}); });
  expect_error("the column 4 is out of range",
               [&] { Minibatch().set("x", Tensor::sparse(Floats{1}, Shape{4}, Shape{0, 1}, 4)); });
  expect_error("the sequences have 3 rows",
               [&] { Minibatch().set("x", Tensor::dense(Floats(4), {1, 4}, Shape{0, 3})); });
  expect_error("its next value has", [&] {
    recurrence(input("x", {4}, {{"sequence", true}}), {4}, [](const Variable& state) { return dense(state, 2); });
  });
}

TEST(TrainLibrary, NullArgumentsAreStatuses) {
  cntk_variable* variable = nullptr;
  for (const cntk_status status : {cntk_train_add_plugin(nullptr),
                                   cntk_variable_create("relu", nullptr, 1, nullptr, 0, &variable),
                                   cntk_variable_create("relu", &variable, 1, nullptr, 0, &variable),
                                   cntk_variable_create("input", nullptr, 0, nullptr, 1, &variable),
                                   cntk_variable_close_loop(nullptr, nullptr),
                                   cntk_variable_load(nullptr, nullptr, &variable),
                                   cntk_variable_save(nullptr, 1, "", CNTK_FORMAT_NATIVE),
                                   cntk_variable_find(nullptr, "", &variable),
                                   cntk_variable_leaves(nullptr, CNTK_LEAVES_INPUTS, nullptr, 0, nullptr),
                                   cntk_variable_evaluate(nullptr, nullptr, nullptr, nullptr),
                                   cntk_variable_assign(nullptr, nullptr),
                                   cntk_minibatch_create(nullptr),
                                   cntk_minibatch_set(nullptr, "", nullptr),
                                   cntk_reader_open(nullptr, nullptr),
                                   cntk_reader_next(nullptr, 1, nullptr),
                                   cntk_trainer_create(nullptr, nullptr),
                                   cntk_trainer_train(nullptr, nullptr),
                                   cntk_trainer_progress(nullptr, nullptr),
                                   cntk_trainer_test(nullptr, nullptr, nullptr),
                                   cntk_trainer_set_rate(nullptr, 1),
                                   cntk_trainer_save_checkpoint(nullptr, "", nullptr),
                                   cntk_trainer_restore_checkpoint(nullptr, "", nullptr)})
    EXPECT_EQ(status, CNTK_STATUS_INVALID);
  EXPECT_STREQ(cntk_train_last_error(), "the argument 'trainer' is null");
}

}  // namespace
}  // namespace train_test
