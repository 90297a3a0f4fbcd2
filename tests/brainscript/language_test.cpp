#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <numeric>

#include "brainscript/build.h"
#include "builder/dump.h"

namespace cntk {
namespace {

using Cases = std::vector<std::pair<std::string, std::string>>;

/// The members begin on line 2.
BuiltNetwork build(const std::string& members, const BuildOptions& options = {}, const std::string& after = "") {
  return build_network(Config::from_text("BrainScriptNetworkBuilder = {\n" + members + "\n}\n" + after, "my.cntk"),
                       options);
}

std::string printed(const std::string& expression) {
  return build("shown = Print (" + expression + ")\nanyNode = Input {1}").messages.at(0);
}

std::string error_of(const std::string& members) {
  try {
    build(members);
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

Tensor value_of(const BuiltNetwork& built, std::string_view name) {
  return built.network.nodes[find_node(built.network, name)].attributes.tensor("value");
}

TEST(BrainScript, Evaluates) {
  const Cases cases{
      {"1 + 2 * 3 - 8 / 4 % 3", "5"},
      {"-2 ** 2 : 2 * 3 ** 2 : .5 + 1e1", "(4 : 36 : 10.500000)"},
      {"1 < 2 && !(2 <= 1) || Fail ('not reached')", "true"},
      {"'a' + \"b\" == 'ab'", "true"},
      {"if 1 > 2 then Fail ('not reached') else 3 : 4", "(3 : 4)"},
      {"{ a = b + 1 ; b = 2 ; c = Fail ('not reached') }.a", "3"},
      {"[ a = 1 ; inner = [ a = 2 ; b = a ] ].inner.b", "2"},
      {"{ f (x, by=2) = x * by ; r = f (3) : f {3, by=5} : f (by=1, 3) }.r", "(6 : 15 : 3)"},
      {"{ first (a, b) = a }.first (1, Fail ('not reached'))", "1"},
      {"{ add (n) = x => x + n ; r = (add (1) >> add (10) >> (x => 2 * x)) (1) }.r", "24"},
      {"{ fib[i:1..60] = if i < 3 then 1 else fib[i-1] + fib[i-2] }.fib[60]", "1548008755920"},
      {"array[2..4] (i => i * i)", "(4 : 9 : 16)"},
      {"Length (1 : (2 : 3)) : Length ([| |]) : Length ([| 1 ; 2 |]) : Length ('abc')", "(2 : 0 : 2 : 3)"},
      {"(1 : 2 : 3) << 2", "(3)"},
      {"1 /* one */ + // two\n 2 # three\n", "3"},
      {"Format (3.14159, '.2') + Format (7, '03') + Substr ('abcd', -3, 2) + Replace ('aXa', 'a', 'aa') + Chr (65)",
       "3.14007bcaaXaaA"},
      {"Mod (-7, 3) : IntDiv (7, 2) : Min (1, 2) : Max (1, 2) : Sign (-4) : Fac (5)", "(-1 : 3 : 1 : 2 : -1 : 120)"},
      {"new NumericFunction { what = 'Floor' ; arg = -1.5 }", "-2"},
      {"Sequential ((x => x + 1) : LayerStack {3, i => x => 10 * x + i} : LayerStack {0, Fail}) (0)", "1012"},
      {"Parallel ((x => x + 1) : (x => x * 2), Identity) (5)", "(6 : 10)"},
      {"BS.Constants.IsNone (Repeat (0, 1)) : IsArray (Repeat (2, 1)) : IsDouble ('1')", "(true : true : false)"},
      {"ConvolutionalLayer {4, 3:3, stride=2} (Input {9:7:2}).dims", "(4 : 3 : 4)"},
      {"{ z = Clip (0, 1, Input {3}) }.z.inputs[2].operation", "InputValue"},
      {"precision", "float"}};
  for (const auto& [expression, result] : cases) EXPECT_EQ(printed(expression), result) << expression;
}

TEST(BrainScript, AnErrorLeadsWithTheUsersLineAndKey) {
  EXPECT_EQ(error_of("hidden = 'ten'\nmodel = Sequential (\n  ReLU :\n  DenseLayer {hidden})\nz = model (Input {3})"),
            "my.cntk:5: model: expected a whole number, found the text 'ten' (hidden, at my.cntk:2)\n"
            "    DenseLayer {hidden})");
}

TEST(BrainScript, NamesEachMistake) {
  const Cases cases{
      {"z = Sigmiod (x)", "z: nothing is called 'Sigmiod'; the nearest names are 'Sigmoid'"},
      {"z = BS.Loop.Prevous (x)", "z: the record has no member 'Prevous'; the nearest names are 'Previous'"},
      {"z = DenseLayer {2, activaton=ReLU} (x)", "has no optional parameter 'activaton'; the nearest are 'activation'"},
      {"z = Plus (x)", "z: Plus (_, y) takes 2 arguments without a name, not 1"},
      {"z = DenseLayer {2, bias='no'} (x)", "z: expected true or false, found the text 'no' (bias)"},
      {"z = DenseLayer {2, init='heNormall'} (x)",
       "z: there is no initialization 'heNormall'; the nearest are 'heNormal'"},
      {"z = Sequential (DenseLayer : ReLU) (x) + 1", "found the function Sequential (x)"},
      {"z = Sequential (x : ReLU) (x)", "z: expected a function, found the node 'x' (x, at my.cntk:2)"},
      {"z = Parameter {2, 4} * x", "the operands' dimensions are [2 x 4], [3]"},
      {"z = x + Input {4}", "the operands' dimensions are [3], [4]"},
      {"z = ParameterTensor {2:0}", "nothing settles the open dimensions in [2 x 0]"},
      {"z = x + z", "z: z is defined in terms of itself"},
      {"z = x + PastValue (0, z) + FutureValue (0, z)", "runs both forwards and backwards"},
      {"z = Splice (x : PastValue (0, z))", "the shape of this state changes at every step"},
      {"z = (1 : 2)[2]", "z: the index 2 is outside 0..1"},
      {"z = 'a' * 2", "z: * can't be applied to the text 'a' and the number 2"},
      {"z = Pass (x, tag='outptu')", "there is no tag 'outptu'"},
      {"criterionNodes = (x : 3)", "criterionNodes: expected a node, found the number 3"},
      {"z = Fail ('too ' + 'small')", "z: too small"},
      {"z = Shift (x, 1, 0)", "the operation 'Shift' is not supported"},
      {"z = new Network {}", "new Network is not supported"},
      {"z = BS.Network.Load ('absent.model')", "z: there is no model 'absent.model'"},
      {"z = x +* 2", "z: expected a value, found '*'"},
      {"x = 1", "'x' is already defined at my.cntk:2"},
      {"z = x ? 1", "'?' has no meaning in BrainScript"},
      {"include 'absent.bs'", "there is no file 'absent.bs' to include"},
      {"f (n) = 1 + f (n + 1) ; z = f (0)", "this recursion does not end"},
      {"f (y) = f (Sigmoid (y)) ; z = f (x)", "this recursion does not end"},
      {"f (n) = Constant (n) + f (n + 1) ; z = f (0)", "this recursion does not end"},
      {"a = 1 : a ; z = Input {a}", "this recursion does not end"},
      {"f (y) = y + PastValue (0, f (y)) ; z = f (x)", "does not end"},
      {"f (n) = if n == 0 then 1 else f (n - 1) + f (n - 1) ; z = f (99)", "the script does not end"},
      {"z = " + std::string(5000, '(') + "x" + std::string(5000, ')'), "nested too deeply"}};
  for (const auto& [line, part] : cases) {
    const std::string message = error_of("x = Input {3}\n" + line);
    EXPECT_TRUE(message.starts_with("my.cntk:3: ") && message.find(part) != std::string::npos) << message;
  }
}

TEST(BrainScript, BuildsAVeryDeepNetwork) {
  EXPECT_EQ(build("z = LayerStack {3000, i => DenseLayer {2, activation=Tanh}} (Input {2})").untrained.size(), 3000);
}

TEST(BrainScript, NamesNodesAsCntkDoes) {
  const BuiltNetwork built = build(R"(features = Input {3}
    model = Sequential (DenseLayer {4, activation=ReLU} : LinearLayer {2})
    z = model (features))");
  EXPECT_EQ(dump_nodes(built.network, {.pattern = "z.*"}), R"(z=Plus ( z.PlusArgs[0] , model.arrayOfFunctions[1].b )
z.PlusArgs[0]=Times ( model.arrayOfFunctions[1].W , z.x )
z.x=RectifiedLinear ( z.x._ )
z.x._=Plus ( z.x._.PlusArgs[0] , model.arrayOfFunctions[0].arrayOfFunctions[0].b )
z.x._.PlusArgs[0]=Times ( model.arrayOfFunctions[0].arrayOfFunctions[0].W , features )
)");
}

TEST(BrainScript, DumpsAParameterRowByRow) {
  const BuiltNetwork built = build("W = ConstantFromString ('1 2 3\n4 5 6')");
  EXPECT_EQ(dump_nodes(built.network, {.node = "W", .metadata = false}), " 1 2 3\n 4 5 6\n");
  EXPECT_EQ(dump_nodes(built.network, {.values = false}),
            "W=LearnableParameter [2,3]   learningRateMultiplier=0.000000  NeedsGradient=false\n");
}

TEST(BrainScript, TagsNodesAndWarnsOfAMisspeltList) {
  const BuiltNetwork built = build(R"(x = Input {2} ; y = Input {2, tag='label'}
    b = SquareError (x, y) ; a = Negate (b) ; e = Exp (b, tag='output')
    criterionNodes = (b : a)
    evalNodes = (a : e))");
  const auto names = [&](const char* tag) {
    std::string all;
    for (const int node : built.network.tagged(tag)) all += built.network.nodes[node].name;
    return all;
  };
  EXPECT_EQ(names("feature") + names("label") + names("criterion") + names("output") + names("evaluation"), "xybae");
  EXPECT_TRUE(built.messages.at(0).starts_with(
      "WARNING: my.cntk:5: evalNodes: this tags no nodes; the nearest known key is 'evaluationNodes'"));
}

TEST(BrainScript, ALaterDefinitionOverridesMembers) {
  const BuiltNetwork built =
      build("rows = 2\nW = ParameterTensor {rows}", {}, "BrainScriptNetworkBuilder = [rows=5; row=1]");
  EXPECT_EQ(value_of(built, "W").extents(), Ints{5});
  EXPECT_NE(built.messages.at(0).find("row: this overrides no member; the nearest are 'rows'"), std::string::npos);
}

TEST(BrainScript, InfersTheShapesOfParameters) {
  const BuiltNetwork built = build(R"(x = Input {6:5:3}
    conv = ConvolutionalLayer {4, (3:3)} ; norm = BatchNormalizationLayer {spatialRank=2}
    whole = LinearLayer {7:2} ; mapped = LinearLayer {7, mapRank=1} ; lstm = RecurrentLSTMLayer {8, trainInitialState=true}
    y = norm (conv (x)) ; a = whole (y) ; b = mapped (y) ; c = lstm (NewReshape (y, 0)))");
  const std::vector<std::pair<std::string, Ints>> row_major{
      {"conv.W", {4, 3, 3, 3}}, {"norm.scale", {1, 4}},    {"whole.W", {4, 3, 4, 2, 7}},
      {"mapped.W", {3, 4, 7}},  {"lstm.lstm.W", {48, 32}}, {"lstm.previousHook.initialH", {8}}};
  for (const auto& [name, extents] : row_major) EXPECT_EQ(value_of(built, name).extents(), extents) << name;
}

TEST(BrainScript, InitialisersHaveCntksSpread) {
  const double in = 3 * 3 * 50;
  const double out = 3 * 3 * 200;
  const std::vector<std::pair<std::string, double>> deviations{{"uniform", 0.05 / std::numbers::sqrt3},
                                                               {"gaussian", 0.2 / std::sqrt(in)},
                                                               {"xavier", std::sqrt(1 / in)},
                                                               {"glorotUniform", std::sqrt(2 / (in + out))},
                                                               {"glorotNormal", std::sqrt(2 / (in + out))},
                                                               {"heUniform", std::sqrt(2 / in)},
                                                               {"heNormal", std::sqrt(2 / in)}};
  for (const auto& [kind, deviation] : deviations) {
    const std::vector<double> weights = value_of(build("f = ConvolutionalLayer {200, (3:3), initValueScale=2, init='" +
                                                       kind + "'} ; z = f (Input {4:4:50})"),
                                                 "f.W")
                                            .to_doubles();
    const double squares = std::inner_product(weights.begin(), weights.end(), weights.begin(), 0.0);
    EXPECT_NEAR(std::sqrt(squares / static_cast<double>(weights.size())) / deviation, 2, 0.02) << kind;
  }
}

TEST(BrainScript, SeedsDecideTheWeights) {
  const std::string members =
      "a = Parameter {4, 4} ; b = Parameter {4, 4}\nc = Parameter {4, 4, randomSeed=1} ; d = Parameter {4, 4, "
      "randomSeed=1}";
  const auto weights = [&](const char* name, uint64_t seed) {
    return value_of(build(members, {.seed = seed}), name).to_doubles();
  };
  EXPECT_EQ(weights("a", 0), weights("a", 0));
  EXPECT_NE(weights("a", 0), weights("a", 1));
  EXPECT_NE(weights("a", 0), weights("b", 0));
  EXPECT_EQ(weights("c", 0), weights("d", 0));
  EXPECT_EQ(value_of(build(members, {.dtype = DType::f64}), "a").dtype(), DType::f64);
}

}  // namespace
}  // namespace cntk
