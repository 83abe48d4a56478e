//! How a tile of packed weights, or of scales for groups, lies under the longer tile that it stands for.

use super::{Digit, Dim, Layout, Point};

/// Element `i` along `long` is element `i / count` along `short`. The count and both extents are powers of two, unless
/// the count is 1, which only renames the dim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Repetition {
    pub short: Dim,
    pub long: Dim,
    pub count: u32,
}

impl Repetition {
    /// The layout in which each thread has the elements that it needs for `long`.
    pub fn source_layout(&self, long: &Layout) -> Layout {
        let shorten = |digit: &Digit| match digit.dim == Some(self.long) {
            true if digit.stride < self.count => Digit::copies(digit.size),
            true => Digit { dim: Some(self.short), stride: digit.stride / self.count, ..*digit },
            false => *digit,
        };
        Layout {
            lanes: long.lanes.iter().map(shorten).collect(),
            waves: long.waves.iter().map(shorten).collect(),
            minor: long.minor.map(|dim| if dim == self.long { self.short } else { dim }),
        }
    }

    /// The layout of the result of a renaming, in which each element stays where `source` has it.
    pub fn renamed_layout(&self, source: &Layout) -> Option<Layout> {
        let is_new = source.threads().all(|digit| digit.dim != Some(self.long));
        (self.count == 1 && is_new).then(|| Self { short: self.long, long: self.short, count: 1 }.source_layout(source))
    }

    /// The dim of the long tile that `dim` of the short one becomes.
    pub fn lengthened(&self, dim: Dim) -> Dim {
        if dim == self.short { self.long } else { dim }
    }

    /// Where the element at `point` comes from. That also holds for a point that is counted from a thread's corner.
    pub fn source(&self, point: &Point) -> Point {
        let shorten = |(dim, index)| if dim == self.long { (self.short, index / self.count) } else { (dim, index) };
        Point::default().plus(point.steps().map(shorten))
    }
}
