//! Zero-copy publish/subscribe between processes, in host and GPU memory.
//!
//! A message is a loan of shared memory. It is copied only when a subscriber wants it in another
//! memory [domain](Domain), and then once for that domain. There is no daemon, and any process may
//! die at any instruction without harm to the others.
//!
//! One process is a camera. Host memory is the default domain, so it never loads CUDA:
//!
//! ```
//! use hazcat::{Encoding, Image, ImageInfo, Node};
//! # let directory = tempfile::tempdir()?;
//! # unsafe { std::env::set_var("HAZCAT_DIR", directory.path()) };
//! # struct Sensor;
//! # impl Sensor {
//! #     fn read_into(&self, pixels: &mut [u8]) -> std::io::Result<()> { Ok(pixels.fill(9)) }
//! # }
//! # let sensor = Sensor;
//!
//! let node = Node::new("camera")?;
//! let mut frames = node.publisher::<Image>("/camera/image").build()?;
//! let mut frame = frames.loan_with(ImageInfo::new(3840, 2160, Encoding::RGB8))?;
//! sensor.read_into(frame.data_mut())?;
//! frames.publish(frame)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Another is a GPU filter, with the feature `cuda`. The upload happens once, however many GPU
//! nodes subscribe:
//!
//! ```no_run
//! # #[cfg(feature = "cuda")]
//! # fn filter(
//! #     stream: std::sync::Arc<hazcat::cuda::cudarc::driver::CudaStream>,
//! #     kernel: hazcat::cuda::cudarc::driver::CudaFunction,
//! #     config: hazcat::cuda::cudarc::driver::LaunchConfig,
//! # ) -> Result<(), Box<dyn std::error::Error>> {
//! use hazcat::cuda::{Cuda, cudarc::driver::PushKernelArg};
//! use hazcat::{Image, Loan, LoanMut, Node};
//!
//! let node = Node::new("filter")?;
//! let gpu = Cuda::new(stream.clone())?;            // the caller's own cudarc stream and context
//! let mut input = node.subscriber::<Image>("/camera/image").domain(&gpu).depth(2).build()?;
//! let mut output = node.publisher::<Image>("/camera/smooth").domain(&gpu).build()?;
//! let frame: Loan<Image, Cuda> = input.recv()?;
//! let mut smooth: LoanMut<Image, Cuda> = output.loan_with(frame.info().clone())?;
//! *smooth.header_mut() = frame.header().clone();   // stamp and frame id
//! unsafe { stream.launch_builder(&kernel).arg(&frame).arg(&mut smooth).launch(config) }?;
//! output.publish(smooth)?;                         // returns at once; no synchronize
//! # Ok(()) }
//! ```
//!
//! Slices and plain structs are messages too:
//!
//! ```
//! # use std::time::Duration;
//! # use hazcat::Loan;
//! # let directory = tempfile::tempdir()?;
//! # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
//! let mut out = node.publisher::<[u8]>("/bytes").build()?;
//! let mut sub = node.subscriber::<[u8]>("/bytes").depth(8).build()?;
//! let mut bytes = out.loan_slice(1024)?;           // derefs to &mut [u8]
//! bytes.fill(7);
//! bytes.truncate(100);                             // when the length is known only afterwards
//! out.publish(bytes)?;
//! let got: Option<Loan<[u8]>> = sub.try_recv()?;   // derefs to &[u8]
//! # assert_eq!(*got.unwrap(), [7; 100]);
//! let got: Option<Loan<[u8]>> = sub.recv_timeout(Duration::from_secs(1))?;
//! let lost: u64 = sub.missed();
//! let listeners: usize = out.subscriber_count();
//! # assert_eq!((got.is_none(), lost, listeners), (true, 0, 1));
//!
//! #[derive(hazcat::Message)] #[repr(C)] struct Pose { position: [f64; 3], yaw: f64 }
//! let mut poses = node.publisher::<Pose>("/pose").build()?;
//! let mut pose = poses.loan()?;                    // built in place, never on the stack
//! pose.yaw = 1.5;
//! poses.publish(pose)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Where to look
//!
//! | For | See |
//! |---|---|
//! | Depth, history, lossless delivery, pools | [`PublisherBuilder`], [`SubscriberBuilder`] |
//! | Ways to wait | [`Subscriber`], [`Selector`], [`WaitSet`] |
//! | Kinds of message | [`Message`](derive@Message), [`Image`], [`PointCloud2`], [`Tensor`], [`Kind`], [`Untyped`] |
//! | Strings, vectors and ROS types | [`Record`](trait@Record), [`Publisher::send`], [`Loan::view`] |
//! | The buffers of a camera or another driver | [`DmaBufPublisher`] |
//! | Requests and responses | [`Server`], [`Client`] |
//! | Several processes on one buffer | [`Lender`], [`Worker`] |
//! | A control loop of microseconds | [`control`] |
//! | Counters, and who is there | [`Node::survey`], [`EndpointStatus`], [`Watcher`], [`LinkEvents`] |
//! | Kinds and domains that are chosen at run time | [`any`] |
//! | The priority, cores and end of Hazcat's threads | [`threads`] |
//! | Testing GPU code without a GPU | [`sim`] |
//! | Another accelerator or allocator | [`domain`], [`Allocator`] |
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `cuda` | The module `cuda`. It builds without a CUDA toolkit |
//! | `mapped` | `cuda::Mapped`, GPU memory that the CPU writes directly |
//! | `paam` | The module `paam`: the accelerator server and its `Served` domain |
//! | `ros` | The module `ros`: the standard ROS 2 types as records. It needs no ROS |
//! | `tokio` | `Subscriber::recv_async`, and subscribers as streams |
//! | `half` | `half::f16` and `half::bf16` in messages and tensors |
//! | `conformance` | The test suite for a [`Domain`] of your own |

#![cfg_attr(docsrs, feature(doc_cfg))]

// Derived code names this crate, here too.
#[cfg(feature = "ros")]
extern crate self as hazcat;

pub mod any;
#[cfg(feature = "ros")]
pub mod ros;

pub use hazcat_core::*;
#[cfg(feature = "cuda")]
pub use hazcat_cuda as cuda;
pub use hazcat_derive::{Message, Record};
#[cfg(feature = "paam")]
pub use hazcat_paam as paam;
