#include "runtime/native.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <exception>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "ir/buffer.h"
#include "kerf/base/error.h"
#include "runtime/subnormals.h"
#include "runtime/thread_pool.h"

namespace kerf::runtime {
namespace {

Array Bytes(int64_t count) { return Array::Uninitialized({count}, DType::kUInt8); }

// A stage with an arena and external calls of its own.
class StageRunner : private codegen::Context {
 public:
  StageRunner(const Stage& stage, const NativeProgram& program, int64_t* sizes = nullptr,
              bool flushes = false)
      : Context{flushes ? FlushedParallel : PoolParallel, CallExternal, CallProbe, sizes},
        flushes_(flushes),
        probe_(program.probe),
        entry_(stage.entry),
        arena_(Bytes(stage.arena_bytes.constant().value_or(0))) {
    for (const ExternalKernel& kernel : stage.externals) calls_.push_back(kernel());
  }

  absl::Status Run(const std::vector<void*>& buffers) {
    std::optional<Subnormals> mode;
    if (flushes_) mode.emplace(Subnormals::kFlushed);
    const PoolCall call;
    entry_(this, buffers.data(), arena_.bytes());
    if (!has_failed_.load(std::memory_order_relaxed)) return absl::OkStatus();
    has_failed_ = false;
    return absl::UnknownError(failure_);
  }

  // It grows geometrically, and pages that no call reaches are never touched.
  void Reserve(int64_t bytes, int64_t most) {
    if (bytes <= arena_.size()) return;
    const int64_t grown =
        std::clamp(arena_.size() + arena_.size() / 2, bytes, std::max(bytes, most));
    ReleaseArena();
    arena_ = Bytes(0);
    arena_ = Bytes(grown);
  }

  // Freeing it would often leave it in the heap of the thread that made it.
  void ReleaseArena() {
    const size_t page = getpagesize();
    void* first = arena_.bytes();
    size_t bytes = arena_.byte_size();
    if (std::align(page, page, first, bytes)) madvise(first, bytes / page * page, MADV_DONTNEED);
  }

 private:
  // No exception may cross generated code. Probes run on several threads, and the first counts.
  template <typename Work>
  int32_t Attempt(Work work) noexcept {
    const auto fail = [&](const char* message) {
      if (!has_failed_.exchange(true)) failure_ = message;
    };
    std::optional<Subnormals> mode;
    if (flushes_) mode.emplace(Subnormals::kKept);
    try {
      if (!has_failed_) work();
    } catch (const std::exception& error) {
      fail(error.what());
    } catch (...) {
      fail("A function that the program called threw something that is no std::exception.");
    }
    return has_failed_ ? 1 : 0;
  }

  // Only generated code flushes. Threads, which other programs share, must not start with it on.
  static void FlushedParallel(Context* context, Task task, void* const* arguments, int64_t count) {
    const Task flushed = [](void* const* both, int64_t index) {
      const Subnormals mode(Subnormals::kFlushed);
      (*static_cast<Task*>(both[0]))(*static_cast<void* const**>(both[1]), index);
    };
    const std::array<void*, 2> both = {static_cast<void*>(&task), static_cast<void*>(&arguments)};
    const Subnormals mode(Subnormals::kKept);
    PoolParallel(context, flushed, both.data(), count);
  }

  static int32_t CallExternal(Context* context, int64_t index, void* const* arguments) {
    auto& self = static_cast<StageRunner&>(*context);
    return self.Attempt([&] { self.calls_[index](arguments); });
  }

  static int32_t CallProbe(Context* context, int64_t launch, int64_t is_after,
                           void* const* arguments) {
    auto& self = static_cast<StageRunner&>(*context);
    return self.Attempt([&] { self.probe_(launch, is_after != 0, arguments); });
  }

  bool flushes_;  // Subnormal numbers.
  const Probe& probe_;
  codegen::Entry entry_;
  Array arena_;
  std::vector<ExternalCall> calls_;
  std::atomic<bool> has_failed_ = false;
  std::string failure_;
};

// One block, in the order of use, so that it is on huge pages and one kernel prefetches the next.
using Prepared = Array;
using Versions = std::vector<uint64_t>;

// Prepared weights, for as long as any runner uses them. Threads, and programs for other batch
// sizes, thereby share one copy.
class PreparedCache {
 public:
  static PreparedCache& Instance() {
    static auto* const cache = new PreparedCache;
    return *cache;
  }

  std::shared_ptr<const Prepared> Find(const Versions& versions, const std::string& transform) {
    const std::scoped_lock lock(mutex_);
    for (auto [entry, end] = entries_.equal_range(versions); entry != end; ++entry) {
      if (entry->second.transform != transform) continue;
      if (auto prepared = entry->second.prepared.lock()) return prepared;
    }
    return nullptr;
  }

  void Insert(const Versions& versions, const std::string& transform,
              const std::shared_ptr<const Prepared>& prepared) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(entries_, [](const auto& entry) { return entry.second.prepared.expired(); });
    entries_.emplace(versions, Entry{transform, prepared});
  }

 private:
  struct Entry {
    std::string transform;
    std::weak_ptr<const Prepared> prepared;
  };

  std::mutex mutex_;
  std::multimap<Versions, Entry> entries_;
};

// A runner's hold on its prepared weights. A write to their variables ends it at once, since the
// runner may not be called again for long. The lock keeps them through a run that is under way.
class Hold final : public Dependent {
 public:
  // NOLINTBEGIN(readability-identifier-naming): for std::lock_guard.
  void lock() {
    while (is_locked_.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() { is_locked_.clear(std::memory_order_release); }
  // NOLINTEND(readability-identifier-naming)

  void Invalidate() override {
    if (is_locked_.test_and_set(std::memory_order_acquire)) return;
    const std::shared_ptr<const Prepared> stale = std::move(prepared);
    unlock();
  }

  std::shared_ptr<const Prepared> prepared;

 private:
  std::atomic_flag is_locked_;
};

class NativeRunner : public Runner {
 public:
  NativeRunner(std::shared_ptr<const Executable> owner, const NativeProgram& program,
               std::vector<std::shared_ptr<Storage>> variables)
      : Runner(owner->signature().symbols),
        owner_(std::move(owner)),
        program_(program),
        variables_(std::move(variables)),
        run_(program.run, program, sizes_.data(),
             std::ranges::count(owner_->signature().updated, true) > 0),
        buffers_(program.is_variable.size() + owner_->signature().outputs.size() +
                 program.prepare.results.size()) {
    for (const ir::Type& type : program.prepare.results) {
      offsets_.push_back(offsets_.back() + ir::AlignedBytes(type.bytes()));
    }
    for (size_t slot = 0; slot < program.is_variable.size(); ++slot) {
      (program.is_variable[slot] ? variable_slots_ : input_slots_).push_back(&buffers_[slot]);
    }
    output_slots_ = buffers_.data() + program.is_variable.size();
  }

  absl::Status RunAtSizes(std::span<const void* const> inputs, std::span<void* const> outputs,
                          bool sizes_have_changed) override {
    const std::lock_guard lock(*hold_);
    if (sizes_have_changed || !has_arena_) {
      if (absl::Status status = ReserveArena(); !status.ok()) return status;
    }
    // A program that updates a variable makes a later version itself, and so always looks again.
    if (const uint64_t latest = Storage::LatestVersion(); latest != seen_ || HasLostPrepared()) {
      if (absl::Status status = PrepareIfStale(); !status.ok()) return status;
      for (size_t i = 0; i < variables_.size(); ++i) *variable_slots_[i] = Address(i);
      seen_ = latest;
    }
    for (size_t i = 0; i < inputs.size(); ++i) *input_slots_[i] = const_cast<void*>(inputs[i]);
    for (size_t i = 0; i < outputs.size(); ++i) output_slots_[i] = outputs[i];
    return program_.probe_may_fail ? RunOrRestore() : run_.Run(buffers_);
  }

  absl::Status Prepare() override {
    const std::lock_guard lock(*hold_);
    return PrepareIfStale();
  }

  void ReleaseArena() override { run_.ReleaseArena(); }

 private:
  absl::Status ReserveArena() try {
    has_arena_ = false;
    const ir::Dim& bytes = program_.run.arena_bytes;
    const ir::Bindings sizes = owner_->signature().symbols.Bind(sizes_.data(), sizes_.size());
    run_.Reserve(bytes.Substitute(sizes).most(), bytes.most());
    has_arena_ = true;
    return absl::OkStatus();
  } catch (const Error& error) {
    return absl::ResourceExhaustedError(error.what());
  }

  absl::Status PrepareIfStale() {
    if (!IsStale()) return absl::OkStatus();
    const Preparation& prepare = program_.prepare;
    std::shared_ptr<const Prepared>& prepared = hold_->prepared;
    prepared.reset();
    versions_.clear();
    for (const size_t variable : prepare.variables) {
      versions_.push_back(variables_[variable]->version());
      variables_[variable]->AddDependent(hold_);
    }
    prepared = PreparedCache::Instance().Find(versions_, prepare.transform);
    if (!prepared) {
      try {
        prepared = RunPreparation();
      } catch (const Error& error) {
        return absl::ResourceExhaustedError(error.what());
      }
      PreparedCache::Instance().Insert(versions_, prepare.transform, prepared);
    }
    std::ranges::copy(PartsOf(*prepared), buffers_.end() - std::ssize(prepare.results));
    return absl::OkStatus();
  }

  absl::Status RunOrRestore() {
    std::vector<std::pair<Storage*, Array>> before;
    for (size_t i = 0; i < variables_.size(); ++i) {
      if (owner_->signature().updated[i])
        before.emplace_back(variables_[i].get(), variables_[i]->contents().Clone());
    }
    const absl::Status status = run_.Run(buffers_);
    if (status.ok()) return status;
    for (const auto& [storage, value] : before)
      std::copy_n(value.bytes(), value.byte_size(), storage->Write());
    return status;
  }

  void* Address(size_t variable) const {
    Storage& storage = *variables_[variable];
    return owner_->signature().updated[variable]
               ? storage.Write()
               : const_cast<std::byte*>(storage.contents().bytes());
  }

  bool HasLostPrepared() const {
    return !hold_->prepared && program_.prepare.stage.entry != nullptr;
  }

  bool IsStale() const {
    const auto version = [&](size_t variable) { return variables_[variable]->version(); };
    return HasLostPrepared() ||
           !std::ranges::equal(program_.prepare.variables, versions_, {}, version);
  }

  std::vector<void*> PartsOf(const Prepared& prepared) const {
    std::vector<void*> parts;
    for (size_t i = 0; i + 1 < offsets_.size(); ++i) {
      parts.push_back(const_cast<std::byte*>(prepared.bytes() + offsets_[i]));
    }
    return parts;
  }

  std::shared_ptr<const Prepared> RunPreparation() const {
    auto prepared = std::make_shared<Prepared>(Bytes(offsets_.back()));
    std::vector<void*> buffers;
    for (const size_t variable : program_.prepare.variables) buffers.push_back(Address(variable));
    std::ranges::copy(PartsOf(*prepared), std::back_inserter(buffers));
    Check(StageRunner(program_.prepare.stage, program_).Run(buffers));
    return prepared;
  }

  std::shared_ptr<const Executable> owner_;
  const NativeProgram& program_;
  std::vector<std::shared_ptr<Storage>> variables_;
  StageRunner run_;
  bool has_arena_ = program_.run.arena_bytes.constant().has_value();
  std::vector<void*> buffers_;
  std::vector<void**> input_slots_, variable_slots_;  // Among those.
  void** output_slots_;
  std::optional<uint64_t> seen_;  // The latest version when the variables were last looked at.
  const std::shared_ptr<Hold> hold_ = std::make_shared<Hold>();
  // Where each result begins in the prepared block, then where the last ends.
  ir::Dims offsets_ = {0};
  Versions versions_;  // Those that it was made from.
};

class Native : public Executable {
 public:
  Native(Signature signature, NativeProgram program)
      : Executable(std::move(signature)), program_(std::move(program)) {}

  bool IsOnlyPrepared(size_t variable) const override { return program_.only_prepared[variable]; }

  Footprint footprint() const override {
    constexpr int64_t kCodeAndLinker = 256 << 10;  // Measured on small models, where it matters.
    Footprint bytes = {.each = program_.run.arena_bytes, .shared = kCodeAndLinker};
    for (const ir::Type& type : program_.prepare.results) bytes.shared += type.bytes();
    return bytes;
  }

 private:
  std::unique_ptr<Runner> NewRunner(
      std::vector<std::shared_ptr<Storage>> variables) const override {
    return std::make_unique<NativeRunner>(shared_from_this(), program_, std::move(variables));
  }

  NativeProgram program_;
};

}  // namespace

std::shared_ptr<const Executable> NativeExecutable(Signature signature, NativeProgram program) {
  return std::make_shared<Native>(std::move(signature), std::move(program));
}

}  // namespace kerf::runtime
