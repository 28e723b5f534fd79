// The "outliers" alarm of Python's Monitor, from a standalone file's outputs.
// docs/streams.md gives the rule, and that of the camera alarm.

#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <list>
#include <nlohmann/json.hpp>
#include <vector>

struct Scene {
  std::vector<float> signature, cells;
};

class OutlierAlarm {
 public:
  // `settings` is the metadata `ood.alarm_settings`.
  OutlierAlarm(const nlohmann::json& settings, double false_alarm_every)
      : class_offsets_(settings.at("class_offsets").get<std::vector<double>>()),
        frame_scores_(settings.at("frame_scores").get<std::vector<double>>()),
        frame_offsets_(settings.at("frame_offsets").get<std::vector<double>>()),
        bar_(std::log(false_alarm_every)) {}

  // Returns whether the alarm is on after this frame.
  bool Update(const Scene& scene, double score, double p_value, int64_t label) {
    frames_++;
    if (!IsNew(scene)) return on_;
    scenes_++;
    double p = p_value, offset = class_offsets_.at(label);
    const bool is_video = frames_ >= 2 * scenes_;
    if (is_video && !frame_scores_.empty()) {
      const auto above = frame_scores_.end() - std::lower_bound(frame_scores_.begin(), frame_scores_.end(), score);
      p = (p_value + (1.0 + above) / (1 + frame_scores_.size())) / 2;
      offset = frame_offsets_.at(label);
    }
    const double evidence = std::log(0.8 + 0.05 * std::pow(p, -0.75)) - offset;
    sum_ = std::clamp(sum_ + kGain * evidence, 0.0, bar_);
    on_ = on_ ? sum_ > 0 : sum_ == bar_;
    return on_;
  }

 private:
  static constexpr double kGain = 2;
  static constexpr size_t kRecentScenes = 8;

  static float SquaredDistance(const std::vector<float>& a, const std::vector<float>& b) {
    float sum = 0;
    for (size_t i = 0; i < a.size(); i++) sum += (a[i] - b[i]) * (a[i] - b[i]);
    return sum;
  }

  // The list holds each recent scene's first frame, with the one that was last in view in front.
  bool IsNew(const Scene& scene) {
    const auto distance = [&](const Scene& other) {
      return std::min(SquaredDistance(scene.signature, other.signature),
                      SquaredDistance(scene.cells, other.cells));
    };
    const auto nearest = std::min_element(recent_.begin(), recent_.end(), [&](auto& a, auto& b) {
      return distance(a) < distance(b);
    });
    if (nearest != recent_.end() && distance(*nearest) < 1) {
      recent_.splice(recent_.begin(), recent_, nearest);
      return false;
    }
    recent_.push_front(scene);
    if (recent_.size() > kRecentScenes) recent_.pop_back();
    return true;
  }

  std::vector<double> class_offsets_, frame_scores_, frame_offsets_;
  int64_t frames_ = 0, scenes_ = 0;
  double bar_, sum_ = 0;
  bool on_ = false;
  std::list<Scene> recent_;
};
