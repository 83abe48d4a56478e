//! Temporary buffers in global memory, which hold whole tiles, padding and all, in a few slots for each workgroup.

use super::Tiler;
use super::grid::product;
use crate::program::{Access, Dim, Kind, Tensor, TensorId, Value};
use wave_core::DType;
use wave_core::ir::{Expr, MapOp, WriteMode};

#[derive(Clone)]
pub(super) struct Temporary {
    access: Access,
    dims: Vec<Dim>,
    dtype: DType,
    /// The dims along which padding is neither stored nor loaded.
    trimmed: Vec<Dim>,
}

impl Temporary {
    /// Leaves out the rows that are padding. Stores and loads must then see the same windows.
    pub(super) fn without_padded_rows(self) -> Self {
        let trimmed = self.dims.iter().copied().filter(|dim| Some(*dim) != self.access.contiguous).collect();
        Self { trimmed, ..self }
    }
}

impl Tiler<'_, '_> {
    /// Declares buffer `number` in this dispatch, for tiles with these dims and this type.
    pub(super) fn temporary(
        &mut self,
        number: usize,
        name: String,
        (dims, dtype): (&[Dim], DType),
        [workgroups, slots]: [&Expr; 2],
        written: bool,
    ) -> Temporary {
        let program = &mut *self.b.program;
        let (stored, tile) = (if dtype == DType::Bool { DType::I8 } else { dtype }, program.elements(dims) as i64);
        if written {
            let each = product([slots.clone(), Expr::int(tile * i64::from(stored.bytes()))]);
            let bytes = product([workgroups.clone(), each]);
            self.workspace.resize(self.workspace.len().max(number + 1), Expr::int(0));
            let size = &mut self.workspace[number];
            *size = if *size == Expr::int(0) { bytes } else { size.clone().with(MapOp::Max, bytes) };
        }
        let inner = (0..dims.len()).map(|axis| Expr::int(program.elements(&dims[axis + 1..]) as i64));
        let strides = [product([slots.clone(), Expr::int(tile)]), Expr::int(tile)].into_iter().chain(inner).collect();
        let contiguous = dims.last().copied();
        let run = contiguous.map_or(1, |dim| (16 / stored.bytes()).min(1 << program.extent(dim).trailing_zeros()));
        program.tensors.push(Tensor { strides, written, ..Tensor::temporary(name, stored, number as u32) });
        let axes = [None, None].into_iter().chain(dims.iter().copied().map(Some)).collect();
        let access = Access {
            tensor: TensorId(program.tensors.len() - 1),
            axes,
            run,
            contiguous,
            boxed: None,
            per_thread: None,
        };
        Temporary { access, dims: dims.to_vec(), dtype, trimmed: vec![] }
    }

    /// `place` has the workgroup's position and the slot.
    pub(super) fn store_tile(&mut self, buffer: &Temporary, place: [Value; 2], tile: Value) {
        let stored = self.b.cast(tile, self.b.program.tensors[buffer.access.tensor].dtype);
        let operands = [self.corner(buffer, place), vec![self.b.broadcast(stored, &buffer.dims)]].concat();
        self.b.effect(Kind::Store(buffer.access.clone(), WriteMode::Store), &operands);
    }

    pub(super) fn load_tile(&mut self, buffer: &Temporary, place: [Value; 2]) -> Value {
        let corner = self.corner(buffer, place);
        let loaded = self.load(buffer.access.clone(), &corner);
        self.b.cast(loaded, buffer.dtype)
    }

    /// The indices and the guards of the tile at `place`.
    fn corner(&mut self, buffer: &Temporary, place: [Value; 2]) -> Vec<Value> {
        let mut operands = [place.to_vec(), vec![self.b.int(0); buffer.dims.len()]].concat();
        for dim in &buffer.trimmed {
            let real = self.real(*dim);
            operands.extend(self.b.constant(real).is_none().then_some(real));
        }
        operands
    }
}
