// Declaring your own structs as messages. Each macro follows the struct, in the same namespace.

#pragma once

#include <cstddef>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "detail/each.hpp"

/// Declares a plain struct, which is lent in place, as Rust's `#[derive(Message)]` does. List all
/// its fields in their order. They are numbers, arrays and other such structs, without padding.
///
///     struct Pose { double position[3]; double yaw; };
///     HAZCAT_MESSAGE(Pose, "Pose", position, yaw);
#define HAZCAT_MESSAGE(Type, name, ...)                                                            \
    constexpr auto hazcat_describe(const Type *) {                                                 \
        return ::hazcat::detail::describe<Type, true>(                                             \
            name, HAZCAT_DETAIL_EACH(HAZCAT_DETAIL_FIELD, Type, __VA_ARGS__));                     \
    }                                                                                              \
    static_assert(std::string_view(name).find_first_of(" :;,.-{}[]") == std::string_view::npos,    \
                  "the name of " #Type " may have letters, digits, `_` and `/`");                  \
    static_assert(std::is_trivially_copyable_v<Type> && std::is_standard_layout_v<Type>,           \
                  #Type " is not plain data; for strings and vectors, use HAZCAT_RECORD");         \
    static_assert(::hazcat::detail::is_packed<Type>(                                               \
                      {HAZCAT_DETAIL_EACH(HAZCAT_DETAIL_EXTENT, Type, __VA_ARGS__)}),              \
                  #Type " has padding, or its fields are not all listed in their order; put "      \
                        "wider fields first, or fill the gap with a field such as `_pad`")

/// Declares a record, which travels as ROS 2's CDR, as Rust's `#[derive(Record)]` does. Its fields
/// may also be bools, strings, vectors, a `hazcat::Header` and other records.
///
///     struct Track { std::string label; bool lost; std::vector<float> history; };
///     HAZCAT_RECORD(Track, "acme_msgs/msg/Track", label, lost, history);
#define HAZCAT_RECORD(Type, name, ...)                                                             \
    constexpr auto hazcat_describe(const Type *) {                                                 \
        return ::hazcat::detail::describe<Type, false>(                                            \
            name, HAZCAT_DETAIL_EACH(HAZCAT_DETAIL_FIELD, Type, __VA_ARGS__));                     \
    }                                                                                              \
    static_assert(std::is_default_constructible_v<Type>, #Type " needs a default constructor")

/// Declares a record that has no fields.
#define HAZCAT_EMPTY_RECORD(Type, name)                                                            \
    constexpr auto hazcat_describe(const Type *) {                                                 \
        return ::hazcat::detail::describe<Type, false>(name);                                      \
    }                                                                                              \
    static_assert(std::is_default_constructible_v<Type>, #Type " needs a default constructor")

#define HAZCAT_DETAIL_FIELD(Type, name)                                                            \
    ::hazcat::detail::Field<Type, decltype(Type::name)> { #name, &Type::name }
#define HAZCAT_DETAIL_EXTENT(Type, name) {offsetof(Type, name), sizeof(Type::name)}

namespace hazcat {

/// A record's string or vector that may have at most `Most` elements, as in `string<=8`.
template <typename Container, std::size_t Most> struct Bounded : Container {
    using Container::Container;
    using Container::operator=;
};

namespace detail {

template <typename Struct, typename Value> struct Field {
    using Type = Value;
    const char *name;
    Value Struct::*member;
};

template <bool IsPlain, typename... Fields> struct Description {
    static constexpr bool is_plain = IsPlain;
    static constexpr std::size_t count = sizeof...(Fields);
    const char *name;
    std::tuple<Fields...> fields;

    template <typename Visit> void each(Visit visit) const {
        std::apply([&](const auto &...field) { (visit(field), ...); }, fields);
    }
};

/// `Struct` keeps a derived struct from passing for its base.
template <typename Struct, bool IsPlain, typename... Fields>
constexpr auto describe(const char *name, Fields... fields) {
    struct Exact : Description<IsPlain, Fields...> {
        using Of [[maybe_unused]] = Struct;
    };
    return Exact{{name, {fields...}}};
}

struct Extent {
    std::size_t offset, size;
};

template <typename Struct, std::size_t Count>
constexpr bool is_packed(const Extent (&fields)[Count]) {
    std::size_t end = 0;
    for (const Extent &field : fields) {
        if (field.offset != end) {
            return false;
        }
        end += field.size;
    }
    return end == sizeof(Struct);
}

template <typename T>
using DescriptionOf = decltype(hazcat_describe(static_cast<const T *>(nullptr)));

template <typename T> constexpr auto description() {
    return hazcat_describe(static_cast<const T *>(nullptr));
}

template <typename T, typename = void> inline constexpr bool is_declared = false;
template <typename T>
inline constexpr bool is_declared<T, std::void_t<DescriptionOf<T>>> =
    std::is_same_v<typename DescriptionOf<T>::Of, T>;

template <typename T> inline constexpr bool always_false = false;

} // namespace detail
} // namespace hazcat
