//! Services and their clients.

use std::ffi::{c_char, c_void};

use super::{
    args::{In, Out},
    handles::Owned,
};
use crate::{
    backlog::Times,
    client::Client,
    error::Result,
    graph::keys::Gid,
    listener::Callback,
    message::{Codec, support},
    qos::{Qos, Side},
    ros::*,
    service::{CallId, Service},
};

impl In<rosidl_service_type_support_t> {
    fn codecs(&self) -> Result<([Codec; 2], support::TypeName)> {
        // SAFETY: the contract of `rmw.h`.
        unsafe { support::of_service(self.get()?) }
    }
}

fn service_qos(profile: &rmw_qos_profile_t) -> Result<Qos> {
    Qos::new(profile, Side::Service, || Ok(Vec::new()))
}

/// Gives the user what `take` says of a request or a response, if it finds one.
#[allow(clippy::unnecessary_cast, reason = "Humble's bytes are signed")]
fn take(
    (header, taken): (Out<rmw_service_info_t>, Out<bool>),
    take: impl FnOnce() -> Result<Option<(CallId, Times)>>,
) -> Result {
    let (set_header, set_taken) = (header.setter()?, taken.setter()?);
    set_taken(false);
    if let Some((CallId { client, number }, Times { sent, received })) = take()? {
        let writer_guid = Gid::bare(client).bytes().map(|byte| byte as _);
        let request_id = rmw_request_id_t { writer_guid, sequence_number: number };
        set_header(rmw_service_info_t {
            source_timestamp: sent,
            received_timestamp: received,
            request_id,
        });
        set_taken(true);
    }
    Ok(())
}

#[allow(clippy::unnecessary_cast, reason = "Humble's bytes are signed")]
fn call_id(id: &rmw_request_id_t) -> CallId {
    let client = Gid::from_bytes(id.writer_guid.map(|byte| byte as u8)).endpoint;
    CallId { client, number: id.sequence_number }
}

export! {
    fn rmw_create_service(
        node: *const rmw_node_t,
        support: *const rosidl_service_type_support_t,
        name: *const c_char,
        qos: *const rmw_qos_profile_t,
    ) -> *mut rmw_service_t {
        let (node, qos) = (node.data()?, qos.get()?);
        let name = name.endpoint_name(qos)?;
        let service = Service::new(node, name, support.codecs()?, service_qos(qos)?)?;
        let mut new = Owned::<rmw_service_t>::new(service);
        new.handle.service_name = new.keep_text(name);
        Ok(new.into_raw())
    }

    fn rmw_destroy_service(node: *mut rmw_node_t, service: *mut rmw_service_t) -> rmw_ret_t {
        node.shared().data()?;
        service.destroy(|service| service.inbox.listener.set(None))
    }

    fn rmw_take_request(
        service: *const rmw_service_t,
        header: *mut rmw_service_info_t,
        request: *mut c_void,
        taken: *mut bool,
    ) -> rmw_ret_t {
        let (service, request) = (service.data()?, request.pointer()?);
        // SAFETY: the contract of `rmw.h`.
        take((header, taken), || unsafe { service.take(request) })
    }

    fn rmw_service_set_on_new_request_callback(
        service: *mut rmw_service_t,
        callback: rmw_event_callback_t,
        data: *const c_void,
    ) -> rmw_ret_t {
        let service = service.shared();
        let service = service.data()?;
        // SAFETY: the contract of `rmw.h`.
        service.inbox.listener.set(unsafe { Callback::new(callback, data.unchecked()) });
        service.inbox.follow()
    }

    fn rmw_service_response_publisher_get_actual_qos(
        service: *const rmw_service_t,
        qos: *mut rmw_qos_profile_t,
    ) -> rmw_ret_t {
        qos.set(service.data()?.qos.profile())
    }

    fn rmw_service_request_subscription_get_actual_qos(
        service: *const rmw_service_t,
        qos: *mut rmw_qos_profile_t,
    ) -> rmw_ret_t {
        qos.set(service.data()?.qos.profile())
    }

    fn rmw_create_client(
        node: *const rmw_node_t,
        support: *const rosidl_service_type_support_t,
        name: *const c_char,
        qos: *const rmw_qos_profile_t,
    ) -> *mut rmw_client_t {
        let (node, qos) = (node.data()?, qos.get()?);
        let name = name.endpoint_name(qos)?;
        let client = Client::new(node, name, support.codecs()?, service_qos(qos)?)?;
        let mut new = Owned::<rmw_client_t>::new(client);
        new.handle.service_name = new.keep_text(name);
        Ok(new.into_raw())
    }

    fn rmw_destroy_client(node: *mut rmw_node_t, client: *mut rmw_client_t) -> rmw_ret_t {
        node.shared().data()?;
        client.destroy(|client| client.inbox.listener.set(None))
    }

    fn rmw_take_response(
        client: *const rmw_client_t,
        header: *mut rmw_service_info_t,
        response: *mut c_void,
        taken: *mut bool,
    ) -> rmw_ret_t {
        let (client, response) = (client.data()?, response.pointer()?);
        // SAFETY: the contract of `rmw.h`.
        take((header, taken), || unsafe { client.take(response) })
    }

    fn rmw_client_set_on_new_response_callback(
        client: *mut rmw_client_t,
        callback: rmw_event_callback_t,
        data: *const c_void,
    ) -> rmw_ret_t {
        let client = client.shared();
        let client = client.data()?;
        // SAFETY: the contract of `rmw.h`.
        client.inbox.listener.set(unsafe { Callback::new(callback, data.unchecked()) });
        client.inbox.follow()
    }

    fn rmw_client_request_publisher_get_actual_qos(
        client: *const rmw_client_t,
        qos: *mut rmw_qos_profile_t,
    ) -> rmw_ret_t {
        qos.set(client.data()?.qos.profile())
    }

    fn rmw_client_response_subscription_get_actual_qos(
        client: *const rmw_client_t,
        qos: *mut rmw_qos_profile_t,
    ) -> rmw_ret_t {
        qos.set(client.data()?.qos.profile())
    }

    fn rmw_send_request(
        client: *const rmw_client_t,
        request: *const c_void,
        number: *mut i64,
    ) -> rmw_ret_t {
        let (client, request, set) = (client.data()?, request.pointer()?, number.setter()?);
        // SAFETY: the contract of `rmw.h`.
        unsafe { client.send(request) }.map(set)
    }

    fn rmw_send_response(
        service: *const rmw_service_t,
        header: *mut rmw_request_id_t,
        response: *mut c_void,
    ) -> rmw_ret_t {
        let (service, call) = (service.data()?, call_id(header.shared().get()?));
        // SAFETY: the contract of `rmw.h`.
        unsafe { service.respond(call, response.pointer()?) }
    }

    fn rmw_service_server_is_available(
        node: *const rmw_node_t,
        client: *const rmw_client_t,
        is_available: *mut bool,
    ) -> rmw_ret_t {
        node.data()?;
        is_available.set(client.data()?.hazcat.has_server())
    }

    #[cfg(not(ros = "humble"))]
    fn rmw_get_gid_for_client(client: *const rmw_client_t, out: *mut rmw_gid_t) -> rmw_ret_t {
        out.set(super::handles::gid(Gid::bare(client.data()?.hazcat.id())))
    }
}
