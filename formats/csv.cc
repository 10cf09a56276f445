#include "kerf/formats/csv.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cmath>

#include "formats/csv_records.h"
#include "formats/file.h"

namespace kerf {
namespace {

using Cells = std::vector<std::string>;

bool IsDigit(char c) { return c >= '0' && c <= '9'; }

std::string Lowered(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

bool IsOneOf(const std::string& cell, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, Lowered(cell)) > 0;
}

bool IsEmpty(const std::string& cell) {
  return IsOneOf(cell, {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?", "-", "\u2014"});
}

// Fit for a message of one line.
std::string Quoted(const std::string& text) {
  constexpr size_t kLongest = 60;
  return fmt::format("{:?}{}", text.substr(0, kLongest), text.size() > kLongest ? "..." : "");
}

std::string Listed(const Cells& names) {
  constexpr size_t kMost = 12;
  Cells quoted;
  for (size_t i = 0; i < std::min(names.size(), kMost); ++i) quoted.push_back(Quoted(names[i]));
  return fmt::format("{}{}", fmt::join(quoted, ", "), names.size() > kMost ? " and more" : "");
}

std::optional<float> ParseNumber(std::string text, char decimal) {
  constexpr std::string_view kMinusSign = "\u2212";
  if (text.starts_with(kMinusSign)) text.replace(0, kMinusSign.size(), "-");
  if (text.starts_with('+') && !text.starts_with("+-")) text.erase(0, 1);
  if (decimal != '.') {
    if (text.find('.') != std::string::npos) return std::nullopt;
    std::ranges::replace(text, decimal, '.');
  }
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool fits = std::abs(number) <= std::numeric_limits<float>::max();
  if (error != std::errc() || end != text.data() + text.size() || !fits) return std::nullopt;
  return static_cast<float>(number);
}

// Such as "1,5", "12%", "$3", "1 200" or "2024-01-31": more likely a quantity than a class.
bool LooksLikeAQuantity(const std::string& text) {
  const auto is_letter = [](char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; };
  return std::ranges::any_of(text, IsDigit) && std::ranges::none_of(text, is_letter);
}

// Such as "1.234", which is a thousand and more where semicolons separate cells.
bool MayBeThousands(const std::string& text) {
  const size_t first = text.find_first_not_of("+-");
  const size_t point = text.find('.');
  return point != std::string::npos && point > first && point - first <= 3 && text[first] != '0' &&
         text.size() - point == 4 && IsDigit(text.end()[-2]);
}

// What two labels have in common if they differ only in case, spacing or punctuation's typography.
// With `accents`, every accented letter is the same too, however it is encoded.
std::string Skeleton(const std::string& label, bool accents) {
  constexpr std::pair<std::string_view, std::string_view> kVariants[] = {
      {" ", ""}, {"\u00a0", ""}, {"\u2019", "'"}, {"\u2013", "-"}, {"\u2014", "-"}};
  std::string text = Lowered(label);
  for (const auto& [variant, plain] : kVariants) {
    for (size_t at = 0; (at = text.find(variant)) != std::string::npos;) {
      text.replace(at, variant.size(), plain);
    }
  }
  if (!accents) return text;
  std::string skeleton;
  for (const uint8_t byte : text) {
    const bool combines = byte == 0xcc || byte == 0xcd;
    if (combines && !skeleton.empty()) skeleton.pop_back();
    if (byte >> 6 != 2) skeleton += byte < 0x80 ? static_cast<char>(byte) : '?';
  }
  return skeleton;
}

class TableReader {
 public:
  TableReader(std::string_view text, char separator, const CsvOptions& options)
      : o_(options), records_(text, separator), doubts_points_(separator == ';' && !o_.decimal) {}

  Table Read() && {
    ReadHeader();
    ChooseColumns();
    if (!o_.header) AddRow();
    while (records_.Next(cells_)) AddRow();
    if (table_.lines.empty()) throw Error("It has no complete rows.");
    for (size_t i = 0; i < targets_.size(); ++i) table_.targets.push_back(ReadTarget(i));
    if (doubts_points_ && !doubt_.empty()) throw Error(doubt_);
    const auto values = std::make_shared<std::vector<float>>(std::move(values_));
    table_.features = Array::Borrow({std::ssize(table_.lines), std::ssize(features_)},
                                    DType::kFloat32, values->data(), values);
    return std::move(table_);
  }

 private:
  std::optional<size_t> Find(const Cells& header, const std::string& name) const {
    auto found = std::ranges::find(header, name);
    if (found == header.end()) found = std::ranges::find(header, Lowered(name), Lowered);
    return found == header.end() ? std::nullopt : std::optional<size_t>(found - header.begin());
  }

  // Titles may stand above it, and are told from it by the columns that were asked for.
  void ReadHeader() {
    do {
      if (!records_.Next(cells_)) throw Error("It is empty.");
    } while (Lowered(cells_[0]).starts_with("sep=") && cells_.size() <= 2);
    const Cells& asked = o_.features.empty() ? o_.targets : o_.features;
    constexpr int kMostTitles = 20;
    formats::CsvRecords ahead = records_;
    Cells cells = cells_;
    for (int i = 0; o_.header && i < kMostTitles; ++i) {
      if (std::ranges::all_of(asked,
                              [&](const auto& name) { return Find(cells, name).has_value(); })) {
        records_ = ahead;
        cells_ = cells;
        break;
      }
      if (!ahead.Next(cells)) break;
    }
    header_ = cells_;
    while (header_.back().empty()) header_.pop_back();
    const auto is_data = [&](const std::string& cell) { return IsEmpty(cell) || Parse(cell); };
    for (size_t i = 0; i < header_.size(); ++i) {
      if (!o_.header) header_[i] = std::to_string(i);
      // pandas numbers its columns like this.
      if (header_[i] != std::to_string(i) && std::ranges::all_of(header_, is_data) && o_.header) {
        throw Error(fmt::format(
            "Line {} holds numbers, where the columns' names should be. Add them, or say that it "
            "has no header.",
            records_.line()));
      }
    }
  }

  size_t Column(const std::string& name) const {
    const std::optional<size_t> column = Find(header_, name);
    if (!column) {
      throw Error(fmt::format("It has no column {}, only {}.", Quoted(name), Listed(header_)));
    }
    if (std::ranges::count(header_, header_[*column]) > 1) {
      throw Error(fmt::format("It has several columns called {}. Rename them.", Quoted(name)));
    }
    return *column;
  }

  void ChooseColumns() {
    std::vector<bool> is_taken(header_.size());
    for (const std::string& name : o_.ignored) is_taken[Column(name)] = true;
    const auto take = [&](const std::string& name) {
      const size_t column = Column(name);
      if (is_taken[column])
        throw Error(fmt::format("The column {} is asked for twice.", Quoted(name)));
      is_taken[column] = true;
      return column;
    };
    for (const std::string& name : o_.targets) targets_.push_back(take(name));
    for (const std::string& name : o_.features) features_.push_back(take(name));
    for (size_t column = 0; o_.features.empty() && column < header_.size(); ++column) {
      if (is_taken[column]) continue;
      header_[column].empty() ? unnamed_.push_back(column)
                              : features_.push_back(take(header_[column]));
    }
    if (features_.empty()) throw Error("It has no column left for the features.");
    for (const size_t column : features_) {
      CheckText(header_[column], records_.line());
      table_.feature_names.push_back(header_[column]);
    }
    labels_.resize(targets_.size());
  }

  void CheckText(const std::string& text, int64_t line) const {
    const auto is_control = [](char c) { return c >= 0 && c < ' ' && c != '\n' && c != '\t'; };
    if (formats::IsUtf8(text) && std::ranges::none_of(text, is_control)) return;
    throw Error(fmt::format("Line {} has {}, which is not UTF-8 text. Save the file as UTF-8.",
                            line, Quoted(text)));
  }

  std::string Place(int64_t line, size_t column, const std::string& cell) const {
    return fmt::format("Line {} has {} in the column {}", line, Quoted(cell),
                       Quoted(header_[column]));
  }

  const Cells* ClassNames(size_t target) const {
    const auto found = o_.class_names.find(o_.targets[target]);
    return found == o_.class_names.end() || found->second.empty() ? nullptr : &found->second;
  }

  void CheckWidth() {
    while (cells_.size() > header_.size() && cells_.back().empty()) cells_.pop_back();
    if (cells_.size() != header_.size()) {
      throw Error(fmt::format("Line {} has {} cells, but there are {} columns: {}.",
                              records_.line(), cells_.size(), header_.size(), Listed(header_)));
    }
    for (const size_t column : unnamed_) {
      if (cells_[column].empty()) continue;
      throw Error(
          fmt::format("Column {} has no name, but line {} has {} in it. Name it, remove it, or "
                      "list the features.",
                      column + 1, records_.line(), Quoted(cells_[column])));
    }
  }

  // Returns whether the row is kept.
  bool KeepsEmpty(size_t column, bool is_target) const {
    if (o_.empty_cells == EmptyCells::kDropRow) return false;
    if (o_.empty_cells == EmptyCells::kFill && !is_target) return true;
    throw Error(fmt::format("{}, which counts as empty. Correct it, or choose to drop such rows{}.",
                            Place(records_.line(), column, cells_[column]),
                            is_target ? "" : " or to fill such cells"));
  }

  void AddRow() {
    CheckWidth();
    for (size_t i = 0; i < targets_.size(); ++i) {
      const std::string& cell = cells_[targets_[i]];
      const bool is_class =
          ClassNames(i) != nullptr && std::ranges::count(*ClassNames(i), cell) > 0;
      if (!is_class && IsEmpty(cell) && !KeepsEmpty(targets_[i], /*is_target=*/true)) return;
    }
    const size_t start = values_.size();
    for (const size_t column : features_) {
      const std::string& cell = cells_[column];
      if (const std::optional<float> number = Number(records_.line(), column, cell)) {
        values_.push_back(*number);
      } else if (IsOneOf(cell, {"true", "false"})) {
        values_.push_back(IsOneOf(cell, {"true"}) ? 1 : 0);
      } else if (!IsEmpty(cell) && !IsOneOf(cell, {"none"})) {
        RefuseAsNumber(records_.line(), column, cell);
      } else if (KeepsEmpty(column, /*is_target=*/false)) {
        values_.push_back(static_cast<float>(o_.fill_value));
      } else {
        return values_.resize(start);
      }
    }
    for (size_t i = 0; i < targets_.size(); ++i)
      labels_[i].push_back(std::move(cells_[targets_[i]]));
    table_.lines.push_back(records_.line());
  }

  std::optional<float> Parse(const std::string& cell) const {
    return ParseNumber(cell, o_.decimal.value_or('.'));
  }

  // Also gathers evidence of what a point means in this file.
  std::optional<float> Number(int64_t line, size_t column, const std::string& cell) {
    const std::optional<float> number = Parse(cell);
    if (!number || !doubts_points_ || cell.find('.') == std::string::npos) return number;
    doubts_points_ = MayBeThousands(cell);
    if (doubt_.empty()) {
      doubt_ =
          Place(line, column, cell) + ", whose point may mark thousands. State the decimal mark.";
    }
    return number;
  }

  [[noreturn]] void RefuseAsNumber(int64_t line, size_t column, const std::string& cell) const {
    const char* remedy = "Correct it, or leave the column out.";
    if (LooksLikeAQuantity(cell)) remedy = "Write it without units or marks for thousands.";
    if (ParseNumber(cell, ',')) remedy = "If that is a decimal comma, state the decimal mark.";
    throw Error(
        fmt::format("{}, which is not a finite number. {}", Place(line, column, cell), remedy));
  }

  // One number makes it a column of numbers, so that a typing error does not turn it into classes.
  Table::Target ReadTarget(size_t target) {
    const Cells& cells = labels_[target];
    const auto is_number = [&](const std::string& cell) { return Parse(cell).has_value(); };
    if (ClassNames(target) != nullptr) return Numbered(target, *ClassNames(target));
    if (std::ranges::none_of(cells, is_number) && !std::ranges::all_of(cells, LooksLikeAQuantity)) {
      return Numbered(target, FindClasses(target));
    }
    std::vector<float> numbers;
    for (size_t row = 0; row < cells.size(); ++row) {
      const std::optional<float> number = Number(table_.lines[row], targets_[target], cells[row]);
      if (!number) RefuseAsNumber(table_.lines[row], targets_[target], cells[row]);
      numbers.push_back(*number);
    }
    return {Array({std::ssize(numbers)}, numbers)};
  }

  Cells FindClasses(size_t target) const {
    const Cells& cells = labels_[target];
    std::map<std::string, int64_t> first_lines;
    for (size_t row = 0; row < cells.size(); ++row)
      first_lines.emplace(cells[row], table_.lines[row]);
    const bool accents = std::ranges::any_of(first_lines, [](const auto& entry) {
      return entry.first.find_first_of("\xcc\xcd") != std::string::npos;
    });
    Cells names;
    std::map<std::string, std::string> spellings;
    for (const auto& [name, line] : first_lines) {
      CheckText(name, line);
      const auto [other, is_new] = spellings.emplace(Skeleton(name, accents), name);
      const bool is_total =
          line == table_.lines.back() && IsOneOf(name, {"total", "totals", "sum"});
      if (!is_new || is_total) {
        throw Error(fmt::format(
            "{}, {}. Correct it, or list the classes.", Place(line, targets_[target], name),
            is_total ? "which looks like a row of totals"
                     : fmt::format("and line {} has {}", first_lines.at(other->second),
                                   Quoted(other->second))));
      }
      names.push_back(name);
    }
    return names;
  }

  Table::Target Numbered(size_t target, const Cells& names) const {
    std::map<std::string_view, int32_t> places;
    for (const std::string& name : names) {
      if (!places.emplace(name, places.size()).second) {
        throw Error(fmt::format("The class {} is listed twice.", Quoted(name)));
      }
    }
    std::vector<int32_t> numbers;
    for (const std::string& cell : labels_[target]) {
      const auto place = places.find(cell);
      if (place == places.end()) {
        throw Error(fmt::format("{}, but the classes are {}.",
                                Place(table_.lines[numbers.size()], targets_[target], cell),
                                Listed(names)));
      }
      numbers.push_back(place->second);
    }
    return {Array({std::ssize(numbers)}, numbers), names};
  }

  const CsvOptions& o_;
  formats::CsvRecords records_;
  Cells header_, cells_;
  std::vector<size_t> features_, targets_, unnamed_;  // Places in the header.
  std::vector<float> values_;
  std::vector<Cells> labels_;  // For each target.
  // Until a number shows that the point is a decimal one, and the first that left it open.
  bool doubts_points_;
  std::string doubt_;
  Table table_;
};

}  // namespace

Table LoadCsv(const std::string& path, const CsvOptions& options) {
  return formats::ParseFile(path, [&](const Array& bytes) {
    std::string converted;
    const std::string_view text = formats::AsUtf8(formats::AsText(bytes), converted);
    if (text.starts_with("PK\3\4"))
      throw Error("It is a workbook or an archive. Export it as CSV.");
    if (text.starts_with("\x1f\x8b")) throw Error("It is compressed. Unpack it with gunzip.");
    constexpr size_t kHead = 64;
    if (text.substr(0, kHead).find('\0') != std::string_view::npos) {
      throw Error("It is not UTF-8 text, nor UTF-16 with a byte-order mark.");
    }
    const char separator = options.separator ? *options.separator : formats::GuessSeparator(text);
    return TableReader(text, separator, options).Read();
  });
}

}  // namespace kerf
