#include "ndl/simple.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace cntk::ndl {
namespace {

using Kind = SimpleNetwork::Kind;

constexpr std::string_view kClassCriterion = "ClassBasedCrossEntropyWithSoftmax";
constexpr std::string_view kNoiseCriterion = "NCEBasedCrossEntropyWithSoftmax";

bool has_classes(Kind kind) {
  return kind == Kind::class_rnn || kind == Kind::class_lstm || kind == Kind::conditional_lstm;
}
bool has_lstm(Kind kind) { return kind == Kind::lstm || kind >= Kind::class_lstm; }

std::string criterion_named(const Setting& setting, Kind kind) {
  constexpr std::array<std::string_view, 7> kOperations{
      "CrossEntropyWithSoftmax", "SquaredError",  "Logistic",     "ClassificationError",
      "ClassificationError",     kClassCriterion, kNoiseCriterion};
  if (lower_case(setting.text()).ends_with("sequencewithsoftmax"))
    refuse("{}", setting.describe("training with lattices is not supported"));
  const std::string_view operation =
      kOperations[setting.choice({"crossEntropyWithSoftmax", "squareError", "logistic", "classificationError",
                                  "errorPrediction", "classCrossEntropyWithSoftmax", "noiseContrastiveEstimation"})];
  if ((operation == kClassCriterion) != has_classes(kind) || (operation == kNoiseCriterion) != (kind == Kind::nce_lstm))
    setting.reject("this criterion does not go with the rnnType");
  return std::string(operation);
}

Ints integers_or_none(const Config& section, std::string_view key) {
  const std::optional<Setting> setting = section.find(key);
  return setting && !setting->text().empty() ? setting->integers() : Ints{};
}

/// Nodes have the names that CNTK gave them, where it gave any.
class Assembly {
 public:
  Assembly(const SimpleNetwork& settings, NetworkBuilder& builder)
      : s_(settings), builder_(builder), hidden_(std::ssize(settings.sizes) - 2) {}

  std::vector<int> build() {
    const bool is_dense =
        s_.kind == Kind::feed_forward || s_.kind == Kind::log_bilinear || (s_.kind == Kind::lstm && !s_.sparse_input);
    int x = input("features", s_.sizes[0], !is_dense, "feature");
    if (s_.normalizes) {
      x = op("PerDimMeanVarNormalization",
             {x, op("Mean", {x}, "MeanOfFeatures"), op("InvStdDev", {x}, "InvStdOfFeatures")}, "MVNormalizedFeatures");
    }
    if (s_.context_words > 0)
      x = dropped(op("LookupTable", {weights("E0", s_.sizes[1], s_.sizes[0] / s_.context_words), x}, "LookupTable"));
    x = s_.kind == Kind::feed_forward   ? dense_layers(x)
        : s_.kind == Kind::log_bilinear ? linear_layers(x)
        : has_lstm(s_.kind)             ? lstm_layers(x)
                                        : rnn_layers(x);
    has_classes(s_.kind) || s_.kind == Kind::nce_lstm ? add_word_criterion(x) : add_output_layer(x);
    return roots_;
  }

 private:
  Origin origin(const std::string& name) { return {name.empty() ? format("AutoName{}", unnamed_++) : name, s_.place}; }

  int op(std::string_view operation, std::vector<int> operands, const std::string& name = "",
         Attributes attributes = {}) {
    return builder_.add_operation(origin(name), std::string(operation), std::move(operands), std::move(attributes));
  }

  int tagged(int node, const std::string& group) {
    builder_.tag(node, group);
    return roots_.emplace_back(node);
  }

  int input(const std::string& name, int64_t size, bool sparse, const std::string& group) {
    return tagged(builder_.add_input(origin(name), {size}, "", sparse), group);
  }

  /// Columns of 0 are inferred.
  int weights(const std::string& name, int64_t rows, int64_t columns) {
    return builder_.add_parameter(origin(name), {rows, columns}, s_.initializer, 1);
  }

  int filled(const std::string& name, const Ints& shape, double value) {
    return builder_.add_parameter(origin(name), shape, {.kind = "fixedValue", .value = value}, 1);
  }

  int times(const std::string& name, int64_t rows, int x, const std::string& product = "") {
    return op("Times", {weights(name, rows, 0), x}, product);
  }

  int plus(int a, int b, const std::string& name = "") { return op("Plus", {a, b}, name); }
  int dropped(int x, const std::string& name = "") { return s_.drops_out ? op("Dropout", {x}, name) : x; }

  int activated(int x, int64_t layer, const std::string& name = "") {
    const std::string& activation = s_.activations[std::min(layer, std::ssize(s_.activations) - 1)];
    if (!activation.empty()) return op(activation, {x}, name);
    if (!name.empty()) builder_.rename(x, name);
    return x;
  }

  /// A delay that close() must be called on.
  int delay(const Ints& shape, int64_t steps = 1) {
    return builder_.add_delay(origin(""), "PastValue", steps, shape, {});
  }

  int close(int delay, int source) {
    builder_.set_inputs(
        delay, {source, builder_.add_constant(origin(builder_.node(delay).name + ".initial"), s_.initial_state)});
    return delay;
  }

  bool is_recurrent(int64_t layer) const { return std::ranges::count(s_.recurrent_layers, layer) != 0; }

  /// W0*features+B0, W1*H1+B1 and so on.
  int affine(int64_t layer, int x, const std::string& operand) {
    const std::string product = format("W{}*{}", layer, operand);
    const int weighted = times(format("W{}", layer), s_.sizes[layer + 1], x, product);
    return plus(weighted, filled(format("B{}", layer), {s_.sizes[layer + 1], 1}, 0), format("{}+B{}", product, layer));
  }

  int dense_layers(int x) {
    for (int64_t i = 0; i < hidden_; ++i) {
      const std::string name = format("H{}", i + 1);
      x = dropped(activated(affine(i, x, i == 0 ? "features" : format("H{}", i)), i, name), "Drop" + name);
    }
    return x;
  }

  int plain_layer(int64_t layer, int x) {
    const int64_t size = s_.sizes[layer + 1];
    const int weighted = times(format("U{}", layer), size, x);
    return activated(plus(weighted, filled(format("B{}", layer), {size, 1}, 0)), layer);
  }

  /// A neural language model's first layer sees the last five words.
  int word_window(int x) {
    constexpr int kEarlierWords = 4;
    int sum = times("WXI", s_.sizes[1], x);
    for (int back = 1; back <= kEarlierWords; ++back)
      sum = plus(times(format("WXI{}", back), s_.sizes[1], close(delay({}, back), x)), sum);
    return plus(op("Tanh", {sum}), filled("bi0", {s_.sizes[1], 1}, 0));
  }

  int rnn_layers(int x) {
    for (int64_t i = 0; i < hidden_; ++i) {
      if (!is_recurrent(i + 1)) {
        x = plain_layer(i, x);
      } else if (s_.kind == Kind::neural_lm && i == 0) {
        x = word_window(x);
      } else {
        const int before = delay({s_.sizes[i + 1]});
        const int weighted = times(format("U{}", i), s_.sizes[i + 1], x);
        x = activated(plus(weighted, times(format("W{}", i), s_.sizes[i + 1], before)),
                      s_.kind == Kind::neural_lm ? i : 0);
        close(before, x);
      }
      x = dropped(x);
    }
    return x;
  }

  int linear_layers(int words) {
    const int64_t width = s_.context_words > 0 ? s_.sizes[1] * s_.context_words : s_.sizes[0];
    int x = words;
    for (int64_t back = 1; back <= s_.earlier_words; ++back)
      x = plus(x, times(format("DD{}", back), width, close(delay({}, back), words)));
    x = dropped(x);
    for (int64_t i = s_.context_words > 0 ? 1 : 0; i < hidden_; ++i) {
      const int64_t size = s_.sizes[i + 1];
      x = times(format("U{}", i), size, x);
      if (is_recurrent(i + 1)) {
        const int before = delay({size});
        x = plus(times(format("R{}", i + 1), size, before), x);
        close(before, x);
      }
      x = dropped(plus(x, filled(format("bi{}", i), {size, 1}, 0)));
    }
    return x;
  }

  int lstm(int64_t label, int64_t size, int x) {
    const int h = delay({size});
    const int c = delay({size});
    const auto drive = [&](char part, double bias) {
      const int fed = times(format("WX{}{}", part, label), size, x);
      const int biased = plus(fed, filled(format("b{}{}", lower_case({&part, 1}), label), {size, 1}, bias));
      return plus(biased, times(format("WH{}{}", part, label), size, h));
    };
    const auto gated = [&](char gate, int cell, int value) {
      const std::optional<double>& bias = s_.gates.at(gate);
      if (!bias) return value;
      const int peephole = op("DiagTimes", {weights(format("WC{}{}", gate, label), size, 1), cell});
      return op("ElementTimes", {activated(plus(drive(gate, *bias), peephole), 0), value});
    };
    const int written = gated('I', c, op("Tanh", {drive('C', 0)}));
    const int cell = plus(gated('F', c, c), written);
    const int output = gated('O', cell, op("Tanh", {cell}));
    close(h, output);
    close(c, cell);
    return output;
  }

  int lstm_layers(int x) {
    constexpr double kDirectWeight = 0.01;
    const int64_t first = s_.context_words > 0 ? 1 : 0;
    std::map<int64_t, int> layers{{first, x}};
    for (int64_t i = first; i < hidden_; ++i) {
      const bool has_state = i == first || has_classes(s_.kind) || is_recurrent(i);
      layers[i + 1] = x = dropped(has_state ? lstm(i == first ? 0 : i, s_.sizes[i + 1], x) : plain_layer(i, x));
    }
    for (size_t i = 0; i < s_.gemm_mmas.size(); ++i) {
      if (!layers.contains(s_.gemm_mmas[i])) fail("directConnect: there is no layer {}", s_.gemm_mmas[i]);
      const int direct =
          activated(times(format("D{}", i), s_.sizes[hidden_], layers[s_.gemm_mmas[i]]), static_cast<int64_t>(i));
      x = plus(x, op("ElementTimes", {filled(format("SV{}", i), {1, 1}, kDirectWeight), direct}, format("S{}", i)));
    }
    if (s_.kind != Kind::conditional_lstm) return x;
    const int topic =
        times("AuxTrans0", s_.sizes[hidden_], input("binaryFeature", s_.auxiliary_size, false, "feature"));
    return plus(x, activated(topic, hidden_, "TimesToGetGlobalBias"), "PlusGlobalBias");
  }

  void add_output_layer(int x) {
    const bool is_feed_forward = s_.kind == Kind::feed_forward;
    const int z = is_feed_forward ? affine(hidden_, x, format("H{}", hidden_ - 1))
                                  : times(format("W{}", hidden_), s_.sizes.back(), x, "outputs");
    if (is_feed_forward) builder_.rename(z, "HLast");
    const int labels = input("labels", s_.sizes.back(), s_.kind == Kind::neural_lm, "label");
    const auto judge = [&](const std::string& operation, const char* rnn_name, const std::string& group) {
      const std::string name = s_.kind == Kind::rnn                 ? rnn_name
                               : operation == "SquaredError"        ? "SquareError"
                               : operation == "ClassificationError" ? "EvalClassificationError"
                                                                    : operation;
      return tagged(op(operation, operation == "SquaredError" ? std::vector{labels, z} : std::vector{z, labels}, name),
                    group);
    };
    const int criterion = judge(s_.criterion, "criterion", "criterion");
    s_.metric == s_.criterion ? tagged(criterion, "evaluation") : judge(s_.metric, "eval", "evaluation");
    const bool is_acoustic = is_feed_forward || s_.kind == Kind::lstm;
    const int prior = s_.needs_prior && is_acoustic ? op("Log", {op("Mean", {labels}, "Prior")}, "LogOfPrior") : -1;
    tagged(prior < 0 ? z : op("Minus", {z, prior}, "ScaledLogLikelihood"), "output");
    if (is_acoustic) roots_.push_back(op("Softmax", {z}, "PosteriorProb"));
  }

  /// A label is a word with its class, or with its noise samples.
  void add_word_criterion(int x) {
    constexpr int64_t kClassLabel = 4;
    const int64_t words = s_.sizes.back();
    const bool is_nce = s_.kind == Kind::nce_lstm;
    const int table = weights(format("W{}", hidden_), s_.sizes[hidden_], words);
    const int labels = input("labels", is_nce ? 2 * (s_.noise_samples + 1) : kClassLabel, false, "label");
    const int criterion =
        is_nce
            ? op(kNoiseCriterion,
                 {labels, x, table, filled("BiasVector", {1, words}, -std::log(static_cast<double>(words)))},
                 "TrainNodeNCEBasedCrossEntropy", {{"evalMode", 2}})
            : op(kClassCriterion, {labels, x, table, times("WeightForClassPostProb", s_.classes, x, "ClassPostProb")},
                 "TrainNodeClassBasedCrossEntropy");
    tagged(tagged(criterion, "criterion"), "evaluation");
    const bool scores_words = has_lstm(s_.kind) && !is_nce;
    const int output = tagged(scores_words ? op("TransposeTimes", {table, x}, "outputs") : criterion, "output");
    if (scores_words) roots_.push_back(op("Softmax", {output}, "PosteriorProb"));
  }

  const SimpleNetwork& s_;
  NetworkBuilder& builder_;
  int64_t hidden_;
  std::vector<int> roots_;
  int unnamed_ = 0;
};

void read_lstm_keys(const Config& section, SimpleNetwork& network) {
  for (const std::string gate : {"Input", "Forget", "Output"}) {
    const double bias = section.number(lower_case(gate) + "GateInitVal", -1);
    network.gates[gate[0]] = section.flag("const" + gate + "GateValue", false) ? std::nullopt : std::optional(bias);
  }
  if (network.kind == Kind::lstm) network.sparse_input = section.flag("sparseInput", false);
  if (network.kind == Kind::conditional_lstm) network.auxiliary_size = section.integer("auxFeatDim", 20);
  if (network.kind != Kind::nce_lstm) return;
  network.noise_samples = section.at("noise_number").integer_from(1);
  network.gemm_mmas = integers_or_none(section, "directConnect");
}

}  // namespace

SimpleNetwork::SimpleNetwork(const Config& section)
    : place(section.place()), sizes(section.at("layerSizes").integers()) {
  if (const std::optional<Setting> type = section.find("rnnType")) {
    kind = static_cast<Kind>(
        type->choice({"SIMPLENET", "SIMPLERNN", "LSTM", "CLASSLM", "LBLM", "NPLM", "CLASSLSTM", "NCELSTM", "CLSTM"}));
  }
  const std::optional<Setting> types = section.find("layerTypes");
  for (const Setting& type : types ? types->list() : std::vector<Setting>{}) {
    constexpr std::array kOperations{"Sigmoid", "ReLU", "Tanh", ""};
    activations.emplace_back(kOperations[type.choice({"Sigmoid", "RectifiedLinear", "Tanh", "None"})]);
  }
  if (activations.empty()) activations = {"Sigmoid"};
  criterion = criterion_named(section.at("trainingCriterion"), kind);
  metric = criterion_named(section.at("evalCriterion"), kind);
  initializer = {section.flag("uniformInit", true) ? "uniform" : "gaussian", section.number("initValueScale", 1)};
  normalizes = section.flag("applyMeanVarNorm", false);
  needs_prior = section.flag("needPrior", false);
  drops_out = section.flag("addDropoutNodes", false);
  if (kind != Kind::feed_forward) {
    recurrent_layers = integers_or_none(section, "recurrentLayer");
    initial_state = section.number("defaultHiddenActivity", 0.1);
  }
  if (has_lstm(kind) || kind == Kind::log_bilinear) context_words = section.integer("lookupTableOrder", 0);
  if (kind == Kind::log_bilinear) earlier_words = section.integer("maOrder", 0);
  if (has_lstm(kind)) read_lstm_keys(section, *this);
  if (has_classes(kind)) {
    classes = section.at("nbrClass").integer_from(1);
    if (section.integer("vocabSize", sizes.back()) != sizes.back())
      section.at("vocabSize").reject("this is not the last of the layerSizes");
  }
  const size_t fewest = context_words > 0 ? 3 : 2;
  if (sizes.size() < fewest || std::ranges::min(sizes) < 1)
    section.at("layerSizes").reject(format("expected at least {} positive sizes", fewest));
}

std::vector<int> SimpleNetwork::build(NetworkBuilder& builder) const { return Assembly(*this, builder).build(); }

}  // namespace cntk::ndl
