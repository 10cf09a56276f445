#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "base/element.h"
#include "ir/text.h"

namespace kerf::ir {
namespace {

template <typename Range, typename Format>
std::string CommaSeparated(const Range& range, Format format) {
  std::string text;
  for (const auto& element : range) text += (text.empty() ? "" : ", ") + format(element);
  return text;
}

std::string Text(const std::string& text) { return '"' + Escape(text) + '"'; }
std::string Text(bool flag) { return flag ? "1" : "0"; }
std::string Text(const Dim& dim) { return ToString(dim); }
std::string Text(const std::optional<KernelPlan>& plan) { return plan ? Print(*plan) : ""; }
std::string Text(double number) { return fmt::to_string(number); }
std::string Text(int64_t number) { return fmt::to_string(number); }

template <typename T>
std::string Text(const std::vector<T>& dims) {
  std::string text;
  for (const T& dim : dims) text += (text.empty() ? "" : ",") + Text(dim);
  return '[' + text + ']';
}

// fmt gives the shortest digits that read back to the same number.
std::string Text(const Array& array) {
  const std::string elements = WithElementType(array.dtype(), [&]<typename T>(T) {
    return CommaSeparated(array.values<T>(), [](T element) {
      using Written = std::conditional_t<kIsNarrowFloat<T>, float, T>;
      return fmt::to_string(+static_cast<Written>(element));
    });
  });
  return array.rank() == 0 ? elements : '[' + elements + ']';
}

// Collects name=value for each field that it is shown, unless that is empty or zero.
struct FieldTexts {
  auto Visitor() {
    return [this]<typename T>(std::string_view name, const T& field) {
      const std::string value = Text(field);
      if (value != Text(T())) texts.push_back(fmt::format("{}={}", name, value));
    };
  }
  std::string Between(std::string_view open, std::string_view close) const {
    return texts.empty()
               ? ""
               : fmt::format("{}{}{}", open, CommaSeparated(texts, std::identity()), close);
  }

  std::vector<std::string> texts;
};

class Printer {
 public:
  explicit Printer(const PrintOptions& options) : options_(options) {}

  std::string Print(const Function& function) && {
    text_ = "func ";
    PrintBody(function, PrintParameters(function), "");
    return std::move(text_) + '\n';
  }

 private:
  using Names = std::vector<std::string>;  // By value id.

  // A parameter is named by a user, so anything that the parser would not take is replaced.
  std::string ParameterName(std::string name) {
    std::ranges::replace_if(
        name, [](char c) { return !absl::ascii_isalnum(c) && c != '/' && c != '.'; }, '_');
    if (name.empty() || !options_.names) name = "arg";
    if (!absl::ascii_isalpha(name[0]) && name[0] != '_') name.insert(0, "_");
    std::string unique = name;
    while (!repeats_.emplace(unique, 0).second) {
      unique = fmt::format("{}.{}", name, ++repeats_[name]);
    }
    return '%' + unique;
  }

  Names PrintParameters(const Function& function) {
    Names names(function.value_count());
    text_ +=
        '(' +
        CommaSeparated(function.parameters(),
                       [&](const Parameter& parameter) {
                         const std::string& name = names[parameter.value.id()] =
                             ParameterName(parameter.name);
                         const bool has_value =
                             parameter.is_variable && variables_shown_ < options_.variables.size();
                         return fmt::format(
                             "{}{}: {}{}", parameter.is_variable ? "var " : "", name,
                             ToString(parameter.value.type()),
                             has_value ? " = " + Text(options_.variables[variables_shown_++]) : "");
                       }) +
        ") ";
    return names;
  }

  static std::string List(const std::vector<Value>& values, const Names& names) {
    return CommaSeparated(values, [&](Value value) { return names[value.id()]; });
  }

  void PrintBody(const Function& function, Names names, const std::string& indent,
                 bool is_kernel = false) {
    const std::string inner = indent + "  ";
    text_ += "{\n";
    for (const Instruction& instruction : function.instructions()) {
      const size_t start = text_.size();
      PrintInstruction(instruction, names, inner);
      if (!is_kernel && !IsWithin(instruction, options_.only)) text_.resize(start);
    }
    for (const Update& update : function.updates()) {
      text_ += fmt::format("{}update {} = {}\n", inner, names[update.variable.id()],
                           names[update.value.id()]);
    }
    text_ += fmt::format("{}return{}{}\n{}}}", inner, function.results().empty() ? "" : " ",
                         List(function.results(), names), indent);
  }

  void PrintInstruction(const Instruction& instruction, Names& names, const std::string& indent) {
    for (const Value result : instruction.results) {
      names[result.id()] = fmt::format("%{}", next_number_++);
    }
    text_ +=
        fmt::format("{}{} = {}", indent, List(instruction.results, names), Name(instruction.op));
    if (!instruction.operands.empty()) text_ += ' ' + List(instruction.operands, names);
    if (instruction.op == Op::kConstant) {
      const Array& value = instruction.as<Literal>().value;
      text_ += ' ' + (value.size() > options_.largest_constant ? "..." : Text(value));
    }
    FieldTexts fields;
    ForEachField(instruction.attributes, fields.Visitor());
    Schedule::Fields(instruction.schedule, fields.Visitor());
    text_ += fields.Between(" {", "}");

    text_ +=
        " : " + CommaSeparated(instruction.results, [](Value v) { return ToString(v.type()); });
    if (options_.names && !instruction.scope.empty()) text_ += " @" + Text(instruction.scope);
    for (const auto& region : instruction.regions) {
      text_ += ' ';
      PrintBody(*region, BodyNames(instruction, *region, names), indent,
                instruction.op == Op::kFusion);
    }
    text_ += '\n';
  }

  // A fusion's parameters go by its operands' names, so that it reads as if it were inline.
  Names BodyNames(const Instruction& instruction, const Function& body, const Names& outer) {
    if (instruction.op != Op::kFusion && instruction.op != Op::kPrepare)
      return PrintParameters(body);
    Names names(body.value_count());
    for (size_t i = 0; i < instruction.operands.size(); ++i) {
      names[body.parameters()[i].value.id()] = outer[instruction.operands[i].id()];
    }
    return names;
  }

  const PrintOptions& options_;
  size_t variables_shown_ = 0;
  std::string text_;
  int next_number_ = 0;
  std::unordered_map<std::string, int> repeats_;
};

}  // namespace

std::string Print(const Function& function, const PrintOptions& options) {
  return Printer(options).Print(function);
}

std::string Print(const KernelPlan& plan) {
  FieldTexts fields;
  ForEachField(plan, fields.Visitor());
  return std::visit([](const auto& kind) { return std::string(kind.kName); }, plan) +
         fields.Between("(", ")");
}

std::string Escape(std::string_view text) { return absl::Utf8SafeCEscape(text); }

bool IsWithin(std::string_view scope, std::string_view layer) {
  return layer.empty() ||
         fmt::format("/{}/", scope).find(fmt::format("/{}/", layer)) != std::string::npos;
}

bool IsWithin(const Instruction& instruction, std::string_view layer) {
  return AnyWithin(instruction, [&](const Instruction& op) { return IsWithin(op.scope, layer); });
}

std::string Summary(const Instruction& launch) {
  if (launch.op != Op::kFusion) return std::string(Name(launch.op));
  constexpr size_t kMostNamed = 5;
  std::vector<Op> ops;
  for (const Instruction& member : launch.body().instructions()) {
    const bool is_free = member.op == Op::kConstant || member.op == Op::kBroadcast;
    if (!is_free && std::ranges::count(ops, member.op) == 0) ops.push_back(member.op);
  }
  if (ops.empty()) return "fill";
  std::string text;
  for (size_t i = 0; i < ops.size(); ++i) {
    if (i == kMostNamed) return text + "+...";
    text.append(i > 0 ? "+" : "").append(Name(ops[i]));
  }
  return text;
}

}  // namespace kerf::ir
