#include "Snapshot/Site.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Path.h>

namespace willfit::snapshot {

using Owner = Frame::Owner;

StringRef nameOf(Purpose purpose) {
  static constexpr std::array<StringRef, PurposeCount> Names{
      "loading", "unknown", "workspace", "optimizer", "other", "backward", "forward"};
  return Names[static_cast<size_t>(purpose)];
}

static bool containsAny(StringRef text, ArrayRef<StringRef> parts) {
  return llvm::any_of(parts, [&](StringRef part) { return text.contains(part); });
}

/// `<stdin>`, a notebook's cells and generated code have names in angle brackets.
static bool isPython(StringRef path) {
  return path.ends_with(".py") || path.ends_with(".ipynb") || path.ends_with(".pyw") ||
         path.starts_with("<") || path.starts_with("/tmp/ipython-input");
}

/// What follows the folder that packages are installed in; empty if the file is in none.
static StringRef pathInPackages(StringRef path) {
  for (StringRef folder : {"/site-packages/", "/dist-packages/"})
    if (size_t at = path.rfind(folder); at != StringRef::npos)
      return path.substr(at + folder.size());
  return "";
}

static Owner ownerOf(StringRef path, bool isWindows) {
  if (StringRef installed = pathInPackages(path); !installed.empty())
    return installed.starts_with("torch/") ? Owner::Torch : Owner::Library;
  // PyTorch built from source, what it generates, and Python's own library say as little.
  std::string lower = "/" + path.lower();
  bool isPlumbing =
      containsAny(lower,
                  {"/torch/nn/", "/torch/autograd/", "/torch/optim/", "/torch/utils/",
                   "/torch/distributed/", "/torch/functional.py", "/torch/_", "/torchinductor_",
                   "<eval_with_key>", "<frozen ", "/lib/python3", "/lib64/python3"}) ||
      (isWindows && containsAny(lower, {"python", "conda"}) &&
       containsAny(lower, {"/lib/copy.py", "/lib/contextlib.py", "/lib/runpy.py",
                           "/lib/threading.py", "/lib/functools.py"}));
  return isPlumbing ? Owner::Torch : Owner::User;
}

static std::optional<Purpose> purposeOfPython(StringRef path, StringRef function) {
  if ((path.contains("torch/autograd/") &&
       llvm::is_contained({"backward", "grad", "_engine_run_backward"}, function)) ||
      (path.ends_with("torch/utils/checkpoint.py") &&
       llvm::is_contained({"backward", "recompute_fn", "unpack_hook"}, function)))
    return Purpose::Backward;
  if (path.contains("torch/optim/"))
    return Purpose::Optimizer;
  if (function == "forward" || function == "_call_impl")
    return Purpose::Forward;
  if (llvm::is_contained({"from_pretrained", "load_state_dict", "reset_parameters"}, function) ||
      containsAny(path, {"torch/serialization.py", "safetensors/"}) ||
      (path.contains("torch/nn/modules/") && (function == "_apply" || function == "__init__")))
    return Purpose::Loading;
  return std::nullopt;
}

static std::optional<Purpose> purposeOfNative(StringRef function) {
  if (function.starts_with("at::cuda::") &&
      containsAny(function.split('(').first, {"Workspace", "getCurrentCUDABlasHandle"}))
    return Purpose::Workspace;
  if (function.starts_with("torch::autograd::Engine::"))
    return Purpose::Backward;
  return std::nullopt;
}

/// `bmm` of `at::_ops::bmm::call(...)`, and `BmmBackward0` of that node's `apply`.
static StringRef operationOf(StringRef function) {
  StringRef name = function.split('(').first;
  if (name.consume_front("at::_ops::") && name.consume_back("::call")) {
    // An overload's name follows the operator's, as in `add_Tensor`.
    auto [stem, overload] = name.rsplit('_');
    name = !overload.empty() && llvm::isUpper(overload.front()) ? stem : name;
    name.consume_back("_dim");
    return name;
  }
  if (name.consume_front("torch::autograd::") && name.consume_back("::apply")) {
    name.consume_front("generated::");
    if (name.contains("Backward") || name == "AccumulateGrad" || name == "CopySlices")
      return name;
  }
  return "";
}

Frame::Frame(std::string fileName, int64_t line, std::string functionName)
    : file(std::move(fileName)), line(line), function(std::move(functionName)) {
  std::string slashed = file;
  llvm::replace(slashed, '\\', '/');
  StringRef path = slashed;
  if (!isPython(path)) {
    purpose = purposeOfNative(function);
    operation = operationOf(function);
    return;
  }
  owner = ownerOf(path, path != file);
  purpose = purposeOfPython(path, function);
  shortFile = pathInPackages(path);
  if (shortFile.empty())
    shortFile = path.substr(path.rfind('/', path.rfind('/')) + 1);
}

/// The innermost frame decides, since an optimizer's closure runs the model. But a checkpoint runs
/// the model within the backward pass.
static Purpose purposeOfStack(ArrayRef<const Frame *> stack) {
  std::optional<Purpose> innermost;
  bool hasPython = false;
  for (const Frame *frame : stack) {
    innermost = innermost ? innermost : frame->purpose;
    hasPython |= frame->owner != Owner::Native;
    if (frame->purpose == Purpose::Backward && innermost != Purpose::Workspace)
      return Purpose::Backward;
  }
  // On autograd's thread, a custom function's `backward` has no caller in Python but `apply`.
  if (hasPython && stack.back()->function == "apply" &&
      StringRef(stack.back()->shortFile).ends_with("autograd/function.py"))
    return Purpose::Backward;
  return innermost.value_or(stack.empty() ? Purpose::Unknown : Purpose::Other);
}

Site::Site(ArrayRef<const Frame *> stack) : purpose(purposeOfStack(stack)) {
  constexpr size_t MostCalls = 32;
  const Frame *library = nullptr;
  for (const Frame *frame : stack) {
    if (!line && !frame->operation.empty())
      operation = frame->operation;
    if (frame->owner == Owner::Native)
      continue;
    if (!line && operation.empty() && frame->owner == Owner::Torch)
      operation = frame->function == "forward" ? llvm::sys::path::stem(frame->shortFile)
                                               : StringRef(frame->function);
    if (!line || frame->owner > line->owner) {
      line = frame;
      inside = library;
    }
    if (!library && frame->owner == Owner::Library)
      library = frame;
    if (frame->owner != Owner::Torch && calls.size() < MostCalls)
      calls.push_back(frame);
  }
  std::ranges::reverse(calls);
}

} // namespace willfit::snapshot
