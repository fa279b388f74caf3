//! Named values of a query or a body, under the spellings that frameworks take for one name.

use std::borrow::Cow;

use ratelimit_runtime::web::Values;

#[derive(Default)]
pub(crate) struct Parameters<'a>(Vec<Parameter<'a>>);

struct Parameter<'a> {
    name: Cow<'a, str>,
    value: Cow<'a, str>,
    /// Whether every upstream sees it.
    is_certain: bool,
}

impl<'a> Parameters<'a> {
    /// Of a query string or a form.
    pub(crate) fn parse(encoded: &'a [u8]) -> Self {
        let mut parameters = Self::default();
        for pair in encoded.split(|byte| *byte == b'&') {
            form_urlencoded::parse(pair).for_each(|(name, value)| parameters.push(name, value, true));
            // Older frameworks also split at semicolons.
            if pair.contains(&b';') {
                let pieces = pair.split(|byte| *byte == b';').flat_map(form_urlencoded::parse);
                pieces.for_each(|(name, value)| parameters.push(name, value, false));
            }
        }
        parameters
    }

    pub(crate) fn push(&mut self, name: Cow<'a, str>, value: Cow<'a, str>, is_certain: bool) {
        self.0.push(Parameter { name, value, is_certain });
    }

    /// Adds `others`, which only some upstreams would see here unless they `are_certain`.
    pub(crate) fn add(&mut self, others: Parameters<'_>, are_certain: bool) {
        for Parameter { name, value, is_certain } in others.0 {
            self.push(name.into_owned().into(), value.into_owned().into(), is_certain && are_certain);
        }
    }

    /// Every value that an upstream might read for `name`; an empty one stands for finding none.
    pub(crate) fn values(&self, name: &str) -> Values<'a> {
        let (mut values, mut is_found) = (Values::new(), false);
        for parameter in
            self.0.iter().filter(|parameter| parameter.name == name || is_spelling_of(&parameter.name, name))
        {
            is_found |= parameter.is_certain && parameter.name == name;
            values.push(match &parameter.value {
                Cow::Borrowed(value) => value.as_bytes().into(),
                Cow::Owned(value) => value.as_bytes().to_vec().into(),
            });
        }
        if !is_found {
            values.push(Cow::default());
        }
        values
    }
}

/// Letter case (ASP.NET, Go's JSON), `name[]` and `[name]` (Rails, Express), and PHP's reading of a
/// dot or a space as an underscore.
fn is_spelling_of(found: &str, name: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        let name = name.split('\0').next().unwrap_or_default().trim().trim_start_matches('[');
        let name = match name.find(['[', ']']) {
            Some(bracket)
                if name[bracket..].contains(']') && name[bracket..].chars().all(|c| "[]0123456789".contains(c)) =>
            {
                &name[..bracket]
            }
            _ => name,
        };
        let folded = name.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase);
        folded.map(|letter| if matches!(letter, '.' | ' ' | '[') { '_' } else { letter })
    }
    letters(found).eq(letters(name))
}

/// A normalised path with its parameters sorted and in one spelling.
pub(crate) fn canonical_query(path: &str, query: &str) -> String {
    let mut pairs: Vec<_> =
        form_urlencoded::parse(query.as_bytes()).map(|(name, value)| (name.to_lowercase(), value)).collect();
    pairs.sort_unstable();
    pairs.dedup();
    form_urlencoded::Serializer::for_suffix(format!("{path}?"), path.len() + 1).extend_pairs(pairs).finish()
}
