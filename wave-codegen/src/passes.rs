//! The passes between the IR and MLIR, in order. The program is verified after each.

use crate::program::{self, Kind, Program};
use crate::{Request, layout, memory, schedule, tile};
use wave_core::constraints::Settings;
use wave_core::{Result, ir, limits};

/// A request, with the choices that [`backoff`](crate::backoff) may take back.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub request: Request<'a>,
    /// Whether a loop is copied for the steps that need no masks. Each copy keeps scalars of its own.
    pub unmask: bool,
    /// Whether shared memory is kept for the inputs of products, and holds no other load and no store.
    pub frugal: bool,
    /// Whether AMD's loops may be interleaved, which takes more registers than waves that take turns.
    pub interleave: bool,
    /// Whether such a loop may read a step's first fragments in the step before, and carry them.
    pub head_start: bool,
}

/// A kernel after every pass.
#[derive(Default)]
pub(crate) struct Scheduled {
    /// One for each dispatch.
    pub programs: Vec<Program>,
    /// The constraints of each.
    pub settings: Vec<Settings>,
    /// The bytes of each temporary buffer.
    pub workspace: Vec<ir::Expr>,
    /// Each pass's name and result, if text was asked for.
    pub stages: Vec<(&'static str, String)>,
}

type Pass = fn(&mut Program, &Attempt) -> Result<()>;

const PASSES: &[(&str, Pass)] = &[
    ("maxima", |program, _| tile::trust_maxima(program)),
    ("products", layout::plan_products),
    ("factors", |program, _| layout::defer_factors(program)),
    ("transfers", schedule::add_producer),
    ("layout", layout::assign),
    ("sums", |program, _| layout::defer_sums(program)),
    ("exchanges", |program, _| layout::lower_exchanges(program)),
    ("swizzles", |program, _| layout::choose_swizzles(program)),
    ("copies", |program, _| schedule::copy_asynchronously(program)),
    ("handovers", |program, _| schedule::hand_over(program)),
    ("queue", |program, _| schedule::share_tickets(program)),
    ("pairs", schedule::pair_steps),
    ("rotate", schedule::rotate_chains),
    ("prefetch", schedule::prefetch),
    ("early", |program, _| schedule::load_early(program)),
    ("stores", schedule::store_in_bulk),
    ("slots", schedule::share_out_memory),
    ("overlap", schedule::overlap),
    ("priority", schedule::prefer_products),
    ("unmask", schedule::split_loops),
    ("join", |program, _| schedule::join_products(program)),
    ("allocate", |program, _| memory::allocate(program)),
    ("schedule", |program, _| memory::synchronise(program)),
];

pub(crate) fn run(attempt: &Attempt) -> Result<Scheduled> {
    let (tiled, mut workspace) = tile::tile(&attempt.request)?;
    let (mut programs, mut stages) = (Vec::new(), Vec::new());
    for mut program in tiled {
        let own_stages = run_on(&mut program, attempt)?;
        let mut helpers = Vec::from_iter(schedule::clearing_dispatch(&attempt.request, &mut program, &mut workspace));
        for repack in program.repacks.clone() {
            helpers.push(layout::repacking_dispatch(&attempt.request, &mut program, &repack, &mut workspace));
        }
        for mut helper in helpers {
            // The user's constraints are about the kernel's own tiles.
            let settings =
                &Settings { waves_per_workgroup: Some(helper.waves), tma: Some(false), ..Settings::default() };
            stages.extend(run_on(
                &mut helper,
                &Attempt { request: Request { settings, ..attempt.request }, ..*attempt },
            )?);
            programs.push(helper);
        }
        stages.extend(own_stages);
        programs.push(program);
    }
    Ok(Scheduled { settings: vec![attempt.request.settings.clone(); programs.len()], programs, workspace, stages })
}

/// Runs every pass on one dispatch, and gives each one's name and result, if text was asked for.
fn run_on(program: &mut Program, attempt: &Attempt) -> Result<Vec<(&'static str, String)>> {
    let mut stages = Vec::new();
    let mut check = |name, program: &mut Program| {
        program.body.number();
        stages.extend(attempt.request.keep_text.then(|| (name, program.to_string())));
        program::verify(program, name)
    };
    program.is_interleaved = attempt.allows_interleaving() && program.body.any(|op| matches!(op.kind, Kind::Mma(_)));
    program.has_head_start = program.is_interleaved && attempt.head_start;
    check("tile", program)?;
    for (name, pass) in PASSES {
        pass(program, attempt)?;
        check(name, program)?;
    }
    Ok(stages)
}

impl Attempt<'_> {
    pub fn allows_tma(&self) -> bool {
        self.request.target.description().tma && self.request.settings.tma != Some(false)
    }

    fn allows_interleaving(&self) -> bool {
        let Settings { schedule, ping_pong, .. } = *self.request.settings;
        self.interleave && self.request.target.description().hints && schedule != Some(false) && ping_pong != Some(true)
    }

    pub fn allows_producer(&self, program: &Program) -> bool {
        let has_room = program.computing_threads() < limits::WORKGROUP_THREADS;
        self.allows_tma() && self.request.settings.producer != Some(false) && has_room
    }
}
