//! A body is not copied between lapin and the handler.
//!
//! lapin reads on a thread of its own. Here the adapter, the driver and the handler all run on the
//! test's thread, so if this thread never allocates a body's size, the body is still lapin's
//! buffer.

use std::sync::Arc;

use leveret::codec::{Decode, Raw};
use leveret::config::{OnFailure, Queue, Topology};
use leveret::runtime::Smol;
use leveret::{Bytes, Config, Service, Subscriber};
use leveret_testkit::{Broker, in_time};
use smol::Executor;

use crate::heap;

const BODY_BYTES: usize = 64 * 1024;

/// The largest allocation on the service's thread, from a body's publish to its handler's end.
fn largest_allocation_bytes<Body: AsRef<[u8]> + Send + 'static>() -> usize
where
    Raw: Decode<Body>,
{
    let broker = Broker::shared();
    let (client, name) = (broker.client(), broker.name("large"));
    client.declare(&name);
    let queue = Queue::new(&name).topology(Topology::External).on_failure(OnFailure::Reject);
    let (seen, bodies) = smol::channel::unbounded();
    let keep = move |body: Body| {
        seen.try_send(body).unwrap();
        async {}
    };
    let service = Service::new(Config::new().url(broker.url()).queue(queue))
        .subscribe(Subscriber::new(&name, keep).codec(Raw));
    let (handle, executor) = (service.handle(), Arc::new(Executor::new()));
    let serving = executor.spawn(service.serve(Smol::on(Arc::clone(&executor))));
    in_time("the service is ready", executor.run(handle.ready()));

    let sent: Vec<u8> = (0..=250).cycle().take(BODY_BYTES).collect();
    let usage = heap::usage(|| {
        std::thread::scope(|scope| _ = scope.spawn(|| client.publish(&name, &sent)));
        let body = in_time("the body arrives", executor.run(bodies.recv())).unwrap();
        assert!(body.as_ref() == sent);
    });

    handle.shutdown();
    in_time("the service stops", executor.run(serving)).unwrap();
    client.delete(&name);
    usage.largest_bytes
}

#[test]
#[ignore = "needs a broker"]
fn a_handler_that_takes_bytes_sees_lapins_own_buffer() {
    assert!(largest_allocation_bytes::<Bytes>() < BODY_BYTES / 4);
}

#[test]
#[ignore = "needs a broker"]
fn a_handler_that_takes_a_vector_gets_a_copy() {
    assert_eq!(largest_allocation_bytes::<Vec<u8>>(), BODY_BYTES);
}
