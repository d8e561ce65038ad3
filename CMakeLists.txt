cmake_minimum_required(VERSION 3.20)
# This is the version of the program, of each package and of the VS Code extension.
# LLVM's package needs C to look for its own dependencies.
project(willfit VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# -O3 doubles the build time and gains nothing measurable.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/tools/cmake)
include(Dependencies)
include(Sanitizers)
include(Linking)

add_subdirectory(grammar)
add_subdirectory(lib)
add_subdirectory(tools/willfit-pack)
add_subdirectory(tools/willfit)
if(HDF5_FOUND)
  add_subdirectory(tools/willfit-hdf5)
endif()
if(CURL_FOUND)
  add_subdirectory(tools/willfit-hub)
endif()
add_subdirectory(tools/package)

option(BUILD_TESTING "Build the tests" ON)
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(test)
endif()
