//! Proves that two accesses touch one element only from one workgroup.
//!
//! Each axis gives an equation: the first access's index equals the second's, whose atoms are primed. An equation is
//! taken apart digit by digit, until it shows that an atom equals its primed copy, or that it cannot hold. With `i` under 64:
//!
//! ```text
//! 128 h + i = 128 h′ + i′         |i − i′| < 128, so h = h′ and i = i′: each element stays with its workgroup
//! 128 h + i = 128 h′ + i′ + 64    again h = h′, and i = i′ + 64 is impossible: the two never touch one element
//!         i = i′ + 1              nothing follows: they meet along the dim of i
//! ```

use super::accesses::{Meaning, Survey, Touch};
use crate::ir::Dim;
use crate::polynomial::{Atom, Polynomial};
use std::collections::BTreeSet;

/// The dims of `grid` along which the two may meet. The programs of an explicit grid are the author's to keep apart.
pub(super) fn dims(survey: &Survey, pair: [&Touch; 2], grid: &[Dim]) -> Vec<Dim> {
    let mut proof = Proof { survey, pair, same: BTreeSet::new() };
    proof.same.extend(survey.kernel.grid.iter().filter_map(|dim| survey.find(&Meaning::Tile(*dim))));
    proof.trust_gathers();
    if proof.deduce().is_err() {
        return vec![];
    }
    proof.trust_offsets();
    let [first, second] = pair;
    // What one step of a store writes twice may be left as either.
    let in_one_step = std::ptr::eq(first, second) && first.steps.iter().all(|step| proof.is_same(*step));
    let open = |dim: &Dim| {
        let spread = first.spread.contains(dim) || second.spread.contains(dim);
        spread && !in_one_step && !survey.kernel.grid.contains(dim) && !proof.is_same_tile(*dim)
    };
    grid.iter().copied().filter(open).collect()
}

/// The two accesses never touch the same element.
struct Disjoint;

struct Proof<'a> {
    survey: &'a Survey<'a>,
    pair: [&'a Touch; 2],
    /// The atoms that are equal in both accesses wherever they touch the same element.
    same: BTreeSet<Atom>,
}

impl Proof<'_> {
    /// Where both take indices from data, the author promises that those keep the workgroups apart.
    fn trust_gathers(&mut self) {
        let data =
            self.pair.map(|touch| touch.indices.iter().flat_map(|index| self.data_in(index)).collect::<Vec<_>>());
        if data.iter().all(|atoms| !atoms.is_empty()) {
            self.trust(data.concat());
        }
    }

    /// The promise also covers all that is added to data which may differ between the two.
    fn trust_offsets(&mut self) {
        for (a, b) in self.pair[0].indices.iter().zip(&self.pair[1].indices) {
            if [a, b, &self.difference(a, b)].iter().all(|x| !self.data_in(x).is_empty()) {
                self.trust(a.atoms().chain(b.atoms()).collect());
            }
        }
    }

    fn trust(&mut self, atoms: Vec<Atom>) {
        let facts = &self.survey.atoms;
        let is_place =
            |atom: &&Atom| matches!(facts[atom.0].meaning, Meaning::Index(_) | Meaning::Tile(_) | Meaning::Within(_));
        self.same.extend(atoms.iter().flat_map(|atom| &facts[atom.0].sources).filter(is_place));
    }

    fn data_in(&self, x: &Polynomial) -> Vec<Atom> {
        x.atoms().map(|atom| self.unprimed(atom)).filter(|atom| self.survey.atoms[atom.0].is_data).collect()
    }

    /// Solves the equations until no more follows from them.
    fn deduce(&mut self) -> Result<(), Disjoint> {
        loop {
            let before = self.same.len();
            for (a, b) in self.pair[0].indices.iter().zip(&self.pair[1].indices) {
                self.solve(&self.difference(a, b))?;
            }
            for dividend in self.dividends() {
                self.solve(&self.difference(&dividend, &dividend))?;
            }
            if self.same.len() == before {
                return Ok(());
            }
        }
    }

    /// The numbers that are the same because both a quotient and its remainder are.
    fn dividends(&self) -> Vec<Polynomial> {
        let of = |atom: &Atom| {
            let Meaning::Quotient(operands) = &self.survey.atoms[atom.0].meaning else { return None };
            let remainder = self.survey.find(&Meaning::Remainder(operands.clone()))?;
            self.is_same(remainder).then(|| operands[0].clone())
        };
        self.same.iter().filter_map(of).collect()
    }

    /// Learns what follows from `zero = 0`.
    fn solve(&mut self, zero: &Polynomial) -> Result<(), Disjoint> {
        let survey = self.survey;
        if survey.is_negative(zero) || survey.is_negative(&zero.negated()) {
            return Err(Disjoint);
        }
        let terms: Vec<_> = zero.terms().collect();
        if let [(a, first), (b, second)] = &terms[..]
            && let ([a], [b]) = (&a[..], &b[..])
            && *a == self.unprimed(*b)
            && *first == -second
        {
            self.same.insert(*a);
            return Ok(());
        }
        let is_length = |atom: &Atom| matches!(survey.atoms[self.unprimed(*atom).0].meaning, Meaning::Len(_));
        let splits = terms.iter().filter(|(atoms, _)| !atoms.iter().all(is_length)).find_map(|(atoms, coefficient)| {
            let lengths: Vec<_> = atoms.iter().copied().filter(is_length).collect();
            let base = Polynomial::term(coefficient.abs(), &lengths);
            let [high, low] = zero.divided(coefficient.abs(), &lengths);
            let is_digit = [&low, &low.negated()].iter().all(|low| survey.is_negative(&low.minus(&base)));
            (is_digit && high != *zero).then_some([low, high])
        });
        splits.into_iter().flatten().try_for_each(|part| self.solve(&part))
    }

    /// `a` in the first access, less `b` in the second.
    fn difference(&self, a: &Polynomial, b: &Polynomial) -> Polynomial {
        let primed = b.renamed(|atom| if self.is_same(atom) { atom } else { Atom(atom.0 + self.survey.atoms.len()) });
        Polynomial::sum(a.minus(&primed).terms().filter(|(atoms, _)| !atoms.iter().any(|atom| self.is_zero(*atom))))
    }

    fn is_zero(&self, atom: Atom) -> bool {
        self.survey.atoms[self.unprimed(atom).0].most == Some(Polynomial::default())
    }

    fn unprimed(&self, atom: Atom) -> Atom {
        Atom(atom.0 % self.survey.atoms.len())
    }

    fn is_same(&self, atom: Atom) -> bool {
        let facts = &self.survey.atoms[atom.0];
        match facts.meaning {
            _ if self.is_zero(atom) => true,
            Meaning::Tile(dim) => self.is_same_tile(dim),
            _ => {
                self.same.contains(&atom) || facts.sources.iter().all(|source| *source != atom && self.is_same(*source))
            }
        }
    }

    fn is_same_tile(&self, dim: Dim) -> bool {
        let atoms = [Meaning::Index(dim), Meaning::Tile(dim)].map(|meaning| self.survey.find(&meaning));
        atoms.iter().flatten().any(|atom| self.same.contains(atom))
    }
}
