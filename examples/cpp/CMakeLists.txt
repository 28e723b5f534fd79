cmake_minimum_required(VERSION 3.16)
project(detect LANGUAGES CXX)

find_package(onnxruntime REQUIRED)
find_package(nlohmann_json REQUIRED)
# conda-forge keeps the headers two folders below the one that its CMake package names.
find_path(ORT_HEADERS onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)

add_executable(detect detect.cpp)
target_compile_features(detect PRIVATE cxx_std_17)
target_include_directories(detect PRIVATE ${ORT_HEADERS})
# Its libonnxruntime needs the newer libstdc++ that lies beside it.
target_link_directories(detect PRIVATE $<TARGET_FILE_DIR:onnxruntime::onnxruntime>)
target_link_libraries(detect PRIVATE onnxruntime::onnxruntime nlohmann_json::nlohmann_json)
