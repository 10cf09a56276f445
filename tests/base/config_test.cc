#include "kerf/base/config.h"

#include <cmath>

#include "tests/formats/matchers.h"

namespace kerf {
namespace {

using ::testing::ElementsAre;

Config Awkward() {
  return {{"z", 1},
          {"a", 1.0},
          {"tiny", 1e-7},
          {"limits", Config::List{INFINITY, -INFINITY}},
          {"text", "NaN \"Infinity\" \\ \n é"},
          {"lookalikes", Config::List{"1", "true", "null", ""}},
          {"nested", {{"list", Config::List{Config::List(), Config::Object(), nullptr, false}}}}};
}

TEST(Config, ReadsMembersAsTypes) {
  const Config config = {{"units", 10}, {"shape", Config::List{nullptr, 3}}, {"rate", 0.1f}};
  EXPECT_EQ(config.Get<int>("units"), 10);
  EXPECT_EQ(config.Get<double>("units"), 10.0);
  EXPECT_EQ(config.Get<double>("rate"), 0.1);
  EXPECT_THAT(config.Get<std::vector<std::optional<int>>>("shape"), ElementsAre(std::nullopt, 3));
  EXPECT_EQ(config.Get("padding", "valid"), "valid");
  EXPECT_TRUE(config["no"]["such"]["path"].is_null());
}

TEST(Config, ErrorsNameTheKey) {
  const Config config = {{"units", "ten"}, {"huge", int64_t{1} << 40}, {"half", 0.5}};
  EXPECT_THAT([&] { config.Get<int>("units"); }, Refuses("\"units\"", "integer", "\"ten\""));
  EXPECT_THAT([&] { config.Get<int>("huge"); }, Refuses("\"huge\"", "2147483647"));
  EXPECT_THAT([&] { config.Get("half", 1); }, Refuses("\"half\"", "integer"));
  EXPECT_THAT([&] { config.Get<int>("filters"); }, Refuses("\"filters\" is missing"));
}

TEST(Config, EditsKeepTheOrderOfKeys) {
  Config config = {{"b", 1}, {"a", 2}, {"c", 3}};
  config.Set("b", 4);
  config.Set("d", nullptr).Append(5);
  EXPECT_EQ(config.Take("a"), Config(2));
  EXPECT_EQ(config.ToJson(), R"({"b": 4, "c": 3, "d": [5]})");
}

TEST(Config, MayBeAssignedAPartOfItself) {
  Config config = {{"config", {{"units", 3}}}};
  config = config["config"];
  EXPECT_EQ(config.Get<int>("units"), 3);
}

TEST(Config, EqualityIsPythons) {
  EXPECT_EQ(Config({{"a", 1}, {"b", 2}}), Config({{"b", 2.0}, {"a", 1}}));
  EXPECT_NE(Config({{"a", nullptr}}), Config({{"b", nullptr}}));
  EXPECT_NE(Config(Config::List{1, 2}), Config(Config::List{2, 1}));
}

TEST(Json, IsWrittenAsPythonWritesIt) {
  EXPECT_EQ(Awkward().ToJson(),
            R"({"z": 1, "a": 1.0, "tiny": 1e-07, "limits": [Infinity, -Infinity], )"
            R"("text": "NaN \"Infinity\" \\ \n \u00e9", "lookalikes": ["1", "true", "null", ""], )"
            R"("nested": {"list": [[], {}, null, false]}})");
}

TEST(Json, ReadsBack) {
  EXPECT_EQ(Config::FromJson(Awkward().ToJson()).ToJson(), Awkward().ToJson());
  EXPECT_TRUE(std::isnan(Config::FromJson("[NaN]")[0].As<double>()));
}

TEST(Json, RefusesWhatIsMalformed) {
  EXPECT_THAT([] { Config::FromJson("{\n\"a\": [1,"); }, Refuses("Bad JSON", "line 2"));
  for (const char* text : {"", "1NaN", "-NaN", "NaN1", "[Infinity0]", "1.NaN", "{} {}"}) {
    EXPECT_THAT([&] { Config::FromJson(text); }, Refuses("Bad JSON")) << text;
  }
  EXPECT_THAT([] { Config::FromJson(std::string(100000, '[')); }, Refuses("nests"));
}

TEST(Yaml, ReadsBackWithTheSameTypes) {
  EXPECT_EQ(Config::FromYaml(Awkward().ToYaml()).ToJson(), Awkward().ToJson());
}

TEST(Yaml, ReadsPlainScalars) {
  EXPECT_EQ(Config::FromYaml("a: relu\nb: [1, 2.5, true, null]\nc: '3'\n").ToJson(),
            R"({"a": "relu", "b": [1, 2.5, true, null], "c": "3"})");
}

TEST(Yaml, RefusesWhatIsMalformed) {
  EXPECT_THAT([] { Config::FromYaml("a: [1"); }, Refuses("Bad YAML"));
  EXPECT_THAT([] { Config::FromYaml("&a [*a]"); }, Refuses("nests"));
}

}  // namespace
}  // namespace kerf
