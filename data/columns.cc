#include "data/columns.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <cmath>
#include <map>
#include <numeric>

#include "base/wording.h"
#include "data/samples.h"
#include "formats/csv_header.h"
#include "formats/unicode.h"
#include "kerf/tensor/ops.h"
#include "tensor/strings.h"

namespace kerf::data {
namespace {

using formats::Listed;
using formats::Quoted;
using Names = std::vector<std::string>;
using Places = std::vector<size_t>;

// As much of the inputs as has one name.
struct Slot {
  Names names;  // Any of these, or none.
  size_t width;
  Places columns{};  // Empty until it is matched.
};

// Such as "input_layer_3", or Keras 2's "input_1".
bool IsDefaultName(std::string name) {
  name.erase(name.find_last_not_of("_0123456789") + 1);
  return name == "input_layer" || name == "input" || name == "keras_tensor";
}

std::vector<Slot> SlotsOfInputs(const Ports& ports, size_t columns) {
  std::vector<Slot> slots;
  const Names& layers = ports.input_names;
  const TensorSpecs& input = ports.inputs;
  for (const size_t width : Widths(ports, columns)) {
    Names names;
    if (input.is_map() && input.size() == layers.size())
      names.push_back(input.keys()[slots.size()]);
    names.push_back(layers[slots.size()]);
    slots.push_back({names, width});
  }
  return slots;
}

class Matcher {
 public:
  explicit Matcher(const Names& columns) : columns_(columns), is_taken_(columns.size()) {
    for (size_t i = 0; i < columns.size(); ++i) sorted_.emplace(formats::Folded(columns[i]), i);
  }

  void MatchByName(std::vector<Slot>& slots) {
    // A name goes before the shorter ones that it begins with: "age_group" before "age".
    std::vector<Slot*> order;
    for (Slot& slot : slots) order.push_back(&slot);
    std::ranges::stable_sort(order, std::greater(), [](const Slot* slot) {
      return std::pair(slot->width == 1, slot->names[0].size());
    });
    for (Slot* slot : order) {
      for (const std::string& name : slot->names) {
        const Places found = slot->width == 1 ? Called(name) : NumberedAfter(name);
        if (found.size() != slot->width) continue;
        for (const size_t column : slot->columns = found) is_taken_[column] = true;
        break;
      }
    }
  }

  Places Rest() const {
    Places rest;
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (!is_taken_[i]) rest.push_back(i);
    }
    return rest;
  }

 private:
  // The letters' case matters only where it tells columns apart.
  Places Called(const std::string& name) const {
    Places exact, alike;
    for (auto [at, end] = sorted_.equal_range(formats::Folded(name)); at != end; ++at) {
      if (!is_taken_[at->second])
        (columns_[at->second] == name ? exact : alike).push_back(at->second);
    }
    const Places& found = exact.empty() ? alike : exact;
    if (found.size() > 1)
      throw Error(fmt::format("It has several columns called {}. Rename them.", Quoted(name)));
    return found;
  }

  // "pixel7", "pixel_7" or "pixel.x". They keep the table's order.
  Places NumberedAfter(const std::string& name) const {
    const std::string stem = formats::Folded(name);
    Places found;
    for (auto at = sorted_.upper_bound(stem); at != sorted_.end() && at->first.starts_with(stem);
         ++at) {
      if (!is_taken_[at->second] && !absl::ascii_isalpha(at->first[stem.size()]))
        found.push_back(at->second);
    }
    std::ranges::sort(found);
    return found;
  }

  const Names& columns_;
  std::multimap<std::string, size_t> sorted_;  // By their names in lower case.
  std::vector<bool> is_taken_;
};

[[noreturn]] void RefuseToGuess(const std::vector<Slot>& slots, const Names& columns) {
  Names missing, all;
  for (const Slot& slot : slots) {
    all.push_back(slot.names[0]);
    if (slot.columns.empty()) missing.push_back(slot.names[0]);
  }
  throw Error(Worded(
      "The model takes {}, but no column is named for {}: they are {}. Rename them, or list them "
      "in the model's order, with --feature.",
      Listed(all), Listed(missing), Listed(columns)));
}

// Whether each column that has a slot's name is where the order alone would put it.
bool AgreesWithOrder(const std::vector<Slot>& slots) {
  size_t start = 0;
  for (const Slot& slot : slots) {
    for (size_t i = 0; i < slot.columns.size(); ++i) {
      if (slot.columns[i] != start + i) return false;
    }
    start += slot.width;
  }
  return true;
}

}  // namespace

void CheckCount(const Names& columns, size_t wanted) {
  if (columns.size() == wanted) return;
  throw Error(Worded(
      "It has {} columns of features, {}, but the model takes {}. Choose among them with --feature "
      "or --ignore.",
      columns.size(), Listed(columns), wanted));
}

Places Widths(const Ports& ports, size_t columns) {
  const std::vector<TensorSpec> inputs = ports.inputs.Flatten();
  if (inputs.size() == 1 && inputs[0].shape.size() == 2 && inputs[0].shape[1] == kNone)
    return {columns};
  Places widths;
  for (const TensorSpec& input : inputs) {
    if (SampleSize(input.shape) == kNone) {
      throw Error(Worded(
          "A row of a table cannot fill an input of shape {}. Give it arrays, or a --window.",
          ShapeToString(input.shape)));
    }
    widths.push_back(SampleSize(input.shape));
  }
  return widths;
}

// A window may also be flat, with its rows end to end.
Ports ForOneRow(Ports ports, std::optional<int64_t> window) {
  if (!window) return ports;
  ports.inputs = ports.inputs.Map([&](TensorSpec input) {
    Shape& shape = input.shape;
    if (shape.size() > 1 && (shape[1] == *window || shape[1] == kNone)) {
      shape.erase(shape.begin() + 1);
    } else if (shape.size() == 2 && shape[1] % *window == 0) {
      shape[1] /= *window;
    } else {
      throw Error(Worded("A --window of {} rows cannot fill an input of shape {}.", *window,
                         ShapeToString(shape)));
    }
    return input;
  });
  return ports;
}

Places MatchColumns(const Ports& ports, const Names& trained_on, const Names& columns,
                    bool are_listed) {
  const bool was_trained_on_names = !trained_on.empty();
  std::vector<Slot> slots;
  for (const std::string& name : trained_on) slots.push_back({{name}, 1});
  if (!was_trained_on_names) slots = SlotsOfInputs(ports, columns.size());
  size_t wanted = 0;
  for (const Slot& slot : slots) wanted += slot.width;
  if (are_listed) CheckCount(columns, wanted);

  Matcher matcher(columns);
  matcher.MatchByName(slots);
  const auto is_open = [](const Slot& slot) { return slot.columns.empty(); };
  if (const auto open = std::ranges::count_if(slots, is_open); open > 0) {
    const auto has_default_name = [](const Slot& slot) { return IsDefaultName(slot.names[0]); };
    const bool goes_by_order =
        are_listed || (!was_trained_on_names && std::ranges::all_of(slots, has_default_name));
    // One input can take what the others leave. But where each input is one column with a name of
    // its own, a column of another name may be anything.
    const Slot& first = *std::ranges::find_if(slots, is_open);
    const bool takes_rest =
        open == 1 &&
        (are_listed || (!was_trained_on_names &&
                        (slots.size() == 1 || first.width > 1 || has_default_name(first))));
    if (!takes_rest && !(goes_by_order && AgreesWithOrder(slots))) RefuseToGuess(slots, columns);
    CheckCount(columns, wanted);
    const Places rest = matcher.Rest();
    for (auto next = rest.begin(); Slot& slot : slots) {
      if (!is_open(slot)) continue;
      slot.columns.assign(next, next + static_cast<ptrdiff_t>(slot.width));
      next += static_cast<ptrdiff_t>(slot.width);
    }
  }
  Places places;
  for (const Slot& slot : slots) std::ranges::copy(slot.columns, std::back_inserter(places));
  return places;
}

Arrays InputsFrom(const Table& table, const Ports& ports) {
  const Places widths = Widths(ports, table.feature_names.size());
  CheckCount(table.feature_names, std::reduce(widths.begin(), widths.end()));
  size_t next = 0;
  int64_t end = 0;
  return ports.inputs.Map([&](TensorSpec input) {
    const auto width = static_cast<int64_t>(widths[next++]);
    input.shape[0] = std::ssize(table.lines);
    return table.Features(std::exchange(end, end + width), width, input.dtype).Reshape(input.shape);
  });
}

Tensors FillGaps(const Tensors& x, const Schema& schema) {
  size_t next = 0;
  return x.Map([&](const Tensor& input) {
    const Sizes sizes = input.sizes();
    const int64_t width =
        Sizes(sizes.begin() + 1, sizes.end()).product().number() / schema.series.window.value_or(1);
    Names texts;
    std::vector<double> numbers(width, NAN);
    for (double& number : numbers) {
      const auto fill = next < schema.features.size() ? schema.fills.find(schema.features[next++])
                                                      : schema.fills.end();
      if (!absl::SimpleAtod(texts.emplace_back(fill == schema.fills.end() ? "" : fill->second),
                            &number))
        number = NAN;
    }
    const bool is_text = input.dtype() == DType::kString;
    if (std::ranges::all_of(texts, &std::string::empty) || !(is_text || IsFloat(input.dtype())))
      return input;
    const Tensor rows = Reshape(input, {sizes[0], -1, width});
    return Reshape(
        is_text
            ? Where(Equal(tensor::Vocabulary({{"", 0}}).Find(rows), 0), Array::Strings(texts), rows)
            : Where(IsNan(rows), Array({width}, numbers).AsType(input.dtype()), rows),
        sizes);
  });
}

}  // namespace kerf::data
