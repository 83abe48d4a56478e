//! Finds each dim's length: from the tensors, the `size` constraints and the signature's equations.

use super::Argument;
use super::values::{check_assumption, dims_of};
use wave_core::ir::{Bindings, Dim, Expr, Param, Signature};
use wave_core::{Error, Literal, Result};

/// The lengths that are known so far.
pub(super) struct Lengths<'a> {
    signature: &'a Signature,
    /// There are none ahead of time.
    arguments: Option<&'a [Argument<'a>]>,
    tiles: Option<Vec<u32>>,
    known: Vec<Option<(u32, Origin)>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Tensor(usize),
    Size,
    Equation(usize),
}

impl<'a> Lengths<'a> {
    /// Takes the lengths of checked arguments, and what follows from them.
    pub fn new(signature: &'a Signature, arguments: Option<&'a [Argument<'a>]>) -> Result<Self> {
        let mut lengths = Self { signature, arguments, tiles: None, known: vec![None; signature.dims.len()] };
        for (i, (param, argument)) in signature.params.iter().zip(arguments.unwrap_or_default()).enumerate() {
            let shape = argument.tensor().map(|tensor| tensor.shape()).unwrap_or_default();
            for (&dim, &length) in param.axes.iter().flatten().zip(shape) {
                lengths.set(dim, length as i64, Origin::Tensor(i))?;
            }
        }
        lengths.solve()?;
        Ok(lengths)
    }

    /// Adds lengths that are fixed at compile time.
    pub fn fix(&mut self, sizes: impl IntoIterator<Item = (Dim, u32)>) -> Result<()> {
        sizes.into_iter().try_for_each(|(dim, size)| self.set(dim, size.into(), Origin::Size))?;
        self.solve()
    }

    /// Adds each dim's tile size, which an equation or an assumption may use.
    pub fn tile(&mut self, tiles: Vec<u32>) -> Result<()> {
        self.tiles = Some(tiles);
        self.solve()
    }

    pub fn known(&self) -> Vec<Option<u32>> {
        self.known.iter().map(|known| known.map(|known| known.0)).collect()
    }

    /// The length of `dim`, or an error that says that it has none.
    pub fn of(&self, dim: Dim) -> Result<u32> {
        self.known[dim.index()].map(|(length, _)| length).ok_or_else(|| {
            let name = &self.signature.dims[dim.index()];
            Error::new(format!("no argument of `{}` gives the length of `{name}`", self.signature.name))
                .help(format!("give it with `size({name} = ..)`"))
        })
    }

    pub fn all(&self) -> Result<Vec<u32>> {
        (0..self.known.len() as u32).map(|dim| self.of(Dim(dim))).collect()
    }

    /// Widens `dynamic` to the dims whose lengths change with those in it.
    pub fn spread(&self, dynamic: &mut [bool]) {
        for _ in 0..self.signature.equations.len() {
            for (i, (dim, expr)) in self.signature.equations.iter().enumerate() {
                let dims = [vec![*dim], dims_of(expr)].concat();
                if dims.iter().any(|dim| dynamic[dim.index()]) {
                    let solved_here =
                        |other: &Dim| self.known[other.index()].is_some_and(|k| k.1 == Origin::Equation(i));
                    let follows = |other: &&Dim| *other == dim || matches!(expr, Expr::Len(_)) || solved_here(other);
                    dims.iter().filter(follows).for_each(|other| dynamic[other.index()] = true);
                }
            }
        }
    }

    /// Checks the assumptions that can be decided.
    pub fn check_assumptions(&self) -> Result<()> {
        let decided =
            self.signature.assumptions.iter().filter(|promise| self.unknowns(&promise.condition) == Some(vec![]));
        decided.into_iter().try_for_each(|promise| check_assumption(self.signature, promise, &self.with(0)))
    }

    fn set(&mut self, dim: Dim, length: i64, origin: Origin) -> Result<()> {
        let name = &self.signature.dims[dim.index()];
        if !(0..=i32::MAX.into()).contains(&length) {
            return Err(Error::new(format!("`{name}` is {length} {}", self.describe(origin)))
                .help(format!("a dim has 0 to {} elements", i32::MAX)));
        }
        match *self.known[dim.index()].get_or_insert((length as u32, origin)) {
            (first, _) if i64::from(first) == length => Ok(()),
            (first, first_origin) => {
                let (there, here) = (self.describe(first_origin), self.describe(origin));
                Err(Error::new(format!("`{name}` is {first} {there}, but {length} {here}")))
            }
        }
    }

    fn describe(&self, origin: Origin) -> String {
        match origin {
            Origin::Tensor(i) => {
                let shape = self.arguments.and_then(|arguments| arguments[i].tensor()).map(|tensor| tensor.shape());
                format!("in `{}` {:?}", self.signature.params[i].name, shape.unwrap_or_default())
            }
            Origin::Size => "as fixed at compile time".into(),
            Origin::Equation(i) => {
                let (dim, expr) = &self.signature.equations[i];
                format!("by `{} = {}`", self.signature.dims[dim.index()], expr.text(self.signature))
            }
        }
    }

    /// The dims of `expr` that have no length yet, or `None` if it lacks something else.
    fn unknowns(&self, expr: &Expr) -> Option<Vec<Dim>> {
        let mut possible = true;
        expr.walk(&mut |leaf| match leaf {
            Expr::TileSize(_) => possible &= self.tiles.is_some(),
            Expr::Scalar(_) | Expr::Stride(..) => possible &= self.arguments.is_some(),
            _ => {}
        });
        possible.then(|| dims_of(expr).into_iter().filter(|dim| self.known[dim.index()].is_none()).collect())
    }

    fn with(&self, guess: i64) -> Guess<'_> {
        Guess { lengths: self, guess }
    }

    fn solve(&mut self) -> Result<()> {
        let mut before = None;
        while before.replace(self.known()) != Some(self.known()) {
            (0..self.signature.equations.len()).try_for_each(|i| self.apply(i))?;
        }
        Ok(())
    }

    fn apply(&mut self, equation: usize) -> Result<()> {
        let ((dim, expr), origin) = (&self.signature.equations[equation], Origin::Equation(equation));
        let at = |guess| expr.eval(&self.with(guess)).to_i64();
        match (self.unknowns(expr).as_deref(), self.known[dim.index()]) {
            (Some([]), _) => self.set(*dim, at(0), origin),
            (Some(&[unknown]), Some((total, source))) => {
                let (rest, slope) = (i64::from(total).wrapping_sub(at(0)), at(1).wrapping_sub(at(0)));
                // Where any length would do, as when 0 = 0 × G, take the one that cannot be divided by zero.
                let length = rest.checked_div(slope).unwrap_or(1);
                if length >= 0 && at(length) == i64::from(total) {
                    return self.set(unknown, length, origin);
                }
                let name = |dim: &Dim| &self.signature.dims[dim.index()];
                let given = dims_of(expr).into_iter().filter_map(|dim| {
                    let (length, origin) = self.known[dim.index()]?;
                    Some(format!(", and `{}` is {length} {}", name(&dim), self.describe(origin)))
                });
                let (given, source): (String, _) = (given.collect(), self.describe(source));
                let (whole, part, text) = (name(dim), name(&unknown), expr.text(self.signature));
                Err(Error::new(format!(
                    "no whole `{part}` gives `{whole} = {text}`: `{whole}` is {total} {source}{given}"
                )))
            }
            _ => Ok(()),
        }
    }
}

/// The known lengths, with a guess for the others.
struct Guess<'a> {
    lengths: &'a Lengths<'a>,
    guess: i64,
}

impl Guess<'_> {
    fn argument(&self, param: Param) -> &Argument<'_> {
        &self.lengths.arguments.expect("`unknowns` has looked for arguments")[param.index()]
    }
}

impl Bindings for Guess<'_> {
    fn len(&self, dim: Dim) -> i64 {
        self.lengths.known[dim.index()].map_or(self.guess, |known| known.0.into())
    }

    fn tile_size(&self, dim: Dim) -> i64 {
        self.lengths.tiles.as_ref().expect("`unknowns` has looked for tile sizes")[dim.index()].into()
    }

    fn scalar(&self, param: Param) -> Literal {
        self.argument(param).literal()
    }

    fn stride(&self, param: Param, axis: u32) -> i64 {
        super::facts::stride(self.argument(param), axis)
    }
}
