//! Proves things about the elements that a read or a write touches: that none is touched twice, that two places have
//! none in common, or that some places together are the whole tensor.
//!
//! An index is read as *digits* and an offset. `split(H, (HKV, G))` gives `index(HKV) × len(G) + index(G)`, whose digits
//! count from 0 up to `len(HKV) × len(G)` with no gap. What cannot be proved is taken to be false.

use super::graph::{Cause, Graph, Kind, Node, Place, is_within};
use crate::ir::{Dim, Expr, MapOp};
use crate::polynomial::{Atom, Polynomial};

/// How deep an index or a length is looked into.
const DEPTH: u32 = 10;

/// The indices that a place has along one axis: `offset + stride × n`, for each `n` below `span / stride`.
#[derive(Clone, PartialEq)]
struct Run {
    /// The dims that count `n`.
    digits: Vec<Dim>,
    stride: i128,
    span: Polynomial,
    offset: Polynomial,
    /// The length of the axis.
    length: Polynomial,
}

/// What the atoms of the polynomials stand for.
#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    Index(Dim),
    Len(Dim),
    Other(Node),
}

pub(super) struct Places<'g> {
    graph: &'g Graph,
    atoms: Vec<Meaning>,
}

impl<'g> Places<'g> {
    pub fn new(graph: &'g Graph) -> Self {
        Self { graph, atoms: vec![] }
    }

    /// Whether `place` has another element for each element of `space`.
    pub fn is_one_to_one(&mut self, place: &Place, space: &[Dim]) -> bool {
        let runs: Vec<_> = self.runs(place).into_iter().flatten().collect();
        let mut known = Vec::new();
        for _ in &runs {
            for run in &runs {
                let moves_with = self.others(&run.offset).flat_map(|node| self.graph.dims(node).to_vec());
                match self.segment_of(run) {
                    Some(outer) => known.extend(run.digits.iter().chain([&outer])),
                    None if is_within(&moves_with.collect::<Vec<_>>(), &known) => known.extend(&run.digits),
                    None => {}
                }
            }
        }
        is_within(space, &known)
    }

    /// For each axis, whether its index is sure to be in range.
    pub fn in_range(&mut self, place: &Place) -> Vec<bool> {
        let lengths: Vec<_> =
            self.graph.param(place.param).axes.iter().flatten().map(|dim| self.length(*dim, 0)).collect();
        let runs: Vec<_> = place.indices.iter().zip(lengths).map(|(index, length)| self.run(*index, length)).collect();
        let fits = |run: &Run| {
            let room = run.length.minus(&run.offset).minus(&run.span);
            self.segment_of(run).is_some() || run.stride > 0 && self.is_natural(&run.offset) && self.is_natural(&room)
        };
        runs.iter().map(|run| run.as_ref().is_some_and(fits)).collect()
    }

    pub fn are_apart(&mut self, a: &Place, b: &Place) -> bool {
        let (a, b) = (self.runs(a), self.runs(b));
        let are_apart = |(a, b): (&Option<Run>, &Option<Run>)| {
            let (Some(a), Some(b)) = (a, b) else { return false };
            let distance = b.offset.minus(&a.offset);
            let moves = |run: &Run| self.others(&run.offset).any(|node| !self.graph.dims(node).is_empty());
            let alternate = a.stride == b.stride && distance.as_constant().is_some_and(|it| it % a.stride != 0);
            let follow =
                self.is_natural(&distance.minus(&a.span)) || self.is_natural(&distance.negated().minus(&b.span));
            !moves(a) && !moves(b) && a.stride > 0 && b.stride > 0 && (alternate || follow)
        };
        a.len() == b.len() && a.iter().zip(&b).any(are_apart)
    }

    /// Whether `places`, which are one to one and apart, have every element of their tensor between them.
    pub fn fill_their_tensor(&mut self, places: &[&Place]) -> bool {
        let mut all = Vec::new();
        for place in places {
            let Some(runs) = self.runs(place).into_iter().collect::<Option<Vec<_>>>() else { return false };
            let digits: Vec<_> = runs.iter().flat_map(|run| &run.digits).collect();
            let is_repeated = (0..digits.len()).any(|i| digits[..i].contains(&digits[i]));
            if is_repeated || digits.iter().any(|dim| self.graph.is_limited(**dim)) {
                return false;
            }
            all.push(runs);
        }
        let Some(axes) = all.first().map(Vec::len).filter(|axes| all.iter().all(|runs| runs.len() == *axes)) else {
            return false;
        };
        let is_shared = |axis: &usize| all.iter().any(|runs| !fill_their_axis(&[&runs[*axis]]));
        match (0..axes).filter(is_shared).collect::<Vec<_>>()[..] {
            [] => true,
            [axis] => fill_their_axis(&all.iter().map(|runs| &runs[axis]).collect::<Vec<_>>()),
            _ => false,
        }
    }

    /// The run of each axis, if it has one. The two axes of a `join` count as one.
    fn runs(&mut self, place: &Place) -> Vec<Option<Run>> {
        let graph = self.graph;
        let axes = graph.param(place.param).axes.clone().unwrap_or_default();
        let mut indices: Vec<_> =
            place.indices.iter().zip(axes).map(|(index, dim)| (*index, self.length(dim, 0))).collect();
        while let Some((outer, inner, joined)) = self.join_among(&indices) {
            indices[outer] = (joined, indices[outer].1.times(&indices[inner].1));
            indices.remove(inner);
        }
        indices.into_iter().map(|(index, length)| self.run(index, length)).collect()
    }

    /// Two of `indices` that are the quotient and the remainder of a third, by the second's length.
    fn join_among(&mut self, indices: &[(Node, Polynomial)]) -> Option<(usize, usize, Node)> {
        let graph = self.graph;
        indices.iter().enumerate().find_map(|(inner, (remainder, length))| {
            let (MapOp::Rem, operands) = graph.as_map(*remainder)? else { return None };
            let outer = indices.iter().position(|(index, _)| graph.as_map(*index) == Some((MapOp::Div, operands)))?;
            (self.polynomial(operands[1], 0) == *length).then_some((outer, inner, operands[0]))
        })
    }

    fn run(&mut self, index: Node, length: Polynomial) -> Option<Run> {
        let (mut offset, mut strides) = (self.polynomial(index, 0), Vec::new());
        for &dim in self.graph.dims(index) {
            let atom = self.atom(Meaning::Index(dim));
            let [stride, rest] = offset.divided(1, &[atom]);
            strides.extend((stride.as_constant() != Some(0)).then_some((dim, stride)));
            offset = rest;
        }
        let least = strides.iter().filter_map(|(_, stride)| stride.as_constant()).min_by_key(|it| it.abs());
        let stride = if strides.is_empty() { 1 } else { least? };
        let (mut span, mut digits) = (Polynomial::constant(stride), Vec::new());
        while !strides.is_empty() {
            let (dim, _) = strides.remove(strides.iter().position(|(_, stride)| *stride == span)?);
            span = span.times(&self.length(dim, 0));
            digits.push(dim);
        }
        Some(Run { digits, stride, span, offset, length })
    }

    /// The outer dim, if the run counts through one piece of a packed dim.
    fn segment_of(&self, run: &Run) -> Option<Dim> {
        let start = self.others(&run.offset).next()?;
        let Kind::SegmentStart(limit) = self.graph.kind(start) else { return None };
        let limit = &self.graph.limits[*limit];
        let is_plain = run.stride == 1 && run.digits == [limit.dim] && run.offset.atoms().count() == 1;
        match limit.cause {
            Cause::Segment { outer, .. } if is_plain && run.offset.terms().all(|(_, factor)| factor == 1) => {
                Some(outer)
            }
            _ => None,
        }
    }

    fn others<'a>(&'a self, polynomial: &'a Polynomial) -> impl Iterator<Item = Node> + 'a {
        polynomial
            .atoms()
            .filter_map(|atom| if let Meaning::Other(node) = self.atoms[atom.0] { Some(node) } else { None })
    }

    /// Whether it is never negative.
    fn is_natural(&self, polynomial: &Polynomial) -> bool {
        self.others(polynomial).next().is_none() && polynomial.terms().all(|(_, coefficient)| coefficient > 0)
    }

    fn atom(&mut self, meaning: Meaning) -> Atom {
        self.atoms.extend((!self.atoms.contains(&meaning)).then_some(meaning));
        Atom(self.atoms.iter().position(|known| *known == meaning).expect("it has just been added"))
    }

    fn polynomial(&mut self, node: Node, depth: u32) -> Polynomial {
        let graph = self.graph;
        let meaning = match graph.kind(graph.peeled(node)) {
            Kind::Const(literal) => return Polynomial::constant(literal.to_i64()),
            Kind::Len(dim, 0) => return self.length(*dim, 0),
            Kind::Map(op @ (MapOp::Add | MapOp::Sub | MapOp::Mul), pair) if depth < DEPTH => {
                let (a, b) = (self.polynomial(pair[0], depth + 1), self.polynomial(pair[1], depth + 1));
                match Some(combined(*op, &a, &b)).filter(Polynomial::is_small) {
                    Some(polynomial) => return polynomial,
                    None => Meaning::Other(graph.peeled(node)),
                }
            }
            Kind::Index(dim) => Meaning::Index(*dim),
            _ => Meaning::Other(graph.peeled(node)),
        };
        Polynomial::term(1, &[self.atom(meaning)])
    }

    /// The length of `dim` in terms of the lengths that no equation gives.
    fn length(&mut self, dim: Dim, depth: u32) -> Polynomial {
        let mut equations =
            self.graph.signature.equations.iter().filter(|(defined, _)| *defined == dim && depth < DEPTH);
        let given = equations.find_map(|(_, expr)| self.of_expr(expr, depth + 1));
        given.unwrap_or_else(|| Polynomial::term(1, &[self.atom(Meaning::Len(dim))]))
    }

    fn of_expr(&mut self, expr: &Expr, depth: u32) -> Option<Polynomial> {
        match expr {
            Expr::Const(literal) => Some(Polynomial::constant(literal.to_i64())),
            Expr::Len(dim) => Some(self.length(*dim, depth)),
            Expr::Map(op @ (MapOp::Add | MapOp::Sub | MapOp::Mul), _, pair) => {
                let (a, b) = (self.of_expr(&pair[0], depth)?, self.of_expr(&pair[1], depth)?);
                Some(combined(*op, &a, &b)).filter(Polynomial::is_small)
            }
            _ => None,
        }
    }
}

fn combined(op: MapOp, a: &Polynomial, b: &Polynomial) -> Polynomial {
    match op {
        MapOp::Add => a.plus(b),
        MapOp::Sub => a.minus(b),
        _ => a.times(b),
    }
}

/// Whether `runs` have every index of their axis, one after another or in turns.
fn fill_their_axis(runs: &[&Run]) -> bool {
    let length = &runs[0].length;
    let has_turn = |turn: usize| {
        let offset = Polynomial::constant(turn as i128);
        runs.iter().any(|run| (run.stride, &run.offset, &run.span) == (runs.len() as i128, &offset, length))
    };
    let next = |end: Polynomial, _| Some(end.plus(&runs.iter().find(|run| run.stride == 1 && run.offset == end)?.span));
    (0..runs.len()).all(has_turn) || runs.iter().try_fold(Polynomial::default(), next).as_ref() == Some(length)
}
