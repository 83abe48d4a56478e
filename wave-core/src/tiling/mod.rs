//! Settles each dim's role and tile size, filling in what the constraints leave out.

mod cost;
mod defaults;
mod order;
mod rows;
mod search;
mod subkernels;
mod usage;
mod waves;
mod work;

use crate::constraints::Settings;
use crate::ir::{Dim, Kernel, Param};
use crate::{Error, Result, Target};
pub use cost::{Busy, FRAGMENT_REGISTERS, RESIDENT_REGISTERS, merged_at_once};
use search::Search;
use std::ops::Range;
pub(crate) use subkernels::subkernel_clocks;
pub use subkernels::subkernel_settings;
pub use usage::{Product, Usage};

/// How a kernel's dims are cut into tiles.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tiling {
    /// One for each dim of the signature.
    pub dims: Vec<DimTiling>,
    /// The workgroup dims, fastest first.
    pub grid: Vec<Dim>,
    /// A looped dim that should be split if it can be, with the number of parts, where the constraints do not say.
    pub split: Option<(Dim, u32)>,
    /// The places in the kernel's body, in order, that every workgroup must reach before any goes on.
    pub barriers: Vec<usize>,
    /// The waves of a workgroup, if the kernel has a product.
    pub waves: Option<u32>,
    /// The inputs that so many workgroups read that a copy in a better order would pay, should they need one.
    pub reread: Vec<Param>,
    /// The inputs whose tiles are read at only one time, and that are to leave L2 first.
    pub read_once: Vec<Param>,
    /// A dim along which two workgroups should form a cluster, where the constraints do not say.
    pub paired: Option<Dim>,
    /// Whether a kernel that would otherwise stay resident is known to have a compute unit for each workgroup.
    pub is_one_round: bool,
    /// Whether a launch of products takes so long that a small dispatch before it adds little.
    pub is_long: bool,
    /// The tiling of each of [`Kernel::subkernels`]. If there are any, `dims` only says which lengths they fix.
    pub subkernels: Vec<Tiling>,
    /// Whether each of their temporary tensors is known to span less than 2³¹ bytes.
    pub has_small_temporaries: bool,
}

/// How one dim is cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DimTiling {
    /// Who steps over the tiles.
    pub role: Role,
    /// The tile size. That of a whole dim is its length, rounded up to suit the hardware.
    pub tile: u32,
    /// The length, where the code is compiled for that length alone.
    pub size: Option<u32>,
}

/// Who steps over a dim's tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// The grid.
    Workgroup,
    /// A loop: the author's, or one that the compiler puts around each reduction and write.
    Loop,
    /// Nobody, as there is one tile. A dim that no tile has is whole too, with a tile size of 1.
    Whole,
}

/// The largest tile size along one dim.
pub const MAX_TILE: u32 = 1 << 16;
/// The most parts that a dim is split into.
pub const MOST_PARTS: u32 = 4096;
const UNKNOWN_LENGTH: u32 = 1 << 14;
const UNKNOWN_FACTOR: u32 = 8;

impl Tiling {
    /// Chooses the tiling of `kernel`. `lengths` has each dim's length where it is known: all of them at a launch.
    pub fn choose(kernel: &Kernel, settings: &Settings, target: Target, lengths: &[Option<u32>]) -> Result<Self> {
        if !kernel.subkernels.is_empty() {
            return subkernels::choose(kernel, settings, target, lengths);
        }
        Self::choose_around(kernel, settings, target, lengths, None)
    }

    /// This tiling with a smaller tile along `dim`. It relies on no length but those that this one has fixed.
    pub fn with_tile(&self, kernel: &Kernel, settings: &Settings, target: Target, dim: Dim, tile: u32) -> Result<Self> {
        let mut pinned: Vec<_> = self.dims.iter().copied().map(Some).collect();
        pinned[dim.index()] = Some(DimTiling { tile, ..self.of(dim) });
        let tiling = Self::choose_around(kernel, settings, target, &self.fixed_lengths(), Some(&pinned))?;
        let Self { split, reread, read_once, is_long, .. } = self.clone();
        Ok(Self { split, reread, read_once, is_long, ..tiling })
    }

    /// The tiling under other constraints, for the lengths that this one has fixed.
    pub fn under(&self, kernel: &Kernel, settings: &Settings, target: Target) -> Result<Self> {
        Self::choose(kernel, settings, target, &self.fixed_lengths())
    }

    /// What the cost model expects of the loops of a kernel with products.
    pub fn busy(&self, kernel: &Kernel, settings: &Settings, target: Target) -> Option<Busy> {
        let usage = Usage::of(kernel);
        let (lengths, dims) = (self.fixed_lengths(), vec![None; self.dims.len()]);
        let draft = Draft { kernel, settings, target, pinned: None, usage: &usage, lengths, dims };
        self.waves.map(|_| Search::new(&draft).candidate(&self.dims).busy())
    }

    fn fixed_lengths(&self) -> Vec<Option<u32>> {
        self.dims.iter().map(|dim| dim.size).collect()
    }

    fn choose_around(
        kernel: &Kernel,
        settings: &Settings,
        target: Target,
        lengths: &[Option<u32>],
        pinned: Option<&[Option<DimTiling>]>,
    ) -> Result<Self> {
        order::without_races(kernel, settings, lengths, |usage, settings| {
            let dims = vec![None; lengths.len()];
            Draft { kernel, settings, target, pinned, usage, lengths: lengths.to_vec(), dims }.complete()
        })
    }

    /// The places in the body of `kernel` that lie between one barrier and the next.
    pub fn passages(&self, kernel: &Kernel) -> Vec<Range<usize>> {
        let edges = [&[0], &self.barriers[..], &[kernel.body.ops.len()]].concat();
        edges.windows(2).map(|edges| edges[0]..edges[1]).collect()
    }

    /// The tilings of [`Kernel::workers`].
    pub fn workers(&self) -> &[Self] {
        if self.subkernels.is_empty() { std::slice::from_ref(self) } else { &self.subkernels }
    }

    /// How `dim` is cut.
    pub fn of(&self, dim: Dim) -> DimTiling {
        self.dims[dim.index()]
    }
}

/// The dim that `constraint` calls `name`.
pub fn find_dim(kernel: &Kernel, name: &str, constraint: &str) -> Result<Dim> {
    let signature = &kernel.signature;
    signature.dims.iter().position(|dim| dim == name).map(|i| Dim(i as u32)).ok_or_else(|| {
        Error::new(format!("`{constraint}` names `{name}`, which is not a dim of `{}`", signature.name))
            .at(kernel.location)
            .help(format!("its dims are {}", signature.dims.join(", ")))
    })
}

/// The choices that the user made.
struct Draft<'a> {
    kernel: &'a Kernel,
    settings: &'a Settings,
    target: Target,
    /// How each dim was cut by an earlier choice, where that is to be kept.
    pinned: Option<&'a [Option<DimTiling>]>,
    usage: &'a Usage,
    /// The lengths that choices may depend on.
    lengths: Vec<Option<u32>>,
    dims: Vec<Option<(Role, u32)>>,
}

impl Draft<'_> {
    /// The length of `dim`, or a guess.
    fn likely_length(&self, dim: Dim) -> u32 {
        let guess = if self.usage.dims[dim.index()].factor { UNKNOWN_FACTOR } else { UNKNOWN_LENGTH };
        self.lengths[dim.index()].unwrap_or(guess)
    }

    fn complete(mut self) -> Result<Tiling> {
        let (kernel, settings) = (self.kernel, self.settings);
        let grid = self.apply(settings).map_err(|error| error.at(kernel.location))?;
        let (mut tiling, pairable) = if self.usage.products.is_empty() {
            let (dims, split) = rows::best(&self)?;
            (Tiling { dims, split, ..Tiling::default() }, vec![])
        } else {
            let search = Search::new(&self);
            let choice = search.best()?;
            let (reread, read_once) = (search.reread(&choice), search.read_once(&choice));
            let (pairable, is_long) =
                (search.pairable(&choice), self.target.description().tma && Search::is_long(&choice));
            let is_shared_out = grid.len() < kernel.grid.len() + settings.workgroup.len();
            let split = if is_shared_out { rows::asked_split(&self, choice.dims.clone()) } else { choice.split };
            let (dims, waves) = (choice.dims, Some(choice.waves));
            (Tiling { dims, waves, split, reread, read_once, is_long, ..Tiling::default() }, pairable)
        };
        let Tiling { dims, split, waves, .. } = &mut tiling;
        for (name, size) in &settings.size {
            dims[find_dim(kernel, name, "size")?.index()].size = Some(*size);
        }
        let chosen =
            self.usage.parallel_order(kernel).into_iter().filter(|dim| dims[dim.index()].role == Role::Workgroup);
        let chosen: Vec<_> = chosen.filter(|dim| !grid.contains(dim)).collect();
        let grid = [grid, chosen].concat();
        let paired = grid.first().copied().filter(|dim| pairable.contains(dim));
        let tiles = |dim: &Dim| Some(self.lengths[dim.index()]?.div_ceil(dims[dim.index()].tile));
        let workgroups =
            grid.iter().try_fold(split.map_or(1, |(_, parts)| parts), |all, dim| all.checked_mul(tiles(dim)?));
        let is_one_round = self.target.description().tma
            && waves.is_some()
            && workgroups.is_some_and(|all| all <= self.target.description().compute_units);
        Ok(Tiling { grid, paired, is_one_round, ..tiling })
    }

    /// Records and checks the constraints, and gives the workgroup dims that they name.
    fn apply(&mut self, settings: &Settings) -> Result<Vec<Dim>> {
        let kernel = self.kernel;
        for name in &settings.dynamic {
            self.lengths[find_dim(kernel, name, "dynamic")?.index()] = None;
        }
        for (name, size) in &settings.size {
            self.lengths[find_dim(kernel, name, "size")?.index()] = Some(*size);
        }
        let mut grid = kernel.grid.clone();
        for dim in &grid {
            self.dims[dim.index()] = Some((Role::Workgroup, 1));
        }
        for (name, tile) in &settings.workgroup {
            // Workgroups share a reduced dim as the parts of a split loop do.
            let usage = self.usage.dims[find_dim(kernel, name, "workgroup")?.index()];
            let role =
                if usage.reduced.is_some() && usage.needs_tiles.is_none() { Role::Loop } else { Role::Workgroup };
            let dim = self.assign("workgroup", name, role, *tile)?;
            grid.extend((role == Role::Workgroup).then_some(dim));
        }
        for (name, tile) in &settings.tiling {
            self.assign("tiling", name, Role::Loop, *tile)?;
        }
        Ok(grid)
    }

    fn assign(&mut self, constraint: &str, name: &str, role: Role, tile: u32) -> Result<Dim> {
        let dim = find_dim(self.kernel, name, constraint)?;
        let usage = &self.usage.dims[dim.index()];
        if !(1..=MAX_TILE).contains(&tile) {
            let message = format!("`{constraint}({name} = {tile})` is not a tile size");
            return Err(Error::new(message).help(format!("a tile has 1 to {MAX_TILE} elements along a dim")));
        }
        if self.dims[dim.index()].replace((role, tile)).is_some() {
            return Err(Error::new(format!("`{name}` has two tile sizes"))
                .help(format!("name it once, in `workgroup` or in `tiling`; `split({name} = ..)` does both")));
        }
        if let (Role::Workgroup, Some(location)) = (role, usage.looped.or(usage.reduced)) {
            return Err(Error::new(format!("`{name}` is spread over workgroups, so it cannot be reduced"))
                .at(location)
                .label(format!("this needs all of `{name}`"))
                .help(format!("use `tiling({name} = {tile})`, and `split({name} = ..)` to share the loop out")));
        }
        if let Some(location) = usage.gathered {
            return Err(Error::new(format!("`{name}` is cut into tiles, so a tile cannot be rearranged along it"))
                .at(location)
                .help(format!("take `{name}` out of `{constraint}`, or rearrange the memory before reading it")));
        }
        if let Some(location) = usage.uniform.filter(|_| tile != 1) {
            return Err(Error::new(format!("a scalar is taken from a tile with {tile} elements along `{name}`"))
                .at(location)
                .help(format!("`{constraint}({name} = 1)` would fit")));
        }
        Ok(dim)
    }
}
