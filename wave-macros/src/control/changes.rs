//! Notes, in each construct around an expression, what that expression may change.

use super::place::{Place, Use};
use super::variables::{Kind, words};
use super::{Rewriter, Role};
use proc_macro2::TokenStream;
use quote::quote_spanned;
use syn::{BinOp, Expr, ExprMethodCall, Macro};

/// The methods by which a cell changes, beside those of atomics that start with `fetch_`.
const CELL_METHODS: &[&str] =
    &["set", "replace", "replace_with", "swap", "take", "update", "borrow_mut", "try_borrow_mut", "lock", "store"];

impl Rewriter {
    /// Notes what `expr` itself does, apart from the expressions in it.
    pub(super) fn note_effect(&mut self, expr: &Expr) {
        match expr {
            Expr::Assign(assign) => self.note_assignment(&assign.left),
            Expr::Binary(binary) if is_assignment(binary.op) => self.note_assignment(&binary.left),
            Expr::Reference(borrow) if borrow.mutability.is_some() => self.note_change(&borrow.expr, Use::Lent),
            Expr::MethodCall(call) => self.note_borrow(&call.receiver),
            Expr::Call(call) => self.note_borrow(&call.func),
            _ => {}
        }
    }

    /// A variable that is only named changes if it is a `&mut` and is passed on.
    pub(super) fn note_name(&mut self, place: Place) {
        let variable = &self.scope[place.variable];
        match variable.kind {
            Kind::MutableReference if !place.is_field() => self.note(place.clone().whole(), place),
            Kind::Deferred { .. } => {}
            _ if variable.may_lend || variable.kind == Kind::MutableReference => {
                self.note(place.clone().named(), place)
            }
            _ => {}
        }
    }

    /// A macro may do anything to a variable that it is given, or that its definition in this function names.
    pub(super) fn note_macro(&mut self, call: &Macro) {
        let (mut names, mut unused) = (words(call.tokens.clone()), self.macros.clone());
        names.extend(call.path.get_ident().cloned());
        while let Some(i) = unused.iter().position(|(name, _)| names.contains(name)) {
            names.extend(words(unused.swap_remove(i).1));
        }
        for name in names.into_iter().filter(|name| !call.path.is_ident(name)) {
            let name = Expr::Path(syn::ExprPath { attrs: vec![], qself: None, path: name.into() });
            let place = Place::of(&name, &self.scope);
            if let Some(place) = place.filter(|it| !matches!(self.scope[it.variable].kind, Kind::Deferred { .. })) {
                self.note_borrow(&name);
                self.note_name(place);
            }
        }
    }

    /// The statement that has the tracer refuse `call`, if it changes a cell from outside a traced block.
    pub(super) fn cell_check(&mut self, call: &ExprMethodCall) -> Option<TokenStream> {
        let (receiver, method, span) = (&call.receiver, call.method.to_string(), call.method.span());
        let changes = CELL_METHODS.contains(&&*method) || method.starts_with("fetch_");
        let variable = Place::of(receiver, &self.scope).filter(|_| changes)?.variable;
        let may_be_traced = |role| matches!(role, Role::Closure | Role::Loop | Role::If);
        let outermost = self.open.iter().position(|it| it.outer > variable && may_be_traced(it.role))?;
        let site = self.new_site(span);
        self.open[outermost].sites.push(site.clone());
        let changed = quote_spanned!(span=> changed(#site));
        // Only the receiver's type is wanted: an index in it must not be computed twice.
        Some(quote_spanned!(span.resolved_at(proc_macro2::Span::mixed_site())=> {
            #[allow(unused_imports)]
            use ::wave::lang::__private::NotCell as _;
            let receiver = if false { ::core::option::Option::Some(&#receiver) } else { ::core::option::Option::None };
            ::wave::lang::__private::Receiver(receiver).#changed;
        }))
    }

    fn note_change(&mut self, expr: &Expr, how: Use) {
        if let Some(place) = Place::of(expr, &self.scope) {
            self.note(place.clone().changed(how), place);
        }
    }

    fn note_assignment(&mut self, target: &Expr) {
        match target {
            Expr::Tuple(tuple) => tuple.elems.iter().for_each(|part| self.note_assignment(part)),
            Expr::Array(array) => array.elems.iter().for_each(|part| self.note_assignment(part)),
            Expr::Call(call) => call.args.iter().for_each(|part| self.note_assignment(part)),
            Expr::Struct(fields) => fields.fields.iter().for_each(|field| self.note_assignment(&field.expr)),
            _ => self.note_change(target, Use::Assigned),
        }
    }

    pub(super) fn note_borrow(&mut self, expr: &Expr) {
        let can_change =
            |kind| matches!(kind, Kind::Mutable | Kind::MutableReference | Kind::Deferred { mutable: true });
        if let Some(place) = Place::of(expr, &self.scope).filter(|it| can_change(self.scope[it.variable].kind)) {
            self.note(place.clone().whole(), place);
        }
    }

    /// `spelt` is the place as the user wrote it.
    fn note(&mut self, place: Place, spelt: Place) {
        let mut captured = false;
        for construct in self.open.iter_mut().skip_while(|construct| construct.outer <= place.variable) {
            // Lending a captured variable that is only read would make its closure `FnMut`.
            captured |= construct.role == Role::Closure;
            let place = if captured && place.how < Use::Lent { spelt.clone().named() } else { place.clone() };
            place.add_to(&mut construct.changes);
        }
    }
}

fn is_assignment(op: BinOp) -> bool {
    use BinOp::*;
    matches!(
        op,
        AddAssign(_)
            | SubAssign(_)
            | MulAssign(_)
            | DivAssign(_)
            | RemAssign(_)
            | BitXorAssign(_)
            | BitAndAssign(_)
            | BitOrAssign(_)
            | ShlAssign(_)
            | ShrAssign(_)
    )
}
