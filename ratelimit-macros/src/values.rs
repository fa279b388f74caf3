//! The values that options take. Literals are checked here, at compile time.

use std::time::Duration;

use proc_macro2::Ident;
use syn::{
    Error, Expr, ExprLit, ExprUnary, Lit, LitBool, LitStr, Path, Result, Token, UnOp,
    parse::{Parse, ParseStream},
};

/// The bounds that the runtime enforces on computed values.
const MAX_COUNT: u64 = 1_000_000_000_000_000;
const MAX_DURATION: Duration = Duration::from_secs(3653 * 86_400);

pub(crate) enum Value<T> {
    Literal(T),
    Computed(Box<Expr>),
}

impl<T> Value<T> {
    pub(crate) fn literal(value: &Option<Self>) -> Option<&T> {
        if let Some(Self::Literal(literal)) = value { Some(literal) } else { None }
    }

    pub(crate) fn computed(value: &Option<Self>) -> Option<&Expr> {
        if let Some(Self::Computed(expression)) = value { Some(expression) } else { None }
    }
}

/// A variant of the runtime's `By`, and the name that it holds.
pub(crate) struct Source {
    pub(crate) variant: Ident,
    pub(crate) name: Option<LitStr>,
}

/// Parses `= value`.
pub(crate) fn assigned<T: Parse>(name: &Ident, input: ParseStream<'_>) -> Result<T> {
    if input.parse::<Option<Token![=]>>()?.is_none() || input.is_empty() {
        return Err(Error::new(name.span(), format!("`{name}` needs a value: write `{name} = ...`")));
    }
    input.parse()
}

fn expression(name: &Ident, input: ParseStream<'_>) -> Result<Expr> {
    assigned(name, input).map(ungrouped)
}

/// Looks through parentheses, and the invisible ones around a `macro_rules` argument.
fn ungrouped(expression: Expr) -> Expr {
    match expression {
        Expr::Group(group) => ungrouped(*group.expr),
        Expr::Paren(paren) => ungrouped(*paren.expr),
        other => other,
    }
}

/// `read` gives the value of a literal, or `None` for one that is not `expected`.
fn value<T>(
    name: &Ident,
    input: ParseStream<'_>,
    expected: &str,
    read: impl Fn(&Lit) -> Option<T>,
) -> Result<Value<T>> {
    let expression = expression(name, input)?;
    let literal = match &expression {
        Expr::Lit(ExprLit { lit, .. }) => read(lit),
        Expr::Unary(ExprUnary { op: UnOp::Neg(_), expr, .. }) if matches!(**expr, Expr::Lit(_)) => None,
        _ => return Ok(Value::Computed(Box::new(expression))),
    };
    literal.map(Value::Literal).ok_or_else(|| Error::new_spanned(expression, format!("`{name}` must be {expected}")))
}

fn integer(literal: &Lit) -> Option<u64> {
    match literal {
        // Any other suffix is a unit, as in `500ms`.
        Lit::Int(number)
            if number.suffix().is_empty() || number.suffix().starts_with(['u', 'i']) && number.suffix() != "us" =>
        {
            number.base10_parse().ok()
        }
        _ => None,
    }
}

pub(crate) fn count(name: &Ident, input: ParseStream<'_>, least: u64) -> Result<Value<u64>> {
    let expected = format!("a whole number from {least} to 10^15");
    value(name, input, &expected, |literal| integer(literal).filter(|count| (least..=MAX_COUNT).contains(count)))
}

pub(crate) fn duration(name: &Ident, input: ParseStream<'_>) -> Result<Value<Duration>> {
    let expected = "whole seconds or a string such as \"500ms\" or \"1h\", from 1 ms to 10 years";
    value(name, input, expected, |literal| {
        let duration = match literal {
            Lit::Str(text) => {
                text.value().parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(&text.value())).ok()
            }
            other => integer(other).map(Duration::from_secs),
        };
        duration.filter(|duration| (Duration::from_millis(1)..=MAX_DURATION).contains(duration))
    })
}

pub(crate) fn text(name: &Ident, input: ParseStream<'_>) -> Result<Value<String>> {
    value(name, input, "a string", |literal| if let Lit::Str(text) = literal { Some(text.value()) } else { None })
}

/// A string that is not empty, or a constant.
pub(crate) fn label(name: &Ident, input: ParseStream<'_>) -> Result<Expr> {
    let expression = expression(name, input)?;
    match &expression {
        Expr::Lit(ExprLit { lit, .. }) if !matches!(lit, Lit::Str(text) if !text.value().is_empty()) => {
            Err(Error::new_spanned(lit, format!("`{name}` must be a string that is not empty")))
        }
        _ => Ok(expression),
    }
}

pub(crate) fn flag(name: &Ident, input: ParseStream<'_>) -> Result<bool> {
    if !input.peek(Token![=]) {
        return Ok(true);
    }
    let problem = |error: Error| Error::new(error.span(), format!("write `{name}` alone, or `{name} = true`"));
    Ok(assigned::<LitBool>(name, input).map_err(problem)?.value)
}

pub(crate) fn path(name: &Ident, input: ParseStream<'_>) -> Result<Path> {
    match expression(name, input)? {
        Expr::Path(path) => Ok(path.path),
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => text.parse(),
        other => Err(Error::new_spanned(other, "`crate` must be a path, such as `::limits`")),
    }
}

/// One of `choices`, as the name of an enum's variant.
pub(crate) fn choice(name: &Ident, input: ParseStream<'_>, choices: &[&str]) -> Result<Ident> {
    let expression = expression(name, input)?;
    variant(&expression, choices).ok_or_else(|| {
        Error::new_spanned(&expression, format!("`{name}` must be {}, without quotes", one_of(choices.iter().copied())))
    })
}

fn variant(expression: &Expr, choices: &[&str]) -> Option<Ident> {
    let Expr::Path(path) = expression else { return None };
    let word = path.path.get_ident()?;
    let capitalised = |part: &str| part[..1].to_uppercase() + &part[1..];
    let choice = choices.iter().find(|choice| word == choice)?;
    Some(Ident::new(&choice.split('_').map(capitalised).collect::<String>(), word.span()))
}

pub(crate) fn key(name: &Ident, input: ParseStream<'_>) -> Result<Vec<Expr>> {
    match expression(name, input)? {
        Expr::Tuple(tuple) if tuple.elems.is_empty() => {
            Err(Error::new_spanned(tuple, format!("`{name}` is empty: remove it to count all callers together")))
        }
        Expr::Tuple(tuple) => Ok(tuple.elems.into_iter().map(ungrouped).collect()),
        single => Ok(vec![single]),
    }
}

pub(crate) fn sources(name: &Ident, input: ParseStream<'_>) -> Result<Vec<Source>> {
    key(name, input)?.iter().map(source).collect()
}

fn source(expression: &Expr) -> Result<Source> {
    if let Some(variant) = variant(expression, &["ip"]) {
        return Ok(Source { variant, name: None });
    }
    if let Expr::Call(call) = expression
        && let Some(variant) = variant(&call.func, &["header", "query", "cookie", "path"])
        && let [Expr::Lit(ExprLit { lit: Lit::Str(name), .. })] =
            &call.args.iter().cloned().map(ungrouped).collect::<Vec<_>>()[..]
        && !name.value().is_empty()
    {
        let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
        if variant == "Header" && !name.value().bytes().all(is_token) {
            return Err(Error::new_spanned(name, "no header can have this name: write one such as \"x-api-key\""));
        }
        return Ok(Source { variant, name: Some(name.clone()) });
    }
    Err(Error::new_spanned(
        expression,
        "`by` must be `ip`, `header(\"x\")`, `query(\"x\")`, `cookie(\"x\")`, `path(\"x\")` or a tuple of these; \
         for an expression over the arguments, use `key`",
    ))
}

pub(crate) fn one_of<'a>(words: impl Iterator<Item = &'a str>) -> String {
    let mut words: Vec<_> = words.map(|word| format!("`{word}`")).collect();
    let last = words.pop().unwrap_or_default();
    format!("{} or {last}", words.join(", "))
}
