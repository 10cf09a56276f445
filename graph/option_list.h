// One list of an object's options, which serves to write its config, to read it and to check it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/base/config.h"
#include "kerf/graph/ref.h"
#include "kerf/tensor/tensor.h"

namespace kerf {

class Layer;

//   void Describe(OptionList& options) override {
//     options("units", units_)("activation", activation_);
//     options.Require(units_ > 0, "units must be positive");
//   }
class KERF_API OptionList {
 public:
  // Only runs the checks.
  OptionList() = default;
  // Fills fields from `source`, and records them in `destination`. Either may be null.
  OptionList(const Config* source, Config* destination)
      : source_(source), destination_(destination) {}

  // A field is anything that Config::As can give, or Ints, or a class that has GetConfig and is
  // constructed from a Config. One that the source lacks keeps its value.
  template <typename T>
  OptionList& operator()(std::string_view key, T& field) {
    try {
      if (const Config* value = Consume(key)) Read(*value, field);
      if (destination_ != nullptr) destination_->Set(key, Write(field));
    } catch (const Error& cause) {
      ThrowForKey(key, cause);
    }
    return *this;
  }

  // A layer that this one wraps.
  OptionList& operator()(std::string_view key, Ref<Layer>& layer);

  // Internal. An option that is written only if it is not null, false or zero.
  template <typename T>
  OptionList& IfSet(std::string_view key, T& field) {
    (*this)(key, field);
    if (destination_ != nullptr && field == T()) destination_->Take(key);
    return *this;
  }

  // An option that is not implemented: a source may hold null or `neutral` and nothing else.
  OptionList& Only(std::string_view key, const Config& neutral);
  // An option that cannot change any result.
  OptionList& Ignore(std::string_view key);
  // Throws Error with `requirement` unless it is met.
  OptionList& Require(bool met, std::string_view requirement);

  // Throws Error if the source has an option that was not listed and is not null.
  void RefuseOthers() const;

 private:
  template <typename T>
  static void Read(const Config& value, T& field) {
    if constexpr (requires { field.GetConfig(); }) {
      field = T(value);
    } else if constexpr (std::is_same_v<T, Ints>) {
      field = ReadInts(value);
    } else if (!value.is_null() || !(std::is_arithmetic_v<T> || std::is_same_v<T, std::string>)) {
      field = value.As<T>();
    }
  }
  template <typename T>
  static Config Write(const T& field) {
    if constexpr (requires { field.GetConfig(); }) {
      return field.GetConfig();
    } else if constexpr (std::is_same_v<T, Ints>) {
      return field.empty() ? Config() : Config(field);
    } else {
      return Config(field);
    }
  }
  static Ints ReadInts(const Config& value);
  const Config* Consume(std::string_view key);
  [[noreturn]] static void ThrowForKey(std::string_view key, const Error& cause);

  const Config* source_ = nullptr;
  Config* destination_ = nullptr;
  std::vector<std::string> listed_;
};

}  // namespace kerf
