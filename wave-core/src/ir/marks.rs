//! The marks by which an author gives a tile another gradient. They change no result, so only differentiation sees them.

use super::{Block, Kernel, MapOp, OpKind, Value};
use std::collections::HashMap;

/// A kernel's body with its marks. Each is a `Select` of the tile and of what stands in for it in a gradient.
#[derive(Clone, Debug)]
pub struct Marks {
    /// The constants that such a `Select` has for its mask. They are true.
    pub masks: Vec<Value>,
    /// Its values are the kernel's.
    pub body: Block,
}

impl Kernel {
    /// Whether a `Select` by `mask` is a mark.
    pub fn is_mark(&self, mask: Value) -> bool {
        self.marks.as_ref().is_some_and(|marks| marks.masks.contains(&mask))
    }

    /// Keeps the body in [`Kernel::marks`], and takes out of it the marks with these `masks` and all that only they use.
    pub(crate) fn set_marks_aside(&mut self, masks: Vec<Value>) {
        if masks.is_empty() {
            return;
        }
        self.marks = Some(Marks { masks, body: self.body.clone() });
        let (mut body, mut unmarked) = (std::mem::take(&mut self.body), HashMap::new());
        self.unmark(&mut body, &mut unmarked);
        body.drop_unused(&mut vec![false; self.values.len()]);
        self.body = body;
        let named = self.names.iter_mut().flat_map(|name| &mut name.values);
        named.chain(self.moves.iter_mut().flat_map(|it| it.values_mut())).for_each(|value| {
            *value = unmarked.get(value).copied().unwrap_or(*value);
        });
    }

    fn unmark(&self, block: &mut Block, unmarked: &mut HashMap<Value, Value>) {
        let replace = |value: &mut Value, unmarked: &HashMap<Value, Value>| {
            *value = unmarked.get(value).copied().unwrap_or(*value);
        };
        for op in &mut block.ops {
            op.kind.operands_mut().into_iter().for_each(|value| replace(value, unmarked));
            op.kind.blocks_mut().into_iter().for_each(|inner| self.unmark(inner, unmarked));
            if let OpKind::Map(MapOp::Select, operands) = &op.kind
                && self.is_mark(operands[0])
            {
                let tile = operands[1];
                unmarked.extend((self.ty(tile) == self.ty(op.results[0])).then_some((op.results[0], tile)));
                op.kind = OpKind::Broadcast(tile);
            }
        }
        block.yields.iter_mut().for_each(|value| replace(value, unmarked));
    }
}
