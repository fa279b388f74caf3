//! A list that nearly always has one element.

/// The first element is a plain field, which the compiler can build in place. A `SmallVec` is built
/// elsewhere and then copied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Few<T> {
    /// `None` only while `rest` is empty.
    first: Option<T>,
    rest: Vec<T>,
}

impl<T> Default for Few<T> {
    #[inline(always)]
    fn default() -> Self {
        Self::from(None)
    }
}

impl<T> From<Option<T>> for Few<T> {
    #[inline(always)]
    fn from(first: Option<T>) -> Self {
        Self { first, rest: Vec::new() }
    }
}

impl<T> Few<T> {
    #[inline(always)]
    pub(crate) fn push(&mut self, element: T) {
        match self.first {
            None => self.first = Some(element),
            Some(_) => self.rest.push(element),
        }
    }

    /// Unlike the iterator's, it is sure to be inlined.
    #[inline(always)]
    pub(crate) fn fold<S>(&self, start: S, step: impl Fn(S, &T) -> S) -> S {
        let Some(first) = &self.first else { return start };
        let state = step(start, first);
        if self.rest.is_empty() { state } else { self.rest.iter().fold(state, step) }
    }

    #[inline(always)]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.first.iter().chain(&self.rest)
    }
}

impl<T> IntoIterator for Few<T> {
    type Item = T;
    type IntoIter = std::iter::Chain<std::option::IntoIter<T>, std::vec::IntoIter<T>>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        self.first.into_iter().chain(self.rest)
    }
}
