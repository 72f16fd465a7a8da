//! What keeps a subscriber from writing a publisher's host memory, and GPUs that must map it writable.

use std::{
    fs::{self, File},
    io::Write,
};

use hazcat::{
    Host,
    conformance::Subject,
    cuda::{Cuda, Pinned},
};

use crate::{
    devices::Gpu,
    harness::{TIMEOUT, World, next, pattern, send},
};

#[test]
fn peers_get_a_pool_read_only_and_a_seal_holds_even_if_it_is_opened_anew() {
    let world = World::new();
    // Alone in its process, so that the only pool there is its own.
    let alone = world.role(|line| {
        let (node, is_sealed) = (world.node("all"), line.hear() == "true");
        let output = node.publisher::<[u8]>("/t");
        let mut output = if is_sealed { output.sealed() } else { output }.build().unwrap();
        let mut input = node.subscriber::<[u8]>("/t").build().unwrap();
        send(&Host, &mut output, b"text");
        let message = next(&mut input);
        let page = message.as_ptr().map_addr(|at| at & !(rustix::param::page_size() - 1));
        // SAFETY: it would only add a right to a mapping, and is refused.
        assert_eq!(unsafe { libc::mprotect(page as _, 1, libc::PROT_WRITE) }, -1);

        let mut files = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
        let is_pool = |path: &_| {
            fs::read_link(path).is_ok_and(|it| it.to_string_lossy().contains("hazcat-pool"))
        };
        let mut pool = File::options().write(true).open(files.find(is_pool).unwrap()).unwrap();
        assert!(pool.set_len(0).is_err());
        line.say(pool.write(b"t").is_ok());
    });
    for is_sealed in [false, true] {
        let mut child = alone.spawn();
        child.line.say(is_sealed);
        assert_eq!(child.line.hear(), (!is_sealed).to_string());
    }
    let both = world.node("both").publisher::<[u8]>("/t").sealed().lendable().build();
    assert!(both.unwrap_err().to_string().contains("cannot be `sealed`"));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_without_read_only_registration_uses_any_pool_in_place_but_a_sealed_one() {
    let world = World::new();
    let hidden = world.role(|_| {
        let (node, cuda, pinned) =
            (world.node("all"), Gpu::new(Cuda::open(0)), Gpu::new(Pinned::open(0)));
        assert!(!cuda.cuda.features().registers_read_only);
        for (topic, is_sealed) in [("/open", false), ("/sealed", true)] {
            let output = node.publisher::<[u8]>(topic).reserve(1 << 20);
            let mut output = if is_sealed { output.sealed() } else { output }.build().unwrap();
            let mut uploaded = node.subscriber::<[u8]>(topic).domain(&cuda.cuda).build().unwrap();
            let in_place = node.subscriber::<[u8]>(topic).domain(&pinned.cuda).build();
            send(&Host, &mut output, &pattern(1, 1 << 20));
            assert!(cuda.read(&next(&mut uploaded)) == pattern(1, 1 << 20));
            match in_place.and_then(|mut it| it.recv_timeout(TIMEOUT)) {
                Err(error) => {
                    assert!(is_sealed && error.to_string().contains("`sealed`"), "{error}")
                }
                Ok(message) => {
                    assert!(!is_sealed && pinned.read(&message.unwrap()) == pattern(1, 1 << 20))
                }
            }
        }
    });
    hidden.spawn_with(|it| _ = it.env("HAZCAT_CUDA_HIDE", "read-only-registration")).finish();
}
