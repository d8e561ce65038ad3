add_library(WillfitFuzzTargets STATIC RecipeTarget.cpp Targets.cpp)
target_link_libraries(WillfitFuzzTargets PUBLIC
  WillfitInvariants WillfitExport WillfitImport WillfitServer WillfitSnapshot)
add_executable(willfit-fuzz-replay Replay.cpp)
target_link_libraries(willfit-fuzz-replay PRIVATE WillfitFuzzTargets)

if(WILLFIT_SANITIZE)
  add_executable(willfit-fuzz Fuzzer.cpp)
  target_link_libraries(willfit-fuzz PRIVATE WillfitFuzzTargets)
  target_link_options(willfit-fuzz PRIVATE -fsanitize=fuzzer)
  # It runs under a limit on memory, which ASan's shadow would pass.
  if(TARGET willfit-hdf5)
    target_compile_options(willfit-hdf5 PRIVATE -fno-sanitize=all)
    target_link_options(willfit-hdf5 PRIVATE -fno-sanitize=all)
  endif()
endif()
