//! Paths by segment, so that matching takes no longer with more of them.

use std::collections::HashMap;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::request::path::{Path, decode, fold, segments};

const MAX_SEGMENTS: usize = 64;

/// A path as a rule gives it.
#[derive(Clone, Default)]
pub(crate) struct Pattern(Vec<Segment>);

#[derive(Clone)]
enum Segment {
    /// As it is compared with a reading, and as a client would send it.
    Fixed {
        folded: String,
        literal: String,
    },
    Any(String),
}

impl Pattern {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        const ENCODED: &AsciiSet = &CONTROLS.add(b' ');
        if !text.starts_with('/') || text.contains(['?', '#', '\\', ';']) {
            return Err(format!("must be a path such as /users/{{id}}, with no `?`, `#`, `;` or `\\`, not {text:?}"));
        }
        let segment = |segment: &str| match segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            Some(name) if !name.contains(['{', '}', '*']) => Ok(Segment::Any(name.into())),
            _ if segment.contains(['{', '}', '*']) => Err(format!(
                "has {segment:?}: a path already covers all below it, and {{name}} stands for a whole segment"
            )),
            _ if matches!(&*decode(segment), "." | "..") => Err("must not have a `.` or `..` segment".into()),
            _ => Ok(Segment::Fixed {
                folded: fold(&decode(segment)),
                literal: utf8_percent_encode(segment, ENCODED).to_string(),
            }),
        };
        if segments(text).count() > MAX_SEGMENTS {
            return Err(format!("has more than {MAX_SEGMENTS} segments"));
        }
        segments(text).map(segment).collect::<Result<_, _>>().map(Self)
    }

    /// Which segment `{name}` is.
    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|segment| matches!(segment, Segment::Any(found) if found == name))
    }

    /// `None` stands for any segment.
    pub(crate) fn folded(&self) -> impl Iterator<Item = Option<&str>> {
        self.0.iter().map(|segment| if let Segment::Fixed { folded, .. } = segment { Some(&**folded) } else { None })
    }

    fn literal(&self) -> impl Iterator<Item = Option<&str>> {
        self.0.iter().map(|segment| if let Segment::Fixed { literal, .. } = segment { Some(&**literal) } else { None })
    }

    pub(crate) fn is_prefix_of(&self, reading: &str) -> bool {
        let mut segments = segments(reading);
        self.folded().all(|wanted| segments.next().is_some_and(|found| wanted.is_none_or(|wanted| wanted == found)))
    }
}

pub(crate) struct Tree<T> {
    here: Vec<T>,
    fixed: HashMap<Box<str>, Self>,
    any: Option<Box<Self>>,
}

impl<T> Default for Tree<T> {
    fn default() -> Self {
        Self { here: Vec::new(), fixed: HashMap::new(), any: None }
    }
}

impl<T> Tree<T> {
    pub(crate) fn insert<'a>(&mut self, path: impl Iterator<Item = Option<&'a str>>, value: T) {
        let node = path.fold(self, |node, segment| match segment {
            Some(segment) => node.fixed.entry(segment.into()).or_default(),
            None => node.any.get_or_insert_default(),
        });
        node.here.push(value);
    }

    /// Gives `found` each value whose path is a prefix of `path`, and whether that is all of it.
    pub(crate) fn visit<'t, 'a>(
        &'t self,
        mut path: impl Iterator<Item = &'a str> + Clone,
        found: &mut impl FnMut(&'t T, bool),
    ) {
        let next = path.next();
        self.here.iter().for_each(|value| found(value, next.is_none()));
        let Some(next) = next else { return };
        for child in [self.fixed.get(next), self.any.as_deref()].into_iter().flatten() {
            child.visit(path.clone(), found);
        }
    }

    fn covers<'a>(&self, path: impl Iterator<Item = &'a str> + Clone) -> bool {
        let mut covered = false;
        self.visit(path, &mut |_, _| covered = true);
        covered
    }
}

/// A list of path prefixes.
#[derive(Default)]
pub(crate) struct Prefixes {
    folded: Tree<()>,
    literal: Tree<()>,
}

impl Prefixes {
    pub(crate) fn new(patterns: &[Pattern]) -> Self {
        let mut prefixes = Self::default();
        for pattern in patterns {
            prefixes.folded.insert(pattern.folded(), ());
            prefixes.literal.insert(pattern.literal(), ());
        }
        prefixes
    }

    pub(crate) fn may_cover(&self, path: &Path<'_>) -> bool {
        path.readings.iter().any(|reading| self.folded.covers(segments(reading)))
    }

    pub(crate) fn surely_cover(&self, path: &Path<'_>) -> bool {
        self.literal.covers(path.literal()) && path.readings.iter().all(|reading| self.folded.covers(segments(reading)))
    }
}
