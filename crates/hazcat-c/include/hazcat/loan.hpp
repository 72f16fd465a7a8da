// Loans: handles on messages in shared memory. They can be moved, and outlive their endpoints.

#pragma once

#include <optional>
#include <utility>

#include "domain.hpp"
#include "kinds.hpp"

namespace hazcat {
namespace detail {

template <typename Endpoint, typename T> class Lender;

/// What a received message and a draft share.
template <typename T> class LoanBase {
  public:
    /// What its body is made of: the struct or the number, and otherwise bytes.
    using Element = typename Kind<T>::Element;

    /// Whether it has a message. It has none once it is published, released or moved from.
    explicit operator bool() const noexcept { return static_cast<bool>(handle_); }

    /// Gives it back before its end. Its memory is kept until the work on it is done.
    void release() noexcept { handle_.reset(); }

    Header header(std::error_code *error = nullptr) const {
        Header header;
        check(hazcat_loan_header(handle_.get(), &Access::of(header)), error);
        return header;
    }

    /// The info of an image, a cloud or a tensor, which is checked to fit the body.
    auto info(std::error_code *error = nullptr) const {
        return Kind<T>::read(handle_.get(), error);
    }

    /// The elements in its body.
    std::size_t size(std::error_code *error = nullptr) const {
        return get<std::size_t>(error, hazcat_loan_size, handle_.get()) / sizeof(Element);
    }

    /// Its body, if that is in host or pinned memory.
    const Element *data(std::error_code *error = nullptr) const {
        if (const Element *body = in_host_memory(error)) {
            return body;
        }
        return static_cast<const Element *>(
            get<const void *>(error, hazcat_loan_data, handle_.get()));
    }

    /// Its address for work on `stream`, which must live until it and its clones are released. It
    /// is kept for all that is queued there by then.
    const Element *device_ptr(Stream stream = nullptr, std::error_code *error = nullptr) const {
        return static_cast<const Element *>(
            get<void *>(error, hazcat_loan_device_ptr, handle_.get(), stream));
    }

    /// A tensor's body as numbers, if they are of this type.
    template <typename Value> const Value *values(std::error_code *error = nullptr) const {
        return has_values<Value>(error) ? reinterpret_cast<const Value *>(data(error)) : nullptr;
    }

    /// Copies its whole body, from any domain, to so many elements in host memory.
    void copy_to(Element *to, std::size_t count, std::error_code *error = nullptr) const {
        check(hazcat_loan_copy_to(handle_.get(), to, count * sizeof(Element)), error);
    }

    /// One struct or number, and the elements of any other body.
    const Element &operator*() const { return *one(data()); }
    const Element *operator->() const { return one(data()); }
    const Element &operator[](std::size_t index) const { return data()[index]; }
    const Element *begin() const { return data(); }
    const Element *end() const { return data() + size(); }

  protected:
    /// Its body if that needs no call, which matters in a loop over its elements.
    Element *in_host_memory(std::error_code *error) const {
        check(HAZCAT_OK, error);
        return handle_ ? static_cast<Element *>(handle_.get()->storage.host) : nullptr;
    }

    template <typename Pointer> static Pointer one(Pointer pointer) {
        static_assert(Kind<T>::is_single, "this is no single struct: use data(), or read()");
        return pointer;
    }

    template <typename Value> bool has_values(std::error_code *error) const {
        static_assert(std::is_same_v<T, Tensor>, "only a tensor has values(): use data()");
        const DataType has = info(error).data_type;
        if (error != nullptr && *error) {
            return false;
        }
        // A bool may be any byte, so a tensor of them is read as `uint8_t`.
        if ((has == DataType::Bool ? DataType::U8 : has) == Number<Value>::value) {
            return true;
        }
        const std::string wanted = names_of(Number<Value>::value).first;
        return check(invalid("this tensor has " + (names_of(has).first + (", not " + wanted)) +
                             "; ask for that type"),
                     error);
    }

    friend Access;
    Place<hazcat_loan, hazcat_loan_release> handle_;
};

} // namespace detail

/// A message that was received. It is read-only, and any thread may read it.
template <typename T> class Loan : public detail::LoanBase<T> {
  public:
    /// Another loan of the same message. Nothing is copied.
    Loan clone(std::error_code *error = nullptr) const {
        Loan other;
        detail::check(hazcat_loan_clone(this->handle_.get(), other.handle_.get()), error);
        return other;
    }

    /// A copy of a record, a struct or a number, from any domain.
    template <typename Same = T> Same read(std::error_code *error = nullptr) const {
        Same value{};
        read_into(value, error);
        return value;
    }

    /// The same, into a value whose memory is reused.
    template <typename Same> void read_into(Same &value, std::error_code *error = nullptr) const {
        static_assert(std::is_same_v<Same, T>, "read a message into a value of its own type");
        if constexpr (detail::Kind<T>::is_record) {
            detail::check(read_record(value), error);
        } else {
            this->copy_to(this->one(&value), 1, error);
        }
    }

  private:
    template <typename Record> hazcat_status read_record(Record &record) const {
        struct Context {
            Record &record;
            detail::Barrier barrier;
        } context{record, {}};
        const auto decode = [](void *user, const void *cdr, std::size_t size) noexcept {
            auto *given = static_cast<Context *>(user);
            return given->barrier.run([&] {
                detail::Reader from(cdr, size);
                detail::Codec<T>::read(from, given->record);
                if (from.fault() == nullptr) {
                    return HAZCAT_OK;
                }
                return detail::invalid("a message is no " + detail::Codec<T>::name() + ": " +
                                       from.fault() + "; see that its publisher has this type");
            });
        };
        const hazcat_type *type = nullptr;
        if (const hazcat_status status = detail::type_of<T>(type)) {
            return status;
        }
        const hazcat_loan *loan = this->handle_.get();
        return context.barrier.finish(hazcat_loan_read_cdr(loan, type, decode, &context));
    }
};

/// A draft, to fill in place and publish. It has whatever an earlier message left in its memory.
template <typename T> class [[nodiscard]] LoanMut : public detail::LoanBase<T> {
    using Base = detail::LoanBase<T>;

  public:
    using Base::begin;
    using Base::data;
    using Base::device_ptr;
    using Base::end;
    using Base::values;
    using typename Base::Element;
    using Base::operator*;
    using Base::operator->;
    using Base::operator[];

    /// Takes the stamp and the frame id of a header.
    void set_header(const Header &header, std::error_code *error = nullptr) {
        detail::check(hazcat_loan_set_header(loan(), &detail::Access::of(header)), error);
    }

    /// Its body, in host, pinned or mapped memory, once any device work on it is done.
    Element *data(std::error_code *error = nullptr) {
        if (Element *body = this->in_host_memory(error)) {
            return body;
        }
        return static_cast<Element *>(detail::get<void *>(error, hazcat_loan_data_mut, loan()));
    }

    /// Its address for work on `stream`, which must live until it is published or released. It
    /// appears when all that is queued there by then is done.
    Element *device_ptr(Stream stream = nullptr, std::error_code *error = nullptr) {
        return const_cast<Element *>(std::as_const(*this).device_ptr(stream, error));
    }

    template <typename Value> Value *values(std::error_code *error = nullptr) {
        return this->template has_values<Value>(error) ? reinterpret_cast<Value *>(data(error))
                                                       : nullptr;
    }

    /// Fills its whole body, in any domain, from so many elements in host memory.
    void copy_from(const Element *from, std::size_t count, std::error_code *error = nullptr) {
        detail::check(hazcat_loan_copy_from(loan(), from, count * sizeof(Element)), error);
    }

    /// Shortens it to so many elements, or a cloud to one row of so many points.
    void truncate(std::size_t count, std::error_code *error = nullptr) {
        if constexpr (std::is_same_v<T, PointCloud2>) {
            const auto points =
                static_cast<std::uint32_t>(std::min<std::size_t>(count, UINT32_MAX));
            detail::check(hazcat_loan_truncate_points(loan(), points), error);
        } else {
            detail::check(hazcat_loan_truncate(loan(), bytes(count)), error);
        }
    }

    Element &operator*() { return *this->one(data()); }
    Element *operator->() { return this->one(data()); }
    Element &operator[](std::size_t index) { return data()[index]; }
    Element *begin() { return data(); }
    Element *end() { return data() + this->size(); }

  private:
    template <typename, typename> friend class detail::Lender;

    /// So many elements' bytes. A count that overflows gives more than any loan may have.
    static std::size_t bytes(std::size_t count) {
        return std::min(count, SIZE_MAX / sizeof(Element)) * sizeof(Element);
    }

    hazcat_loan *loan() { return this->handle_.get(); }
};

namespace detail {

/// The loans of publishers, clients and replies. Each `Endpoint` has `lend(options, loan)`.
template <typename Endpoint, typename T> class Lender {
  public:
    /// A draft of one struct or number.
    LoanMut<T> loan(std::error_code *error = nullptr) const {
        static_assert(Kind<T>::is_single, "give this loan its length or its info; send a record");
        auto options = defaults<hazcat_loan_options>();
        options.size = sizeof(typename Kind<T>::Element);
        return draft(error, [&](hazcat_loan *out) { return lend(&options, out); });
    }

    /// A draft of so many elements.
    template <typename Count, typename = std::enable_if_t<std::is_integral_v<Count>>>
    LoanMut<T> loan(Count count, std::error_code *error = nullptr) const {
        static_assert(Kind<T>::is_slice, "only a type such as uint8_t[] has a length");
        auto options = defaults<hazcat_loan_options>();
        options.size = LoanMut<T>::bytes(static_cast<std::size_t>(count));
        return draft(error, [&](hazcat_loan *out) { return lend(&options, out); });
    }

    /// A draft of an image, a cloud or a tensor, with as many bytes as its info needs.
    template <typename Same = T>
    LoanMut<T> loan(const typename Kind<Same>::Info &info, std::error_code *error = nullptr) const {
        return loan_sized<Same>(info, 0, error);
    }

    /// The same with so many bytes, as for a compressed image.
    template <typename Same = T>
    LoanMut<T> loan_sized(const typename Kind<Same>::Info &info, std::size_t size,
                          std::error_code *error = nullptr) const {
        auto options = defaults<hazcat_loan_options>();
        options.size = size;
        return draft(error, [&](hazcat_loan *out) {
            return Kind<T>::lend(info, options, [&](const auto &all) { return lend(&all, out); });
        });
    }

  protected:
    /// A draft that has a copy of a record, a struct or a number. It is empty if that fails.
    template <typename Value> LoanMut<T> filled(const Value &value, std::error_code *error) const {
        if constexpr (Kind<T>::is_record) {
            return draft(error, [&](hazcat_loan *out) { return lend_record(value, out); });
        } else {
            LoanMut<T> one = loan(error);
            if (one && !check(hazcat_loan_copy_from(one.loan(), &value, sizeof value), error)) {
                one.release();
            }
            return one;
        }
    }

  private:
    hazcat_status lend(const hazcat_loan_options *options, hazcat_loan *out) const {
        return static_cast<const Endpoint *>(this)->lend(options, out);
    }

    template <typename Fill> static LoanMut<T> draft(std::error_code *error, Fill fill) {
        LoanMut<T> made;
        check(fill(made.loan()), error);
        return made;
    }

    template <typename Record>
    hazcat_status lend_record(const Record &record, hazcat_loan *out) const {
        struct Context {
            const Record &record;
            Barrier barrier;
        } context{record, {}};
        auto options = defaults<hazcat_loan_options>();
        options.user = &context;
        options.write_cdr = [](void *user, void *cdr, std::size_t *size) noexcept {
            auto *given = static_cast<Context *>(user);
            return given->barrier.run([&] {
                Writer to(cdr, *size);
                Codec<T>::write(to, given->record);
                *size = to.size();
                if (to.fault() == nullptr) {
                    return HAZCAT_OK;
                }
                return invalid("this is no valid " + Codec<T>::name() + ": " + to.fault());
            });
        };
        return context.barrier.finish(lend(&options, out));
    }
};

/// The loan that a C function fills, if it does.
template <typename T, typename Fill>
std::optional<Loan<T>> receive(std::error_code *error, Fill fill) {
    std::optional<Loan<T>> found(std::in_place);
    if (!check(fill(Access::of(*found).get()), error)) {
        found.reset();
    }
    return found;
}

/// A value of a topic's type, as an argument. It keeps a function for values from kinds that have
/// none, and lets a braced list be passed.
template <typename T> using ValueOf = std::enable_if_t<Kind<T>::is_single || Kind<T>::is_record, T>;

} // namespace detail
} // namespace hazcat
