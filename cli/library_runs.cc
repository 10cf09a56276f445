#include "cli/library_runs.h"

#include <fmt/format.h>

#include <numeric>

#include "data/samples.h"
#include "kerf/tensor/ops.h"

namespace kerf::cli {
namespace {

using ArrayList = std::vector<Array>;

Array Joined(const ArrayList& parts) {
  if (parts.size() == 1) return parts[0].Clone();
  Shape shape = parts[0].shape();
  int64_t rows = 0;
  for (const Array& part : parts) {
    if (shape.empty() || !std::equal(shape.begin() + 1, shape.end(), part.shape().begin() + 1)) {
      throw Error(fmt::format(
          "Outputs of the shapes {} and {} cannot be joined. Run the samples one by one.",
          ShapeToString(shape), ShapeToString(part.shape())));
    }
    rows += part.shape()[0];
  }
  shape[0] = rows;
  Array all = Array::Uninitialized(shape, parts[0].dtype());
  for (std::byte* next = all.bytes(); const Array& part : parts)
    next = std::copy_n(part.bytes(), part.byte_size(), next);
  return all.dtype() == DType::kString ? all.Clone() : all;
}

Array Moved(const Array& x, int64_t from, int64_t to) { return MoveAxis(x, from, to).ToArray(); }

// One whole sequence. An output without an axis of time is the last chunk's.
ArrayList Stream(Library& library, const ArrayList& sequences, const Config& axes) {
  const auto inputs = axes.Get<Shape>("inputs"), outputs = axes.Get<Shape>("outputs");
  ArrayList by_time = sequences;
  int64_t length = 0, longest = 1;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] < 0) continue;
    by_time[i] = Moved(sequences[i], inputs[i], 0);
    length = std::max(length, by_time[i].shape()[0]);
    longest = library.signature(false).inputs[i].shape[inputs[i]];
  }
  library.Reset();
  std::vector<ArrayList> frames(outputs.size());
  for (int64_t start = 0; start < std::max<int64_t>(length, 1); start += longest) {
    ArrayList chunk = by_time;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] >= 0)
        chunk[i] = Moved(by_time[i].Rows(start, std::min(start + longest, length)), 0, inputs[i]);
    }
    for (size_t i = 0; const Array& y : library.Predict(chunk)) {
      if (outputs[i] < 0) frames[i].clear();
      frames[i].push_back(outputs[i] < 0 ? y.Clone() : Moved(y, outputs[i], 0));
      ++i;
    }
  }
  ArrayList results;
  for (size_t i = 0; i < outputs.size(); ++i)
    results.push_back(outputs[i] < 0 ? frames[i][0] : Moved(Joined(frames[i]), 0, outputs[i]));
  return results;
}

// As in Keras, a last axis of size 1 may be left out or added.
Array Conformed(const Array& x, const TensorSpec& wanted) {
  Shape shape = x.shape();
  if (shape.size() == wanted.shape.size() + 1 && shape.back() == 1) shape.pop_back();
  if (shape.size() + 1 == wanted.shape.size()) shape.push_back(1);
  return x.AsType(wanted.dtype).Reshape(shape).Clone();  // A view of a file need not be aligned.
}

}  // namespace

Schema SchemaOf(const Library& library) {
  const Config names = library.names();
  Schema schema = Schema::FromConfig(names["schema"]);
  schema.features = names.Get("features", schema.features);
  return schema;
}

Ports PortsOf(const Library& library) {
  std::vector<TensorSpec> inputs = library.inputs();
  Ports ports = {.inputs = inputs};
  for (size_t i = 0; i < inputs.size(); ++i)
    ports.input_names.emplace_back(library.signature(false).inputs[i].name);
  TensorSpecs by_key;
  for (const std::string& key : library.names().Get("keys", std::vector<std::string>()))
    by_key.Set(key, inputs.at(by_key.size()));
  if (!by_key.empty()) ports.inputs = by_key;
  return ports;
}

ArrayList PredictAll(Library& library, const Data& data, int64_t batch_size) {
  const Config time_axes = library.names()["time_axes"];
  if (const int64_t fixed = library.signature(false).batch; fixed > 0) batch_size = fixed;
  const auto* arrays = std::get_if<Samples>(&data.source);
  const auto dataset =
      arrays != nullptr ? nullptr : std::get<std::shared_ptr<Dataset>>(data.source);
  const int64_t count = arrays != nullptr ? CountSamples(*arrays) : dataset->size();
  const std::vector<TensorSpec> wanted = library.inputs();
  std::vector<ArrayList> batches(library.signature(false).output_count);
  for (int64_t start = 0; start < count; start += batch_size) {
    std::vector<int64_t> indices(std::min(batch_size, count - start));
    std::iota(indices.begin(), indices.end(), start);
    ArrayList x = (arrays != nullptr ? SliceSamples(*arrays, start, indices.back() + 1)
                                     : dataset->Get(indices))
                      .x.Flatten();
    for (size_t i = 0; i < x.size(); ++i) x[i] = Conformed(x[i], wanted.at(i));
    for (size_t i = 0;
         const Array& y : time_axes.is_null() ? library.Predict(x) : Stream(library, x, time_axes))
      batches[i++].push_back(y.dtype() == DType::kString ? y.Clone() : y);
  }
  ArrayList outputs;
  std::ranges::transform(batches, std::back_inserter(outputs), Joined);
  return outputs;
}

}  // namespace kerf::cli
