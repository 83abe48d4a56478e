//! The variables in scope, and what the spelling of their declarations shows.

use super::Rewriter;
use crate::function::is_memory;
use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, FnArg, Ident, Local, Pat, PatIdent, PatType, Stmt, Type};

/// A variable in scope.
pub struct Variable {
    pub name: Ident,
    pub kind: Kind,
    /// Whether it may hold a `&mut`, through which a block could change something by only naming it.
    pub may_lend: bool,
}

/// How a variable was declared.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Immutable,
    Mutable,
    /// `&mut self`, a variable of a `&mut` type, or `let x = &mut ..`.
    MutableReference,
    /// `let x;`, which cannot be borrowed before it is assigned.
    Deferred {
        mutable: bool,
    },
    /// A `#[config]` argument, which holds nothing traced.
    Untraced,
}

impl Rewriter {
    pub(super) fn declare_argument(&mut self, input: &mut FnArg, of_kernel: bool) {
        let input = match input {
            FnArg::Typed(input) => input,
            FnArg::Receiver(this) => {
                let kind = match (&*this.ty, this.mutability) {
                    (ty, _) if is_mutable_reference(ty) => Kind::MutableReference,
                    (_, Some(_)) => Kind::Mutable,
                    (_, None) => Kind::Immutable,
                };
                return self.scope.push(Variable {
                    name: Ident::new("self", this.self_token.span),
                    kind,
                    may_lend: false,
                });
            }
        };
        let (first, config) = (self.scope.len(), input.attrs.iter().any(|it| it.path().is_ident("config")));
        let mut declared = Declared::default();
        match &*input.ty {
            // These become handles, whatever their spelling.
            _ if of_kernel && !config => declared.visit_pat_mut(&mut input.pat),
            Type::Reference(to) if is_memory(&to.elem) => declared.visit_pat_mut(&mut input.pat),
            _ => declared.visit_pat_type_mut(input),
        }
        self.scope.extend(declared.variables);
        if let ([Variable { kind: kind @ Kind::Immutable, .. }], true) = (&mut self.scope[first..], config) {
            *kind = Kind::Untraced;
        }
    }

    pub(super) fn declare_local(&mut self, local: &mut Local) {
        let (first, mut may_lend) = (self.scope.len(), false);
        let declared_mut = matches!(&local.pat, Pat::Ident(name) if name.mutability.is_some());
        if let Some(init) = &mut local.init {
            match &mut *init.expr {
                Expr::Closure(closure) => self.rewrite_closure(closure, declared_mut),
                source => may_lend = self.visit_source(source, [&local.pat]),
            }
            init.diverge.iter_mut().for_each(|(_, otherwise)| self.visit_expr_mut(otherwise));
        }
        self.declare(&mut local.pat, may_lend);
        let variables = self.scope[first..].iter_mut();
        match local.init.as_ref().map(|init| &*init.expr) {
            None => variables.for_each(|it| it.kind = Kind::Deferred { mutable: it.kind == Kind::Mutable }),
            // The tracer refuses its calls, with a better message than rustc's.
            Some(Expr::Closure(_)) => variables.for_each(|it| it.kind = Kind::Immutable),
            Some(Expr::Reference(borrow)) if borrow.mutability.is_some() => self.make_reference(&local.pat),
            Some(_) => {}
        }
    }

    /// Adds the variables of `pattern` to the scope.
    pub(super) fn declare(&mut self, pattern: &mut Pat, may_lend: bool) {
        let mut declared = Declared { may_lend, variables: vec![] };
        declared.visit_pat_mut(pattern);
        self.scope.extend(declared.variables);
    }

    /// Says that the pattern which was declared last stands for a `&mut`.
    pub(super) fn make_reference(&mut self, pattern: &Pat) {
        if let (Pat::Ident(binding), Some(last)) = (pattern, self.scope.last_mut())
            && (&last.name, last.kind) == (&binding.ident, Kind::Immutable)
        {
            last.kind = Kind::MutableReference;
        }
    }

    /// Visits what `patterns` take apart, and says whether their variables may get a `&mut` from it.
    pub(super) fn visit_source<'a>(&mut self, source: &mut Expr, patterns: impl IntoIterator<Item = &'a Pat>) -> bool {
        let is_ref_mut = |pair: &[Ident]| pair[0] == "ref" && pair[1] == "mut";
        if patterns.into_iter().any(|pattern| words(pattern.to_token_stream()).windows(2).any(is_ref_mut)) {
            self.note_borrow(source);
        }
        let lends = |word: &Ident| {
            let variable = self.scope.iter().rfind(|variable| variable.name == *word);
            variable.is_some_and(|it| it.may_lend || !matches!(it.kind, Kind::Immutable | Kind::Untraced))
        };
        let may_lend = spells_mut(source) || words(source.to_token_stream()).iter().any(lends);
        self.visit_expr_mut(source);
        may_lend
    }

    /// Follows what a statement does to the variables of its own block, which start at `first`.
    pub(super) fn after_statement(&mut self, statement: &Stmt, first: usize) {
        match statement {
            Stmt::Expr(Expr::Assign(assign), _) => {
                let is_target =
                    |it: &&mut Variable| matches!(&*assign.left, Expr::Path(to) if to.path.is_ident(&it.name));
                if let Some(variable) = self.scope[first..].iter_mut().rfind(is_target)
                    && let Kind::Deferred { mutable } = variable.kind
                {
                    variable.kind = if mutable { Kind::Mutable } else { Kind::Immutable };
                    variable.may_lend = true;
                }
            }
            // A macro may declare a name that it is given, as an assignment to that name would show.
            Stmt::Macro(call) => {
                for name in words(call.mac.tokens.clone()) {
                    if self.scope.iter().all(|variable| variable.name != name) && is_variable_name(&name) {
                        self.scope.push(Variable { name, kind: Kind::Immutable, may_lend: false });
                    }
                }
            }
            _ => {}
        }
    }
}

/// Collects the variables of a pattern.
#[derive(Default)]
struct Declared {
    may_lend: bool,
    variables: Vec<Variable>,
}

impl VisitMut for Declared {
    fn visit_pat_ident_mut(&mut self, pattern: &mut PatIdent) {
        let kind = match (pattern.by_ref, pattern.mutability) {
            (Some(_), Some(_)) => Kind::MutableReference,
            (None, Some(_)) => Kind::Mutable,
            (_, None) => Kind::Immutable,
        };
        if kind != Kind::Immutable || is_variable_name(&pattern.ident) {
            self.variables.push(Variable { name: pattern.ident.clone(), kind, may_lend: self.may_lend });
        }
        visit_mut::visit_pat_ident_mut(self, pattern);
    }

    fn visit_pat_type_mut(&mut self, typed: &mut PatType) {
        self.may_lend |= spells_mut(&typed.ty);
        self.visit_pat_mut(&mut typed.pat);
        if let (Pat::Ident(_), [only]) = (&*typed.pat, &mut self.variables[..])
            && only.kind == Kind::Immutable
            && is_mutable_reference(&typed.ty)
        {
            only.kind = Kind::MutableReference;
        }
    }
}

/// The identifiers and keywords of `tokens`, without the names of fields, methods and a macro's parameters.
pub fn words(tokens: TokenStream) -> Vec<Ident> {
    let (mut words, mut marks) = (Vec::new(), String::new());
    for token in tokens {
        let before = std::mem::take(&mut marks);
        let is_other_name = before.ends_with(['.', '$']) && !before.ends_with("..");
        match token {
            TokenTree::Group(group) => words.extend(self::words(group.stream())),
            TokenTree::Ident(word) if !is_other_name => words.push(word),
            TokenTree::Punct(mark) => marks = format!("{before}{mark}"),
            _ => {}
        }
    }
    words
}

/// Whether it has `mut`, a name such as `get_mut`, or one such as `FnMut`.
fn spells_mut(code: &impl ToTokens) -> bool {
    let text = code.to_token_stream().to_string();
    text.split(|letter: char| !letter.is_alphanumeric()).any(|word| word == "mut" || word.ends_with("Mut"))
}

/// In a pattern, a name such as `None` or `N` declares nothing.
fn is_variable_name(name: &Ident) -> bool {
    !name.to_string().starts_with(char::is_uppercase)
}

fn is_mutable_reference(ty: &Type) -> bool {
    match ty {
        Type::Group(inner) => is_mutable_reference(&inner.elem),
        _ => matches!(ty, Type::Reference(to) if to.mutability.is_some()),
    }
}
