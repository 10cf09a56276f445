#include "python/callbacks.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <map>

#include "kerf/base/cancellation.h"
#include "kerf/graph/option_list.h"
#include "kerf/training/callbacks/callbacks.h"

namespace kerf::python {
namespace {

class Hooks final : public Callback {
 public:
  explicit Hooks(nb::handle hooks) : hooks_(nb::cast<decltype(hooks_)>(hooks)) {}

 private:
  // It takes the GIL only for a hook that is there.
  template <typename... Arguments>
  void Call(std::string_view name, const Arguments&... arguments) const {
    const auto hook = hooks_.find(name);
    if (hook == hooks_.end()) return;
    const WithGil gil;
    CallPython(hook->second, arguments...);
  }

  void OnTrainBegin() override { Call("on_train_begin", params().steps); }
  void OnTrainEnd(const Logs& logs) override { Call("on_train_end", logs); }
  void OnEpochBegin(int64_t epoch) override { Call("on_epoch_begin", epoch); }
  void OnEpochEnd(int64_t epoch, Logs& logs) override {
    const WithGil gil;
    const auto hook = hooks_.find("on_epoch_end");
    if (hook != hooks_.end()) logs = nb::cast<Logs>(CallPython(hook->second, epoch, logs));
  }
  void OnTrainBatchBegin(int64_t batch) override { Call("on_train_batch_begin", batch); }
  void OnTrainBatchEnd(int64_t batch) override { Call("on_train_batch_end", batch); }
  void OnTestBegin() override { Call("on_test_begin", params().steps); }
  void OnTestEnd(const Logs& logs) override { Call("on_test_end", logs); }
  void OnTestBatchBegin(int64_t batch) override { Call("on_test_batch_begin", batch); }
  void OnTestBatchEnd(int64_t batch) override { Call("on_test_batch_end", batch); }
  void OnPredictBegin() override { Call("on_predict_begin", params().steps); }
  void OnPredictEnd() override { Call("on_predict_end"); }
  void OnPredictBatchBegin(int64_t batch) override { Call("on_predict_batch_begin", batch); }
  void OnPredictBatchEnd(int64_t batch) override { Call("on_predict_batch_end", batch); }

  // Python's callbacks are told apart in a backup by their classes.
  std::string class_name() const override {
    const WithGil gil;
    const auto hook = hooks_.find("class_name");
    return hook == hooks_.end() ? "Hooks" : nb::cast<std::string>(CallPython(hook->second));
  }
  std::vector<Array> GetState() const override {
    const WithGil gil;
    const auto hook = hooks_.find("get_state");
    if (hook == hooks_.end()) return {};
    Loan loan;
    return loan.Borrow(CallPython(hook->second))
        .Map([](const Array& lent) { return lent.Clone(); })
        .Flatten();
  }
  void SetState(const std::vector<Array>& state) override {
    const WithGil gil;
    Call("set_state", ToPython(Arrays(state)));
  }

  std::map<std::string, nb::object, std::less<>> hooks_;
};

class Signals final : public Callback {
  void OnTrainBatchBegin(int64_t /*batch*/) override { CheckSignals(); }
  void OnTestBatchBegin(int64_t /*batch*/) override { CheckSignals(); }
  void OnPredictBatchBegin(int64_t /*batch*/) override { CheckSignals(); }
};

}  // namespace

// The package has checked the names of the options.
Ref<Callback> BuiltInCallback(const std::string& name, const std::string& json) {
  const Config config = Config::FromJson(json);
  OptionList read(&config, nullptr);
  if (name == "EarlyStopping") {
    callbacks::EarlyStoppingOptions o;
    read("monitor", o.monitor)("min_delta", o.min_delta)("patience", o.patience)("mode", o.mode);
    read("verbose", o.verbose)("baseline", o.baseline)("start_from_epoch", o.start_from_epoch);
    read("restore_best_weights", o.restore_best_weights);
    return callbacks::EarlyStopping(o);
  }
  if (name == "ModelCheckpoint") {
    callbacks::ModelCheckpointOptions o;
    read("monitor", o.monitor)("verbose", o.verbose)("mode", o.mode)("save_freq", o.save_freq);
    read("save_best_only", o.save_best_only)("save_weights_only", o.save_weights_only);
    read("initial_value_threshold", o.initial_value_threshold);
    return callbacks::ModelCheckpoint(config.Get<std::string>("filepath"), o);
  }
  if (name == "ReduceLROnPlateau") {
    callbacks::ReduceLROnPlateauOptions o;
    read("monitor", o.monitor)("factor", o.factor)("patience", o.patience)("verbose", o.verbose);
    read("mode", o.mode)("min_delta", o.min_delta)("cooldown", o.cooldown)("min_lr", o.min_lr);
    return callbacks::ReduceLROnPlateau(o);
  }
  if (name == "BackupAndRestore") {
    callbacks::BackupAndRestoreOptions o;
    read("save_freq", o.save_freq)("delete_checkpoint", o.delete_checkpoint);
    return callbacks::BackupAndRestore(config.Get<std::string>("backup_dir"), o);
  }
  if (name == "TensorBoard") {
    callbacks::TensorBoardOptions o;
    read("write_graph", o.write_graph)("update_freq", o.update_freq);
    return callbacks::TensorBoard(config.Get<std::string>("log_dir"), o);
  }
  if (name == "CSVLogger") {
    const auto separator = config.Get<std::string>("separator");
    read.Require(separator.size() == 1, "CSVLogger's separator must be one character");
    return callbacks::CSVLogger(config.Get<std::string>("filename"),
                                {separator[0], config.Get<bool>("append")});
  }
  if (name == "TerminateOnNaN") return callbacks::TerminateOnNaN({config.Get<bool>("raise_error")});
  throw Error("Kerf has no callback " + name + ".");
}

Callbacks CallbacksFrom(const nb::list& described) {
  Callbacks callbacks;
  for (const nb::handle item : described) {
    callbacks.push_back(nb::isinstance<nb::dict>(item) ? Ref<Callback>(Make<Hooks>(item))
                                                       : nb::cast<Ref<Callback>>(item));
  }
  return callbacks;
}

void CheckSignalsInCompiles() {
  // A compile would take a python_error, which is a std::exception, for a failure of its own.
  struct Raised {
    nb::python_error error;
  };
  SetCancellationCheck([] {
    try {
      CheckSignals();
    } catch (nb::python_error& error) {
      throw Raised{std::move(error)};
    }
  });
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (Raised& raised) {
      raised.error.restore();
    }
  });
}

Ref<Callback> SignalCheck() { return Make<Signals>(); }

Samples SamplesFrom(nb::handle tuple, Loan& loan) {
  return {loan.Borrow(tuple[0]), loan.Borrow(tuple[1]), loan.Borrow(tuple[2])};
}

Data DataFrom(nb::handle source, Loan& loan) {
  if (source.is_none()) return {};
  if (nb::isinstance<nb::tuple>(source)) return SamplesFrom(source, loan);
  // Python's code runs on the caller's thread, as it would in Keras, and so one batch at a time.
  const auto next = [source, batch = std::make_shared<Loan>()]() -> std::optional<Samples> {
    const WithGil gil;
    *batch = {};
    const nb::object tuple = CallPython(source);
    return tuple.is_none() ? std::nullopt : std::optional(SamplesFrom(tuple, *batch));
  };
  return {next, {.prefetch = 0}};
}

}  // namespace kerf::python
