// Plain types, and the text by which two programs tell that they have the same one.

#pragma once

#include <array>
#include <string>

#include "../declare.hpp"
#include "../info.hpp"

namespace hazcat::detail {

template <typename T, typename = void> inline constexpr bool is_number = false;
template <typename T>
inline constexpr bool is_number<T, std::void_t<decltype(Number<T>::value)>> = true;

template <typename T> struct Array : std::false_type {};
template <typename T, std::size_t Count> struct Array<T[Count]> : std::true_type {
    using Element = T;
    static constexpr std::size_t count = Count;
};
template <typename T, std::size_t Count> struct Array<std::array<T, Count>> : Array<T[Count]> {};

template <typename T> constexpr bool is_plain() {
    if constexpr (Array<T>::value) {
        return is_plain<typename Array<T>::Element>();
    } else if constexpr (is_declared<T>) {
        return DescriptionOf<T>::is_plain;
    } else {
        return is_number<T>;
    }
}

/// A number's name in a layout, and in a `.msg` file.
inline std::pair<const char *, const char *> names_of(DataType type) {
    static constexpr std::pair<const char *, const char *> names[] = {
        {"u8", "uint8"},   {"i8", "int8"},     {"u16", "uint16"},  {"i16", "int16"},
        {"u32", "uint32"}, {"i32", "int32"},   {"u64", "uint64"},  {"i64", "int64"},
        {"f16", "uint16"}, {"bf16", "uint16"}, {"f32", "float32"}, {"f64", "float64"},
        {"bool", "bool"}};
    return names[static_cast<hazcat_data_type>(type) - HAZCAT_U8];
}

template <typename T> std::string layout() {
    static_assert(is_plain<T>(), "this is not plain data: use sized numbers, arrays, and structs "
                                 "that have a HAZCAT_MESSAGE; for a bool or an enum use uint8_t");
    if constexpr (Array<T>::value) {
        const std::string count = std::to_string(Array<T>::count);
        return "[" + layout<typename Array<T>::Element>() + "; " + count + "]";
    } else if constexpr (is_declared<T>) {
        std::string text = description<T>().name;
        const char *separator = " { ";
        description<T>().each([&](auto field) {
            text.append(std::exchange(separator, ", ")).append(field.name).append(": ");
            text += layout<typename decltype(field)::Type>();
        });
        return text + " }";
    } else {
        return names_of(Number<T>::value).first;
    }
}

} // namespace hazcat::detail
