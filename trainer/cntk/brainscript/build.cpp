#include "brainscript/build.h"

#include <algorithm>
#include <array>

#include "base/process.h"
#include "base/text.h"
#include "brainscript/networks.h"
#include "ndl/description.h"
#include "ndl/simple.h"

namespace cntk {
namespace {

constexpr std::array kBuilders{"SimpleNetworkBuilder", "NDLNetworkBuilder", "BrainScriptNetworkBuilder",
                               "ExperimentalNetworkBuilder"};
enum class Language { simple, ndl, brainscript };

/// Fails if the command has none.
std::pair<Language, Setting> builder_of(const Config& command) {
  if (const auto simple = command.find(kBuilders[0])) return {Language::simple, *simple};
  if (const auto description = command.find(kBuilders[1])) return {Language::ndl, *description};
  return {Language::brainscript,
          command.at(!command.has(kBuilders[2]) && command.has(kBuilders[3]) ? kBuilders[3] : kBuilders[2])};
}

const bs::Scope& standard_library(bs::Interpreter& interpreter, const Config& command, DType dtype) {
  bs::Scope settings{nullptr};
  settings.members["precision"] = interpreter.ready({std::string(dtype == DType::f64 ? "double" : "float")});
  settings.members["traceLevel"] = interpreter.delay([&] { return bs::Object{command.number("traceLevel", 0)}; });
  // A network is the same on every device.
  settings.members["deviceId"] = interpreter.ready({-1.0});
  const bs::Scope& outer = interpreter.record(interpreter.make(std::move(settings)));
  return interpreter.record(interpreter.evaluate(interpreter.read(bs::library_source("all.bs"), ""), &outer, nullptr));
}

/// A later definition, such as one on the command line, replaces members of the record.
const bs::Expr& read_script(bs::Interpreter& interpreter, const Setting& setting) {
  bs::Expr* script = nullptr;
  for (const SourceText& text : setting.sources()) {
    bs::Expr& part = interpreter.read(text, setting.key());
    if (script == nullptr) {
      script = &part;
      continue;
    }
    if (script->kind != bs::Expr::Kind::record)
      fail_located(part.describe("only a network in { } can be overridden in part"));
    for (const bs::Expr::Named& member : part.named) {
      const auto old = std::ranges::find(script->named, member.name, &bs::Expr::Named::name);
      if (old != script->named.end()) {
        old->value = member.value;
        continue;
      }
      std::vector<std::string> names;
      for (const bs::Expr::Named& known : script->named) names.push_back(known.name);
      interpreter.messages.push_back("WARNING: " + member.value->describe("this overrides no member; the nearest are " +
                                                                          nearest_names(member.name, names)));
      script->named.push_back(member);
    }
  }
  return *script;
}

NetworkBuilder::Result run_script(bs::Interpreter& interpreter, const bs::Expr& script, const bs::Scope& library) {
  return interpreter.on_behalf_of(&script, [&] {
    const bool is_record = script.kind == bs::Expr::Kind::record;
    bs::Object network =
        interpreter.evaluate(script, &library, is_record ? nullptr : interpreter.extend(nullptr, "network"));
    if (is_record) network = network_of(interpreter, interpreter.record(network));
    return interpreter.builder.finish(interpreter.model(network).roots);
  });
}

BuiltNetwork build_from_script(const Config& command, const Setting& setting, NetworkBuilder& builder, DType dtype) {
  if (!setting.is_section()) setting.reject("expected a record in { }, or an expression in ( )");
  bs::Interpreter interpreter(builder, command.folders());
  const auto with_place = [&](const Error& error) {
    return interpreter.blame() != nullptr ? interpreter.blame()->describe(error.what())
                                          : setting.describe(error.what());
  };
  const bs::Expr& script = read_script(interpreter, setting);
  try {
    NetworkBuilder::Result result = run_script(interpreter, script, standard_library(interpreter, command, dtype));
    return {std::move(result.network), std::move(interpreter.messages), std::move(result.random_parameters)};
  } catch (const LocatedError&) {
    throw;
  } catch (const MissingModel& missing) {
    throw MissingModel(with_place(missing), missing.path);
  } catch (const Error& error) {
    throw LocatedError(error.kind(), with_place(error));
  }
}

BuiltNetwork build_from_section(Language language, const Config& section, NetworkBuilder& builder) {
  std::vector<std::string> warnings;
  NetworkBuilder::Result result = located(section.place(), [&] {
    return builder.finish(language == Language::simple ? ndl::SimpleNetwork(section).build(builder)
                                                       : ndl::Description(section).build(builder, warnings));
  });
  return {std::move(result.network), std::move(warnings), std::move(result.random_parameters)};
}

}  // namespace

bool has_network_builder(const Config& command) {
  return std::ranges::any_of(kBuilders, [&](const char* key) { return command.has(key); });
}

void read_builder_keys(const Config& command) {
  if (!has_network_builder(command)) return;
  const auto [language, setting] = builder_of(command);
  if (language == Language::simple) ndl::SimpleNetwork{setting.section()};
  if (language == Language::ndl) ndl::Description::read_keys(setting.section());
}

BuiltNetwork build_network(const Config& command, const BuildOptions& options) {
  NetworkBuilder builder(options.dtype, options.seed);
  BuiltNetwork built;
  // Lazy evaluation recurses as deeply as the network is long.
  run_on_stack(bs::Interpreter::kStackBytes, [&] {
    const auto [language, setting] = builder_of(command);
    built = language == Language::brainscript ? build_from_script(command, setting, builder, options.dtype)
                                              : build_from_section(language, setting.section(), builder);
  });
  return built;
}

}  // namespace cntk
