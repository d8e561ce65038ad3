find_package(Python3 3.10 COMPONENTS Interpreter)
find_program(LIT NAMES lit llvm-lit HINTS ${LLVM_TOOLS_BINARY_DIR})
find_program(FILECHECK FileCheck
  HINTS ${LLVM_TOOLS_BINARY_DIR} ${LLVM_TOOLS_BINARY_DIR}/../libexec/llvm)
if(NOT Python3_FOUND OR NOT LIT OR NOT FILECHECK)
  message(WARNING "The tests need Python, lit and FileCheck, and one is missing.")
  return()
endif()

add_executable(willfit-size-properties IR/SizeProperties.cpp)
target_link_libraries(willfit-size-properties PRIVATE WillfitIR)
add_executable(willfit-allocator-replay Device/AllocatorReplay.cpp)
target_link_libraries(willfit-allocator-replay PRIVATE WillfitDevice)
add_executable(willfit-packed-zoo Syntax/PackedZoo.cpp)
target_link_libraries(willfit-packed-zoo PRIVATE WillfitSyntax WillfitZoo)
add_subdirectory(EndToEnd/Properties)
add_subdirectory(EndToEnd/Fuzz)

cmake_path(GET FILECHECK PARENT_PATH FILECHECK_DIR)
configure_file(willfit-lit.in ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/willfit-lit @ONLY
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
add_test(NAME lit COMMAND ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/willfit-lit ${CMAKE_CURRENT_SOURCE_DIR})
