//! Reverse-mode differentiation, from a kernel to a forward and a backward kernel.
//!
//! | step | files |
//! |---|---|
//! | the body becomes a graph of whole tensors, with its loops as sums | `flatten`, `loops`, `totals` |
//! | gradients go from the writes to the reads | `reverse`, `rules`, `terms` |
//! | each input's shares become writes | `jobs`, `places` |
//! | the forward values that those need are saved, or computed again | `saved` |
//! | once the lengths are known, the writes are gathered into subkernels with loops of their own | `arrange`, `temporaries`, `chunks`, `one_pass`, `skipping`, `emit` |
//!
//! Reversing each loop where it stands would be simpler, but attention's keys would then get their gradient by atomic adds
//! from every tile of queries. With the loops gone, each sum gets the loop that suits it.

mod algebra;
mod arrange;
mod chunks;
mod emit;
mod extents;
mod flatten;
mod graph;
mod jobs;
mod layout;
mod loops;
mod one_pass;
mod places;
mod reverse;
mod rules;
mod saved;
mod skipping;
mod temporaries;
mod terms;
mod totals;

pub use arrange::Backward;

use crate::ir::{Expr, Kernel, Param, ParamInfo, Signature, Value};
use crate::{DType, Error, Result};
use chunks::Cut;
use flatten::Flat;
use graph::{Cause, Graph, Node};
use jobs::Job;
use std::collections::BTreeSet;

/// What the name of a gradient's argument starts with.
pub const GRADIENT_PREFIX: &str = "grad_";
/// What that of a saved tensor starts with. No argument of a function can.
pub const SAVED_PREFIX: &str = "saved#";

/// Which gradients are wanted, and which forward values are saved for them. Everything goes by its name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Wrt {
    inputs: Vec<String>,
    outputs: Option<Vec<String>>,
    saved: Vec<String>,
    recomputed: Vec<String>,
}

fn names(names: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

impl Wrt {
    /// With respect to these tensors and scalars.
    pub fn new(inputs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { inputs: names(inputs), ..Self::default() }
    }

    /// Takes gradients for these outputs alone. By default it takes one for each output of floats that depends on the inputs.
    pub fn of(self, outputs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { outputs: Some(names(outputs)), ..self }
    }

    /// Has the forward kernel save these [named](crate::lang::Register::named) tiles, if the backward kernel needs them.
    pub fn save(self, tiles: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { saved: names(tiles), ..self }
    }

    /// Has the backward kernel compute these named tiles again, where they would be saved by default.
    pub fn recompute(self, tiles: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { recomputed: names(tiles), ..self }
    }
}

/// The kernel that also saves what the backward kernel needs, and the backward kernel.
pub fn derive(kernel: &Kernel, wrt: &Wrt) -> Result<(Kernel, Backward)> {
    derive_unlocated(kernel, wrt).map_err(|error| error.at(kernel.location))
}

fn derive_unlocated(kernel: &Kernel, wrt: &Wrt) -> Result<(Kernel, Backward)> {
    check_kernel(kernel)?;
    let inputs = params(kernel, &wrt.inputs, false)?;
    let mut flat = flatten::flatten(kernel)?;
    let choices = choices(kernel, &flat, wrt)?;
    let active = reverse::active(&flat, &inputs);
    let outputs = match &wrt.outputs {
        Some(names) => params(kernel, names, true)?,
        None => changing_outputs(&flat, &active),
    };
    let of_outputs = declare_gradients(&mut flat.graph, &outputs)?;
    let of_inputs = declare_gradients(&mut flat.graph, &inputs)?;

    let mut shares = reverse::shares(&mut flat, &active, &Vec::from_iter(outputs.into_iter().zip(of_outputs.clone())))?;
    let mut jobs = Vec::new();
    for (input, gradient) in inputs.iter().zip(&of_inputs) {
        let own: Vec<_> = shares.extract_if(.., |share| share.place.param == *input).collect();
        if own.is_empty() {
            return Err(no_gradient(kernel, *input));
        }
        jobs.extend(jobs::of_gradient(&mut flat.graph, *gradient, own));
    }
    let (forward, saved) = saved::supply(kernel, &mut flat, &choices, &mut jobs)?;

    let has_products =
        jobs.iter().any(|job| flat.graph.reach(job.nodes(), |_| false).iter().any(|it| flat.graph.is_product(*it)));
    let mut cuts = Vec::<Cut>::new();
    for &dim in flat.looped.iter().filter(|_| has_products) {
        cuts.extend(cuts.iter().all(|cut| cut.dim != dim).then(|| Cut::declare(&mut flat.graph, dim)));
    }
    let given = [saved, of_outputs.clone(), of_inputs.clone()].concat();
    let arguments = [needed_arguments(kernel, &flat.graph, &jobs, &given), given].concat();
    let signature = backward_signature(&flat.graph, &arguments, &of_inputs);
    let Flat { graph, looped, visible, .. } = flat;
    let (gradients, location, declared) = (of_outputs, kernel.location, kernel.signature.clone());
    Ok((
        forward,
        Backward { graph, jobs, arguments, signature, gradients, forward: declared, looped, cuts, visible, location },
    ))
}

fn check_kernel(kernel: &Kernel) -> Result<()> {
    let name = &kernel.signature.name;
    if !kernel.subkernels.is_empty() {
        let message = format!("no gradient of `{name}` can be derived, because it has phases or is a backward kernel");
        return Err(
            Error::new(message).help("there are no second derivatives; write the gradient as a kernel of its own")
        );
    }
    match kernel.signature.equations.iter().find(|(_, length)| has_tile_size(length)) {
        Some((dim, _)) => {
            let message = format!("the length of `{}` depends on a tile size", kernel.dim_name(*dim));
            Err(Error::new(format!("{message}, and a gradient has tiles of its own")).help("use a number in its place"))
        }
        None => Ok(()),
    }
}

fn has_tile_size(expr: &Expr) -> bool {
    expr.contains(|leaf| matches!(leaf, Expr::TileSize(_)))
}

/// The inputs or the outputs with these names, in their order.
fn params(kernel: &Kernel, names: &[String], are_outputs: bool) -> Result<Vec<Param>> {
    let (role, kernel_name) = (if are_outputs { "output" } else { "input" }, &kernel.signature.name);
    let suits = |info: &ParamInfo| info.output == are_outputs && holds_a_gradient(info.dtype);
    let refuse = |message: String| {
        let all: Vec<_> = kernel.signature.params.iter().filter(|info| suits(info)).map(|info| &*info.name).collect();
        let all = if all.is_empty() { "none".into() } else { all.join(", ") };
        Err(Error::new(message).help(format!("the {role}s of `{kernel_name}` that can have a gradient are: {all}")))
    };
    let mut found = Vec::new();
    for name in names {
        match kernel.find_param(name).filter(|param| kernel.param(*param).output == are_outputs) {
            None => return refuse(format!("`{name}` is not an {role} of `{kernel_name}`")),
            Some(param) if found.contains(&param) => return refuse(format!("`{name}` is named twice")),
            Some(param) if !suits(kernel.param(param)) => {
                return refuse(format!("`{name}` is `{}`, which cannot hold a gradient", kernel.param(param).dtype));
            }
            Some(param) => found.push(param),
        }
    }
    if found.is_empty() { refuse(format!("a gradient needs at least one {role}")) } else { Ok(found) }
}

fn choices(kernel: &Kernel, flat: &Flat, wrt: &Wrt) -> Result<saved::Choices> {
    let values = |names: &[String]| {
        let mut values = Vec::<Value>::new();
        for name in names {
            let Some(tile) = kernel.names.iter().find(|tile| tile.name == *name) else {
                let error = Error::new(format!("no tile of `{}` is named `{name}`", kernel.signature.name));
                return Err(error.help(format!("give it that name with `.named(\"{name}\")`")));
            };
            if !tile.values.iter().all(|value| flat.outermost.iter().any(|(outer, _)| outer == value)) {
                let error =
                    Error::new(format!("`{name}` is made inside a loop or `if`, so it is always computed again"));
                return Err(error
                    .at(tile.location)
                    .help("name a tile that is made outside, such as the loop's result"));
            }
            values.extend(&tile.values);
        }
        Ok(values)
    };
    match wrt.saved.iter().find(|name| wrt.recomputed.contains(name)) {
        Some(name) => Err(Error::new(format!("`{name}` is both to be saved and to be computed again"))),
        None => Ok(saved::Choices { saved: values(&wrt.saved)?, recomputed: values(&wrt.recomputed)? }),
    }
}

fn changing_outputs(flat: &Flat, active: &BTreeSet<Node>) -> Vec<Param> {
    let known = flat.writes.iter().filter(|write| active.contains(&write.value)).map(|write| write.place.param);
    let all: BTreeSet<_> = known.chain(flat.unknown_writes.iter().map(|(param, _)| *param)).collect();
    all.into_iter().filter(|param| holds_a_gradient(flat.graph.param(*param).dtype)).collect()
}

fn holds_a_gradient(dtype: DType) -> bool {
    dtype.is_float() && !dtype.is_fp8()
}

/// Declares a tensor for the gradient of each of `params`. That of a scalar has no axes.
fn declare_gradients(graph: &mut Graph, params: &[Param]) -> Result<Vec<Param>> {
    let declare = |param: &Param| {
        let ParamInfo { name, dtype, axes, .. } = graph.param(*param).clone();
        let name = format!("{GRADIENT_PREFIX}{name}");
        match graph.signature.params.iter().any(|other| other.name == name) {
            true => {
                Err(Error::new(format!("a gradient needs the name `{name}`")).help("rename the argument that has it"))
            }
            false => Ok(graph.add_tensor(name, dtype, axes.unwrap_or_default())),
        }
    };
    params.iter().map(declare).collect()
}

fn no_gradient(kernel: &Kernel, input: Param) -> Error {
    let name = &kernel.param(input).name;
    Error::new(format!("the gradient of `{name}` would be zero, since none of the outputs changes smoothly with it"))
        .help("no gradient passes through a comparison, an index, `stop_gradient`, or an output of integers or fp8")
}

/// The forward kernel's arguments that the backward kernel takes: the scalars, the tensors that it reads, and those that
/// alone give the length of a dim.
fn needed_arguments(kernel: &Kernel, graph: &Graph, jobs: &[Job], given: &[Param]) -> Vec<Param> {
    let nodes = graph.reach(jobs.iter().flat_map(Job::nodes).chain(graph.limit_lengths()), |_| false);
    let offsets = |cause: &Cause| if let Cause::Segment { offsets, .. } = cause { Some(*offsets) } else { None };
    let mut needed: BTreeSet<_> =
        nodes.into_iter().filter_map(|node| graph.tensor_of(node)).chain(given.iter().copied()).collect();
    needed.extend(graph.limits.iter().filter_map(|limit| offsets(&limit.cause)));
    let all = (0..kernel.signature.params.len() as u32).map(Param);
    for param in all.clone() {
        let is_given = |dim| needed.iter().any(|other| graph.param(*other).axes.iter().flatten().any(|own| own == dim));
        if graph.param(param).axes.as_ref().is_none_or(|axes| !axes.iter().all(is_given)) {
            needed.insert(param);
        }
    }
    all.filter(|param| needed.contains(param)).collect()
}

fn backward_signature(graph: &Graph, arguments: &[Param], outputs: &[Param]) -> Signature {
    fn renumber(expr: &mut Expr, arguments: &[Param]) {
        match expr {
            Expr::Scalar(param) => {
                param.0 = arguments.iter().position(|own| own == param).expect("scalars stay") as u32
            }
            Expr::CeilLog2(operand) => renumber(operand, arguments),
            Expr::Map(_, _, operands) => operands.iter_mut().for_each(|operand| renumber(operand, arguments)),
            _ => {}
        }
    }
    let declared = |param: &Param| ParamInfo { output: outputs.contains(param), ..graph.param(*param).clone() };
    let mut signature = Signature {
        name: format!("{}_backward", graph.signature.name),
        params: arguments.iter().map(declared).collect(),
        ..graph.signature.clone()
    };
    signature.assumptions.retain(|promise| !has_tile_size(&promise.condition));
    let lengths = signature.equations.iter_mut().map(|(_, length)| length);
    lengths.chain(signature.assumptions.iter_mut().map(|it| &mut it.condition)).for_each(|it| renumber(it, arguments));
    signature
}
