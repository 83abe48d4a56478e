//! The places that a block may change, and the code that carries or guards each.

use super::variables::{Kind, Variable};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::{Expr, Ident, Member, UnOp};

/// A variable, or a part of one, that a block may change.
#[derive(Clone)]
pub struct Place {
    /// The variable's position in the scope.
    pub variable: usize,
    pub how: Use,
    name: Ident,
    declared_mut: bool,
    path: Vec<Step>,
}

/// What a block does with a place, from the least sure to change it to the surest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Use {
    /// It is named, and might change through a `&mut` that it holds. It cannot be lent, so it is only guarded.
    Named,
    /// It is given a method, or given to a macro. It is carried if it is `State`, and guarded if not.
    Borrowed,
    /// It stands after `&mut`. It is carried or guarded likewise.
    Lent,
    /// It is assigned to, and so must be `State`.
    Assigned,
}

#[derive(Clone, PartialEq)]
enum Step {
    Field(Member),
    Deref,
    Index,
}

impl Place {
    /// The place that `expr` spells, if it spells one.
    pub fn of(expr: &Expr, scope: &[Variable]) -> Option<Self> {
        let (base, step) = match expr {
            Expr::Path(path) => {
                let name = path.path.get_ident()?.clone();
                let variable = scope.iter().rposition(|variable| variable.name == name)?;
                let declared_mut = matches!(scope[variable].kind, Kind::Mutable | Kind::Deferred { mutable: true });
                return Some(Self { variable, how: Use::Named, name, declared_mut, path: vec![] });
            }
            Expr::Paren(inner) => return Self::of(&inner.expr, scope),
            Expr::Group(inner) => return Self::of(&inner.expr, scope),
            Expr::Field(field) => (&field.base, Step::Field(field.member.clone())),
            Expr::Index(index) => (&index.expr, Step::Index),
            Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => (&unary.expr, Step::Deref),
            _ => return None,
        };
        let mut place = Self::of(base, scope)?;
        place.path.push(step);
        Some(place)
    }

    /// What assigning to this or lending it changes: all of an array, but one field of a struct.
    pub fn changed(mut self, how: Use) -> Self {
        let indexed = self.path.iter().position(|step| *step == Step::Index);
        self.path.truncate(indexed.unwrap_or(self.path.len()));
        if indexed == Some(0) && !self.declared_mut {
            self.path.push(Step::Deref);
        }
        Self { how, ..self }
    }

    /// The whole variable, or all that it refers to. One field might lie behind a `&`, and could not be lent.
    pub fn whole(self) -> Self {
        let path = if self.declared_mut { vec![] } else { vec![Step::Deref] };
        Self { how: Use::Borrowed, path, ..self }
    }

    /// As much of this as a guard can borrow without running any code.
    pub fn named(mut self) -> Self {
        self.path.truncate(self.path.iter().take_while(|step| matches!(step, Step::Field(_))).count());
        Self { how: Use::Named, ..self }
    }

    pub fn is_field(&self) -> bool {
        self.fields().next().is_some()
    }

    /// Adds this to `places`. Of two that overlap the larger stays, since both cannot be borrowed at once.
    pub fn add_to(mut self, places: &mut Vec<Self>) {
        let mut position = places.len();
        while let Some(i) = places.iter().position(|other| other.overlaps(&self)) {
            position = position.min(i);
            self = self.merged(places.remove(i));
        }
        places.insert(position.min(places.len()), self);
    }

    fn merged(self, earlier: Self) -> Self {
        let (mut surer, other) = if self.how > earlier.how { (self, earlier) } else { (earlier, self) };
        let depth = |place: &Self| (place.fields().count(), place.path.len());
        if other.how == Use::Named && surer.how != Use::Named {
            if depth(&other).0 < depth(&surer).0 {
                surer.path = if other.is_field() { other.path } else { other.whole().path };
            }
        } else if depth(&other) < depth(&surer) {
            surer.path = other.path;
        }
        surer
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.variable == other.variable && self.fields().zip(other.fields()).all(|(a, b)| a == b)
    }

    fn fields(&self) -> impl Iterator<Item = &Step> {
        self.path.iter().filter(|step| matches!(step, Step::Field(_)))
    }

    /// The expression that lends its registers to a `for` or `if` of the given kind.
    pub fn slots(&self, kind: &Ident) -> Option<TokenStream> {
        let (span, mut kind) = (self.name.span().resolved_at(Span::mixed_site()), kind.clone());
        kind.set_span(span);
        let place = self.tokens(span);
        match self.how {
            Use::Named => None,
            Use::Assigned => Some(quote_spanned!(span=> ::wave::lang::__private::assigned(#kind, &mut #place))),
            Use::Borrowed | Use::Lent => Some(quote_spanned!(span=> {
                #[allow(unused_imports)]
                use ::wave::lang::__private::NotCarried as _;
                ::wave::lang::__private::Borrowed(#kind, &mut #place).slots()
            })),
        }
    }

    /// The statement that has rustc refuse a change for the rest of a block, if that is traced and cannot carry it.
    pub fn guard(&self, kind: &Ident) -> TokenStream {
        let (span, place) = (kind.span(), self.tokens(kind.span()));
        match self.how {
            Use::Assigned => TokenStream::new(),
            Use::Named => quote_spanned!(span=> let _guard = ::wave::lang::__private::guard(#kind, &(#place));),
            Use::Borrowed | Use::Lent => quote_spanned!(span=> let _guard = {
                #[allow(unused_imports)]
                use ::wave::lang::__private::NotCarried as _;
                ::wave::lang::__private::Borrowed(#kind, &(#place)).guard()
            };),
        }
    }

    fn tokens(&self, span: Span) -> TokenStream {
        self.path.iter().fold(self.name.to_token_stream(), |base, step| match step {
            Step::Field(member) => quote_spanned!(span=> #base.#member),
            _ => quote_spanned!(span=> (*#base)),
        })
    }
}
