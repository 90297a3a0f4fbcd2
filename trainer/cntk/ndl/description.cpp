#include "ndl/description.h"

#include "config/syntax.h"
#include "ndl/evaluator.h"

namespace cntk::ndl {

Script read_macros(const Config& section) {
  const std::optional<Setting> files = section.find("ndlMacros");
  Script macros;
  if (!files) return macros;
  for (const std::string& path : config::split_paths(files->text())) {
    const Script file = located(files->place(), [&] { return read_script(path, section); });
    std::ranges::copy(statements_to_run(file), std::back_inserter(macros));
  }
  return macros;
}

Script statements_to_run(const Script& file) {
  std::vector<std::string> names = listed_sections(file, "load");
  std::ranges::copy(listed_sections(file, "run"), std::back_inserter(names));
  return names.empty() ? file : sections_of(file, names, file[0].place);
}

Description::Description(const Config& section) : macros_(read_macros(section)) {
  const std::optional<Setting> path = section.find("networkDescription");
  if (!path) section.at("run");
  const Script file = path ? located(path->place(), [&] { return read_script(path->path(), section); }) : Script{};
  bool has_sections = false;
  for (const char* key : {"load", "run"}) {
    const std::optional<Setting> given = section.find(key);
    for (const std::string& name : given ? given->texts() : listed_sections(file, key)) {
      has_sections = true;
      Script holder = file;
      if (!path) {
        SourceText text;
        text.append(name + "=", section.at(name).place());
        text.append(section.at(name).sources().back());
        holder = parse(text);
      }
      std::ranges::copy(sections_of(holder, {name}, given ? given->place() : file[0].place),
                        std::back_inserter(script_));
    }
  }
  if (!has_sections) script_ = file;
}

void Description::read_keys(const Config& section) {
  const std::optional<Setting> path = section.find("networkDescription");
  if (!path || !find_file(path->path(), {"."}).empty()) {
    const Description read(section);
    return;
  }
  for (const char* key : {"ndlMacros", "load", "run"}) section.find(key);
}

std::vector<int> Description::build(NetworkBuilder& builder, std::vector<std::string>& warnings) const {
  Evaluator evaluator(builder, warnings);
  evaluator.define_macros(macros_);
  std::vector<int> nodes = evaluator.run(script_);
  if (nodes.empty()) fail("the network has no nodes");
  return nodes;
}

}  // namespace cntk::ndl
