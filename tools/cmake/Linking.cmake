# Links the programs with as few shared libraries as this system allows. They then start sooner,
# and a package made here runs where those libraries are not installed.

option(WILLFIT_STATIC "Link libraries statically where that is possible" ON)

# A sanitizer has to intercept calls into the C++ runtime.
if(NOT WILLFIT_STATIC OR NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  function(willfit_link_statically)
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
target_link_libraries(WillfitUnarchived PRIVATE fmt::fmt)
target_compile_options(WillfitUnarchived PRIVATE -ffunction-sections -fdata-sections)

execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.a
  OUTPUT_VARIABLE STDCXX_ARCHIVE OUTPUT_STRIP_TRAILING_WHITESPACE)

# The shared libraries stay on the link line, which drops those that nothing uses: fmt's, and the
# Z3 and zstd that LLVM's package asks for.
function(willfit_link_statically target)
  target_link_libraries(${target} PRIVATE ${ARGN})
  target_link_options(${target} PRIVATE LINKER:--as-needed,--gc-sections)
  # A shared ANTLR runtime or protobuf would load a second C++ runtime.
  if(IS_ABSOLUTE "${STDCXX_ARCHIVE}" AND PROTOBUF_ARCHIVE AND ANTLR_LIBRARY MATCHES "\\.a$")
    target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc)
  endif()
endfunction()
