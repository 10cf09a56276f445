#include "export/prepare.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <exception>
#include <map>
#include <utility>

#include "codegen/object.h"
#include "codegen/program.h"
#include "ir/buffer.h"
#include "kerf/base/error.h"
#include "runtime/thread_pool.h"

namespace kerf::aot {
namespace {

constexpr int64_t kNoLaunch = -1;

// They take memory only as they are written, and give it back to the system.
Array LazyZeros(int64_t bytes) {
  const int64_t mapped = ir::AlignedBytes(bytes);
  void* const memory =
      mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    throw Error(fmt::format("Out of memory: packing a weight needs {} MiB.", bytes >> 20));
  const auto unmap = [mapped](void* start) { munmap(start, mapped); };
  return Array::Borrow({bytes}, DType::kUInt8, memory, std::shared_ptr<void>(memory, unmap));
}

// From the number of a launch, as probes count, to the results that no later launch uses.
std::multimap<int64_t, size_t> CompletedBy(const ir::Function& body) {
  std::vector<int64_t> last_launch(body.value_count(), kNoLaunch);
  const std::vector<const ir::Instruction*> launches = ir::AllLaunches(body);
  int64_t number = 0;
  for (const ir::Instruction& launch : body.instructions()) {
    if (!ir::IsLaunch(launch)) continue;
    while (launches[number] != &launch) ++number;  // Past those inside a loop.
    for (const ir::Value operand : launch.operands)
      last_launch[ir::BufferOf(operand).id()] = number;
    for (const ir::Value result : launch.results) last_launch[result.id()] = number;
  }
  std::multimap<int64_t, size_t> completed;
  for (const ir::Value result : body.results())
    completed.emplace(last_launch[ir::BufferOf(result).id()], completed.size());
  return completed;
}

class Preparation : private codegen::Context {
 public:
  Preparation(Weights& weights, const std::vector<int>& origins, const ir::Function& body)
      : Context{runtime::PoolParallel, FailCheck, Probe},
        weights_(weights),
        origins_(origins),
        body_(body),
        completed_(CompletedBy(body)) {
    for (const ir::Value result : body.results())
      results_.emplace_back(LazyZeros(result.type().bytes()));
  }

  void Run(codegen::Entry entry, const Variables& operands) && {
    std::vector<void*> buffers;
    for (const auto& operand : operands)
      buffers.push_back(const_cast<std::byte*>(operand->contents().bytes()));
    for (Array& result : results_) buffers.push_back(result.bytes());
    Array arena = LazyZeros(ir::ArenaBytes(body_).most());
    const int32_t failed = entry(this, buffers.data(), arena.bytes());
    if (failure_) std::rethrow_exception(failure_);
    if (failed != 0) {
      throw Error(
          fmt::format("{:?} has a fixed index that is out of range, or divides by a fixed zero. "
                      "Predict with the model to see the value.",
                      codegen::ExternalLaunches(body_)[failed - 1]->scope));
    }
    Store(kNoLaunch);
  }

 private:
  static int32_t FailCheck(Context* /*context*/, int64_t index, void* const* /*arguments*/) {
    return static_cast<int32_t>(index + 1);
  }

  // Other threads call it only for the launches inside a loop, which complete nothing.
  static int32_t Probe(Context* context, int64_t launch, int64_t is_after,
                       void* const* /*arguments*/) {
    auto& self = static_cast<Preparation&>(*context);
    try {
      if (is_after != 0) self.Store(launch);
    } catch (...) {
      self.failure_ = std::current_exception();  // None may cross generated code.
      return 1;
    }
    return 0;
  }

  void Store(int64_t launch) {
    for (auto [next, end] = completed_.equal_range(launch); next != end; ++next) {
      const size_t result = next->second;
      weights_.Add(origins_[result], std::exchange(results_[result], Array()));
    }
  }

  Weights& weights_;
  const std::vector<int>& origins_;
  const ir::Function& body_;
  const std::multimap<int64_t, size_t> completed_;
  std::vector<Array> results_;
  std::exception_ptr failure_;
};

}  // namespace

void PrepareInto(Weights& weights, const std::vector<int>& origins, const ir::Function& body,
                 const Variables& operands, const codegen::Machine& target) {
  if (std::ranges::all_of(origins, [&](int origin) { return weights.Find(origin).has_value(); }))
    return;
  const codegen::EntryPoint entry = {"kerf_prepare", &body, /*probed=*/true};
  const codegen::LoadedObject code(codegen::EmitObject({&entry, 1}, codegen::EmulatedHere(target)));
  Preparation(weights, origins, body).Run(code.Find(entry.symbol), operands);
}

}  // namespace kerf::aot
