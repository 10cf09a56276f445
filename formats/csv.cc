#include "kerf/formats/csv.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <unordered_set>

#include "base/element.h"
#include "formats/csv_file.h"
#include "formats/csv_header.h"
#include "formats/csv_numbers.h"
#include "formats/csv_records.h"
#include "formats/file.h"
#include "formats/unicode.h"

namespace kerf {
namespace {

using formats::CsvNumber;
using formats::Folded;
using formats::IsMissing;
using formats::Listed;
using formats::ParseCsvNumber;
using formats::Quoted;
using Cells = std::vector<std::string>;

bool IsOneOf(const std::string& cell, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](auto word) { return absl::EqualsIgnoreCase(cell, word); });
}

std::string Place(int64_t line, const std::string& column, const std::string& cell) {
  return fmt::format("Line {} has {} in the column {}", line, Quoted(cell), Quoted(column));
}

// Such as "1,5", "12%", "$3", "1 200" or "2024-01-31": more likely a quantity than a class.
bool LooksLikeAQuantity(const std::string& text) {
  return std::ranges::any_of(text, absl::ascii_isdigit) &&
         std::ranges::none_of(text, absl::ascii_isalpha);
}

bool IsGap(const std::string& cell) { return IsMissing(cell) || IsOneOf(cell, {"none"}); }

// What some cells of a column show. One that is no number is a typing error if most others are.
class Evidence {
 public:
  void Add(const std::string& cell) {
    if (IsGap(cell)) return;
    const bool is_number = formats::IsCsvNumber(cell);
    const bool is_word =
        !is_number && !LooksLikeAQuantity(cell) && !IsOneOf(cell, {"true", "false"});
    words_less_others_ += is_word ? 1 : -1;
    const bool is_fraction = is_number && cell.find_first_of(".,") != std::string::npos;
    is_distinct_ = is_distinct_ && !is_fraction && seen_.insert(cell).second;
  }

  formats::CsvColumn About(const std::string& name) const {
    return {name, words_less_others_ > 0, is_distinct_ && seen_.size() > 1};
  }

 private:
  int64_t words_less_others_ = 0;
  bool is_distinct_ = true;
  std::unordered_set<std::string> seen_;
};

bool IsTotal(const std::string& cell) { return IsOneOf(cell, {"total", "totals", "sum"}); }

// Thrown to have the table read again, with decimal commas.
struct NeedsDecimalComma {
  std::string place;  // Of the cell that showed it.
};

class TableReader {
 public:
  // `comma_place` is that of NeedsDecimalComma, on the second reading.
  TableReader(std::string_view text, char separator, const CsvOptions& options,
              std::string comma_place = "")
      : o_(options),
        separator_(separator),
        comma_place_(std::move(comma_place)),
        decimal_(o_.decimal.value_or(comma_place_.empty() ? '.' : ',')),
        records_(text, separator),
        header_(formats::CsvHeader::Read(records_, o_)) {}

  std::vector<formats::CsvColumn> Survey(int64_t rows) && {
    ChooseColumns();
    std::vector<Evidence> evidence(features_.size());
    while (rows-- > 0 && records_.Next(cells_)) {
      CheckWidth();
      for (size_t i = 0; i < features_.size(); ++i) evidence[i].Add(cells_[features_[i]]);
    }
    std::vector<formats::CsvColumn> columns;
    for (const std::string& name : table_.feature_names)
      columns.push_back(evidence[columns.size()].About(name));
    return columns;
  }

  Table Read() && {
    ChooseColumns();
    ReadRows();
    if (table_.lines.empty()) throw Error("It has no complete rows.");
    for (size_t i = 0; i < targets_.size(); ++i) table_.targets.push_back(ReadTarget(i));
    // One cell may be a typing error, and so does not settle what many others mean.
    if (telling_cells_ < std::min<int64_t>(doubtful_cells_, 2)) throw Error(doubt_);
    const auto values = std::make_shared<std::vector<double>>(std::move(values_));
    table_.features = Array::Borrow({std::ssize(table_.lines), std::ssize(features_)},
                                    DType::kFloat64, values->data(), values);
    return std::move(table_);
  }

 private:
  void ChooseColumns() {
    const Cells& names = header_.names();
    std::vector<bool> is_taken(names.size());
    for (const std::string& name : o_.ignored) is_taken[header_.Column(name)] = true;
    const auto take = [&](const std::string& name) {
      const size_t column = header_.Column(name);
      if (is_taken[column]) {
        throw Error(fmt::format(
            "The column {} is named twice among the features, the targets and what is ignored.",
            Quoted(name)));
      }
      is_taken[column] = true;
      return column;
    };
    for (const std::string& name : o_.targets) targets_.push_back(take(name));
    for (const size_t column : targets_) is_taken[column] = !o_.shares_targets;
    for (const std::string& name : o_.features) features_.push_back(take(name));
    for (size_t column = 0; o_.features.empty() && column < names.size(); ++column) {
      if (is_taken[column]) continue;
      if (!names[column].empty()) {
        features_.push_back(take(names[column]));
      } else if (column > 0) {  // The first is the index that pandas and R write.
        unnamed_.push_back(column);
      }
    }
    if (features_.empty()) throw Error("It has no column left for the features.");
    if (o_.choose_features) {
      std::vector<size_t> chosen = o_.choose_features(FeatureNames());
      for (size_t& place : chosen) place = features_.at(place);
      features_ = std::move(chosen);
    }
    table_.feature_names = FeatureNames();
    for (const std::string& name : table_.feature_names) CheckText(name, header_.line());
    labels_.resize(targets_.size());
    for (const std::string& name : o_.kept) kept_.push_back(header_.Column(name));
    table_.kept.resize(kept_.size());
    is_text_.resize(names.size());
    for (const std::string& name : o_.text) is_text_[header_.Column(name)] = true;
    fills_.resize(names.size());
    for (const auto& [name, value] : o_.fill_values) fills_[header_.Column(name)] = value;
  }

  Cells FeatureNames() const {
    Cells names;
    for (const size_t column : features_) names.push_back(header_.names()[column]);
    return names;
  }

  // A row of empty cells teaches nothing. But in a table without targets it holds a place: were it
  // skipped, each later prediction would belong to another row.
  void ReadRows() {
    std::optional<int64_t> blank_line;  // The first one since the last row.
    const size_t width = header_.names().size();
    const bool fills = o_.empty_cells == EmptyCells::kFill;
    while (records_.NextEvenIfBlank(cells_)) {
      if (!std::ranges::all_of(cells_, &std::string::empty)) {
        if (blank_line) RefuseBlankRow(*blank_line);
        AddRow();
      } else if (targets_.empty() && (cells_.size() > 1 || width == 1)) {
        cells_.resize(width);
        if (fills) AddRow();
        if (o_.empty_cells == EmptyCells::kRefuse && !blank_line) blank_line = records_.line();
      }
    }
    if (!totals_.empty()) throw Error(totals_ + ", which looks like a row of totals. Remove it.");
  }

  [[noreturn]] static void RefuseBlankRow(int64_t line) {
    throw Error(fmt::format(
        "Line {} is a row of empty cells. Without it the later results would not line up with "
        "their rows. Remove it, or choose to fill such cells.",
        line));
  }

  void CheckText(const std::string& text, int64_t line) const {
    const auto is_control = [](char c) { return c >= 0 && c < ' ' && !absl::ascii_isspace(c); };
    if (formats::IsUtf8(text) && std::ranges::none_of(text, is_control)) return;
    throw Error(fmt::format("Line {} has {}, which is not UTF-8 text. Save the file as UTF-8.",
                            line, Quoted(text)));
  }

  std::string Place(int64_t line, size_t column, const std::string& cell) const {
    return kerf::Place(line, header_.names()[column], cell);
  }

  const Cells* ClassNames(size_t target) const {
    const auto found = o_.class_names.find(o_.targets[target]);
    return found == o_.class_names.end() || found->second.empty() ? nullptr : &found->second;
  }

  void CheckWidth() {
    const Cells& names = header_.names();
    while (cells_.size() > names.size() && cells_.back().empty()) cells_.pop_back();
    if (cells_.size() != names.size()) {
      throw Error(fmt::format("Line {} has {} cells, but there are {} columns: {}.",
                              records_.line(), cells_.size(), names.size(), Listed(names)));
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
    if (o_.empty_cells == EmptyCells::kKeep || (fills_[column] && !is_target)) return true;
    if (o_.empty_cells == EmptyCells::kDropRow) return false;
    if (o_.empty_cells == EmptyCells::kFill && !is_target) return true;
    throw Error(fmt::format("{}, which counts as empty. Correct it, or choose to drop such rows{}.",
                            Place(records_.line(), column, cells_[column]),
                            is_target ? "" : " or to fill such cells"));
  }

  void AddRow() {
    CheckWidth();
    // A spreadsheet labels its last row so, often in a column that is left out or is text.
    const bool sums_up =
        cells_.size() > 1 && IsTotal(cells_[0]) && std::ranges::count(targets_, 0) == 0;
    totals_ = sums_up ? Place(records_.line(), 0, cells_[0]) : "";
    for (size_t i = 0; i < targets_.size(); ++i) {
      const std::string& cell = cells_[targets_[i]];
      const bool is_class =
          ClassNames(i) != nullptr && std::ranges::count(*ClassNames(i), cell) > 0;
      if (!is_class && IsMissing(cell) && !KeepsEmpty(targets_[i], /*is_target=*/true)) return;
    }
    const size_t start = values_.size();
    for (const size_t column : features_) {
      const std::string& cell = cells_[column];
      if (is_text_[column]) {
        CheckText(cell, records_.line());
        values_.push_back(0);
      } else if (const std::optional<CsvNumber> number = Number(records_.line(), column, cell)) {
        if (number->large_integer)
          table_.large_integers.emplace_back(values_.size(), *number->large_integer);
        values_.push_back(number->value);
      } else if (IsOneOf(cell, {"true", "false"})) {
        values_.push_back(IsOneOf(cell, {"true"}) ? 1 : 0);
      } else if (!IsGap(cell)) {
        RefuseAsNumber(records_.line(), column, cell);
      } else if (KeepsEmpty(column, /*is_target=*/false)) {
        values_.push_back(
            fills_[column].value_or(o_.empty_cells == EmptyCells::kKeep ? NAN : o_.fill_value));
      } else {
        auto& integers = table_.large_integers;
        while (!integers.empty() && std::cmp_greater_equal(integers.back().first, start))
          integers.pop_back();
        return values_.resize(start);
      }
    }
    for (int64_t i = 0; !o_.text.empty() && i < std::ssize(features_); ++i) {
      if (is_text_[features_[i]]) table_.texts[i].push_back(cells_[features_[i]]);
    }
    for (size_t i = 0; i < kept_.size(); ++i) table_.kept[i].push_back(cells_[kept_[i]]);
    for (size_t i = 0; i < targets_.size(); ++i)
      labels_[i].push_back(std::move(cells_[targets_[i]]));
    table_.lines.push_back(records_.line());
  }

  char other_mark() const { return decimal_ == '.' ? ',' : '.'; }

  // Also gathers evidence of which is the decimal mark in this file.
  std::optional<CsvNumber> Number(int64_t line, size_t column, const std::string& cell) {
    const std::optional<CsvNumber> number = ParseCsvNumber(cell, decimal_);
    if (o_.decimal || cell.find_first_of(".,") == std::string::npos) return number;
    // Between commas a point is a decimal one, unless another cell proves otherwise.
    const bool is_usual =
        decimal_ == '.' && separator_ != ';' && cell.find(',') == std::string::npos;
    if (number && is_usual && telling_cells_ > 1) return number;
    const std::optional<CsvNumber> other = ParseCsvNumber(cell, other_mark());
    if (number && !other) {
      telling_cells_ += cell.find(other_mark()) == std::string::npos ? 1 : 2;
    } else if (other && !number && decimal_ == '.' && telling_cells_ == 0) {
      throw NeedsDecimalComma{Place(line, column, cell)};
    } else if (number && !is_usual && doubtful_cells_++ == 0) {
      doubt_ = Place(line, column, cell) +
               ", which may mark thousands or decimals. State the decimal mark.";
    }
    return number;
  }

  [[noreturn]] void RefuseAsNumber(int64_t line, size_t column, const std::string& cell) const {
    std::string remedy = "Correct it, or leave the column out.";
    if (LooksLikeAQuantity(cell)) remedy = "Write it without units.";
    if (ParseCsvNumber(cell, other_mark())) {
      remedy = fmt::format("The table is read with a decimal {}. Use one mark throughout.",
                           decimal_ == '.' ? "point" : "comma");
      if (!comma_place_.empty()) remedy += ' ' + comma_place_ + '.';
    }
    throw Error(
        fmt::format("{}, which is not a finite number. {}", Place(line, column, cell), remedy));
  }

  // One number makes it a column of numbers, so that a typing error does not turn it into classes.
  Table::Target ReadTarget(size_t target) {
    const Cells& cells = labels_[target];
    if (ClassNames(target) != nullptr) return Numbered(target, *ClassNames(target));
    const auto is_word = [](const std::string& cell) {
      return !IsMissing(cell) && !LooksLikeAQuantity(cell);
    };
    if (std::ranges::none_of(cells, formats::IsCsvNumber) && std::ranges::any_of(cells, is_word)) {
      return Numbered(target, FindClasses(target));
    }
    std::vector<double> numbers;
    for (size_t row = 0; row < cells.size(); ++row) {
      const std::optional<CsvNumber> number =
          Number(table_.lines[row], targets_[target], cells[row]);
      if (!number && !IsMissing(cells[row]))
        RefuseAsNumber(table_.lines[row], targets_[target], cells[row]);
      numbers.push_back(number ? number->value : NAN);
    }
    return {Array({std::ssize(numbers)}, numbers)};
  }

  Cells FindClasses(size_t target) const {
    const Cells& cells = labels_[target];
    std::map<std::string, int64_t> first_lines;
    for (size_t row = 0; row < cells.size(); ++row) {
      if (!IsMissing(cells[row])) first_lines.emplace(cells[row], table_.lines[row]);
    }

    Cells names;
    std::map<std::string, std::string> spellings;
    for (const auto& [name, line] : first_lines) {
      CheckText(name, line);
      const auto [other, is_new] = spellings.emplace(Folded(name), name);
      const bool is_total = line == table_.lines.back() && IsTotal(name);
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
    // The letters' case matters only where it tells classes apart.
    std::multimap<std::string, int32_t> by_folded_name;
    for (const auto& [name, place] : places) by_folded_name.emplace(Folded(name), place);
    std::vector<int32_t> numbers;
    for (const std::string& cell : labels_[target]) {
      if (const auto place = places.find(cell); place != places.end()) {
        numbers.push_back(place->second);
        continue;
      }
      if (IsMissing(cell)) {
        numbers.push_back(-1);
        continue;
      }
      const auto [place, end] = by_folded_name.equal_range(Folded(cell));
      if (std::distance(place, end) != 1) {
        throw Error(fmt::format("{}, but the classes are {}.",
                                Place(table_.lines[numbers.size()], targets_[target], cell),
                                Listed(names)));
      }
      numbers.push_back(place->second);
    }
    return {Array({std::ssize(numbers)}, numbers), names};
  }

  const CsvOptions& o_;
  const char separator_;
  const std::string comma_place_;
  const char decimal_;
  formats::CsvRecords records_;
  const formats::CsvHeader header_;
  Cells cells_;
  std::vector<size_t> features_, targets_, kept_, unnamed_;  // Places in the header.
  std::vector<bool> is_text_;                                // By those places.
  std::vector<std::optional<double>> fills_;
  std::vector<double> values_;
  std::vector<Cells> labels_;  // For each target.
  // Cells that are numbers with this decimal mark alone, and those that are with either.
  int64_t telling_cells_ = 0, doubtful_cells_ = 0;
  std::string doubt_;   // About the first of the latter.
  std::string totals_;  // The place of that label, if the latest row has it.
  Table table_;
};

template <typename T>
bool Holds(double value) {
  using Limits = std::numeric_limits<T>;
  if constexpr (IsFloat(DTypeOf<T>())) {
    const T rounded = ConvertElement<T>(value);
    return std::isfinite(ConvertElement<double>(rounded)) || !std::isfinite(value);
  } else if constexpr (std::is_same_v<T, bool>) {
    return true;
  } else {
    // Only an int64 is read with all its digits.
    return value == std::floor(value) && value >= static_cast<double>(Limits::min()) &&
           value < std::min(static_cast<double>(Limits::max()) + 1, 0x1p63);
  }
}

template <typename T>
Array TakeFeatures(const Table& table, int64_t first, int64_t count) {
  const int64_t rows = table.features.shape()[0], width = table.features.shape()[1];
  Array part = Array::Uninitialized({rows, count}, DTypeOf<T>());
  T* next = part.data<T>();
  const double* const values = table.features.data<double>();
  const auto& integers = table.large_integers;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = first; column < first + count; ++column) {
      const int64_t position = row * width + column;
      if constexpr (std::is_integral_v<T> && sizeof(T) == sizeof(int64_t)) {
        const auto exact = std::ranges::lower_bound(integers, std::pair(position, INT64_MIN));
        if (exact != integers.end() && exact->first == position &&
            std::in_range<T>(exact->second)) {
          *next++ = exact->second;
          continue;
        }
      }
      if (!Holds<T>(values[position])) {
        throw Error(fmt::format(
            "{}, which {} cannot hold.",
            Place(table.lines[row], table.feature_names[column], fmt::to_string(values[position])),
            DTypeName(part.dtype())));
      }
      *next++ = ConvertElement<T>(values[position]);
    }
  }
  return part;
}

Array TakeTexts(const Table& table, int64_t first, int64_t count) {
  Array part = Array::Uninitialized({std::ssize(table.lines), count}, DType::kString);
  for (int64_t column = 0; column < count; ++column) {
    for (int64_t row = 0; const std::string& cell : table.texts.at(first + column))
      part.data<StringRef>()[row++ * count + column] = {cell.data(), cell.size()};
  }
  return part.Clone();
}

}  // namespace

Array Table::Features(int64_t first, int64_t count, DType dtype) const {
  if (first < 0 || count < 0 || count > std::ssize(feature_names) - first) {
    throw Error(fmt::format("A table of {} features has no {} from number {} on.",
                            feature_names.size(), count, first));
  }
  const auto texts_among =
      std::distance(texts.lower_bound(first), texts.lower_bound(first + count));
  if (texts_among != (dtype == DType::kString ? count : 0)) {
    throw Error(fmt::format("The features from {} on were not all read as {}. See the option text.",
                            Quoted(feature_names[first]),
                            dtype == DType::kString ? "text" : "numbers"));
  }
  if (dtype == DType::kString) return TakeTexts(*this, first, count);
  return WithElementType(dtype,
                         [&]<typename T>(T) { return TakeFeatures<T>(*this, first, count); });
}

Table LoadCsv(const std::string& path, const CsvOptions& options) {
  return formats::CsvFile(path).Read(options);
}

formats::CsvFile::CsvFile(const std::string& path) : path_(path) {
  bytes_ = ParseFile(path, [&](const Array& bytes) {
    text_ = AsUtf8(AsText(bytes), decoded_);
    if (text_.starts_with("PK\3\4"))
      throw Error("It is a workbook or an archive. Export it as CSV.");
    if (text_.starts_with("\x1f\x8b")) throw Error("It is compressed. Unpack it with gunzip.");
    constexpr size_t kHead = 64;
    if (text_.substr(0, kHead).find('\0') != std::string_view::npos) {
      throw Error("It is not UTF-8 text, nor UTF-16 with a byte-order mark.");
    }
    return bytes;
  });
}

template <typename Work>
auto formats::CsvFile::WithSeparator(const CsvOptions& options, const Work& work) const {
  try {
    return work(options.separator ? *options.separator : GuessSeparator(text_));
  } catch (const Error& cause) {
    throw Error(fmt::format("Cannot read \"{}\". {}", path_, cause.what()));
  }
}

std::vector<formats::CsvColumn> formats::CsvFile::Survey(CsvOptions options, int64_t rows) const {
  options.choose_features = nullptr;
  return WithSeparator(
      options, [&](char separator) { return TableReader(text_, separator, options).Survey(rows); });
}

Table formats::CsvFile::Read(const CsvOptions& options) const {
  return WithSeparator(options, [&](char separator) {
    try {
      return TableReader(text_, separator, options).Read();
    } catch (const NeedsDecimalComma& evidence) {
      return TableReader(text_, separator, options, evidence.place).Read();
    }
  });
}

}  // namespace kerf
