//! Polynomials with integer coefficients, which is what most indices are.

use std::collections::BTreeMap;

/// An integer that a polynomial does not look into, as an index into a table.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Atom(pub usize);

/// For each sorted product of atoms, its coefficient, which is not zero.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Polynomial(BTreeMap<Vec<Atom>, i128>);

impl Polynomial {
    pub fn term(coefficient: i128, atoms: &[Atom]) -> Self {
        Self::sum([(atoms.to_vec(), coefficient)])
    }

    pub fn constant(value: impl Into<i128>) -> Self {
        Self::term(value.into(), &[])
    }

    pub fn sum(terms: impl IntoIterator<Item = (Vec<Atom>, i128)>) -> Self {
        let mut sum = BTreeMap::<_, i128>::new();
        for (mut atoms, coefficient) in terms {
            atoms.sort();
            let total = sum.entry(atoms).or_default();
            *total = total.saturating_add(coefficient);
        }
        sum.retain(|_, coefficient| *coefficient != 0);
        Self(sum)
    }

    pub fn terms(&self) -> impl Iterator<Item = (Vec<Atom>, i128)> + '_ {
        self.0.iter().map(|(atoms, coefficient)| (atoms.clone(), *coefficient))
    }

    pub fn atoms(&self) -> impl Iterator<Item = Atom> + '_ {
        self.0.keys().flatten().copied()
    }

    pub fn as_constant(&self) -> Option<i128> {
        self.atoms().next().is_none().then(|| self.0.values().sum())
    }

    /// Whether it is small enough to go on with. Past this, an index has most likely wrapped.
    pub fn is_small(&self) -> bool {
        self.0.len() <= 32 && self.0.iter().all(|(atoms, c)| atoms.len() <= 4 && c.unsigned_abs() <= 1 << 32)
    }

    pub fn plus(&self, other: &Self) -> Self {
        Self::sum(self.terms().chain(other.terms()))
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.plus(&other.negated())
    }

    pub fn negated(&self) -> Self {
        self.times(&Self::constant(-1))
    }

    pub fn times(&self, other: &Self) -> Self {
        let pairs = self.0.iter().flat_map(|a| other.0.iter().map(move |b| (a, b)));
        Self::sum(pairs.map(|(a, b)| ([&a.0[..], b.0].concat(), a.1.saturating_mul(*b.1))))
    }

    pub fn renamed(&self, new: impl Fn(Atom) -> Atom) -> Self {
        Self::sum(self.terms().map(|(atoms, coefficient)| (atoms.into_iter().map(&new).collect(), coefficient)))
    }

    /// The quotient and the remainder by the term `coefficient × factors`, whose coefficient is positive.
    pub fn divided(&self, coefficient: i128, factors: &[Atom]) -> [Self; 2] {
        let quotient = Self::sum(self.terms().filter_map(|(mut atoms, own)| {
            let divides = own % coefficient == 0 || atoms.is_empty();
            for factor in factors {
                atoms.remove(atoms.iter().position(|atom| atom == factor)?);
            }
            divides.then_some((atoms, own / coefficient))
        }));
        let remainder = self.minus(&quotient.times(&Self::term(coefficient, factors)));
        [quotient, remainder]
    }
}
