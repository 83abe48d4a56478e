//! Tiles `print` as an atomic add that finds room in the dispatch's [`Log`], and stores of a record there.

use super::Tiler;
use crate::program::{Access, Dim, Kind, Program, Tensor, TensorId, Value};
use wave_core::compiled::Arg;
use wave_core::ir::{self, Expr, WriteMode};
use wave_core::print::{Log, Print};
use wave_core::{DType, Result};

/// Gives the logs of `programs` one more buffer of the `workspace`. Each is read before the next dispatch starts.
pub(super) fn place_logs(programs: &mut [Program], workspace: &mut Vec<Expr>) {
    let buffer = workspace.len() as u32;
    for program in &mut *programs {
        if let Some((tensor, log)) = &mut program.log {
            (log.buffer, program.tensors[*tensor].pointer) = (buffer, Arg::Workspace(buffer));
        }
    }
    workspace.extend(programs.iter().any(|program| program.log.is_some()).then(|| Expr::int(Log::BYTES as i64)));
}

impl Tiler<'_, '_> {
    /// A value that spans a tiled dim is shown a tile at a time.
    pub(super) fn print(&mut self, label: &str, value: ir::Value) -> Result<()> {
        let ir::Type { dims, dtype } = self.kernel.ty(value);
        let sizes = dims.iter().map(|dim| (self.kernel.dim_name(*dim).to_owned(), self.extent(*dim)));
        let print = Print { label: label.into(), dtype: *dtype, dims: sizes.collect() };
        let mut each_tile = |tiler: &mut Self, _: &[Value]| {
            let tile = tiler.get(value)?;
            tiler.record(&print, dims, tile);
            Ok(vec![])
        };
        self.across(&self.closed(dims), &[], &mut each_tile).map(drop)
    }

    fn record(&mut self, print: &Print, dims: &[Dim], tile: Value) {
        let (log, number) = self.declare(print);
        let (count, capacity) = (self.b.int(0), self.b.int(Log::CAPACITY as i64));
        let [size, wide_capacity] = [print.words(), Log::CAPACITY].map(|words| self.word(words as i64));
        let used = self.fetch(Kind::Atomic(log.clone(), WriteMode::Add, false), vec![count], [size; 2], &[]);
        let used = self.b.min(used, wide_capacity);
        let used = self.b.cast(used, DType::I32);

        let mut header = vec![self.b.int(number), self.position.as_ref().expect("the body has begun").0];
        header.extend(dims.iter().flat_map(|dim| [self.start(*dim), self.tile_len(*dim)]));
        let mut words: Vec<_> = (0..).zip(header).map(|(place, word)| (self.b.int(place), word)).collect();
        words.push((self.places(dims, print.header()), self.bits(tile)));
        for (place, word) in words {
            let (place, one, shape) = (self.b.add(place, used), self.b.int(1), self.b.program.shape(place).to_vec());
            let (fits, index, word) =
                (self.b.lt(place, capacity), self.b.add(place, one), self.b.cast(word, DType::U64));
            let operands = [index, fits, self.b.broadcast(word, &shape)];
            self.b.effect(Kind::Store(log.clone(), WriteMode::Store), &operands);
        }
    }

    /// An access to the log, and the number that `print` has in it.
    fn declare(&mut self, print: &Print) -> (Access, i64) {
        let program = &mut *self.b.program;
        let (tensor, log) = program.log.get_or_insert_with(|| {
            program
                .tensors
                .push(Tensor { strides: vec![Expr::int(1)], ..Tensor::temporary("print".into(), DType::U64, 0) });
            (TensorId(program.tensors.len() - 1), Log { buffer: 0, prints: vec![] })
        });
        log.prints.push(print.clone());
        let access =
            Access { tensor: *tensor, axes: vec![None], run: 1, contiguous: None, boxed: None, per_thread: None };
        (access, log.prints.len() as i64 - 1)
    }

    fn word(&mut self, value: i64) -> Value {
        self.b.literal(wave_core::Literal::from_i64(DType::U64, value))
    }

    /// The place of each element of a tile whose first is at `start`.
    fn places(&mut self, dims: &[Dim], start: usize) -> Value {
        let (zero, start) = (self.b.int(0), self.b.int(start as i64));
        let within = dims.iter().fold(zero, |outer, dim| {
            let (size, index) = (self.b.int(self.extent(*dim)), self.b.iota(*dim));
            let scaled = self.b.mul(outer, size);
            self.b.add(scaled, index)
        });
        self.b.add(within, start)
    }

    /// An integer or a mask with the bits of each element.
    fn bits(&mut self, tile: Value) -> Value {
        let dtype = self.b.program.dtype(tile);
        let integers = [DType::I8, DType::I16, DType::I32, DType::I64];
        let same_size = integers.into_iter().find(|integer| dtype.is_float() && integer.bytes() == dtype.bytes());
        same_size.map_or(tile, |integer| self.b.bitcast(tile, integer))
    }
}
