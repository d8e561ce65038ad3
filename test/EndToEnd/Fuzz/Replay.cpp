// Runs a fuzz target on saved inputs, in any build: willfit-fuzz-replay TARGET FILE...
#include "Targets.h"

#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/raw_ostream.h>

using namespace willfit;

int main(int argc, char **argv) {
  const test::FuzzTarget &target = test::findTarget(argc > 1 ? argv[1] : "");
  for (StringRef path : ArrayRef(argv + 2, argv + argc)) {
    auto file = llvm::MemoryBuffer::getFile(path);
    llvm::errs() << path << (file ? "\n" : ": cannot be read\n");
    if (!file)
      return 2;
    target.run((*file)->getBuffer());
  }
}
