//! The database's time, and how long this replica has been able to see it.

use std::{sync::Mutex, time::Duration};

use tokio::time::Instant;

use super::lock;
use crate::types::Timestamp;

#[derive(Debug)]
pub struct Clock(Mutex<Reading>);

#[derive(Debug)]
struct Reading {
    time: Timestamp,
    taken: Instant,
    in_touch_since: Option<Instant>,
}

impl Clock {
    pub fn new(time: Timestamp) -> Self {
        Self(Mutex::new(Reading { time, taken: Instant::now(), in_touch_since: None }))
    }

    pub fn now(&self) -> Timestamp {
        let reading = lock(&self.0);
        reading.time + reading.taken.elapsed()
    }

    /// Takes a new reading. One that is far from the last means a freeze or a jump, in which no worker could be heard.
    pub fn set(&self, time: Timestamp, lease: Duration) {
        let mut reading = lock(&self.0);
        let taken = Instant::now();
        let unbroken = reading.in_touch_since.filter(|_| time.since(reading.time) < lease / 2);
        *reading = Reading { time, taken, in_touch_since: unbroken.or(Some(taken)) };
    }

    pub fn lose_touch(&self) {
        lock(&self.0).in_touch_since = None;
    }

    /// Whether a worker's silence means anything: every live one has had a whole lease to be heard.
    pub fn may_expire(&self, lease: Duration) -> bool {
        let reading = lock(&self.0);
        reading.taken.elapsed() < lease / 2 && reading.in_touch_since.is_some_and(|since| since.elapsed() >= lease)
    }
}
