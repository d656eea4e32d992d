cmake_minimum_required(VERSION 3.19)
project(consumer CXX)

foreach(unsuitable 999 0.999 0.0.1...0.0.2)
  find_package(tenon ${unsuitable} QUIET)
  if(tenon_FOUND)
    message(FATAL_ERROR "Tenon ${tenon_VERSION} was taken for ${unsuitable}")
  endif()
endforeach()

find_package(tenon 0.1 REQUIRED)
add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE tenon::tenon)
