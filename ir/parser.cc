#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "base/element.h"
#include "base/limits.h"
#include "ir/ops/definition.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "kerf/base/error.h"

namespace kerf::ir {
namespace {

struct SyntaxError {
  std::string_view token;
  std::string message;
};

class Parser {
 public:
  Parser(std::string_view text, std::vector<Array>* variables)
      : rest_(text), variables_(variables) {}

  std::unique_ptr<Function> ParseProgram() {
    Expect("func");
    auto function = std::make_unique<Function>();
    ParseBody(*function, ParseParameters(*function, /*is_program=*/true), 0);
    if (!Peek().empty()) Fail(Peek(), "expected the end of the text");
    return function;
  }

 private:
  using Names = std::unordered_map<std::string_view, Value>;
  using Tokens = std::vector<std::string_view>;

  [[noreturn]] static void Fail(std::string_view token, std::string message) {
    throw SyntaxError{token, std::move(message)};
  }

  // A token is a word (a name or a number), a string, or any other single character.
  std::string_view Peek() {
    while ((rest_ = absl::StripLeadingAsciiWhitespace(rest_)).starts_with('#')) {
      rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
    }
    size_t length = 0;
    if (rest_.starts_with('"')) {
      for (length = 1; length < rest_.size() && rest_[length] != '"'; ++length) {
        if (rest_[length] == '\\') ++length;
      }
      if (length++ >= rest_.size()) Fail(rest_, "this string never ends");
    } else {
      const auto in_word = [](char c) {
        return absl::ascii_isalnum(c) || std::string_view("%_./+-").find(c) != std::string::npos;
      };
      length = std::ranges::find_if_not(rest_, in_word) - rest_.begin();
    }
    return rest_.substr(0, std::max<size_t>(length, 1));
  }

  std::string_view Next() {
    const std::string_view token = Peek();
    rest_.remove_prefix(token.size());
    return token;
  }

  bool Accept(std::string_view token) { return Peek() == token && !Next().empty(); }

  void Expect(std::string_view token) {
    if (!Accept(token)) Fail(Peek(), fmt::format("expected '{}'", token));
  }

  template <typename ParseItem>
  void ParseList(std::string_view open, std::string_view close, ParseItem parse_item) {
    Expect(open);
    if (Accept(close)) return;
    do {
      parse_item();
    } while (Accept(","));
    Expect(close);
  }

  template <typename T>
  static T Number(std::string_view token) {
    T number = {};
    const auto [end, error] = std::from_chars(token.data(), token.data() + token.size(), number);
    if (error != std::errc() || end != token.data() + token.size()) {
      Fail(token, fmt::format("expected a number that fits {}", InfoOf(DTypeOf<T>()).mnemonic));
    }
    return number;
  }

  void ParseInto(double& number) { number = Number<double>(Next()); }
  void ParseInto(int64_t& number) { number = Number<int64_t>(Next()); }
  void ParseInto(bool& flag) { flag = Number<int64_t>(Next()) != 0; }
  void ParseInto(Dim& dim) {
    const std::string_view first = Peek();
    try {
      dim = ParseDim(rest_);
    } catch (const Error& error) {
      Fail(first, error.what());
    }
  }
  void ParseInto(std::optional<KernelPlan>& plan) {
    const std::string_view name = Next();
    if (plan = PlanNamed(name); !plan) Fail(name, "expected a kind of kernel, such as loops");
    if (Peek() == "(") ParseFields("(", ")", [&](auto visit) { ForEachField(*plan, visit); });
  }
  void ParseInto(Dims& dims) {
    ParseList("[", "]", [&] { dims.push_back(Number<int64_t>(Next())); });
  }
  void ParseInto(Sizes& sizes) {
    ParseList("[", "]", [&] { ParseInto(sizes.emplace_back()); });
  }

  void ParseInto(std::string& text) {
    const std::string_view token = Next();
    if (!token.starts_with('"') || !absl::CUnescape(token.substr(1, token.size() - 2), &text)) {
      Fail(token, "expected a string");
    }
  }

  // A list of name=value. `for_each_field` takes a visitor, and shows it the fields that may be
  // set.
  template <typename ForEach>
  void ParseFields(std::string_view open, std::string_view close, ForEach for_each_field) {
    ParseList(open, close, [&] {
      const std::string_view key = Next();
      Expect("=");
      bool known = false;
      for_each_field([&](std::string_view name, auto& field) {
        if (name != key) return;
        known = true;
        ParseInto(field);
      });
      if (!known) Fail(key, fmt::format("there is no attribute '{}' here", key));
    });
  }

  Type ParseType() {
    const std::string_view mnemonic = Next();
    const auto* const info = std::ranges::find(kElementTypes, mnemonic, &DTypeInfo::mnemonic);
    if (info == kElementTypes.end()) Fail(mnemonic, "expected a type, such as f32[2,3]");
    Sizes sizes;
    ParseList("[", "]", [&] {
      const std::string_view first = Peek();
      ParseInto(sizes.emplace_back());
      if (sizes.back().most() < 0) Fail(first, "a size cannot be negative");
    });
    Type type = Type::Of(info->dtype, sizes);
    // A layout touches its shape, which tells its brace from a body's.
    if (rest_.starts_with('{')) {
      Expect("{");
      const std::string_view token = Next();
      const std::optional<Layout> layout = ParseLayout(token, type.rank());
      if (!layout) Fail(token, "expected a layout that names each axis, such as ba16b");
      type.layout = *layout;
      Expect("}");
    }
    return type;
  }

  std::string_view ParseName() {
    if (!Peek().starts_with('%')) Fail(Peek(), "expected a value, such as %0");
    return Next();
  }

  static void Bind(Names& names, std::string_view name, Value value) {
    if (!names.emplace(name, value).second) Fail(name, fmt::format("{} is defined twice", name));
  }

  static Value LookUp(const Names& names, std::string_view name) {
    const auto found = names.find(name);
    if (found == names.end()) Fail(name, fmt::format("{} is not defined here", name));
    return found->second;
  }

  Tokens ParseNames() {
    Tokens tokens;
    if (!Peek().starts_with('%')) return tokens;
    do {
      tokens.push_back(ParseName());
    } while (Accept(","));
    return tokens;
  }

  Names ParseParameters(Function& function, bool is_program = false) {
    Names names;
    std::optional<bool> have_values;
    ParseList("(", ")", [&] {
      const bool is_variable = Accept("var");
      const std::string_view name = ParseName();
      Expect(":");
      const std::string bare(name.substr(1));
      Bind(names, name,
           is_variable ? function.AddVariable(ParseType(), bare)
                       : function.AddInput(ParseType(), bare));
      if (!is_variable || !is_program) return;
      const bool has_value = Accept("=");
      if (std::exchange(have_values, has_value) == !has_value)
        Fail(name, "either all variables have values, or none");
      if (!has_value) return;
      const Array value = ToArray(ParseElements(), names[name].type(), name);
      if (variables_ != nullptr) variables_->push_back(value);
    });
    return names;
  }

  void ParseBody(Function& function, Names names, int depth) {
    if (depth > limits::kRegionNesting) Fail(Peek(), "regions nest too deeply");
    Expect("{");
    while (Peek().starts_with('%')) ParseInstruction(function, names, depth);
    while (Accept("update")) {
      const Value variable = LookUp(names, ParseName());
      Expect("=");
      function.AddUpdate(variable, LookUp(names, ParseName()));
    }
    Expect("return");
    for (const std::string_view name : ParseNames()) function.AddResult(LookUp(names, name));
    Expect("}");
  }

  Tokens ParseElements() {
    if (Peek() == "...")
      Fail(Peek(), "this constant was elided: print the program with its constants");
    if (Peek() != "[") return {Next()};
    Tokens elements;
    ParseList("[", "]", [&] { elements.push_back(Next()); });
    return elements;
  }

  static Array ToArray(const Tokens& elements, const Type& type, std::string_view owner) {
    return WithElementType(type.dtype, [&]<typename T>(T) {
      using Written = std::conditional_t<std::is_same_v<T, bool>, uint8_t,
                                         std::conditional_t<kIsNarrowFloat<T>, float, T>>;
      if (std::ssize(elements) != type.size()) Fail(owner, "the elements do not fill the shape");
      std::vector<T> values;
      for (const std::string_view element : elements)
        values.push_back(ConvertElement<T>(Number<Written>(element)));
      return Array(type.shape, values);
    });
  }

  std::shared_ptr<const Function> ParseRegion(const Tokens& operands, const Names& outer,
                                              int depth) {
    auto body = std::make_shared<Function>();
    Names names;
    if (Peek() == "(") {
      names = ParseParameters(*body);
    } else {
      for (const std::string_view name : operands) {
        names.emplace(name, body->AddInput(LookUp(outer, name).type()));
      }
    }
    ParseBody(*body, std::move(names), depth + 1);
    return body;
  }

  void ParseInstruction(Function& function, Names& names, int depth) {
    const Tokens result_names = ParseNames();
    Expect("=");
    const std::string_view op_name = Next();
    const std::optional<Op> op = ParseOp(op_name);
    if (!op) Fail(op_name, fmt::format("there is no op '{}'", op_name));
    const Tokens operand_names = ParseNames();
    std::vector<Value> operands;
    for (const std::string_view name : operand_names) operands.push_back(LookUp(names, name));
    const Tokens elements = op == Op::kConstant ? ParseElements() : Tokens();
    Attributes attributes = Definition(*op).attributes;
    Schedule schedule;
    if (Peek() == "{") {
      ParseFields("{", "}", [&](auto visit) {
        ForEachField(attributes, visit);
        Schedule::Fields(schedule, visit);
      });
    }
    Expect(":");
    std::vector<Type> types;
    do {
      types.push_back(ParseType());
    } while (Accept(","));
    std::string scope;
    if (Accept("@")) ParseInto(scope);
    function.set_scope(std::move(scope));
    Regions regions;
    while (Peek() == "(" || Peek() == "{")
      regions.push_back(ParseRegion(operand_names, names, depth));

    std::vector<Value> results;
    try {
      if (op == Op::kConstant) attributes = Literal{ToArray(elements, types[0], op_name)};
      results = function.Append(*op, operands, attributes, types, regions, schedule).results;
    } catch (const Error& error) {
      Fail(op_name, error.what());
    }
    if (results.size() != result_names.size() || results.size() != types.size()) {
      Fail(op_name, fmt::format("{} has {} results here", op_name, results.size()));
    }
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].type() != types[i]) {
        Fail(result_names[i],
             fmt::format("this is {}, not {}", ToString(results[i].type()), ToString(types[i])));
      }
      Bind(names, result_names[i], results[i]);
    }
  }

  std::string_view rest_;
  std::vector<Array>* variables_;
};

std::string Locate(std::string_view text, const SyntaxError& error) {
  const std::string_view before = text.substr(0, error.token.begin() - text.begin());
  const size_t line_start = before.rfind('\n') + 1;
  const size_t column = before.size() - line_start;
  // A line may hold all the weights.
  constexpr size_t kMostShown = 80;
  const size_t skipped = column - std::min(column, kMostShown);
  const std::string_view shown = text.substr(line_start + skipped, column - skipped + kMostShown);
  return fmt::format("line {}, column {}: {}\n{}\n{}^", std::ranges::count(before, '\n') + 1,
                     column + 1, error.message, shown.substr(0, shown.find('\n')),
                     std::string(column - skipped, ' '));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Function>> Parse(std::string_view text,
                                                std::vector<Array>* variables) {
  try {
    std::unique_ptr<Function> function = Parser(text, variables).ParseProgram();
    if (absl::Status status = Verify(*function); !status.ok()) return status;
    return function;
  } catch (const SyntaxError& error) {
    return absl::InvalidArgumentError(Locate(text, error));
  } catch (const Error& error) {
    return absl::InvalidArgumentError(error.what());
  }
}

}  // namespace kerf::ir
