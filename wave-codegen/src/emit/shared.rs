//! Emits reads and writes of tiles in shared memory, as wide as the two layouts allow.

use super::Emitter;
use super::code::{V, record, vector};
use super::words::{Element, memory_type, per_word};
use crate::program::{BufferId, Digit, Dim, Layout, Op, Point, Registers, SharedLayout, TransposingRead, Value};
use wave_core::DType;

#[derive(Clone, Copy)]
pub(super) struct SharedTile<'c, 'p> {
    /// From the start of shared memory.
    pub offset: V<'c>,
    pub layout: &'p SharedLayout,
}

/// How one instruction moves elements between a thread's registers and shared memory.
pub(super) struct Transfer {
    /// Gives each thread's address.
    addresses: Layout,
    /// The steps from the first element to each, in the order in which they are packed.
    steps: Vec<Point>,
    /// The dims and strides of the bits that tell those elements apart.
    bits: Vec<(Dim, u32)>,
    form: Form,
}

#[derive(Clone, Copy)]
enum Form {
    /// Each lane's own neighbours.
    Plain,
    /// `ldmatrix` or `stmatrix`.
    Matrices { transposed: bool },
    /// A [`TransposingRead`].
    Transposing,
}

impl Transfer {
    fn new(addresses: Layout, bits: Vec<(Dim, u32)>, form: Form) -> Self {
        let step = |i: usize| {
            Point::default().plus(bits.iter().enumerate().filter(|(bit, _)| i >> bit & 1 == 1).map(|(_, step)| *step))
        };
        Self { addresses, steps: (0..1 << bits.len()).map(step).collect(), bits, form }
    }

    /// The transfer for a tile in `layout`. With `matrices`, it may move 8 × 8 matrices, those that differ in the
    /// listed bits first.
    pub fn choose(layout: &Layout, shared: &SharedLayout, matrices: Option<&[(Dim, u32)]>) -> Self {
        let Some(&(minor, extent)) = shared.dims.first() else { return Self::new(layout.clone(), vec![], Form::Plain) };
        let run = shared.run().min(1 << layout.run(minor, extent).trailing_zeros());
        let along = |length: u32| (0..length.ilog2()).map(|bit| (minor, 1 << bit)).collect::<Vec<_>>();
        let (word, digit) = (4 / shared.element_bytes, |stride| Digit::bit(Some((minor, stride))));
        let held = layout.registers(&shared.dims).bits();
        let pair = layout.minor.map(|dim| (dim, 1)).filter(|pair| pair.0 != minor && held.contains(pair));
        let off_minor = |digits: &[Digit]| digits.iter().all(|digit| digit.dim != Some(minor));
        let (mut bits, rows, transposed) = match (matrices, layout.lanes.as_slice(), pair) {
            _ if shared.run() * shared.element_bytes < 16 || word == 0 => {
                return Self::new(layout.clone(), along(run), Form::Plain);
            }
            (Some(_), &[a, b, c, d, e], _)
                if run == word && [a, b] == [digit(word), digit(2 * word)] && off_minor(&[c, d, e]) =>
            {
                (along(word), [c, d, e], false)
            }
            (Some(_), &[a, b, c, d, e], Some(pair))
                if word == 2 && [c, d, e] == [1, 2, 4].map(digit) && off_minor(&[a, b]) =>
            {
                (vec![pair], [Digit::bit(Some(pair)), a, b], true)
            }
            _ => return Self::new(layout.clone(), along(run), Form::Plain),
        };
        let mut lanes = rows.to_vec();
        for bit in matrices.into_iter().flatten().chain(&held) {
            if lanes.len() < 5 && held.contains(bit) && !bits.contains(bit) {
                bits.push(*bit);
                lanes.push(Digit::bit(Some(*bit)));
            }
        }
        lanes.resize(5, Digit::copies(2));
        Self::new(Layout { lanes, ..layout.clone() }, bits, Form::Matrices { transposed })
    }

    /// If lanes store pairs of words as a product leaves them, the step to the pair that lies half a row of the panel on.
    /// Four lanes then cover two 16-byte pieces, and the swizzle gives the next row the same two, and so the same banks.
    fn far_partner(&self, shared: &SharedLayout) -> Option<(Dim, u32)> {
        let &[(minor, _), (row, _)] = &shared.dims[..] else { return None };
        let lanes = [(minor, 2), (minor, 4), (row, 1), (row, 2), (row, 4)].map(|bit| Digit::bit(Some(bit)));
        let far = (minor, shared.width / 2);
        let is_held = self.addresses.registers(&shared.dims).bits().contains(&far);
        (shared.element_bytes == 4
            && shared.row_bytes() == 128
            && self.addresses.lanes == lanes
            && self.bits == [(minor, 1)]
            && is_held)
            .then_some(far)
    }

    /// The first element of the instruction that moves `point`.
    fn start(&self, point: &Point) -> Point {
        let cleared = |(dim, index): (Dim, u32)| {
            (
                dim,
                self.bits
                    .iter()
                    .filter(|bit| bit.0 == dim)
                    .fold(index, |rest, (_, stride)| rest - index / stride % 2 * stride),
            )
        };
        Point::default().plus(point.steps().map(cleared))
    }

    fn points(&self, start: &Point) -> Vec<Point> {
        self.steps.iter().map(|step| start.plus(step.steps())).collect()
    }

    fn matrix_attributes(transposed: bool) -> [(&'static str, &'static str); 3] {
        [
            ("layout", if transposed { "#nvvm.mma_layout<col>" } else { "#nvvm.mma_layout<row>" }),
            ("shape", "#nvvm.ld_st_matrix_shape<m = 8, n = 8>"),
            ("eltType", "#nvvm.ld_st_matrix_elt_type<b16>"),
        ]
    }
}

/// A tile that is read from shared memory as its elements are asked for.
pub(super) struct Reader<'c, 'p> {
    tile: SharedTile<'c, 'p>,
    dtype: DType,
    transfer: Transfer,
    registers: Registers,
    /// The elements that have been read, by their registers.
    pub loaded: Vec<Option<Element<'c>>>,
}

impl<'c, 'p> Emitter<'c, 'p> {
    /// The offset of a buffer's slot.
    pub(super) fn slot(&mut self, buffer: BufferId, index: V<'c>) -> V<'c> {
        let distance = self.code.times(index, self.program.slot_pitch(buffer));
        self.code.plus(distance, self.program.buffers[buffer].offset)
    }

    pub(super) fn shared_tile(&mut self, slot: Value) -> SharedTile<'c, 'p> {
        let buffer = &self.program.buffers[self.program.buffer(slot).expect("the tile is in shared memory")];
        SharedTile { offset: self.scalar(slot), layout: &buffer.layout }
    }

    /// [`SharedLayout::offset`] of the element with these indices, one for each of the layout's dims.
    pub(super) fn shared_offset(&mut self, shared: &SharedLayout, indices: &[V<'c>]) -> V<'c> {
        let code = &mut self.code;
        let (mut offset, mut stride) = (code.int(0), shared.row_bytes());
        let mut terms = Vec::new();
        for (i, (&index, (_, extent))) in indices.iter().zip(&shared.dims).enumerate() {
            if i > 0 {
                terms.push((index, stride));
                stride *= extent;
            } else if shared.panels() == 1 || code.integer(index) == Some(0) {
                terms.push((index, shared.element_bytes));
            } else {
                terms.push((code.with("arith.remui", index, shared.width), shared.element_bytes));
                terms.push((code.with("arith.divui", index, shared.width), shared.panel_bytes()));
            }
        }
        for (index, stride) in terms {
            let distance = code.times(index, stride);
            offset = code.add(offset, distance);
        }
        offset
    }

    /// [`SharedLayout::swizzle`] of `offset`.
    pub(super) fn swizzle(&mut self, layout: &SharedLayout, offset: V<'c>) -> V<'c> {
        layout.swizzle_from.iter().filter(|_| layout.swizzle_mask() != 0).fold(offset, |swizzled, from| {
            let row = self.code.with("arith.shrui", offset, from - 4);
            let flips = self.code.with("arith.andi", row, layout.flipped_by(*from));
            self.code.xor(swizzled, flips)
        })
    }

    /// The address of the element at `offset`, with the bits `flips` changed after the swizzle.
    fn swizzled(&mut self, tile: &SharedTile<'c, 'p>, offset: V<'c>, flips: u32) -> V<'c> {
        let swizzled = self.swizzle(tile.layout, offset);
        let flips = self.code.int(flips);
        let swizzled = self.code.xor(swizzled, flips);
        let offset = self.code.add(swizzled, tile.offset);
        self.code.offset(self.memory, offset)
    }

    /// The address of the element at `point` from this thread's corner in `layout`.
    pub(super) fn shared_pointer(&mut self, tile: &SharedTile<'c, 'p>, layout: &Layout, point: &Point) -> V<'c> {
        let shared = tile.layout;
        let mut indices: Vec<_> = shared.dims.iter().map(|(dim, _)| self.corner(layout, *dim)).collect();
        let crosses_panels = shared.minor().is_some_and(|minor| {
            let digits = layout.threads().filter(|digit| digit.dim == Some(minor) && digit.stride % shared.width != 0);
            shared.panels() > 1
                && digits.map(|digit| (digit.size - 1) * digit.stride).sum::<u32>() + point.get(minor) % shared.width
                    >= shared.width
        });
        let mut constant = shared.offset(point);
        if crosses_panels {
            indices
                .iter_mut()
                .zip(&shared.dims)
                .for_each(|(index, (dim, _))| *index = self.code.plus(*index, point.get(*dim)));
            constant = 0;
        }
        // As much of the constant as can stays outside the swizzle, where it becomes the instruction's own offset.
        // The swizzle is linear over bits, so that is nearly all if no bit of it is one of the thread's.
        let own_bits = layout.threads().try_fold(constant, |bits, digit| {
            let offsets = (1..digit.size)
                .map(|n| shared.offset(&Point::default().plus(digit.dim.map(|dim| (dim, n * digit.stride)))));
            Some(offsets.fold(0, |all, offset| all | offset)).filter(|own| own & bits == 0).map(|own| own | bits)
        });
        let (inside, flips, outside) = match own_bits {
            Some(_) => (0, shared.swizzle(constant) & shared.swizzle_mask(), constant & !shared.swizzle_mask()),
            None => (constant % shared.period(), 0, constant - constant % shared.period()),
        };
        let offset = self.shared_offset(shared, &indices);
        let offset = self.code.plus(offset, inside);
        let (pointer, outside) = (self.swizzled(tile, offset, flips), self.code.int(outside));
        self.code.offset(pointer, outside)
    }

    /// Prepares to read `slot` into `layout`. `together` are the bits whose elements should come in one instruction.
    pub(super) fn reader(&mut self, slot: Value, layout: &Layout, together: &[(Dim, u32)]) -> Reader<'c, 'p> {
        let (tile, dtype) = (self.shared_tile(slot), self.program.dtype(slot));
        let (target, is_packed) = (self.program.target, dtype != DType::Bool);
        let transfer = match TransposingRead::of(layout, tile.layout).filter(|_| target.transposing_reads && is_packed)
        {
            Some(read) => Transfer::new(read.addresses, read.bits, Form::Transposing),
            None => Transfer::choose(layout, tile.layout, (target.matrix_loads && is_packed).then_some(together)),
        };
        let registers = layout.registers(&tile.layout.dims);
        Reader { tile, dtype, transfer, loaded: vec![None; registers.count()], registers }
    }

    pub(super) fn read(&mut self, reader: &mut Reader<'c, 'p>, point: &Point) -> Element<'c> {
        let Reader { tile, dtype, transfer, registers, loaded } = reader;
        if let Some(item) = loaded[registers.find(point)] {
            return item;
        }
        let (start, count) = (transfer.start(&point.along(&tile.layout.order())), transfer.steps.len());
        let pointer = self.shared_pointer(tile, &transfer.addresses, &start);
        let items = match transfer.form {
            Form::Matrices { transposed } => {
                let words = count / per_word(*dtype);
                let (number, ty) =
                    (format!("{words} : i32"), if words == 1 { "i32".into() } else { record(words, "i32") });
                let attributes = [&Transfer::matrix_attributes(transposed)[..], &[("num", &number)]].concat();
                let result = self.code.op("nvvm.ldmatrix", &[pointer], &ty, &attributes);
                let words = if words == 1 { vec![result] } else { self.code.fields(result, words, "i32") };
                self.code.unpack(&words, *dtype)
            }
            Form::Transposing => {
                let read = match dtype.bytes() {
                    1 => self.shared_read("rocdl.ds.read.tr8.b64", pointer, &vector(2, "i32"), &[]),
                    _ => self.shared_read("rocdl.ds.read.tr16.b64", pointer, &vector(4, "i16"), &[]),
                };
                let words = self.code.bitcast(read, &memory_type(*dtype, count));
                self.code.unpack_from_memory(words, *dtype, count)
            }
            Form::Plain => self.read_at(pointer, *dtype, count),
        };

        transfer.points(&start).iter().zip(items).for_each(|(point, item)| loaded[registers.find(point)] = Some(item));
        loaded[registers.find(point)].expect("the transfer covers the point")
    }

    fn read_at(&mut self, pointer: V<'c>, dtype: DType, count: usize) -> Vec<Element<'c>> {
        let alignment = format!("{} : i64", count as u32 * dtype.bytes());
        let value = self.shared_read("llvm.load", pointer, &memory_type(dtype, count), &[("alignment", &alignment)]);
        self.code.unpack_from_memory(value, dtype, count)
    }

    /// In a fragment of a matrix instruction, the rows eight apart come next after a word's own elements.
    fn eighth_rows(&self, value: Value) -> Vec<(Dim, u32)> {
        self.program
            .shape(value)
            .iter()
            .filter(|dim| Some(**dim) != self.layout(value).minor)
            .map(|dim| (*dim, 8))
            .collect()
    }

    pub(super) fn load_shared(&mut self, op: &Op) {
        let mut reader = self.reader(op.operands[0], &self.layout(op.result()), &self.eighth_rows(op.result()));
        let tile = self.registers(op.result()).points().iter().map(|point| self.read(&mut reader, point)).collect();
        self.tiles.insert(op.result(), tile);
    }

    pub(super) fn store_shared(&mut self, op: &Op) {
        let (tile, layout) = (self.shared_tile(op.operands[1]), self.layout(op.operands[0]));
        let elected = self.elected(&layout);
        self.only_when(elected, |e| e.write(&tile, &layout, op.operands[0], &Point::default()));
    }

    /// Writes the part of `value` that starts at `origin` and has the shape of `tile`, in which it has `layout`.
    pub(super) fn write(&mut self, tile: &SharedTile<'c, 'p>, layout: &Layout, value: Value, origin: &Point) {
        let (dtype, together) = (self.program.dtype(value), self.eighth_rows(value));
        let matrices =
            self.program.target.tma && dtype != DType::Bool && layout.lanes.iter().all(|digit| digit.dim.is_some());
        let transfer = Transfer::choose(layout, tile.layout, matrices.then_some(&together));
        if let Some(far) = transfer.far_partner(tile.layout).filter(|_| self.program.target.tma) {
            return self.write_crosswise(tile, &transfer, far, value, origin);
        }
        for start in
            layout.registers(&tile.layout.dims).points().into_iter().filter(|point| transfer.start(point) == *point)
        {
            let items = self.elements_at(value, &transfer.points(&origin.plus(start.steps())));
            let pointer = self.shared_pointer(tile, &transfer.addresses, &start);
            if let Form::Matrices { transposed } = transfer.form {
                let operands = [vec![pointer], self.code.words(&items, dtype)].concat();
                self.code.effect("nvvm.stmatrix", &operands, &Transfer::matrix_attributes(transposed));
            } else {
                let (packed, alignment) =
                    (self.code.pack_for_memory(&items, dtype), format!("{} : i64", items.len() as u32 * dtype.bytes()));
                self.code.effect("llvm.store", &[packed, pointer], &[("alignment", &alignment)]);
            }
        }
    }

    /// As [`Emitter::write`], but the lanes of odd rows take each two stores that lie `far` apart in the other order.
    fn write_crosswise(
        &mut self,
        tile: &SharedTile<'c, 'p>,
        transfer: &Transfer,
        far: (Dim, u32),
        value: Value,
        origin: &Point,
    ) {
        let (dtype, lane) = (self.program.dtype(value), self.late_lane.unwrap_or(self.lane));
        let row = self.code.digit(lane, 4, 2);
        let is_odd = self.code.equals(row, 1);
        let mut starts = transfer.addresses.registers(&tile.layout.dims).points();
        starts.retain(|point| transfer.start(point) == *point && point.get(far.0) & far.1 == 0);
        for start in starts {
            let pair = [start.clone(), start.plus([far])].map(|start| {
                let items = self.elements_at(value, &transfer.points(&origin.plus(start.steps())));
                (self.code.pack_for_memory(&items, dtype), self.shared_pointer(tile, &transfer.addresses, &start))
            });
            for [even, odd] in [pair, [pair[1], pair[0]]] {
                let operands = [self.code.select(is_odd, odd.0, even.0), self.code.select(is_odd, odd.1, even.1)];
                self.code.effect("llvm.store", &operands, &[("alignment", "8 : i64")]);
            }
        }
    }

    pub(super) fn gather(&mut self, op: &Op, gathered: &[Dim]) {
        let (tile, layout, points) =
            (self.shared_tile(op.operands[0]), self.layout(op.result()), self.registers(op.result()).points());
        let columns =
            tile.layout.order().into_iter().map(|dim| match gathered.iter().position(|other| *other == dim) {
                Some(i) => self.scalars_at(op.operands[1 + i], &points),
                None => {
                    let corner = self.corner(&layout, dim);
                    points.iter().map(|point| self.code.plus(corner, point.get(dim))).collect()
                }
            });
        let columns: Vec<Vec<_>> = columns.collect();
        let items = (0..points.len()).map(|i| {
            let offset = self.shared_offset(tile.layout, &columns.iter().map(|column| column[i]).collect::<Vec<_>>());
            let pointer = self.swizzled(&tile, offset, 0);
            self.read_at(pointer, self.program.dtype(op.result()), 1)[0]
        });
        let items = items.collect();
        self.tiles.insert(op.result(), items);
    }
}
