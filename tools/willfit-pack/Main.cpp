// A step of the build: parses the zoo, and writes its syntax trees as the source of a library.
#include "Frontend/Zoo.h"
#include "Syntax/Packing.h"
#include "Syntax/Parser.h"

#include <llvm/Support/Error.h>
#include <llvm/Support/raw_ostream.h>

using namespace willfit;

/// Empty after an error, which willfit then reports as it would in any other file.
static std::string pack(const ZooFile &file) {
  SourceManager sources;
  Diagnostics diagnostics;
  std::unique_ptr<ast::File> syntax = parseFile(sources.add("", file.text), diagnostics);
  return diagnostics.sorted().empty() ? packSyntax(*syntax) : "";
}

static llvm::Error writeSource(raw_ostream &out) {
  out << "#include \"Frontend/Zoo.h\"\n\n"
         "llvm::StringRef willfit::packedSyntaxOf(const ZooFile &file) {\n"
         "  switch (&file - zooFiles().data()) {\n";
  for (auto [index, file] : llvm::enumerate(zooFiles())) {
    std::string bytes = pack(file);
    out << "  case " << index << ":\n    return {\"";
    for (unsigned char byte : bytes)
      out << fmt::format("\\{:o}", byte);
    out << "\", " << bytes.size() << "};\n";
  }
  out << "  }\n  return {};\n}\n";
  return llvm::Error::success();
}

int main(int argc, char **argv) {
  if (argc != 2) {
    llvm::errs() << "usage: willfit-pack OUTPUT.cpp\n";
    return 2;
  }
  llvm::ExitOnError("willfit-pack: ")(llvm::writeToOutput(argv[1], writeSource));
}
