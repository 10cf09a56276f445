// Plain data, as in JSON: what layers, optimizers and whole models are described by in files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/base/error.h"

namespace kerf {

// Null, a bool, a number, a string, a list, or an object that keeps its keys in insertion order.
// Braces always make an object:
//
//   Config config = {{"units", 10}, {"strides", Config::List{2, 2}}, {"seed", nullptr}};
//   int units = config.Get<int>("units");
//   bool use_bias = config.Get("use_bias", true);
//   auto strides = config.Get<std::vector<int>>("strides");
//
// Reading something as what it is not throws Error.
class KERF_API Config {
 public:
  using List = std::vector<Config>;
  using Member = std::pair<std::string, Config>;
  using Object = std::vector<Member>;

  // NOLINTBEGIN(google-explicit-constructor): a config is written as a literal.
  Config();
  Config(std::nullptr_t);
  Config(const char* text);
  Config(std::string text);
  Config(std::string_view text);
  Config(List items);
  Config(Object members);
  Config(std::initializer_list<Member> members);
  template <typename T>
    requires std::is_arithmetic_v<T>
  Config(T number) : value_(Widen(number)) {}
  template <typename T>
  Config(const std::vector<T>& items) : Config(List(items.begin(), items.end())) {}
  template <typename T>
  Config(const std::optional<T>& value) : Config(value ? Config(*value) : Config()) {}
  // NOLINTEND(google-explicit-constructor)

  // Out of line, because every file that touches a config would otherwise compile them.
  Config(const Config& other);
  Config(Config&& other) noexcept;
  Config& operator=(const Config& other);
  Config& operator=(Config&& other) noexcept;
  ~Config();

  // JSON in Python's dialect, which has Infinity, -Infinity and NaN.
  static Config FromJson(std::string_view text);
  std::string ToJson() const;
  static Config FromYaml(std::string_view text);
  std::string ToYaml() const;

  bool is_null() const { return std::holds_alternative<std::monostate>(value_); }
  bool is_bool() const { return std::holds_alternative<bool>(value_); }
  bool is_integer() const { return std::holds_alternative<std::int64_t>(value_); }
  bool is_number() const { return is_integer() || std::holds_alternative<double>(value_); }
  bool is_string() const { return std::holds_alternative<std::string>(value_); }
  bool is_list() const { return std::holds_alternative<List>(value_); }
  bool is_object() const { return std::holds_alternative<Object>(value_); }

  // T is bool, a number, std::string, Config, or a std::vector or std::optional of such types.
  template <typename T>
  T As() const;

  // A member as a T. An error names the key. An absent member counts as null.
  template <typename T>
  T Get(std::string_view key) const;
  // The same, but `fallback` if the member is absent or null.
  template <typename T>
  T Get(std::string_view key, T fallback) const {
    return (*this)[key].is_null() ? std::move(fallback) : Get<T>(key);
  }
  std::string Get(std::string_view key, const char* fallback) const {
    return Get<std::string>(key, fallback);
  }

  // A member, or null if there is none or this is not an object, so that look-ups can be chained.
  const Config& operator[](std::string_view key) const;
  // A member that must be there.
  const Config& At(std::string_view key) const;
  Config& At(std::string_view key);
  const Config* Find(std::string_view key) const;
  Config* Find(std::string_view key);
  bool Has(std::string_view key) const { return Find(key) != nullptr; }

  // Adds a member or replaces it in place, and returns it. Null becomes an object.
  Config& Set(std::string_view key, Config value);
  // Removes a member and returns it, or null if there was none.
  Config Take(std::string_view key);

  const Config& operator[](std::size_t index) const;
  Config& At(std::size_t index);
  // Adds an item. Null becomes a list.
  void Append(Config item);

  const List& items() const;
  List& items();
  const Object& members() const;
  Object& members();
  // The number of items or members, or zero for any other value.
  std::size_t size() const;

  // As in Python, 1 equals 1.0 and the order of keys does not matter.
  bool operator==(const Config& other) const;

 private:
  template <typename T>
  static auto Widen(T number) {
    if constexpr (std::is_same_v<T, bool>) {
      return number;
    } else if constexpr (std::is_integral_v<T>) {
      return static_cast<std::int64_t>(number);
    } else if constexpr (std::is_same_v<T, float>) {
      return ShortestDouble(number);
    } else {
      return static_cast<double>(number);
    }
  }
  // The double that prints as `number` does: 0.1 for 0.1f, not 0.10000000149011612.
  static double ShortestDouble(float number);

  bool AsBool() const;
  std::int64_t AsInteger(std::int64_t min, std::uint64_t max) const;
  double AsDouble() const;
  const std::string& AsString() const;
  [[noreturn]] void ThrowExpected(std::string_view what) const;
  [[noreturn]] void ThrowForKey(std::string_view key, const Error& cause) const;

  std::variant<std::monostate, bool, std::int64_t, double, std::string, List, Object> value_;
};

template <typename T>
T Config::As() const {
  if constexpr (std::is_same_v<T, Config>) {
    return *this;
  } else if constexpr (std::is_same_v<T, bool>) {
    return AsBool();
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(AsInteger(std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
  } else if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(AsDouble());
  } else if constexpr (std::is_same_v<T, std::string>) {
    return AsString();
  } else if constexpr (std::is_same_v<T, std::optional<typename T::value_type>>) {
    return is_null() ? T() : T(As<typename T::value_type>());
  } else {
    T values;
    for (const Config& item : items()) values.push_back(item.As<typename T::value_type>());
    return values;
  }
}

template <typename T>
T Config::Get(std::string_view key) const {
  try {
    return (*this)[key].template As<T>();
  } catch (const Error& cause) {
    ThrowForKey(key, cause);
  }
}

}  // namespace kerf
