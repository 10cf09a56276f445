#include "kerf/quantize/quantize.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "formats/file.h"
#include "formats/onnx/onnx_file.h"
#include "quantize/quantizer.h"
#include "quantize/trial.h"
#include "training/imported_model.h"
#include "training/model_program.h"

namespace kerf {
namespace {

using quantize::Batches;

void CheckOptions(const QuantizeOptions& options, const Data& data) {
  const std::string& kind = options.weights_only;
  if (!kind.empty() && kind != "int8" && kind != "int4")
    throw Error(fmt::format("Weights alone are quantized to int8 or int4, and not to {:?}.", kind));
  if (kind.empty() && !data)
    throw Error(
        "It needs data to find the activations' ranges. Give some, or quantize the weights alone.");
  if (options.block_size < 8 || options.batch_size < 1)
    throw Error("A block has at least 8 weights, and a batch at least one sample.");
  if (options.block_size != QuantizeOptions().block_size && kind != "int4")
    throw Error("Only int4 has blocks. Leave their size out.");
  if (!(options.max_drop.value_or(0) >= 0))
    throw Error("The most that a metric may drop cannot be negative.");
}

// An imported model need not have a batch axis.
Program AsItsFileHasIt(const Program& program) {
  const auto* source = dynamic_cast<const training::ModelSource*>(&program.source());
  const auto* imported = source != nullptr ? training::ImportedModel::Of(source->model()) : nullptr;
  return imported != nullptr ? Program(imported->onnx()) : program;
}

class Job {
 public:
  Job(const Program& program, const Data& data, const QuantizeOptions& options)
      : options_(options),
        runtime_(program.source().options),
        exact_(onnx::Lower(AsItsFileHasIt(program).source(), {})),
        quantizer_(exact_, options),
        judge_(program, options.metrics) {
    if (data) batches_.emplace(data, AsItsFileHasIt(program), options.batch_size);
    const bool has_targets = batches_ && !batches_->OneSample().y.Flatten().empty();
    if (!has_targets && (options.max_drop || !options.metrics.empty()))
      throw Error(
          "A metric needs data with targets. Give such data, or no metric and no largest drop.");
  }

  // Returns the file's bytes.
  std::string Run(QuantizeReport& report) {
    if (batches_ && options_.weights_only.empty() &&
        !quantizer_.WithExtremes().output_names.empty()) {
      const OnnxModel probe = Open(Encode(quantizer_.WithExtremes()));
      batches_->ForEach(
          [&](const Samples& batch) { quantizer_.Observe(probe.Run(batch.x.Flatten())); });
    }
    quantizer_.Round();
    RankLayers(report);
    for (const Array& weight : exact_.weights)
      report.before.bytes += static_cast<int64_t>(weight.byte_size());
    if (!batches_) return Finish(0, report);

    const std::string original = Encode(exact_);
    report.before.milliseconds = quantize::Milliseconds(Open(original), batches_->OneSample());
    const OnnxModel reference = Open(original);
    report.before.metrics = Score(reference);
    const std::string bytes =
        Finish(options_.max_drop ? FewestToKeep(report.before.metrics) : 0, report);
    report.after.milliseconds = quantize::Milliseconds(Open(bytes), batches_->OneSample());
    Compare(reference, Open(bytes), report);
    return bytes;
  }

 private:
  OnnxModel Open(const std::string& bytes) const {
    return OnnxModel::FromBytes(
        Array::Borrow({std::ssize(bytes)}, DType::kUInt8, const_cast<char*>(bytes.data())),
        {.runtime = runtime_});
  }

  void RankLayers(QuantizeReport& report) {
    const size_t count = quantizer_.layers().size();
    std::vector<double> errors;
    for (size_t i = 0; i < count; ++i) errors.push_back(quantizer_.WeightsError(i));
    if (batches_) {
      std::vector<double> sums;
      const OnnxModel probe = Open(Encode(quantizer_.WithErrors()));
      batches_->ForEach([&](const Samples& batch) {
        const std::vector<Array> y = probe.Run(batch.x.Flatten());
        sums.resize(y.size());
        for (size_t i = 0; i < y.size(); ++i) sums[i] += y[i].At(0);
      });
      errors = quantizer_.ChooseRowScales(sums);
    }
    worst_first_.resize(count);
    std::iota(worst_first_.begin(), worst_first_.end(), 0);
    std::ranges::stable_sort(worst_first_, std::greater(), [&](size_t i) { return errors[i]; });
    for (const size_t i : worst_first_)
      report.layers.push_back({quantizer_.layers()[i].name(), errors[i], true});
  }

  // With so many of the worst layers in float32.
  std::string Version(size_t kept) const {
    std::vector<bool> is_chosen(worst_first_.size(), true);
    for (size_t i = 0; i < kept; ++i) is_chosen[worst_first_[i]] = false;
    return Encode(quantizer_.Quantized(is_chosen));
  }

  std::string Finish(size_t kept, QuantizeReport& report) const {
    for (size_t i = 0; i < kept; ++i) report.layers[i].is_quantized = false;
    std::string bytes = Version(kept);
    report.after.bytes = std::ssize(bytes);
    return bytes;
  }

  Logs Score(const OnnxModel& model) {
    batches_->ForEach([&](const Samples& batch) {
      if (!batch.y.Flatten().empty()) judge_.Add(model.Run(batch.x.Flatten()), batch);
    });
    return judge_.Verdict();
  }

  // By doubling and then halving. Whatever it gives has been tried, or is the float model itself.
  size_t FewestToKeep(const Logs& before) {
    const auto suffices = [&](size_t kept) {
      return judge_.Drop(before, Score(Open(Version(kept)))) <= options_.max_drop;
    };
    size_t low = 0, high = 0;
    while (high < worst_first_.size() && !suffices(high))
      low = high + 1, high = std::min(2 * high + 1, worst_first_.size());
    while (low < high) {
      const size_t middle = (low + high) / 2;
      suffices(middle) ? high = middle : low = middle + 1;
    }
    return high;
  }

  void Compare(const OnnxModel& reference, const OnnxModel& quantized, QuantizeReport& report) {
    struct Squares {
      double error = 0, exact = 0;
    };
    std::vector<Squares> sums(exact_.output_names.size());
    batches_->ForEach([&](const Samples& batch) {
      const std::vector<Array> exact = reference.Run(batch.x.Flatten()),
                               got = quantized.Run(batch.x.Flatten());
      judge_.Add(got, batch);
      for (size_t i = 0; i < sums.size(); ++i) {
        const std::vector<double> x = exact[i].ToVector<double>(), y = got[i].ToVector<double>();
        // Where values decide a size, what one has beyond the other is all error.
        for (size_t place = 0; place < std::max(x.size(), y.size()); ++place) {
          const double wanted = place < x.size() ? x[place] : 0,
                       given = place < y.size() ? y[place] : 0;
          if (std::isfinite(wanted))
            sums[i].error += (given - wanted) * (given - wanted), sums[i].exact += wanted * wanted;
        }
      }
    });
    report.after.metrics = judge_.Verdict();
    for (size_t i = 0; i < sums.size(); ++i)
      report.outputs.push_back(
          {exact_.output_names[i], quantize::RelativeError(sums[i].error, sums[i].exact)});
  }

  const QuantizeOptions options_;
  const RuntimeOptions runtime_;
  const onnx::Lowered exact_;
  quantize::Quantizer quantizer_;
  quantize::Judge judge_;
  std::optional<Batches> batches_;
  std::vector<size_t> worst_first_;  // The layers' numbers.
};

}  // namespace

QuantizeReport Quantize(const Program& program, const std::string& path, const Data& data,
                        const QuantizeOptions& options) {
  program.source().RequireCompilable();
  if (!formats::HasOnnxEnding(path))
    throw Error(fmt::format(
        "\"{}\" must end in \".onnx\", since a quantized model is an ONNX file.", path));
  formats::CheckReplaceable(path);
  QuantizeReport report;
  std::string bytes;
  try {
    CheckOptions(options, data);
    bytes = Job(program, data, options).Run(report);
  } catch (const Error& cause) {
    throw Error(fmt::format("Cannot quantize \"{}\". {}", program.source().name, cause.what()));
  }
  formats::ReplaceFile(path, bytes);
  return report;
}

}  // namespace kerf
