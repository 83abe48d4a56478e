//! Finds the constraints that the final programs do not keep.
//!
//! One that is kept needs no word, even if the compiler would have chosen the same. Nor does one for a unit that the
//! target lacks, since a kernel may name it and stay portable.

use super::loops;
use crate::program::{Copier, Kind, Layout, Op, Overlap, Place, Program};
use crate::{Request, tile};
use wave_core::constraints::Settings;
use wave_core::ir::Dim;
use wave_core::report::Remark;
use wave_core::tiling::find_dim;

const SEE_REMARKS: &str = "leave it out, or follow the remarks of the kernel's report";
const LEAVE_OUT: &str = "leave it out";

/// Whether `settings` has any constraint that the compiler may drop. The others are kept, or are errors.
pub fn may_be_unmet(settings: &Settings) -> bool {
    let Settings { waves, vector, shared, registers, cluster, waves_per_simd, mma, stages, group, .. } = settings;
    let Settings { tma, producer, overlap, ping_pong, repack, work_queue, evict_first, .. } = *settings;
    [tma, producer, overlap, ping_pong, repack, work_queue, evict_first].contains(&Some(true))
        || [waves_per_simd, stages, group].iter().any(|number| number.is_some())
        || !(waves.is_empty() && vector.is_empty() && shared.is_empty() && registers.is_empty())
        || cluster.is_some()
        || mma.is_some()
}

pub(super) fn unmet(request: &Request, programs: &[Program]) -> Vec<Remark> {
    let main = &programs[super::main_of(programs)];
    let mut judge = Judge { request, settings: request.settings, programs, main, remarks: vec![] };
    judge.pipeline();
    judge.placement();
    judge.layout();
    judge.order();
    if judge.main.target.tma {
        judge.hopper();
    }
    judge.remarks
}

struct Judge<'a> {
    request: &'a Request<'a>,
    settings: &'a Settings,
    programs: &'a [Program],
    main: &'a Program,
    remarks: Vec<Remark>,
}

impl Judge<'_> {
    fn no_effect(&mut self, constraint: &str, cause: &str, advice: &str) {
        let (name, target) = (&self.request.kernel.signature.name, self.request.target);
        let message = format!("`{constraint}` has no effect on `{name}` for {target}, because {cause}");
        self.remarks.push(Remark::new(self.request.kernel.location, message, advice).warning());
    }

    fn any(&self, test: impl Fn(&Op) -> bool) -> bool {
        self.programs.iter().any(|program| program.body.any(&test))
    }

    fn has_product(&self) -> bool {
        self.any(|op| matches!(op.kind, Kind::Product(_)))
    }

    /// Whether the products run once. That may be only because these lengths fit one tile, and so is no fault of a
    /// constraint on their loop.
    fn has_one_step(&self) -> bool {
        self.has_product() && !loops::all(self.main).iter().any(loops::has_product)
    }

    fn pipeline(&mut self) {
        let Some(asked) = self.settings.stages.filter(|_| !self.has_one_step()) else { return };
        let (constraint, stages) =
            (format!("stages = {asked}"), self.programs.iter().map(loops::stages).max().unwrap_or(1));
        if stages < asked && !self.has_product() {
            self.no_effect(&constraint, "only a loop with an `mma` is pipelined", LEAVE_OUT);
        } else if stages < asked && stages == 1 {
            self.no_effect(&constraint, "no load of its loop can be fetched ahead", SEE_REMARKS);
        } else if stages < asked {
            let message = format!("`{constraint}` gives {stages}, because these tiles pass through registers");
            self.remarks.push(Remark::new(self.main.location, message, format!("use `stages = {stages}`")));
        }
    }

    fn placement(&mut self) {
        let placements = || self.programs.iter().flat_map(|program| &program.placements);
        let is_placed = |name: &String, in_shared| placements().any(|it| it.name == *name && it.in_shared == in_shared);
        let unstaged: Vec<_> = self.settings.shared.iter().filter(|name| !is_placed(name, true)).collect();
        let staged: Vec<_> =
            self.settings.registers.iter().filter(|name| is_placed(name, true) && !is_placed(name, false)).collect();
        for name in unstaged {
            let cause = format!("no input of an `mma` is `{name}`, or is made from it element by element");
            self.no_effect(
                &format!("shared({name})"),
                &cause,
                "leave it out, or place the input itself by giving it a name with `named`",
            );
        }
        for name in staged {
            let cause = "`wgmma` reads its right input from shared memory";
            self.no_effect(&format!("registers({name})"), cause, "leave it out, or set it for the other targets only");
        }
    }

    fn layout(&mut self) {
        let settings = self.settings;
        for (name, count) in &settings.waves {
            if find_dim(self.request.kernel, name, "waves").is_ok_and(|dim| !self.spreads_waves(dim, *count)) {
                let (constraint, cause) = (format!("waves({name} = {count})"), "its results cannot be shared out so");
                self.no_effect(&constraint, cause, "name a dim that the results have, or leave it out");
            }
        }
        for (name, count) in &settings.vector {
            if find_dim(self.request.kernel, name, "vector").is_ok_and(|dim| !self.has_runs(dim, *count)) {
                let cause = "matrix instructions lay out its tiles, or they have too few elements for each thread";
                self.no_effect(&format!("vector({name} = {count})"), cause, "leave it out, or use a larger tile");
            }
        }
        if let Some(instruction) = settings.mma.filter(|_| !self.has_product()) {
            self.no_effect(&format!("mma = {instruction}"), "it has no `mma`", LEAVE_OUT);
        }
        if let (Some(waves), Some(_)) = (settings.waves_per_simd, self.main.producer_registers())
            && waves > self.main.launched_waves() / self.main.target.simds
        {
            let cause = "one workgroup with a producer takes all the registers";
            self.no_effect(&format!("waves_per_simd = {waves}"), cause, "leave it out, or add `producer = false`");
        }
    }

    /// Whether `count` waves share `dim` in some product that has that dim, or with no such product in any tile.
    fn spreads_waves(&self, dim: Dim, count: u32) -> bool {
        let mut layouts = Vec::new();
        self.main.body.walk(&mut |op| match &op.kind {
            Kind::Product(plan) if self.main.union(&op.operands).contains(&dim) => layouts.push(&plan.acc),
            _ => {}
        });
        if layouts.is_empty() {
            layouts = self.layouts_with(dim).collect();
        }
        let along =
            |layout: &Layout| layout.waves.iter().filter(|it| it.dim == Some(dim)).map(|it| it.size).product::<u32>();
        count == 1 || layouts.into_iter().any(|layout| along(layout).is_multiple_of(count))
    }

    /// Whether a thread holds `count` neighbours along `dim` of some tile, or all that a short dim has.
    fn has_runs(&self, dim: Dim, count: u32) -> bool {
        let extent = self.main.extent(dim);
        extent == 1 || self.layouts_with(dim).any(|layout| layout.run(dim, extent) >= extent.min(count))
    }

    fn layouts_with(&self, dim: Dim) -> impl Iterator<Item = &Layout> {
        let tiles =
            self.programs.iter().flat_map(|program| &program.values).filter(move |it| it.ty.dims.contains(&dim));
        tiles.filter_map(|tile| if let Place::Registers(layout) = &tile.place { Some(layout) } else { None })
    }

    fn order(&mut self) {
        if self.settings.work_queue == Some(true) && self.programs.iter().all(|program| program.grid.queue.is_none()) {
            self.no_effect(
                "work_queue",
                "only resident workgroups in no cluster have a queue",
                "leave it out, or else `persistent` and `cluster`",
            );
        }
        let Some(group) = self.settings.group.filter(|group| *group > 1) else { return };
        let tiled = |group| {
            let settings = &Settings { group: Some(group), ..self.settings.clone() };
            tile::tile(&Request { settings, ..*self.request })
                .ok()
                .map(|(programs, _)| programs.iter().map(Program::to_string).collect::<String>())
        };
        if tiled(group) == tiled(1) {
            let (cause, advice) = match self.request.tiling.grid.len() {
                0 | 1 => {
                    ("only one dim is spread over workgroups", "leave it out, or spread a second dim with `workgroup`")
                }
                _ => ("the longest workgroups start first", "leave it out, or add `longest_first = false`"),
            };
            self.no_effect(&format!("group = {group}"), cause, advice);
        }
    }

    fn hopper(&mut self) {
        let (settings, main) = (self.settings, self.main);
        if let Some((name, size)) = settings.cluster.as_ref().filter(|(_, size)| *size > 1) {
            let constraint = format!("cluster({name} = {size})");
            if main.grid.cluster == 1 {
                self.no_effect(&constraint, "a split loop or an explicit grid forms no cluster", LEAVE_OUT);
            } else if !main.rings.iter().any(|ring| ring.multicast) {
                let advice = "leave it out, or name a dim that some input of an `mma` lacks";
                self.no_effect(&constraint, "TMA loads no tile that those workgroups share", advice);
            }
        }
        let uses_tma = self.any(|op| matches!(op.kind, Kind::StoreBulk(..)))
            || main.rings.iter().any(|ring| ring.copier == Copier::Tma);
        let overlaps = main.loops.iter().any(|summary| summary.overlap != Overlap::Serial);
        let takes_turns = main.loops.iter().any(|summary| summary.ping_pong);
        for (constraint, asked, kept, cause) in [
            ("tma", settings.tma, uses_tma, "TMA moves none of its tiles"),
            ("producer", settings.producer, !main.rings.is_empty(), "a producer can fetch none of its tiles"),
            (
                "evict_first",
                settings.evict_first,
                self.programs.iter().flat_map(|program| &program.tensors).any(|tensor| tensor.evicts_first),
                "it has no product with an input that is read only once",
            ),
            ("overlap", settings.overlap, overlaps || self.has_one_step(), "no loop has a `wgmma`"),
            (
                "repack",
                settings.repack,
                self.programs.iter().any(|program| program.is_repack),
                "`wgmma` reads its inputs as they lie, or they cannot be copied",
            ),
            (
                "ping_pong",
                settings.ping_pong,
                takes_turns || self.has_one_step(),
                "that takes several warpgroups, and a loop whose last product can run in its next step",
            ),
        ] {
            if asked == Some(true) && !kept {
                self.no_effect(constraint, cause, if self.has_product() { SEE_REMARKS } else { LEAVE_OUT });
            }
        }
    }
}
