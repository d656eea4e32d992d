cmake_minimum_required(VERSION 3.19)
project(consumer C)

find_package(tenon REQUIRED)
add_executable(consumer main.c)
target_link_libraries(consumer PRIVATE tenon::c)
