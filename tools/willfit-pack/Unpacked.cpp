// Stands in for what willfit-pack writes, in a build that cannot run its own programs.
#include "Frontend/Zoo.h"

llvm::StringRef willfit::packedSyntaxOf(const ZooFile &) { return {}; }
