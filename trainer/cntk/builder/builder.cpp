#include "builder/builder.h"

#include <algorithm>
#include <limits>
#include <unordered_set>

#include "base/text.h"
#include "builder/open_shapes.h"
#include "builder/shape_inference.h"
#include "formats/cntk/translate_onnx.h"

namespace cntk {
namespace {

/// CNTK puts underscores in front of a name that is taken.
void make_unique(NetworkNode& node, int index, std::unordered_set<std::string>& taken) {
  constexpr int kMostUnderscores = 8;
  std::string uid = node.uid;
  for (int tries = 0; !taken.insert(uid).second; ++tries)
    uid = tries < kMostUnderscores ? "_" + uid : format("{}.{}", uid, index);
  if (node.name == node.uid) node.name = uid;
  node.uid = uid;
}

void find_roots(Network& network) {
  std::vector<bool> is_read(network.nodes.size());
  for (const NetworkNode& node : network.nodes) {
    for (const int input : node.inputs) is_read[input] = true;
  }
  for (const int output : network.tagged("output")) is_read[output] = false;
  for (int i = 0; i < std::ssize(is_read); ++i) {
    if (!is_read[i] && !network.nodes[i].inputs.empty()) network.roots.push_back(i);
  }
}

}  // namespace

int NetworkBuilder::add(const Origin& origin, NetworkNode node) {
  node.uid = node.name = origin.name.empty() ? "unnamed" : origin.name;
  pool_.nodes.push_back(std::move(node));
  details_.push_back({.place = origin.place});
  return size() - 1;
}

std::string NetworkBuilder::add_axis(std::string wanted) {
  while (wanted.empty() || !axes_.insert(wanted).second) wanted += format(".{}", axes_.size());
  return wanted;
}

int NetworkBuilder::add_input(const Origin& origin, const Ints& shape, const std::string& axis, bool sparse) {
  if (shape.empty() || element_count(shape) == 0) fail("an input can't have the dimensions {}", shown_shape(shape));
  const Attributes attributes{{"shape", shape}, {"dtype", dtype_}, {"batch", 1}, {"sparse", sparse}, {"axis", axis}};
  return add(origin, {.operation = "Input", .attributes = attributes});
}

int NetworkBuilder::add_parameter(const Origin& origin, const Ints& shape, const Initializer& initializer,
                                  double rate) {
  check_initializer(initializer.kind);
  if (shape.empty() || std::ranges::min(shape) < 0)
    fail("a parameter can't have the dimensions {}", shown_shape(shape));
  if (rate < 0) fail("learningRateMultiplier can't be negative");
  const Attributes attributes{{"shape", shape}, {"dtype", dtype_}, {"learnable", rate != 0}, {"rate", rate}};
  const int node = add(origin, {.operation = "Parameter", .attributes = attributes});
  details_[node].initializer = initializer;
  if (initializer.is_random())
    details_[node].stream = random_stream(seed_, initializer.seed ? 2 * *initializer.seed + 1 : 2 * streams_++);
  // Some operations need the value of a constant to tell their shape.
  if (!initializer.is_random() && element_count(shape) == 1) initialize(node);
  return node;
}

int NetworkBuilder::add_parameter(const Origin& origin, const Tensor& value, double rate) {
  const Attributes attributes{
      {"value", value.converted(dtype_)}, {"dtype", dtype_}, {"learnable", rate != 0}, {"rate", rate}};
  return add(origin, {.operation = "Parameter", .attributes = attributes});
}

int NetworkBuilder::add_constant(const Origin& origin, double value) {
  const int node = add_parameter(origin, Tensor::filled(dtype_, {1}, value), 0);
  pool_.nodes[node].in_block = true;
  return node;
}

int NetworkBuilder::add_operation(const Origin& origin, std::string operation, std::vector<int> inputs,
                                  Attributes attributes) {
  if (operation == "Dropout" || operation.starts_with("Random"))
    attributes.set("rngSeed", static_cast<int64_t>(random_stream(seed_, 2 * streams_++) >> 33));
  NetworkNode node{.operation = std::move(operation), .inputs = std::move(inputs), .attributes = std::move(attributes)};
  if (is_criterion(node.operation)) node.judged = node.inputs;
  return add(origin, std::move(node));
}

int NetworkBuilder::add_delay(const Origin& origin, std::string operation, int64_t steps, const Ints& shape,
                              std::function<std::vector<int>()> inputs) {
  const int node = add_operation(origin, std::move(operation), {}, {{"offset", steps}});
  if (!shape.empty() && !is_open(shape)) pool_.nodes[node].shape_hint = shape;
  details_[node].late_inputs = std::move(inputs);
  return node;
}

std::vector<int> NetworkBuilder::add_network(const Network& network, const SourcePlace& place) {
  const auto first = size();
  for (NetworkNode node : network.nodes) {
    if (node.attributes.has("dtype") && is_real(node.attributes.dtype("dtype"))) {
      node.attributes.set("dtype", dtype_);
      if (node.operation == "Parameter")
        node.attributes.set("value", node.attributes.tensor("value").converted(dtype_));
    }
    if (node.operation == "Input" && node.attributes.has("axis")) axes_.insert(node.attributes.text("axis"));
    pool_.nodes.push_back(std::move(node));
    details_.push_back({.place = place, .loaded = true});
    relink(size() - 1, [&](int link) { return first + link; });
  }
  std::vector<int> roots;
  for (const char* group : kTags) {
    for (const int node : network.tagged(group)) tag(roots.emplace_back(first + node), group);
  }
  for (const int root : network.roots) roots.push_back(first + root);
  return roots;
}

int NetworkBuilder::add_copy(int node, const Origin& origin) {
  connect(node);
  NetworkNode copy = pool_.nodes[node];
  if (origin.name != copy.shown_name()) copy.uid = copy.name = origin.name;
  Details details = details_[node];
  details.place = origin.place;
  details.tags.clear();
  pool_.nodes.push_back(std::move(copy));
  details_.push_back(std::move(details));
  return size() - 1;
}

void NetworkBuilder::rename(int node, const std::string& name) {
  pool_.nodes[node].uid = pool_.nodes[node].name = name;
  pool_.nodes[node].in_block = false;
}

void NetworkBuilder::tag(int node, const std::string& group) {
  const std::string modern = group == "criteria" ? "criterion" : group == "eval" ? "evaluation" : group;
  if (std::ranges::count(kTags, modern) == 0)
    fail("there is no tag {}; expected one of {}", quote(group), join({kTags.begin(), kTags.end()}));
  details_[node].tags.insert(modern);
}

void NetworkBuilder::relink(int node, const std::function<int(int)>& target) {
  for (int& link : pool_.nodes[node].inputs) link = target(link);
  for (int& link : pool_.nodes[node].judged) link = target(link);
}

void NetworkBuilder::set_inputs(int node, std::vector<int> inputs) {
  if (is_criterion(pool_.nodes[node].operation)) pool_.nodes[node].judged = inputs;
  pool_.nodes[node].inputs = std::move(inputs);
  details_[node].late_inputs = nullptr;
}

void NetworkBuilder::assign(int node, int source) {
  const int copy = add_copy(source, {{}, place(node)});
  pool_.nodes[copy].uid = pool_.nodes[node].uid;
  pool_.nodes[copy].name = pool_.nodes[node].name;
  details_[copy].tags = details_[node].tags;
  pool_.nodes[node] = pool_.nodes[copy];
  details_[node] = details_[copy];
}

void NetworkBuilder::set_rate(int node, double rate) {
  if (rate < 0) fail("learningRateMultiplier can't be negative");
  Attributes& attributes = pool_.nodes[node].attributes;
  if (pool_.nodes[node].operation == "Parameter")
    attributes = attributes.with("learnable", rate != 0).with("rate", rate);
}

void NetworkBuilder::set_value(int parameter, const Tensor& value) {
  initialize(parameter);
  pool_.nodes[parameter].attributes.set("value", value.converted(dtype_));
  details_[parameter].initializer.reset();
}

void NetworkBuilder::freeze(int node) {
  set_rate(node, 0);
  NetworkNode& frozen = pool_.nodes[node];
  if (is_onnx(frozen.operation)) frozen.attributes.set("frozen", true);
  if (frozen.operation != "BatchNormalization") return;
  for (const char* name : {"normalizationTimeConstant", "blendTimeConstant"})
    frozen.attributes.set(name, std::numeric_limits<double>::infinity());
}

void NetworkBuilder::connect(int node) {
  if (!details_[node].late_inputs) return;
  // The call adds nodes, and so moves both vectors.
  const std::function<std::vector<int>()> late_inputs = details_[node].late_inputs;
  set_inputs(node, late_inputs());
}

std::vector<int> NetworkBuilder::behind(const std::vector<int>& roots, const std::set<int>& boundary) {
  std::vector<int> found;
  std::unordered_set<int> seen;
  const auto visit = [&](const std::vector<int>& nodes) {
    std::ranges::copy_if(nodes, std::back_inserter(found), [&](int node) { return seen.insert(node).second; });
  };
  visit(roots);
  for (size_t next = 0; next < found.size(); ++next) {  // NOLINT(modernize-loop-convert): it grows
    if (boundary.contains(found[next])) continue;
    connect(found[next]);
    visit(pool_.nodes[found[next]].inputs);
  }
  return found;
}

std::vector<std::optional<Ints>> NetworkBuilder::infer(const std::vector<int>& nodes) {
  std::optional<LocatedError> obstacle;
  std::vector<std::optional<Ints>> shapes = infer_shapes(pool_, nodes, dtype_, [&](int node, const Error& error) {
    // A node of a loaded model that we can't compute matters only if its result is needed.
    const LocatedError located(error.kind(), details_[node].place.describe(error.what()));
    if (!details_[node].loaded || error.kind() != Error::Kind::unsupported) throw located;
    if (!obstacle) obstacle = located;
  });
  const auto is_left_open = [&](int node) { return details_[node].initializer && !shapes[node]; };
  if (obstacle && std::ranges::any_of(nodes, is_left_open)) throw *obstacle;
  return shapes;
}

Ints NetworkBuilder::shape_of(int node) {
  if (details_[node].late_inputs && pool_.nodes[node].shape_hint) return pool_.nodes[node].shape_hint.value_or(Ints{});
  const std::optional<Ints> shape = infer(behind({node}))[node];
  if (!shape) fail("the dimensions of {} are not known yet", quote(pool_.nodes[node].shown_name()));
  return *shape;
}

void NetworkBuilder::initialize(int node) {
  const Attributes& old = pool_.nodes[node].attributes;
  const std::optional<Initializer>& initializer = details_[node].initializer;
  if (!initializer || old.has("value")) return;
  if (is_open(old.ints("shape")))
    fail("nothing settles the open dimensions in {}; give them", shown_shape(old.ints("shape")));
  pool_.nodes[node].attributes = {
      {"value", initial_value(*initializer, old.ints("shape"), dtype_, details_[node].stream)},
      {"dtype", dtype_},
      {"learnable", old.integer("learnable")},
      {"rate", old.real("rate")}};
}

NetworkBuilder::Result NetworkBuilder::finish(const std::vector<int>& roots) {
  const std::vector<int> nearest_first = behind(roots);
  infer(nearest_first);
  std::vector<int> kept = nearest_first;
  std::ranges::sort(kept);
  std::vector<int> positions(details_.size(), -1);
  for (size_t i = 0; i < kept.size(); ++i) positions[kept[i]] = static_cast<int>(i);

  Result result;
  Network& network = result.network;
  for (const int node : kept) {
    located(details_[node].place, [&] { with_context(pool_.nodes[node].shown_name(), [&] { initialize(node); }); });
    NetworkNode& copy = network.nodes.emplace_back(pool_.nodes[node]);
    for (int& link : copy.inputs) link = positions[link];
    for (int& link : copy.judged) link = positions[link];
    std::erase(copy.judged, -1);
  }
  std::unordered_set<std::string> taken;
  for (const int node : nearest_first) {
    const Details& details = details_[node];
    make_unique(network.nodes[positions[node]], node, taken);
    for (const std::string& group : details.tags) network.tags[group].push_back(positions[node]);
    if (details.initializer && details.initializer->is_random())
      result.random_parameters.push_back(network.nodes[positions[node]].name);
  }
  find_roots(network);
  return result;
}

}  // namespace cntk
