//! Copies between a view on a device and its elements in order on the host.

use super::AnyTensor;
use super::layout::Layout;
use crate::launch::{is_capturing, record_clear};
use crate::limits;
use wave_core::{Error, Result};

impl AnyTensor {
    /// Copies the elements to the host, little-endian, with the last axis varying fastest. This waits for the device.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let size = self.element_bytes();
        let mut bytes = self.room_for_copy(self.layout.count())?;
        // Fetching a few gaps is cheaper than many small copies.
        let compact = |piece: &Layout| piece.span() <= 8 * piece.count() + 4096;
        pieces(&self.layout, &self.packed(), &compact, &mut |piece, host| {
            if piece.is_contiguous() && host.is_contiguous() {
                return self.memory.read(piece.offset * size, &mut bytes[host.offset * size..][..host.count() * size]);
            }
            let mut span = self.room_for_copy(piece.span())?;
            self.memory.read(piece.offset * size, &mut span)?;
            each_element(piece, host, &mut |from, to| {
                bytes[to * size..][..size].copy_from_slice(&span[(from - piece.offset) * size..][..size]);
            });
            Ok(())
        })?;
        Ok(bytes)
    }

    /// Overwrites the elements with `bytes`, given as [`to_bytes`](Self::to_bytes) gives them.
    pub fn copy_from_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        let size = self.element_bytes();
        self.check_length(bytes)?;
        pieces(&self.layout, &self.packed(), &has_no_gap, &mut |piece, host| {
            if piece.is_contiguous() && host.is_contiguous() {
                return self.memory.write(piece.offset * size, &bytes[host.offset * size..][..host.count() * size]);
            }
            let mut span = self.room_for_copy(piece.span())?;
            each_element(piece, host, &mut |to, from| {
                span[(to - piece.offset) * size..][..size].copy_from_slice(&bytes[from * size..][..size]);
            });
            self.memory.write(piece.offset * size, &span)
        })
    }

    pub(super) fn check_length(&self, bytes: &[u8]) -> Result<()> {
        let (shape, count, size) = (self.shape(), self.layout.count(), self.element_bytes());
        if bytes.len() != count * size {
            let given = bytes.len() as f64 / size as f64;
            return Err(Error::new(format!(
                "a tensor of shape {shape:?} has {count} elements, and {given} were given"
            )));
        }
        Ok(())
    }

    /// Sets every element to zero. This does not wait for the device.
    pub fn clear(&mut self) -> Result<()> {
        let size = self.element_bytes();
        let mut zero = |piece: &Layout, _: &Layout| match is_capturing() {
            true => record_clear(&self.memory, piece.offset * size, piece.span() * size),
            false => self.memory.zero(piece.offset * size, piece.span() * size),
        };
        let layout = self.layout.without_repeats();
        pieces(&layout, &layout, &has_no_gap, &mut zero)
    }

    /// Zeros for this many elements.
    fn room_for_copy(&self, count: usize) -> Result<Vec<u8>> {
        let total = count * self.element_bytes();
        let mut bytes = limits::room_for(format_args!("a copy of {self:?}"), total)?;
        bytes.resize(total, 0);
        Ok(bytes)
    }

    fn packed(&self) -> Layout {
        Layout::contiguous(0, self.shape()).expect("a layout's count is within the limit")
    }
}

fn has_no_gap(layout: &Layout) -> bool {
    layout.span() == layout.count() && layout.is_nested()
}

/// Cuts two layouts of one shape alike, along the widest strides of the first, until its pieces are `simple`.
fn pieces(
    device: &Layout,
    host: &Layout,
    simple: &dyn Fn(&Layout) -> bool,
    visit: &mut dyn FnMut(&Layout, &Layout) -> Result<()>,
) -> Result<()> {
    if device.count() == 0 {
        return Ok(());
    }
    let widest =
        (0..device.shape.len()).filter(|&axis| device.shape[axis] > 1).max_by_key(|&axis| device.strides[axis]);
    match widest {
        Some(axis) if !simple(device) => (0..device.shape[axis])
            .try_for_each(|i| pieces(&device.select(axis, i)?, &host.select(axis, i)?, simple, visit)),
        _ => visit(device, host),
    }
}

/// Visits each element's place in two layouts of one shape, which is not empty.
fn each_element(a: &Layout, b: &Layout, visit: &mut impl FnMut(usize, usize)) {
    let mut index = vec![0; a.shape.len()];
    let (mut in_a, mut in_b) = (a.offset, b.offset);
    loop {
        visit(in_a, in_b);
        let Some(axis) = (0..index.len()).rfind(|&axis| index[axis] + 1 < a.shape[axis]) else { return };
        for (inner, i) in index.iter_mut().enumerate().skip(axis + 1) {
            (in_a, in_b) = (in_a - *i * a.strides[inner], in_b - *i * b.strides[inner]);
            *i = 0;
        }
        index[axis] += 1;
        (in_a, in_b) = (in_a + a.strides[axis], in_b + b.strides[axis]);
    }
}
