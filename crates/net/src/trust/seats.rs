//! `maxclients`: how many clients a server takes, whichever of its ports they come to.
//!
//! A connection has a seat from the moment that it is accepted, so those that say nothing are
//! bounded too. One that finds none waits on the *doorstep*, where a member can still prove itself.
//! Members need no seat, and clients cannot take the last descriptors, so no crowd cuts a server
//! off.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

use super::{Arrival, Door};
use crate::process;

/// File descriptors that clients may not take.
const RESERVED_FILES: u64 = 512;
/// Room for this many is not worth a warning, whatever was asked for.
const PLENTY: usize = 10_000;
/// With this many on the doorstep, a newcomer pushes off the one that has waited longest.
const DOORSTEP: usize = 64;
const FULL: &[u8] = b"-ERR max number of clients reached\r\n";

#[derive(Default)]
pub struct Seats {
    count: AtomicUsize,
    taken: AtomicUsize,
    refusals: AtomicU64,
    /// Dropping one of these ends its connection.
    doorstep: Mutex<VecDeque<oneshot::Sender<()>>>,
}

/// One client's share of `maxclients`, until it is dropped.
pub struct Seat(Arc<Seats>);

/// A connection that has been accepted, and has yet to be let in.
pub struct Visitor {
    socket: TcpStream,
    peer: SocketAddr,
    seats: Arc<Seats>,
    place: Result<Seat, oneshot::Receiver<()>>,
}

impl Seats {
    pub fn new(wanted: NonZeroUsize) -> Arc<Seats> {
        let seats = Arc::<Seats>::default();
        seats.resize(wanted);
        seats
    }

    /// Those who are seated stay.
    pub fn resize(&self, wanted: NonZeroUsize) {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let count = wanted.get().min(files.saturating_sub(RESERVED_FILES).max(files / 4) as usize);
        if self.count.swap(count, Relaxed) != count && count < wanted.get().min(PLENTY) {
            tracing::warn!("only {count} clients fit in the limit of {files} open files");
        }
    }

    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub fn taken(&self) -> usize {
        self.taken.load(Relaxed)
    }

    /// How many have been turned away for want of one.
    pub fn refusals(&self) -> u64 {
        self.refusals.load(Relaxed)
    }

    pub async fn accept(self: &Arc<Seats>, listener: &TcpListener) -> Visitor {
        let (socket, peer) = process::accept(listener).await;
        let one_more = |taken| (taken < self.count()).then_some(taken + 1);
        let place = match self.taken.fetch_update(Relaxed, Relaxed, one_more) {
            Ok(_) => Ok(Seat(self.clone())),
            Err(_) => {
                // Whoever came before gets to answer, or to be answered, before being pushed off.
                tokio::task::yield_now().await;
                Err(self.step_up())
            }
        };
        Visitor { socket, peer, seats: self.clone(), place }
    }

    fn step_up(&self) -> oneshot::Receiver<()> {
        let mut doorstep = self.doorstep.lock().expect("nothing panics with the lock");
        doorstep.retain(|place| !place.is_closed());
        if doorstep.len() == DOORSTEP {
            doorstep.pop_front();
        }
        let (place, pushed_off) = oneshot::channel();
        doorstep.push_back(place);
        pushed_off
    }
}

impl Visitor {
    /// For the connection's own task, which is to keep the seat for as long as it lasts.
    pub async fn enter(self, door: &Door, is_protected: bool) -> Option<(Arrival, Option<Seat>)> {
        let Visitor { socket, peer, seats, place } = self;
        let (arrival, seat) = match place {
            Ok(seat) => (door.admit(socket, peer, is_protected).await?, Some(seat)),
            Err(pushed_off) => {
                let member = tokio::select! {
                    member = door.admit_or_refuse(socket, peer, Some(FULL)) => member,
                    _ = pushed_off => None,
                };
                seats.refusals.fetch_add(member.is_none().into(), Relaxed);
                (member?, None)
            }
        };
        let seat = seat.filter(|_| !arrival.is_member);
        Some((arrival, seat))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(1, Relaxed);
    }
}
