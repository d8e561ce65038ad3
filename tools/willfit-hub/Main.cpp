// willfit-hub NAME[@REVISION]                 fetches a model's small files into willfit's cache
// willfit-hub NAME[@REVISION] --list          prints its commit, and its GGUF files
// willfit-hub NAME[@REVISION] FILE BEGIN END  prints those bytes of a file
//
// With status 1, it prints why it cannot. `willfit` runs this, so as never to load libcurl itself,
// nor to hold the user's token.
#include "Client.h"
#include "Gguf.h"
#include "Hub/Cache.h"
#include "Refusal.h"
#include "Support/Encoding.h"
#include "Support/JsonGuards.h"
#include "Support/Limits.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/SHA1.h>

namespace willfit::hub {
namespace {

constexpr StringRef WeightIndex = "model.safetensors.index.json";
constexpr size_t MostComponents = 64;

/// The entries of `model_index.json` that are a library and a class. Each has a folder.
std::vector<std::string> componentsOf(StringRef index) {
  std::vector<std::string> components;
  std::string text = decodeText(index);
  // The importer says what is wrong with a broken one.
  if (nestsDeeperThan(text, limits::JsonNesting))
    return components;
  std::optional<llvm::json::Value> json = llvm::expectedToOptional(llvm::json::parse(text));
  if (!json || !json->getAsObject())
    return components;
  for (const auto &[key, value] : *json->getAsObject())
    if (const llvm::json::Array *pair = value.getAsArray();
        pair && pair->size() == 2 && pair->back().getAsString() && isNamePart(key))
      components.push_back(key.str());
  if (components.size() > MostComponents)
    throw FetchError{
        fmt::format("its `model_index.json` has more than {} components", MostComponents)};
  return components;
}

class Download {
public:
  Download(const Name &name, const Token &token) : name(name), token(token), client(token) {}

  void run() {
    Response last;
    for (StringRef file : ConfigFiles)
      last = fetch(file);
    if (files.empty())
      throw FetchError{last.headers.contains("x-error-code")
                           ? "it has no " + alternatives(ConfigFiles) + WithoutConfig.str()
                           : explainRefusal(last, name, token)};
    for (StringRef file : QuantizationFiles)
      fetch(file);
    if (files.contains("config.json"))
      fetch(WeightIndex);
    if (auto index = files.find("model_index.json"); index != files.end())
      for (const std::string &component : componentsOf(index->second))
        fetch(component + "/config.json");
    if (llvm::Error error = storeSnapshot(name, commit.empty() ? digest() : commit, files))
      throw FetchError{fmt::format("its files cannot be saved: {}; name another folder for them in "
                                   "HF_ASSETS_CACHE",
                                   llvm::toString(std::move(error)))};
  }

private:
  /// Adds the file, if the model has it. Any other failure ends the download, since a snapshot that
  /// silently lacked a file would give other figures.
  Response fetch(StringRef file) {
    Response response =
        client.get(fmt::format("/{}/resolve/{}/{}", name.repository,
                               commit.empty() ? escapedRevision(name) : commit, file));
    // The rest come from the same commit, though the branch may move meanwhile.
    if (commit.empty() && files.empty())
      commit = response.commit;
    if (lacksFile(response))
      return response;
    if (response.status != 200)
      throw FetchError{explainRefusal(response, name, token)};
    // The index only serves as a check, and grows with the number of experts.
    if (response.isTooLarge && file == WeightIndex)
      return response;
    if (response.isTooLarge)
      throw FetchError{fmt::format("its `{}` is larger than the limit of {} MiB", file,
                                   limits::FileBytes >> 20)};
    std::string text = decodeText(response.body);
    if (!StringRef(text).ltrim().starts_with("{") || !StringRef(text).rtrim().ends_with("}"))
      throw FetchError{fmt::format("what {} sent as `{}` is not JSON; a proxy or a login page may "
                                   "be in the way",
                                   response.origin, file)};
    files[file.str()] = std::move(response.body);
    return response;
  }

  /// Stands for the commit, where a mirror names none.
  std::string digest() const {
    llvm::SHA1 hash;
    for (const auto &[path, contents] : files) {
      hash.update(path);
      hash.update(contents);
    }
    return llvm::toHex(hash.final(), /*LowerCase=*/true);
  }

  const Name &name;
  const Token &token;
  Client client;
  std::string commit;
  Files files;
};

} // namespace
} // namespace willfit::hub

int main(int argc, char **argv) {
  using namespace willfit::hub;
  std::optional<Name> name = argc >= 2 ? parseName(argv[1]) : std::nullopt;
  Range range;
  bool lists = argc == 3 && llvm::StringRef(argv[2]) == "--list";
  bool readsRange = argc == 5 && isFileName(argv[2]) && llvm::to_integer(argv[3], range.begin) &&
                    llvm::to_integer(argv[4], range.end) && range.begin < range.end;
  if (!name || !isRevision(name->revision) || (argc != 2 && !lists && !readsRange)) {
    llvm::errs() << "usage: willfit-hub NAME[@REVISION] [--list | FILE BEGIN END]\n";
    return 2;
  }
  Token token = findToken();
  try {
    if (!offlineVariable().empty())
      throw FetchError{fmt::format("{} says to stay offline", offlineVariable())};
    if (lists)
      llvm::outs() << listGgufFiles(*name, token);
    else if (readsRange)
      llvm::outs() << readRange(*name, token, argv[2], range);
    else
      Download(*name, token).run();
    return 0;
  } catch (const FetchError &error) {
    std::string message = error.message;
    // A server may quote the request in its complaint.
    if (!token.secret.empty())
      message = llvm::join(llvm::split(message, token.secret), "<token>");
    llvm::outs() << willfit::printable(willfit::validUtf8(message.substr(0, 1000))) << '\n';
    return 1;
  }
}
