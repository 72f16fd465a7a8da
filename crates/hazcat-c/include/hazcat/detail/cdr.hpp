// The numbers, counts and strings of CDR, and the text of a schema.

#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../error.hpp"

namespace hazcat::detail {

inline constexpr std::size_t PREAMBLE = 4;
inline constexpr std::size_t UNBOUNDED = UINT32_MAX - 1;
inline constexpr bool IS_LITTLE_ENDIAN = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;

/// What both directions share. After the first fault, nothing more is read or written.
class Cursor {
  public:
    const char *fault() const { return has_failed() ? fault_.c_str() : nullptr; }
    void fail(std::string reason) {
        if (!has_failed()) {
            fault_ = std::move(reason);
        }
    }

  protected:
    bool has_failed() const { return !fault_.empty(); }

    /// Fields are aligned from the end of the preamble.
    std::size_t aligned(std::size_t size) const {
        return PREAMBLE + (at_ - PREAMBLE + size - 1) / size * size;
    }

    bool fits(std::size_t count, std::size_t bound) {
        if (count > bound) {
            fail("a string or a sequence of " + std::to_string(count) +
                 " is longer than its bound of " + std::to_string(bound));
        }
        return !has_failed();
    }

    std::size_t at_ = PREAMBLE;
    std::string fault_;
};

/// Without a buffer, it only measures.
class Writer : public Cursor {
  public:
    Writer(void *out, std::size_t room) : out_(static_cast<unsigned char *>(out)), room_(room) {
        if (out_ != nullptr && room_ >= PREAMBLE) {
            const unsigned char preamble[PREAMBLE] = {0, IS_LITTLE_ENDIAN, 0, 0};
            std::memcpy(out_, preamble, PREAMBLE);
        }
    }

    std::size_t size() const { return at_; }

    void values(const void *first, std::size_t count, std::size_t size) {
        if (count == 0 || has_failed()) {
            return;
        }
        const std::size_t start = aligned(size), end = start + count * size;
        if (out_ != nullptr && end > room_) {
            return fail("it has changed while it was being sent");
        }
        if (out_ != nullptr) {
            std::memset(out_ + at_, 0, start - at_);
            std::memcpy(out_ + start, first, count * size);
        }
        at_ = end;
    }

    template <typename T> void number(T value) { values(&value, 1, sizeof value); }

    void count(std::size_t elements, std::size_t bound) {
        if (fits(elements, bound)) {
            number(static_cast<std::uint32_t>(elements));
        }
    }

    void text(std::string_view bytes, std::size_t bound) {
        if (fits(bytes.size(), bound)) {
            number(static_cast<std::uint32_t>(bytes.size() + 1));
            values(bytes.data(), bytes.size(), 1);
            number('\0');
        }
    }

    /// Each UTF-16 code unit takes four bytes.
    void text(std::u16string_view units, std::size_t bound) {
        count(units.size(), bound);
        for (const char16_t unit : units) {
            number<std::uint32_t>(unit);
        }
    }

  private:
    unsigned char *out_;
    std::size_t room_;
};

/// It trusts nothing in the message.
class Reader : public Cursor {
  public:
    Reader(const void *cdr, std::size_t size) : cdr_(static_cast<const char *>(cdr)), size_(size) {
        if (size_ < PREAMBLE || cdr_[0] != 0 || (cdr_[1] != 0 && cdr_[1] != 1)) {
            fail("it is not plain CDR");
        } else {
            is_swapped_ = (cdr_[1] == 1) != IS_LITTLE_ENDIAN;
        }
    }

    void values(void *first, std::size_t count, std::size_t size) {
        if (const char *from = take(count, size)) {
            auto *to = static_cast<char *>(std::memcpy(first, from, count * size));
            for (std::size_t index = 0; is_swapped_ && index < count; ++index) {
                std::reverse(to + index * size, to + (index + 1) * size);
            }
        }
    }

    template <typename T> T number() {
        T value{};
        values(&value, 1, sizeof value);
        return value;
    }

    /// The length of a sequence whose elements have at least `least` bytes.
    std::size_t count(std::size_t least, std::size_t bound) {
        const std::size_t elements = number<std::uint32_t>();
        if (!has_failed() && elements > (size_ - at_) / least) {
            fail("it ends too soon");
        }
        return fits(elements, bound) ? elements : 0;
    }

    std::string_view text(std::size_t bound) {
        const std::size_t size = count(1, UNBOUNDED);
        const char *start = take(size, 1);
        if (start == nullptr) {
            return {};
        }
        const std::string_view bytes(start, size - (start[size - 1] == '\0' ? 1 : 0));
        return fits(bytes.size(), bound) ? bytes : std::string_view();
    }

    void text(std::string &to, std::size_t bound) { to = text(bound); }

    void text(std::u16string &to, std::size_t bound) {
        to.resize(count(4, bound));
        for (char16_t &unit : to) {
            unit = static_cast<char16_t>(number<std::uint32_t>());
        }
    }

  private:
    const char *take(std::size_t count, std::size_t size) {
        if (count == 0 || has_failed()) {
            return nullptr;
        }
        const std::size_t start = aligned(size);
        if (start > size_ || count > (size_ - start) / size) {
            fail("it ends too soon");
            return nullptr;
        }
        at_ = start + count * size;
        return cdr_ + start;
    }

    const char *cdr_;
    std::size_t size_;
    bool is_swapped_ = false;
};

/// Gathers the `.msg` text of a record, and of each that it uses.
class Schema {
  public:
    /// Adds a record whose text `describe()` gives, and returns its name for a field. A name
    /// without a package takes that of the record around it.
    template <typename Describe> std::string define(std::string name, Describe describe) {
        if (name.find('/') == std::string::npos) {
            name =
                (open_.empty() ? "" : open_.back().substr(0, open_.back().find('/'))) + "/" + name;
        } else if (const std::size_t at = name.find("/msg/"); at != std::string::npos) {
            name.erase(at, 4);
        }
        // One that contains itself, and two of one name that differ, are for the library to refuse.
        if (std::find(open_.begin(), open_.end(), name) == open_.end()) {
            open_.push_back(name);
            std::pair<std::string, std::string> definition(name, describe());
            open_.pop_back();
            if (std::find(all_.begin(), all_.end(), definition) == all_.end()) {
                all_.push_back(std::move(definition));
            }
        }
        return name;
    }

    std::string text() const {
        std::string all = all_.back().second;
        for (auto used = all_.rbegin() + 1; used != all_.rend(); ++used) {
            all.append(80, '=').append("\nMSG: ").append(used->first).append("\n") += used->second;
        }
        return all;
    }

    /// What follows a type's name for its bound, such as `<=8`.
    static std::string bound(std::size_t most) {
        return most == UNBOUNDED ? "" : "<=" + std::to_string(most);
    }

  private:
    /// The records that are being described, the innermost last.
    std::vector<std::string> open_;
    /// Names and texts, the outermost last.
    std::vector<std::pair<std::string, std::string>> all_;
};

} // namespace hazcat::detail
