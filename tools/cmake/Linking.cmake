# Links the programs with as few shared libraries as this system allows. They then start sooner,
# and a package made here runs where those libraries are not installed.

option(WILLFIT_STATIC "Link libraries statically where that is possible" ON)

# fmt's shared library, for all but a program that stands alone.
set(WILLFIT_FMT $<$<NOT:$<BOOL:$<TARGET_PROPERTY:WILLFIT_STANDS_ALONE>>>:fmt::fmt>)

# A sanitizer has to intercept calls into the C++ runtime.
if(NOT WILLFIT_STATIC OR NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  function(willfit_link_statically)
  endfunction()
  function(willfit_stand_alone)
  endfunction()
  return()
endif()

# Only an archive from the same folder is sure to match the headers.
function(willfit_find_archive result library)
  cmake_path(GET library PARENT_PATH folder)
  cmake_path(GET library STEM name)
  if(EXISTS ${folder}/${name}.a)
    set(${result} ${folder}/${name}.a PARENT_SCOPE)
  else()
    set(${result} "" PARENT_SCOPE)
  endif()
endfunction()

function(willfit_prefer_archive result target)
  get_target_property(library ${target} LOCATION)
  willfit_find_archive(archive ${library})
  if(archive)
    set_target_properties(${target} PROPERTIES
      IMPORTED_LOCATION ${archive} IMPORTED_LOCATION_RELEASE ${archive})
  endif()
  set(${result} "${archive}" PARENT_SCOPE)
endfunction()

willfit_prefer_archive(ZLIB_ARCHIVE ZLIB::ZLIB)
willfit_prefer_archive(PROTOBUF_ARCHIVE protobuf::libprotobuf-lite)

# HDF5's szip filter needs libaec, which its package does not name.
if(HDF5_FOUND AND HDF5_C_LIBRARY_hdf5 AND HDF5_C_LIBRARY_sz)
  willfit_find_archive(hdf5_archive ${HDF5_C_LIBRARY_hdf5})
  willfit_find_archive(szip_archive ${HDF5_C_LIBRARY_sz})
  find_library(AEC_ARCHIVE libaec.a)
  if(hdf5_archive AND szip_archive AND AEC_ARCHIVE AND ZLIB_ARCHIVE)
    set(HDF5_ARCHIVES ${hdf5_archive} ${szip_archive} ${AEC_ARCHIVE} ${ZLIB_ARCHIVE})
  endif()
endif()

# Code that no archive offers. Distributions ship fmt only as a shared library.
add_library(WillfitUnarchived OBJECT
  ${CMAKE_CURRENT_LIST_DIR}/StaticFmt.cpp ${CMAKE_CURRENT_LIST_DIR}/OlderGlibc.cpp)
target_link_libraries(WillfitUnarchived PRIVATE ${WILLFIT_FMT})
target_compile_options(WillfitUnarchived PRIVATE -ffunction-sections -fdata-sections)

execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.a
  OUTPUT_VARIABLE STDCXX_ARCHIVE OUTPUT_STRIP_TRAILING_WHITESPACE)

execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libc.a
  OUTPUT_VARIABLE LIBC_ARCHIVE OUTPUT_STRIP_TRAILING_WHITESPACE)

# LLVM's package asks for Z3 and zstd, which nothing here uses.
get_target_property(llvm_needs LLVMSupport INTERFACE_LINK_LIBRARIES)
list(FILTER llvm_needs EXCLUDE REGEX "libz3|zstd")
set_target_properties(LLVMSupport PROPERTIES INTERFACE_LINK_LIBRARIES "${llvm_needs}")

# fmt's shared library stays on the link line, which drops it if nothing uses it.
function(willfit_link_statically target)
  target_link_libraries(${target} PRIVATE ${ARGN})
  target_link_options(${target} PRIVATE LINKER:--as-needed,--gc-sections)
  # A shared ANTLR runtime or protobuf would load a second C++ runtime.
  if(IS_ABSOLUTE "${STDCXX_ARCHIVE}" AND PROTOBUF_ARCHIVE AND ANTLR_LIBRARY MATCHES "\\.a$")
    target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc)
  endif()
endfunction()

# Links the C library in too, at a fixed address, if every library has an archive. Loading and
# relocating would take a fifth of a small report's time. StaticFmt.cpp is all of fmt 9 that is used.
function(willfit_stand_alone target)
  foreach(library IN ITEMS LIBC_ARCHIVE STDCXX_ARCHIVE ZLIB_ARCHIVE PROTOBUF_ARCHIVE ANTLR_LIBRARY
      MINIZIP_LIBRARY YAML_LIBRARY)
    if(NOT "${${library}}" MATCHES "^/.*\\.a$")
      return()
    endif()
  endforeach()
  if(fmt_VERSION_MAJOR EQUAL 9 AND NOT llvm_needs MATCHES "\\.so")
    set_target_properties(${target} PROPERTIES WILLFIT_STANDS_ALONE ON)
    target_sources(${target} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/LocalUsers.cpp)
    target_link_options(${target} PRIVATE -static)
  endif()
endfunction()
