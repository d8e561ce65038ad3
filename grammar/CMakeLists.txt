set(generated WillfitLexer.cpp WillfitLexer.h WillfitParser.cpp WillfitParser.h)
set(defer_tables ${PROJECT_SOURCE_DIR}/tools/cmake/DeferAntlrTables.cmake)
add_custom_command(
  OUTPUT ${generated}
  COMMAND ${ANTLR_TOOL} -Dlanguage=Cpp -Werror -no-listener -package willfit::syntax
          -Xexact-output-dir -o ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/Willfit.g4
  COMMAND ${CMAKE_COMMAND} -P ${defer_tables}
  DEPENDS Willfit.g4 ${defer_tables}
  COMMENT "Generating the parser")

add_library(WillfitGrammar STATIC ${generated})
target_include_directories(WillfitGrammar SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR} ${ANTLR_INCLUDE_DIR})
target_link_libraries(WillfitGrammar PUBLIC ${ANTLR_LIBRARY})
# ANTLR 4.7 writes u8 literals into std::string.
target_compile_options(WillfitGrammar PRIVATE -fno-char8_t -w)
