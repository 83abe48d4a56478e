//! Traces phases, each of which becomes a subkernel, and the temporary tensors between them.

use super::{Handle, Tracer};
use crate::ir::{Block, Dim, Kernel, Op, OpKind, Param};
use crate::{DType, Error, Result};
use std::collections::{HashMap, HashSet};

#[derive(Default)]
pub(super) struct Phases {
    /// The whole body of each that has ended: what came before it outside any phase, and then its own operations.
    bodies: Vec<Block>,
    /// Whether the open one writes each temporary tensor that it has used.
    open: Option<HashMap<Param, bool>>,
    first_temporary: Option<Param>,
}

impl Tracer {
    pub fn open_phase(&mut self) -> u32 {
        if self.frames.len() > 1 {
            let message = "a `phase` cannot be inside another, or inside a traced loop or `if`";
            self.fail(Error::new(message).help("put the loop or the `if` inside the phase"));
        }
        self.phases.open = Some(HashMap::new());
        self.open_frame()
    }

    pub fn close_phase(&mut self, frame: u32) {
        let own = self.close_frame(frame, &vec![]).ops;
        let ops = self.frames[0].block.ops.iter().cloned().chain(own).collect();
        self.phases.bodies.push(Block { ops, ..Block::default() });
        self.phases.open = None;
    }

    pub fn temporary(&mut self, name: &str, dtype: DType, axes: Vec<Dim>) -> Handle {
        // The name goes into the text of programs, and finds its tensor in constraints.
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            self.fail(
                Error::new(format!("{name:?} cannot name a temporary tensor")).help("use letters, digits and `_`"),
            );
        } else if self.kernel.signature.params.iter().any(|param| param.name == name) {
            self.fail(Error::new(format!("an argument or a temporary tensor is already called `{name}`")));
        }
        let param = self.param(name, dtype, Some(axes), false);
        self.phases.first_temporary.get_or_insert(param);
        self.handle_of(param.index())
    }

    /// The view of all of a temporary tensor, for a phase that only reads it or for one that `writes` it.
    pub fn use_temporary(&mut self, temporary: Handle, writes: bool) -> Handle {
        let Some(param) = self.open_handle(temporary).map(|index| Param(index as u32)) else { return temporary };
        let name = self.kernel.param(param).name.clone();
        match self.phases.open.as_mut().map(|uses| *uses.entry(param).or_insert(writes)) {
            None => self.fail(Error::new(format!("`{name}` is used outside any `phase`"))),
            Some(earlier) if earlier != writes => self.fail(
                Error::new(format!("one phase takes `{name}` both as an input and as an output"))
                    .help("read it through `output()`, or in the next phase"),
            ),
            Some(_) => {}
        }
        self.kernel.signature.params[param.index()].output = writes;
        self.whole(param)
    }

    pub(super) fn has_phases(&self) -> bool {
        !self.phases.bodies.is_empty() || self.phases.first_temporary.is_some()
    }

    /// The kernel whose subkernels are the phases. `outside` is what the body does outside them.
    pub(super) fn finish_phases(&self, outside: &Block) -> Result<Kernel> {
        let touches_output = |kind: &OpKind| match kind {
            OpKind::Read { access, .. } => self.kernel.param(access.param).output,
            _ => matches!(kind, OpKind::Write { .. } | OpKind::Print { .. }),
        };
        if let Some(op) = outside.ops.iter().find(|op: &&Op| op.contains(touches_output)) {
            let message =
                "a kernel with phases or temporary tensors can touch its outputs and print only inside a `phase`";
            return Err(Error::new(message).at(op.location));
        }
        if !self.kernel.grid.is_empty() || self.phases.bodies.is_empty() {
            let message = "a kernel with phases or temporary tensors needs a `phase`, and cannot have a `grid`";
            return Err(Error::new(message).at(self.kernel.location));
        }
        let mut whole = Kernel::empty(self.kernel.signature.clone(), self.kernel.location);
        whole.signature.params.truncate(self.phases.first_temporary.map_or(usize::MAX, Param::index));
        for (number, body) in self.phases.bodies.iter().enumerate() {
            let (mut own, mut written) = (self.kernel.clone(), HashSet::new());
            body.walk(&mut |op| {
                written.extend(if let OpKind::Write { access, .. } = &op.kind { Some(access.param) } else { None })
            });
            (0..)
                .map(Param)
                .zip(&mut own.signature.params)
                .for_each(|(param, info)| info.output = written.contains(&param));
            own.signature.name += &format!("_{number}");
            whole.subkernels.push(self.finish_body(own, body.clone())?);
        }
        Ok(whole)
    }
}
