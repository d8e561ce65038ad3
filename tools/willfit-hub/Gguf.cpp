#include "Gguf.h"

#include "Refusal.h"
#include "Support/JsonGuards.h"
#include "Support/Limits.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::hub {

std::string listGgufFiles(const Name &name, const Token &token) {
  Response response = Client(token).get(
      fmt::format("/api/models/{}/revision/{}", name.repository, escapedRevision(name)));
  if (response.status != 200)
    throw FetchError{explainRefusal(response, name, token)};
  std::optional<llvm::json::Value> json;
  if (!response.isTooLarge && !nestsDeeperThan(response.body, limits::JsonNesting))
    json = llvm::expectedToOptional(llvm::json::parse(response.body));
  const llvm::json::Object *model = json ? json->getAsObject() : nullptr;
  const llvm::json::Array *files = model ? model->getArray("siblings") : nullptr;
  if (!files || !isCommit(model->getString("sha").value_or("")))
    throw FetchError{fmt::format("what {} sent is no list of its files; a proxy or a login page "
                                 "may be in the way",
                                 response.origin)};
  std::string lines = model->getString("sha")->str() + "\n";
  for (const llvm::json::Value &file : *files)
    if (const llvm::json::Object *entry = file.getAsObject())
      if (StringRef path = entry->getString("rfilename").value_or("");
          path.ends_with_insensitive(".gguf") && isFileName(path))
        lines += path.str() + "\n";
  return lines;
}

std::string readRange(const Name &name, const Token &token, StringRef file, Range range) {
  enum : uint16_t { Whole = 200, Partial = 206, PastTheEnd = 416 };
  Response response =
      Client(token).get(fmt::format("/{}/resolve/{}/{}", name.repository, escapedRevision(name),
                                    joinMapped(llvm::split(file, '/'), escapedPart, "/")),
                        range);
  if (lacksFile(response))
    throw FetchError{fmt::format("it has no file `{}`", file)};
  if (response.status == PastTheEnd)
    return "";
  if (response.status == Whole)
    return StringRef(response.body).substr(range.begin).str();
  if (response.status != Partial)
    throw FetchError{explainRefusal(response, name, token)};
  if (!response.headers.lookup("content-range").starts_with(fmt::format("bytes {}-", range.begin)))
    throw FetchError{
        fmt::format("{} sent another part of `{}` than was asked for", response.origin, file)};
  return response.body.substr(0, range.end - range.begin);
}

} // namespace willfit::hub
