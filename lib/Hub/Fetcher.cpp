// A separate program fetches, since libcurl takes longer to load than most analyses do.
#include "Hub/Fetcher.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/FileUtilities.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/Program.h>
#include <llvm/Support/Signals.h>

namespace willfit::hub {

namespace fs = llvm::sys::fs;

static constexpr StringRef FetcherName = "willfit-hub";
/// The fetcher gives up on a silent server long before this.
static constexpr unsigned FetcherSeconds = 300;

llvm::Expected<std::string> runFetcher(ArrayRef<StringRef> arguments) {
  auto refuse = [](const std::string &reason) { return llvm::createStringError(reason); };
  llvm::SmallString<128> fetcher(
      fs::getMainExecutable("willfit", reinterpret_cast<void *>(&runFetcher)));
  llvm::sys::path::remove_filename(fetcher);
  llvm::sys::path::append(fetcher, FetcherName);
  if (!fs::can_execute(fetcher))
    return refuse(
        fmt::format("`{}` is not beside `willfit`; build with libcurl installed", FetcherName));
  llvm::SmallString<128> output;
  if (std::error_code error = fs::createTemporaryFile("willfit", "", output))
    return refuse("a temporary file cannot be written: " + error.message());
  llvm::FileRemover remover(output);
  llvm::sys::RemoveFileOnSignal(output);
  SmallVector<StringRef> words{fetcher};
  llvm::append_range(words, arguments);
  std::string failure;
  int status = llvm::sys::ExecuteAndWait(fetcher, words, std::nullopt,
                                         {StringRef(), output.str(), StringRef()}, FetcherSeconds,
                                         0, &failure);
  // The loader's status for a missing library, 127, comes back as -1.
  if (status == -1)
    return refuse(fmt::format("`{}` cannot start; install libcurl", FetcherName));
  auto file = llvm::MemoryBuffer::getFile(output);
  StringRef text = file ? (*file)->getBuffer() : "";
  if (status == 0)
    return text.str();
  if (status == 1 && !text.empty())
    return refuse(text.trim().str());
  return refuse(fmt::format("`{}` ended early: {}", FetcherName, failure));
}

} // namespace willfit::hub
