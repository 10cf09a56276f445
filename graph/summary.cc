// Network::Summary: a table of layers, and the totals of their weights.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "graph/layer_state.h"
#include "graph/topology.h"
#include "kerf/graph/network.h"

namespace kerf {
namespace {

using graph::Topology;
using Row = std::vector<std::string>;

constexpr size_t kGap = 2;  // Between columns.
constexpr size_t kParamsColumn = 2;

std::string WithCommas(int64_t number) {
  std::string digits = std::to_string(number);
  for (ptrdiff_t at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

std::string Total(std::string_view label, const std::vector<Variable>& weights) {
  constexpr std::array kUnits = {"B", "KB", "MB", "GB", "TB"};
  int64_t count = 0;
  double size = 0;
  for (const Variable& weight : weights) {
    count += ElementCount(weight.shape());
    size += static_cast<double>(ElementCount(weight.shape()) * ByteSize(weight.dtype()));
  }
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) size /= 1024;
  return fmt::format("{} params: {} ({:.2f} {})", label, WithCommas(count), size, kUnits[unit]);
}

// Whether no layer is shared and each feeds only the next, so that connections go without saying.
bool IsChain(const Topology& topology) {
  return topology.nodes().size() == topology.layers().size() &&
         std::ranges::all_of(topology.nodes_by_depth(), [](const Nodes& level) {
           return level.size() == 1 && level[0]->sources().size() <= 1;
         });
}

std::string OutputShapes(const Layer& layer, const Topology* topology) {
  std::vector<Shape> shapes = graph::LayerState::Of(layer).first_output_shapes.Flatten();
  if (topology != nullptr) {
    shapes = topology->CallsOf(layer)
                 .back()
                 ->output_tensors()
                 .Map([](const Tensor& output) { return output.shape(); })
                 .Flatten();
  }
  std::string text;
  for (const Shape& shape : shapes) text += (text.empty() ? "" : ", ") + ShapeToString(shape);
  return shapes.size() == 1 ? text : (shapes.empty() ? "?" : '[' + text + ']');
}

std::string Connections(const Layer& layer, const Topology* topology) {
  std::string text;
  for (const auto& node : topology != nullptr ? topology->CallsOf(layer) : Nodes()) {
    for (const Tensor& source : node->sources()) {
      const graph::Symbolic& symbolic = *graph::Symbolic::Of(source);
      text +=
          fmt::format("{}{}[{}][{}]", text.empty() ? "" : ", ", graph::ProducerOf(source)->name(),
                      topology->CallIndexOf(*symbolic.node), symbolic.index);
    }
  }
  return text.empty() ? "-" : text;
}

void AddRows(const Network& network, const std::string& indent, bool connections,
             const SummaryOptions& options, std::vector<Row>& rows) {
  const Topology* topology = Topology::Of(network);
  const bool with_ops = topology != nullptr && network.class_name() != "Sequential";
  for (const Ref<Layer>& layer : with_ops ? topology->layers() : network.layers()) {
    Row& row =
        rows.emplace_back(Row{fmt::format("{}{} ({})", indent, layer->name(), layer->class_name()),
                              OutputShapes(*layer, topology),
                              layer->built() ? WithCommas(layer->CountParams()) : "0 (unbuilt)"});
    if (connections) row.push_back(Connections(*layer, topology));
    if (options.show_trainable) {
      row.emplace_back(layer->weights().empty() ? "-" : (layer->trainable() ? "Y" : "N"));
    }
    if (const auto nested = layer.As<Network>(); nested && options.expand_nested) {
      AddRows(*nested, indent.empty() ? "  | " : indent + "| ", connections, options, rows);
    }
  }
}

// Each includes the gap after it.
std::vector<size_t> ColumnWidths(const std::vector<Row>& rows, const SummaryOptions& options) {
  constexpr size_t kWidestByDefault = 48;
  constexpr int kDefaultLineLength = 100;
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], std::min(row[i].size(), kWidestByDefault) + kGap);
    }
  }
  if (options.line_length <= 0 && options.positions.empty()) return widths;

  std::vector<double> ends = options.positions;
  if (ends.empty()) {
    const auto total = static_cast<double>(std::reduce(widths.begin(), widths.end()));
    for (size_t end = 0; const size_t width : widths) {
      ends.push_back(static_cast<double>(end += width) / total);
    }
  }
  if (ends.size() != widths.size()) {
    throw Error(fmt::format("This summary has {} columns, but {} positions were given.",
                            widths.size(), ends.size()));
  }
  const int length = options.line_length > 0 ? options.line_length : kDefaultLineLength;
  const double scale = ends.back() <= 1 ? length : 1;
  for (size_t i = 0; i < widths.size(); ++i) {
    const auto width = static_cast<int64_t>(ends[i] * scale) -
                       static_cast<int64_t>(i == 0 ? 0 : ends[i - 1] * scale);
    if (width < 4) {
      throw Error(
          fmt::format("The summary's column \"{}\" would be too narrow. Give a longer "
                      "line_length, or other positions.",
                      rows[0][i]));
    }
    widths[i] = width;
  }
  return widths;
}

// Removes and returns as much of `text` as fits, breaking at a space if it can.
std::string TakeLine(std::string& text, size_t width) {
  size_t end = std::min(width, text.size());
  if (const size_t space = text.rfind(' ', width);
      end < text.size() && space != std::string::npos && space > text.find_first_not_of(" |")) {
    end = space;
  }
  // Not in the middle of a UTF-8 character.
  while (end > 1 && end < text.size() && (text[end] & 0xC0) == 0x80) --end;
  std::string line = text.substr(0, end);
  text.erase(0, std::min(text.find_first_not_of(' ', end), text.size()));
  return line;
}

}  // namespace

void Network::Summary(const SummaryOptions& options) const {
  if (!built()) {
    throw graph::LayerError(
        *this, "is not built yet, so it has no summary. Call it, or BuildFor its input shape.");
  }
  const bool connections = is_graph() && class_name() != "Sequential" && !IsChain(*topology_);
  std::vector<Row> rows = {{"Layer (type)", "Output Shape", "Param #"}};
  if (connections) rows[0].emplace_back("Connected to");
  if (options.show_trainable) rows[0].emplace_back("Trainable");
  AddRows(*this, "", connections, options, rows);
  const std::vector<size_t> widths = ColumnWidths(rows, options);

  const auto print = [&](const std::string& line) {
    options.print_fn ? options.print_fn(line) : fmt::print("{}\n", line);
  };
  const std::string rule(std::reduce(widths.begin(), widths.end()), '-');
  print(fmt::format("Model: \"{}\"", name()));
  print(rule);
  for (Row& row : rows) {
    while (!std::ranges::all_of(row, &std::string::empty)) {
      std::string line;
      for (size_t i = 0; i < row.size(); ++i) {
        const size_t width = widths[i] - kGap;
        const std::string cell = TakeLine(row[i], width);
        line += i == kParamsColumn ? fmt::format(" {:>{}} ", cell, width)
                                   : fmt::format(" {:<{}} ", cell, width);
      }
      print(line.erase(line.find_last_not_of(' ') + 1));
    }
    if (&row == &rows.front() || &row == &rows.back()) print(rule);
  }
  print(Total("Total", weights()));
  print(Total("Trainable", trainable_weights()));
  print(Total("Non-trainable", non_trainable_weights()));
}

}  // namespace kerf
