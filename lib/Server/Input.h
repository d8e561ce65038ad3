// Reads messages for LLVM's transport, which would stop at one that is not JSON-RPC, and would
// never find the next header after a wrong length.
#pragma once

#include <llvm/Support/LSP/Transport.h>

#include <functional>
#include <mutex>

namespace willfit::server {

class Input : public llvm::lsp::JSONTransportInput {
public:
  /// Answers a message that is not passed on.
  using Reject = std::function<void(llvm::json::Value id, llvm::lsp::ErrorCode, std::string)>;

  /// The reader holds `mutex`, which is let go while it waits for a message.
  Input(std::FILE *in, llvm::lsp::JSONStreamStyle style, std::recursive_mutex &mutex, Reject reject)
      : JSONTransportInput(style), in(in), mutex(mutex), reject(std::move(reject)) {}

  bool hasError() const override { return std::ferror(in) != 0; }
  bool isEndOfInput() const override { return std::feof(in) != 0; }
  llvm::LogicalResult readDelimitedMessage(std::string &json) override;
  llvm::LogicalResult readStandardMessage(std::string &json) override;

  /// Of the latest request, which LLVM does not tell its handler.
  llvm::json::Value requestId = nullptr;

private:
  std::optional<size_t> readHeaders();
  llvm::LogicalResult screen(llvm::StringRef json);

  std::FILE *in;
  std::recursive_mutex &mutex;
  Reject reject;
};

} // namespace willfit::server
