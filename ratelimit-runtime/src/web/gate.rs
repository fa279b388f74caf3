//! The argument and the return type of a limited handler, for either framework.
#![allow(missing_docs)]

use std::{any::Any, borrow::Cow, pin::Pin};

use smallvec::SmallVec;

use super::caller::Keys;
use crate::{__private::Charges, Charge, Key, KeyPart, Limit, Limiter, Permit, Rejected, Usage};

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

/// The limits' side of one call of a handler.
pub struct Call {
    /// What has been charged so far.
    permit: Permit<'static>,
    /// For each limit, its callers. They are read first because extraction consumes the request.
    callers: SmallVec<[Result<Keys, Rejected>; 1]>,
    /// From a limit whose callers could not be told.
    unidentified: Option<Rejected>,
}

/// Stands for a handler's return value, `T`.
pub struct Limited<T> {
    pub(super) permit: Permit<'static>,
    pub(super) ending: Ending<T>,
}

pub(super) enum Ending<T> {
    Returned(T),
    Rejected(Rejected),
    Refused(Refusal),
}

impl<T> Gate<T> {
    pub fn open(mut self, limits: &[Limit]) -> (Call, Extractors<T>) {
        let callers = limits.iter().map(|limit| self.request.keys(&self.limiter, limit)).collect();
        let permit = Permit::new(self.limiter, None, None);
        (Call { permit, callers, unidentified: None }, Extractors(self.request))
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
    pub fn add<'l>(&mut self, charges: &mut Charges<'l>, index: usize, charge: Charge<'l>) {
        match self.callers.get(index) {
            Some(Ok(callers)) => charges.extend(callers.iter().map(|caller| {
                let mut key = Key::clone(caller);
                charge.key.append_to(&mut key);
                Charge { key, message: charge.message.clone(), ..charge }
            })),
            Some(Err(rejected)) if !charge.shadow => self.unidentified = Some(rejected.clone()),
            _ => {}
        }
    }

    /// A denial also refunds the earlier check of this call, and so does leaving while this one waits.
    pub async fn check(&mut self, charges: &mut Charges<'_>) -> Result<(), Rejected> {
        let earlier = RefundOnDrop(&mut self.permit);
        if let Some(rejected) = self.unidentified.take() {
            return Err(rejected);
        }
        let mut permit = Limiter::decide(earlier.0.limiter.clone(), charges).await?;
        std::mem::forget(earlier);
        self.permit.usage = Usage::tightest(self.permit.usage, permit.usage);
        std::mem::take(&mut permit.receipts).into_iter().for_each(|receipt| self.permit.receipts.push(receipt));
        Ok(())
    }

    pub fn returned<T>(self, value: T) -> Limited<T> {
        Limited { permit: self.permit, ending: Ending::Returned(value) }
    }

    pub fn rejected<T>(self, rejected: Rejected) -> Limited<T> {
        Limited { permit: self.permit, ending: Ending::Rejected(rejected) }
    }

    pub fn refused<T>(self, refusal: Refusal) -> Limited<T> {
        Limited { permit: self.permit, ending: Ending::Refused(refusal) }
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
