//! Lists the accesses to a kernel's outputs, with each index as a polynomial.

use crate::ir::{Access, Block, Dim, Kernel, Loop, MapOp, Op, OpKind, Param, Range, Value, WriteMode};
use crate::polynomial::{Atom, Polynomial};
use crate::tiling::Tiling;
use crate::{DType, Literal, Location};
use std::collections::{BTreeSet, HashMap};

/// One read or write of an output.
pub(super) struct Touch {
    pub param: Param,
    /// A read has none.
    pub mode: Option<WriteMode>,
    /// Whether it is an atomic whose place among the others shows, in the old elements or in those that it leaves.
    pub takes_turns: bool,
    pub location: Location,
    /// The place in the kernel's body of the operation that it is, or stands in.
    pub statement: usize,
    pub indices: Vec<Polynomial>,
    /// The dims along which it is not left to the first workgroup.
    pub spread: BTreeSet<Dim>,
    /// What numbers the steps of each enclosing loop.
    pub steps: Vec<Atom>,
    /// Whether it surely touches every element that its indices' ranges allow.
    pub is_exact: bool,
}

/// What an atom stands for. Two atoms never stand for the same.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Meaning {
    /// The length of a dim, where that is not known.
    Len(Dim),
    /// An element's index along a dim.
    Index(Dim),
    /// The number of a dim's tile, and an element's index within that tile.
    Tile(Dim),
    Within(Dim),
    /// The number of a step of the counted loop that has this counter.
    Step(Value),
    /// The quotient and the remainder of a number that is not negative by one that is positive.
    Quotient([Polynomial; 2]),
    Remainder([Polynomial; 2]),
    Map(MapOp, DType, Vec<Polynomial>),
    Literal(Literal),
    /// A scalar argument, or an element of an input: its indices, its mask and its fill.
    Argument(Param, Vec<Polynomial>),
    /// Anything else.
    Unknown(Value),
}

/// What is known of an atom.
pub(super) struct Facts {
    pub meaning: Meaning,
    /// The atoms that it is a function of and that are functions of none. A length or an argument has none.
    pub sources: BTreeSet<Atom>,
    pub is_natural: bool,
    /// A bound in terms of lengths.
    pub most: Option<Polynomial>,
    /// Whether it depends on what a tensor holds.
    pub is_data: bool,
}

/// The accesses to the outputs that have more than one, and the atoms of their indices.
pub(super) struct Survey<'a> {
    pub kernel: &'a Kernel,
    tiling: &'a Tiling,
    lengths: &'a [Option<u32>],
    pub atoms: Vec<Facts>,
    known: HashMap<Meaning, Atom>,
    values: HashMap<Value, Polynomial>,
    touches: Vec<Touch>,
    readers: HashMap<Value, BTreeSet<Dim>>,
    /// The dims whose tiles the kernel looks at.
    observed: BTreeSet<Dim>,
    /// The new lengths that each dim has been given so far.
    limits: HashMap<Dim, Vec<Polynomial>>,
}

/// What an operation stands in.
#[derive(Clone, Default)]
struct Context {
    statement: usize,
    steps: Vec<Atom>,
    in_branch: bool,
}

impl<'a> Survey<'a> {
    pub fn of(kernel: &'a Kernel, tiling: &'a Tiling, lengths: &'a [Option<u32>]) -> Self {
        let mut survey = Self {
            kernel,
            tiling,
            lengths,
            atoms: vec![],
            known: HashMap::new(),
            values: HashMap::new(),
            touches: vec![],
            readers: HashMap::new(),
            observed: BTreeSet::new(),
            limits: HashMap::new(),
        };
        if kernel.touches_an_output_twice() {
            survey.readers = kernel.readers();
            kernel.body.walk(&mut |op| {
                if let OpKind::TileStart(dim) = op.kind {
                    survey.observed.insert(dim);
                }
            });
            for (statement, op) in kernel.body.ops.iter().enumerate() {
                survey.op(op, &Context { statement, ..Context::default() });
            }
        }
        survey
    }

    /// The pairs whose order matters, by the place of the second. A store in a loop pairs with itself.
    pub fn ordered_pairs(&self) -> impl Iterator<Item = [&Touch; 2]> {
        let all = self.touches.iter().enumerate();
        let pairs = all.flat_map(|(i, second)| self.touches[..=i].iter().rev().map(move |first| [first, second]));
        pairs.filter(|[first, second]| {
            let is_atomic = |touch: &Touch| touch.mode.is_some_and(|mode| mode != WriteMode::Store);
            // Within one loop or `if`, workgroups that take turns do so in any order, as a queue or a lock wants.
            let commute = match first.takes_turns || second.takes_turns {
                true => is_atomic(first) && is_atomic(second) && first.statement == second.statement,
                false => first.mode == second.mode && first.mode != Some(WriteMode::Store),
            };
            let once = std::ptr::eq(*first, *second) && first.steps.is_empty();
            first.param == second.param && !commute && !once
        })
    }

    pub fn find(&self, meaning: &Meaning) -> Option<Atom> {
        self.known.get(meaning).copied()
    }

    /// A bound on `x` in terms of lengths. An atom past the table's end is a second copy of the one that it wraps to.
    pub fn most(&self, x: &Polynomial) -> Option<Polynomial> {
        x.terms().try_fold(Polynomial::default(), |total, (atoms, coefficient)| {
            let mut term = Polynomial::constant(coefficient);
            for atom in atoms {
                let facts = Some(&self.atoms[atom.0 % self.atoms.len()]).filter(|facts| facts.is_natural)?;
                term = match facts.meaning {
                    Meaning::Len(_) => term.times(&Polynomial::term(1, &[atom])),
                    _ if coefficient < 0 => Polynomial::default(),
                    _ => term.times(facts.most.as_ref()?),
                };
            }
            Some(total.plus(&term))
        })
    }

    /// Whether `x` is sure to be below zero.
    pub fn is_negative(&self, x: &Polynomial) -> bool {
        self.most(&x.plus(&Polynomial::constant(1))).is_some_and(|most| most.terms().all(|term| term.1 < 0))
    }

    fn block(&mut self, block: &Block, context: &Context) {
        block.ops.iter().for_each(|op| self.op(op, context));
    }

    fn op(&mut self, op: &Op, context: &Context) {
        match &op.kind {
            OpKind::Write { access, mode, .. } => self.touch(op, access, Some(*mode), context),
            OpKind::Read { access, .. } if self.kernel.param(access.param).output => {
                self.touch(op, access, None, context)
            }
            OpKind::Limit { dim, len } => self.limits.entry(*dim).or_default().push(self.values[len].clone()),
            OpKind::If { then, otherwise, .. } => {
                let inside = Context { in_branch: true, ..context.clone() };
                [then, otherwise].into_iter().for_each(|block| self.block(block, &inside));
            }
            OpKind::Loop(l) => {
                let step = self.count_steps(l);
                l.body.args[1..].iter().for_each(|carried| self.define_unknown(*carried, op));
                self.block(&l.body, &Context { steps: [&context.steps[..], &[step]].concat(), ..context.clone() });
            }
            _ => {}
        }
        match self.understand(op, context) {
            Some(value) => drop(self.values.insert(op.results[0], value)),
            None => op.results.iter().for_each(|result| self.define_unknown(*result, op)),
        }
    }

    fn touch(&mut self, op: &Op, access: &Access, mode: Option<WriteMode>, context: &Context) {
        let indices: Vec<_> = access.indices.iter().map(|index| self.values[index].clone()).collect();
        let has_range = |atom: Atom| {
            let Facts { meaning, most, .. } = &self.atoms[atom.0];
            most.is_some() && matches!(meaning, Meaning::Index(_) | Meaning::Step(_))
        };
        let unconditional = access.mask.is_none() && !context.in_branch && self.limits.is_empty();
        self.touches.push(Touch {
            param: access.param,
            mode,
            takes_turns: op.fetches() || mode == Some(WriteMode::Exchange),
            location: op.location,
            statement: context.statement,
            is_exact: unconditional && indices.iter().flat_map(Polynomial::atoms).all(has_range),
            indices,
            spread: if mode.is_some() { self.kernel.writers(&op.kind) } else { self.readers[&op.results[0]].clone() },
            steps: context.steps.clone(),
        });
    }

    /// Defines the counter of `l`, and gives what numbers its steps.
    fn count_steps(&mut self, l: &Loop) -> Atom {
        let counter = l.body.args[0];
        let (number, first, step) = match l.range {
            Range::Tiles { dim, .. } | Range::Tile { dim, .. } => (self.tile(dim), Polynomial::default(), 1),
            Range::While => (self.variable(Meaning::Step(counter), None), Polynomial::default(), 1),
            Range::Counted { start, end, step } => {
                let distance = self.values[&end].minus(&self.values[&start]).minus(&Polynomial::constant(1));
                let most = self.most_quotient(&distance, &Polynomial::constant(step));
                (self.variable(Meaning::Step(counter), most), self.values[&start].clone(), step)
            }
        };
        self.values.insert(counter, first.plus(&Polynomial::term(step.into(), &[number])));
        number
    }

    /// The result of `op`, if that is a function of the indices and the inputs.
    fn understand(&mut self, op: &Op, context: &Context) -> Option<Polynomial> {
        let operands: Vec<_> = op.kind.operands().iter().map(|x| self.values[x].clone()).collect();
        let atom = match op.kind {
            OpKind::Const(literal) if literal.dtype == DType::I32 => {
                return Some(Polynomial::constant(literal.to_i64()));
            }
            OpKind::Broadcast(_) | OpKind::Uniform(_) => return operands.into_iter().next(),
            OpKind::Index(dim) => return Some(self.index(dim)),
            OpKind::Len(dim) if !self.limits.contains_key(&dim) => return Some(self.len(dim)),
            OpKind::TileSize(dim) => return Some(Polynomial::constant(self.tiling.of(dim).tile)),
            OpKind::TileStart(dim) => {
                let has_tile = self.tiling.grid.contains(&dim) || context.steps.contains(&self.tile(dim));
                return Some(if has_tile { self.tile_start(dim) } else { Polynomial::default() });
            }
            OpKind::Map(function, _) => return Some(self.map(function, self.kernel.ty(op.results[0]).dtype, operands)),
            OpKind::Const(literal) => self.function(Meaning::Literal(literal), &[]),
            OpKind::Scalar(param) => self.function(Meaning::Argument(param, vec![]), &[]),
            OpKind::Read { ref access, fill } if !self.kernel.param(access.param).output => {
                self.element(access.param, [operands, vec![Polynomial::constant(fill.bits)]].concat())
            }
            OpKind::Segment { outer, inner, offsets, .. } => {
                let piece = self.index(outer);
                let start = self.element(offsets, vec![piece]);
                self.limits.entry(inner).or_default().push(Polynomial::term(1, &[start]));
                start
            }
            _ => return None,
        };
        Some(Polynomial::term(1, &[atom]))
    }

    fn map(&mut self, function: MapOp, dtype: DType, operands: Vec<Polynomial>) -> Polynomial {
        let power = |count: &Polynomial| Some(Polynomial::constant(1i128 << (count.as_constant()? & 31)));
        let understood = match (function, &operands[..]) {
            _ if dtype != DType::I32 => None,
            (MapOp::Add, [a, b]) => Some(a.plus(b)),
            (MapOp::Sub, [a, b]) => Some(a.minus(b)),
            (MapOp::Mul, [a, b]) => Some(a.times(b)),
            (MapOp::Neg, [a]) => Some(a.negated()),
            (MapOp::Shl, [a, count]) => power(count).map(|power| a.times(&power)),
            (MapOp::Div | MapOp::Rem, [a, b]) => self.divide(function, a, b.clone()),
            (MapOp::Shr, [a, count]) => power(count).and_then(|power| self.divide(MapOp::Div, a, power)),
            (MapOp::And, [a, bits]) if bits.as_constant().is_some_and(|bits| bits & (bits + 1) == 0) => {
                self.divide(MapOp::Rem, a, bits.plus(&Polynomial::constant(1)))
            }
            _ => None,
        };
        understood.filter(Polynomial::is_small).unwrap_or_else(|| {
            Polynomial::term(1, &[self.function(Meaning::Map(function, dtype, operands.clone()), &operands)])
        })
    }

    /// A length counts as positive, since a dim that has none has no elements to divide.
    fn divide(&mut self, function: MapOp, a: &Polynomial, b: Polynomial) -> Option<Polynomial> {
        let is_length = |atom: Atom| matches!(self.atoms[atom.0].meaning, Meaning::Len(_));
        let positive = b.terms().next().is_some() && b.terms().all(|term| term.1 > 0) && b.atoms().all(is_length);
        if !positive || !self.is_negative(&Polynomial::constant(-1).minus(a)) {
            return None;
        }
        let operands = [a.clone(), b.clone()];
        let (meaning, most) = match function {
            MapOp::Div => (Meaning::Quotient(operands.clone()), self.most_quotient(a, &b)),
            _ => (Meaning::Remainder(operands.clone()), Some(b.minus(&Polynomial::constant(1)))),
        };
        let atom = self.function(meaning, &operands);
        (self.atoms[atom.0].is_natural, self.atoms[atom.0].most) = (true, most);
        Some(Polynomial::term(1, &[atom]))
    }

    fn most_quotient(&self, a: &Polynomial, b: &Polynomial) -> Option<Polynomial> {
        let most = self.most(a)?;
        Some(most.as_constant().zip(b.as_constant()).map_or(most, |(a, b)| Polynomial::constant(a / b)))
    }

    fn len(&mut self, dim: Dim) -> Polynomial {
        self.lengths[dim.index()].map(Polynomial::constant).unwrap_or_else(|| {
            let atom = self.function(Meaning::Len(dim), &[]);
            self.atoms[atom.0].is_natural = true;
            Polynomial::term(1, &[atom])
        })
    }

    fn index(&mut self, dim: Dim) -> Polynomial {
        if self.observed.contains(&dim) {
            let last = Polynomial::constant(self.tiling.of(dim).tile - 1);
            let within = self.variable(Meaning::Within(dim), Some(last));
            return self.tile_start(dim).plus(&Polynomial::term(1, &[within]));
        }
        let last = self.len(dim).minus(&Polynomial::constant(1));
        Polynomial::term(1, &[self.variable(Meaning::Index(dim), Some(last))])
    }

    fn tile(&mut self, dim: Dim) -> Atom {
        let last = self.len(dim).minus(&Polynomial::constant(1));
        let most = self.most_quotient(&last, &Polynomial::constant(self.tiling.of(dim).tile));
        self.variable(Meaning::Tile(dim), most)
    }

    fn tile_start(&mut self, dim: Dim) -> Polynomial {
        Polynomial::term(self.tiling.of(dim).tile.into(), &[self.tile(dim)])
    }

    /// An atom that takes any value from 0 to `most`, whatever the others are.
    fn variable(&mut self, meaning: Meaning, most: Option<Polynomial>) -> Atom {
        let atom = self.function(meaning, &[]);
        let facts = &mut self.atoms[atom.0];
        (facts.sources, facts.is_natural, facts.most) = ([atom].into(), true, most);
        atom
    }

    fn element(&mut self, param: Param, place: Vec<Polynomial>) -> Atom {
        let atom = self.function(Meaning::Argument(param, place.clone()), &place);
        self.atoms[atom.0].is_data = true;
        atom
    }

    /// An atom that `operands` decide.
    fn function(&mut self, meaning: Meaning, operands: &[Polynomial]) -> Atom {
        *self.known.entry(meaning.clone()).or_insert_with(|| {
            let inputs = || operands.iter().flat_map(Polynomial::atoms).map(|atom| &self.atoms[atom.0]);
            let sources = inputs().flat_map(|input| &input.sources).copied().collect();
            let is_data = inputs().any(|input| input.is_data);
            self.atoms.push(Facts { meaning, sources, is_natural: false, most: None, is_data });
            Atom(self.atoms.len() - 1)
        })
    }

    /// Makes `value`, which comes from `op`, an atom that nothing else decides.
    fn define_unknown(&mut self, value: Value, op: &Op) {
        let mut inputs: Vec<_> = op.uses().iter().filter_map(|used| self.values.get(used)).cloned().collect();
        if let OpKind::Len(dim) | OpKind::TileLen(dim) = op.kind {
            inputs.extend(self.limits.get(&dim).into_iter().flatten().cloned());
        }
        inputs.extend(self.kernel.ty(value).dims.iter().map(|dim| self.index(*dim)));
        let atom = self.function(Meaning::Unknown(value), &inputs);
        self.atoms[atom.0].sources.insert(atom);
        self.atoms[atom.0].is_data |= op.fetches() || op.contains(|kind| matches!(kind, OpKind::Read { .. }));
        self.values.insert(value, Polynomial::term(1, &[atom]));
    }
}
