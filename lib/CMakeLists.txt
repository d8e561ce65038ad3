# One static library for each folder. Its link line is what it may know of.

add_library(WillfitBase INTERFACE)
target_include_directories(WillfitBase INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(WillfitBase SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(WillfitBase INTERFACE LLVMSupport ${WILLFIT_FMT})
target_compile_options(WillfitBase INTERFACE -Wall -Wextra -Wno-missing-field-initializers)

# Files are compiled several at a time, since they would each instantiate the same templates.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()

function(willfit_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_library(Willfit${name} STATIC ${sources})
  list(TRANSFORM ARGN PREPEND Willfit)
  target_link_libraries(Willfit${name} PUBLIC WillfitBase ${ARGN})
  # Most of a file's compile time would go on the same LLVM and standard headers.
  if(name STREQUAL "Support")
    target_precompile_headers(WillfitSupport PRIVATE Support/LLVM.h <llvm/ADT/DenseSet.h>
      <llvm/ADT/StringSet.h> <llvm/Support/StringSaver.h> <llvm/Support/raw_ostream.h> <deque> <map>
      <set> <variant>)
  else()
    target_precompile_headers(Willfit${name} REUSE_FROM WillfitSupport)
  endif()
endfunction()

willfit_library(Support)
willfit_library(Syntax Support)
target_link_libraries(WillfitSyntax PRIVATE WillfitGrammar)
willfit_library(IR Support)
willfit_library(Ops IR)
willfit_library(Device Support)
willfit_library(Memory IR)
willfit_library(Runtime Ops Memory Device)
target_include_directories(WillfitRuntime SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
# Boost's headers are slow to compile, so the one file that needs them is built apart.
set_source_files_properties(Runtime/Compile/Aot/MaxFlow.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
willfit_library(Scenario Runtime)
willfit_library(Frontend Syntax Scenario)
target_link_libraries(WillfitFrontend PRIVATE WillfitZoo)
willfit_library(Adapt Scenario)
willfit_library(Eval Frontend Adapt)
willfit_library(Autograd Scenario)
willfit_library(Parallel Autograd)
willfit_library(Step Parallel)
willfit_library(Recipe Eval)
target_include_directories(WillfitRecipe SYSTEM PRIVATE ${YAML_INCLUDE_DIR})
target_link_libraries(WillfitRecipe PRIVATE ${YAML_LIBRARY})
willfit_library(Serve Parallel)
willfit_library(Analysis Recipe Step Serve)
willfit_library(Report Analysis)
willfit_library(Timeline Report)
willfit_library(Snapshot Timeline)
willfit_library(Export Analysis)
willfit_library(Format Syntax)
willfit_library(Server Report Format)
target_link_libraries(WillfitServer PRIVATE LLVMSupportLSP)
willfit_library(Hub Support)
willfit_library(Import Eval Hub)
target_include_directories(WillfitImport SYSTEM PRIVATE ${MINIZIP_INCLUDE_DIR})
target_link_libraries(WillfitImport PRIVATE ${MINIZIP_LIBRARY} ZLIB::ZLIB WillfitOnnxSchema)
willfit_library(Driver Report Snapshot Export Server Import)
# The compiler must not see into `new` and `delete` from the code that calls them.
set_source_files_properties(Driver/SmallBlocks.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The reader of ONNX's messages is generated. It is a library of its own, to be spared the warnings.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated}/OnnxSchema)
add_custom_command(
  OUTPUT ${generated}/OnnxSchema/Schema.pb.cc ${generated}/OnnxSchema/Schema.pb.h
  COMMAND protobuf::protoc --cpp_out ${generated}/OnnxSchema Schema.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/Import/Onnx
  DEPENDS Import/Onnx/Schema.proto
  COMMENT "Generating the reader of ONNX's messages")
add_library(WillfitOnnxSchema STATIC ${generated}/OnnxSchema/Schema.pb.cc)
set_target_properties(WillfitOnnxSchema PROPERTIES UNITY_BUILD OFF)
target_include_directories(WillfitOnnxSchema SYSTEM PUBLIC ${generated})
target_link_libraries(WillfitOnnxSchema PUBLIC protobuf::libprotobuf-lite)

# The timeline's page is compiled in. Its modules become one script, each after those that it imports.
set(page_folder ${PROJECT_SOURCE_DIR}/tools/timeline)
foreach(name page.html page.css view.js step.js chart.js tensors.js icicle.js batch.js layers.js main.js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_folder}/${name})
  file(READ ${page_folder}/${name} text)
  cmake_path(GET name EXTENSION extension)
  if(extension STREQUAL ".js")
    string(REGEX REPLACE "\nimport [^\n]*" "" text "${text}")
    string(REPLACE "\nexport " "\n" text "${text}")
  endif()
  string(APPEND PAGE${extension} "${text}")
endforeach()
configure_file(Timeline/Page.cpp.in Page.cpp @ONLY)
target_sources(WillfitTimeline PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/Page.cpp)
