//! One piece of work at a time may take hundreds of MiB.
//!
//! Size does not show in advance: ten lines of YAML or CEL can grow to the limit. So work starts at once, and waits for
//! the one place only when it finds that it has become large.

use std::{
    cell::RefCell,
    sync::{Arc, OnceLock},
};

use tokio::{
    runtime::Handle,
    sync::{Semaphore, SemaphorePermit},
    task::{JoinHandle, spawn_blocking},
};

static PLACE: Semaphore = Semaphore::const_new(1);

thread_local! {
    static CURRENT: RefCell<Claim> = RefCell::default();
}

/// Shared by the threads of one piece of work. Work that [`spawn`] did not start has an empty one, and never waits.
#[derive(Clone, Default)]
pub struct Claim(Option<(Handle, Arc<OnceLock<Option<SemaphorePermit<'static>>>>)>);

impl Claim {
    pub fn current() -> Self {
        CURRENT.with_borrow(Self::clone)
    }

    pub fn covering<T>(self, work: impl FnOnce() -> T) -> T {
        struct Restore(Claim);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(std::mem::take(&mut self.0));
            }
        }
        let _restore = Restore(CURRENT.replace(self));
        work()
    }
}

/// Runs `work` on a thread that may block.
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let claim = Claim(Some((Handle::current(), Arc::default())));
    spawn_blocking(move || claim.covering(work))
}

/// Waits for the place, which this thread's work then keeps until it ends.
pub fn enter() {
    if let Some((runtime, place)) = Claim::current().0 {
        place.get_or_init(|| runtime.block_on(PLACE.acquire()).ok());
    }
}
