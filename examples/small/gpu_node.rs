//! Inverts `publisher`'s images on a GPU. Start `subscriber /camera/inverted` first to see them.

use hazcat::cuda::Cuda;
use hazcat::cuda::cudarc::driver::{LaunchConfig, PushKernelArg};
use hazcat::cuda::cudarc::nvrtc::Ptx;
use hazcat::{Image, Node};

fn main() -> anyhow::Result<()> {
    let gpu = Cuda::open(0)?;
    let module = gpu.stream().context().load_module(Ptx::from_src(include_str!("invert.ptx")))?;
    let invert = module.load_function("invert")?;

    // Each endpoint says where it wants its messages, and Hazcat makes the copies that this needs.
    let node = Node::new("inverter")?;
    let mut output = node.publisher::<Image>("/camera/inverted").domain(&gpu).build()?;
    let mut input = node.subscriber::<Image>("/camera/image").domain(&gpu).build()?;

    while let Some(frame) = input.recv_or_end()? {
        let mut inverted = output.loan_sized(frame.info().clone(), frame.len())?;
        *inverted.header_mut() = frame.header().clone();
        let len = u32::try_from(frame.len())?;
        let mut launch = gpu.stream().launch_builder(&invert);
        launch.arg(&frame).arg(&mut inverted).arg(&len);
        // SAFETY: these are the kernel's parameters, and both loans have `len` bytes.
        unsafe { launch.launch(LaunchConfig::for_num_elems(len.max(1))) }?;
        // No synchronize: the message appears, and `frame` is let go, when the kernel has run.
        output.publish(inverted)?;
    }
    Ok(output.flush()?)
}
