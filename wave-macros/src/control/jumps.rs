//! `break`, `continue`, `return` and `?`, which may leave only plain blocks.

use super::{Rewriter, Role};
use proc_macro2::{Span, TokenStream};
use quote::quote_spanned;
use syn::{Expr, Lifetime, parse_quote};

#[derive(Clone, Copy)]
enum Jump<'a> {
    Break(Option<&'a Lifetime>),
    Continue(Option<&'a Lifetime>),
    Return,
}

impl Rewriter {
    pub(super) fn check_jump(&self, expr: &mut Expr) {
        let checks = match &*expr {
            Expr::Break(jump) => self.checks(Jump::Break(jump.label.as_ref()), jump.break_token.span),
            Expr::Continue(jump) => self.checks(Jump::Continue(jump.label.as_ref()), jump.continue_token.span),
            Expr::Return(jump) => self.checks(Jump::Return, jump.return_token.span),
            Expr::Try(jump) => self.checks(Jump::Return, jump.question_token.span),
            _ => return,
        };
        if !checks.is_empty() {
            *expr = parse_quote!(({ #checks #expr }));
        }
    }

    /// Has rustc check that each construct which a jump at `span` leaves is plain.
    fn checks(&self, target: Jump, span: Span) -> TokenStream {
        let mut checks = TokenStream::new();
        for (depth, construct) in self.open.iter().enumerate().rev() {
            let arrived = match target {
                Jump::Return => false,
                Jump::Break(None) | Jump::Continue(None) => matches!(construct.role, Role::Loop | Role::PlainLoop),
                Jump::Break(label) | Jump::Continue(label) => construct.label.as_ref() == label,
            };
            let stays = arrived && matches!(target, Jump::Continue(_));
            if matches!(construct.role, Role::Loop | Role::If) && !stays {
                let kind = Self::kind(depth, span);
                checks.extend(quote_spanned!(kind.span()=> ::wave::lang::__private::leave(#kind);));
            }
            if arrived || construct.role == Role::Closure {
                break;
            }
        }
        checks
    }
}
