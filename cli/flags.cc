#include "cli/flags.h"

#include <absl/strings/numbers.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "runtime/thread_pool.h"

namespace kerf::cli {
namespace {

using runtime::kMostThreads;

// CLI11's own check would quote the whole range of double.
CLI::Validator Positive() {
  const auto check = [](const std::string& text) {
    double number = 0;
    return absl::SimpleAtod(text, &number) && number > 0 && std::isfinite(number)
               ? ""
               : "must be a positive number, not " + text;
  };
  return {check, ""};
}

CLI::Validator ForEmptyCells() {
  const auto check = [](const std::string& text) {
    double number = 0;
    const bool is_known = text == "refuse" || text == "drop" || text == "mean" ||
                          (absl::SimpleAtod(text, &number) && std::isfinite(number));
    return is_known ? "" : "must be refuse, drop, mean or a number, not " + text;
  };
  return {check, ""};
}

void AddFills(const std::vector<std::string>& flags, DataFileOptions& reading) {
  for (const std::string& flag : flags) {
    const size_t equals = flag.rfind('=');
    if (equals == std::string::npos)
      throw CLI::ValidationError("--fill", "must be COLUMN=mean or COLUMN=VALUE, not " + flag);
    reading.fills[flag.substr(0, equals)] = flag.substr(equals + 1);
  }
}

// Declares a subcommand's flags, a group at a time.
class Command {
 public:
  Command(CLI::App& app, Flags& flags, const char* name, void (*action)(const Flags&),
          const char* description, bool takes_model = true)
      : command_(*app.add_subcommand(name, description)), flags_(flags) {
    command_.callback([action, &flags] { action(flags); });
    if (!takes_model) return;
    Required("MODEL", flags.model,
             "A .keras, .h5 or .onnx file, a JSON config, or IR with its constants");
    Option("--weights", flags.weights, "A file to take the weights from");
    Option("--plugin", flags.plugins, "A library that registers C++ layers; may be repeated");
    Option("--inputs", flags.cut_inputs, "Start at the outputs of these layers: a,b=None,20");
    Option("--outputs", flags.cut_outputs, "Stop at the outputs of these layers: c,d");
  }

  Command& Example(const std::string& arguments) {
    command_.footer("Example:\n  kerf " + command_.get_name() + " " + arguments);
    return *this;
  }

  template <typename T>
  Command& Option(const char* name, T& value, const char* help,
                  const CLI::Validator& check = CLI::Validator()) {
    command_.add_option(name, value, help)->check(check)->allow_extra_args(false);
    return *this;
  }
  Command& Required(const char* name, std::string& value, const char* help) {
    command_.add_option(name, value, help)->required();
    return *this;
  }
  Command& Flag(const char* name, bool& value, const char* help) {
    command_.add_flag(name, value, help);
    return *this;
  }

  // The latest flag means nothing without `other`.
  Command& Needs(const char* other) {
    command_.get_options().back()->needs(other);
    return *this;
  }
  // Nor with any of `others`.
  Command& Excludes(std::initializer_list<const char*> others) {
    for (const char* other : others) command_.get_options().back()->excludes(other);
    return *this;
  }
  template <typename T>
  Command& List(const char* name, std::vector<T>& values, const char* help) {
    command_.add_option(name, values, help)->delimiter(',')->allow_extra_args(false);
    return *this;
  }
  // As --help does, it ends the program.
  Command& Prints(const char* name, void (*print)(), const char* help) {
    const auto answer = [print] {
      print();
      throw CLI::Success();
    };
    command_.add_flag_callback(name, answer, help)->trigger_on_parse();
    return *this;
  }
  Command& Character(const char* name, std::optional<char>& value, const char* help,
                     const std::map<std::string, char>& choices) {
    const auto choose = [&value, choices](const std::string& text) { value = choices.at(text); };
    command_.add_option_function<std::string>(name, choose, help)->check(CLI::IsMember(choices));
    return *this;
  }

  Command& ReadsTables() {
    DataFileOptions& csv = flags_.reading;
    Option("--feature", csv.features, "A CSV column for the inputs; may be repeated");
    Option("--ignore", csv.ignored, "A CSV column to leave out; may be repeated");
    Option("--empty", csv.empty,
           "For empty CSV cells: refuse, drop the row, mean, or a number to fill in",
           ForEmptyCells());
    const auto fill = [&csv](const std::vector<std::string>& flags) { AddFills(flags, csv); };
    command_
        .add_option_function<std::vector<std::string>>(
            "--fill", fill, "The same for one column: age=mean or town=Leeds; may be repeated")
        ->allow_extra_args(false);
    Option("--date", csv.series.date, "A CSV column of dates, which orders the rows");
    Option("--date-order", csv.series.date_order, "dmy or mdy, for dates such as 01/02/2024",
           CLI::IsMember({"dmy", "mdy"}));
    List("--calendar", csv.series.calendar, "Features from the date: hour,weekday,month,yearday");
    Option("--window", csv.series.window, "The rows, or the frames of a sound, in a sample",
           Positive());
    Option("--horizon", csv.series.horizon, "How many rows after a window its target is (1)");
    Flag("!--no-header", csv.header, "The CSV columns have no names, and are 0, 1, ...");

    Character("--separator", csv.separator,
              "Between CSV cells: a comma, a semicolon, |, space or tab; by default what fits",
              {{",", ','}, {";", ';'}, {"|", '|'}, {"tab", '\t'}, {"space", ' '}});
    return Character("--decimal", csv.decimal, "The decimal mark in CSV: a point or a comma",
                     {{".", '.'}, {",", ','}});
  }
  Command& ReadsTargets() {
    return Required("--data", flags_.data,
                    "An .npz, .npy, IDX, CSV or WAV file, or a folder of images or sounds")
        .FindsTargets();
  }
  Command& FindsTargets() {
    Option("--labels", flags_.reading.labels,
           "The targets for .npy, IDX or WAV data, once for each output");
    Option("--target", flags_.reading.targets, "A CSV column of targets; may be repeated");
    Option("--class", flags_.reading.classes,
           "Names the classes in order, in place of the model's names");
    return ReadsTables();
  }
  Command& Validates() {
    Fit({"validation_split"}, CLI::Range(0.0, 1.0));
    Option("--validation-data", flags_.validation_data, "Other data to evaluate on");
    Option("--validation-labels", flags_.validation_labels, "Its targets, for .npy, IDX or WAV")
        .Needs("--validation-data");
    return Fit({"validation_freq"}, Positive());
  }
  Command& KeepsRecords() {
    Option("--monitor", flags_.monitor, "What says which epoch is best (val_loss, or loss)");
    Option("--patience", flags_.patience,
           "Stop after N epochs that are no better, and keep the best", Positive());
    Option("--checkpoint", flags_.checkpoint, "Save after each epoch; may hold {epoch:02d}");
    Flag("--best-only", flags_.best_only, "Save a checkpoint only if it is the best")
        .Needs("--checkpoint");
    Flag("--resume", flags_.resume, "Keep a backup, and go on from it if there is one");
    Option("--backup-dir", flags_.backup_dir, "Its folder (OUT.backup); implies --resume");
    Option("--backup-every", flags_.backup_every,
           "Back up every N steps, not each epoch; implies --resume", Positive());
    Option("--history", flags_.history, "A JSON file for each epoch's loss and metrics");
    Option("--csv-log", flags_.csv_log, "The same as CSV, written as training goes");
    Option("--tensorboard", flags_.tensorboard, "A folder for TensorBoard's logs");
    return Fit({"verbose"});
  }

  // The flags of the options that have these keywords.
  using Keywords = std::initializer_list<std::string_view>;
  template <typename Options>
  Command& Among(Options& options, Keywords keywords, const CLI::Validator& check) {
    options.ForEach([&](auto& field, std::string_view keyword, const char* flag, const char* help) {
      if (std::ranges::count(keywords, keyword) == 0) return;
      Add(flag, field, help);
      command_.get_options().back()->transform(check);
    });
    return *this;
  }
  Command& Runtime(Keywords keywords, const CLI::Validator& check = {}) {
    return Among(flags_.runtime, keywords, check);
  }
  Command& Fit(Keywords keywords, const CLI::Validator& check = {}) {
    return Among(flags_.fit, keywords, check);
  }
  Command& Library(Keywords keywords, const CLI::Validator& check = {}) {
    return Among(flags_.library, keywords, check);
  }

  Command& Quantization(Keywords keywords, const CLI::Validator& check = {}) {
    return Among(flags_.quantization, keywords, check);
  }

  Command& ChoosesKernels() { return Runtime({"backend", "winograd", "precision"}); }
  Command& Compiles() {
    return ChoosesKernels()
        .Runtime({"tune", "cache", "dump_dir", "disabled_passes"})
        .Runtime({"threads"}, CLI::Range(1, kMostThreads));
  }
  Command& ChecksFinite() { return Runtime({"check_finite"}); }
  Command& Batches() {
    return Option("--batch-size", flags_.batch_size, "Samples in a batch (32)", Positive());
  }
  Command& Measures() {
    Option("--loss", flags_.losses, "In place of the file's: once for all outputs, or once each");
    Flag("--from-logits", flags_.from_logits,
         "The outputs that go into that cross-entropy are logits, and no probabilities");
    Needs("--loss");
    return Option("--metric", flags_.metrics, "In place of the file's metrics; may be repeated");
  }
  Command& Optimizes() {
    Option("--optimizer", flags_.optimizer, "A new one in place of the file's, such as adam");
    return Option("--learning-rate", flags_.learning_rate, "In place of the optimizer's",
                  Positive());
  }
  Command& MakesUpABatch() {
    Option("--batch", flags_.batch, "Samples in the batch (what the model fixes, or 1)",
           Positive());
    Option("--shape", flags_.shapes, "For an input with free axes: x0=None,224,224,3");
    return Flag("--train", flags_.train, "A training step, rather than inference")
        .Measures()
        .Optimizes();
  }
  Command& Times() {
    Option("--input", flags_.data, "An .npz file with the batch, in place of random numbers");
    Option("--seconds", flags_.seconds, "How long to measure for (2)", Positive());
    return MakesUpABatch().Compiles();
  }

 private:
  void Add(const char* flag, bool& field, const char* help) {
    Flag((field ? '!' + std::string(flag) : flag).c_str(), field, help);
  }
  void Add(const char* flag, auto& field, const char* help) { Option(flag, field, help); }
  template <typename T>
  void Add(const char* flag, std::vector<T>& field, const char* help) {
    List(flag, field, help);
  }
  void Add(const char* flag, Backend& field, const char* help) {
    Choice(flag, field, help, kBackendNames);
  }
  void Add(const char* flag, DType& field, const char* help) {
    Choice(flag, field, help, kPrecisionNames);
  }
  template <typename T>
  void Choice(const char* flag, T& field, const char* help, const auto& names) {
    const std::map<std::string, T> choices(std::begin(names), std::end(names));
    const auto choose = [&field, choices](const std::string& name) { field = choices.at(name); };
    const std::string listed =
        fmt::format("{} ({})", help, fmt::join(std::views::keys(choices), ", "));
    command_.add_option_function<std::string>(flag, choose, listed)->check(CLI::IsMember(choices));
  }

  CLI::App& command_;
  Flags& flags_;
};

}  // namespace

void Declare(CLI::App& app, Flags& flags) {
  Command(app, flags, "run", Run, "Predict")
      .Example("model.keras --input photo.jpg --output -")
      .Required("--input", flags.data,
                "An .npz, .npy, IDX, CSV or WAV file, an image, or a folder of images or sounds")
      .Required("--output", flags.output, "An .npz, .npy, .csv or .wav file, or - to print CSV")
      .Option("--keep", flags.reading.kept,
              "A CSV column to copy beside the predictions; may be repeated")
      .Runtime({"check", "check_finite", "max_sizes"})
      .ReadsTables()
      .Batches()
      .Compiles();
  Command(app, flags, "train", Train, "Train, with the file's optimizer, losses and metrics")
      .Example("model.keras --data train.npz --epochs 5 --output trained.keras")
      .ReadsTargets()
      .Required("--output", flags.output,
                "The .keras file to write, or for an ONNX model the .onnx file")
      .Fit({"epochs", "batch_size", "steps_per_epoch"}, Positive())
      .Fit({"initial_epoch", "shuffle"})
      .Option("--category", flags.reading.categories,
              "A CSV column of numbers that are categories; may be repeated")
      .Option("--seed", flags.seed, "Makes shuffling, dropout and fresh weights repeatable")
      .Option("--class-weight", flags.class_weights, "CLASS=WEIGHT; may be repeated")
      .Option("--freeze", flags.freeze,
              "Of an ONNX model, weights or nodes not to train: '*embeddings*'; may be repeated")
      .Flag("--adapt", flags.adapt,
            "First fit Normalization, Discretization and empty vocabularies to the data")
      .Flag("--distribute", flags.distribute, "Share each batch among the ranks of mpirun")
      .ChecksFinite()
      .Validates()
      .KeepsRecords()
      .Measures()
      .Optimizes()
      .Compiles();
  Command(app, flags, "evaluate", Evaluate, "Print the loss and the metrics on some data")
      .Example("model.keras --data test.npz")
      .ReadsTargets()
      .Flag("--json", flags.json, "Print one JSON object")
      .ChecksFinite()
      .Batches()
      .Measures()
      .Compiles();
  Command(app, flags, "compile", Compile,
          "Make a standalone library and its C header, or a WebAssembly module")
      .Example("model.keras --output libmodel.so")
      .Required("--output", flags.output,
                "A name that ends in .so, .a or .o, or as --target has it: .wasm, .dll, .lib, "
                ".obj, .dylib")
      .Option(
          "--shape", flags.shapes,
          "An input's sizes, with None for any batch and ..N for any size up to N: x0=None,..256")
      .Library({"prefix", "target", "cpus", "external_weights", "streaming", "train"})
      .Library({"threads"}, CLI::Range(1, kMostThreads))
      .Library({"max_ram"}, CLI::AsSizeValue(/*kb_is_1000=*/false).description("BYTES"))
      .Library({"batch_size"}, Positive())
      .Needs("--train")
      .Measures()
      .Optimizes()
      .ChoosesKernels();
  Command(app, flags, "convert", Convert, "Write a model in another format")
      .Example("old.h5 --output model.keras")
      .Required("--output", flags.output, "A name that ends in .keras, .onnx, .weights.h5 or .json")
      .Option("--shape", flags.shapes,
              "For ONNX, an input's sizes in place of its own: x0=None,224,224,3")
      .Option("--state", flags.state,
              "A library's saved state, whose trained weights the model is to get")
      .Option("--optimizer", flags.optimizer, "The one that the library was compiled with")
      .Needs("--state")
      .Option("--learning-rate", flags.learning_rate, "The rate that the library was compiled with",
              Positive())
      .Needs("--state")
      .Option("--loss", flags.losses, "The loss that the library was compiled with")
      .Needs("--state")
      .Flag("--from-logits", flags.from_logits, "If the library was compiled with it")
      .Needs("--loss");
  Command(app, flags, "quantize", Quantize, "Write a model in int8 or int4, as an ONNX file")
      .Example("model.keras --calibrate samples.npz --output small.onnx")
      .Required("--output", flags.output, "A name that ends in .onnx")
      .Option("--calibrate", flags.data,
              "Typical inputs, perhaps with targets: an .npz, .npy, IDX or CSV file, or a folder "
              "of images")
      .Quantization({"weights_only"}, CLI::IsMember({"int8", "int4"}))
      .Quantization({"block_size", "batch_size"}, Positive())
      .Quantization({"metrics", "max_drop"})
      .Option("--loss", flags.losses, "In place of the file's: once for all outputs, or once each")
      .Flag("--json", flags.json, "Print one JSON object")
      .FindsTargets()
      .Runtime({"cache"})
      .Runtime({"threads"}, CLI::Range(1, kMostThreads));
  Command(app, flags, "summary", Summary, "Print the layers, their shapes and their sizes")
      .Example("model.keras")
      .Flag("--expand-nested", flags.expand_nested, "Also list the layers of nested models");
  Command(app, flags, "ir", PrintIr, "Print the compiled program")
      .Example("model.keras --after simplify")
      .Option("--after", flags.after, "Stop after this pass; \"trace\" comes before them all")
      .Option("--before", flags.before, "Stop before this pass")
      .Excludes({"--after"})
      .Option("--diff", flags.diff, "Show what this pass changed")
      .Excludes({"--after", "--before"})
      .Flag("--remarks", flags.remarks,
            "Say which kernels were chosen, what was not fused or tiled, and why")
      .Excludes({"--diff"})
      .Option("--only", flags.only, "Show only the layer of this name")
      .Option("--emit", flags.emit, "Show the generated code: llvm or asm",
              CLI::IsMember({"llvm", "asm"}))
      .Excludes({"--after", "--before", "--diff", "--remarks", "--only"})
      .Flag("--constants", flags.constants, "Spell out constants and weights, for `kerf run`")
      .Excludes({"--remarks", "--emit"})
      .Flag("--free-sizes", flags.free_sizes,
            "Show the program for all the sizes that the inputs leave open")
      .Prints("--list-passes", PrintPasses, "List the passes, in order")
      .MakesUpABatch()
      .Compiles();
  Command(app, flags, "opt", Optimize, "Run passes on the text of a program", /*takes_model=*/false)
      .Example("program.ir --passes differentiate,simplify")
      .Required("FILE", flags.model, "IR, as `kerf ir` and --dump-dir write it")
      .List("--passes", flags.passes, "The passes to run, in order: a,b")
      .ChoosesKernels()
      .Option("--threads", flags.runtime.threads, "The number of threads to plan for",
              CLI::Range(1, kMostThreads));
  Command(app, flags, "plot", Plot, "Draw the layer graph")
      .Example("model.keras --output model.svg")
      .Required("--output", flags.output, "A name that ends in .dot or .svg")
      .Flag("--expand-nested", flags.expand_nested, "Also draw the layers of nested models");
  Command(app, flags, "view", View,
          "Write an HTML page of the layers, their kernels and their times")
      .Example("model.keras --output model.html")
      .Required("--output", flags.output, "The HTML file")
      .Times();
  Command(app, flags, "bench", Bench, "Time predictions or training steps")
      .Example("model.keras --batch 32 --threads 2")
      .Flag("--json", flags.json, "Print one JSON object")
      .Times();
  Command(app, flags, "profile", PrintProfile, "Time each kernel and each layer")
      .Example("model.keras --train")
      .Option("--trace", flags.trace, "Also write a file that Perfetto opens")
      .Flag("--json", flags.json, "Print one JSON object")
      .Times();
}

}  // namespace kerf::cli
