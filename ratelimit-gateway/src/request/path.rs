//! The ways in which upstreams read one path.
//!
//! Servers differ in when they decode, what they take for a separator and whether they resolve dot
//! segments. A limit or a deny list applies if *any* reading matches it; an allow list or an
//! exemption only if *all* do, and the literal spelling too.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

pub(crate) struct Path<'a> {
    pub(crate) raw: &'a str,
    /// Distinct, in lower case, with the most thorough first. Split them with [`segments`].
    pub(crate) readings: Vec<Cow<'a, str>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Dots {
    /// After doubled slashes are merged, as nginx does.
    Resolved,
    /// With `..` taking back an empty segment, as RFC 3986 does.
    ResolvedUnmerged,
    Kept,
}

pub(crate) fn segments(path: &str) -> impl Iterator<Item = &str> + Clone {
    path.split('/').filter(|segment| !segment.is_empty())
}

/// A decoded segment as rules compare it. Windows servers ignore trailing dots and spaces.
pub(crate) fn fold(segment: &str) -> String {
    let segment = segment.split('\0').next().unwrap_or_default();
    let trimmed = segment.trim().trim_end_matches(['.', ' ']);
    // Upper case first, so that letters such as `ſ` meet their plain form.
    (if trimmed.is_empty() { segment } else { trimmed }).to_uppercase().to_lowercase().replace('/', "%2f")
}

pub(crate) fn decode(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}

impl<'a> Path<'a> {
    /// `raw` starts with a slash.
    pub(crate) fn new(raw: &'a str) -> Self {
        if is_plain(raw) {
            return Self { raw, readings: vec![raw.into()] };
        }
        let once = decode(raw);
        let twice = decode(&once);
        let mut readings = Vec::new();
        let options = |present: bool| if present { &[true, false][..] } else { &[false] };
        let dots =
            if twice.contains('.') { &[Dots::Resolved, Dots::ResolvedUnmerged, Dots::Kept][..] } else { &[Dots::Kept] };
        // Decoded before it is split, after it, or by a proxy and again by the server behind it.
        for (index, (text, decoded)) in [(&*once, true), (raw, false), (&*twice, true)].into_iter().enumerate() {
            if index == 1 && once == raw || index == 2 && twice == once {
                continue;
            }
            for &backslashes in options(text.contains('\\')) {
                for &matrix in options(text.contains(';')) {
                    for &dots in dots {
                        let reading = Cow::Owned(read(text, decoded, backslashes, matrix, dots));
                        if !readings.contains(&reading) {
                            readings.push(reading);
                        }
                    }
                }
            }
        }
        Self { raw, readings }
    }

    pub(crate) fn normalised(&self) -> &str {
        &self.readings[0]
    }

    /// The segments exactly as they were sent, empty ones included, but for a trailing slash.
    pub(crate) fn literal(&self) -> impl Iterator<Item = &'a str> + Clone + use<'a> {
        self.raw.get(1..).unwrap_or_default().split_terminator('/')
    }
}

/// Whether every server reads it as it stands.
fn is_plain(raw: &str) -> bool {
    let bytes = raw.as_bytes();
    bytes.iter().enumerate().all(|(index, byte)| match byte {
        b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'~' => true,
        b'/' | b'.' => bytes.get(index + 1).map_or(raw == "/", |next| *next != b'/'),
        _ => false,
    })
}

fn read(text: &str, is_decoded: bool, backslashes: bool, matrix: bool, dots: Dots) -> String {
    let mut kept = Vec::new();
    for segment in text.split(|letter| letter == '/' || backslashes && letter == '\\') {
        let segment = if matrix { segment.split(';').next().unwrap_or_default() } else { segment };
        let segment = if is_decoded { segment.into() } else { decode(segment) };
        match &*segment {
            "" if dots != Dots::ResolvedUnmerged => {}
            "." if dots != Dots::Kept => {}
            ".." if dots != Dots::Kept => drop(kept.pop()),
            _ => kept.push(fold(&segment)),
        }
    }
    kept.retain(|segment| !segment.is_empty());
    format!("/{}", kept.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortcuts_agree_with_the_long_way() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces = ["/", "/", "a", "b", ".", "..", "%2e", "%2F", "%25", "\\", ";", "A", "%20", "%00", "é", "%ff"];
        for _ in 0..20_000 {
            let choices = [6, pieces.len()][rng.usize(..2)];
            let raw: String =
                std::iter::once("/").chain((0..rng.usize(..8)).map(|_| pieces[rng.usize(..choices)])).collect();
            let path = Path::new(&raw);
            assert_eq!(path.normalised(), read(&decode(&raw), true, true, true, Dots::Resolved), "{raw}");
            if is_plain(&raw) {
                assert_eq!(raw, read(&raw, false, false, false, Dots::Kept));
            }
        }
    }
}
