//! The `#[repeat_limit]` attribute. Use it through `ratelimit-runtime`.
//!
//! [`options`] parses one attribute, [`function`] gathers a function's attributes and validates
//! them, and [`expand`] writes the calls into the runtime. No limiting logic lives here.
#![allow(rustdoc::private_intra_doc_links)]

mod expand;
mod function;
mod options;
mod values;

use proc_macro::TokenStream;
use quote::ToTokens;

/// Checks a rate limit before the function's body runs.
///
/// | Option | Default | Meaning |
/// |---|---|---|
/// | `lock_time` | `10` | The period: whole seconds, a string such as `"500ms"`, or a `Duration`. |
/// | `lock_num` | `100` | The quota per period. |
/// | `service` | `"admin"` | Namespace of the counter. |
/// | `name` | the function's path | Functions share a counter by giving the same name. |
/// | `by` | all callers together | `ip`, `header("x")`, `query("x")`, `cookie("x")`, `path("x")`, or a tuple. |
/// | `key` | none | Who is counted, as an expression over the arguments. |
/// | `algorithm` | `fixed_window` | Or `sliding_window`, `token_bucket`, `resetting_bucket`, `concurrency`. |
/// | `burst` | `lock_num` | Capacity of a bucket. |
/// | `cost` | `1` | What one call uses up. |
/// | `refund_on` | none | Give the charge back on `success` or on `server_error`. |
/// | `skip` | none | A `bool`; when true this limit neither checks nor charges. |
/// | `wait` | none | Wait up to this long for room. |
/// | `message` | a polite default | Text of the rejection. |
/// | `on_outage` | `local` | While Redis is out of reach: `local`, `allow` or `deny`. |
/// | `shadow` | off | Count and report, never reject. |
/// | `lease` | off | Fixed window only: reserve up to this many calls from Redis at once. |
/// | `plain` | off | Not a handler: keep the signature, and return `Err(Rejected.into())`. |
/// | `crate` | `::ratelimit_runtime` | Path of the runtime, when the dependency is renamed. |
///
/// `lock_time`, `lock_num`, `burst`, `cost`, `skip` and `message` take any expression, evaluated on
/// each call. Several attributes on one function are one decision.
#[proc_macro_attribute]
pub fn repeat_limit(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut function = match syn::parse::<syn::ItemFn>(item.clone()) {
        Ok(function) => function,
        Err(_) => {
            let problem = "`#[repeat_limit]` goes on an `async fn` that has a body";
            let error = syn::Error::new(proc_macro2::Span::call_site(), problem).into_compile_error();
            return TokenStream::from_iter([error.into(), item]);
        }
    };
    let stacked = function::take_stacked_attributes(&mut function);
    match function::Limited::new(options.into(), &stacked, &function) {
        Ok(limited) => expand::expand(&limited).into(),
        // The function stays, so that one mistake gives one error.
        Err(error) => {
            TokenStream::from_iter([error.into_compile_error(), function.into_token_stream()].map(TokenStream::from))
        }
    }
}
