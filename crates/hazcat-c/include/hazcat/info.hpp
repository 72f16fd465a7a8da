// What a message has beside its body: a header, and for images, clouds and tensors, an info.

#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "detail/handle.hpp"

namespace hazcat {

/// As the first field of a record, it is a `std_msgs/Header`, and that message's own header.
class Header {
  public:
    Header() = default;
    Header(std::int64_t stamp, std::string_view frame_id) {
        set_stamp(stamp);
        set_frame_id(frame_id);
    }

    /// When its data was measured, in nanoseconds.
    std::int64_t stamp() const { return handle_.stamp; }
    void set_stamp(std::int64_t nanoseconds) { handle_.stamp = nanoseconds; }

    /// Its frame of coordinates. One of over 255 bytes is refused when it is sent.
    std::string_view frame_id() const & { return detail::name_in(handle_.frame_id); }
    /// A view would outlive a temporary header.
    std::string frame_id() const && { return std::string(frame_id()); }
    void set_frame_id(std::string_view frame_id) { detail::set_name(handle_.frame_id, frame_id); }

    /// The id of its publisher, and its number among that one's messages.
    std::uint64_t publisher() const { return handle_.publisher; }
    std::uint64_t sequence() const { return handle_.sequence; }
    /// When it was published, in nanoseconds of `CLOCK_MONOTONIC`.
    std::uint64_t published() const { return handle_.published; }

  private:
    friend detail::Access;
    hazcat_header handle_{};
};

enum class DataType : hazcat_data_type {
    U8 = HAZCAT_U8,
    I8 = HAZCAT_I8,
    U16 = HAZCAT_U16,
    I16 = HAZCAT_I16,
    U32 = HAZCAT_U32,
    I32 = HAZCAT_I32,
    U64 = HAZCAT_U64,
    I64 = HAZCAT_I64,
    F16 = HAZCAT_F16,
    Bf16 = HAZCAT_BF16,
    F32 = HAZCAT_F32,
    F64 = HAZCAT_F64,
    /// Only in tensors.
    Bool = HAZCAT_BOOL,
};

/// The `DataType` of a number, as `value`. Specialise it for your 16-bit floats.
template <typename T, typename = void> struct Number {};
template <> struct Number<float> : std::integral_constant<DataType, DataType::F32> {};
template <> struct Number<double> : std::integral_constant<DataType, DataType::F64> {};
template <> struct Number<std::byte> : std::integral_constant<DataType, DataType::U8> {};

template <typename T>
struct Number<
    T, std::enable_if_t<std::is_integral_v<T> && !std::is_same_v<T, bool> && sizeof(T) <= 8>> {
    // Whether a plain `char` is signed depends on the processor, so here it never is.
    static constexpr bool is_signed = std::is_signed_v<T> && !std::is_same_v<T, char>;
    static constexpr DataType value = sizeof(T) == 1   ? (is_signed ? DataType::I8 : DataType::U8)
                                      : sizeof(T) == 2 ? (is_signed ? DataType::I16 : DataType::U16)
                                      : sizeof(T) == 4 ? (is_signed ? DataType::I32 : DataType::U32)
                                      : is_signed      ? DataType::I64
                                                       : DataType::U64;
};

/// One plane of an image: its `offset` and `step` in bytes, and its `rows`.
using Plane = hazcat_plane;

/// The name of an image's format, such as `rgb8`, `16UC1`, `nv12` or `jpeg`.
class Encoding {
  public:
    Encoding(std::string_view name = {}) : name_{} { detail::set_name(name_, name); }
    Encoding(const char *name) : Encoding(std::string_view(name)) {}
    Encoding(const std::string &name) : Encoding(std::string_view(name)) {}
    explicit Encoding(detail::Unset) {}

    std::string_view name() const { return detail::name_in(name_); }

    friend bool operator==(const Encoding &a, const Encoding &b) { return a.name() == b.name(); }
    friend bool operator!=(const Encoding &a, const Encoding &b) { return !(a == b); }

  private:
    char name_[HAZCAT_NAME_SIZE];
};

/// The size and format of an image, as in ROS 2. For another size or encoding, make a new one: a
/// changed copy keeps its step.
struct ImageInfo {
    std::uint32_t width = 0;
    std::uint32_t height = 0;
    /// Bytes from one row to the next. For a loan, zero means rows without padding.
    std::uint32_t step = 0;
    bool big_endian = false;
    /// How many of `own_planes` count. It is zero if the planes simply follow each other.
    std::size_t own_plane_count = 0;
    std::array<Plane, HAZCAT_MAX_PLANES> own_planes;
    Encoding encoding;

    ImageInfo() : own_planes{} {}
    ImageInfo(std::uint32_t columns, std::uint32_t rows, const Encoding &format,
              std::uint32_t row_step = 0)
        : width(columns), height(rows), step(row_step), own_planes{}, encoding(format) {}
    explicit ImageInfo(detail::Unset unset) : encoding(unset) {}

    /// For one to four planes that do not simply follow each other.
    void set_planes(std::initializer_list<Plane> all) {
        own_plane_count = all.size();
        std::copy_n(all.begin(), std::min(all.size(), own_planes.size()), own_planes.begin());
    }

    /// Where each plane is. A compressed image has none.
    std::vector<Plane> planes(std::error_code *error = nullptr) const;
};

namespace detail {

// The library reads and writes an `ImageInfo` as its own struct, so that a frame pays for no copy.
static_assert(sizeof(ImageInfo) == sizeof(hazcat_image_info) &&
              offsetof(ImageInfo, big_endian) == offsetof(hazcat_image_info, big_endian) &&
              offsetof(ImageInfo, own_planes) == offsetof(hazcat_image_info, planes) &&
              offsetof(ImageInfo, encoding) == offsetof(hazcat_image_info, encoding));

inline const hazcat_image_info *in_c(const ImageInfo &info) {
    return reinterpret_cast<const hazcat_image_info *>(&info);
}

} // namespace detail

inline std::vector<Plane> ImageInfo::planes(std::error_code *error) const {
    Plane found[HAZCAT_MAX_PLANES];
    std::size_t count = 0;
    detail::check(hazcat_image_planes(detail::in_c(*this), &found, &count), error);
    return {found, found + count};
}

/// One field of a cloud's points.
struct PointField {
    std::string name;
    /// Bytes from the start of a point.
    std::uint32_t offset = 0;
    DataType data_type = DataType::F32;
    std::uint32_t count = 1;
};

/// The size and fields of a point cloud, as in ROS 2.
struct PointCloud2Info {
    std::uint32_t width = 0;
    std::uint32_t height = 1;
    /// Bytes from one point to the next.
    std::uint32_t point_step = 0;
    /// Bytes from one row to the next. For a loan, zero means rows without padding.
    std::uint32_t row_step = 0;
    bool big_endian = false;
    /// Whether every point is valid.
    bool dense = false;
    std::vector<PointField> fields;

    PointCloud2Info() = default;
    /// One row of points.
    PointCloud2Info(std::uint32_t points, std::uint32_t step, std::vector<PointField> of_a_point)
        : width(points), point_step(step), fields(std::move(of_a_point)) {}
};

/// The type and shape of a tensor.
struct TensorInfo {
    DataType data_type = DataType::U8;
    /// How many dimensions it has, which is at most eight.
    std::size_t rank = 0;
    std::array<std::size_t, HAZCAT_MAX_RANK> shape{};
    /// In elements. For a loan, all zero means row-major without gaps.
    std::array<std::size_t, HAZCAT_MAX_RANK> strides{};

    TensorInfo() = default;
    TensorInfo(DataType of, std::initializer_list<std::size_t> sizes)
        : data_type(of), rank(sizes.size()) {
        std::copy_n(sizes.begin(), std::min(rank, shape.size()), shape.begin());
    }
};

} // namespace hazcat
