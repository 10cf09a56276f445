#include "runtime/native.h"

#include <algorithm>
#include <exception>
#include <map>
#include <mutex>
#include <utility>

#include "kerf/ir/error.h"
#include "runtime/openmp.h"

namespace kerf::runtime {
namespace {

Array Bytes(int64_t count) { return Array::Uninitialized({count}, DType::kUInt8); }

// A stage with an arena and external calls of its own.
class StageRunner : private codegen::Context {
 public:
  explicit StageRunner(const Stage& stage)
      : Context{OpenMpParallel, CallExternal},
        entry_(stage.entry),
        arena_(Bytes(stage.arena_bytes)) {
    for (const ExternalKernel& kernel : stage.externals) calls_.push_back(kernel());
  }

  absl::Status Run(const std::vector<void*>& buffers) {
    if (entry_(this, buffers.data(), arena_.bytes()) == 0) return absl::OkStatus();
    return absl::UnknownError(failure_);
  }

 private:
  // No exception may cross generated code.
  static int32_t CallExternal(Context* context, int64_t index, void* const* arguments) noexcept {
    auto& self = static_cast<StageRunner&>(*context);
    try {
      self.calls_[index](arguments);
      return 0;
    } catch (const std::exception& error) {
      self.failure_ = error.what();
    } catch (...) {
      self.failure_ =
          "A function that the program called threw something that is no std::exception.";
    }
    return 1;
  }

  codegen::Entry entry_;
  Array arena_;
  std::vector<ExternalCall> calls_;
  std::string failure_;
};

using Prepared = std::vector<Array>;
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

class NativeRunner : public Runner {
 public:
  NativeRunner(std::shared_ptr<const Executable> owner, const NativeProgram& program,
               std::vector<std::shared_ptr<Storage>> variables)
      : owner_(std::move(owner)),
        program_(program),
        variables_(std::move(variables)),
        run_(program.run),
        buffers_(program.is_variable.size() + owner_->signature().outputs.size() +
                 program.prepare.results.size()) {}

  absl::Status Run(std::span<const void* const> inputs, std::span<void* const> outputs) override {
    const OpenMpThreads threads(program_.threads);
    if (IsStale()) {
      if (absl::Status status = Prepare(); !status.ok()) return status;
    }
    auto buffer = buffers_.begin();
    auto input = inputs.begin();
    size_t variable = 0;
    for (const bool is_variable : program_.is_variable) {
      *buffer++ = is_variable ? Address(variable++) : const_cast<void*>(*input++);
    }
    std::ranges::copy(outputs, buffer);
    return run_.Run(buffers_);
  }

 private:
  void* Address(size_t variable) const {
    Storage& storage = *variables_[variable];
    return owner_->signature().updated[variable]
               ? storage.Write()
               : const_cast<std::byte*>(storage.contents().bytes());
  }

  bool IsStale() const {
    if (program_.prepare.stage.entry == nullptr) return false;
    const auto version = [&](size_t variable) { return variables_[variable]->version(); };
    return !prepared_ || !std::ranges::equal(program_.prepare.variables, versions_, {}, version);
  }

  absl::Status Prepare() {
    const Preparation& prepare = program_.prepare;
    prepared_.reset();
    versions_.clear();
    for (const size_t variable : prepare.variables)
      versions_.push_back(variables_[variable]->version());
    prepared_ = PreparedCache::Instance().Find(versions_, prepare.transform);
    if (!prepared_) {
      auto results = std::make_shared<Prepared>();
      std::vector<void*> buffers;
      for (const size_t variable : prepare.variables) buffers.push_back(Address(variable));
      try {
        for (const ir::Type& type : prepare.results) {
          buffers.push_back(results->emplace_back(Bytes(type.bytes())).bytes());
        }
        if (absl::Status status = StageRunner(prepare.stage).Run(buffers); !status.ok())
          return status;
      } catch (const Error& error) {
        return absl::ResourceExhaustedError(error.what());
      }
      prepared_ = std::move(results);
      PreparedCache::Instance().Insert(versions_, prepare.transform, prepared_);
    }
    std::ranges::transform(
        *prepared_, buffers_.end() - std::ssize(*prepared_),
        [](const Array& array) { return const_cast<std::byte*>(array.bytes()); });
    return absl::OkStatus();
  }

  std::shared_ptr<const Executable> owner_;
  const NativeProgram& program_;
  std::vector<std::shared_ptr<Storage>> variables_;
  StageRunner run_;
  std::vector<void*> buffers_;
  std::shared_ptr<const Prepared> prepared_;
  Versions versions_;  // Those that `prepared_` was made from.
};

class Native : public Executable {
 public:
  Native(Signature signature, NativeProgram program)
      : Executable(std::move(signature)), program_(std::move(program)) {}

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
