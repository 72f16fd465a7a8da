//! Services between rclpy and Hazcat, each way.

use std::{thread, time::Duration};

use futures::executor::block_on;
use hazcat::{conformance::Subject, sim::Sim};
use hazcat_ros2::service::{forward, offer};
use r2r::{QosProfile, std_srvs::srv::SetBool};
use serde_json::{Value, json};

use crate::{
    harness::{TIMEOUT, eventually},
    ros::{Peer, isolated, r2r_node},
};

const SHORT: Duration = Duration::from_millis(50);

/// Spins the node, and runs a future on a thread of its own, which shows it to be `Send`.
fn run(mut node: r2r::Node, future: impl Future<Output: Send> + Send + 'static) -> ! {
    thread::spawn(move || _ = block_on(future));
    loop {
        node.spin_once(Duration::from_millis(10));
    }
}

fn call(peer: &mut Peer, service: &str, data: bool) -> Value {
    peer.ask(json!(["call", service, "std_srvs/srv/SetBool", {"data": data}]))
}

fn response(peer: &mut Peer, call: &Value) -> Value {
    let mut response = Value::Null;
    eventually("the call is answered", || {
        response = peer.ask(json!(["response", call]));
        !response.is_null()
    });
    response
}

#[test]
fn rclpy_calls_a_hazcat_service_and_hears_of_its_failures() {
    isolated(|world| {
        let door = world.role(|_| {
            let (mut node, sim) = (r2r_node("door"), Sim::new(0).unwrap());
            let offers = [("patient", TIMEOUT), ("hasty", SHORT)].map(|(name, timeout)| {
                let (writer, reader) = (sim.clone(), sim.clone());
                offer(
                    node.create_service::<SetBool::Service>(name, QosProfile::services_default())
                        .unwrap(),
                    world.node("door").client::<[u8], [u8]>("/name").domain(&sim).build().unwrap(),
                    timeout,
                    move |request, client| {
                        let mut loan = client.loan_slice(1)?;
                        writer.write(&mut loan, &[request.data.into()]);
                        Ok(loan)
                    },
                    move |name| SetBool::Response {
                        success: name.is_ok(),
                        message: name.map_or_else(
                            |error| error.to_string(),
                            |name| String::from_utf8(reader.read(&name)).unwrap(),
                        ),
                    },
                )
            });
            run(node, futures::future::join_all(offers))
        });
        let mut server = world.node("server").server::<[u8], [u8]>("/name").build().unwrap();
        let (_door, mut peer) = (door.spawn(), Peer::start());
        let mut take = || server.recv_timeout(TIMEOUT).unwrap().unwrap();

        // The second call is answered while the first is in flight.
        let calls = [false, true].map(|data| (call(&mut peer, "/patient", data), take()));
        for ((call, (request, reply)), expected) in calls.into_iter().rev().zip(["yes", "no"]) {
            let name = ["no", "yes"][usize::from(request[0])];
            let mut loan = reply.loan_slice(name.len()).unwrap();
            loan.copy_from_slice(name.as_bytes());
            reply.send(loan).unwrap();
            assert_eq!(response(&mut peer, &call), json!({"success": true, "message": expected}));
        }

        let [late, orphan] = ["/hasty", "/patient"].map(|it| (call(&mut peer, it, true), take()));
        let mut fails = |call, words| {
            let response = response(&mut peer, call);
            assert!(
                response["success"] == false && response.to_string().contains(words),
                "{response}"
            );
        };
        fails(&late.0, "did not answer within");
        drop(server);
        fails(&orphan.0, "is gone");
    });
}

#[test]
fn a_hazcat_client_calls_rclpy_and_hears_of_its_absence() {
    isolated(|world| {
        let door = world.role(|_| {
            let mut node = r2r_node("door");
            let forwards = [("/negate", TIMEOUT), ("/absent", SHORT)].map(|(name, timeout)| {
                forward(
                    world.node("door").server::<u8, [u8]>(name).build().unwrap(),
                    node.create_client::<SetBool::Service>(name, QosProfile::services_default())
                        .unwrap(),
                    timeout,
                    |request| match *request {
                        0 | 1 => Ok(SetBool::Request { data: *request == 1 }),
                        _ => Err(hazcat::Error::invalid("that is no boolean").into()),
                    },
                    |response, reply| {
                        let text = response.map_or_else(
                            |error| error.to_string(),
                            |response| format!("{} {}", response.success, response.message),
                        );
                        let mut loan = reply.loan_slice(text.len())?;
                        loan.copy_from_slice(text.as_bytes());
                        Ok(loan)
                    },
                )
            });
            run(node, futures::future::join_all(forwards))
        });
        let (_door, node) = (door.spawn(), world.node("client"));
        let [negate, absent] =
            ["/negate", "/absent"].map(|it| node.client::<u8, [u8]>(it).build().unwrap());
        let send = |client: &hazcat::Client<u8, [u8]>, byte| {
            client.wait_for_server(TIMEOUT).unwrap();
            let mut request = client.loan().unwrap();
            *request = byte;
            client.send(request).unwrap()
        };
        let text = |mut call: hazcat::Call<[u8]>| {
            String::from_utf8(call.wait(TIMEOUT).unwrap().to_vec()).unwrap()
        };

        // These wait for the ROS service to appear, and hold up no other call meanwhile.
        let early = [0, 1, 1, 0].map(|byte| send(&negate, byte));
        assert_eq!(text(send(&negate, 2)), "that is no boolean");
        assert!(text(send(&absent, 0)).contains("did not answer within"));
        let mut peer = Peer::start();
        peer.ask(json!(["serve_negation", "/negate"]));
        assert_eq!(
            early.map(text),
            [true, false, false, true].map(|it| format!("{it} from rclpy"))
        );
        assert_eq!(text(send(&negate, 1)), "false from rclpy");
    });
}
