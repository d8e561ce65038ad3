# It must stay beside `willfit`, which looks for it there.
add_executable(willfit-hub Main.cpp Client.cpp Gguf.cpp Refusal.cpp)
# libcurl stays shared: the system's knows its certificates, and gets its security updates.
target_link_libraries(willfit-hub PRIVATE WillfitHub CURL::libcurl)
willfit_link_statically(willfit-hub WillfitUnarchived)
target_compile_definitions(willfit-hub PRIVATE WILLFIT_VERSION="${PROJECT_VERSION}")
add_dependencies(willfit willfit-hub)
