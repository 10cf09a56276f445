// Config to JSON and back.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/limits.h"
#include "kerf/base/config.h"

namespace kerf {
namespace {

using Json = nlohmann::json;

// nlohmann reads strict JSON only, so Python's three extra words are first replaced by numbers of
// the same length, which keeps the positions in its messages true. Each number is spelled in a way
// that no writer chooses.
struct NonFinite {
  std::string_view word;
  std::string_view stand_in;
  double value;
};
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr NonFinite kNonFinite[] = {
    {"-Infinity", "-0E-00009", -kInfinity},
    {"Infinity", "0E-00009", kInfinity},
    {"NaN", "0E7", std::numeric_limits<double>::quiet_NaN()},
};

bool HasWordAt(std::string_view text, size_t position, std::string_view word) {
  constexpr std::string_view kSeparators = "[]{},: \t\r\n";
  const auto is_boundary = [&](size_t i) {
    return i >= text.size() || kSeparators.find(text[i]) != std::string_view::npos;
  };
  return text.substr(position).starts_with(word) && (position == 0 || is_boundary(position - 1)) &&
         is_boundary(position + word.size());
}

// Calls `visit` with the position of each character that is in no string.
template <typename Visitor>
void OutsideStrings(std::string_view text, Visitor visit) {
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') {
      in_string = !in_string;
    } else if (!in_string) {
      visit(i);
    } else if (text[i] == '\\') {
      ++i;
    }
  }
}

std::string WithStandIns(std::string_view text) {
  std::string strict(text);
  OutsideStrings(text, [&](size_t i) {
    for (const auto& [word, stand_in, value] : kNonFinite) {
      if (text[i] == word[0] && HasWordAt(text, i, word)) strict.replace(i, word.size(), stand_in);
    }
  });
  return strict;
}

// Each value but the outermost follows a comma or an opening bracket.
void CheckValueCount(std::string_view text) {
  int64_t count = 0;
  OutsideStrings(text,
                 [&](size_t i) { count += text[i] == ',' || text[i] == '[' || text[i] == '{'; });
  if (count <= limits::kConfigValues) return;
  throw Error(
      fmt::format("The config has more values than the limit of {}.", limits::kConfigValues));
}

// As in Python, a key stands where it first came, with its last value. Config::Set would do that
// too, but in quadratic time.
void MergeRepeatedKeys(Config::Object& members) {
  std::vector<std::string_view> keys;
  keys.reserve(members.size());
  for (const auto& [key, value] : members) keys.push_back(key);
  std::ranges::sort(keys);
  if (std::ranges::adjacent_find(keys) == keys.end()) return;
  std::unordered_map<std::string, size_t> places;
  Config::Object merged;
  for (auto& [key, value] : members) {
    const auto [place, is_new] = places.try_emplace(key, merged.size());
    if (is_new) merged.emplace_back(std::move(key), nullptr);
    merged[place->second].second = std::move(value);
  }
  members = std::move(merged);
}

// Builds a Config from the parser's events.
class ConfigBuilder final : public Json::json_sax_t {
 public:
  explicit ConfigBuilder(Config& root) : root_(root) {}

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override {
    return std::in_range<int64_t>(value) ? Add(value) : Add(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& text) override {
    for (const NonFinite& number : kNonFinite) {
      if (text == number.stand_in) return Add(number.value);
    }
    return Add(value);
  }
  bool string(std::string& value) override { return Add(std::move(value)); }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool key(std::string& value) override {
    key_ = std::move(value);
    return true;
  }
  bool start_object(size_t /*size*/) override { return Open(Config::Object()); }
  bool start_array(size_t /*size*/) override { return Open(Config::List()); }
  bool end_object() override {
    MergeRepeatedKeys(open_.back()->members());
    return Close();
  }
  bool end_array() override { return Close(); }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    // It reads "[json.exception.parse_error.101] what went wrong; last read: 'any bytes'".
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    throw Error(fmt::format("Bad JSON: {}.", cause.substr(0, cause.find("; last read"))));
  }

 private:
  Config& Place(Config value) {
    if (open_.empty()) return root_ = std::move(value);
    Config& parent = *open_.back();
    return parent.is_list() ? parent.items().emplace_back(std::move(value))
                            : parent.members().emplace_back(key_, std::move(value)).second;
  }
  bool Add(Config value) {
    Place(std::move(value));
    return true;
  }
  bool Open(Config container) {
    limits::CheckNesting(open_.size());
    open_.push_back(&Place(std::move(container)));
    return true;
  }
  bool Close() {
    open_.pop_back();
    return true;
  }

  Config& root_;
  std::vector<Config*> open_;
  std::string key_;
};

std::string Quote(const std::string& text) {
  return Json(text).dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

std::string FloatToJson(double number) {
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number > 0 ? "Infinity" : "-Infinity";
  return Json(number).dump();
}

// Spaced as Python's json.dumps does it.
void Write(const Config& config, std::string& out) {
  const char* separator = "";
  if (config.is_list()) {
    out += '[';
    for (const Config& item : config.items()) {
      out += std::exchange(separator, ", ");
      Write(item, out);
    }
    out += ']';
  } else if (config.is_object()) {
    out += '{';
    for (const auto& [key, value] : config.members()) {
      out += std::exchange(separator, ", ") + Quote(key) + ": ";
      Write(value, out);
    }
    out += '}';
  } else if (config.is_string()) {
    out += Quote(config.As<std::string>());
  } else if (config.is_integer()) {
    out += std::to_string(config.As<int64_t>());
  } else if (config.is_number()) {
    out += FloatToJson(config.As<double>());
  } else if (config.is_bool()) {
    out += config.As<bool>() ? "true" : "false";
  } else {
    out += "null";
  }
}

}  // namespace

Config Config::FromJson(std::string_view text) {
  limits::CheckConfigText(text.size());
  CheckValueCount(text);
  Config config;
  ConfigBuilder builder(config);
  const std::string strict = WithStandIns(text);
  Json::sax_parse(strict.data(), strict.data() + strict.size(), &builder);
  return config;
}

std::string Config::ToJson() const {
  std::string text;
  Write(*this, text);
  return text;
}

}  // namespace kerf
