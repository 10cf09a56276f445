#include "kerf/base/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

namespace kerf {

Config::Config() = default;
Config::Config(std::nullptr_t) {}
Config::Config(const char* text) : value_(std::string(text)) {}
Config::Config(std::string text) : value_(std::move(text)) {}
Config::Config(std::string_view text) : value_(std::string(text)) {}
Config::Config(List items) : value_(std::move(items)) {}
Config::Config(Object members) : value_(std::move(members)) {}
Config::Config(std::initializer_list<Member> members) : value_(Object(members)) {}

Config::Config(const Config& other) = default;
Config::Config(Config&& other) noexcept = default;
Config::~Config() = default;

// Both go through a temporary, since `other` may be a part of this config.
Config& Config::operator=(const Config& other) { return *this = Config(other); }
Config& Config::operator=(Config&& other) noexcept {
  auto value = std::move(other.value_);
  value_ = std::move(value);
  return *this;
}

const Config& Config::operator[](std::string_view key) const {
  static const Config null;
  const Config* member = Find(key);
  return member != nullptr ? *member : null;
}

const Config& Config::At(std::string_view key) const {
  if (const Config* member = Find(key)) return *member;
  if (!is_object()) ThrowExpected(fmt::format("an object with the key \"{}\"", key));
  throw Error(fmt::format("The key \"{}\" is missing.", key));
}

Config& Config::At(std::string_view key) {
  return const_cast<Config&>(std::as_const(*this).At(key));
}

Config& Config::At(size_t index) { return const_cast<Config&>(std::as_const(*this)[index]); }

const Config* Config::Find(std::string_view key) const {
  if (!is_object()) return nullptr;
  const auto member = std::ranges::find(members(), key, &Member::first);
  return member != members().end() ? &member->second : nullptr;
}

Config* Config::Find(std::string_view key) {
  return const_cast<Config*>(std::as_const(*this).Find(key));
}

Config& Config::Set(std::string_view key, Config value) {
  if (is_null()) value_ = Object();
  if (Config* member = Find(key)) return *member = std::move(value);
  return members().emplace_back(key, std::move(value)).second;
}

Config Config::Take(std::string_view key) {
  if (!Has(key)) return nullptr;
  const auto member = std::ranges::find(members(), key, &Member::first);
  Config value = std::move(member->second);
  members().erase(member);
  return value;
}

const Config& Config::operator[](size_t index) const {
  if (index >= items().size()) ThrowExpected(fmt::format("a list of at least {}", index + 1));
  return items()[index];
}

void Config::Append(Config item) {
  if (is_null()) value_ = List();
  items().push_back(std::move(item));
}

const Config::List& Config::items() const {
  if (!is_list()) ThrowExpected("a list");
  return std::get<List>(value_);
}

Config::List& Config::items() { return const_cast<List&>(std::as_const(*this).items()); }

const Config::Object& Config::members() const {
  if (!is_object()) ThrowExpected("an object");
  return std::get<Object>(value_);
}

Config::Object& Config::members() { return const_cast<Object&>(std::as_const(*this).members()); }

size_t Config::size() const {
  if (is_list()) return items().size();
  return is_object() ? members().size() : 0;
}

bool Config::operator==(const Config& other) const {
  if (is_number() && other.is_number() && is_integer() != other.is_integer()) {
    return AsDouble() == other.AsDouble();
  }
  if (!is_object() || !other.is_object()) return value_ == other.value_;
  return size() == other.size() && std::ranges::all_of(members(), [&](const Member& member) {
           return other.Has(member.first) && other[member.first] == member.second;
         });
}

double Config::ShortestDouble(float number) {
  const std::string text = fmt::format("{}", number);
  double shortest = number;
  std::from_chars(text.data(), text.data() + text.size(), shortest);
  return static_cast<float>(shortest) == number ? shortest : number;
}

bool Config::AsBool() const {
  // Python lets 0 and 1 stand for the booleans, and files keep them.
  if (is_integer() && (*this == 0 || *this == 1)) return *this == 1;
  if (!is_bool()) ThrowExpected("true or false");
  return std::get<bool>(value_);
}

int64_t Config::AsInteger(int64_t min, uint64_t max) const {
  constexpr double kLargestExactInteger = 0x1p53;
  const bool whole = is_number() && std::abs(AsDouble()) <= kLargestExactInteger &&
                     std::trunc(AsDouble()) == AsDouble();
  if (!is_integer() && !whole) ThrowExpected("an integer");
  const int64_t value = is_integer() ? std::get<int64_t>(value_) : static_cast<int64_t>(AsDouble());
  if (value < min || std::cmp_greater(value, max)) {
    ThrowExpected(fmt::format("an integer from {} to {}", min, max));
  }
  return value;
}

double Config::AsDouble() const {
  if (!is_number()) ThrowExpected("a number");
  return is_integer() ? static_cast<double>(std::get<int64_t>(value_)) : std::get<double>(value_);
}

const std::string& Config::AsString() const {
  if (!is_string()) ThrowExpected("a string");
  return std::get<std::string>(value_);
}

void Config::ThrowExpected(std::string_view what) const {
  constexpr size_t kLongestQuotation = 80;
  std::string found = ToJson();
  if (found.size() > kLongestQuotation) found = found.substr(0, kLongestQuotation) + "...";
  throw Error(fmt::format("Expected {}, but got {}.", what, found));
}

void Config::ThrowForKey(std::string_view key, const Error& cause) const {
  At(key);
  throw Error(fmt::format("The key \"{}\" has a bad value. {}", key, cause.what()));
}

}  // namespace kerf
