//! Constraints: how a kernel's work is spread over the GPU.

use crate::lang::Dim;
use crate::{Error, MmaInstruction, Result};
use std::fmt;

/// How a kernel runs: tile sizes, waves, placement, matrix instruction and pipelining. None of it changes a result
/// beyond rounding, and the compiler chooses what is left out.
///
/// Dims and arguments go by name. Saying a thing again replaces what was said before.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Constraints(Settings);

/// Declares `Settings` around its single-valued constraints, and gives each of those a method and a text form.
macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident: $ty:ty,)*) => {
        /// The constraints as the compiler reads them. Dims and arguments go by name, and what is left out is the
        /// compiler's choice.
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
        pub struct Settings {
            /// Dims that are spread over workgroups, with their tile sizes. The first varies fastest over the grid.
            pub workgroup: Vec<(String, u32)>,
            /// Dims that a loop steps over, with their tile sizes.
            pub tiling: Vec<(String, u32)>,
            /// How many waves share each dim of a tile.
            pub waves: Vec<(String, u32)>,
            /// How many neighbours along a dim one thread holds, in tiles that no matrix instruction lays out.
            pub vector: Vec<(String, u32)>,
            /// Lengths that are fixed at compile time. A launch with another is an error.
            pub size: Vec<(String, u32)>,
            /// Dims whose lengths the code must not depend on.
            pub dynamic: Vec<String>,
            /// Loops that are cut into this many parts, each run by its own workgroup.
            pub split: Vec<(String, u32)>,
            /// Arguments and named tiles that reach an `mma` through shared memory.
            pub shared: Vec<String>,
            /// Those that are held in registers for an `mma`.
            pub registers: Vec<String>,
            /// A workgroup dim and how many neighbours along it form a cluster, which loads shared tiles once.
            pub cluster: Option<(String, u32)>,
            $($(#[$doc])* pub $name: Option<$ty>,)*
        }

        impl Constraints {$(
            $(#[$doc])*
            pub fn $name(mut self, $name: $ty) -> Self {
                self.0.$name = Some($name);
                self
            }
        )*}

        impl Settings {
            const SWITCHES: &[&str] = &[$(stringify!($name)),*];

            fn set_switch(&mut self, name: &str, value: &str) -> Result<()> {
                match name {
                    $(stringify!($name) => self.$name = Some(Parse::parse(name, value)?),)*
                    _ => return Err(unknown(name)),
                }
                Ok(())
            }

            fn switches(&self) -> impl Iterator<Item = (String, String)> {
                [$(self.$name.map(|value| (stringify!($name).to_owned(), value.to_string()))),*].into_iter().flatten()
            }
        }
    };
}

settings! {
    /// The number of waves that compute, where `waves` does not say it.
    waves_per_workgroup: u32,
    /// The wave size that the author expects. Another is an error.
    threads_per_wave: u32,
    /// How many waves should fit on one SIMD, which caps their registers.
    waves_per_simd: u32,
    /// The matrix instruction of every `mma` that names none and whose inputs it suits.
    mma: MmaInstruction,
    /// How many tiles of each staged argument shared memory holds in a loop.
    stages: u32,
    /// Whether to interleave matrix instructions with memory and vector work.
    schedule: bool,
    /// Whether separate waves do the copying, where the target has a copy engine.
    producer: bool,
    /// Whether to use the copy engine (TMA) where an access allows it.
    tma: bool,
    /// Whether one step's vector work runs under another step's asynchronous products.
    overlap: bool,
    /// Whether groups of waves take turns at the matrix units.
    ping_pong: bool,
    /// Whether an earlier dispatch copies an input that the matrix instruction cannot read as it is.
    repack: bool,
    /// Whether as many workgroups as fit the device stay resident and loop over the tiles.
    persistent: bool,
    /// Whether resident workgroups take each next tile from a queue while the kernel runs, and not in a fixed order.
    work_queue: bool,
    /// Whether an input of products that is read only once is the first to leave L2.
    evict_first: bool,
    /// How many tiles of the first workgroup dim run before the second dim advances, for reuse in L2.
    group: u32,
    /// Whether workgroups with longer loops start first.
    longest_first: bool,
    /// Whether every launch must give the same bits. A kernel that cannot is then an error. With `false`, a backward
    /// kernel saves products by using atomic adds wherever it can, and not only where that is likely to be faster.
    deterministic: bool,
    /// Whether the code traps when a wait lasts for seconds, in place of hanging.
    watchdog: bool,
}

/// The constraints that give a number for a dim, and those that list names.
const PER_DIM: &[&str] = &["workgroup", "tiling", "waves", "vector", "size", "split", "cluster"];
const LISTS: &[&str] = &["dynamic", "shared", "registers"];

impl Constraints {
    /// No constraints.
    pub fn new() -> Self {
        Self::default()
    }

    /// Spreads a dim over workgroups, in tiles of this size. The dim named first varies fastest over the grid.
    pub fn workgroup<D: Dim>(mut self, _dim: D, tile: u32) -> Self {
        self.0.set_for_dim("workgroup", D::NAME, tile);
        self
    }

    /// Has loops step over a dim in tiles of this size.
    pub fn tiling<D: Dim>(mut self, _dim: D, tile: u32) -> Self {
        self.0.set_for_dim("tiling", D::NAME, tile);
        self
    }

    /// Shares a dim of each tile among this many waves.
    pub fn waves<D: Dim>(mut self, _dim: D, count: u32) -> Self {
        self.0.set_for_dim("waves", D::NAME, count);
        self
    }

    /// Gives each thread this many neighbours along a dim, in tiles that no matrix instruction lays out.
    pub fn vector<D: Dim>(mut self, _dim: D, count: u32) -> Self {
        self.0.set_for_dim("vector", D::NAME, count);
        self
    }

    /// Fixes a dim's length at compile time. A launch with another is an error.
    pub fn size<D: Dim>(mut self, _dim: D, length: u32) -> Self {
        self.0.set_for_dim("size", D::NAME, length);
        self
    }

    /// Cuts the loop over a dim into this many parts, each run by its own workgroup.
    pub fn split<D: Dim>(mut self, _dim: D, parts: u32) -> Self {
        self.0.set_for_dim("split", D::NAME, parts);
        self
    }

    /// Joins this many neighbours along a workgroup dim into a cluster, which loads shared tiles once.
    pub fn cluster<D: Dim>(mut self, _dim: D, workgroups: u32) -> Self {
        self.0.set_for_dim("cluster", D::NAME, workgroups);
        self
    }

    /// Keeps the code from depending on a dim's length.
    pub fn dynamic<D: Dim>(mut self, _dim: D) -> Self {
        self.0.add_to_list("dynamic", D::NAME);
        self
    }

    /// Has an argument, or a [named](crate::lang::Register::named) tile, reach its `mma` through shared memory.
    pub fn shared(mut self, argument: &str) -> Self {
        self.0.add_to_list("shared", argument);
        self
    }

    /// Holds an argument, or a [named](crate::lang::Register::named) tile, in registers for its `mma`.
    pub fn registers(mut self, argument: &str) -> Self {
        self.0.add_to_list("registers", argument);
        self
    }

    /// Sets a constraint from text, such as `workgroup.M` to `128`, `shared` to `k,v` or `stages` to `3`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let (constraint, dim) = split_name(name);
        match (constraint.as_str(), dim) {
            (constraint, Some(dim)) if PER_DIM.contains(&constraint) => {
                self.0.set_for_dim(constraint, dim, Parse::parse(name, value)?);
            }
            (list, None) if LISTS.contains(&list) => {
                let items = value.split([',', ' ', '+']).filter(|item| !item.is_empty());
                items.for_each(|item| self.0.add_to_list(list, item));
            }
            (switch, None) => self.0.set_switch(switch, value.trim())?,
            _ => return Err(unknown(name)),
        }
        Ok(())
    }

    /// These constraints, with those of `other` in place of any that say the same thing.
    pub fn overridden_by(mut self, other: &Self) -> Self {
        for (name, value) in other.entries() {
            match LISTS.contains(&name.as_str()) {
                true => self.0.add_to_list(&name, &value),
                false => self.set(&name, &value).expect("`set` reads what `entries` writes"),
            }
        }
        self
    }

    /// Each constraint as the name and value that [`set`](Self::set) takes.
    pub fn entries(&self) -> Vec<(String, String)> {
        let s = &self.0;
        let per_dim = [&s.workgroup[..], &s.tiling, &s.waves, &s.vector, &s.size, &s.split, s.cluster.as_slice()];
        let per_dim = PER_DIM.iter().zip(per_dim).flat_map(|(name, entries)| {
            entries.iter().map(move |(dim, value)| (format!("{name}.{dim}"), value.to_string()))
        });
        let lists = LISTS.iter().zip([&s.dynamic, &s.shared, &s.registers]);
        let lists = lists.flat_map(|(name, items)| items.iter().map(|item| (name.to_string(), item.clone())));
        per_dim.chain(lists).chain(s.switches()).collect()
    }

    /// Its `size` and `dynamic` constraints.
    #[doc(hidden)]
    pub fn on_lengths(&self) -> Self {
        Self(Settings { size: self.0.size.clone(), dynamic: self.0.dynamic.clone(), ..Settings::default() })
    }

    /// Whether `name` is meant for [`set`](Self::set).
    #[doc(hidden)]
    pub fn knows(name: &str) -> bool {
        [PER_DIM, LISTS, Settings::SWITCHES].concat().contains(&split_name(name).0.as_str())
    }

    #[doc(hidden)]
    pub fn settings(&self) -> &Settings {
        &self.0
    }
}

/// The entries as `name=value`, between spaces.
impl fmt::Display for Constraints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries: Vec<_> = self.entries().into_iter().map(|(name, value)| format!("{name}={value}")).collect();
        f.pad(&entries.join(" "))
    }
}

impl Settings {
    fn set_for_dim(&mut self, constraint: &str, dim: &str, value: u32) {
        let entries = match constraint {
            "workgroup" => {
                self.tiling.retain(|entry| entry.0 != dim);
                &mut self.workgroup
            }
            "tiling" => {
                self.workgroup.retain(|entry| entry.0 != dim);
                &mut self.tiling
            }
            "size" => {
                self.dynamic.retain(|name| name != dim);
                &mut self.size
            }
            "waves" => &mut self.waves,
            "vector" => &mut self.vector,
            "split" => &mut self.split,
            _ => return self.cluster = Some((dim.to_owned(), value)),
        };
        match entries.iter_mut().find(|entry| entry.0 == dim) {
            Some(entry) => entry.1 = value,
            None => entries.push((dim.to_owned(), value)),
        }
    }

    fn add_to_list(&mut self, list: &str, item: &str) {
        let items = if list == "dynamic" {
            self.size.retain(|entry| entry.0 != item);
            self.dynamic.retain(|name| name != item);
            &mut self.dynamic
        } else {
            self.shared.retain(|name| name != item);
            self.registers.retain(|name| name != item);
            if list == "shared" { &mut self.shared } else { &mut self.registers }
        };
        items.push(item.to_owned());
    }
}

/// The constraint in lower case, and the dim after the dot.
fn split_name(name: &str) -> (String, Option<&str>) {
    let (constraint, dim) = name.split_once('.').map_or((name, None), |(name, dim)| (name, Some(dim.trim())));
    (constraint.trim().to_ascii_lowercase(), dim)
}

fn unknown(name: &str) -> Error {
    let per_dim = PER_DIM.iter().map(|name| format!("{name}.DIM"));
    let names: Vec<_> = per_dim.chain(LISTS.iter().chain(Settings::SWITCHES).map(|name| name.to_string())).collect();
    Error::new(format!("`{name}` is not a constraint")).help(format!("the constraints are {}", names.join(", ")))
}

/// A type that a constraint's value can have.
trait Parse: Sized {
    fn parse(name: &str, text: &str) -> Result<Self>;
}

impl Parse for u32 {
    fn parse(name: &str, text: &str) -> Result<Self> {
        let too_large = text.trim().parse::<f64>().is_ok_and(|number| number > Self::MAX.into());
        let wanted = if too_large { format!("a number up to {}", Self::MAX) } else { "a whole number".into() };
        text.trim().parse().map_err(|_| Error::new(format!("`{name}` takes {wanted}, not `{text}`")))
    }
}

impl Parse for bool {
    fn parse(name: &str, text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "on" | "yes" | "1" => Ok(true),
            "false" | "off" | "no" | "0" => Ok(false),
            _ => Err(Error::new(format!("`{name}` takes `true` or `false`, not `{text}`"))),
        }
    }
}

impl Parse for MmaInstruction {
    fn parse(_name: &str, text: &str) -> Result<Self> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Constraints> {
        let mut constraints = Constraints::new();
        text.split(' ').flat_map(|word| word.split_once('=')).try_for_each(|(name, x)| constraints.set(name, x))?;
        Ok(constraints)
    }

    #[test]
    fn an_override_replaces_what_says_the_same_thing() {
        let cases = [
            ("workgroup.M=128 workgroup.N=64", "workgroup.M=32", "workgroup.M=32 workgroup.N=64"),
            ("workgroup.M=128 tiling.K=8", "tiling.M=16 workgroup.K=4", "workgroup.K=4 tiling.M=16"),
            ("size.M=5 dynamic=N", "dynamic=M size.N=7", "size.N=7 dynamic=M"),
            ("shared=k,v", "registers=k", "shared=v registers=k"),
            ("cluster.M=2 stages=2 tma=on", "cluster.N=4 STAGES=3", "cluster.N=4 stages=3 tma=true"),
            ("", "mma=f32_16x16x16_f16", "mma=F32_16x16x16_F16"),
        ];
        for (first, second, both) in cases {
            assert_eq!(parse(first).unwrap().overridden_by(&parse(second).unwrap()).to_string(), both);
        }
    }

    #[test]
    fn bad_text_says_what_is_wanted() {
        let cases = [
            ("workgroup=64", "workgroup.DIM"),
            ("stages.M=2", "is not a constraint"),
            ("tiling.K=-1", "takes a whole number"),
            ("tma=maybe", "`true` or `false`"),
            ("mma=big", "F32_32x32x8_F16"),
        ];
        for (text, phrase) in cases {
            assert!(parse(text).unwrap_err().to_string().contains(phrase), "{text}");
        }
    }
}
