// How each type of a record's field is described, written and read.

#pragma once

#include <iterator>

#include "cdr.hpp"
#include "layout.hpp"

namespace hazcat::detail {

/// Each has `describe(Schema &)`, `write(Writer &, value)` and `read(Reader &, value)`. A record's
/// also has its `name()`.
template <typename T, typename = void> struct Codec {
    static_assert(always_false<T>, "this type cannot be sent: declare it with HAZCAT_MESSAGE or "
                                   "HAZCAT_RECORD, or for a ROS message include <hazcat/ros.hpp>");
};

template <typename T> struct Codec<T, std::enable_if_t<is_number<T>>> {
    static std::string describe(Schema &) {
        return std::is_same_v<T, std::byte> ? "byte" : names_of(Number<T>::value).second;
    }
    static void write(Writer &out, T value) { out.number(value); }
    static void read(Reader &from, T &value) { value = from.number<T>(); }
};

template <> struct Codec<bool> {
    static std::string describe(Schema &) { return "bool"; }
    static void write(Writer &out, bool value) { out.number<std::uint8_t>(value ? 1 : 0); }
    /// `value` may be an element of a `std::vector<bool>`.
    template <typename Bool> static void read(Reader &from, Bool &&value) {
        value = from.number<std::uint8_t>() != 0;
    }
};

/// The elements of an array or a vector. Numbers go in one piece.
template <typename T, typename List> void write_elements(Writer &out, const List &list) {
    if constexpr (is_number<T>) {
        out.values(std::data(list), std::size(list), sizeof(T));
    } else {
        for (const auto &element : list) {
            Codec<T>::write(out, element);
        }
    }
}

template <typename T> struct Codec<T, std::enable_if_t<Array<T>::value>> {
    using Element = typename Array<T>::Element;

    /// An array of arrays is one long array, since ROS has no other.
    static std::string describe(Schema &schema, std::size_t outer = 1) {
        if constexpr (Array<Element>::value) {
            return Codec<Element>::describe(schema, outer * Array<T>::count);
        } else {
            const std::string count = std::to_string(outer * Array<T>::count);
            return Codec<Element>::describe(schema) + "[" + count + "]";
        }
    }
    static void write(Writer &out, const T &array) { write_elements<Element>(out, array); }
    static void read(Reader &from, T &array) {
        if constexpr (is_number<Element>) {
            from.values(std::data(array), std::size(array), sizeof(Element));
        } else {
            for (Element &element : array) {
                Codec<Element>::read(from, element);
            }
        }
    }
};

template <typename Container, std::size_t Most> struct BoundedCodec;

template <typename Char, std::size_t Most> struct BoundedCodec<std::basic_string<Char>, Most> {
    static std::string describe(Schema &) {
        return (sizeof(Char) == 1 ? "string" : "wstring") + Schema::bound(Most);
    }
    static void write(Writer &out, const std::basic_string<Char> &text) { out.text(text, Most); }
    static void read(Reader &from, std::basic_string<Char> &text) { from.text(text, Most); }
};

template <typename T> inline constexpr bool is_list = Array<T>::value;
template <typename T> inline constexpr bool is_list<std::vector<T>> = true;

template <typename T, std::size_t Most> struct BoundedCodec<std::vector<T>, Most> {
    static_assert(!is_list<T>, "ROS has no list of lists; put the inner one in a struct");

    static std::string describe(Schema &schema) {
        return Codec<T>::describe(schema) + "[" + Schema::bound(Most) + "]";
    }
    static void write(Writer &out, const std::vector<T> &list) {
        out.count(list.size(), Most);
        write_elements<T>(out, list);
    }
    static void read(Reader &from, std::vector<T> &list) {
        if constexpr (is_number<T>) {
            list.resize(from.count(sizeof(T), Most));
            from.values(list.data(), list.size(), sizeof(T));
        } else {
            // It grows as it is read, so that a false count takes no memory.
            const std::size_t count = from.count(1, Most);
            list.resize(std::min(list.size(), count));
            for (std::size_t index = 0; index < count && from.fault() == nullptr; ++index) {
                list.resize(std::max(list.size(), index + 1));
                Codec<T>::read(from, list[index]);
            }
        }
    }
};

template <typename Char>
struct Codec<std::basic_string<Char>> : BoundedCodec<std::basic_string<Char>, UNBOUNDED> {};
template <typename T> struct Codec<std::vector<T>> : BoundedCodec<std::vector<T>, UNBOUNDED> {};
template <typename Container, std::size_t Most>
struct Codec<Bounded<Container, Most>> : BoundedCodec<Container, Most> {};

template <> struct Codec<Header> {
    static constexpr std::int64_t SECOND = 1'000'000'000;

    static std::string name() { return "std_msgs/msg/Header"; }
    static std::string describe(Schema &schema) {
        const auto time = [] { return "int32 sec\nuint32 nanosec\n"; };
        return schema.define(name(), [&] {
            return schema.define("builtin_interfaces/Time", time) + " stamp\nstring frame_id\n";
        });
    }
    static void write(Writer &out, const Header &header) {
        const std::int64_t rest = header.stamp() % SECOND;
        const std::int64_t seconds = header.stamp() / SECOND - (rest < 0 ? 1 : 0);
        if (seconds < INT32_MIN || seconds > INT32_MAX) {
            out.fail("its stamp is past the 32 bits that ROS has for seconds");
        }
        out.number(static_cast<std::int32_t>(seconds));
        out.number(static_cast<std::uint32_t>(rest < 0 ? rest + SECOND : rest));
        out.text(header.frame_id(), HAZCAT_NAME_SIZE - 1);
    }
    static void read(Reader &from, Header &header) {
        const std::int64_t seconds = from.number<std::int32_t>();
        header.set_stamp(seconds * SECOND + from.number<std::uint32_t>());
        header.set_frame_id(from.text(HAZCAT_NAME_SIZE - 1));
    }
};

template <typename T> struct Codec<T, std::enable_if_t<is_declared<T>>> {
    /// ROS gives a record without fields one byte.
    static constexpr bool IS_EMPTY = DescriptionOf<T>::count == 0;

    static std::string name() { return description<T>().name; }
    static std::string describe(Schema &schema) {
        return schema.define(name(), [&] {
            std::string text;
            description<T>().each([&](auto field) {
                text += Codec<typename decltype(field)::Type>::describe(schema);
                // ROS's names start with a letter, which `_pad` does not.
                const std::size_t start = std::strspn(field.name, "_");
                text.append(start > 0 ? " field_" : " ").append(field.name + start).append("\n");
            });
            return text;
        });
    }
    static void write(Writer &out, const T &record) {
        if constexpr (IS_EMPTY) {
            out.number<std::uint8_t>(0);
        }
        description<T>().each([&](auto field) {
            Codec<typename decltype(field)::Type>::write(out, record.*field.member);
        });
    }
    static void read(Reader &from, T &record) {
        if constexpr (IS_EMPTY) {
            from.number<std::uint8_t>();
        }
        description<T>().each([&](auto field) {
            Codec<typename decltype(field)::Type>::read(from, record.*field.member);
        });
    }
};

} // namespace hazcat::detail
