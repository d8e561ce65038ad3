#include "Server/Input.h"

#include "Support/JsonGuards.h"
#include "Support/Limits.h"

#include <llvm/ADT/ScopeExit.h>

namespace willfit::server {

using llvm::StringRef;
using llvm::lsp::ErrorCode;

/// Room for the largest file with every character escaped.
static constexpr size_t MostMessageBytes = 8 * limits::FileBytes;

llvm::LogicalResult Input::screen(StringRef json) {
  auto refuse = [&](llvm::json::Value id, ErrorCode code, std::string why) {
    reject(std::move(id), code, std::move(why));
    return llvm::failure();
  };
  if (nestsDeeperThan(json, limits::Nesting))
    return refuse(nullptr, ErrorCode::ParseError, "the message nests too deeply");
  llvm::Expected<llvm::json::Value> parsed = llvm::json::parse(json);
  if (!parsed)
    return refuse(nullptr, ErrorCode::ParseError, llvm::toString(parsed.takeError()));
  if (avoidIntegerOverflow(*parsed))
    return refuse(nullptr, ErrorCode::ParseError, "the message has a number that is out of range");
  const llvm::json::Object *message = parsed->getAsObject();
  const llvm::json::Value *id = message ? message->get("id") : nullptr;
  bool isResponse =
      id && !message->get("method") && (message->get("result") || message->get("error"));
  // No answer to one of the server's own requests matters.
  if (isResponse)
    return llvm::failure();
  if (!message || message->getString("jsonrpc") != "2.0" || !message->getString("method"))
    return refuse(id ? *id : nullptr, ErrorCode::InvalidRequest,
                  "the message is not a JSON-RPC 2.0 request or notification");
  if (id)
    requestId = *id;
  return llvm::success();
}

llvm::LogicalResult Input::readDelimitedMessage(std::string &json) {
  if (llvm::failed(llvm::lsp::JSONTransportInputOverFile(in).readDelimitedMessage(json)) ||
      StringRef(json).trim().empty())
    return llvm::failure();
  return screen(json);
}

/// The header may follow the remains of a broken message on its line.
std::optional<size_t> Input::readHeaders() {
  constexpr StringRef Header = "content-length:";
  constexpr size_t MostKept = 256;
  std::optional<size_t> length;
  std::string line;
  for (int byte = std::getc(in); byte != EOF; byte = std::getc(in)) {
    if (byte != '\n') {
      if (line.size() == 2 * MostKept)
        line.erase(0, MostKept);
      line += static_cast<char>(byte);
      continue;
    }
    StringRef text = StringRef(line).trim();
    if (text.empty() && length)
      return length;
    if (size_t at = text.rfind_insensitive(Header); at != StringRef::npos) {
      size_t stated = 0;
      bool isValid = !text.drop_front(at + Header.size()).trim().getAsInteger(10, stated) &&
                     stated <= MostMessageBytes;
      length = isValid ? std::optional(stated) : std::nullopt;
      if (!isValid)
        reject(nullptr, ErrorCode::ParseError, "the message's `Content-Length` is not valid");
    }
    line.clear();
  }
  return std::nullopt;
}

llvm::LogicalResult Input::readStandardMessage(std::string &json) {
  mutex.unlock();
  llvm::scope_exit relock([this] { mutex.lock(); });
  std::optional<size_t> length = readHeaders();
  if (!length)
    return llvm::failure();
  json.resize(*length);
  if (std::fread(json.data(), 1, *length, in) != *length)
    return llvm::failure();
  return screen(json);
}

} // namespace willfit::server
