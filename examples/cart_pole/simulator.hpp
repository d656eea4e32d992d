#pragma once

// A pole hinged on a cart, with the constants of Barto, Sutton and Anderson (1983). It knows nothing of Tenon.

#include <cmath>
#include <numbers>
#include <random>

struct CartPole {
  /// Nearly upright, and nearly at rest.
  static CartPole random(std::mt19937& generator) {
    std::uniform_real_distribution<float> small(-0.05F, 0.05F);
    return {small(generator), small(generator), small(generator), small(generator)};
  }

  /// A fiftieth of a second later.
  CartPole pushed(bool to_the_right) const {
    constexpr float gravity = 9.8F;
    constexpr float pole_mass = 0.1F;
    constexpr float total_mass = 1.1F;
    constexpr float half_length = 0.5F;
    constexpr float interval = 0.02F;
    const float force = to_the_right ? 10 : -10;
    const float sine = std::sin(angle);
    const float cosine = std::cos(angle);
    const float drive = (force + pole_mass * half_length * spin * spin * sine) / total_mass;
    const float spin_rate =
        (gravity * sine - cosine * drive) / (half_length * (4.0F / 3 - pole_mass * cosine * cosine / total_mass));
    const float acceleration = drive - pole_mass * half_length * spin_rate * cosine / total_mass;
    return {position + interval * velocity, velocity + interval * acceleration, angle + interval * spin,
            spin + interval * spin_rate};
  }

  /// On the track, and within 12 degrees of upright.
  bool stands() const { return std::abs(position) < 2.4F && std::abs(angle) < std::numbers::pi_v<float> / 15; }

  float position = 0;
  float velocity = 0;
  float angle = 0;
  float spin = 0;
};
