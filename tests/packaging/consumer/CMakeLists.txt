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

add_executable(exported exported.cpp)
target_link_libraries(exported PRIVATE tenon::tenon)

find_package(tenon QUIET COMPONENTS abacus)
if(tenon_FOUND)
  message(FATAL_ERROR "A component that does not exist was found")
endif()

if(WITH_MPI)
  find_package(tenon REQUIRED COMPONENTS distributed)
  add_executable(ranks ranks.cpp)
  target_link_libraries(ranks PRIVATE tenon::distributed)
endif()
