cmake_minimum_required(VERSION 3.16)
project(detect LANGUAGES CXX)

find_package(onnxruntime REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(detect detect.cpp)
target_compile_features(detect PRIVATE cxx_std_17)
target_link_libraries(detect PRIVATE onnxruntime::onnxruntime nlohmann_json::nlohmann_json)
