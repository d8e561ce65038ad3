#include "Driver/Devices.h"

#include "Driver/Calibrations.h"
#include "Driver/Files.h"
#include "Driver/Session.h"
#include "Frontend/Workspace.h"
#include "Support/Text.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/FileUtilities.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Process.h>
#include <llvm/Support/Program.h>
#include <llvm/Support/VirtualFileSystem.h>

#include <chrono>
#include <csignal>
#include <future>
#include <mutex>
#include <thread>

namespace willfit {

static std::string environment(StringRef name) {
  return llvm::sys::Process::GetEnv(name).value_or("");
}

static int timeoutSeconds() {
  std::string text = environment("WILLFIT_SMI_TIMEOUT");
  int seconds = 10;
  if (!text.empty() && (StringRef(text).getAsInteger(10, seconds) || seconds < 1))
    fail(Diag::InvalidSetting, "WILLFIT_SMI_TIMEOUT must be a positive number of seconds, not `{}`",
         text);
  return seconds;
}

/// Polls, because LLVM's own time limit is an alarm signal, which another thread may take.
static int waitFor(const llvm::sys::ProcessInfo &child, int seconds) {
  using Clock = std::chrono::steady_clock;
  for (auto deadline = Clock::now() + std::chrono::seconds(seconds); Clock::now() < deadline;) {
    std::string error;
    llvm::sys::ProcessInfo state = llvm::sys::Wait(child, 0, &error);
    if (state.ReturnCode < 0)
      fail(Diag::InvalidSetting, "nvidia-smi failed: {}", error);
    if (state.Pid != 0)
      return state.ReturnCode;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  // A process that is stuck in the driver may never die, so it is not waited for.
  ::kill(child.Pid, SIGKILL);
  fail(Diag::InvalidSetting,
       "nvidia-smi did not answer in {}; the driver may be stuck, or WILLFIT_SMI_TIMEOUT too short",
       counted(seconds, "second"));
}

/// Gives the exit status and both output streams, since nvidia-smi reports errors on either.
static std::pair<int, std::string> runNvidiaSmi(StringRef fields) {
  int seconds = timeoutSeconds();
  llvm::ErrorOr<std::string> program = llvm::sys::findProgramByName("nvidia-smi");
  if (!program)
    fail(Diag::InvalidSetting, "nvidia-smi is not on the PATH, so the local GPUs are unknown; "
                               "`willfit devices` lists the cards that need no driver");
  llvm::SmallString<128> capture;
  if (std::error_code error = llvm::sys::fs::createTemporaryFile("willfit", "csv", capture))
    fail(Diag::InvalidSetting, "cannot make a temporary file for nvidia-smi: {}", error.message());
  llvm::FileRemover remover(capture);
  std::string query = fmt::format("--query-gpu={}", fields);
  std::string error;
  bool hasFailed = false;
  llvm::sys::ProcessInfo child = llvm::sys::ExecuteNoWait(
      *program, {*program, query, "--format=csv,noheader,nounits"}, std::nullopt,
      {StringRef(""), capture.str(), capture.str()}, 0, &error, &hasFailed);
  if (hasFailed)
    fail(Diag::InvalidSetting, "cannot run `{}`: {}", *program, error);
  int status = waitFor(child, seconds);
  auto output = llvm::MemoryBuffer::getFile(capture);
  return {status, output ? (*output)->getBuffer().str() : ""};
}

static std::vector<LocalGpu> askNvidiaSmi() {
  SmallVector<StringRef> fields(ArrayRef<StringRef>{OptionalGpuFields});
  int status = 0;
  std::string output;
  // An old driver refuses the first field that it does not know, by name.
  for (size_t asked = SIZE_MAX; fields.size() < asked;) {
    asked = fields.size();
    std::tie(status, output) =
        runNvidiaSmi(NeededGpuFields.str() +
                     joinMapped(fields, [](StringRef field) { return "," + field.str(); }, ""));
    llvm::erase_if(
        fields, [&](StringRef field) { return status != 0 && StringRef(output).contains(field); });
  }
  // One card that has fallen off the bus makes the status non-zero, and the rest are still listed.
  std::vector<LocalGpu> gpus = parseLocalGpus(output, fields);
  if (!gpus.empty())
    return gpus;
  std::string said = printable(StringRef(output).trim().split('\n').first.trim().take_front(200));
  fail(Diag::InvalidSetting, "nvidia-smi {}{}",
       status == 0 ? "lists no GPU" : fmt::format("failed with status {}", status),
       said.empty() ? "" : ": " + said);
}

/// The future keeps a failure too, so that a sweep waits for a stuck driver only once.
std::vector<LocalGpu> localGpus() {
  static const std::shared_future<std::vector<LocalGpu>> Answer =
      std::async(std::launch::deferred, askNvidiaSmi);
  return Answer.get();
}

static std::string askDriverVersion() try {
  auto [status, output] = runNvidiaSmi("driver_version");
  StringRef version = StringRef(output).trim().split('\n').first.trim();
  bool isVersion = version.find_first_not_of("0123456789.") == StringRef::npos;
  return status == 0 && isVersion ? version.str() : "";
} catch (const Failure &) {
  return "";
}

std::string localDriverVersion() {
  static const std::string Version = askDriverVersion();
  return Version;
}

std::string configPath(StringRef file) {
  std::string folder = environment("XDG_CONFIG_HOME");
  if (std::string home = environment("HOME"); folder.empty() && !home.empty())
    folder = home + "/.config";
  return folder.empty() ? "" : fmt::format("{}/willfit/{}", folder, file);
}

/// Empty if the user has none. A file that is asked for by name must exist.
static std::string userDevicesPath() {
  if (std::string named = environment("WILLFIT_DEVICES"); !named.empty())
    return named;
  std::string path = configPath("devices.csv");
  return llvm::sys::fs::exists(path) ? path : "";
}

llvm::Error prepareCatalog(DeviceCatalog &catalog) {
  catalog.queryLocal = localGpus;
  catalog.amend = applyCalibration;
  catalog.cuda = {llvm::sys::Process::GetEnv("CUDA_VISIBLE_DEVICES"),
                  environment("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"};
  std::string path = userDevicesPath();
  if (path.empty())
    return llvm::Error::success();
  llvm::Expected<std::string> csv = readModelFile(*llvm::vfs::getRealFileSystem(), path);
  if (!csv)
    return csv.takeError();
  try {
    catalog.extend(*csv, path);
  } catch (const Failure &failure) {
    return llvm::createStringError(failure.message);
  }
  static std::once_flag isSaid;
  std::call_once(isSaid, [&] { llvm::for_each(catalog.warnings, printWarning); });
  return llvm::Error::success();
}

} // namespace willfit
