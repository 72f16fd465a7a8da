//! Reading and writing a message's body in the same way on the host and the simulated device.

use std::sync::mpsc;

use hazcat::{Host, Kind, Loan, LoanMut, domain::CpuWrite, sim::Sim};
use serde::{Deserialize, Serialize};

/// The domain that a peer's endpoints are in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DomainName {
    Host,
    Sim,
}

pub trait Memory: CpuWrite + Clone {
    /// Sets a body, or queues the work that does.
    fn write<T: Kind<Element: Copy> + ?Sized>(
        &self,
        to: &mut LoanMut<T, Self>,
        elements: Vec<T::Element>,
    );

    fn read<T: Kind<Element: Copy> + ?Sized>(&self, from: &Loan<T, Self>) -> Vec<T::Element>;
}

impl Memory for Host {
    fn write<T: Kind<Element: Copy> + ?Sized>(
        &self,
        to: &mut LoanMut<T, Self>,
        elements: Vec<T::Element>,
    ) {
        to.data_mut().copy_from_slice(&elements);
    }

    fn read<T: Kind<Element: Copy> + ?Sized>(&self, from: &Loan<T, Self>) -> Vec<T::Element> {
        from.data().to_vec()
    }
}

impl Memory for Sim {
    fn write<T: Kind<Element: Copy> + ?Sized>(
        &self,
        to: &mut LoanMut<T, Self>,
        elements: Vec<T::Element>,
    ) {
        self.stream().write(to, move |body| body.copy_from_slice(&elements)).unwrap();
    }

    fn read<T: Kind<Element: Copy> + ?Sized>(&self, from: &Loan<T, Self>) -> Vec<T::Element> {
        let (sender, receiver) = mpsc::channel();
        self.stream().read(from, move |body| sender.send(body.to_vec()).unwrap()).unwrap();
        receiver.recv().unwrap()
    }
}
