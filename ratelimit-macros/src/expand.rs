//! The generated code: a static description of each limit, and calls into the runtime.

use std::time::Duration;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{
    Block, Expr, FnArg, ItemFn, Path, ReturnType, Type, parse_quote,
    spanned::Spanned,
    visit_mut::{self, VisitMut},
};

use crate::{
    function::{GATE, Limited, boxed_future},
    options::Options,
    values::{Source, Value},
};

/// `quote!` whose local names cannot meet the user's variables. They also start with `__`, because a
/// span does not hide items, and `#[get]` makes a struct of a handler called `charge`.
macro_rules! hygienic {
    ($($tokens:tt)*) => { quote_spanned!(Span::mixed_site()=> $($tokens)*) };
}

struct Expansion<'a> {
    limited: &'a Limited<'a>,
    runtime: Path,
}

pub(crate) fn expand(limited: &Limited<'_>) -> TokenStream {
    let renamed = limited.limits.iter().find_map(|limit| limit.runtime.clone());
    let expansion = Expansion { limited, runtime: renamed.unwrap_or_else(|| parse_quote!(::ratelimit_runtime)) };
    if limited.plain { expansion.plain() } else { expansion.handler() }
}

impl Expansion<'_> {
    fn plain(&self) -> TokenStream {
        let Self { limited, runtime } = self;
        let mut function = limited.function.clone();
        let body = match function.sig.asyncness {
            None => boxed_future(&mut function.block),
            Some(_) => Some(&mut *function.block),
        };
        let Some(body) = body else { return function.into_token_stream() };

        let site = self.site();
        let (charges, checked) = match &limited.limits[..] {
            [only] if only.skip.is_none() && !only.needs_permit() => {
                (self.charge(0, only), hygienic!(#runtime::__private::check_one(&mut __charge)))
            }
            _ => {
                let charges = self.charges(|_| true, |_| hygienic!(__charges.push(__charge)));
                let charges = hygienic!(let mut __charges = #runtime::__private::Charges::new(); #charges);
                (charges, hygienic!(#runtime::__private::check(&mut __charges)))
            }
        };
        let fallible = quote_spanned!(limited.output.span()=> #runtime::__private::Fallible);
        let output = inferred(&limited.output);
        let check = hygienic! {{
            #site
            #charges
            match #checked.await {
                ::core::result::Result::Ok(__permit) => __permit,
                ::core::result::Result::Err(__rejected) => return <#output as #fallible>::rejected(__rejected),
            }
        }};
        let run = self.run(body);
        body.stmts = vec![verbatim(if limited.limits.iter().any(|limit| limit.refund_on.is_some()) {
            hygienic! {
                let mut __permit = #check;
                let __output = #run;
                __permit.settle(#fallible::ending(&__output));
                __output
            }
        } else {
            hygienic!(let __permit = #check; #run)
        })];
        function.into_token_stream()
    }

    fn handler(&self) -> TokenStream {
        let Self { limited, runtime } = self;
        let original = limited.function;
        let arguments: Vec<_> = original.sig.inputs.iter().filter_map(typed).collect();
        let names: Vec<_> =
            (0..arguments.len()).map(|index| format_ident!("__argument{index}", span = Span::mixed_site())).collect();
        let bindings = arguments.iter().zip(&names).map(|(argument, name)| {
            let (attributes, pattern) = (&argument.attrs, &argument.pat);
            hygienic!(#(#attributes)* let #pattern = #name;)
        });
        let (types, output) = (arguments.iter().map(|argument| &argument.ty), &limited.output);
        let gate = Ident::new(GATE, Span::mixed_site());
        let (site, early, late, run) = (self.site(), self.check(false), self.check(true), self.run(&original.block));

        let mut function: ItemFn = original.clone();
        function.sig.inputs = parse_quote!(#gate: #runtime::__private::Gate<(#(#types,)*)>);
        function.sig.output = ReturnType::Type(Default::default(), parse_quote!(#runtime::__private::Limited<#output>));
        function.block.stmts = vec![verbatim(hygienic! {
            #site
            let (mut __call, __extraction) = #gate.open(__limits);
            #early
            let (#(#names,)*) = match __extraction.run().await {
                ::core::result::Result::Ok(__arguments) => __arguments,
                ::core::result::Result::Err(__refusal) => return __call.refused(__refusal),
            };
            #(#bindings)*
            #late
            __call.returned(#run)
        })];

        let problem = "a limited handler needs the feature `actix` or `axum` of ratelimit-runtime; \
                       for a function that is not a handler, add `plain`";
        let error = syn::Error::new(Span::call_site(), problem).into_compile_error();
        quote!(#runtime::__repeat_limit_handler! { { #function } else { #error #original } })
    }

    /// The user's body as an expression, so that `return` and `?` end only the body.
    fn run(&self, body: &Block) -> TokenStream {
        let output = inferred(&self.limited.output);
        let mut body = body.clone();
        // The first `return` of an async block sets the type that later ones are coerced to.
        let hint = hygienic! {
            if let ::core::option::Option::Some(__never) = ::core::option::Option::None::<#output> {
                return __never;
            }
        };
        body.stmts.insert(0, verbatim(hint));
        hygienic!(async move #body.await)
    }

    /// Binds `limits`.
    fn site(&self) -> TokenStream {
        let (runtime, count) = (&self.runtime, self.limited.limits.len());
        let limits = self.limited.limits.iter().enumerate().map(|(index, limit)| self.limit(index, limit));
        hygienic! {
            let __limits = {
                fn __marker() {}
                static __SITE: #runtime::__private::Site<#count> = #runtime::__private::Site::new();
                (&__SITE, __marker)
            };
            let __limits = __limits.0.limits(__limits.1, |__path| [#(#limits),*]);
        }
    }

    fn limit(&self, index: usize, limit: &Options) -> TokenStream {
        let runtime = &self.runtime;
        let suffix = if index == 0 { String::new() } else { format!("#{}", index + 1) };
        let name = limit.name.as_ref().map_or_else(|| hygienic!([__path, #suffix].concat()), ToTokens::to_token_stream);
        let service = limit.service.iter();
        let by = limit.by.iter().map(|Source { variant, name }| {
            let name = name.iter();
            quote!(#runtime::By::#variant #((::std::borrow::Cow::Borrowed(#name)))*)
        });
        let (algorithm, on_outage, refund_on) =
            (limit.algorithm.iter(), limit.on_outage.iter(), limit.refund_on.iter());
        let lock_time = Value::literal(&limit.lock_time).map(duration).into_iter();
        let wait = Value::literal(&limit.wait)
            .map(duration)
            .or_else(|| Some(self.period(Value::computed(&limit.wait)?)))
            .into_iter();
        let (lock_num, burst) = (Value::literal(&limit.lock_num).into_iter(), Value::literal(&limit.burst).into_iter());
        let lease =
            Value::literal(&limit.lease).map(ToTokens::to_token_stream).into_iter().chain(self.count(&limit.lease));
        let (message, shadow) = (Value::literal(&limit.message).into_iter(), limit.shadow);
        let (computes_lock_time, computes_lock_num) =
            (Value::computed(&limit.lock_time).is_some(), Value::computed(&limit.lock_num).is_some());
        let key_parts = limit.key.len();
        hygienic! {(
            #runtime::Limit::new(#name) #(.service(#service))* #(.by(#by))*
                #(.algorithm(#runtime::Algorithm::#algorithm))*
                #(.lock_time(#lock_time))* #(.lock_num(#lock_num))* #(.burst(#burst))*
                #(.on_outage(#runtime::OnOutage::#on_outage))* #(.refund_on(#runtime::RefundOn::#refund_on))*
                #(.wait(#wait))* #(.lease(#lease))* #(.message(#message))* .shadow(#shadow),
            #runtime::__private::Source {
                computes_lock_time: #computes_lock_time,
                computes_lock_num: #computes_lock_num,
                key_parts: #key_parts,
            },
        )}
    }

    /// A handler's check of the limits that need its arguments, or of those that do not.
    fn check(&self, after_extraction: bool) -> Option<TokenStream> {
        let belongs = |limit: &Options| self.limited.needs_arguments(limit) == after_extraction;
        let charges = self.charges(belongs, |index| hygienic!(__call.add(#index, __charge)));
        self.limited.limits.iter().any(belongs).then(|| {
            hygienic! {{
                #charges
                if let ::core::result::Result::Err(__rejected) = __call.check().await {
                    return __call.rejected(__rejected);
                }
            }}
        })
    }

    /// Makes the `charge` of each limit that is not skipped, for `add` to take.
    fn charges(&self, belongs: impl Fn(&Options) -> bool, add: impl Fn(usize) -> TokenStream) -> TokenStream {
        let limits = self.limited.limits.iter().enumerate().filter(|(_, limit)| belongs(limit));
        let statements = limits.map(|(index, limit)| {
            let (charge, add) = (self.charge(index, limit), add(index));
            let skip = limit.skip.as_ref().map_or_else(|| quote!(false), ToTokens::to_token_stream);
            hygienic! {
                let __skip: bool = #skip;
                if !__skip {
                    #charge
                    #add;
                }
            }
        });
        statements.collect()
    }

    /// Binds `charge`, with what is evaluated on each call.
    ///
    /// Each expression has a statement of its own, so that a lock that it takes ends with it.
    fn charge(&self, index: usize, limit: &Options) -> TokenStream {
        let runtime = &self.runtime;
        let text = |message| hygienic!(::std::string::ToString::to_string(#message));
        let options = [
            ("lock_time", Value::computed(&limit.lock_time).map(|value| self.period(value))),
            ("lock_num", self.count(&limit.lock_num)),
            ("burst", self.count(&limit.burst)),
            ("cost", self.count(&limit.cost).or(Value::literal(&limit.cost).map(ToTokens::to_token_stream))),
            ("message", Value::computed(&limit.message).map(borrowed).map(text)),
        ];
        let (names, values): (Vec<_>, Vec<_>) =
            options.into_iter().filter_map(|(name, value)| Some((name, value?))).unzip();
        let setters = names.iter().map(|name| format_ident!("{name}"));
        let variables: Vec<_> = names.iter().map(|name| format_ident!("__{name}", span = Span::mixed_site())).collect();

        let mut parts = limit.key.iter().map(|part| {
            let span = part.span().resolved_at(Span::mixed_site());
            let part = borrowed(part);
            quote_spanned!(span=> (&#runtime::__private::AnyKey(#part)).key())
        });
        let first_part = parts.next().unwrap_or_else(|| hygienic!(::core::default::Default::default()));
        hygienic! {
            #[allow(unused_imports)]
            use #runtime::__private::{DisplayKey as _, NativeKey as _};
            #(let #variables = #values;)*
            let __key = #first_part;
            #(let __key = #runtime::__private::join(__key, &#parts);)*
            #[allow(unused_mut)]
            let mut __charge = #runtime::__private::charge(&__limits[#index], __key) #(.#setters(#variables))*;
        }
    }

    fn count(&self, value: &Option<Value<u64>>) -> Option<TokenStream> {
        Value::computed(value).map(|value| self.convert(value, quote!(Count::count)))
    }

    fn period(&self, value: &Expr) -> TokenStream {
        self.convert(value, quote!(Period::period))
    }

    fn convert(&self, value: &Expr, conversion: TokenStream) -> TokenStream {
        let (runtime, value) = (&self.runtime, borrowed(value));
        hygienic!(#runtime::__private::#conversion(#value))
    }
}

/// `&(value)`, reported at `value` but not linted as the user's own code.
fn borrowed(value: &Expr) -> TokenStream {
    quote_spanned!(value.span().resolved_at(Span::mixed_site())=> &(#value))
}

fn duration(duration: &Duration) -> TokenStream {
    let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
    hygienic!(::core::time::Duration::new(#seconds, #nanos))
}

fn typed(argument: &FnArg) -> Option<&syn::PatType> {
    if let FnArg::Typed(typed) = argument { Some(typed) } else { None }
}

fn verbatim(statements: TokenStream) -> syn::Stmt {
    syn::Stmt::Expr(Expr::Verbatim(statements), None)
}

/// `output` with `_` for each `impl Trait`, so that it can stand in an expression.
fn inferred(output: &Type) -> Type {
    struct EraseImpl;
    impl VisitMut for EraseImpl {
        fn visit_type_mut(&mut self, found: &mut Type) {
            match found {
                Type::ImplTrait(_) => *found = parse_quote!(_),
                other => visit_mut::visit_type_mut(self, other),
            }
        }
    }
    let mut output = output.clone();
    EraseImpl.visit_type_mut(&mut output);
    output
}
