#include "kerf/graph/option_list.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/limits.h"
#include "graph/keras_values.h"
#include "kerf/graph/registry.h"

namespace kerf {

OptionList& OptionList::operator()(std::string_view key, Ref<Layer>& layer) {
  if (const Config* value = Consume(key)) {
    layer = value->is_null() ? nullptr : DeserializeLayer(*value);
  }
  if (destination_ != nullptr) destination_->Set(key, layer ? SerializeLayer(*layer) : Config());
  return *this;
}

OptionList& OptionList::Only(std::string_view key, const Config& neutral) {
  const Config* value = Consume(key);
  if (value != nullptr && !value->is_null() && *value != neutral) {
    throw Error(fmt::format("Kerf does not implement the option \"{}\" with the value {}, only {}.",
                            key, value->ToJson(), neutral.ToJson()));
  }
  return *this;
}

OptionList& OptionList::Ignore(std::string_view key) {
  Consume(key);
  return *this;
}

OptionList& OptionList::Require(bool met, std::string_view requirement) {
  if (!met) throw Error(fmt::format("{}.", requirement));
  return *this;
}

void OptionList::RefuseOthers() const {
  if (source_ == nullptr || source_->is_null()) return;
  for (const auto& [key, value] : source_->members()) {
    if (!value.is_null() && std::ranges::find(listed_, key) == listed_.end()) {
      throw Error(fmt::format("Kerf does not implement the option \"{}\", which is set to {:.80}.",
                              key, value.ToJson()));
    }
  }
}

Ints OptionList::ReadInts(const Config& value) {
  Ints numbers = graph::AxesFromConfig(value);
  for (const int64_t number : numbers) {
    if (number >= -limits::kWindowSize && number <= limits::kWindowSize) continue;
    throw Error(fmt::format("It holds {}, and the limit is {}.", number, limits::kWindowSize));
  }
  return numbers;
}

const Config* OptionList::Consume(std::string_view key) {
  if (source_ == nullptr) return nullptr;
  listed_.emplace_back(key);
  return source_->Find(key);
}

void OptionList::ThrowForKey(std::string_view key, const Error& cause) {
  throw Error(fmt::format("In the option \"{}\": {}", key, cause.what()));
}

}  // namespace kerf
