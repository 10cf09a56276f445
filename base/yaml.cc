// Config to YAML and back.
#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <cmath>

#include "base/limits.h"
#include "kerf/base/config.h"

namespace kerf {
namespace {

// yaml-cpp leaves scalars untyped. It tags those that were quoted with "!".
Config ReadScalar(const YAML::Node& node) {
  const std::string& text = node.Scalar();
  if (node.Tag() == "!" || node.Tag() == "tag:yaml.org,2002:str") return text;
  if (text == "true" || text == "True") return true;
  if (text == "false" || text == "False") return false;
  if (int64_t integer = 0; YAML::convert<int64_t>::decode(node, integer)) return integer;
  if (double number = 0; YAML::convert<double>::decode(node, number)) return number;
  return text;
}

// Aliases let a short text stand for a vast value, so the values read count against a budget.
Config Read(const YAML::Node& node, size_t depth, size_t& budget) {
  limits::CheckNesting(depth);
  if (budget-- == 0) throw Error("Bad YAML: its aliases expand to too many values.");
  if (node.IsScalar()) return ReadScalar(node);
  if (node.IsSequence()) {
    Config list = Config::List();
    for (const YAML::Node& item : node) list.Append(Read(item, depth + 1, budget));
    return list;
  }
  if (!node.IsMap()) return nullptr;
  Config object = Config::Object();
  for (const auto& member : node) {
    object.Set(member.first.as<std::string>(), Read(member.second, depth + 1, budget));
  }
  return object;
}

std::string FloatToYaml(const Config& config) {
  const auto number = config.As<double>();
  if (std::isnan(number)) return ".nan";
  if (std::isinf(number)) return number > 0 ? ".inf" : "-.inf";
  // PyYAML takes 1e-07 for a string: a float needs its point.
  std::string text = config.ToJson();
  if (text.find('.') == std::string::npos) text.insert(text.find('e'), ".0");
  return text;
}

void Write(const Config& config, YAML::Emitter& out) {
  if (config.is_list()) {
    const bool flat = config.size() == 0 || config[0].size() == 0;
    out << (flat ? YAML::Flow : YAML::Block) << YAML::BeginSeq;
    for (const Config& item : config.items()) Write(item, out);
    out << YAML::EndSeq;
  } else if (config.is_object()) {
    out << YAML::BeginMap;
    for (const auto& [key, value] : config.members()) {
      out << YAML::Key << key << YAML::Value;
      Write(value, out);
    }
    out << YAML::EndMap;
  } else if (config.is_string()) {
    out << YAML::DoubleQuoted << config.As<std::string>();
  } else if (config.is_null()) {
    out << YAML::Null;
  } else {
    out << (config.is_number() && !config.is_integer() ? FloatToYaml(config) : config.ToJson());
  }
}

}  // namespace

Config Config::FromYaml(std::string_view text) {
  constexpr size_t kValuesPerCharacter = 64;
  limits::CheckConfigText(text.size());
  size_t budget = std::min<size_t>((text.size() + 1) * kValuesPerCharacter, limits::kConfigValues);
  try {
    return Read(YAML::Load(std::string(text)), 0, budget);
  } catch (const YAML::Exception& error) {
    throw Error(fmt::format("Bad YAML at line {}: {}.", error.mark.line + 1, error.msg));
  }
}

std::string Config::ToYaml() const {
  YAML::Emitter out;
  out.SetNullFormat(YAML::LowerNull);
  Write(*this, out);
  return std::string(out.c_str()) + '\n';
}

}  // namespace kerf
