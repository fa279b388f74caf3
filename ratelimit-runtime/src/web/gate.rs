//! The argument and the return type of a limited handler, for either framework.
#![allow(missing_docs)]

use std::{any::Any, borrow::Cow, mem::take, pin::Pin};

use smallvec::SmallVec;

use super::caller::Keys;
use crate::{Charge, KeyPart, Limit, Limiter, Permit, Rejected, Usage, charge::Charges};

/// What an extractor failed with. Only the framework's own adapter knows the type.
pub(super) type Refusal = Box<dyn Any + Send>;
pub(super) type Extraction<T> = Pin<Box<dyn Future<Output = Result<T, Refusal>> + Send>>;

/// A request whose extractors have not run.
pub(super) trait Unextracted<T>: Send {
    fn keys(&mut self, limiter: &Limiter, limit: &Limit) -> Result<Keys, Rejected>;
    fn extract(self: Box<Self>) -> Extraction<T>;
}

/// Stands for all the arguments, `T`, of a handler.
pub struct Gate<T> {
    pub(super) limiter: Cow<'static, Limiter>,
    pub(super) request: Box<dyn Unextracted<T>>,
}

/// The limits' side of one call of a handler. Boxed, as frameworks copy a handler's future many times.
pub struct Call {
    /// What has been charged so far.
    pub(super) permit: Permit<'static>,
    /// For each limit, its callers. They are read first because extraction consumes the request.
    callers: SmallVec<[Result<Keys, Rejected>; 1]>,
    /// What the next check takes.
    charges: Charges<'static>,
    /// From a limit whose callers could not be told.
    unidentified: Option<Box<Rejected>>,
}

/// Stands for a handler's return value, `T`.
pub struct Limited<T> {
    pub(super) call: Box<Call>,
    pub(super) ending: Ending<T>,
}

pub(super) enum Ending<T> {
    Returned(T),
    Rejected(Box<Rejected>),
    Refused(Refusal),
}

impl<T> Gate<T> {
    pub fn open(mut self, limits: &[Limit]) -> (Box<Call>, Extractors<T>) {
        let permit = Permit::new(self.limiter, None, None);
        let mut call = Box::new(Call { permit, callers: SmallVec::new(), charges: Charges::new(), unidentified: None });
        for limit in limits {
            call.callers.push(self.request.keys(&call.permit.limiter, limit));
        }
        (call, Extractors(self.request))
    }
}

pub struct Extractors<T>(Box<dyn Unextracted<T>>);

impl<T> Extractors<T> {
    pub fn run(self) -> Extraction<T> {
        self.0.extract()
    }
}

impl Call {
    /// Adds `charge` for each caller of the limit at `index`; its own key comes after theirs.
    pub fn add(&mut self, index: usize, charge: Charge<'static>) {
        match self.callers.get_mut(index) {
            Some(Ok(callers)) => {
                for caller in callers {
                    charge.key.append_to(caller);
                    self.charges.push(Charge { key: take(caller), message: charge.message.clone(), ..charge });
                }
            }
            Some(Err(rejected)) if !charge.shadow => self.unidentified = Some(Box::new(rejected.clone())),
            _ => {}
        }
    }

    /// A denial also refunds the earlier check of this call, and so does leaving while this one waits.
    pub async fn check(&mut self) -> Result<(), Box<Rejected>> {
        let earlier = RefundOnDrop(&mut self.permit);
        if let Some(rejected) = self.unidentified.take() {
            return Err(rejected);
        }
        let mut permit = Limiter::decide(Cow::Borrowed(&*earlier.0.limiter), &mut self.charges).await?;
        let (usage, receipts) = (permit.usage, take(&mut permit.receipts));
        drop(permit);
        std::mem::forget(earlier);
        self.charges.clear();
        self.permit.usage = Usage::tightest(self.permit.usage, usage);
        receipts.into_iter().for_each(|receipt| self.permit.receipts.push(receipt));
        Ok(())
    }

    pub fn returned<T>(self: Box<Self>, value: T) -> Limited<T> {
        Limited { call: self, ending: Ending::Returned(value) }
    }

    pub fn rejected<T>(self: Box<Self>, rejected: Box<Rejected>) -> Limited<T> {
        Limited { call: self, ending: Ending::Rejected(rejected) }
    }

    pub fn refused<T>(self: Box<Self>, refusal: Refusal) -> Limited<T> {
        Limited { call: self, ending: Ending::Refused(refusal) }
    }
}

struct RefundOnDrop<'a>(&'a mut Permit<'static>);

impl Drop for RefundOnDrop<'_> {
    fn drop(&mut self) {
        self.0.give_back(|_| true);
        self.0.usage = None;
    }
}

/// The limiter that a server was given, or else the current one.
pub(super) fn limiter_or_current(given: Option<&Limiter>) -> Cow<'static, Limiter> {
    given.map_or_else(Limiter::current, |limiter| Cow::Owned(limiter.clone()))
}
