//! The synchronizer.

use std::{mem::MaybeUninit, ptr, slice};

use hazcat::{AnyDomain, Subscriber, Synchronizer, Untyped, limits};

use crate::{
    arguments::{give, given, list, make, timeout},
    loan::{Received, Sort, hazcat_loan},
    status::{Failure, free, guarded, hazcat_status},
    storage::Place,
    topics::hazcat_subscriber,
};

/// Takes one message from each of several topics, in sets whose stamps belong together.
pub struct hazcat_synchronizer {
    pub(crate) sets: Synchronizer<Vec<Subscriber<Untyped, AnyDomain>>>,
    sorts: Vec<Sort>,
}

/// Makes a synchronizer of 1 to 32 subscribers, for sets whose stamps are at most `tolerance_ns`
/// apart. It takes the subscribers over, and sets each pointer that it has taken to null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_synchronizer_new(
    subscribers: *mut *mut hazcat_subscriber,
    count: usize,
    tolerance_ns: i64,
    out: Option<&mut MaybeUninit<*mut hazcat_synchronizer>>,
) -> hazcat_status {
    make(out, || {
        if !(1..=limits::SYNCHRONIZED).contains(&count) {
            return Err(Failure::invalid(format!(
                "a synchronizer takes 1 to 32 subscribers, not {count}"
            )));
        }
        // SAFETY: see the crate.
        let all = unsafe { list(subscribers, count, "subscribers") }?.to_vec();
        for (index, subscriber) in all.iter().enumerate() {
            given(ptr::NonNull::new(*subscriber), "subscriber")?;
            if all[..index].contains(subscriber) {
                return Err(Failure::invalid(
                    "a subscriber is given twice; make one for each topic",
                ));
            }
        }
        // SAFETY: each is a different box from `hazcat_subscriber_new`, which the caller gives up.
        let all = unsafe {
            slice::from_raw_parts_mut(subscribers, count).fill(ptr::null_mut());
            all.into_iter().map(|subscriber| *Box::from_raw(subscriber))
        };
        let (endpoints, sorts): (Vec<_>, _) = all.map(|it| (it.endpoint, it.sort)).unzip();
        let sets = Synchronizer::approximate(endpoints, timeout(tolerance_ns))?;
        Ok(hazcat_synchronizer { sets, sorts })
    })
}

/// Takes the next set into `count` loans, one for each subscriber, or gives `HAZCAT_NOTHING` if none
/// has come by the time-out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_synchronizer_recv(
    synchronizer: Option<&mut hazcat_synchronizer>,
    timeout_ns: i64,
    out: *mut hazcat_loan,
    count: usize,
) -> hazcat_status {
    guarded(|| {
        let first = given(ptr::NonNull::new(out), "out")?.cast::<MaybeUninit<hazcat_loan>>();
        // SAFETY: the caller has room for so many.
        let out = unsafe { slice::from_raw_parts_mut(first.as_ptr(), count) };
        out.iter_mut().try_for_each(|place| Place::emptied(Some(place), "out").map(drop))?;
        let hazcat_synchronizer { sets, sorts } = given(synchronizer, "synchronizer")?;
        if count != sorts.len() {
            let has = sorts.len();
            return Err(Failure::invalid(format!(
                "a set has {has} messages; give so many loans, not {count}"
            )));
        }
        let set = match timeout_ns {
            ..=0 => sets.try_recv(),
            _ => sets.recv_timeout(timeout(timeout_ns)),
        };
        for ((place, loan), &sort) in out.iter_mut().zip(set?.ok_or(Failure::NOTHING)?).zip(&*sorts)
        {
            Place::emptied(Some(place), "out")?.put(Received { loan, sort });
        }
        Ok(())
    })
}

/// How many messages it has dropped for want of partners.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_synchronizer_unpaired(
    synchronizer: Option<&hazcat_synchronizer>,
    out: Option<&mut MaybeUninit<u64>>,
) -> hazcat_status {
    give(out, || Ok(given(synchronizer, "synchronizer")?.sets.unpaired()))
}

/// Frees a synchronizer, with its subscribers.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_synchronizer_free(synchronizer: Option<Box<hazcat_synchronizer>>) {
    free(synchronizer);
}
