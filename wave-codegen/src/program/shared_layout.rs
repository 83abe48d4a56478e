//! Where each element of a tile lives in shared memory.
//!
//! The tile is cut along its minor dim into *panels* of at most 128 bytes. A panel's rows lie one after another, and
//! the 16-byte pieces of each are permuted by the row's address, so that the same piece of eight rows covers all
//! banks. This is the form that TMA writes and `wgmma` reads.

use super::{Dim, Point, twos};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SharedLayout {
    /// The dims with their extents: the minor one, then those that count rows, fastest first.
    pub dims: Vec<(Dim, u32)>,
    pub element_bytes: u32,
    /// The elements in a row of a panel.
    pub width: u32,
    /// The runs of address bits that are XORed into the number of a 16-byte piece, each by its lowest bit.
    pub swizzle_from: Vec<u32>,
    /// Whether short rows also trade pieces with their neighbours, so that each piece can reach every bank.
    pub crosses_rows: bool,
}

const PANEL_BYTES: u32 = 128;
/// Slots start at a multiple of this, the period of the usual swizzle.
const SLOT_ALIGNMENT: u32 = 1024;
const TMA_ALIGNMENT: u32 = 128;

impl SharedLayout {
    pub fn new(dims: Vec<(Dim, u32)>, element_bytes: u32) -> Self {
        let extent = dims.first().map_or(1, |minor| minor.1);
        let width = twos(extent).min(PANEL_BYTES / element_bytes);
        Self {
            width: if width * element_bytes < 16 { extent } else { width },
            dims,
            element_bytes,
            swizzle_from: vec![7],
            crosses_rows: false,
        }
    }

    /// One row with no swizzle, which its readers need none for.
    pub fn plain(dim: Dim, extent: u32, element_bytes: u32) -> Self {
        Self { dims: vec![(dim, extent)], element_bytes, width: extent, swizzle_from: vec![], crosses_rows: false }
    }

    pub fn is_plain(&self) -> bool {
        self.swizzle_from.is_empty()
    }

    pub fn minor(&self) -> Option<Dim> {
        self.dims.first().map(|minor| minor.0)
    }

    pub fn order(&self) -> Vec<Dim> {
        self.dims.iter().map(|dim| dim.0).collect()
    }

    pub fn row_bytes(&self) -> u32 {
        self.width * self.element_bytes
    }

    pub fn panel_bytes(&self) -> u32 {
        self.dims.iter().skip(1).fold(self.row_bytes(), |bytes, dim| bytes.saturating_mul(dim.1))
    }

    pub fn panels(&self) -> u32 {
        self.dims.first().map_or(1, |minor| minor.1 / self.width)
    }

    /// The bytes of the tile itself.
    pub fn bytes(&self) -> u32 {
        self.panel_bytes().saturating_mul(self.panels())
    }

    pub fn alignment(&self) -> u32 {
        match self.swizzle_mask() {
            0 if self.is_plain() => TMA_ALIGNMENT,
            0 => 16,
            _ => SLOT_ALIGNMENT,
        }
    }

    pub fn slot_bytes(&self) -> u32 {
        self.bytes().min(1 << 30).next_multiple_of(self.alignment())
    }

    /// The address bits that the swizzle changes.
    pub fn swizzle_mask(&self) -> u32 {
        let span = if self.crosses_rows { PANEL_BYTES } else { self.row_bytes() };
        if matches!(span, 32 | 64 | 128) && !self.is_plain() { span - 16 } else { 0 }
    }

    /// Whether its rows are short, and whole groups of them span the banks.
    pub fn can_cross_rows(&self) -> bool {
        matches!(self.row_bytes(), 16 | 32 | 64) && self.panel_bytes().is_multiple_of(PANEL_BYTES)
    }

    /// Those that the run from bit `from` changes. A run's bits within a row count for nothing, so a swizzle undoes itself.
    pub fn flipped_by(&self, from: u32) -> u32 {
        self.swizzle_mask() & !(PANEL_BYTES - 1) >> (from - 4)
    }

    /// Adding a multiple of this to an offset commutes with the swizzle.
    pub fn period(&self) -> u32 {
        if self.swizzle_mask() == 0 {
            1
        } else {
            (self.swizzle_mask() / 16 + 1) << self.swizzle_from.iter().max().unwrap_or(&7)
        }
    }

    /// The byte offset of `point` before the swizzle.
    pub fn offset(&self, point: &Point) -> u32 {
        let column = self.minor().map_or(0, |minor| point.get(minor));
        let row = self.dims.iter().skip(1).rev().fold(0, |row, (dim, extent)| row * extent + point.get(*dim));
        column / self.width * self.panel_bytes() + row * self.row_bytes() + column % self.width * self.element_bytes
    }

    pub fn swizzle(&self, offset: u32) -> u32 {
        self.swizzle_from
            .iter()
            .fold(offset, |swizzled, from| swizzled ^ (offset >> (from - 4) & self.flipped_by(*from)))
    }

    /// How many neighbours along the minor dim, from an aligned start, lie side by side.
    pub fn run(&self) -> u32 {
        twos(self.width).min(16 / self.element_bytes)
    }
}
