#include "inspect/diff.h"

#include <algorithm>
#include <deque>
#include <sstream>
#include <unordered_map>
#include <utility>
#include <vector>

namespace kerf::inspect {
namespace {

using Lines = std::vector<std::string>;

constexpr int kContextLines = 2;

Lines LinesOf(std::string_view text) {
  Lines lines;
  std::istringstream stream{std::string(text)};
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

std::string WithoutNumbers(const std::string& line) {
  std::string bare;
  for (const char c : line) {
    if (c < '0' || c > '9' || !bare.ends_with('%')) bare += c;
  }
  return bare;
}

// Pairs each line with the next unpaired one of the same text, and keeps the longest run of pairs
// that is in order on both sides.
std::vector<std::pair<size_t, size_t>> Matches(const Lines& before, const Lines& after) {
  std::unordered_map<std::string, std::deque<size_t>> places;
  for (size_t i = 0; i < before.size(); ++i) places[WithoutNumbers(before[i])].push_back(i);
  struct Link {
    size_t old_line, new_line;
    const Link* previous;
  };
  std::deque<Link> links;
  std::vector<const Link*> ends;  // Of the best run of each length.
  for (size_t i = 0; i < after.size(); ++i) {
    std::deque<size_t>& unpaired = places[WithoutNumbers(after[i])];
    if (unpaired.empty()) continue;
    const auto end = std::ranges::lower_bound(ends, unpaired.front(), {}, &Link::old_line);
    const Link* link =
        &links.emplace_back(unpaired.front(), i, end == ends.begin() ? nullptr : end[-1]);
    unpaired.pop_front();
    (end == ends.end() ? ends.emplace_back() : *end) = link;
  }
  std::vector<std::pair<size_t, size_t>> matches = {{before.size(), after.size()}};
  for (const Link* link = ends.empty() ? nullptr : ends.back(); link; link = link->previous) {
    matches.emplace_back(link->old_line, link->new_line);
  }
  std::ranges::reverse(matches);
  return matches;
}

}  // namespace

std::string Diff(std::string_view before, std::string_view after) {
  const Lines old_lines = LinesOf(before), new_lines = LinesOf(after);
  Lines marked;
  for (size_t i = 0, j = 0; const auto& [old_line, new_line] : Matches(old_lines, new_lines)) {
    for (; i < old_line; ++i) marked.push_back('-' + old_lines[i]);
    for (; j < new_line; ++j) marked.push_back('+' + new_lines[j]);
    if (j < new_lines.size()) marked.push_back(' ' + new_lines[j]);
    ++i, ++j;
  }
  std::string text;
  for (int64_t i = 0, last_shown = -1, count = std::ssize(marked); i < count; ++i) {
    const auto first = marked.begin() + std::max<int64_t>(i - kContextLines, 0);
    const auto end = marked.begin() + std::min(i + kContextLines + 1, count);
    if (std::all_of(first, end, [](const std::string& line) { return line[0] == ' '; })) continue;
    text += (std::exchange(last_shown, i) == i - 1 ? "" : "...\n") + marked[i] + '\n';
  }
  return text;
}

}  // namespace kerf::inspect
