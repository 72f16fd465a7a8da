// Hazcat for C++17: zero-copy publish/subscribe between processes, in host and GPU memory.
//
//     hazcat::Node node("camera");
//     auto frames = node.publisher<hazcat::Image>("/image");
//     auto frame = frames.loan(hazcat::ImageInfo(3840, 2160, "rgb8"));
//     sensor.read_into(frame.data(), frame.size());
//     frames.publish(std::move(frame));
//
// Include only this file, and if you want them, <hazcat/opencv.hpp> and <hazcat/ros.hpp>.

#pragma once

#include "node.hpp"
#include "threads.hpp"
