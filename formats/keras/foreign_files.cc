#include "formats/keras/foreign_files.h"

#include "formats/file.h"
#include "formats/onnx/onnx_file.h"
#include "kerf/base/error.h"

namespace kerf::formats {
namespace {

constexpr char kSavedModel[] =
    "It is a TensorFlow SavedModel. If Keras 2 wrote it, load it with tf_keras.models.load_model "
    "and call save(\"model.h5\"). Otherwise use the Keras model that it was exported from.";
constexpr char kCheckpoint[] =
    "It is a TensorFlow checkpoint, which holds weights and no model. Build the model in Keras 2, "
    "call load_weights, and then save(\"model.h5\").";

// The last bytes of a LevelDB table, which a checkpoint's index is.
constexpr std::string_view kTableMagic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";

}  // namespace

void RefuseForeignPath(const std::string& path) {
  if (Exists(path + "/saved_model.pb") || Exists(path + "/saved_model.pbtxt")) {
    throw Error(kSavedModel);
  }
  if (Exists(path + "/checkpoint") || (!Exists(path) && Exists(path + ".index"))) {
    throw Error(kCheckpoint);
  }
}

void RefuseForeignArchive(const std::vector<std::string>& members) {
  for (const std::string& member : members) {
    if (member.ends_with("saved_model.pb")) throw Error(kSavedModel);
    if (member.ends_with("/data.pkl")) throw Error("It is a PyTorch file, and not Keras's.");
  }
}

void RefuseForeignFile(const std::string& path, std::string_view bytes) {
  if (bytes.empty()) throw Error("The file is empty.");
  if (bytes.starts_with("version https://git-lfs")) {
    throw Error("It is a Git LFS pointer, not the file itself. Fetch it with \"git lfs pull\".");
  }
  if (bytes.size() > 4 && bytes.substr(4).starts_with("TFL3")) {
    throw Error("It is a TensorFlow Lite model. Use the Keras model that it was converted from.");
  }
  // A checkpoint's data are bare numbers, so only their name tells.
  if (bytes.ends_with(kTableMagic) || bytes.starts_with("model_checkpoint_path:") ||
      path.find(".data-00") != std::string::npos) {
    throw Error(kCheckpoint);
  }
  if (bytes.starts_with("\x08\x01\x12"))
    throw Error(kSavedModel);  // A protocol buffer of version 1.
  if (IsOnnxFile(path))
    throw Error("It is an ONNX model, whose weights fit no other. Open it by itself.");
}

}  // namespace kerf::formats
