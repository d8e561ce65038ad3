# Before 4.10, ANTLR's code builds its tables as the program starts, though a run may parse nothing.
# This moves that into the constructors, where later releases have it. Run it in ANTLR's output folder.

foreach(class WillfitLexer WillfitParser)
  file(READ ${class}.cpp code)
  set(at_start "${class}::Initializer ${class}::_init;")
  if(code MATCHES "${at_start}")
    string(REPLACE "${at_start}" "" code "${code}")
    string(REPLACE "  _interpreter = new" "  static Initializer once;\n  _interpreter = new" code "${code}")
    # Checking the tool's own tables would nearly double the time.
    string(REPLACE "atn::ATNDeserializer deserializer;"
      "atn::ATNDeserializationOptions options;
  options.setVerifyATN(false);
  atn::ATNDeserializer deserializer(options);" code "${code}")
    file(WRITE ${class}.cpp "${code}")
  endif()
endforeach()
