#include "tensor/compiled_cache.h"

#include <algorithm>
#include <chrono>
#include <set>

#include "kerf/base/cancellation.h"
#include "kerf/base/error.h"
#include "tensor/size_history.h"

namespace kerf::tensor {
namespace {

// A cache keeps its latest few programs whatever they take, so that a large model can alternate
// between some shapes. It keeps others as long as all of them together stay within these bounds.
constexpr size_t kFewestPrograms = 8, kMostPrograms = 1024;
constexpr int64_t kMostCachedBytes = int64_t{512} << 20;

// Exact sizes allow a few more optimizations, such as slices of the batch. After so many calls of
// one shape those are worth a compile, for so many shapes of a family.
constexpr int64_t kCallsWorthExactSizes = 1024, kMostPromotions = 4;

size_t HashOf(const TensorSpecs& specs, std::string_view variant) {
  size_t hash = std::hash<std::string_view>()(variant);
  specs.ForEach([&](const TensorSpec& spec) {
    for (const int64_t size : spec.shape) hash = hash * 1'000'003 + size;
  });
  return hash;
}

TensorSpecs WithoutSizes(const TensorSpecs& specs) {
  return specs.Map([](const TensorSpec& x) { return TensorSpec{Shape(x.shape.size()), x.dtype}; });
}

// A check for cancellation may call the model.
std::unique_lock<std::recursive_timed_mutex> Await(std::recursive_timed_mutex& mutex) {
  std::unique_lock lock(mutex, std::defer_lock);
  while (!lock.try_lock_for(std::chrono::milliseconds(20))) CheckCancellation();
  return lock;
}

}  // namespace

// Of the entries that differ in their sizes alone. The cache's mutex guards it.
struct CompiledCache::Family {
  SizeHistory history;
  std::vector<std::weak_ptr<const Compiled>> free_programs{};
  int64_t promotions = 0;
  std::recursive_timed_mutex compiling{};
};

struct CompiledCache::Entry {
  TensorSpecs inputs;
  RuntimeOptions options;
  std::string variant;
  uint64_t last_use = 0;
  int64_t calls = 0;
  std::shared_ptr<Family> family;
  std::recursive_timed_mutex compiling;  // Callers of other programs do not wait for it.
  // Written under both mutexes. The first is the one for all sizes, if the second comes from that.
  std::shared_ptr<const Compiled> free_program, program;
};

std::shared_ptr<const Compiled> CompiledCache::Get(const TensorFunction& function,
                                                   const TensorSpecs& inputs,
                                                   const RuntimeOptions& options,
                                                   std::string_view variant, int64_t calls) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Entry> entry = FindOrAdd(inputs, options, variant);
  entry->last_use = ++clock_;
  entry->calls += std::min(calls, kCallsWorthExactSizes);
  if (entry->program && !entry->free_program) return entry->program;
  if (calls != kExact && !entry->family) entry->family = FamilyOf(*entry);
  const bool is_exact =
      calls == kExact || (entry->calls >= kCallsWorthExactSizes && options.max_sizes.empty() &&
                          entry->family->promotions++ < kMostPromotions);
  if (entry->program && !is_exact) return entry->program;
  entry->calls = 0;
  Trim();
  lock.unlock();

  const std::unique_lock compiling = Await(entry->compiling);
  if (entry->program && !(is_exact && entry->free_program)) return entry->program;
  std::shared_ptr<const Compiled> free = is_exact ? nullptr : FindOrCompileFree(function, *entry);
  std::shared_ptr<const Compiled> program = free ? free->For(inputs) : nullptr;
  if (!program) {
    free = nullptr;
    program = CompileExactly(function, *entry);
  }
  lock.lock();
  if (entry->family) entry->family->history.Add(inputs);
  entry->free_program = free;
  return entry->program = std::move(program);
}

std::shared_ptr<const Compiled> CompiledCache::CompileExactly(const TensorFunction& function,
                                                              const Entry& entry) {
  std::unique_lock tracing(tracing_);
  TracedFunction traced = TraceFunction(function, entry.inputs);
  tracing.unlock();
  return std::make_shared<const Compiled>(std::move(traced), entry.options);
}

std::shared_ptr<const Compiled> CompiledCache::FindOrCompileFree(const TensorFunction& function,
                                                                 const Entry& entry) {
  Family& family = *entry.family;
  const auto find = [&]() -> std::shared_ptr<const Compiled> {
    const std::lock_guard lock(mutex_);
    std::erase_if(family.free_programs, [](const auto& program) { return program.expired(); });
    for (const std::weak_ptr<const Compiled>& each : family.free_programs) {
      if (auto program = each.lock(); program && program->For(entry.inputs)) return program;
    }
    return nullptr;
  };
  if (auto program = find()) return program;
  const std::unique_lock compiling = Await(family.compiling);
  if (auto program = find()) return program;

  // Only shapes that have been compiled join the history, so a mistaken one frees no axis.
  std::unique_lock lock(mutex_);
  SizeHistory history = family.history;
  lock.unlock();
  const bool is_first = history.empty();
  history.Add(entry.inputs);
  const std::optional<InputSizes> sizes = history.Choose(entry.inputs);
  if (!sizes) return nullptr;

  const auto in_turn = [&](const Tensors& inputs) {
    const std::lock_guard tracing(tracing_);
    return function(inputs);
  };
  if (is_first) TraceFunction(in_turn, entry.inputs);  // Layers are built on numbers.
  std::shared_ptr<const Compiled> program;
  const FreeTrace trace =
      TraceWithFreeSizes(in_turn, entry.inputs, *sizes, [&](const TracedFunction& traced) {
        program = std::make_shared<const Compiled>(traced, entry.options);
      });
  lock.lock();
  family.history.Learn(entry.inputs, trace);
  family.free_programs.push_back(program);
  return program;
}

std::shared_ptr<CompiledCache::Entry> CompiledCache::FindOrAdd(const TensorSpecs& inputs,
                                                               const RuntimeOptions& options,
                                                               std::string_view variant) {
  const size_t hash = HashOf(inputs, variant);
  for (auto [found, end] = entries_.equal_range(hash); found != end; ++found) {
    const Entry& entry = *found->second;
    if (entry.inputs == inputs && entry.options == options && entry.variant == variant) {
      return found->second;
    }
  }
  return entries_.emplace(hash, new Entry{inputs, options, std::string(variant)})->second;
}

std::shared_ptr<CompiledCache::Family> CompiledCache::FamilyOf(const Entry& entry) {
  if (std::ranges::any_of(entry.options.max_sizes,
                          [](int64_t size) { return size < 0 || size > INT32_MAX; }))
    throw Error(
        "max_sizes takes a bound below 2^31 for each axis, or 0 for one that it leaves alone.");
  const TensorSpecs kind = WithoutSizes(entry.inputs);
  for (const auto& [hash, other] : entries_) {
    if (other->family && other->variant == entry.variant && other->options == entry.options &&
        WithoutSizes(other->inputs) == kind) {
      return other->family;
    }
  }
  return std::make_shared<Family>(SizeHistory(entry.options.max_sizes));
}

void CompiledCache::Trim() {
  std::vector<const Entry*> latest_first;
  for (const auto& [hash, entry] : entries_) latest_first.push_back(entry.get());
  std::ranges::sort(latest_first, std::greater(), &Entry::last_use);
  int64_t bytes = 0;
  std::set<const void*> codes;
  for (size_t kept = 0; kept < latest_first.size(); ++kept) {
    const std::shared_ptr<const Compiled>& program = latest_first[kept]->program;
    if (program && codes.insert(program->code()).second) bytes += program->bytes();
    if (kept < kMostPrograms && (codes.size() < kFewestPrograms || bytes <= kMostCachedBytes))
      continue;
    const uint64_t too_old = latest_first[kept]->last_use;
    std::erase_if(entries_, [&](const auto& entry) { return entry.second->last_use <= too_old; });
    return;
  }
}

void CompiledCache::Clear() {
  const std::lock_guard lock(mutex_);
  entries_.clear();
}

}  // namespace kerf::tensor
