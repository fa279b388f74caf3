//! The limits of one annotated function, built at its first call.

use std::sync::OnceLock;

use crate::{Limit, declaration::Source};

pub struct Site<const N: usize>(OnceLock<[Limit; N]>);

impl<const N: usize> Site<N> {
    #[expect(clippy::new_without_default, reason = "only a static holds one")]
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// `marker` is a function declared inside the annotated one; `build` gets the latter's path.
    #[inline]
    pub fn limits<M>(&self, _marker: M, build: impl FnOnce(&str) -> [(Limit, Source); N]) -> &[Limit; N] {
        self.0.get_or_init(|| {
            build(&function_path(std::any::type_name::<M>())).map(|(limit, source)| source.declare(limit))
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
