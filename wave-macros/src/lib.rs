//! The macros of wave. They are thin: what a kernel means is decided by the functions that its body calls.

mod attribute;
mod control;
mod dims;
mod function;
mod state;

use proc_macro::TokenStream;

/// Makes a function a GPU kernel: calling it then gives a `Kernel`, to launch or to compile.
///
/// | argument | in the body | at a launch |
/// |---|---|---|
/// | `x: &Memory<S, T>` | the same | `&Tensor<T>` |
/// | `x: &mut Memory<S, T>` | `Output<S, T>`, which is `Copy` | `&mut Tensor<T>` |
/// | `x: f32`, or another element type | `Scalar<f32>` | `f32` |
/// | `#[config] x: Anything` | the same | nothing: the function itself takes it |
///
/// The attribute lists default constraints, named as the methods of `Constraints` are:
/// `workgroup(M = 128, N = 64)`, `shared(k, v)`, `dynamic(B)`, `stages = 3`, `mma = F32_32x32x8_F16`. A value is any
/// Rust expression. `gfx942(..)`, `sm_80(..)` and `sm_90a(..)` hold those for one target, and `constraints = f` names
/// a `Fn(&Problem) -> Constraints` that has the last word.
///
/// In the body, `for` over `reduction(..)` or `range(..)` and `if` on a `Scalar<bool>` run on the GPU. All other Rust
/// runs once, while the kernel is traced. `#[wave(helper)]` gives an ordinary function or method the same `for` and
/// `if`, and turns its `&mut Memory` arguments into `Output`s.
#[proc_macro_attribute]
pub fn wave(attribute: TokenStream, item: TokenStream) -> TokenStream {
    function::expand(attribute.into(), item.into()).into()
}

/// Declares dims, each both a type and a value: `dims!(B, M, pub N)`.
///
/// A dim may have a length made of integers, constants, other dims and `+ - * / %`:
/// `dims!(M2 = M, H = HKV * G, TWO = 2, S1 = S + 1)`. A launch works out the lengths that no tensor gives, and checks
/// the rest.
#[proc_macro]
pub fn dims(input: TokenStream) -> TokenStream {
    dims::expand(input.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Lets a traced loop or `if` carry a struct whose fields are all `State`.
#[proc_macro_derive(State)]
pub fn state(input: TokenStream) -> TokenStream {
    state::expand(input.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}
