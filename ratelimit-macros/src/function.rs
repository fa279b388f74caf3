//! A function with all its limits, checked for what only the whole can show.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{
    Attribute, Error, Expr, ExprPath, FnArg, GenericArgument, ItemFn, Macro, Meta, PatIdent, Result, ReturnType, Type,
    parse_quote,
    visit::{self, Visit},
};

use crate::options::Options;

/// The one argument of an expanded handler.
pub(crate) const GATE: &str = "__limited_request";

pub(crate) struct Limited<'a> {
    pub(crate) function: &'a ItemFn,
    pub(crate) limits: Vec<Options>,
    pub(crate) plain: bool,
    /// What the body evaluates to.
    pub(crate) output: Type,
    arguments: Vec<Ident>,
}

/// Removes the function's further `#[repeat_limit]`s, so that one expansion covers them all.
pub(crate) fn take_stacked_attributes(function: &mut ItemFn) -> Vec<Attribute> {
    let is_ours =
        |attribute: &mut Attribute| attribute.path().segments.last().is_some_and(|last| last.ident == "repeat_limit");
    function.attrs.extract_if(.., is_ours).collect()
}

impl<'a> Limited<'a> {
    pub(crate) fn new(first: TokenStream, stacked: &[Attribute], function: &'a ItemFn) -> Result<Self> {
        let mut limits = vec![Options::parse(first)?];
        for attribute in stacked {
            limits.push(match &attribute.meta {
                Meta::Path(_) => Options::default(),
                other => Options::parse(other.require_list()?.tokens.clone())?,
            });
        }
        let mut arguments = Bindings::default();
        function.sig.inputs.iter().for_each(|argument| arguments.visit_fn_arg(argument));
        let plain = limits.iter().any(|limit| limit.plain);
        let limited = Self { function, plain, output: output(function)?, limits, arguments: arguments.0 };
        limited.validate()?;
        Ok(limited)
    }

    /// Whether the limit can only be decided once the extractors have run.
    pub(crate) fn needs_arguments(&self, limit: &Options) -> bool {
        !limit.key.is_empty()
            || limit.per_call().any(|expression| {
                let uses = self.uses(expression);
                uses.an_argument || uses.a_macro
            })
    }

    /// Whether it could differ between calls. It goes by words, so as to see into `format!("{user}")`.
    fn may_vary(&self, expression: &Expr) -> bool {
        let generics = &self.function.sig.generics;
        let parameters = generics
            .type_params()
            .map(|parameter| &parameter.ident)
            .chain(generics.const_params().map(|parameter| &parameter.ident));
        let names: Vec<_> =
            parameters.chain(&self.arguments).map(Ident::to_string).chain(["self".into(), "Self".into()]).collect();
        mentions(expression.to_token_stream(), &names)
    }

    fn uses(&self, expression: &Expr) -> Uses<'_> {
        let mut uses = Uses { arguments: &self.arguments, an_argument: false, a_macro: false };
        uses.visit_expr(expression);
        uses
    }

    fn validate(&self) -> Result<()> {
        for limit in &self.limits {
            if self.plain && !limit.by.is_empty() {
                return Err(limit.error("by", "a `plain` function has no request to read `by` from: use `key`"));
            }
            if let Some(argument) = limit.once().find(|expression| self.may_vary(expression)) {
                let problem = "`service`, `name`, `wait` and `lease` are read once, so they cannot use an argument, `Self` or a type parameter: to count by an argument, use `key`";
                return Err(Error::new_spanned(argument, problem));
            }
        }
        if self.plain {
            return Ok(());
        }
        let signature = &self.function.sig;
        if let Some(receiver) = signature.receiver() {
            return Err(Error::new_spanned(receiver, "a method is not a handler: add `plain`, and return a `Result`"));
        }
        if signature.asyncness.is_none() {
            return Err(Error::new_spanned(
                &signature.ident,
                "only an `async fn` can be a limited handler: add `plain`",
            ));
        }
        if self.arguments.iter().any(|argument| argument == GATE) {
            let problem = "stacked limits must all be written `repeat_limit`, so that they are one decision";
            return Err(Error::new(proc_macro2::Span::call_site(), problem));
        }
        let mut attributes = signature.inputs.iter().flat_map(|argument| match argument {
            FnArg::Typed(typed) => &typed.attrs[..],
            FnArg::Receiver(_) => &[],
        });
        match attributes.find(|attribute| attribute.path().is_ident("cfg")) {
            Some(cfg) => {
                Err(Error::new_spanned(cfg, "a limited handler's argument cannot have `cfg`: put it on a type alias"))
            }
            None => Ok(()),
        }
    }
}

fn mentions(tokens: TokenStream, names: &[String]) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Group(group) => mentions(group.stream(), names),
        TokenTree::Ident(word) => names.iter().any(|name| word == name),
        TokenTree::Literal(text) => text
            .to_string()
            .split('{')
            .skip(1)
            .any(|rest| names.iter().any(|name| rest.split([':', '}']).next() == Some(name))),
        TokenTree::Punct(_) => false,
    })
}

fn output(function: &ItemFn) -> Result<Type> {
    let signature = &function.sig;
    let declared = match &signature.output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, declared) => (**declared).clone(),
    };
    if signature.asyncness.is_some() {
        return Ok(declared);
    }
    let mut future = FutureOutput(None);
    future.visit_type(&declared);
    future
        .0
        .filter(|_| boxed_future(&mut function.block.clone()).is_some())
        .ok_or_else(|| Error::new_spanned(signature.fn_token, "`#[repeat_limit]` needs an `async fn`: add `async`"))
}

/// The block in the `Box::pin(async move { .. })` that `#[async_trait]` turns a body into.
pub(crate) fn boxed_future(body: &mut syn::Block) -> Option<&mut syn::Block> {
    let syn::Stmt::Expr(Expr::Call(call), None) = body.stmts.last_mut()? else { return None };
    let Expr::Async(future) = call.args.first_mut()? else { return None };
    Some(&mut future.block)
}

/// The names that patterns bind.
#[derive(Default)]
struct Bindings(Vec<Ident>);

impl Visit<'_> for Bindings {
    fn visit_pat_ident(&mut self, pattern: &PatIdent) {
        self.0.push(pattern.ident.clone());
        visit::visit_pat_ident(self, pattern);
    }
}

/// What an expression mentions.
struct Uses<'a> {
    arguments: &'a [Ident],
    an_argument: bool,
    /// A macro can name an argument where we cannot see it, as `format!("{user}")` does.
    a_macro: bool,
}

impl Visit<'_> for Uses<'_> {
    fn visit_expr_path(&mut self, path: &ExprPath) {
        self.an_argument |= path.path.get_ident().is_some_and(|name| self.arguments.contains(name));
    }

    fn visit_macro(&mut self, _: &Macro) {
        self.a_macro = true;
    }
}

/// The outermost `Output = T` of a type.
struct FutureOutput(Option<Type>);

impl Visit<'_> for FutureOutput {
    fn visit_generic_argument(&mut self, argument: &GenericArgument) {
        match argument {
            GenericArgument::AssocType(binding) if binding.ident == "Output" => self.0 = Some(binding.ty.clone()),
            other => visit::visit_generic_argument(self, other),
        }
    }
}
