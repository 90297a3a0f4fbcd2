#include "ndl/mel.h"

#include <algorithm>

#include "base/text.h"
#include "builder/dump.h"
#include "builder/v1_nodes.h"
#include "ndl/description.h"
#include "ndl/edited_model.h"

namespace cntk::ndl {
namespace {

using Texts = std::vector<std::string>;

/// As in CNTK, the first half of a command's or a property's name will do.
bool abbreviates(std::string_view given, std::string_view name) {
  return given.size() >= name.size() / 2 && same_name(given, name.substr(0, given.size()));
}

class Editor {
 public:
  Editor(const Config& config, Script macros, DType dtype, uint64_t seed, const EditOutputs& outputs)
      : config_(config), macros_(std::move(macros)), builder_(dtype, seed), outputs_(outputs) {}

  void run(const Statement& statement) {
    const Term& value = statement.value;
    call_ = &value;
    if (statement.is_macro) {
      macros_.push_back(statement);
      for (const auto& [name, model] : models_) model->run({statement});
    } else if (statement.name.empty()) {
      run_command();
    } else if (value.kind == Term::Kind::block) {
      create(statement.name).run(value.statements);
    } else if (value.kind == Term::Kind::call && abbreviates(value.text, "CreateModel")) {
      create(statement.name);
    } else if (value.kind == Term::Kind::call && abbreviates(value.text, "LoadModel")) {
      load(statement.name, operands(1, 1)[0]);
    } else {
      model_called(default_).run({statement});
    }
    for (const std::string& warning : std::exchange(warnings_, {})) outputs_.warn(warning);
  }

 private:
  /// Nodes, with the model that they are in and the pattern that found them.
  struct Selection {
    EditedModel& model;
    std::string pattern;
    std::vector<int> nodes;
  };

  Texts operands(size_t fewest, size_t most) const {
    Texts texts;
    for (const Term* operand : call_->operands()) texts.push_back(operand->text);
    if (texts.size() < fewest || texts.size() > most)
      fail("{} takes {}{} operands, not {}", call_->text, fewest == most ? "" : "at least ", fewest, texts.size());
    return texts;
  }

  std::string option(std::string_view name, const std::string& absent) const {
    const Term* given = call_->find_option(name);
    return given == nullptr ? absent : given->text;
  }

  EditedModel& create(const std::string& name) {
    if (!models_.contains(default_)) default_ = lower_case(name);
    return *(models_[lower_case(name)] = std::make_unique<EditedModel>(builder_, warnings_, macros_));
  }

  void load(const std::string& name, const std::string& path) { create(name).load(portable_path(path), call_->place); }

  EditedModel& model_called(const std::string& name) const {
    const auto found = models_.find(lower_case(name));
    if (found == models_.end())
      fail("{}", name.empty() ? "no model has been loaded" : "there is no model " + quote(name));
    return *found->second;
  }

  /// A symbol may begin with a model's name.
  Selection target(const std::string& symbol) const {
    const size_t dot = symbol.find('.');
    if (!models_.contains(lower_case(symbol.substr(0, dot)))) return {model_called(default_), symbol};
    return {model_called(symbol.substr(0, dot)), dot == std::string::npos ? "*" : symbol.substr(dot + 1)};
  }

  Selection select(const std::string& symbol) const {
    Selection selection = target(symbol);
    selection.nodes = selection.model.at(selection.pattern);
    return selection;
  }

  int one_node(const std::string& symbol, const EditedModel& model) const {
    const Selection selection = select(symbol);
    if (selection.nodes.size() != 1) fail("{} matches {} nodes, not one", quote(symbol), selection.nodes.size());
    if (&selection.model != &model) fail("{} is in another model; copy it first", quote(symbol));
    return selection.nodes[0];
  }

  /// Each source with the name that the pattern `to` makes of it. One source may go to each node that `to` matches.
  std::vector<std::pair<int, std::string>> paired(const Selection& from, const Selection& to) const {
    std::vector<std::pair<int, std::string>> pairs;
    const size_t star = to.pattern.find('*');
    if (star != std::string::npos && from.pattern.find('*') == std::string::npos) {
      for (const int node : to.model.at(to.pattern))
        pairs.emplace_back(from.nodes[0], builder_.node(node).shown_name());
      return pairs;
    }
    if (star == std::string::npos && from.nodes.size() > 1)
      fail("{} matches several nodes, so {} needs a * too", quote(from.pattern), quote(to.pattern));
    for (const int node : from.nodes) {
      std::string& name = pairs.emplace_back(node, to.pattern).second;
      if (star != std::string::npos)
        name.replace(star, 1, wildcard_part(from.pattern, builder_.node(node).shown_name()).value_or(""));
    }
    return pairs;
  }

  /// Links between the copied nodes go between the copies; others to the node of the same name in the target.
  void copy_into(EditedModel& model, const std::vector<std::pair<int, std::string>>& pairs) {
    const std::string what = lower_case(option("copy", option("copyFlag", "all")));
    if (what != "all" && what != "value") fail("expected copy=all or copy=value, found {}", quote(what));
    std::map<int, int> copies;
    std::vector<int> linked;
    for (const auto& [source, name] : pairs) {
      const std::optional<int> old = model.find(name);
      const int copy = copies[source] = old ? *old : builder_.add_copy(source, {name, call_->place});
      const std::vector<int> inputs = builder_.node(what == "all" ? source : copy).inputs;
      old ? builder_.assign(copy, source) : model.add(copy);
      builder_.set_inputs(copy, inputs);
      if (what == "all" || !old) linked.push_back(copy);
    }
    for (const int copy : linked) {
      builder_.relink(copy, [&](int link) {
        return copies.contains(link) ? copies.at(link) : model.find(builder_.node(link).uid).value_or(link);
      });
    }
  }

  void copy_nodes() {
    const Texts given = operands(2, 2);
    const Selection to = target(given[1]);
    copy_into(to.model, paired(select(given[0]), to));
  }

  void copy_subtree() {
    const Texts given = operands(3, 3);
    std::vector<std::pair<int, std::string>> pairs;
    for (const int node : builder_.behind(select(given[0]).nodes))
      pairs.emplace_back(node, given[2] + builder_.node(node).shown_name());
    copy_into(target(given[1]).model, pairs);
  }

  void copy_inputs() {
    const Texts given = operands(2, 2);
    const Selection to = target(given[1]);
    for (const auto& [source, name] : paired(select(given[0]), to))
      builder_.set_inputs(to.model.at(name)[0], builder_.node(source).inputs);
  }

  void set_input() {
    const Texts given = operands(3, 3);
    const Selection readers = select(given[0]);
    const double position = as_number(given[1]);
    for (const int node : readers.nodes) {
      std::vector<int> inputs = v1_operands(builder_.node(node));
      if (position < 0 || position >= static_cast<double>(inputs.size()))
        fail("{} has {} inputs, counted from 0", quote(builder_.node(node).shown_name()), inputs.size());
      inputs[static_cast<size_t>(position)] = one_node(given[2], readers.model);
      set_v1_operands(builder_, node, inputs);
    }
  }

  void set_inputs() {
    const Texts given = operands(2, SIZE_MAX);
    const EditedModel& model = target(given[0]).model;
    std::vector<int> inputs;
    for (size_t i = 1; i < given.size(); ++i) inputs.push_back(one_node(given[i], model));
    set_v1_operands(builder_, one_node(given[0], model), inputs);
  }

  void set_property_of(const std::vector<int>& nodes, const std::string& property, const std::string& value) {
    const auto is = [&](std::initializer_list<std::string_view> names) {
      return std::ranges::any_of(names, [&](std::string_view name) { return abbreviates(property, name); });
    };
    const auto* tag = std::ranges::find_if(kTags, [&](std::string_view name) { return is({name}); });
    const std::string group = is({"finalCriterion", "criteria"}) ? "criterion"
                              : is({"eval"})                     ? "evaluation"
                              : tag != kTags.end()               ? *tag
                                                                 : "";
    for (const int node : nodes) {
      if (!group.empty()) {
        as_flag(value) ? builder_.tag(node, group) : builder_.untag(node, group);
      } else if (is({"needGradient", "needsGradient", "computeGradient"})) {
        builder_.set_rate(node, as_flag(value) ? 1 : 0);
      } else if (is({"learningRateMultiplier"})) {
        builder_.set_rate(node, as_number(value));
      } else if (is({"freezeParameters"})) {
        if (as_flag(value)) builder_.freeze(node);
      } else if (!is({"recurrent", "multiSeq"})) {
        fail("there is no property {}; expected one of {}, learningRateMultiplier, needsGradient and freezeParameters",
             quote(property), join({kTags.begin(), kTags.end()}));
      }
    }
  }

  void set_property() {
    const Texts given = operands(3, 3);
    set_property_of(select(given[0]).nodes, given[1], given[2]);
  }

  void set_property_of_subtree() {
    const Texts given = operands(3, 3);
    set_property_of(builder_.behind(select(given[0]).nodes), given[1], given[2]);
  }

  void remove() {
    for (const std::string& symbol : operands(1, SIZE_MAX)) {
      const Selection selection = select(symbol);
      for (const int node : selection.nodes) selection.model.remove(node);
    }
  }

  void rename() {
    const Texts given = operands(2, 2);
    const Selection from = select(given[0]);
    for (const auto& [node, name] : paired(from, target(given[1]))) from.model.rename(node, name);
  }

  void revise() {
    const Texts given = operands(2, 2);
    const std::string path = portable_path(given[1]);
    for (const int node : select(given[0]).nodes) {
      if (builder_.node(node).operation != "Parameter")
        fail("{} is not a parameter", quote(builder_.node(node).shown_name()));
      builder_.set_value(node, parse_matrix(SourceText::read(path).chars(), path, builder_.shape_of(node)));
    }
  }

  void load_snippet() {
    const Texts given = operands(2, 2);
    const Script file = read_script(portable_path(given[1]), config_);
    const std::string section = option("section", "");
    create(given[0]).run(section.empty() ? statements_to_run(file) : sections_of(file, {section}, call_->place));
  }

  void save(const std::string& model, const std::string& path) {
    outputs_.save(model_called(model).finish(), portable_path(path));
  }

  void dump() {
    const Texts given = operands(2, 2);
    const Selection selection = select(given[0]);
    const Network network = selection.model.finish();
    Texts texts;
    for (const int node : selection.nodes)
      texts.push_back(
          dump_nodes(network, {.node = builder_.node(node).uid, .values = as_flag(option("includeData", "false"))}));
    std::ranges::sort(texts);
    outputs_.dump(join(texts, ""), portable_path(given[1]));
  }

  void unload() {
    for (const std::string& name : operands(1, SIZE_MAX)) {
      model_called(name);
      models_.erase(lower_case(name));
    }
  }

  void choose_default() {
    default_ = lower_case(operands(1, 1)[0]);
    model_called(default_);
  }

  void run_command() {
    using Command = void (*)(Editor&);
    static const std::vector<std::pair<Texts, Command>> commands{
        {{"CreateModel"}, [](Editor& e) { e.create("default"); }},
        {{"CreateModelWithName"}, [](Editor& e) { e.create(e.operands(1, 1)[0]); }},
        {{"LoadModel"}, [](Editor& e) { e.load("default", e.operands(1, 1)[0]); }},
        {{"LoadModelWithName"}, [](Editor& e) { e.load(e.operands(2, 2)[0], e.operands(2, 2)[1]); }},
        {{"LoadNDLSnippet"}, [](Editor& e) { e.load_snippet(); }},
        {{"SaveDefaultModel"}, [](Editor& e) { e.save(e.default_, e.operands(1, 1)[0]); }},
        {{"SaveModel"}, [](Editor& e) { e.save(e.operands(2, 2)[0], e.operands(2, 2)[1]); }},
        {{"SetDefaultModel"}, [](Editor& e) { e.choose_default(); }},
        {{"UnloadModel"}, [](Editor& e) { e.unload(); }},
        {{"DumpModel", "DumpNode"}, [](Editor& e) { e.dump(); }},
        {{"CopyNode"}, [](Editor& e) { e.copy_nodes(); }},
        {{"CopySubTree"}, [](Editor& e) { e.copy_subtree(); }},
        {{"CopyNodeInputs", "CopyInputs"}, [](Editor& e) { e.copy_inputs(); }},
        {{"SetNodeInput", "SetInput"}, [](Editor& e) { e.set_input(); }},
        {{"SetNodeInputs", "SetInputs"}, [](Editor& e) { e.set_inputs(); }},
        {{"SetProperty"}, [](Editor& e) { e.set_property(); }},
        {{"SetPropertyForSubTree"}, [](Editor& e) { e.set_property_of_subtree(); }},
        {{"RemoveNode", "DeleteNode"}, [](Editor& e) { e.remove(); }},
        {{"Rename"}, [](Editor& e) { e.rename(); }},
        {{"ReviseParameter"}, [](Editor& e) { e.revise(); }}};
    Texts known;
    for (const auto& [names, command] : commands) {
      for (const std::string& name : names) {
        if (abbreviates(call_->text, known.emplace_back(name))) return command(*this);
      }
    }
    fail("there is no command {}; the nearest are {}", quote(call_->text), nearest_names(call_->text, known));
  }

  const Config& config_;
  Script macros_;
  NetworkBuilder builder_;
  const EditOutputs& outputs_;
  Texts warnings_;
  std::map<std::string, std::unique_ptr<EditedModel>> models_;
  std::string default_;
  const Term* call_ = nullptr;
};

}  // namespace

EditScript::EditScript(const Config& command) : command_(command), macros_(read_macros(command)) {
  const Setting path = command.at("editPath");
  const Script file = located(path.place(), [&] { return read_script(path.path(), command); });
  if (file.empty()) path.reject("the script is empty");
  const Texts loaded = listed_sections(file, "load");
  const Texts edits = listed_sections(file, "edit");
  std::ranges::copy(sections_of(file, loaded, file[0].place), std::back_inserter(macros_));
  script_ = loaded.empty() && edits.empty() ? file : sections_of(file, edits, file[0].place);
}

void EditScript::run(DType dtype, uint64_t seed, const EditOutputs& outputs) const {
  Editor editor(command_, macros_, dtype, seed, outputs);
  for (const Statement& statement : script_) located(statement.place, [&] { editor.run(statement); });
}

}  // namespace cntk::ndl
