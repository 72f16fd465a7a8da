// Servers and clients.

#pragma once

#include "duration.hpp"
#include "loan.hpp"

namespace hazcat {

/// The means to answer one request, from any thread. If it ends unsent, its client is told so.
template <typename R> class Reply : public detail::Lender<Reply<R>, R> {
  public:
    /// Sends a draft as the response. If this fails, the draft is not moved from.
    void send(LoanMut<R> &&response, std::error_code *error = nullptr) {
        detail::check(hazcat_reply_send(handle_.get(), detail::Access::of(response).get()), error);
    }

    /// Sends a copy of a record, a struct or a number.
    template <typename Same = R>
    void send_value(const detail::ValueOf<Same> &response, std::error_code *error = nullptr) {
        if (LoanMut<R> draft = this->filled(response, error)) {
            send(std::move(draft), error);
        }
    }

  private:
    friend detail::Access;
    friend detail::Lender<Reply, R>;

    hazcat_status lend(const hazcat_loan_options *options, hazcat_loan *out) const {
        return hazcat_reply_loan(handle_.get(), options, out);
    }

    detail::Place<hazcat_reply, hazcat_reply_release> handle_;
};

/// Answers a service's calls. One thread at a time uses it.
template <typename Q, typename R> class Server {
  public:
    struct Request {
        Loan<Q> message;
        Reply<R> reply;
    };

    /// Waits for the next request: `auto [message, reply] = server.recv();`
    Request recv(std::error_code *error = nullptr) {
        return recv(std::chrono::seconds::max(), error).value_or(Request());
    }

    /// The next request, unless none has come by the time-out.
    std::optional<Request> recv(Duration timeout, std::error_code *error = nullptr) {
        Request found;
        const auto status = hazcat_server_recv(handle_.get(), timeout.nanoseconds(),
                                               detail::Access::of(found.message).get(),
                                               detail::Access::of(found.reply).get());
        return detail::check(status, error) ? std::optional(std::move(found)) : std::nullopt;
    }

    std::optional<Request> try_recv(std::error_code *error = nullptr) {
        return recv(std::chrono::seconds(0), error);
    }

  private:
    friend detail::Access;
    detail::Handle<hazcat_server, hazcat_server_free> handle_;
};

/// A request that awaits its response. If it ends first, the response is discarded.
template <typename R> class [[nodiscard]] Call {
  public:
    /// Waits for the response. After the error `Timeout`, it may be waited for again.
    Loan<R> wait(Duration timeout, std::error_code *error = nullptr) {
        Loan<R> found;
        hazcat_loan *out = detail::Access::of(found).get();
        detail::check(hazcat_call_wait(handle_.get(), timeout.nanoseconds(), out), error);
        return found;
    }

    /// The response, if it has come.
    std::optional<Loan<R>> try_recv(std::error_code *error = nullptr) {
        return detail::receive<R>(
            error, [&](hazcat_loan *out) { return hazcat_call_try_recv(handle_.get(), out); });
    }

  private:
    friend detail::Access;
    detail::Place<hazcat_call, hazcat_call_release> handle_;
};

/// Calls a service. Any thread may use it.
template <typename Q, typename R> class Client : public detail::Lender<Client<Q, R>, Q> {
  public:
    /// Sends a draft as a request. If this fails, the draft is not moved from.
    Call<R> send(LoanMut<Q> &&request, std::error_code *error = nullptr) const {
        Call<R> call;
        detail::check(hazcat_client_send(handle_.get(), detail::Access::of(request).get(),
                                         detail::Access::of(call).get()),
                      error);
        return call;
    }

    /// Sends a copy of a record, a struct or a number.
    template <typename Same = Q>
    Call<R> send_value(const detail::ValueOf<Same> &request,
                       std::error_code *error = nullptr) const {
        LoanMut<Q> draft = this->filled(request, error);
        return draft ? send(std::move(draft), error) : Call<R>();
    }

    /// Sends a request, and waits for its response.
    Loan<R> call(LoanMut<Q> &&request, Duration timeout, std::error_code *error = nullptr) const {
        return wait(send(std::move(request), error), timeout, error);
    }

    template <typename Same = Q>
    Loan<R> call_value(const detail::ValueOf<Same> &request, Duration timeout,
                       std::error_code *error = nullptr) const {
        return wait(send_value<Same>(request, error), timeout, error);
    }

    bool has_server(std::error_code *error = nullptr) const {
        return detail::get<bool>(error, hazcat_client_has_server, handle_.get());
    }

    /// Fails with `NoServer` if none has come by the time-out.
    void wait_for_server(Duration timeout, std::error_code *error = nullptr) const {
        detail::check(hazcat_client_wait_for_server(handle_.get(), timeout.nanoseconds()), error);
    }

  private:
    friend detail::Access;
    friend detail::Lender<Client, Q>;

    hazcat_status lend(const hazcat_loan_options *options, hazcat_loan *out) const {
        return hazcat_client_loan(handle_.get(), options, out);
    }

    static Loan<R> wait(Call<R> call, Duration timeout, std::error_code *error) {
        return detail::Access::of(call) ? call.wait(timeout, error) : Loan<R>();
    }

    detail::Handle<hazcat_client, hazcat_client_free> handle_;
};

} // namespace hazcat
