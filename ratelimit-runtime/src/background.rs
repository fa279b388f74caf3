//! The one thread that owns connections, timers and housekeeping.
//!
//! It outlives every caller's runtime, and a blocked caller cannot stall it.

use std::{io, sync::Weak, time::Duration};

use once_cell::sync::OnceCell;
use tokio::runtime::{Builder, Handle};

static RUNTIME: OnceCell<Handle> = OnceCell::new();

/// Starts the thread unless it runs. A limiter is only built after this has succeeded.
pub(crate) fn start() -> io::Result<()> {
    let spawn_thread = || {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let run = move || runtime.block_on(std::future::pending::<()>());
        std::thread::Builder::new().name("ratelimit".into()).spawn(run)?;
        Ok(handle)
    };
    RUNTIME.get_or_try_init(spawn_thread).map(drop)
}

pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    if let Some(runtime) = RUNTIME.get() {
        runtime.spawn(task);
    }
}

/// Runs `chore` every `interval` for as long as its owner lives.
pub(crate) fn every<T: Send + Sync + 'static>(
    interval: Duration,
    owner: Weak<T>,
    mut chore: impl FnMut(&T) + Send + 'static,
) {
    spawn(async move {
        loop {
            tokio::time::sleep(interval).await;
            let Some(owner) = owner.upgrade() else { return };
            chore(&owner);
        }
    });
}

pub(crate) fn sleep(duration: Duration) -> tokio::time::Sleep {
    let _context = RUNTIME.get().map(Handle::enter);
    tokio::time::sleep(duration)
}

#[cfg(feature = "redis")]
pub(crate) fn runs_on(runtime: &Handle) -> bool {
    RUNTIME.get().is_some_and(|ours| ours.id() == runtime.id())
}
