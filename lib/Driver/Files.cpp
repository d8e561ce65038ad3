#include "Driver/Files.h"

#include "Driver/Status.h"
#include "Frontend/Workspace.h"
#include "Hub/Hub.h"
#include "Recipe/ModelOfRecipe.h"
#include "Support/Limits.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/VirtualFileSystem.h>

#include <unistd.h>

namespace willfit {

namespace fs = llvm::sys::fs;

/// A pipe has no size to check first, so reading stops at the limit.
static std::string readStream(fs::file_t stream, StringRef name) {
  std::string bytes;
  std::vector<char> chunk(size_t{1} << 16);
  while (bytes.size() <= limits::FileBytes) {
    llvm::Expected<size_t> count = fs::readNativeFile(stream, chunk);
    if (!count)
      throw UsageError{fmt::format("cannot read {}: {}", name, llvm::toString(count.takeError()))};
    if (*count == 0)
      return bytes;
    bytes.append(chunk.data(), *count);
  }
  throw UsageError{fmt::format("cannot read {}: it is larger than the limit of {} MiB", name,
                               limits::FileBytes >> 20)};
}

std::string readInput(StringRef path) {
  if (path == "-")
    return readStream(fs::getStdinHandle(), "standard input");
  if (fs::get_file_type(path) == fs::file_type::fifo_file) {
    llvm::Expected<fs::file_t> pipe = fs::openNativeFileForRead(path);
    if (pipe)
      return readStream(*pipe, fmt::format("`{}`", path));
    llvm::consumeError(pipe.takeError());
  }
  llvm::Expected<std::string> bytes = readModelFile(*llvm::vfs::getRealFileSystem(), path);
  if (!bytes)
    throw UsageError{llvm::toString(bytes.takeError())};
  return std::move(*bytes);
}

static std::vector<std::string> filesUnder(const std::string &path,
                                           function_ref<bool(StringRef)> isWanted) {
  std::vector<std::string> found;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(path, error, false), end; entry != end && !error;
       entry.increment(error)) {
    if (llvm::sys::path::filename(entry->path()).starts_with("."))
      entry.no_push();
    else if (isWanted(entry->path()) && !fs::is_directory(entry->path()))
      found.push_back(entry->path());
  }
  if (error)
    throw UsageError{fmt::format("cannot search `{}`: {}", path, error.message())};
  llvm::sort(found);
  return found;
}

std::vector<std::string> expandFolders(ArrayRef<std::string> paths) {
  std::vector<std::string> files;
  for (const std::string &path : paths) {
    if (!fs::is_directory(path)) {
      files.push_back(path);
      continue;
    }
    std::vector<std::string> found =
        filesUnder(path, [](StringRef file) { return file.ends_with(".wf"); });
    if (found.empty() && hub::findConfig(path))
      found.push_back(path);
    if (found.empty())
      throw UsageError{fmt::format("there is no .wf file in `{}`", path)};
    llvm::append_range(files, found);
  }
  return files;
}

/// Nothing unless it is a file that can be read. It is mapped, since it may be a large data set.
static std::optional<recipe::Role> roleOfFile(StringRef path) {
  if (path == "-" || !fs::is_regular_file(path))
    return std::nullopt;
  auto mapped = llvm::MemoryBuffer::getFile(path, false, /*RequiresNullTerminator=*/false);
  return mapped ? std::optional(recipe::roleOf(path, (*mapped)->getBuffer())) : std::nullopt;
}

std::vector<std::string> findRecipes(const std::string &path) {
  std::vector<std::string> found =
      fs::is_directory(path) ? filesUnder(path, recipe::hasRecipeExtension) : std::vector{path};
  llvm::erase_if(found, [](const std::string &file) {
    std::optional<recipe::Role> role = roleOfFile(file);
    return role && (role != recipe::Role::NamesModel || !recipe::hasRecipeExtension(file));
  });
  return found;
}

void refuseToOverwrite(StringRef outputPath, StringRef input, StringRef what) {
  if (!outputPath.empty() && fs::equivalent(outputPath, input))
    throw UsageError{fmt::format("`-o {}` would overwrite {}", outputPath, what)};
  if (roleOfFile(outputPath).value_or(recipe::Role::None) != recipe::Role::None)
    throw UsageError{fmt::format("`-o {}` would overwrite a recipe", outputPath)};
}

void writeOutput(StringRef path, function_ref<void(raw_ostream &)> write) {
  if (path.empty() || path == "-")
    return write(llvm::outs());
  std::string text;
  llvm::raw_string_ostream buffer(text);
  write(buffer);
  auto refuse = [&](const std::string &reason) {
    return UsageError{fmt::format("cannot write `{}`: {}", path, reason)};
  };
  auto writeTo = [&](llvm::raw_fd_ostream &file) {
    file << text;
    file.flush();
    std::error_code error = file.error();
    file.clear_error();
    return error;
  };
  // A device or a pipe must not be replaced by a file.
  if (fs::exists(path) && !fs::is_regular_file(path)) {
    std::error_code error;
    llvm::raw_fd_ostream file(path, error);
    if (!error)
      error = writeTo(file);
    if (error)
      throw refuse(error.message());
    return;
  }
  llvm::SmallString<128> target;
  fs::file_status old;
  bool replaces = !fs::real_path(path, target) && !fs::status(target, old);
  if (!replaces)
    target = path;
  else if (std::error_code error = fs::access(target, fs::AccessMode::Write))
    throw refuse(error.message());
  llvm::Expected<fs::TempFile> temporary = fs::TempFile::create(target + ".tmp-%%%%%%");
  if (!temporary)
    throw refuse(llvm::toString(temporary.takeError()));
  llvm::raw_fd_ostream file(temporary->FD, false);
  std::error_code error;
  if (replaces) {
    // Only a privileged user may give a file away, and it is written all the same.
    std::ignore = fs::changeFileOwnership(temporary->FD, old.getUser(), old.getGroup());
    error = fs::setPermissions(temporary->FD, old.permissions());
  }
  if (!error)
    error = writeTo(file);
  // Else a power cut just after the rename could leave an empty file where the old one was.
  if (!error && replaces && ::fsync(temporary->FD) != 0 && errno != EINVAL)
    error = llvm::errnoAsErrorCode();
  if (error) {
    llvm::consumeError(temporary->discard());
    throw refuse(error.message());
  }
  if (llvm::Error failure = temporary->keep(target))
    throw refuse(llvm::toString(std::move(failure)));
}

} // namespace willfit
