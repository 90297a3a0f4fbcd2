#include "converter/v2_spelling.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "converter/network_edits.h"
#include "formats/cntk/geometry.h"
#include "formats/cntk/lowering.h"
#include "formats/cntk/translation.h"

namespace cntk::converter {
namespace {

constexpr int64_t kFree = -3;

Ints reversed(Ints numbers) { return {numbers.rbegin(), numbers.rend()}; }

Ints column_major(const Shape& sample) {
  Ints sizes;
  for (const Dim& size : sample) sizes.insert(sizes.begin(), size.is_constant() ? size.constant() : kFree);
  return sizes;
}

Ints joined(Ints first, const Ints& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Its functions work on the node at `index_`.
class Speller {
 public:
  Speller(const Network& network, const std::vector<int>& roots)
      : translator_(network, false),
        result_{network, std::vector<std::optional<Ints>>(network.nodes.size())},
        readers_(network.nodes.size()) {
    for (const int root : roots) ++readers_[root];
    try {
      lower_behind(translator_, roots);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a rule that needs a missing shape says so
    }
    for (size_t i = 0; i < network.nodes.size(); ++i) {
      if (translator_.variables[i].value) result_.shapes[i] = column_major(translator_.variables[i].sample());
      for (const int input : network.nodes[i].inputs) ++readers_[input];
    }
  }

  V2Spelling spell(const std::vector<int>& nodes) {
    for (const int index : nodes) {
      index_ = index;
      const auto is_known = [&](int node) { return result_.shapes[node].has_value(); };
      const auto rule = rules().find(node().operation);
      if (!is_known(index) || !std::ranges::all_of(node().inputs, is_known)) continue;
      try {
        reconcile_axes();
        if (rule != rules().end()) (this->*rule->second)();
      } catch (const Error& error) {
        node().attributes = {{"what", format("{}, {}", node().operation, error.what())}};
        node().operation = "Foreign";
      }
    }
    return std::move(result_);
  }

 private:
  using Rule = void (Speller::*)();

  static const std::map<std::string_view, Rule>& rules() {
    static const std::map<std::string_view, Rule> table{{"BatchNormalization", &Speller::batch_normalization},
                                                        {"Convolution", &Speller::convolution},
                                                        {"CrossEntropy", &Speller::cross_entropy},
                                                        {"DiagTimes", &Speller::diag_times},
                                                        {"Diagonal", &Speller::diagonal},
                                                        {"EditDistanceError", &Speller::edit_distance},
                                                        {"KhatriRaoProduct", &Speller::khatri_rao_product},
                                                        {"LegacyReshape", &Speller::legacy_reshape},
                                                        {"LookupTable", &Speller::lookup_table},
                                                        {"MatrixL1Reg", &Speller::matrix_l1},
                                                        {"MatrixL2Reg", &Speller::matrix_l2},
                                                        {"OptimizedRNNStack", &Speller::rnn_stack},
                                                        {"PerDimMeanVarDeNormalization", &Speller::denormalization},
                                                        {"PerDimMeanVarNormalization", &Speller::normalization},
                                                        {"Pooling", &Speller::pooling},
                                                        {"ROIPooling", &Speller::roi_pooling},
                                                        {"ReduceElements", &Speller::reduction},
                                                        {"Reshape", &Speller::reshape},
                                                        {"RowRepeat", &Speller::row_repeat},
                                                        {"SumColumnElements", &Speller::sum_column},
                                                        {"Times", &Speller::times},
                                                        {"Trace", &Speller::trace},
                                                        {"TransposeAxes", &Speller::transpose}};
    return table;
  }

  /// Good until the next node is added.
  NetworkNode& node() { return result_.network.nodes[index_]; }
  int operand(size_t position) { return node().inputs.at(position); }
  void set_operand(size_t position, int value) { node().inputs.at(position) = value; }
  Ints shape(int value) const { return result_.shapes[value].value_or(Ints{}); }

  int64_t size(int value) const {
    const Ints sizes = shape(value);
    if (std::ranges::count(sizes, kFree) != 0) refuse("with a free size");
    return element_count(sizes);
  }

  int add(std::string operation, std::vector<int> inputs, Attributes attributes = {}, std::optional<Ints> sizes = {}) {
    std::vector<NetworkNode>& nodes = result_.network.nodes;
    NetworkNode helper{std::move(operation), format("{}.{}", node().uid, nodes.size()), "", std::move(inputs),
                       std::move(attributes)};
    helper.in_block = node().in_block;
    nodes.push_back(std::move(helper));
    result_.shapes.push_back(std::move(sizes));
    return static_cast<int>(nodes.size()) - 1;
  }

  void become(std::string operation, std::vector<int> inputs, Attributes attributes = {}) {
    node().operation = std::move(operation);
    node().inputs = std::move(inputs);
    node().attributes = std::move(attributes);
  }

  /// The node gives these numbers, in the shape that it has had.
  void become_reshaped(int value) {
    size(index_);
    become("Reshape", {value}, {{"newShape", shape(index_)}});
  }

  /// A parameter that nothing else reads is given the shape itself.
  int reshaped(int value, const Ints& sizes) {
    if (result_.shapes[value] == sizes) return value;
    if (std::ranges::count(sizes, kFree) != 0) refuse("with a free size");
    NetworkNode& source = result_.network.nodes[value];
    if (source.operation != "Parameter" || readers_[value] > 1)
      return add("Reshape", {value}, {{"newShape", sizes}}, sizes);
    source.attributes.set("value", source.attributes.tensor("value").reshaped(reversed(sizes)));
    result_.shapes[value] = sizes;
    return value;
  }
  int flat(int value) { return reshaped(value, {size(value)}); }

  void extend_operand(size_t position, int64_t rank) {
    Ints sizes = shape(operand(position));
    if (rank <= std::ssize(sizes)) return;
    sizes.resize(rank, 1);
    set_operand(position, reshaped(operand(position), sizes));
  }

  int swapped(int value, int64_t first, int64_t second) {
    Ints sizes = shape(value);
    std::swap(sizes.at(first), sizes.at(second));
    return add("TransposeAxes", {value}, {{"axis1", first}, {"axis2", second}}, sizes);
  }

  /// V2 combines only operands whose dynamic axes have the same names.
  void reconcile_axes() {
    const std::set<std::string_view> combining{
        "ClassificationError", "CosDistance", "CrossEntropy", "CrossEntropyWithSoftmax", "Logistic", "Splice",
        "SquaredError",        "Times"};
    if (!scalar_function_of(node().operation) && !combining.contains(node().operation)) return;
    const std::vector<int> inputs = node().inputs;
    const Variables& variables = translator_.variables;
    const auto leader = std::ranges::max_element(inputs, {}, [&](int input) {
      return std::pair(variables[input].axes, result_.network.nodes[input].attributes.flag("sparse"));
    });
    for (size_t i = 0; i < inputs.size() && variables[*leader].axes == Variable::Axes::sequence; ++i) {
      const Variable& own = variables[inputs[i]];
      const bool agrees = own.axes == Variable::Axes::none ||
                          (own.axes == Variable::Axes::sequence && own.axis.offsets == variables[*leader].axis.offsets);
      if (!agrees) set_operand(i, add("ReconcileDynamicAxis", {inputs[i], *leader}, {}, shape(inputs[i])));
    }
  }

  /// V1's weights are a matrix, whatever the shape of what they multiply.
  void times() {
    const Ints weights = shape(operand(0));
    const Ints x = shape(operand(1));
    const int64_t outputs = node().attributes.integer_or("outputRank", 1);
    const int64_t mapped = std::ssize(shape(index_)) - outputs;
    if (std::ssize(weights) - outputs != std::ssize(x) - mapped)
      set_operand(
          0, reshaped(operand(0), joined({weights.begin(), weights.begin() + outputs}, {x.begin(), x.end() - mapped})));
    if (node().attributes.integer_or("inferInputRankToMap", -1) >= std::ssize(x))
      node().attributes.set("inferInputRankToMap", -1);
  }

  void lookup_table() {
    extend_operand(0, 2);
    const int64_t words = shape(operand(0))[1];
    const int64_t count = size(operand(1)) / words;
    if (count == 1) return become("Times", {operand(0), flat(operand(1))});
    const int each = reshaped(operand(1), {words, count});
    become_reshaped(add("Times", {operand(0), each}));
  }

  void diag_times() {
    const int diagonal =
        size(operand(0)) == size(operand(1)) ? reshaped(operand(0), shape(operand(1))) : flat(operand(0));
    become("ElementTimes", {diagonal, operand(1)});
  }

  void diagonal() {
    const int64_t stride = shape(operand(0)).at(0) + 1;
    become_reshaped(
        add("Slice", {flat(operand(0))}, {{"axis", 0}, {"beginIndex", 0}, {"endIndex", 0}, {"sliceStrides", stride}}));
  }

  void khatri_rao_product() {
    become_reshaped(add("ElementTimes", {flat(operand(0)), reshaped(operand(1), {1, size(operand(1))})}));
  }

  int like_first(size_t position) { return reshaped(operand(position), shape(operand(0))); }
  void normalization() { become("ElementTimes", {add("Minus", {operand(0), like_first(1)}), like_first(2)}); }
  void denormalization() {
    const int deviation = add("Reciprocal", {like_first(2)});
    become("Plus", {add("ElementTimes", {operand(0), deviation}), like_first(1)});
  }

  void row_repeat() {
    extend_operand(0, 1);
    become("Splice", std::vector<int>(node().attributes.integer("repeats"), operand(0)),
           {{"axis", std::ssize(shape(operand(0))) - 1}});
  }

  void sum_column() { become("ReduceElements", {flat(operand(0))}, {{"axis", 0}, {"reductionOpName", "Sum"}}); }
  void cross_entropy() {
    const int logarithm = add("Log", {flat(operand(1))});
    become("Negate", {add("SumAll", {add("ElementTimes", {flat(operand(0)), logarithm})})});
  }
  void matrix_l1() { become("SumAll", {add("Abs", {operand(0)})}); }
  void matrix_l2() { become("Sqrt", {add("SumAll", {add("ElementTimes", {operand(0), operand(0)})})}); }
  void trace() { become("Pass", {operand(0)}); }

  void edit_distance() {
    Attributes& attributes = node().attributes;
    if (!attributes.flag("firstIsReference")) return;
    std::ranges::reverse(node().inputs);
    const double deletion = attributes.real("DeletionPenalty");
    attributes.set("DeletionPenalty", attributes.real("InsertionPenalty"));
    attributes.set("InsertionPenalty", deletion);
    attributes.set("firstIsReference", 0);
  }

  void legacy_reshape() {
    if (size(index_) != size(operand(0))) refuse("which changes the number of frames");
    become_reshaped(operand(0));
  }

  void reshape() {
    const Attributes& attributes = node().attributes;
    const auto is_beyond = [&](std::string_view name) {
      const int64_t axis = attributes.integer_or(name, 0);
      return axis < special_axis::kAllStatic && axis > std::ssize(shape(operand(0)));
    };
    if (std::ranges::count(attributes.ints("newShape"), 0) != 0 || is_beyond("beginAxis") || is_beyond("endAxis"))
      become_reshaped(operand(0));
  }

  void transpose() { extend_operand(0, std::ssize(shape(index_))); }

  void reduction() {
    if (node().attributes.text("reductionOpName") == "Plus") node().attributes.set("reductionOpName", "Sum");
    for (const int64_t axis : node().attributes.ints_or("axisVec", {node().attributes.integer_or("axis", 0)})) {
      if (axis < special_axis::kAllStatic) extend_operand(0, axis + 1);
    }
  }

  void rnn_stack() {
    if (node().attributes.flag("alongSample")) refuse("which runs along a static axis");
    if (shape(operand(0)).size() != 1) set_operand(0, flat(operand(0)));
  }

  void roi_pooling() {
    if (shape(operand(1)).size() != 2) set_operand(1, reshaped(operand(1), {4, size(operand(1)) / 4}));
  }

  /// V2 wants the channels on the last axis, and statistics of one shape.
  void batch_normalization() {
    const int64_t count = size(operand(1));
    const std::vector<int> statistics(node().inputs.begin() + 1, node().inputs.begin() + 5);
    const bool are_alike = std::ranges::all_of(statistics, [&](int each) { return shape(each) == shape(operand(1)); });
    for (size_t i = 1; i <= statistics.size() && !are_alike; ++i) set_operand(i, flat(operand(i)));
    if (shape(operand(5)).size() > 1) set_operand(5, flat(operand(5)));

    const Ints x = shape(operand(0));
    const bool is_spatial = std::ranges::count(x, kFree) != 0 || count != size(operand(0));
    const bool channels_last = node().attributes.flag("channelsLast");
    if (is_spatial || x.empty() || x.back() != count) node().attributes.set("spatial", is_spatial);
    if (!is_spatial || (!channels_last && x.back() == count)) return;
    const int64_t pixels = size(operand(0)) / count;
    set_operand(0, channels_last ? swapped(reshaped(operand(0), {count, pixels}), 0, 1)
                                 : reshaped(operand(0), {pixels, count}));
    const int planar = moved_aside({pixels, count});
    become_reshaped(channels_last ? swapped(planar, 0, 1) : planar);
  }

  /// A helper that does what the node does now.
  int moved_aside(const Ints& sizes) {
    return add(node().operation, node().inputs, node().attributes.with("channelsLast", 0), sizes);
  }

  /// As from_legacy_layout() and to_legacy_layout() of the translation.
  void make_planar(size_t position) {
    Ints declared = shape(operand(position));
    if (declared.size() == 1) declared = {1, 1, declared[0]};
    set_operand(position, swapped(reshaped(operand(position), {declared.at(0), declared.at(2), declared.at(1)}), 0, 2));
  }
  void give_channels_last() {
    const Ints declared = shape(index_);
    become_reshaped(swapped(moved_aside({declared.at(1), declared.at(2), declared.at(0)}), 0, 2));
  }

  void pooling() {
    if (!node().attributes.flag("channelsLast")) return;
    make_planar(0);
    give_channels_last();
  }

  /// V2 takes the window from the shape of the weights.
  void convolution() {
    const Attributes given = node().attributes;
    const bool channels_last = given.flag("channelsLast");
    if (!given.has("mapCount") && shape(operand(0)).size() >= shape(operand(1)).size()) return;
    extend_operand(1, 1);
    if (channels_last) make_planar(1);
    size(operand(1));
    const Shape x = to_shape(reversed(shape(operand(1))));
    Geometry geometry(given, kernel_of_convolution(given, to_shape(reversed(shape(operand(0)))), x.size()), x, true);
    const Window window = given.flag("transpose") ? Window{} : geometry.sliding_over(x);
    for (size_t axis = 0; axis < x.size(); ++axis) {
      if (geometry.shared[axis] == 0 && (window.output.empty() || window.output[axis] != 1))
        refuse("whose weights differ from place to place");
    }
    const Ints kernel = reversed(geometry.kernel);
    const int64_t maps = size(operand(0)) / element_count(kernel);
    if (channels_last) {
      const int stored = reshaped(operand(0), {maps, kernel[1], kernel[0], kernel[2]});
      set_operand(0, add("TransposeAxes", {stored}, {{"axisVec", Ints{2, 1, 3, 0}}}));
      // The oldest layout pads by half the window, whatever the stride.
      for (const size_t axis : {1, 2}) {
        if (std::exchange(geometry.automatic[axis], 0) == 0) continue;
        geometry.lower[axis] = geometry.kernel[axis] / 2;
        geometry.upper[axis] = (geometry.kernel[axis] - 1) / 2;
      }
    } else {
      set_operand(0, reshaped(operand(0), joined(kernel, {maps})));
    }
    node().attributes = {{"strides", reversed(geometry.strides)},       {"dilation", reversed(geometry.dilations)},
                         {"autoPadding", reversed(geometry.automatic)}, {"lowerPad", reversed(geometry.lower)},
                         {"upperPad", reversed(geometry.upper)},        {"transpose", given.flag("transpose")},
                         {"groups", given.integer_or("groups", 1)}};
    if (given.flag("transpose")) node().attributes.set("outputShape", shape(index_));
    if (channels_last) give_channels_last();
  }

  Translator translator_;
  V2Spelling result_;
  std::vector<int> readers_;  // how many, of each of the given nodes
  int index_ = 0;
};

}  // namespace

V2Spelling spell_for_v2(const Network& network, const std::vector<int>& roots) {
  return Speller(network, roots).spell(in_order(network, roots));
}

}  // namespace cntk::converter
