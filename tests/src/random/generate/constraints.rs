//! Generates constraints for a finished kernel. Most can be met, and none may change its result.

use super::Generator;
use super::dims::Use;
use wave::{Constraints, DType, MmaInstruction};
use wave_core::ir::{Dim, OpKind, Range};

impl Generator {
    pub(super) fn constraints(&mut self) -> Constraints {
        let (mut used, mut gathered, mut products, mut placed) = (vec![], vec![], vec![], vec![]);
        let mut reads = std::collections::HashMap::new();
        self.kernel.body.walk(&mut |op| {
            used.extend(self.dims_of(op.results.iter().copied()));
            match &op.kind {
                OpKind::Loop(l) => used.extend(l.range.dim()),
                OpKind::Len(dim) | OpKind::TileSize(dim) | OpKind::TileStart(dim) | OpKind::TileLen(dim) => {
                    used.push(*dim)
                }
                OpKind::Gather { indices, .. } => gathered.extend(indices.iter().map(|index| index.0)),
                OpKind::Read { access, .. } => drop(reads.insert(op.results[0], access.param)),
                OpKind::Mma { a, b, .. } => {
                    products.push(self.kernel.ty(*a).dtype);
                    placed.extend([a, b].into_iter().filter_map(|input| reads.get(input).copied()));
                }
                _ => {}
            }
        });
        let (mut said, shareable) = (Vec::new(), self.shareable_dims());
        let mut dims = self.dims_for(&[Use::Parallel, Use::Serial, Use::Whole]);
        dims.retain(|dim| used.contains(dim));
        let mut waves = 1;
        for dim in self.choices.shuffled("order", dims) {
            let name = self.kernel.dim_name(dim).to_owned();
            let own = self.node(&name, |g| g.for_dim(dim, gathered.contains(&dim), &mut waves));
            said.extend(own.into_iter().map(|(constraint, n)| match constraint {
                "tiling" if shareable.contains(&dim) && self.choices.chance("shared out", 60) => {
                    (format!("workgroup.{name}"), n.to_string())
                }
                "dynamic" => (constraint.to_owned(), name.clone()),
                _ => (format!("{constraint}.{name}"), n.to_string()),
            }));
        }
        let loops = self.kernel.body.ops.iter().take_while(|op| !matches!(op.kind, OpKind::Write { .. }));
        let mut loops = loops.filter_map(|op| if let OpKind::Loop(l) = &op.kind { Some(l) } else { None });
        if let Some(l) = loops.next()
            && let Range::Tiles { dim, .. } = l.range
            && self.choices.chance("split", if l.merge.is_some() { 60 } else { 12 })
        {
            let parts = self.choices.pick("parts", &[2, 3, 4, 9]);
            said.push((format!("split.{}", self.kernel.dim_name(dim)), parts.to_string()));
        }
        for param in placed {
            let place = self.choices.weighted("place", &[(8, None), (1, Some("shared")), (1, Some("registers"))]);
            said.extend(place.map(|place| (place.to_owned(), self.kernel.param(param).name.clone())));
        }
        let often = if products.is_empty() { 6 } else { 22 };
        let mut maybe = |g: &mut Self, name: &str, percent, values: &[&str]| {
            let value = g.choices.pick(name, values);
            said.extend(g.choices.chance(name, percent).then(|| (name.to_owned(), value.to_owned())));
        };
        let counts = [1, 2, 4, 4, 8, 8, 3, 16].map(|count| (count * waves).to_string());
        let counts: Vec<_> =
            counts.iter().map(String::as_str).filter(|n| n.parse::<u32>().is_ok_and(|n| n <= 16)).collect();
        maybe(self, "waves_per_workgroup", 15, &counts);
        maybe(self, "stages", often * 3 / 2, &["1", "2", "3", "4"]);
        maybe(self, "group", often, &["1", "2", "3", "8"]);
        maybe(self, "waves_per_simd", 3, &["1", "2"]);
        for switch in ["schedule", "producer", "tma", "overlap", "ping_pong", "persistent", "longest_first", "watchdog"]
        {
            maybe(self, switch, often, &["true", "true", "false"]);
        }
        maybe(self, "repack", 60, &["true"]);
        maybe(self, "work_queue", often, &["true"]);
        maybe(self, "evict_first", often, &["true"]);
        let suffix = match products.first() {
            Some(DType::F16) => "_F16",
            Some(DType::BF16) => "_BF16",
            Some(DType::I8) => "_I8",
            Some(DType::F32) => "_F32",
            _ => "none",
        };
        let names: Vec<_> =
            MmaInstruction::ALL.iter().map(ToString::to_string).filter(|n| n.ends_with(suffix)).collect();
        if !names.is_empty() {
            maybe(self, "mma", 20, &names.iter().map(String::as_str).collect::<Vec<_>>());
        }
        let mut constraints = Constraints::new();
        said.iter().for_each(|(name, value)| constraints.set(name, value).expect("it is a constraint"));
        constraints
    }

    /// The dims that are reduced, and that `workgroup` may yet name.
    fn shareable_dims(&self) -> Vec<Dim> {
        let (mut reduced, mut stepped) = (vec![], vec![]);
        self.kernel.body.walk(&mut |op| match &op.kind {
            OpKind::Reduce { dim, .. } | OpKind::Cumsum { dim, .. } => reduced.push(*dim),
            OpKind::TileStart(dim) | OpKind::TileLen(dim) => stepped.push(*dim),
            OpKind::Loop(l) => stepped.extend(l.range.dim()),
            OpKind::Uniform(x) | OpKind::Mma { a: x, .. } => stepped.extend(self.dims_of([*x])),
            OpKind::Segment { outer, .. } => stepped.push(*outer),
            _ => {}
        });
        reduced.retain(|dim| !stepped.contains(dim));
        reduced
    }

    /// The constraints on one dim. `waves` is the product of the counts so far.
    fn for_dim(&mut self, dim: Dim, gathered: bool, waves: &mut u32) -> Vec<(&'static str, u32)> {
        let (plan, mut said) = (self.plan(dim), vec![]);
        let parallel = plan.usage == Use::Parallel;
        // Left to itself, a dim that is never reduced goes to workgroups, and those could not read each other's writes.
        if plan.given || !parallel && !gathered && !self.own.is_empty() {
            said.push((if parallel { "workgroup" } else { "tiling" }, plan.tile));
        }
        let count = self.choices.pick("count", &[2, 4, 2, 4, 1, 3, 8]);
        let per_wave = if self.style == super::Style::Products { 16 } else { 1 };
        let shares = plan.given && plan.tile.is_multiple_of(count * per_wave) && *waves * count <= 16;
        if shares && self.choices.chance("waves", if parallel { 25 } else { 6 }) {
            *waves *= count;
            said.push(("waves", count));
        }
        if self.choices.chance("vector", 6) {
            said.push(("vector", 1 << self.choices.below("run", 4)));
        }
        if parallel && plan.given && self.segment.is_none() && self.choices.chance("cluster", 10) {
            said.push(("cluster", self.choices.pick("workgroups", &[2, 2, 4])));
        }
        let dynamic = if gathered || plan.usage == Use::Whole || !plan.given { 0 } else { 2 };
        said.extend(
            self.choices
                .weighted("length", &[(7, None), (2, Some(("size", plan.len))), (dynamic, Some(("dynamic", 0)))]),
        );
        said
    }
}
