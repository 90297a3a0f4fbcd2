#include "command_line.h"

#include "base/output.h"
#include "base/program.h"

namespace cntk {
namespace {

/// Shows what follows an option, and leaves its range and its ties to other options for the error that they cause.
class PlainFormatter final : public CLI::Formatter {
 public:
  std::string make_option_opts(const CLI::Option* option) const override {
    const std::string type = option->get_type_name();
    if (option->get_expected_max() == 0 || type.empty()) return "";
    // The name of the value is followed by a colon and its validator's description, such as a list of choices.
    if (type.starts_with(":{")) return " " + CLI::detail::find_and_replace(type.substr(2, type.size() - 3), ",", "|");
    return " " + type.substr(0, std::min(type.find(":INT"), type.find(":FLOAT")));
  }
};

}  // namespace

void introduce(CLI::App& app, const std::string& examples, const std::function<std::string()>& describe) {
  app.allow_windows_style_options(false);  // A path may start with a slash there too.
  app.formatter(std::make_shared<PlainFormatter>());
  app.get_formatter()->enable_footer_formatting(false);
  app.footer("Examples:\n" + examples + "\nExit status: 0 done, 1 bad file or failed run, 2 bad usage.");
  app.set_version_flag(
      "--version", [&app, describe] { return CLI::detail::trim_copy(app.get_name() + " " + describe()); },
      "Print the release, libraries and devices");
}

std::optional<int> parse(CLI::App& app, int argc, const char* const* argv, const std::function<void()>& check) {
  try {
    app.parse(argc, argv);
    check();
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    std::ostringstream help;
    if (app.exit(error, help) != 0) return kBadUsage;
    write_standard_output(help.str());
    return 0;
  }
}

void drop_repeats(std::vector<std::string>& names) {
  std::set<std::string> seen;
  std::erase_if(names, [&](const std::string& name) { return !seen.insert(name).second; });
}

}  // namespace cntk
