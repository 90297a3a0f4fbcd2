#include "config/config.h"

#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <fstream>

#include "base/process.h"

namespace cntk {
namespace {

using Texts = std::vector<std::string>;

template <class Work>
std::string error_of(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

class ConfigFiles : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder_ / "inner"); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string save(const std::string& name, const std::string& bytes) const {
    std::ofstream(folder_ / name, std::ios::binary) << bytes;
    return (folder_ / name).string();
  }

 private:
  std::filesystem::path folder_ = testing::TempDir() + "cntk-config-" + std::to_string(process_id());
};

TEST(Config, TakesBothBracketStylesAndIgnoresCase) {
  const Config config = Config::from_text("A = [ b = 1 ; C = { d = two, e } ]\nf =\n{\n  g = 3 # comment\n}");
  const Config inner = config.at("a").section().at("c").section();
  EXPECT_EQ(inner.text("D", ""), "two");
  EXPECT_TRUE(inner.flag("e", false));
  EXPECT_EQ(config.at("F").section().integer("G", 0), 3);
}

TEST(Config, LooksInEnclosingSectionsUnlessTheValueIsDefault) {
  const Config inner = Config::from_text("a = 1; b = 2; s = { b = default }").at("s").section();
  EXPECT_EQ(inner.integer("a", 0), 1);
  EXPECT_FALSE(inner.find_here("a"));
  EXPECT_EQ(inner.integer("b", 7), 7);
  EXPECT_EQ(inner.section_or_empty("absent").integer("a", 0), 1);
}

TEST(Config, ReplacesVariablesWithTheirLastDefinition) {
  const Config config = Config::from_text(R"(root = a
    path = "$Dir$/m#1.dnn"
    dir = $root$\sub
    root = b
    streams = { x = { dim = 3 } }
    reader = { input = $streams$ ; root = $root$ })");
  EXPECT_EQ(config.at("path").path(), "b/sub/m#1.dnn");
  const Config reader = config.at("reader").section();
  EXPECT_EQ(reader.at("input").section().at("x").section().integer("dim", 0), 3);
  EXPECT_EQ(reader.text("root", ""), "b");
}

TEST(Config, ReadsSchedulesAndLists) {
  const Config config = Config::from_text(R"(rates = 0.5:0.2*3:1e-1
    paths = (;c:\a;c:\b)
    names = "a b":c
    limit = 1#INF
    parts = ({ n = 1 }:{ n = 2 })
    one = ({ n = 3 }))");
  EXPECT_EQ(config.at("rates").numbers(), (std::vector{0.5, 0.2, 0.2, 0.2, 0.1}));
  EXPECT_EQ(config.at("paths").texts(), (Texts{"c:\\a", "c:\\b"}));
  EXPECT_EQ(config.at("names").texts(), (Texts{"a b", "c"}));
  EXPECT_TRUE(std::isinf(config.at("limit").number()));
  EXPECT_EQ(config.at("parts").list().at(1).section().integer("n", 0), 2);
  EXPECT_EQ(config.at("one").list().at(0).section().integer("n", 0), 3);
}

TEST(Config, AnErrorLeadsWithFileLineKeyAndValue) {
  const Config config =
      Config::from_text("\ns = {\n  shuffle = maybe\n  size = \"many\"\n  rate = $r$\n}\nr = 1:x", "my.cntk");
  const Config section = config.at("s").section();
  EXPECT_EQ(error_of([&] { section.flag("shuffle", true); }),
            "my.cntk:3: shuffle = 'maybe': expected true or false\n    shuffle = maybe");
  EXPECT_EQ(error_of([&] { section.integer("size", 0); }),
            "my.cntk:4: size = 'many': expected a whole number\n    size = \"many\"");
  EXPECT_EQ(error_of([&] { section.number("rate", 0); }),
            "my.cntk:5: rate = '1:x' (from $r$, set at my.cntk:7): expected a number\n    rate = $r$");
}

TEST(Config, NamesEachMistakeOfSyntax) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"a = 1\nb = {\nc = 2", "config:2: this { is never closed"},
      {"a = {\nb = 1 ]", "config:2: found ] where the { at config:1 needs its }"},
      {"a = 1 }", "config:1: this } closes nothing"},
      {"a =\nb = 1", "config:1: a = '': expected at least one number"},
      {"a = $bb$\nb = 1", "config:1: $bb$ is not defined"},
      {"a = $b$\nb = $a$", "config:1: $b$ is defined in terms of itself"},
      {"a = 1*x", "config:1: a = '1*x': expected a count after *"},
      {"a = 1*99999999999", "config:1: a = '1*99999999999': a list can have at most"},
      {"b = 1", "the config has no key 'a'"},
      {"include = absent.cntk", "config:1: there is no file 'absent.cntk' to include"}};
  for (const auto& mistake : cases) {
    const std::string message = error_of([&] { Config::from_text(mistake.first).at("a").numbers(); });
    EXPECT_TRUE(message.starts_with(mistake.second)) << message;
  }
}

TEST(Config, ABracketTooManyGetsAWarning) {
  EXPECT_TRUE(Config::from_text("s = [\n]\n]").unread_keys().at(0).starts_with("config:3: ]"));
}

TEST(Config, ACommandThatDoesNotRunCannotFail) {
  EXPECT_EQ(Config::from_text("unused = { a = $missing$ }\nb = 1").integer("b", 0), 1);
}

TEST(Config, WarnsOnceOfEachKeyThatNothingRead) {
  const Config config = Config::from_text("size = 3\ntrain = {\n  maxEpoch = 1$size$\n}\nidle = { x = 1 }");
  config.at("train").section().integer("maxEpochs", 0);
  EXPECT_EQ(config.unread_keys(),
            Texts{"config:3: maxEpoch = '1$size$': this key has no effect here; the nearest known "
                  "key is 'maxEpochs'\n    maxEpoch = 1$size$"});
  EXPECT_TRUE(config.unread_keys().empty());
}

TEST_F(ConfigFiles, LaterFilesAndArgumentsOverride) {
  const std::string first = save("a.cntk", "x = 1\ny = 1\ns = { p = 1 ; t = { q = 1 ; r = 1 } }\nu = { v = 1 }");
  const std::string second = save("b.cntk", "y = 2");
  const Config config = Config::from_arguments({"x=0", "configFile=" + first + "+" + second, "s=[t=[q=5]]", "u={w=2}"});
  EXPECT_EQ(config.integer("x", 0), 1);
  EXPECT_EQ(config.integer("y", 0), 2);
  const Config inner = config.at("s").section().at("t").section();
  EXPECT_EQ((std::vector{inner.integer("p", 0), inner.integer("q", 0), inner.integer("r", 0)}),
            (std::vector<int64_t>{1, 5, 1}));
  EXPECT_EQ(config.at("u").section().keys(), Texts{"w"});
}

TEST(ConfigTree, ItsTextsAreTakenAsTheyAre) {
  using Kind = ConfigTree::Kind;
  const std::string odd = "[$a$ # \"b\"; c:d";
  const ConfigTree list{
      Kind::list, "list", "", {{.text = odd}, {Kind::section, "", "", {{.key = "x", .text = "1:2"}}}}};
  const Config config = Config::from_tree({.parts = {{.key = "odd", .text = odd}, list}}, "a program");
  EXPECT_EQ(config.text("odd", ""), odd);
  EXPECT_EQ(config.at("list").list().at(0).text(), odd);
  EXPECT_EQ(config.at("list").list().at(1).section().at("x").integers(), (std::vector<int64_t>{1, 2}));
  EXPECT_TRUE(error_of([&] { config.integer("odd", 0); }).starts_with("a program: odd"));
}

TEST_F(ConfigFiles, AnIncludedFileIsReadOnceAndKeepsItsLines) {
  const std::string inner = save("inner/b.cntk", "include = ../a.cntk\nx = 2\nbad = no");
  const Config config =
      Config::from_arguments({"configFile=" + save("a.cntk", "x = 1\ninclude = inner/b.cntk\ny = 3")});
  EXPECT_EQ(config.integer("x", 0), 2);
  EXPECT_TRUE(error_of([&] { config.integer("bad", 0); }).starts_with(inner + ":3: bad"));
}

TEST_F(ConfigFiles, AFileMeansTheSameHoweverItWasSaved) {
  const std::string plain = "a\t=\t1\r\n\r\ns = {\r\n\tb = \"x y\"\r\n}";
  std::string wide = "\xFF\xFE";
  for (const char letter : plain) wide += {letter, '\0'};
  for (const std::string& bytes : {plain, "\xEF\xBB\xBF" + plain, wide}) {
    const Config section = Config::from_arguments({"configFile=" + save("a.cntk", bytes)}).at("s").section();
    EXPECT_EQ(section.integer("a", 0), 1);
    EXPECT_EQ(section.text("b", ""), "x y");
    EXPECT_EQ(section.at("b").place().line, 4);
  }
}

}  // namespace
}  // namespace cntk
