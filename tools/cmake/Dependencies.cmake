# Finds the libraries and ANTLR, in Debian's places or in an active conda environment.

if(DEFINED ENV{CONDA_PREFIX} AND EXISTS $ENV{CONDA_PREFIX}/include/antlr4-runtime)
  list(APPEND CMAKE_PREFIX_PATH $ENV{CONDA_PREFIX})
elseif(DEFINED ENV{CONDA_PREFIX} AND EXISTS /usr/lib/llvm-22)
  # It is someone's everyday environment, whose fmt, zlib or HDF5 the program must not come to need.
  set(conda $ENV{CONDA_PREFIX})
  list(APPEND CMAKE_IGNORE_PREFIX_PATH ${conda})
  list(APPEND CMAKE_IGNORE_PATH ${conda} ${conda}/bin ${conda}/include ${conda}/lib)
endif()

# LLVM's package accepts only its exact version, so the release is checked afterwards.
list(APPEND CMAKE_PREFIX_PATH /usr/lib/llvm-22)
find_package(LLVM REQUIRED CONFIG)
if(LLVM_VERSION_MAJOR LESS 22)
  message(FATAL_ERROR "willfit needs LLVM 22, but found ${LLVM_PACKAGE_VERSION} in ${LLVM_DIR}. "
                      "Run tools/dev build, or set LLVM_DIR.")
endif()

find_package(fmt 9 REQUIRED CONFIG)
find_package(ZLIB REQUIRED)
find_path(MINIZIP_INCLUDE_DIR unzip.h PATH_SUFFIXES minizip REQUIRED)
find_library(MINIZIP_LIBRARY NAMES libminizip.a minizip REQUIRED)
find_path(BOOST_INCLUDE_DIR boost/graph/boykov_kolmogorov_max_flow.hpp REQUIRED)
find_path(YAML_INCLUDE_DIR yaml.h REQUIRED)
find_library(YAML_LIBRARY NAMES libyaml.a yaml REQUIRED)

# conda-forge's protobuf needs its own package file, which names Abseil. Debian's has none.
set(CMAKE_FIND_PACKAGE_PREFER_CONFIG ON)
find_package(Protobuf REQUIRED)
unset(CMAKE_FIND_PACKAGE_PREFER_CONFIG)

find_package(HDF5 1.10 COMPONENTS C)
if(NOT HDF5_FOUND)
  message(WARNING "HDF5 was not found, so willfit will not read Keras's .h5 files.")
endif()

find_package(CURL 7.68)
if(NOT CURL_FOUND)
  message(WARNING "libcurl was not found, so willfit will find models by name only in the cache.")
endif()

find_program(ANTLR_TOOL NAMES antlr4 antlr REQUIRED)
find_path(ANTLR_INCLUDE_DIR antlr4-runtime.h PATH_SUFFIXES antlr4-runtime REQUIRED)
# The static runtime spares every run of the program the time to load it.
find_library(ANTLR_LIBRARY NAMES libantlr4-runtime.a antlr4-runtime REQUIRED)

# The format of the generated tables changed in ANTLR 4.10, which also added Version.h.
execute_process(COMMAND ${ANTLR_TOOL} OUTPUT_VARIABLE antlr_banner ERROR_VARIABLE antlr_banner)
if(NOT antlr_banner MATCHES "Version ([0-9.]+)")
  message(FATAL_ERROR "${ANTLR_TOOL} did not run; is Java installed?\n${antlr_banner}")
endif()
set(antlr_version ${CMAKE_MATCH_1})
set(runtime_is_new FALSE)
set(tool_is_new FALSE)
if(EXISTS ${ANTLR_INCLUDE_DIR}/Version.h)
  set(runtime_is_new TRUE)
endif()
if(antlr_version VERSION_GREATER_EQUAL 4.10)
  set(tool_is_new TRUE)
endif()
if(NOT runtime_is_new STREQUAL tool_is_new)
  message(FATAL_ERROR "The ANTLR tool (${ANTLR_TOOL}, ${antlr_version}) and its runtime "
                      "(${ANTLR_INCLUDE_DIR}) are on opposite sides of 4.10, and do not work "
                      "together. Take both from Debian, or both from conda-forge.")
endif()
