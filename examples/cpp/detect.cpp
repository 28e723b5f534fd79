// Usage: detect NAME.ood.onnx FRAMES.raw [FALSE_ALARM_RATE]
//
// FRAMES.raw holds frames back to back, as a camera delivers them: height x width x channels bytes
// at the file's input size and in its channel order. The program prints the ffmpeg command that
// makes such a file from a video. Each frame gets a row, which also says if the alarm is on.

#include <onnxruntime_cxx_api.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "outlier_alarm.h"

namespace {

constexpr double kFalseAlarmEvery = 10000;  // scenes

std::vector<float> Floats(const Ort::Value& output) {
  const float* first = output.GetTensorData<float>();
  return {first, first + output.GetTensorTypeAndShapeInfo().GetElementCount()};
}

nlohmann::json Metadata(const Ort::Session& session, const char* key) {
  Ort::AllocatorWithDefaultOptions allocator;
  const auto text = session.GetModelMetadata().LookupCustomMetadataMapAllocated(key, allocator);
  return text ? nlohmann::json::parse(text.get()) : nlohmann::json();
}

// onnxruntime reports usage to its makers, unless this is set before its first Env is made.
void SwitchOffTelemetry() {
  if (std::getenv("ORT_DISABLE_TELEMETRY")) return;
#ifdef _WIN32
  _putenv_s("ORT_DISABLE_TELEMETRY", "1");
#else
  setenv("ORT_DISABLE_TELEMETRY", "1", 1);
#endif
}

void Run(const std::vector<std::string>& args) {
  SwitchOffTelemetry();
  Ort::Env env;
  Ort::Session session(env, std::filesystem::path(args[0]).c_str(), Ort::SessionOptions{});
  if (Metadata(session, "ood.scenes").is_null()) {
    throw std::runtime_error("this is not a standalone detector; use NAME.ood.onnx");
  }
  Ort::AllocatorWithDefaultOptions allocator;
  const auto arithmetic =
      session.GetModelMetadata().LookupCustomMetadataMapAllocated("ood.arithmetic", allocator);
  if (arithmetic && *arithmetic) {
    throw std::runtime_error("this file was calibrated in OpenVINO; calibrate it with --device cpu");
  }
  const std::vector<std::string> classes = Metadata(session, "ood.classes");
  // `is_ood` uses the calibrated rate. Comparing `p_value` gives any other, with the same file.
  const float calibrated = Metadata(session, "ood.false_alarm_rate");
  const float rate = args.size() > 2 ? std::stof(args[2]) : calibrated;

  auto shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  shape[0] = 1;
  std::vector<uint8_t> frame(shape.at(1) * shape.at(2) * shape.at(3));
  const bool bgr = Metadata(session, "ood.frame_bgr");
  const std::string format = shape[3] == 1 ? "gray" : bgr ? "bgr24" : "rgb24";
  const std::string size = std::to_string(shape[2]) + "x" + std::to_string(shape[1]);
  std::cerr << "Frames must be " << size << ' ' << format << ", as from: ffmpeg -i VIDEO -f rawvideo -s "
            << size << " -pix_fmt " << format << " FRAMES.raw\n";
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const auto input = Ort::Value::CreateTensor(memory, frame.data(), frame.size(), shape.data(), 4);
  const std::array input_names{"image"};
  std::vector<const char*> output_names{"label", "confidence", "score", "p_value"};
  // A file of format version 1 has no reasons, and nothing for alarms.
  const auto reasons = Metadata(session, "ood.reasons");
  std::optional<OutlierAlarm> alarm;
  if (const auto settings = Metadata(session, "ood.alarm_settings"); !settings.is_null()) {
    alarm.emplace(settings, kFalseAlarmEvery);
    output_names.insert(output_names.end(), {"reason", "signature", "cells"});
  }

  std::ifstream frames(args[1], std::ios::binary);
  if (!frames) throw std::runtime_error("cannot open " + args[1]);
  std::cout << "verdict\tp_value\tscore\tconfidence\tclass\treason\talarm\n";
  while (frames.read(reinterpret_cast<char*>(frame.data()), frame.size())) {
    const auto outputs = session.Run(Ort::RunOptions{}, input_names.data(), &input, 1,
                                     output_names.data(), output_names.size());
    const auto number = [&](int index) { return *outputs[index].GetTensorData<float>(); };
    const auto index = [&](int output) { return *outputs[output].GetTensorData<int64_t>(); };
    const bool flagged = number(3) <= rate;
    std::string reason = "unfamiliar", state = "unknown";
    if (alarm) {
      reason = reasons.at(index(4));
      const Scene scene{Floats(outputs[5]), Floats(outputs[6])};
      state = alarm->Update(scene, number(2), number(3), index(0)) ? "on" : "off";
    }
    std::cout << (flagged ? "OOD" : "ok") << '\t' << number(3) << '\t' << number(2) << '\t' << number(1)
              << '\t' << classes.at(index(0)) << '\t' << (flagged ? reason : "") << '\t' << state << '\n';
  }
  if (frames.gcount() > 0) {
    throw std::runtime_error("the last frame is incomplete; frames must be " + size);
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3 || argc > 4) {
    std::cerr << "usage: detect NAME.ood.onnx FRAMES.raw [FALSE_ALARM_RATE]\n";
    return 2;
  }
  try {
    Run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
