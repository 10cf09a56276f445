#include "training/catalog.h"

#include <fmt/format.h>

#include <cctype>

#include "formats/keras/upgrade/serialized.h"

namespace kerf::training {

Identifier::Identifier(const Config& config) : is_custom(formats::IsAuthors(config)) {
  if (config.is_string()) {
    name = config.As<std::string>();
  } else if (config.Get<std::string>("class_name") == "function") {
    name = config.Get<std::string>("config");
  } else {
    name = config.Get<std::string>("class_name");
    options = config.Get("config", options);
    is_bare = false;
  }
}

Config Serialize(const std::string& class_name, Config options, const char* module) {
  return {{"module", module != nullptr ? Config(module) : Config()},
          {"class_name", class_name},
          {"config", std::move(options)},
          {"registered_name", module != nullptr ? Config() : Config(class_name)}};
}

std::string CatalogKey(const std::string& name) {
  constexpr std::pair<std::string_view, const char*> kAbbreviations[] = {
      {"bce", "binarycrossentropy"},
      {"ce", "crossentropy"},
      {"kld", "kldivergence"},
      {"mae", "meanabsoluteerror"},
      {"mape", "meanabsolutepercentageerror"},
      {"mse", "meansquarederror"},
      {"msle", "meansquaredlogarithmicerror"},
  };
  std::string key;
  for (const unsigned char letter : name) {
    if (letter != '_') key += static_cast<char>(std::tolower(letter));
  }
  for (const auto& [abbreviation, full] : kAbbreviations) {
    if (key == abbreviation) return full;
  }
  return key;
}

void ThrowUnknown(const std::string& kind, const std::string& name,
                  const std::vector<std::string>& known) {
  if (known.empty()) {
    throw Error(fmt::format(
        "The {} \"{}\" is its author's own Python code. Run Keras on Kerf, with import "
        "kerf.keras. Or choose another, or write it in C++ and register it under that name.",
        kind, name));
  }
  std::string list;
  for (const std::string& other : known) list += (list.empty() ? "" : ", ") + other;
  throw Error(fmt::format("Kerf has no {} \"{}\". Register one under that name, or choose from {}.",
                          kind, name, list));
}

}  // namespace kerf::training
