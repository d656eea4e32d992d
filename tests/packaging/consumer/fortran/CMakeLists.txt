cmake_minimum_required(VERSION 3.19)
project(consumer Fortran)

find_package(tenon REQUIRED COMPONENTS fortran)
add_executable(consumer main.f90)
target_link_libraries(consumer PRIVATE tenon::fortran)
