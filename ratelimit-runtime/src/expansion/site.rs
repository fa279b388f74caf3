//! The limits of one annotated function, built at its first call.

use std::{
    collections::HashMap,
    sync::{Mutex, OnceLock},
};

use once_cell::sync::Lazy;

use crate::{Limit, sync::lock};

pub struct Site<const N: usize>(OnceLock<[Limit; N]>);

impl<const N: usize> Site<N> {
    #[expect(clippy::new_without_default, reason = "only a static holds one")]
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// `marker` is a function declared inside the annotated one; `build` gets the latter's path.
    #[inline]
    pub fn limits<M>(&self, _marker: M, build: impl FnOnce(&str) -> [Limit; N]) -> &[Limit; N] {
        self.0.get_or_init(|| {
            let limits = build(&function_path(std::any::type_name::<M>()));
            limits.iter().for_each(declare);
            limits
        })
    }
}

fn function_path(marker: &str) -> String {
    let path = marker.rsplit_once("::").map_or(marker, |(path, _)| path);
    let path = path.replace("::{{closure}}", "").replace("r#", "");
    // A route attribute moves the handler into `<module::Type as HttpServiceFactory>::register`.
    let unrouted = path.split_once("HttpServiceFactory>::register::").and_then(|(service, handler)| {
        let service_type = service.strip_prefix('<')?.split([' ', '<']).next()?;
        Some(format!("{}::{handler}", service_type.rsplit_once("::")?.0))
    });
    unrouted.unwrap_or(path)
}

/// Warns when two attributes give one name different meanings.
fn declare(limit: &Limit) {
    static DECLARED: Lazy<Mutex<HashMap<(String, String), Limit>>> = Lazy::new(Mutex::default);
    let (service, name) = (limit.service_name(), limit.name());
    let first = lock(&DECLARED).entry((service.into(), name.into())).or_insert_with(|| limit.clone()).clone();
    let (first, this) = (&first.0, &limit.0);
    if (first.fingerprint, first.quota.period) != (this.fingerprint, this.quota.period) {
        tracing::warn!(
            service,
            name,
            "limits of one name differ in `algorithm`, `lock_time` or `by`: they count apart"
        );
    } else if first.quota != this.quota {
        tracing::warn!(
            service,
            name,
            "limits of one name differ in `lock_num` or `burst`: each applies its own to one count"
        );
    }
}
