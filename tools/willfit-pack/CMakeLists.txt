# The zoo is compiled in, so that the program finds it from any folder.
file(GLOB zoo_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tools/zoo/*.wf)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${zoo_files})
foreach(path IN LISTS zoo_files)
  cmake_path(GET path STEM name)
  file(READ ${path} text)
  string(APPEND ZOO_ENTRIES "      {\"${name}\", R\"zoo(${text})zoo\"sv},\n")
endforeach()
configure_file(Zoo.cpp.in Zoo.cpp @ONLY)
add_library(WillfitZooText STATIC ${CMAKE_CURRENT_BINARY_DIR}/Zoo.cpp)
target_link_libraries(WillfitZooText PUBLIC WillfitBase)

# So are its syntax trees. A cross build with no emulator parses the zoo at run time instead.
if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
  add_library(WillfitZoo STATIC Unpacked.cpp)
else()
  add_executable(willfit-pack Main.cpp)
  target_link_libraries(willfit-pack PRIVATE WillfitSyntax WillfitZooText)
  add_custom_command(
    OUTPUT PackedZoo.cpp
    COMMAND willfit-pack PackedZoo.cpp
    DEPENDS willfit-pack
    COMMENT "Parsing the zoo")
  add_library(WillfitZoo STATIC ${CMAKE_CURRENT_BINARY_DIR}/PackedZoo.cpp)
endif()
target_link_libraries(WillfitZoo PUBLIC WillfitZooText)
