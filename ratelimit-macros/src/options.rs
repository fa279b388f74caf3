//! The options of one attribute.

use std::time::Duration;

use proc_macro2::{Ident, Span, TokenStream};
use syn::{
    Error, Expr, Path, Result, Token,
    ext::IdentExt,
    parse::{ParseStream, Parser},
};

use crate::values::{self, Source, Value};

#[derive(Default)]
pub(crate) struct Options {
    /// The names as the user wrote them, for errors to point at.
    given: Vec<Ident>,
    pub(crate) lock_time: Option<Value<Duration>>,
    pub(crate) lock_num: Option<Value<u64>>,
    pub(crate) service: Option<Expr>,
    pub(crate) name: Option<Expr>,
    pub(crate) by: Vec<Source>,
    pub(crate) key: Vec<Expr>,
    /// This and the other choices are variants of the runtime's enums.
    pub(crate) algorithm: Option<Ident>,
    pub(crate) burst: Option<Value<u64>>,
    pub(crate) cost: Option<Value<u64>>,
    pub(crate) refund_on: Option<Ident>,
    pub(crate) skip: Option<Expr>,
    pub(crate) wait: Option<Value<Duration>>,
    pub(crate) message: Option<Value<String>>,
    pub(crate) on_outage: Option<Ident>,
    pub(crate) shadow: bool,
    pub(crate) lease: Option<Value<u64>>,
    pub(crate) plain: bool,
    pub(crate) runtime: Option<Path>,
}

/// Reads what follows an option's name.
type Reader = fn(&mut Options, &Ident, ParseStream<'_>) -> Result<()>;

macro_rules! readers {
    ($($name:literal => $field:ident = $read:expr,)+) => {
        &[$(($name, |options, name, input| $read(name, input).map(|value| options.$field = value.into())),)+]
    };
}

const ALGORITHMS: &[&str] = &["fixed_window", "sliding_window", "token_bucket", "resetting_bucket", "concurrency"];

const READERS: &[(&str, Reader)] = readers! {
    "lock_time" => lock_time = values::duration,
    "lock_num" => lock_num = |name, input| values::count(name, input, 1),
    "service" => service = values::label,
    "name" => name = values::label,
    "by" => by = values::sources,
    "key" => key = values::key,
    "algorithm" => algorithm = |name, input| values::choice(name, input, ALGORITHMS),
    "burst" => burst = |name, input| values::count(name, input, 1),
    "cost" => cost = |name, input| values::count(name, input, 0),
    "refund_on" => refund_on = |name, input| values::choice(name, input, &["success", "server_error"]),
    "skip" => skip = values::assigned::<Expr>,
    "wait" => wait = values::duration,
    "message" => message = values::text,
    "on_outage" => on_outage = |name, input| values::choice(name, input, &["local", "allow", "deny"]),
    "shadow" => shadow = values::flag,
    "lease" => lease = |name, input| values::count(name, input, 1),
    "plain" => plain = values::flag,
    "crate" => runtime = values::path,
};

impl Options {
    /// Whether a call that passed still has something to give back.
    pub(crate) fn needs_permit(&self) -> bool {
        self.refund_on.is_some() || self.algorithm.as_ref().is_some_and(|algorithm| algorithm == "Concurrency")
    }

    pub(crate) fn parse(tokens: TokenStream) -> Result<Self> {
        let options = Self::read.parse2(tokens)?;
        options.validate()?;
        Ok(options)
    }

    /// An error at the option `name`.
    pub(crate) fn error(&self, name: &str, message: &str) -> Error {
        Error::new(self.given.iter().find(|given| *given == name).map_or_else(Span::call_site, Ident::span), message)
    }

    /// The expressions that are evaluated on each call.
    pub(crate) fn per_call(&self) -> impl Iterator<Item = &Expr> {
        let counts = [&self.lock_num, &self.burst, &self.cost].map(Value::computed);
        let others = [Value::computed(&self.lock_time), Value::computed(&self.message), self.skip.as_ref()];
        counts.into_iter().chain(others).flatten()
    }

    /// The expressions that are evaluated once.
    pub(crate) fn once(&self) -> impl Iterator<Item = &Expr> {
        [self.service.as_ref(), self.name.as_ref(), Value::computed(&self.wait), Value::computed(&self.lease)]
            .into_iter()
            .flatten()
    }

    fn read(input: ParseStream<'_>) -> Result<Self> {
        let mut options = Self::default();
        while !input.is_empty() {
            let name = Ident::parse_any(input)
                .map_err(|error| Error::new(error.span(), "expected an option, such as `lock_num = 100`"))?;
            let Some((_, read)) = READERS.iter().find(|(known, _)| name == known) else {
                let known = values::one_of(READERS.iter().map(|(known, _)| *known));
                return Err(Error::new(name.span(), format!("unknown option `{name}`: use {known}")));
            };
            if options.given.contains(&name) {
                return Err(Error::new(name.span(), format!("`{name}` is given twice: remove one")));
            }
            read(&mut options, &name, input)?;
            options.given.push(name);
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(options)
    }

    fn validate(&self) -> Result<()> {
        let algorithm = self.algorithm.as_ref().map(Ident::to_string).unwrap_or_default();
        let (option, problem) = match algorithm.as_str() {
            name if self.burst.is_some() && !name.ends_with("Bucket") => {
                ("burst", "only a bucket has a `burst`: add `algorithm = token_bucket`, or remove it")
            }
            "Concurrency" if self.wait.is_some() => ("wait", "`concurrency` cannot tell how long to `wait`: remove it"),
            "Concurrency" if self.refund_on.is_some() => {
                ("refund_on", "a `concurrency` slot is always given back: remove `refund_on`")
            }
            name if self.lease.is_some() && !matches!(name, "" | "FixedWindow") => {
                ("lease", "only `fixed_window` has a `lease`: remove it, or the `algorithm`")
            }
            _ if self.lease.is_some() && self.refund_on.is_some() => {
                ("lease", "a call spent from a `lease` cannot be refunded: remove it, or `refund_on`")
            }
            _ => return Ok(()),
        };
        Err(self.error(option, problem))
    }
}
