#include "runtime/checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <ranges>
#include <utility>
#include <vector>

#include "codegen/abi.h"
#include "ir/buffer.h"
#include "ir/interpreter.h"
#include "ir/specialize.h"
#include "ir/text.h"
#include "runtime/non_finite.h"

namespace kerf::runtime {
namespace {

using ir::Instruction;
using Arrays = std::vector<Array>;

// As the conformance cases allow a whole model.
constexpr double kRelativeTolerance = 1e-4, kAbsoluteTolerance = 1e-6;

// For each place along each axis, what it adds to an element's position in memory.
std::vector<ir::Dims> Offsets(const ir::Type& type) {
  std::vector<ir::Dims> offsets, rests;
  for (const int64_t size : type.shape) {
    offsets.emplace_back(size);
    rests.push_back(ir::AxesBesides(size));
  }
  int64_t stride = 1;
  const auto add_level = [&](int64_t axis, int64_t size) {
    for (size_t i = 0; i < rests[axis].size(); ++i) {
      offsets[axis][i] += rests[axis][i] % size * stride;
      rests[axis][i] /= size;
    }
    stride *= size;
  };
  for (const auto& [axis, size] : std::views::reverse(type.layout.blocks)) add_level(axis, size);
  for (const int64_t axis : std::views::reverse(type.layout.order))
    add_level(axis, rests[axis].back() + 1);
  return offsets;
}

float PairedScale(const ir::Type& type, const float* panels, int64_t position) {
  const int64_t rows = type.paired_rows(), width = type.layout.blocks[0].size;
  const int64_t columns = ElementCount(BoundsOf(type.padded_sizes())) / rows;
  const float* const tables = panels + rows * columns;
  return tables[position / (rows * width) * width + position % width] *
         tables[2 * columns + position / width % rows];
}

// A row-major copy.
Array Unpacked(const ir::Type& type, void* memory) {
  if (type.layout.row_major()) return Array::Borrow(type.shape, type.dtype, memory).Clone();
  const std::vector<ir::Dims> offsets = Offsets(type);
  const size_t width = ByteSize(type.dtype);
  Array array = Array::Uninitialized(type.shape, type.dtype);
  for (int64_t i = 0; i < array.size(); ++i) {
    int64_t position = 0;
    for (int64_t axis = type.rank() - 1, rest = i; axis >= 0; rest /= type.shape[axis--]) {
      position += offsets[axis][rest % type.shape[axis]];
    }
    std::memcpy(array.bytes() + i * width, static_cast<std::byte*>(memory) + position * width,
                width);
    if (type.layout.is_paired)
      array.data<float>()[i] *= PairedScale(type, static_cast<float*>(memory), position);
  }
  return array;
}

Arrays Unpacked(const std::vector<ir::Value>& values, void* const* memory) {
  Arrays arrays;
  for (const ir::Value value : values) arrays.push_back(Unpacked(value.type(), *memory++));
  return arrays;
}

// A narrow float anywhere in the kernel may round the other way.
double RelativeTolerance(const ir::Function& body) {
  double tolerance = kRelativeTolerance;
  for (const Instruction& op : body.instructions()) {
    const DType dtype = op.result().dtype();
    if (IsFloat(dtype)) tolerance = std::max(tolerance, std::ldexp(2, -InfoOf(dtype).digits));
  }
  return tolerance;
}

void CheckStrings(const Instruction& launch, const Array& got, const Array& want) {
  for (int64_t i = 0; i < got.size(); ++i) {
    if (got.StringAt(i) == want.StringAt(i)) continue;
    throw Error(fmt::format("A kernel of {:?} gives {:?} where the interpreter gives {:?}.",
                            launch.scope, got.StringAt(i), want.StringAt(i)));
  }
}

void CheckAgainstInterpreter(const Instruction& launch, const Arrays& operands,
                             const Arrays& results) {
  const Arrays reference = ir::Evaluate(launch, operands);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].dtype() == DType::kString) {
      CheckStrings(launch, results[i], reference[i]);
      continue;
    }
    const std::vector<double> got = results[i].ToVector<double>(),
                              want = reference[i].ToVector<double>();
    double largest = 0;
    for (const double x : want)
      largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
    const double limit = RelativeTolerance(launch.body()) * largest + kAbsoluteTolerance;
    const size_t width = ByteSize(results[i].dtype());
    const auto agrees = [&](size_t at) {
      if (!IsFloat(results[i].dtype()))
        return std::memcmp(results[i].bytes() + at * width, reference[i].bytes() + at * width,
                           width) == 0;
      const double x = got[at], y = want[at];
      return x == y || std::abs(x - y) <= limit || (std::isnan(x) && std::isnan(y));
    };
    size_t at = 0;
    while (at < got.size() && agrees(at)) ++at;
    if (at == got.size()) continue;
    throw Error(fmt::format(
        "{:?} is the first layer to depart from the interpreter. Element {} of its {}, by the "
        "kernel \"{}\", is {:.7g} "
        "and not {:.7g}. Either its sums cancel beyond what floats hold, or the kernel is wrong: "
        "try another backend.",
        launch.scope, at, ir::Summary(launch),
        Describe(launch.schedule.kernel.value_or(ir::LoopsPlan())), got[at], want[at]));
  }
}

}  // namespace

Probe CheckingProbe(std::shared_ptr<const ir::Function> planned, const RuntimeOptions& options) {
  if (!options.check && !options.check_finite) return nullptr;
  std::vector<const Instruction*> launches = ir::AllLaunches(*planned);
  const ir::Symbols symbols = SymbolsOf(*planned);
  const std::vector<ir::Phase> phases = ir::PhasesOf(*planned);
  const bool trains = std::ranges::count(phases, ir::Phase::kBackward) > 0;
  const auto input = std::ranges::find(planned->parameters(), false, &ir::Parameter::is_variable);
  const ir::Dim batch =
      input != planned->parameters().end() && input->value.rank() > 0 ? input->value.size(0) : 0;
  return [=, planned = std::move(planned), launches = std::move(launches)](
             int64_t number, bool is_after, void* const* arguments) {
    const Instruction& generic = *launches[number];
    if (generic.op != ir::Op::kFusion && generic.op != ir::Op::kHostCall) return;
    std::unique_ptr<ir::Function> sized;
    ir::Dim samples = batch;
    if (HasSymbols(generic)) {
      const auto* table = static_cast<const int64_t*>(arguments[codegen::kSizesSlot]);
      const ir::Bindings numbers = symbols.Bind(table, symbols.all().size());
      sized = Specialize(generic, numbers);
      samples = batch.Substitute(numbers);
    }
    const Instruction& launch = sized ? sized->instructions()[0] : generic;
    // Results may overwrite them. A host call may run other programs in between.
    thread_local std::vector<std::pair<const Instruction*, Arrays>> pending;
    // A launch that failed never reached its second probe.
    const auto own = std::ranges::find(pending, &generic, &decltype(pending)::value_type::first);
    const Arrays operands = own != pending.end() ? std::move(own->second) : Arrays();
    pending.erase(own, pending.end());
    if (!is_after) return pending.push_back({&generic, Unpacked(launch.operands, arguments)});
    const Arrays results = Unpacked(launch.results, arguments + operands.size());
    if (options.check_finite)
      CheckFinite({*planned, launch, generic.operands, operands, results, phases[number], trains,
                   samples.constant().value_or(0)});
    if (options.check && launch.op == ir::Op::kFusion)
      CheckAgainstInterpreter(launch, operands, results);
  };
}

}  // namespace kerf::runtime
