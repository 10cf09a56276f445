// Lays a drawing out in rows, in time that grows little faster than its size.
#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "formats/unicode.h"
#include "inspect/drawing.h"

namespace kerf::inspect {
namespace {

constexpr double kLetterWidth = 6.4, kBoxHeight = 38, kRowHeight = 72, kGap = 24, kFrameGap = 6;

// XML has no way to write most control characters, two noncharacters, or bytes that are no UTF-8.
std::string Escaped(std::string_view name) {
  const std::string text = absl::StrReplaceAll(formats::Decode(name, "UTF-8"),
                                               {{"\ufffe", "\ufffd"}, {"\uffff", "\ufffd"}});
  std::string escaped;
  for (const char c : text) {
    if (static_cast<unsigned char>(c) < ' ') {
      escaped += fmt::format("\\x{:02x}", c);
    } else {
      escaped +=
          c == '&' || c == '<' || c == '>' ? fmt::format("&#{};", int{c}) : std::string(1, c);
    }
  }
  return escaped;
}

struct Place {
  int64_t row = 0;
  double x = 0, width = 0;  // The former is its middle.
  std::vector<size_t> above{}, below{};

  double top() const { return static_cast<double>(row) * kRowHeight; }
};

// A box lies under all that it reads, and one that reads nothing just over its first reader. Boxes
// come in the order of the program, so an arrow that goes back closes a cycle, and does not count.
std::vector<Place> InRows(const Drawing& drawing) {
  std::vector<Place> places;
  for (const auto& [scope, title, detail] : drawing.boxes)
    places.push_back(
        {.width =
             kLetterWidth * static_cast<double>(std::max(title.size(), detail.size())) + kGap});
  for (const auto& [from, to] : drawing.arrows) {
    if (from >= to) continue;
    places[to].above.push_back(from);
    places[from].below.push_back(to);
  }
  const auto row_of = [&](size_t i) { return places[i].row; };
  for (Place& place : places) {
    if (!place.above.empty())
      place.row = std::ranges::max(place.above | std::views::transform(row_of)) + 1;
  }
  for (Place& place : places) {
    if (place.above.empty() && !place.below.empty())
      place.row = std::ranges::min(place.below | std::views::transform(row_of)) - 1;
  }
  return places;
}

// Each box goes under the mean of those that it reads. Boxes that would overlap are joined into a
// run, which lies where its members would on average.
void SpreadOut(std::vector<Place>& places) {
  std::vector<std::vector<Place*>> rows(places.size());
  for (Place& place : places) rows[place.row].push_back(&place);
  struct Run {
    size_t count;
    double left, width;
  };
  for (std::vector<Place*>& row : rows) {
    for (Place* place : row) {
      for (const size_t i : place->above)
        place->x += places[i].x / static_cast<double>(place->above.size());
    }
    std::ranges::stable_sort(row, {}, &Place::x);
    std::vector<Run> runs;
    for (const Place* place : row) {
      Run run = {1, place->x - place->width / 2, place->width + kGap};
      for (; !runs.empty() && runs.back().left + runs.back().width > run.left; runs.pop_back()) {
        const Run& before = runs.back();
        const double share =
            static_cast<double>(run.count) / static_cast<double>(before.count + run.count);
        run = {before.count + run.count, std::lerp(before.left, run.left - before.width, share),
               before.width + run.width};
      }
      runs.push_back(run);
    }
    auto next = row.begin();
    for (auto [count, left, width] : runs) {
      for (; count > 0; --count, left += (*next++)->width + kGap)
        (*next)->x = left + (*next)->width / 2;
    }
  }
}

struct Bounds {
  void Add(const Place& place, double margin) {
    left = std::min(left, place.x - place.width / 2 - margin);
    right = std::max(right, place.x + place.width / 2 + margin);
    top = std::min(top, place.top() - margin);
    bottom = std::max(bottom, place.top() + kBoxHeight + margin);
  }

  double left = INFINITY, right = -INFINITY, top = INFINITY, bottom = -INFINITY;
};

// One that passes rows swings out to the side of them.
std::string Arrow(const Place& from, const Place& to, Bounds& all) {
  const double start = from.top() + kBoxHeight, end = to.top(),
               half = (kRowHeight - kBoxHeight) / 2;
  std::string path = fmt::format("M{:.0f} {:.0f}", from.x, start);
  if (to.row == from.row + 1) {
    path += fmt::format("C{0:.0f} {2:.0f} {1:.0f} {2:.0f} {1:.0f} {3:.0f}", from.x, to.x,
                        start + half, end);
  } else {
    const double side = std::max(from.x + from.width / 2, to.x + to.width / 2) +
                        kGap * std::log2(2 + std::abs(static_cast<double>(to.row - from.row)));
    path += fmt::format(
        "Q{0:.0f} {1:.0f} {0:.0f} {2:.0f}V{3:.0f}C{0:.0f} {4:.0f} {5:.0f} {6:.0f} {5:.0f} {7:.0f}",
        side, start, start + 2 * half, end - 2 * half, end - half / 2, to.x, end - 1.5 * half, end);
    all.right = std::max(all.right, side + kGap);
  }
  return fmt::format(
      "<path class=\"edge\" d=\"{}m-3 -6l3 6l3 -6\" fill=\"none\" stroke=\"gray\"/>\n", path);
}

}  // namespace

std::string Drawing::ToSvg() const {
  std::vector<Place> places = InRows(*this);
  SpreadOut(places);
  Bounds all;
  all.Add({}, kGap);
  std::string body;
  for (const auto& [title, first, end] : frames) {
    Bounds own;
    for (size_t i = first; i < end; ++i) own.Add(places[i], kFrameGap);
    body += fmt::format(
        "<g class=\"frame\"><rect x=\"{:.0f}\" y=\"{:.0f}\" width=\"{:.0f}\" height=\"{:.0f}\" "
        "rx=\"8\" fill=\"none\" stroke=\"gray\" "
        "stroke-dasharray=\"4\"/><text x=\"{:.0f}\" y=\"{:.0f}\" "
        "text-anchor=\"start\">{}</text></g>\n",
        own.left, own.top, own.right - own.left, own.bottom - own.top, own.left, own.top - 3,
        Escaped(title));
  }
  for (const auto& [from, to] : arrows) body += Arrow(places[from], places[to], all);
  for (size_t i = 0; const Place& place : places) {
    all.Add(place, kGap);
    body += fmt::format(
        "<g id=\"n{0}\" class=\"node\"><rect x=\"{1:.0f}\" y=\"{2:.0f}\" width=\"{3:.0f}\" "
        "height=\"{4}\" rx=\"6\" fill=\"white\" stroke=\"black\"/>"
        "<text x=\"{5:.0f}\" y=\"{6:.0f}\">{7}</text><text x=\"{5:.0f}\" "
        "y=\"{8:.0f}\">{9}</text></g>\n",
        i, place.x - place.width / 2, place.top(), place.width, kBoxHeight, place.x,
        place.top() + (boxes[i].detail.empty() ? 23 : 16), Escaped(boxes[i].title),
        place.top() + 30, Escaped(boxes[i].detail));
    ++i;
  }
  return fmt::format(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"{0:.0f} {1:.0f} {2:.0f} {3:.0f}\" "
      "width=\"{2:.0f}\" height=\"{3:.0f}\" "
      "font-family=\"Helvetica, Arial, sans-serif\" font-size=\"11\" "
      "text-anchor=\"middle\">\n{4}</svg>\n",
      all.left, all.top, all.right - all.left, all.bottom - all.top, body);
}

}  // namespace kerf::inspect
