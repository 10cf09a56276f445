#include "data/samples.h"

#include <fmt/format.h>

#include <cmath>
#include <mutex>

#include "formats/checksum.h"
#include "formats/file.h"

namespace kerf {
namespace {

// As a user would write it: "x", "y[1]" or "x[\"image\"]".
template <typename Visitor>
void ForEachNamed(const Arrays& arrays, const std::string& name, const Visitor& visit) {
  if (arrays.is_leaf()) return visit(name, arrays.leaf());
  for (size_t i = 0; i < arrays.size(); ++i) {
    const std::string key = arrays.is_map() ? '"' + arrays.keys()[i] + '"' : std::to_string(i);
    ForEachNamed(arrays.at(i), arrays.size() == 1 ? name : name + "[" + key + "]", visit);
  }
}

// The parts of one dataset are loaded on different threads, and take turns.
class Part final : public Dataset {
 public:
  Part(std::shared_ptr<Dataset> whole, std::shared_ptr<std::mutex> turn, int64_t begin, int64_t end)
      : whole_(std::move(whole)), turn_(std::move(turn)), begin_(begin), end_(end) {}

  int64_t size() const override { return end_ - begin_; }
  Samples Get(std::span<const int64_t> indices) override {
    std::vector<int64_t> shifted(indices.begin(), indices.end());
    for (int64_t& index : shifted) index += begin_;
    const std::lock_guard lock(*turn_);
    return whole_->Get(shifted);
  }

 private:
  std::shared_ptr<Dataset> whole_;
  std::shared_ptr<std::mutex> turn_;
  int64_t begin_, end_;
};

int64_t CountKept(int64_t count, double fraction) {
  const double kept = static_cast<double>(count) * (1 - fraction);
  if (kept >= 1 && kept < static_cast<double>(count)) return static_cast<int64_t>(kept);
  throw Error(fmt::format(
      "A validation_split of {} leaves none of the {} samples to train on, or none to validate on.",
      fraction, count));
}

}  // namespace

int64_t CountSamples(const Samples& samples) {
  std::string first;
  int64_t count = 0;
  const auto check = [&](const std::string& name, const Array& array) {
    if (array.rank() == 0 || array.shape()[0] == 0) {
      throw Error(fmt::format("The array {} has no samples: its shape is {}.", name,
                              ShapeToString(array.shape())));
    }
    if (first.empty()) std::tie(first, count) = std::pair(name, array.shape()[0]);
    if (array.shape()[0] != count) {
      throw Error(fmt::format("The array {} has {} samples, but {} has {}.", name, array.shape()[0],
                              first, count));
    }
  };
  ForEachNamed(samples.x, "x", check);
  if (first.empty()) throw Error("There are no input arrays.");
  ForEachNamed(samples.y, "y", check);
  ForEachNamed(samples.sample_weight, "sample_weight", check);
  return count;
}

uint32_t Checksum(const Arrays& arrays, uint32_t sum) {
  // Of a larger array, evenly spaced blocks are read: a run on part of a vast file starts at once.
  constexpr size_t kMostBytes = size_t{1} << 30, kBlockBytes = 1 << 20;
  arrays.ForEach([&](const Array& array) {
    sum =
        formats::Crc32(DTypeName(array.dtype()), formats::Crc32(ShapeToString(array.shape()), sum));
    if (array.dtype() == DType::kString) {
      for (const StringRef& text : array.values<StringRef>())
        sum = formats::Crc32("\n", formats::Crc32(text.view(), sum));
      return;
    }
    const std::string_view bytes = formats::AsText(array);
    const size_t stride = kBlockBytes * (1 + bytes.size() / kMostBytes);
    for (size_t start = 0; start < bytes.size(); start += stride)
      sum = formats::Crc32(bytes.substr(start, kBlockBytes), sum);
  });
  return sum;
}

Array TakeRows(const Array& array, std::span<const int64_t> rows) {
  Shape shape = array.shape();
  shape[0] = std::ssize(rows);
  Array taken = Array::Uninitialized(shape, array.dtype());
  const size_t row_bytes = ByteSize(array.dtype(), SampleSize(shape));
  for (std::byte* next = taken.bytes(); const int64_t row : rows)
    next = std::copy_n(array.bytes() + row * row_bytes, row_bytes, next);
  return array.dtype() == DType::kString ? taken.Clone() : taken;
}

Samples SliceSamples(const Samples& samples, int64_t begin, int64_t end) {
  const auto rows = [&](const Array& array) { return array.Rows(begin, end); };
  return {samples.x.Map(rows), samples.y.Map(rows), samples.sample_weight.Map(rows)};
}

std::pair<Data, Data> HoldOut(const Data& data, double fraction) {
  if (const auto* samples = std::get_if<Samples>(&data.source)) {
    const int64_t count = CountSamples(*samples);
    const int64_t kept = CountKept(count, fraction);
    return {SliceSamples(*samples, 0, kept), SliceSamples(*samples, kept, count)};
  }
  const auto* dataset = std::get_if<std::shared_ptr<Dataset>>(&data.source);
  if (dataset == nullptr || *dataset == nullptr) {
    throw Error(
        "validation_split needs arrays or a Dataset. With a generator, use validation_data.");
  }
  const int64_t count = (*dataset)->size();
  const int64_t kept = CountKept(count, fraction);
  const auto turn = std::make_shared<std::mutex>();
  return {Data(Part(*dataset, turn, 0, kept), data.options),
          Data(Part(*dataset, turn, kept, count), data.options)};
}

Data WithSampleWeights(Data data, const Arrays& weights) {
  if (weights.empty()) return data;
  auto* samples = std::get_if<Samples>(&data.source);
  if (samples == nullptr || !samples->sample_weight.empty()) {
    throw Error(
        "The option sample_weight is for arrays that have no weights yet. A dataset or a generator "
        "gives them with its Samples.");
  }
  samples->sample_weight = weights;
  return data;
}

Samples WithClassWeights(Samples samples, const std::map<int64_t, double>& weights,
                         bool is_sparse) {
  if (weights.empty()) return samples;
  if (!samples.sample_weight.empty()) throw Error("Give class_weight or sample weights, not both.");
  if (samples.y.Flatten().size() != 1) {
    throw Error("class_weight needs exactly one array of targets. Otherwise use sample weights.");
  }
  const Array y = samples.y.Flatten()[0];
  Shape shape = y.shape();
  const bool has_class_axis = y.rank() > 1 && (!is_sparse || shape.back() == 1);
  const int64_t columns = has_class_axis ? shape.back() : 1;
  if (columns == 0) throw Error("class_weight needs targets that have a class.");
  if (has_class_axis) shape.pop_back();
  Array result = Array::Uninitialized(shape);
  const Array rows = y.Reshape({result.size(), columns});
  // The targets may be a file that is larger than memory, so they are converted a block at a time.
  constexpr int64_t kBlockElements = 1 << 16;
  const int64_t block_rows = 1 + kBlockElements / columns;
  float* weight = result.data<float>();
  for (int64_t first = 0; first < result.size(); first += block_rows) {
    const std::vector<float> block =
        rows.Rows(first, std::min(first + block_rows, result.size())).ToVector<float>();
    for (auto row = block.begin(); row != block.end(); row += columns) {
      const auto found = weights.find(columns == 1 ? std::llrint(*row)
                                                   : std::max_element(row, row + columns) - row);
      *weight++ = found == weights.end() ? 1 : static_cast<float>(found->second);
    }
  }
  samples.sample_weight = result;
  return samples;
}

}  // namespace kerf
