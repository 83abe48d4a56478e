//! Where a tensor's elements lie in its memory, and the views that can be made of them.

use smallvec::SmallVec;
use std::ops::Range;
use wave_core::{Error, Result};

pub(crate) type Axes = SmallVec<[usize; 4]>;

/// All numbers count elements. No sum or product of them overflows, also when multiplied by an element's size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub offset: usize,
    pub shape: Axes,
    pub strides: Axes,
}

/// The most elements that a tensor has or spans.
const LIMIT: usize = 1 << 59;

impl Layout {
    pub fn new(offset: usize, shape: &[usize], strides: &[usize]) -> Result<Self> {
        if shape.len() != strides.len() {
            return Err(Error::new(format!("the shape {shape:?} and the strides {strides:?} differ in length")));
        }
        let count = shape.iter().fold(1, |count: usize, &len| count.saturating_mul(len.max(1)));
        let steps = shape.iter().zip(strides).map(|(len, stride)| len.saturating_sub(1).saturating_mul(*stride));
        if count.max(steps.fold(offset, usize::saturating_add)) > LIMIT {
            return Err(Error::new(format!("a tensor of shape {shape:?} with strides {strides:?} is too large")));
        }
        Ok(Self { offset, shape: shape.into(), strides: strides.into() })
    }

    /// The last axis varies fastest.
    pub fn contiguous(offset: usize, shape: &[usize]) -> Result<Self> {
        let mut strides: Axes = SmallVec::from_elem(1, shape.len());
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(shape[axis].max(1));
        }
        Self::new(offset, shape, &strides)
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The distance from the first element to just past the last.
    pub fn span(&self) -> usize {
        if self.shape.contains(&0) {
            return 0;
        }
        1 + self.shape.iter().zip(&self.strides).map(|(len, stride)| (len - 1) * stride).sum::<usize>()
    }

    /// The length and stride of each axis that has more than one index.
    pub fn long_axes(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied()).filter(|(len, _)| *len > 1)
    }

    pub fn is_contiguous(&self) -> bool {
        let next = |step, (len, stride)| (stride == step).then_some(step * len);
        self.count() == 0 || self.long_axes().rev().try_fold(1, next).is_some()
    }

    /// Whether each axis steps over all that the smaller strides reach, so that no two elements share a place.
    pub fn is_nested(&self) -> bool {
        let mut axes: SmallVec<[_; 4]> = self.long_axes().collect();
        axes.sort_by_key(|axis| axis.1);
        let next = |span, (len, stride)| (stride >= span).then_some(span + (len - 1) * stride);
        self.count() == 0 || axes.into_iter().try_fold(1, next).is_some()
    }

    /// The same places, with each broadcast axis cut to one index.
    pub fn without_repeats(&self) -> Self {
        let lengths =
            self.shape.iter().zip(&self.strides).map(|(&len, &stride)| if stride == 0 { len.min(1) } else { len });
        Self { shape: lengths.collect(), ..self.clone() }
    }

    fn len(&self, axis: usize) -> Result<usize> {
        let len = self.shape.get(axis).copied();
        len.ok_or_else(|| Error::new(format!("a tensor of shape {:?} has no axis {axis}", self.shape)))
    }

    pub fn slice(&self, axis: usize, range: Range<usize>) -> Result<Self> {
        let len = self.len(axis)?;
        if range.start > range.end || range.end > len {
            return Err(Error::new(format!("{range:?} is not within axis {axis}, which has {len} elements")));
        }
        let mut view = self.clone();
        view.shape[axis] = range.len();
        if view.count() > 0 {
            view.offset += range.start * self.strides[axis];
        }
        Ok(view)
    }

    pub fn select(&self, axis: usize, index: usize) -> Result<Self> {
        let mut view = self.slice(axis, index..index.saturating_add(1))?;
        view.shape.remove(axis);
        view.strides.remove(axis);
        Ok(view)
    }

    pub fn transpose(&self, a: usize, b: usize) -> Result<Self> {
        self.len(a.max(b))?;
        let mut view = self.clone();
        view.shape.swap(a, b);
        view.strides.swap(a, b);
        Ok(view)
    }

    pub fn broadcast(&self, shape: &[usize]) -> Result<Self> {
        let refuse = || Error::new(format!("a tensor of shape {:?} cannot be broadcast to {shape:?}", self.shape));
        let added = shape.len().checked_sub(self.shape.len()).ok_or_else(refuse)?;
        let mut strides: Axes = SmallVec::from_elem(0, added);
        for ((&len, &stride), &wanted) in self.shape.iter().zip(&self.strides).zip(&shape[added..]) {
            strides.push(match len {
                _ if len == wanted => stride,
                1 => 0,
                _ => return Err(refuse()),
            });
        }
        Self::new(self.offset, shape, &strides)
    }

    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let view = Self::contiguous(self.offset, shape)?;
        if view.count() != self.count() || !self.is_contiguous() {
            let Self { shape: old, strides, .. } = self;
            return Err(Error::new(format!(
                "a tensor of shape {old:?} with strides {strides:?} cannot be seen as {shape:?}"
            ))
            .help("`reshape` takes a contiguous tensor and keeps its number of elements"));
        }
        Ok(view)
    }
}
