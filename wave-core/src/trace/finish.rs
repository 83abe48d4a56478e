//! Ends a trace: drops what nothing uses, numbers the values in order, and verifies.

use super::{Tracer, control, hidden};
use crate::Result;
use crate::ir::{Block, Kernel, Value};
use std::collections::HashMap;

impl Tracer {
    pub(super) fn finish(mut self) -> Result<Kernel> {
        if self.frames.len() > 1 {
            self.fail(control::left_early());
        }
        self.location = self.kernel.location;
        self.add_declared_lengths();
        if let Some(error) = self.error {
            return Err(error);
        }
        let body = self.frames.swap_remove(0).block;
        if self.has_phases() { self.finish_phases(&body) } else { self.finish_body(self.kernel.clone(), body) }
    }

    pub(super) fn finish_body(&self, mut kernel: Kernel, mut body: Block) -> Result<Kernel> {
        // A view's unused indices would otherwise count as tiles, and give their dims a place in the grid.
        body.drop_unused(&mut vec![false; kernel.values.len()]);
        hidden::cover_writes(&mut body, &mut kernel.values);
        let (types, mut numbers) = (std::mem::take(&mut kernel.values), HashMap::new());
        body.rename(&mut |value| {
            *numbers.entry(value).or_insert_with(|| {
                kernel.values.push(types[value.index()].clone());
                Value(kernel.values.len() as u32 - 1)
            })
        });
        kernel.body = body;
        for name in &mut kernel.names {
            name.values = name.values.iter().filter_map(|value| numbers.get(value)).copied().collect();
        }
        kernel
            .moves
            .retain_mut(|it| it.values_mut().all(|value| numbers.get(value).map(|new| *value = *new).is_some()));
        kernel.verify()?;
        kernel.set_marks_aside(self.gradient_masks.iter().filter_map(|mask| numbers.get(mask)).copied().collect());
        Ok(kernel)
    }
}
