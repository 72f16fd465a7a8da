//! Sets of messages from several topics, matched by stamp before any is copied.

mod input;

use std::{
    fmt,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, Weak},
    time::Duration,
};

use arrayvec::ArrayVec;
use rustix::event::epoll;

use self::input::{AnyInput, Input};
use super::{
    Loan, Subscriber, WaitSet, Waitable,
    membership::Membership,
    sealed::{self, Next},
};
use crate::{EndpointStatus, Kind, Result, error::During, limits, wait::announce_and_look};

/// Receives one message from each of several subscribers, with matching [stamps](crate::Header::stamp).
///
/// It matches headers, so a message in another domain is copied only once it is in a set. Those
/// that are in none are counted as [unpaired](Self::unpaired). No message is in two.
///
/// Messages wait for their partners in their subscribers' queues, so a
/// [depth](crate::SubscriberBuilder::depth) is how far that topic may run ahead of the others. It
/// holds up to two messages of each.
///
/// Each topic's stamps should rise. If they start again, as a recording's do, matching resumes
/// within a depth of messages. Lossless queues are never overtaken, so make a new synchronizer
/// for those.
///
/// ```
/// use std::time::Duration;
/// use hazcat::{Image, Synchronizer, sim::Sim};
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
///
/// let device = Sim::new(0)?;
/// let images = node.subscriber::<Image>("/image").domain(&device).build()?;
/// let speeds = node.subscriber::<f32>("/speed").build()?;
/// let mut both = Synchronizer::approximate((images, speeds), Duration::from_millis(5))?;
///
/// let mut camera = node.publisher::<Image>("/image").build()?;
/// for stamp in [0, 33_000_000] {
///     let mut image = camera.loan_with(hazcat::ImageInfo::new(64, 48, hazcat::Encoding::MONO8))?;
///     image.header_mut().set_stamp(stamp);
///     camera.publish(image)?;
/// }
/// let mut wheel = node.publisher::<f32>("/speed").build()?;
/// let mut speed = wheel.loan()?;
/// speed.header_mut().set_stamp(34_000_000);
/// wheel.publish(speed)?;
///
/// let (image, _speed) = both.recv()?;
/// assert_eq!(image.header().stamp(), 33_000_000);
/// assert_eq!(both.unpaired(), 1);
/// assert_eq!(both.status()[0].copies.uploads, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Synchronizer<S: Subscribers> {
    matcher: Matcher<S>,
    waits: WaitSet,
    selectors: Membership,
}

/// What a [`Synchronizer`] takes: a tuple of two to eight [`Subscriber`]s, of any kinds and domains,
/// or a `Vec` of up to [`limits::SYNCHRONIZED`] that are of one type.
pub trait Subscribers: tuple::Inputs<Parts = <Self as Subscribers>::Loans> {
    /// A tuple or a `Vec` with a [`Loan`] from each.
    type Loans;
}

mod tuple {
    use super::AnyInput;

    pub trait Inputs {
        type Parts;
        /// An `Input` for each. Released programs can name it in a bound, so the name stays.
        type Lanes;
        fn into_inputs(self) -> Self::Lanes;
        fn each(inputs: &Self::Lanes) -> impl Iterator<Item = &dyn AnyInput>;
        fn with<R>(inputs: &mut Self::Lanes, work: impl FnOnce(&mut [&mut dyn AnyInput]) -> R)
        -> R;
        fn take_parts(inputs: &mut Self::Lanes) -> Option<Self::Parts>;
    }
}

macro_rules! tuples {
    ([$($index:tt $T:ident $D:ident)*]) => {};
    ([$($index:tt $T:ident $D:ident)*] $i:tt $t:ident $d:ident $($rest:tt)*) => {
        tuples!(@one $($index $T $D)* $i $t $d);
        tuples!([$($index $T $D)* $i $t $d] $($rest)*);
    };
    (@one $($index:tt $T:ident $D:ident)*) => {
        impl<$($T: Kind + ?Sized, $D: 'static),*> Subscribers for ($(Subscriber<$T, $D>),*) {
            type Loans = ($(Loan<$T, $D>),*);
        }

        impl<$($T: Kind + ?Sized, $D: 'static),*> tuple::Inputs for ($(Subscriber<$T, $D>),*) {
            type Parts = ($(Loan<$T, $D>),*);
            type Lanes = ($(Input<$T, $D>),*);

            fn into_inputs(self) -> Self::Lanes {
                ($(Input::new(self.$index)),*)
            }

            fn each(inputs: &Self::Lanes) -> impl Iterator<Item = &dyn AnyInput> {
                [$(&inputs.$index as &dyn AnyInput),*].into_iter()
            }

            fn with<R>(
                inputs: &mut Self::Lanes,
                work: impl FnOnce(&mut [&mut dyn AnyInput]) -> R,
            ) -> R {
                work(&mut [$(&mut inputs.$index),*])
            }

            fn take_parts(inputs: &mut Self::Lanes) -> Option<Self::Parts> {
                Some(($(inputs.$index.take_part()?),*))
            }
        }
    };
}

tuples!([0 T0 D0] 1 T1 D1 2 T2 D2 3 T3 D3 4 T4 D4 5 T5 D5 6 T6 D6 7 T7 D7);

impl<T: Kind + ?Sized, D: 'static> Subscribers for Vec<Subscriber<T, D>> {
    type Loans = Vec<Loan<T, D>>;
}

impl<T: Kind + ?Sized, D: 'static> tuple::Inputs for Vec<Subscriber<T, D>> {
    type Parts = Vec<Loan<T, D>>;
    type Lanes = Vec<Input<T, D>>;

    fn into_inputs(self) -> Self::Lanes {
        self.into_iter().map(Input::new).collect()
    }

    fn each(inputs: &Self::Lanes) -> impl Iterator<Item = &dyn AnyInput> {
        inputs.iter().map(|input| input as _)
    }

    fn with<R>(inputs: &mut Self::Lanes, work: impl FnOnce(&mut [&mut dyn AnyInput]) -> R) -> R {
        let inputs = inputs.iter_mut().map(|input| input as _);
        work(&mut ArrayVec::<_, { limits::SYNCHRONIZED }>::from_iter(inputs))
    }

    fn take_parts(inputs: &mut Self::Lanes) -> Option<Self::Parts> {
        inputs.iter_mut().map(Input::take_part).collect()
    }
}

impl<S: Subscribers> Synchronizer<S> {
    /// Makes sets whose stamps are equal.
    ///
    /// # Errors
    ///
    /// If there are no subscribers or too many, or the process is out of descriptors.
    pub fn exact(subscribers: S) -> Result<Self> {
        Self::approximate(subscribers, Duration::ZERO)
    }

    /// Makes sets whose earliest and latest stamps are at most `tolerance` apart.
    ///
    /// A message gives way to the next of its topic if that has come and is closer to the others.
    /// A set is never held back for a closer message that may still come.
    ///
    /// # Errors
    ///
    /// If there are no subscribers or too many, or the process is out of descriptors.
    pub fn approximate(subscribers: S, tolerance: Duration) -> Result<Self> {
        let inputs = subscribers.into_inputs();
        let count = S::each(&inputs).count();
        limits::check("the subscribers of a synchronizer", count, 1, limits::SYNCHRONIZED)?;
        let events = epoll::create(epoll::CreateFlags::CLOEXEC).during("create an epoll")?;
        for input in S::each(&inputs) {
            input.check()?;
            epoll::add(
                &events,
                input.descriptor(),
                epoll::EventData::new_u64(0),
                epoll::EventFlags::IN,
            )
            .during("watch a subscriber")?;
        }
        let tolerance = u64::try_from(tolerance.as_nanos()).unwrap_or(u64::MAX);
        Ok(Self {
            matcher: Matcher { inputs, tolerance, events: events.into(), is_ready_at_end: false },
            waits: WaitSet::new(),
            selectors: Membership::default(),
        })
    }

    /// The next set, if one is there now. If any of it must be copied, this starts the copies, and
    /// returns `None` until they are done.
    ///
    /// # Errors
    ///
    /// Any that [`Subscriber::try_recv`] would give. If a copy fails, the rest of its set is
    /// unpaired. The synchronizer goes on working.
    pub fn try_recv(&mut self) -> Result<Option<S::Loans>> {
        let outcome = self.look();
        self.take_after(outcome)
    }

    fn look(&mut self) -> Result<()> {
        use sealed::Waitable as _;
        let next = if self.selectors.is_in_any() { Next::ClearAndSleep } else { Next::Look };
        while !self.matcher.is_ready(next)? && self.matcher.wait_for_setup() {}
        Ok(())
    }

    /// Takes the set that a look or a wait has found.
    fn take_after(&mut self, outcome: Result<()>) -> Result<Option<S::Loans>> {
        let found = outcome.map(|()| self.matcher.take());
        self.keep_descriptor_ready(!matches!(found, Ok(None)));
        found
    }

    /// More may follow a set or an error, which a selector must hear of.
    fn keep_descriptor_ready(&self, has_found: bool) {
        if has_found && self.selectors.is_in_any() {
            S::each(&self.matcher.inputs).take(1).for_each(AnyInput::notify);
        }
    }

    /// Returns its descriptor, which is readable when it has more to do for as long as the other
    /// result lives.
    pub(crate) fn join_selector(&mut self) -> Result<(Arc<OwnedFd>, Weak<()>)> {
        S::each(&self.matcher.inputs).try_for_each(AnyInput::check)?;
        S::each(&self.matcher.inputs).take(1).for_each(AnyInput::notify);
        Ok((self.matcher.events.clone(), self.selectors.join()))
    }

    /// Waits for the next set, for as long as it takes.
    ///
    /// # Errors
    ///
    /// As for [`try_recv`](Self::try_recv).
    pub fn recv(&mut self) -> Result<S::Loans> {
        loop {
            if let Some(set) = self.wait(None, false)? {
                return Ok(set);
            }
        }
    }

    /// Waits for the next set, or returns `None` after `timeout`.
    ///
    /// # Errors
    ///
    /// As for [`try_recv`](Self::try_recv).
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<S::Loans>> {
        self.wait(Some(timeout), false)
    }

    /// Waits for the next set, or returns `None` once any subscriber has come to its
    /// [end](Subscriber::recv_or_end).
    ///
    /// # Errors
    ///
    /// As for [`try_recv`](Self::try_recv).
    pub fn recv_or_end(&mut self) -> Result<Option<S::Loans>> {
        self.wait(None, true)
    }

    fn wait(&mut self, timeout: Option<Duration>, or_end: bool) -> Result<Option<S::Loans>> {
        self.matcher.is_ready_at_end = or_end;
        let outcome = self.waits.wait_slice(&mut [&mut self.matcher], timeout);
        self.matcher.is_ready_at_end = false;
        self.take_after(outcome.map(drop))
    }

    /// How many messages were received and put in no set, of all topics.
    pub fn unpaired(&self) -> u64 {
        S::each(&self.matcher.inputs).map(AnyInput::unpaired).sum()
    }

    /// Each subscriber's counters, in their order. Unpaired messages count as received.
    pub fn status(&self) -> Vec<EndpointStatus> {
        S::each(&self.matcher.inputs).map(AnyInput::status).collect()
    }
}

struct Matcher<S: Subscribers> {
    inputs: S::Lanes,
    /// In nanoseconds.
    tolerance: u64,
    /// An epoll instance that is readable while any input's descriptor is.
    events: Arc<OwnedFd>,
    /// Whether a wait also ends once an input has ended.
    is_ready_at_end: bool,
}

impl<S: Subscribers> Matcher<S> {
    fn take(&mut self) -> Option<S::Loans> {
        let is_ready = S::each(&self.inputs).all(AnyInput::is_ready);
        if is_ready { S::take_parts(&mut self.inputs) } else { None }
    }
}

impl<S: Subscribers> Waitable for Matcher<S> {}

impl<S: Subscribers> sealed::Waitable for Matcher<S> {
    fn is_ready(&mut self, next: Next) -> Result<bool> {
        S::each(&self.inputs).try_for_each(AnyInput::check)?;
        let has_set = S::with(&mut self.inputs, |inputs| {
            if next == Next::Look {
                return advance(inputs, self.tolerance);
            }
            inputs.iter().for_each(|input| input.clear());
            // Again, since that may have cleared the wake-up of a shutdown.
            inputs.iter().try_for_each(|input| input.check())?;
            let found = announce_and_look(
                inputs,
                |inputs| inputs.iter().map(|input| input.changes()).sum(),
                |inputs| inputs.iter_mut().for_each(|input| input.announce_sleep()),
                |inputs| Ok(advance(inputs, self.tolerance)?.then_some(())),
            );
            Ok(found?.is_some())
        })?;
        Ok(has_set || self.is_ready_at_end && S::each(&self.inputs).any(AnyInput::has_ended))
    }

    fn is_in_setup(&self) -> bool {
        S::each(&self.inputs).any(AnyInput::is_in_setup)
    }

    fn wait_for_setup(&mut self) -> bool {
        S::with(&mut self.inputs, |inputs| inputs.iter_mut().any(|input| input.wait_for_setup()))
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }

    fn spin(&self) -> Duration {
        S::each(&self.inputs).map(AnyInput::spin).max().unwrap_or_default()
    }
}

/// Goes as far as it can without waiting, and returns whether every input's part is ready.
fn advance(inputs: &mut [&mut dyn AnyInput], tolerance: u64) -> Result<bool> {
    if !inputs.iter().any(|input| input.has_part()) {
        inputs.iter_mut().try_for_each(|input| input.expire())?;
    }
    for _ in 0..limits::DEPTH * inputs.len() {
        if inputs.iter().any(|input| input.has_part()) {
            // Every copy is begun before any is waited for.
            if !inputs
                .iter_mut()
                .try_fold(true, |all, input| input.settle().map(|one| all && one))?
            {
                return Ok(false);
            }
            if inputs.iter().all(|input| input.is_ready()) {
                return Ok(true);
            }
            inputs.iter_mut().for_each(|input| input.drop_part());
        }
        inputs.iter_mut().try_for_each(|input| input.fill())?;
        if inputs.iter().any(|input| input.stamp(0).is_none()) {
            return Ok(false);
        }
        match misfit(inputs, tolerance) {
            Some(index) => inputs[index].pass(),
            None => inputs.iter_mut().for_each(|input| input.choose()),
        }
    }
    // A flood that matches nothing must not keep the caller past its time-out.
    inputs[0].notify();
    Ok(false)
}

/// The input whose oldest message must go before the oldest of each make a set.
fn misfit(inputs: &[&mut dyn AnyInput], tolerance: u64) -> Option<usize> {
    let oldest =
        || inputs.iter().enumerate().filter_map(|(index, input)| Some((input.stamp(0)?, index)));
    let ((first, earliest), (last, _)) = (oldest().min()?, oldest().max()?);
    let spread = last.abs_diff(first);
    let gives_way = |&(stamp, index): &(i64, usize)| {
        inputs[index].stamp(1).is_some_and(|next| {
            if next < stamp {
                // Its topic has started again, or this stamp was wild.
                return spread > tolerance && stamp == last;
            }
            let others = oldest().filter(|other| other.1 != index).map(|other| other.0);
            let is_between = stamp < next && next <= last;
            is_between || next > last && others.min().is_some_and(|low| next.abs_diff(low) < spread)
        })
    };
    oldest().find(gives_way).map(|(_, index)| index).or((spread > tolerance).then_some(earliest))
}

impl<S: Subscribers> Waitable for Synchronizer<S> {}

impl<S: Subscribers> sealed::Waitable for Synchronizer<S> {
    fn is_ready(&mut self, next: Next) -> Result<bool> {
        let found = self.matcher.is_ready(next);
        self.keep_descriptor_ready(!matches!(found, Ok(false)));
        found
    }

    fn is_in_setup(&self) -> bool {
        self.matcher.is_in_setup()
    }

    fn wait_for_setup(&mut self) -> bool {
        self.matcher.wait_for_setup()
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.matcher.descriptor()
    }

    fn spin(&self) -> Duration {
        self.matcher.spin()
    }
}

impl<S: Subscribers> fmt::Debug for Synchronizer<S> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topics: Vec<_> = S::each(&self.matcher.inputs).map(AnyInput::topic).collect();
        out.debug_struct("Synchronizer")
            .field("topics", &topics)
            .field("tolerance", &Duration::from_nanos(self.matcher.tolerance))
            .finish()
    }
}
